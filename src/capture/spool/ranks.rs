//! Gives each process of a spool its rank in the job.
//!
//! A launcher's variable is the number that the user knows. But processes that a rank starts
//! itself, as with `mp.spawn`, inherit that variable or have none, and only MPI or NCCL tells
//! them apart. Those in turn may know only a group within the job.

use super::format::header;
use super::process::ProcessHeader;

pub fn number(headers: &[ProcessHeader]) -> Vec<Option<u32>> {
    let of_launcher = Vec::from_iter(headers.iter().map(ProcessHeader::launcher_rank));
    let of_library = Vec::from_iter(headers.iter().map(|process| Some(process.library_rank()?.1)));
    // Whether two members that are alive together would have one number.
    let has_duplicates = |ranks: &[Option<u32>]| {
        let members = headers.iter().zip(ranks).filter(|(process, _)| process.has_peers());
        let lives = members
            .filter_map(|(process, &rank)| Some((rank?, process.epoch(), process.last_sign())));
        let mut lives = Vec::from_iter(lives);
        lives.sort();
        lives.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1 < pair[0].2)
    };
    let library_knows_better = |process: &ProcessHeader| {
        let Some((size, rank)) = process.library_rank() else { return false };
        let launched = process.count(header::LAUNCHER_SIZE);
        let is_from_mpi = process.size_and_rank(header::MPI_RANK) == Some((size, rank));
        process.launcher_rank().is_none()
            || (1..size.into()).contains(&launched)
            || (is_from_mpi && launched <= size.into() && process.launcher_rank() != Some(rank))
    };
    match (has_duplicates(&of_launcher), has_duplicates(&of_library)) {
        (true, true) => vec![None; headers.len()],
        (true, false) => of_library,
        (false, false) if headers.iter().any(library_knows_better) => of_library,
        (false, _) => of_launcher,
    }
}
