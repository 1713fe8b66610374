//! What the host's threads did, for the page's flame graphs.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::output::export::Subject;
use crate::trace::{IntervalSet, Sample, ThreadState, Trace};

/// About a megabyte of the page. Those of a GPU's idle time are kept first.
const MOST_SAMPLES: usize = 200_000;
const DEEPEST: usize = 24;
/// Of a library's frames, where the user's line is known.
const DEEPEST_UNDER_USER: usize = 4;

/// Stacks are a tree of names, in which each node has its parent plus one.
pub fn tell(subject: &Subject) -> Value {
    let trace = subject.trace;
    let idle = IntervalSet::from_iter(subject.idle.iter().map(|it| it.interval));
    let callers = FxHashSet::from_iter(trace.calls.iter().map(|call| call.thread));
    let is_shown = |sample: &&Sample| {
        // The pools of libraries wait all the time, and would hide the threads that matter.
        let is_parked = matches!(sample.state, ThreadState::Sleeping | ThreadState::Waiting)
            && !sample
                .stack
                .is_some_and(|id| trace.stacks[id].frames.iter().any(|frame| frame.is_user));
        subject.scope.contains_process(trace.threads[sample.thread].process)
            && (!is_parked || callers.contains(&sample.thread))
    };
    let mut samples = Vec::from_iter(trace.samples.iter().filter(is_shown));
    if samples.len() > MOST_SAMPLES {
        samples.select_nth_unstable_by_key(MOST_SAMPLES, |it| {
            (!idle.touches(it.interval()), -it.interval().duration())
        });
        samples.truncate(MOST_SAMPLES);
    }
    samples.sort_by_key(|it| it.start);
    let (mut nodes, mut known) = (IndexSet::new(), FxHashMap::default());
    let mut leaf = |sample: &Sample| {
        *known.entry((sample.thread, sample.stack, sample.state)).or_insert_with(|| {
            names(trace, sample)
                .into_iter()
                .fold(0, |parent, name| nodes.insert_full((parent, name)).0 + 1)
        })
    };
    let rows =
        Value::from_iter(samples.iter().map(|it| json!([it.start, it.end - it.start, leaf(it)])));
    let runs_own =
        |sample: &&&Sample| sample.stack.is_some_and(|id| trace.stacks[id].user_frame().is_some());
    let own = BTreeSet::from_iter(samples.iter().filter(runs_own).map(|sample| sample.thread));
    let own = Value::from_iter(own.into_iter().map(|thread| trace.thread_label(thread)));
    json!({"rows": rows, "nodes": nodes, "own": own})
}

/// Outermost first: the thread, the user's frames, the innermost of a library's, and the state.
fn names(trace: &Trace, sample: &Sample) -> Vec<String> {
    let frames = sample.stack.map_or(&[][..], |it| &trace.stacks[it].frames);
    let own = frames.iter().position(|it| it.is_user);
    let inner = &frames[..own.unwrap_or(frames.len())];
    // Python's frames are stored first, although they call the native ones.
    let (python, native) = inner.split_at(inner.partition_point(|it| it.is_python));
    let called = native.iter().chain(python).rev().filter(|it| it.function.is_some());
    let called = called.take(if own.is_some() { DEEPEST_UNDER_USER } else { DEEPEST });
    let users = Vec::from_iter(frames.iter().filter(|it| it.is_user).take(DEEPEST));
    let state = match sample.state {
        ThreadState::Running => None,
        ThreadState::Tracing => Some("in the tracer"),
        ThreadState::Collecting => Some("collects garbage"),
        ThreadState::Starved => Some("waits for a core"),
        ThreadState::Gil => Some("waits for the GIL"),
        ThreadState::Io => Some("reads or writes"),
        ThreadState::Sleeping => Some("sleeps"),
        ThreadState::Waiting => Some("waits"),
    };
    let frames = users.into_iter().rev().chain(called).map(|it| trace.frame_label(it));
    [trace.thread_label(sample.thread)]
        .into_iter()
        .chain(frames)
        .chain(state.map(|it| format!("({it})")))
        .collect()
}
