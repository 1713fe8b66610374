//! The profiler draws a flow from the start of each forward operator to the start of its backward
//! one. Calls of the backward pass have no Python frames, so they get the forward operator's.

use rustc_hash::FxHashMap;

use crate::analysis::libraries::backward::BACKWARD_OF;
use crate::trace::*;

type Moment = (ThreadId, Ns);

#[derive(Default)]
pub struct Flows(FxHashMap<i64, [Option<Moment>; 2]>);

pub struct BackwardLink {
    pub forward: Moment,
    backward: Range,
}

impl Flows {
    pub fn add(&mut self, id: i64, is_end: bool, moment: Moment) {
        self.0.entry(id).or_default()[usize::from(is_end)] = Some(moment);
    }

    pub fn links(self, trace: &Trace) -> Vec<BackwardLink> {
        let whole = self.0.into_values().filter_map(|[from, to]| Some((to?, from?)));
        let mut whole = Vec::from_iter(whole);
        whole.sort_unstable();
        let sources = FxHashMap::from_iter(whole);
        // With a coarse clock, operators inside and around the node may start with it.
        let is_node = |range: &&Range| {
            let name = &trace.texts[range.name];
            range.kind == RangeKind::Operator
                && !["aten::", "autograd::engine::"].iter().any(|start| name.starts_with(start))
        };
        let link = |&backward: &Range| {
            Some(BackwardLink {
                forward: *sources.get(&(backward.thread, backward.start))?,
                backward,
            })
        };
        trace.ranges.iter().filter(is_node).filter_map(link).collect()
    }
}

/// `calls` are sorted by thread and start. One that has the user's own line keeps it.
pub fn copy_forward_stacks(
    forward: &[(&BackwardLink, StackId)],
    calls: &mut [Call],
    builder: &mut Builder,
) {
    // A node may run a backward pass of its own, whose nodes then come first.
    let mut forward = forward.to_vec();
    forward.sort_by_key(|(link, _)| link.backward.end - link.backward.start);
    let mut known = FxHashMap::default();
    for (&BackwardLink { backward: Range { start, end, thread, name, .. }, .. }, stack) in forward {
        let index = |time| calls.partition_point(|call| (call.thread, call.start) < (thread, time));
        let inside = index(start)..index(end);
        for call in &mut calls[inside] {
            if call.stack.is_some_and(|own| builder.trace.stacks[own].user_frame().is_some()) {
                continue;
            }
            call.stack = Some(*known.entry((stack, name)).or_insert_with(|| {
                let mark = format!("{BACKWARD_OF}{}", builder.trace.texts[name]);
                let mut frames = builder.trace.stacks[stack].frames.clone();
                frames.push(Frame { function: Some(builder.text(&mark)), ..Frame::default() });
                builder.stack(Stack { frames })
            }));
        }
    }
}
