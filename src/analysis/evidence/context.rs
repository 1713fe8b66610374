//! Recognises a place in a program's loop by the work that its thread submitted just before, so
//! that what is known of one round can be carried to the others.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::analysis::graph::SharedFacts;
use crate::trace::{Call, CallId, Id};

/// How many submissions each key looks back on, the call's own included. Sixteen tell the places of
/// most layers apart. The shorter ones serve where the work before is new.
const DEPTHS: [u32; 4] = [16, 4, 2, 1];

/// The most specific first.
pub type Keys = [u64; DEPTHS.len()];

/// Every call that is not inside another, in order.
pub fn calls<'t>(shared: &SharedFacts<'t>) -> impl Iterator<Item = (CallId, &'t Call, Keys)> {
    let trace = shared.trace;
    let mut histories = vec![Keys::default(); trace.threads.len()];
    trace.calls.entries().filter(|(_, call)| !call.is_nested).map(move |(id, call)| {
        let work = shared.submitted(id).map(|op| trace.ops[op].work);
        let (history, own) =
            (&mut histories[call.thread.index()], FxBuildHasher.hash_one((call.api, work)));
        // Each submission shifts the earlier ones further out, until they are gone.
        let keys: Keys = std::array::from_fn(|level| {
            history[level].unbounded_shl(u64::BITS / DEPTHS[level]) ^ own.rotate_left(level as u32)
        });
        // A first round allocates and loads between its launches, and must still match the others.
        if work.is_some() {
            *history = keys;
        }
        (id, call, keys)
    })
}
