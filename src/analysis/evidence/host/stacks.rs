//! What each stack says by itself, whatever its thread's state.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::analysis::evidence::sites::{SiteId, Sites};
use crate::analysis::libraries::signs::{Sign, SignCache, Signs};
use crate::analysis::reason::Reason;
use crate::trace::{Frame, IdVec, StackId, Trace};

#[derive(Clone, Copy, Debug, Default)]
pub struct StackFacts {
    pub signs: Signs,
    /// The user's innermost line.
    pub site: Option<SiteId>,
    /// The outermost library routine that is a reason by itself, and the user's line that called
    /// it: a loader or a compiler calls back into lines that are not the ones to change.
    pub routine: Option<(Reason, Option<SiteId>)>,
    /// The outermost function of the user's that never calls CUDA.
    pub host_function: Option<SiteId>,
    /// The user's innermost line calls CUDA at other times.
    pub line_calls_cuda: bool,
    /// A hash that is equal for stacks that differ only in native library frames.
    pub caller: u64,
}

pub fn read_all(trace: &Trace, sites: &mut Sites) -> IdVec<StackId, StackFacts> {
    let mut is_of_call: IdVec<StackId, bool> = vec![false; trace.stacks.len()].into();
    trace.calls.iter().filter_map(|call| call.stack).for_each(|stack| is_of_call[stack] = true);
    let of_calls = trace.stacks.entries().filter(|&(id, _)| is_of_call[id]);
    let calling = of_calls.flat_map(|(_, stack)| &stack.frames).filter(|frame| frame.is_user);
    let calling = FxHashSet::from_iter(
        calling.flat_map(|frame| [frame.whole_line(), frame.whole_function()]),
    );
    let mut signs_of = SignCache::new(trace);
    let read = |(id, stack)| {
        let frames = signs_of.read(stack);
        let is_python = frames.last().is_some_and(|(frame, _)| frame.is_python);
        let is_own = |frame: &&Frame| frame.is_user && frame.is_python == is_python;
        let own = |from: usize| frames[from..].iter().map(|(frame, _)| *frame).filter(is_own);
        let mut routines = frames.iter().enumerate().rev();
        let routine = routines.find_map(|(at, (_, signs))| Some((routine(*signs)?, at)));
        // A thread's outermost function is its whole life, not one thing that it does.
        let inner = Vec::from_iter(own(0).rev().skip(1));
        let host_function =
            inner.into_iter().find(|frame| !calling.contains(&frame.whole_function()));
        let callers = frames.iter().filter(|(frame, _)| frame.is_python || frame.is_user);
        StackFacts {
            signs: frames.iter().fold(Signs::default(), |all, (_, signs)| all.with(*signs)),
            site: sites.of_stack(id),
            routine: routine
                .map(|(reason, at)| (reason, own(at).next().map(|frame| sites.add(frame)))),
            host_function: host_function.map(|frame| sites.add(&frame.whole_function())),
            line_calls_cuda: own(0)
                .next()
                .is_some_and(|frame| calling.contains(&frame.whole_line())),
            caller: callers.fold(0, |hash, (frame, _)| FxBuildHasher.hash_one((hash, frame))),
        }
    };
    trace.stacks.entries().map(read).collect()
}

fn routine(signs: Signs) -> Option<Reason> {
    let routines = [
        (Sign::Tuner, Reason::Autotuning),
        (Sign::Compiler, Reason::Compiling),
        (Sign::Checkpoint, Reason::Io),
        (Sign::Loader, Reason::DataLoading),
        (Sign::Mpi, Reason::Mpi),
    ];
    routines.into_iter().find(|&(sign, _)| signs.has(sign)).map(|(_, reason)| reason)
}
