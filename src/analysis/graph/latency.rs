//! How long an operation takes to start once nothing holds it back, learnt from the trace.

use super::{Dependency, Edge, Graph, Node};
use crate::analysis::rulebook::Machine;
use crate::trace::{Direction, MICROSECOND, Ns, OpId, Work};

/// A start that is later than its class's median by more than this is a stall.
const STALL: Ns = 12 * MICROSECOND;
const KEPT_LATENCIES: usize = 1 << 14;
const ENGINES: usize = 4;
const ROUTES: usize = 4;

/// Edges that share a latency: the same route between the same two engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    route: Route,
    from: Engine,
    to: Engine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Engine {
    Compute,
    Upload,
    Download,
    /// It runs where kernels do, but the gaps around it are longer.
    Memset,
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
            Work::Copy(copy) if copy.direction == Direction::HostToDevice => Engine::Upload,
            Work::Copy(copy) if copy.direction == Direction::DeviceToHost => Engine::Download,
            Work::Memset { .. } => Engine::Memset,
            _ => Engine::Compute,
        };
        let route = match (edge.kind, graph.node(edge.from)) {
            (Dependency::Submit, Node::Call(_)) => Route::FromHost,
            (Dependency::Submit, _) => return None,
            (Dependency::Stream, Node::Op(_)) => Route::InStream,
            (Dependency::Graph, _) => Route::InGraph,
            _ => Route::AcrossStreams,
        };
        Some(Self {
            route,
            from: graph.last_op(edge.from).map_or(Engine::Compute, engine),
            to: engine(op),
        })
    }

    fn index(self) -> usize {
        (self.route as usize * ENGINES + self.from as usize) * ENGINES + self.to as usize
    }

    /// For a class that the trace has no example of.
    fn usual(self) -> Ns {
        let copies = |engine| matches!(engine, Engine::Upload | Engine::Download);
        match self.route {
            Route::FromHost => 0,
            _ if self.from != self.to && (copies(self.from) || copies(self.to)) => {
                Machine::BETWEEN_ENGINES
            }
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

    /// A class without an example takes those from `elsewhere`.
    pub fn finish(self, elsewhere: Self) -> Latencies {
        let learn = |((_, own), (_, others)): ((usize, Vec<Ns>), (usize, Vec<Ns>))| {
            let mut kept = if own.is_empty() { others } else { own };
            let median = crate::plumbing::quantile::median(kept.iter().copied())?;
            kept.retain(|latency| (latency - median).abs() <= STALL);
            // The mean, since latencies add up along a path.
            Some(Latency { usual: kept.iter().sum::<Ns>() / kept.len() as Ns, median })
        };
        Latencies(self.0.into_iter().zip(elsewhere.0).map(learn).collect())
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
