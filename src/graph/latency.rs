//! How long an operation takes to start once nothing holds it back, learnt from the trace.

use super::{Dependency, Edge, Graph, Node};
use crate::rulebook::Machine;
use crate::trace::{Direction, MICROSECOND, Ns, OpId, Work};

/// A start that is later than its class's median by more than this is a stall.
const STALL: Ns = 12 * MICROSECOND;
const KEPT_LATENCIES: usize = 1 << 14;
const ENGINES: usize = 3;
const ROUTES: usize = 4;

/// Edges that share a latency: the same route between the same two engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    route: Route,
    from: usize,
    to: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    FromHost,
    InStream,
    InGraph,
    AcrossStreams,
}

impl Class {
    /// `None` for the edge from a call that blocks on its operation, which has no latency.
    pub fn of(graph: &Graph, op: OpId, edge: Edge) -> Option<Self> {
        let engine = |op: OpId| match graph.trace.work(op) {
            Work::Copy(copy) if copy.direction == Direction::HostToDevice => 1,
            Work::Copy(copy) if copy.direction == Direction::DeviceToHost => 2,
            _ => 0,
        };
        let route = match (edge.kind, graph.node(edge.from)) {
            (Dependency::Submit, Node::Call(_)) => Route::FromHost,
            (Dependency::Submit, _) => return None,
            (Dependency::Stream, Node::Op(_)) => Route::InStream,
            (Dependency::Graph, _) => Route::InGraph,
            _ => Route::AcrossStreams,
        };
        Some(Self { route, from: graph.last_op(edge.from).map_or(0, engine), to: engine(op) })
    }

    fn index(self) -> usize {
        (self.route as usize * ENGINES + self.from) * ENGINES + self.to
    }

    /// For a class that the trace has no example of.
    fn usual(self) -> Ns {
        match self.route {
            Route::FromHost => 0,
            _ if self.from != self.to => Machine::BETWEEN_ENGINES,
            Route::InGraph => Machine::BETWEEN_NODES,
            Route::InStream => Machine::BETWEEN_KERNELS,
            Route::AcrossStreams => Machine::BETWEEN_STREAMS,
        }
    }
}

pub struct Samples(Vec<(usize, Vec<Ns>)>);

impl Samples {
    pub fn new() -> Self {
        Self(vec![Default::default(); ROUTES * ENGINES * ENGINES])
    }

    pub fn add(&mut self, class: Class, latency: Ns) {
        if latency.abs() > Machine::PROMPT_START || (latency < 0 && class.route != Route::FromHost)
        {
            return;
        }
        let (seen, kept) = &mut self.0[class.index()];
        *seen += 1;
        // A reservoir, with a multiplicative hash in place of chance.
        let slot = (*seen as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        match kept.len() {
            ..KEPT_LATENCIES => kept.push(latency),
            _ => drop(kept.get_mut(slot as usize % *seen).map(|old| *old = latency)),
        }
    }

    pub fn finish(self) -> Latencies {
        let learn = |(_, mut kept): (usize, Vec<Ns>)| {
            let median = crate::quantile::median(kept.iter().copied())?;
            kept.retain(|latency| (latency - median).abs() <= STALL);
            // The mean, since latencies add up along a path.
            Some(Latency { usual: kept.iter().sum::<Ns>() / kept.len() as Ns, median })
        };
        Latencies(self.0.into_iter().map(learn).collect())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub usual: Ns,
    median: Ns,
}

impl Latency {
    pub fn is_stall(self, slack: Ns) -> bool {
        slack > self.median + STALL
    }

    /// The lag of an edge whose operation started `slack` after its source ended. An early start
    /// is a fact of its own: a dependent launch, or a call that went on after submitting.
    pub fn lag(self, slack: Ns, may_be_early: bool) -> Ns {
        let is_early = slack < self.median - STALL || (slack < 0 && !may_be_early);
        if is_early { slack } else { self.usual }
    }
}

pub struct Latencies(Vec<Option<Latency>>);

impl Latencies {
    pub fn of(&self, class: Option<Class>) -> Latency {
        let unseen = |class: Class| Latency { usual: class.usual(), median: class.usual() };
        class.map_or_else(Latency::default, |class| self.0[class.index()].unwrap_or(unseen(class)))
    }
}
