//! What a program does already in its steady state, so that no advice asks for it.

use super::host::Host;
use crate::analysis::libraries::names::{KernelName, Meaning, resumed_line};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::rounds::Rounds;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallKind, Frame, Id, Interval, Trace, Work};

/// A stream with this share of the work is as good as the only one.
const ONE_STREAM: Ratio = Ratio::percent(90);
/// Halfway between one pass in a step and two.
const SEVERAL: Ratio = Ratio::new(3, 2);

#[derive(Debug, Default)]
pub struct Habits {
    pub launches_graphs: bool,
    /// Runs what a model compiler such as `torch.compile` made.
    pub is_compiled: bool,
    pub has_loader: bool,
    /// A step has several backward passes.
    pub accumulates: bool,
    /// No one stream has nearly all of the work.
    pub feeds_several_streams: bool,
    /// The lines at which that compiler had to end a graph.
    pub graph_breaks: Vec<Frame>,
}

impl Habits {
    pub fn new(trace: &Trace, rounds: &Rounds, host: &Host) -> Self {
        let (mut habits, steady) = (Self::default(), rounds.steady);
        habits.accumulates = rounds.steps.as_ref().is_some_and(|steps| {
            SEVERAL.is_exceeded(backward_passes(trace, steady, host), steps.unflagged_count)
        });
        let mut is_seen = vec![false; trace.stacks.len()];
        for call in
            trace.calls.iter().filter(|call| (steady.start..steady.end).contains(&call.start))
        {
            habits.launches_graphs |= trace.apis[call.api].kind == CallKind::GraphLaunch;
            if let Some(stack) = call.stack {
                is_seen[stack.index()] = true;
            }
        }
        let sampled = trace
            .samples
            .iter()
            .filter(|sample| sample.interval().intersection(steady).duration() > 0);
        sampled.filter_map(|sample| sample.stack).for_each(|stack| is_seen[stack.index()] = true);
        let mut signs = Signs::default();
        for (id, stack) in trace.stacks.entries().filter(|(id, _)| is_seen[id.index()]) {
            signs = signs.with(host.signs(Some(id)));
            habits.graph_breaks.extend(stack.frames.iter().filter_map(|frame| {
                let line = Some(resumed_line(&trace.texts[frame.function?])?);
                Some(Frame { file: frame.file, line, is_user: frame.is_user, ..Frame::default() })
            }));
        }
        habits.graph_breaks.sort_by_key(|frame| (!frame.is_user, *frame));
        habits.graph_breaks.dedup();
        let is_compiled = |work: &Work| match work {
            Work::Kernel(kernel) => KernelName::Compiled.is_in(&trace.texts[kernel.name]),
            _ => false,
        };
        habits.is_compiled = signs.has(Sign::CompiledModel) || trace.works.iter().any(is_compiled);
        habits.has_loader = signs.has(Sign::Loader) || host.has_annotated_loader();
        let mut busy = vec![0; trace.streams.len()];
        for op in trace.ops.iter().filter(|op| (steady.start..steady.end).contains(&op.start)) {
            // A graph runs its branches in streams that the program does not feed.
            let launch = op.call.map(|call| &trace.calls[call]).and_then(|call| call.stream);
            busy[launch.unwrap_or(op.stream).index()] += op.duration();
        }
        let most = busy.iter().copied().max().unwrap_or(0);
        habits.feeds_several_streams = !ONE_STREAM.is_reached(most, busy.iter().sum());
        habits
    }
}

/// A pass is a run of launches from autograd's threads. Other threads' launches part it from the next.
fn backward_passes(trace: &Trace, steady: Interval, host: &Host) -> usize {
    let launches = || {
        trace.calls.iter().filter(|call| {
            (steady.start..steady.end).contains(&call.start)
                && trace.apis[call.api].kind == CallKind::Launch
        })
    };
    let mut is_autograds = vec![false; trace.threads.len()];
    for call in launches().filter(|call| call.stack.is_some()) {
        // The thread that calls `backward` launches the first gradient, and has Python frames.
        let is_native = |id| !trace.stacks[id].frames.iter().any(|frame| frame.is_python);
        let own = &mut is_autograds[call.thread.index()];
        *own =
            *own || host.signs(call.stack).has(Sign::Backward) && call.stack.is_some_and(is_native);
    }
    // With several processes, their passes would run into each other.
    let process = launches().next().map(|call| trace.threads[call.thread].process);
    let own = launches().filter(|call| Some(trace.threads[call.thread].process) == process);
    let sides = Vec::from_iter(own.map(|call| is_autograds[call.thread.index()]));
    sides.windows(2).filter(|pair| pair == &[false, true]).count()
}
