//! The forward operator behind each call of a backward pass.
//!
//! A pass runs its nodes in the reverse order of the operators that made them. So a few passes are
//! aligned with the launches before them, as two texts are in a diff, and the result is carried to
//! the other passes.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::{self, Keys};
use crate::analysis::graph::SharedFacts;
use crate::analysis::libraries::backward::{Autograd, NodeKind};
use crate::analysis::libraries::signs::{Sign, SignCache};
use crate::trace::{CallId, Frame, Id, IdVec, StackId, Trace};

/// The tracer takes nearly every stack of a program's first passes, and few of the later ones.
const MOST_PASSES: usize = 8;
/// Bounds the table of an alignment, whose size is the product of the two sides.
const MOST_NODES: usize = 4096;
const MOST_LAUNCHES: usize = 4096;
/// No symbol tells the nodes of custom operators apart, so only their order does.
const CUSTOM: NodeKind = NodeKind::MAX;

/// The stacks of forward operators. Both tables are empty if the trace has no backward pass.
#[derive(Default)]
pub struct ForwardStacks {
    by_call: Vec<Option<StackId>>,
    /// Where all nodes of the stack's kind came from one line. Samples have nothing else to go by.
    by_stack: Vec<Option<StackId>>,
}

/// What a stack shows.
struct Reading {
    node: Option<NodeKind>,
    makes: Vec<NodeKind>,
    line: Option<Frame>,
    is_in_engine: bool,
}

/// A backward pass, with the launches since the pass before.
#[derive(Default)]
struct Pass {
    forward: Vec<StackId>,
    backward: Vec<(Keys, Option<StackId>)>,
}

/// One run of a node: its kind, and the stack of its first call.
type Node = (NodeKind, StackId);

impl ForwardStacks {
    /// `stacks` has each call's own stack, or a borrowed one.
    pub fn new(shared: &SharedFacts, stacks: &IdVec<CallId, Option<StackId>>) -> Self {
        let trace = shared.trace;
        let Some(autograd) = Autograd::new(trace).filter(|_| !stacks.is_empty()) else {
            return Self::default();
        };
        let readings = read(trace, &autograd);
        let mut runs_nodes = vec![false; trace.threads.len()];
        for call in trace.calls.iter() {
            runs_nodes[call.thread.index()] |=
                call.stack.is_some_and(|stack| readings[stack].node.is_some());
        }
        // A hook, or a layer that is computed again, has a line of its own.
        let is_backward = |id: CallId| {
            runs_nodes[trace.calls[id].thread.index()]
                && stacks[id].is_none_or(|stack| readings[stack].line.is_none())
        };

        let (mut by_context, mut by_kind) = (Vec::new(), Vec::new());
        for pass in passes(shared, stacks, &runs_nodes, is_backward) {
            let (mut contexts, mut kinds) = (Agreed::new(&readings), Agreed::new(&readings));
            for (&(keys, stack), forward) in pass.backward.iter().zip(pass.align(&readings)) {
                keys.into_iter().for_each(|key| contexts.add(key, forward));
                if let Some(kind) = stack.and_then(|stack| readings[stack].node) {
                    kinds.add(kind, forward);
                }
            }
            by_context.push(contexts);
            by_kind.push(kinds);
        }
        let (by_context, by_kind) =
            (Agreed::of_passes(&readings, by_context), Agreed::of_passes(&readings, by_kind));
        let by_stack = Vec::from_iter(trace.stacks.entries().map(|(id, stack)| {
            if autograd.is_tied(stack) {
                Some(id)
            } else {
                *by_kind.known.get(&readings[id].node?)?
            }
        }));
        let mut by_call = Vec::from_iter(stacks.iter().map(|stack| by_stack[(*stack)?.index()]));
        for (id, _, keys) in context::calls(shared).filter(|&(id, ..)| is_backward(id)) {
            if let Some(&forward) = keys.iter().find_map(|key| by_context.known.get(key)) {
                by_call[id.index()] = forward;
            }
        }
        Self { by_call, by_stack }
    }

    pub fn of(&self, call: CallId) -> Option<StackId> {
        *self.by_call.get(call.index())?
    }

    pub fn of_stack(&self, stack: StackId) -> Option<StackId> {
        *self.by_stack.get(stack.index())?
    }
}

fn read(trace: &Trace, autograd: &Autograd) -> IdVec<StackId, Reading> {
    let mut signs = SignCache::new(trace);
    let reading = |stack| {
        let signs = signs.of(stack);
        let is_in_engine = signs.has(Sign::Backward);
        let custom = signs.has(Sign::CustomOperator).then_some(CUSTOM);
        Reading {
            node: autograd.node(stack).or(custom.filter(|_| is_in_engine)),
            makes: autograd.made_by(stack).into_iter().chain(custom).collect(),
            line: stack.user_frame().map(Frame::site),
            is_in_engine,
        }
    };
    trace.stacks.iter().map(reading).collect()
}

/// The first passes that differ from each other.
fn passes(
    shared: &SharedFacts,
    stacks: &IdVec<CallId, Option<StackId>>,
    runs_nodes: &[bool],
    is_backward: impl Fn(CallId) -> bool,
) -> Vec<Pass> {
    let trace = shared.trace;
    let mut open = Vec::from_iter(trace.processes.iter().map(|_| Pass::default()));
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    let mut close = |pass: Pass, found: &mut Vec<Pass>| {
        let known = seen.len();
        seen.extend(pass.backward.iter().map(|(keys, _)| keys[0]));
        if seen.len() > known {
            found.push(pass);
        }
    };
    for (id, call, keys) in context::calls(shared) {
        let pass = &mut open[trace.threads[call.thread].process.index()];
        let submits = shared.submitted(id).is_some();
        if is_backward(id) && (submits || trace.apis[call.api].kind.is_wait()) {
            pass.backward.push((keys, stacks[id]));
        } else if submits && !runs_nodes[call.thread.index()] {
            if !pass.backward.is_empty() {
                close(std::mem::take(pass), &mut found);
            }
            pass.forward.extend(stacks[id]);
        }
        if found.len() == MOST_PASSES {
            return found;
        }
    }
    open.into_iter().for_each(|pass| close(pass, &mut found));
    found
}

impl Pass {
    /// The forward operator's stack for each call of the backward pass.
    fn align(&self, readings: &IdVec<StackId, Reading>) -> Vec<Option<StackId>> {
        let mut nodes = Vec::<Node>::new();
        let (mut latest, mut previous) = (None, None);
        let owners = Vec::from_iter(self.backward.iter().map(|&(_, stack)| {
            let reading = stack.map(|stack| &readings[stack]);
            let node = reading.and_then(|reading| reading.node).zip(stack);
            if let Some(node) = node {
                // A node runs anew where its first stack comes back after another.
                let is_anew = nodes.last() == Some(&node) && previous != Some(node);
                if is_anew || previous.is_none_or(|(kind, _)| kind != node.0) {
                    nodes.push(node);
                }
                latest = Some(nodes.len() - 1);
            } else if !reading.is_some_and(|reading| reading.is_in_engine) {
                // Only the engine's own work, such as adding gradients up, belongs to the node before.
                latest = None;
            }
            previous = node;
            latest
        }));
        nodes.truncate(MOST_NODES);
        let made = self.forward.iter().rev().filter(|&&stack| !readings[stack].makes.is_empty());
        let forward = Vec::from_iter(made.take(MOST_LAUNCHES).copied());
        let mut lines = Agreed::new(readings);
        let fits =
            |node: usize, launch: usize| readings[forward[launch]].makes.contains(&nodes[node].0);
        each_best_pair([nodes.len(), forward.len()], fits, |node, launch| {
            lines.add(node, Some(forward[launch]))
        });
        // A view launches nothing on the way forward, but lies between two nodes that do.
        let between = |node: usize| {
            let before = (0..node).rev().find_map(|other| lines.known.get(&other))?;
            let after = (node + 1..nodes.len()).find_map(|other| lines.known.get(&other))?;
            before.filter(|&before| {
                after.is_some_and(|after| readings[before].line == readings[after].line)
            })
        };
        let of_node = |node| lines.known.get(&node).copied().unwrap_or_else(|| between(node));
        owners.into_iter().map(|owner| of_node(owner?)).collect()
    }
}

/// Visits each pair that is part of some longest common subsequence of two sequences with these
/// lengths. `fits` says which of their items are alike.
fn each_best_pair(
    [rows, columns]: [usize; 2],
    fits: impl Fn(usize, usize) -> bool,
    mut visit: impl FnMut(usize, usize),
) {
    // The longest subsequence of what comes before each pair, and then of what comes after it.
    let mut before = vec![vec![0_u16; columns + 1]; rows + 1];
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let with_pair = before[row][column] + u16::from(fits(row, column));
        before[row + 1][column + 1] =
            with_pair.max(before[row][column + 1]).max(before[row + 1][column]);
    }
    let mut after = vec![0; columns + 1];
    for row in (0..rows).rev() {
        let next = after.clone();
        for column in (0..columns).rev() {
            let is_pair = fits(row, column);
            let with_pair = next[column + 1] + u16::from(is_pair);
            after[column] = with_pair.max(next[column]).max(after[column + 1]);
            if is_pair && before[row][column] + with_pair == before[rows][columns] {
                visit(row, column);
            }
        }
    }
}

/// A stack for each key, or `None` once two were added whose lines differ.
struct Agreed<'a, K> {
    readings: &'a IdVec<StackId, Reading>,
    known: FxHashMap<K, Option<StackId>>,
}

impl<'a, K: Eq + Hash> Agreed<'a, K> {
    fn new(readings: &'a IdVec<StackId, Reading>) -> Self {
        Self { readings, known: FxHashMap::default() }
    }

    /// A pass may be cut off by a window, or follow an evaluation's launches. What it leaves open
    /// does not count against one that knows more.
    fn of_passes(readings: &'a IdVec<StackId, Reading>, mut passes: Vec<Self>) -> Self {
        passes.sort_by_cached_key(|pass| Reverse(pass.known.values().flatten().count()));
        let mut all = Self::new(readings);
        for (key, stack) in passes.into_iter().flat_map(|pass| pass.known) {
            if stack.is_some() || !all.known.contains_key(&key) {
                all.add(key, stack);
            }
        }
        all
    }

    fn add(&mut self, key: K, stack: Option<StackId>) {
        let line = |stack: Option<StackId>| self.readings[stack?].line;
        match self.known.entry(key) {
            Entry::Vacant(new) => _ = new.insert(stack.filter(|_| line(stack).is_some())),
            Entry::Occupied(mut known) if line(*known.get()) != line(stack) => {
                _ = known.insert(None)
            }
            Entry::Occupied(_) => {}
        }
    }
}
