//! How long an operation takes to start once nothing holds it back, learnt from the trace.

use crate::analysis::graph::{Dependency, Edge, Graph, Node};
use crate::analysis::rulebook::Machine;
use crate::trace::{Direction, MICROSECOND, Ns, OpId, Work};

/// A start that is later than its class's median by more than this is a stall.
const STALL: Ns = 12 * MICROSECOND;
const KEPT_LATENCIES: usize = 1 << 14;
const ENGINES: usize = 4;
const CROSSINGS: usize = 4;

/// Edges that share a latency: the same kind of edge between the same two engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LatencyClass {
    crossing: Crossing,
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
enum Crossing {
    FromHost,
    InStream,
    InGraph,
    AcrossStreams,
}

impl LatencyClass {
    /// `None` for the edge from a call that blocks on its operation, which has no latency.
    pub fn of(graph: &Graph, op: OpId, edge: Edge) -> Option<Self> {
        let engine = |op: OpId| match graph.trace.work(op) {
            Work::Copy(copy) if copy.direction == Direction::HostToDevice => Engine::Upload,
            Work::Copy(copy) if copy.direction == Direction::DeviceToHost => Engine::Download,
            Work::Memset { .. } => Engine::Memset,
            _ => Engine::Compute,
        };
        let crossing = match (edge.kind, graph.node(edge.from)) {
            (Dependency::Submit, Node::Call(_)) => Crossing::FromHost,
            (Dependency::Submit, _) => return None,
            (Dependency::Stream, Node::Op(_)) => Crossing::InStream,
            (Dependency::Graph, _) => Crossing::InGraph,
            _ => Crossing::AcrossStreams,
        };
        Some(Self {
            crossing,
            from: graph.last_op(edge.from).map_or(Engine::Compute, engine),
            to: engine(op),
        })
    }

    fn index(self) -> usize {
        (self.crossing as usize * ENGINES + self.from as usize) * ENGINES + self.to as usize
    }

    /// For a class that the trace has no example of.
    fn usual(self) -> Ns {
        let copies = |engine| matches!(engine, Engine::Upload | Engine::Download);
        match self.crossing {
            Crossing::FromHost => 0,
            _ if self.from != self.to && (copies(self.from) || copies(self.to)) => {
                Machine::BETWEEN_ENGINES
            }
            Crossing::InGraph => Machine::BETWEEN_NODES,
            Crossing::InStream => Machine::BETWEEN_KERNELS,
            Crossing::AcrossStreams => Machine::BETWEEN_STREAMS,
        }
    }
}

/// By class, how many latencies were seen, and a sample of them.
pub struct LatencySamples(Vec<(usize, Vec<Ns>)>);

impl LatencySamples {
    pub fn new() -> Self {
        Self(vec![Default::default(); CROSSINGS * ENGINES * ENGINES])
    }

    pub fn add(&mut self, class: LatencyClass, latency: Ns) {
        if latency.abs() > Machine::PROMPT_START
            || (latency < 0 && class.crossing != Crossing::FromHost)
        {
            return;
        }
        let (seen, kept) = &mut self.0[class.index()];
        *seen += 1;
        // A reservoir, with a multiplicative hash in place of chance.
        let slot = (*seen as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        match kept.len() {
            ..KEPT_LATENCIES => kept.push(latency),
            _ => {
                if let Some(old) = kept.get_mut(slot as usize % *seen) {
                    *old = latency;
                }
            }
        }
    }

    /// A class without an example takes those from `elsewhere`.
    pub fn finish(self, elsewhere: Self) -> Latencies {
        let learn = |((_, own), (_, others)): ((usize, Vec<Ns>), (usize, Vec<Ns>))| {
            let mut kept = if own.is_empty() { others } else { own };
            let median = crate::plumbing::quantile::median(kept.iter().copied())?;
            kept.retain(|latency| (latency - median).abs() <= STALL);
            // The mean, since latencies add up along a path.
            Some(UsualLatency { usual: kept.iter().sum::<Ns>() / kept.len() as Ns, median })
        };
        Latencies(self.0.into_iter().zip(elsewhere.0).map(learn).collect())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct UsualLatency {
    pub usual: Ns,
    median: Ns,
}

impl UsualLatency {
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

pub struct Latencies(Vec<Option<UsualLatency>>);

impl Latencies {
    pub fn of(&self, class: Option<LatencyClass>) -> UsualLatency {
        let unseen =
            |class: LatencyClass| UsualLatency { usual: class.usual(), median: class.usual() };
        class.map_or_else(UsualLatency::default, |class| {
            self.0[class.index()].unwrap_or(unseen(class))
        })
    }
}
