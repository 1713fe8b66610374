//! Calls that may wait for the GPU although they do not ask to: frees, loads, changes of
//! configuration, and launches into a full queue. Only their timing can say that they did.

use super::locks::SLOW;
use super::state::GraphBuilder;
use crate::analysis::graph::{Dependency, Edge, NodeId};
use crate::analysis::rulebook::Machine;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, CallKind, ContextId, Interval, MILLISECOND, Ns, OpId, Work};

/// A first launch this long has loaded its kernel, whatever the rules expect.
const SURELY_LOADING: Ns = 5 * MILLISECOND;
/// Work that waited for its context to drain starts within this time, a load included.
const AFTER_DRAIN: Ns = MILLISECOND;
/// Loads and changes of configuration are known to drain their context, so a shorter wait counts.
const LEAST_KNOWN_WAIT: Ns = SLOW / 2;
/// A launch that takes this much of its usual time may have waited for room in its queue.
const SLOW_LAUNCH: Ratio = Ratio::percent(150);
/// A queue's true depth varies a little with what it holds.
const NEARLY_FULL_PERCENT: usize = 90;
/// Every so many launches get an edge that keeps a replay within the queue's depth.
const QUEUE_EDGE_STRIDE: usize = 16;

impl GraphBuilder<'_> {
    /// For a call that submits no operation.
    pub fn add_implicit_waits(&mut self, id: CallId, node: NodeId, kind: CallKind) {
        use CallKind::*;
        let call = self.trace.calls[id];
        if !matches!(kind, Allocate | Free | Load | Configure | Context | Other) {
            return self.add_lock(id, node, call.interval());
        }
        if call.duration() < SLOW && matches!(kind, Allocate | Context | Other) {
            return;
        }
        let Some(context) = self.context_of(id).map(|context| self.rules.primary(context)) else {
            return;
        };
        let Some(drained) = self.contexts[context].drained else { return };
        self.add_lock(id, node, Interval::new(drained.clamp(call.start, call.end), call.end));
        let waited = drained - call.start;
        let has_waited = drained <= call.end
            && match kind {
                // A free waits whenever there is work, so it will once a fix leaves it some.
                Free if self.rules.free_drains(id) => true,
                Load | Configure => waited > LEAST_KNOWN_WAIT,
                _ => waited > SLOW && !Ratio::HALF.is_reached(call.end - drained, waited),
            };
        if has_waited && let Some(frontier) = self.frontier(context) {
            self.graph.hold(node, Edge::inferred(frontier, Dependency::HostWait));
        } else if kind == Load && call.duration() > Machine::SKEW {
            self.contexts[context].pending_drain = Some(Dependency::Load);
        } else if kind == Configure {
            self.contexts[context].pending_drain = Some(Dependency::Reconfigure);
        }
    }

    /// For a call that submits an operation and does not wait for it.
    pub fn add_submission_waits(
        &mut self,
        id: CallId,
        node: NodeId,
        op: OpId,
        drain: Option<Dependency>,
    ) {
        let call = self.trace.calls[id];
        let is_explained = self.add_staging_wait(id, node, op)
            || self.add_queue_wait(id, node, op)
            || drain.is_some_and(|kind| self.add_drain_wait(id, node, op, kind));
        if !is_explained {
            self.add_lock(id, node, call.interval());
        }
    }

    /// Says why a launch may have to drain its context: its kernel must be loaded, or needs the
    /// context configured differently from the one before.
    pub fn note_kernel(&mut self, id: CallId, op: OpId) -> Option<Dependency> {
        let trace = self.trace;
        let Work::Kernel(kernel) = trace.work(op) else { return None };
        let context = trace.streams[trace.ops[op].stream].context;
        let state = &mut self.contexts[context];
        let (has_grown, differs) = match state.last_kernel.replace(kernel) {
            Some(last) => (
                kernel.local_pool_bytes > last.local_pool_bytes,
                kernel.configured_shared_bytes != last.configured_shared_bytes,
            ),
            None => (false, false),
        };
        let name = trace.arguments_of(id).kernel.or(Some(kernel.name));
        let launch =
            self.loads.launch(trace, id, (Some(context), name), self.rules.settings_of(id));
        let loads = launch.loads || launch.is_first && trace.calls[id].duration() > SURELY_LOADING;
        if loads && !has_grown {
            self.graph.loading_launches.insert(id);
        }
        let drain = match state.pending_drain.take() {
            _ if has_grown => Some(Dependency::Reconfigure),
            _ if loads => Some(Dependency::Load),
            None if differs => Some(Dependency::Reconfigure),
            pending => pending,
        };
        self.suspect_drain(id, op, context, drain);
        drain
    }

    /// The launch may have returned at once, and left its kernel to wait until the context drained.
    fn suspect_drain(
        &mut self,
        id: CallId,
        op: OpId,
        context: ContextId,
        drain: Option<Dependency>,
    ) {
        let (returned, start) = (self.trace.calls[id].end, self.trace.ops[op].start);
        let fits =
            |drained: Ns| drained > returned && (0..AFTER_DRAIN).contains(&(start - drained));
        let follows_own_stream = |drained: Ns| {
            self.lookup.previous[op].is_some_and(|before| self.trace.ops[before].end >= drained)
        };
        if let (Some(kind), Some(drained)) = (drain, self.contexts[context].drained)
            && fits(drained)
            && !follows_own_stream(drained)
        {
            self.contexts[context].latest_drain =
                self.frontier(context).map(|frontier| Edge::inferred(frontier, kind));
        }
        if let Some(edge) = self.contexts[context].latest_drain
            && fits(self.graph.end(edge.from))
        {
            let is_inferred = !self.loads.recorded.contains(&id);
            self.possible_waits.entry(op).or_default().drain = Some(Edge { is_inferred, ..edge });
        }
    }

    /// The launch itself may have waited until the context drained.
    fn add_drain_wait(&mut self, id: CallId, node: NodeId, op: OpId, kind: Dependency) -> bool {
        let call = self.trace.calls[id];
        let context = self.trace.streams[self.trace.ops[op].stream].context;
        let has_waited = |drained: Ns| drained <= call.end && drained - call.start > SLOW;
        if !self.contexts[context].drained.is_some_and(has_waited) {
            return false;
        }
        let Some(frontier) = self.frontier(context) else { return false };
        self.graph.hold(node, Edge::inferred(frontier, kind));
        true
    }

    fn add_queue_wait(&mut self, id: CallId, node: NodeId, op: OpId) -> bool {
        let (call, ops) = (self.trace.calls[id], &self.trace.ops);
        let stream = &self.streams[ops[op].stream];
        let is_recorded = self.recorded_full_queues.contains(&id);
        let pending = |depth: usize| {
            let position = stream.queue.len().checked_sub(depth);
            position.is_some_and(|position| ops[stream.queue[position]].end > call.start)
        };
        let (usual, settings) = (self.graph.usual[call.api], self.rules.settings_of(id));
        let (is_slow, depth) =
            (SLOW_LAUNCH.is_exceeded(call.duration(), usual), settings.launch_queue());
        if is_recorded || (is_slow && pending(settings.shallowest_queue())) {
            let window = Interval::new(call.start.max(call.end - SLOW), call.end);
            let ended = stream.queue.partition_point(|&op| ops[op].end <= call.end);
            let own = ended.checked_sub(1).map(|position| stream.queue[position]);
            let own = own.filter(|&op| ops[op].end > window.start).map(|op| self.graph.op_node(op));
            let is_full =
                is_recorded || call.duration() > SLOW || pending(depth * NEARLY_FULL_PERCENT / 100);
            if is_full && let Some(from) = own.or_else(|| self.last_to_end(id, window)) {
                let edge = Edge { from, kind: Dependency::QueueFull, is_inferred: !is_recorded };
                let lag = (call.end - usual.min(call.duration()) - self.graph.end(from)).min(0);
                self.graph.connect(node, edge, Some(lag));
                return true;
            }
        }
        // The limit must hold in a replay where the host runs further ahead than it did.
        if stream.submitted.is_multiple_of(QUEUE_EDGE_STRIDE)
            && stream.queue.len() == depth
            && !pending(depth)
        {
            let oldest = self.graph.op_node(stream.queue[0]);
            self.graph.connect(node, Edge::inferred(oldest, Dependency::QueueFull), Some(0));
        }
        false
    }
}
