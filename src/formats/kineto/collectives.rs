//! PyTorch's `record_param_comms` operators, which describe its calls of NCCL.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::formats::chrome::Event;
use crate::trace::{Exchange, Pattern, ThreadId};

/// Its peer is a rank of the job.
pub fn exchange(event: &Event, thread: ThreadId) -> Option<Exchange> {
    let (given, name) = (&event.collective, event.collective.name.text());
    let pattern = Pattern::named(&name);
    // A barrier is an all-reduce, which has an operator of its own inside it.
    (!matches!(pattern, Pattern::Unknown | Pattern::Wait | Pattern::Barrier)).then_some(())?;
    let (datatype, size) = (given.datatype.text(), given.size.id());
    let [given_in, given_out] =
        [given.elements_in, given.elements_out].map(|count| u64::try_from(count.integer()?).ok());
    let elements = match pattern {
        Pattern::ReduceScatter | Pattern::Scatter => given_out,
        Pattern::AllToAll => given_in.and_then(|all| all.checked_div(size?.into())),
        _ => given_in,
    };
    // `Seq` counts a group's collectives from 1. For messages it counts those with all peers
    // together, so the two ends disagree.
    let sequence = if pattern.is_pairwise() { None } else { given.sequence.integer() };
    let sequence = sequence.and_then(|number| u64::try_from(number).ok()?.checked_sub(1));
    // `Comms Id` is a hash of `Seq`, the group's name and its ranks, so those three say as much.
    let name = Some(given.group.text()).filter(|name| !name.is_empty());
    let communicator = name.map(|name| match given.sequence.integer() {
        Some(_) => FxBuildHasher.hash_one((name, given.members.text())),
        None => FxBuildHasher.hash_one(name),
    });
    Some(Exchange {
        communicator,
        sequence: communicator.and(sequence),
        size,
        peer: if pattern.is_pairwise() { given.peer.id() } else { None },
        bytes: elements.and_then(|elements| elements.checked_mul(width(&datatype)?)),
        datatype: Some(datatype.into_owned()).filter(|name| !name.is_empty()),
        ..Exchange::new(event.time(), thread, pattern.nccl_function())
    })
}

/// For once all of a rank's calls are known.
pub fn finish(exchanges: &mut [Exchange], rank: Option<u32>) {
    let mut counts = FxHashMap::<_, usize>::default();
    exchanges.iter().for_each(|exchange| {
        *counts.entry((exchange.communicator, exchange.sequence)).or_default() += 1
    });
    for exchange in exchanges {
        exchange.member = exchange.peer.and(rank);
        // Calls that PyTorch coalesces share their number with the next collective.
        if counts[&(exchange.communicator, exchange.sequence)] > 1 {
            exchange.sequence = None;
        }
    }
}

fn width(datatype: &str) -> Option<u64> {
    Some(match datatype {
        "Byte" | "Char" | "Bool" => 1,
        "Half" | "BFloat16" | "Short" => 2,
        "Float" | "Int" => 4,
        "Double" | "Long" | "ComplexFloat" => 8,
        "ComplexDouble" => 16,
        _ => return datatype.starts_with("Float8").then_some(1),
    })
}
