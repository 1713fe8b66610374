//! Gives each process of a spool its rank in the job.
//!
//! A launcher's variable is the number that the user knows. But processes that a rank starts
//! itself, as with `mp.spawn`, inherit that variable or have none, and only MPI or NCCL tells
//! them apart. Those in turn may know only a group within the job.

use super::headers::ProcessHeader;
use crate::capture::spool::format::header;

pub fn number(headers: &[ProcessHeader]) -> Vec<Option<u32>> {
    let of_launcher = Vec::from_iter(headers.iter().map(launchers_rank));
    let places = Vec::from_iter(headers.iter().map(place));
    let of_library = Vec::from_iter(places.iter().map(|it| it.map(|(_, rank)| rank)));
    // Whether two members that are alive together would have one number.
    let has_twins = |ranks: &[Option<u32>]| {
        let members = headers.iter().zip(ranks).filter(|(it, _)| it.has_peers());
        let lives = members.filter_map(|(it, &rank)| Some((rank?, it.epoch(), it.last_sign())));
        let mut lives = Vec::from_iter(lives);
        lives.sort();
        lives.windows(2).any(|it| it[0].0 == it[1].0 && it[1].1 < it[0].2)
    };
    let knows_better = |it: &ProcessHeader| {
        let Some((size, rank)) = place(it) else { return false };
        let launched = it.count(header::LAUNCHER_SIZE);
        let is_mpis = unpacked(it.count(header::MPI_PLACE)) == Some((size, rank));
        launchers_rank(it).is_none()
            || (1..size.into()).contains(&launched)
            || (is_mpis && launched <= size.into() && launchers_rank(it) != Some(rank))
    };
    match (has_twins(&of_launcher), has_twins(&of_library)) {
        (true, true) => vec![None; headers.len()],
        (true, false) => of_library,
        (false, false) if headers.iter().any(knows_better) => of_library,
        (false, _) => of_launcher,
    }
}

fn launchers_rank(header: &ProcessHeader) -> Option<u32> {
    header.count(header::RANK).checked_sub(1)?.try_into().ok()
}

/// The size of the largest group that a library knows the process in, and its rank there.
pub fn place(header: &ProcessHeader) -> Option<(u32, u32)> {
    let places = [header::NCCL_PLACE, header::MPI_PLACE].map(|word| unpacked(header.count(word)));
    places.into_iter().flatten().max_by_key(|&(size, _)| size)
}

fn unpacked(word: u64) -> Option<(u32, u32)> {
    Some(((word >> 32) as u32, word as u32)).filter(|&(size, rank)| size > 1 && rank < size)
}
