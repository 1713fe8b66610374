//! The one walk that says whose time a path spends. It follows binding edges backwards.
//!
//! A pause, a latency, a stall or a slow call is its own cause's time. Other work is the fault of
//! the innermost wait that it ran during, if there is one.

use super::piece::Piece;
use super::saved_loss::SavedLoss;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::blame::Share;
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::graph::{Dependency, EdgeId, Graph, Leg, NodeId, RecordId};
use crate::trace::{Interval, Ns};

/// A full queue lets a few launches through without a wait. After so many it is no longer full.
const MOST_UNPACED_LAUNCHES: usize = 64;

/// One leg of a path, and whose time it is.
pub struct PathSegment<'w> {
    pub leg: Leg,
    pub time: Interval,
    /// The part that is a cause's own time. It begins with the leg.
    pub own: Option<Loss>,
    /// For running work: the innermost wait for it, and how much of the rest that is charged.
    pub waited: Option<(&'w OpenWait, Ns)>,
    /// The wait whose edge this leg is. The legs that come next are what it waited for.
    pub enters: Option<&'w OpenWait>,
    /// Another thread waits for a lock meanwhile. The leg is at fault for holding that, not for
    /// its own duration, so `own` is empty.
    pub holds_lock: bool,
}

/// A wait that the walk is inside of. It may have begun before the piece that it was found in.
pub struct OpenWait {
    pub saved: SavedLoss,
    pub share: Share,
}

impl PathSegment<'_> {
    pub fn add_to(&self, by_cause: &mut PerCause<Ns>) {
        if let Some(loss) = self.own {
            by_cause[loss.cause as usize] += loss.interval.duration();
        }
        if let Some((wait, time)) = self.waited {
            by_cause[wait.saved.loss.cause as usize] += time;
        }
    }
}

/// Reports the path that ends with `last`, latest first, as far as this piece knows it. The
/// segments tile the window.
pub fn within_piece(
    piece: &Piece,
    last: NodeId,
    window: Interval,
    mut visit: impl FnMut(PathSegment),
) {
    let mut waits = Vec::new();
    piece.case.graph.walk(last, window, |leg, time| {
        visit(attribute(piece, leg, time, &mut waits, window.start))
    });
}

/// A walk that goes from piece to piece.
pub struct PathWalk {
    /// The time that is still to be reported.
    window: Interval,
    /// The innermost comes last.
    waits: Vec<OpenWait>,
}

impl PathWalk {
    pub fn new(window: Interval) -> Self {
        Self { window, waits: Vec::new() }
    }

    /// Reports this piece's part. Gives the record with which an earlier piece has to go on.
    pub fn advance(
        &mut self,
        piece: &Piece,
        last: NodeId,
        mut visit: impl FnMut(PathSegment),
    ) -> Option<RecordId> {
        let (record, rest) = piece.case.graph.walk_own(last, self.window, |leg, time| {
            visit(attribute(piece, leg, time, &mut self.waits, Ns::MIN))
        })?;
        self.window = rest;
        Some(record)
    }
}

/// The start of a wait is looked for no further back than `earliest`.
fn attribute<'w>(
    piece: &Piece,
    leg: Leg,
    time: Interval,
    waits: &'w mut Vec<OpenWait>,
    earliest: Ns,
) -> PathSegment<'w> {
    let (case, labels) = (&piece.case, &piece.labels);
    while waits.pop_if(|wait| wait.saved.loss.interval.start >= time.end).is_some() {}
    let holds_lock = waits.last().is_some_and(|wait| wait.saved.loss.cause == Cause::DriverLock);
    let own = if holds_lock { None } else { own_loss(piece, leg, time) };
    let rest = time.duration() - own.map_or(0, |loss| loss.interval.duration());
    let mut segment = PathSegment { leg, time, own, waited: None, enters: None, holds_lock };
    match leg {
        Leg::Running(_) if rest > 0 => {
            let during = |wait: &OpenWait| wait.saved.loss.interval.intersection(time).duration();
            segment.waited = waits.last().map(|wait| (wait, during(wait).min(rest)));
        }
        Leg::Following(node, edge) if labels.holds(edge, case.graph.edge(edge).kind) => {
            if let Some(cause) = labels.edge(edge) {
                let interval = whole_wait(&case.graph, node, edge, earliest);
                let loss = Loss { cause, node, kind: LossKind::Held(edge), interval };
                let saved = SavedLoss::new(piece, loss);
                // A wait has exactly one share.
                case.share_out(&loss, 0, |share| waits.push(OpenWait { saved, share }));
                segment.enters = waits.last();
            }
        }
        _ => {}
    }
    segment
}

fn own_loss(Piece { case, labels }: &Piece, leg: Leg, time: Interval) -> Option<Loss> {
    let (node, kind, cause, most) = match leg {
        Leg::Running(node) => {
            let (cause, cost) = labels.cost(case, node)?;
            (node, LossKind::Cost, cause, cost)
        }
        Leg::Stalled(node) => (node, LossKind::Stall, labels.stall(node)?, Ns::MAX),
        Leg::Following(node, edge) => {
            let is_pause =
                matches!(case.graph.edge(edge).kind, Dependency::Pause | Dependency::Handoff);
            let most = if is_pause { labels.pause(case, edge) } else { Ns::MAX };
            (node, LossKind::Gap(edge), labels.edge(edge)?, most)
        }
        Leg::Beyond(_) => return None,
    };
    let interval = Interval::new(time.start, time.start + time.duration().min(most));
    (interval.duration() > 0).then_some(Loss { cause, node, kind, interval })
}

/// When the edge held the node back. Of a run of launches that a full queue paced, a path meets
/// only the last, so that one's wait covers those of the others.
fn whole_wait(graph: &Graph, mut node: NodeId, edge: EdgeId, earliest: Ns) -> Interval {
    let (mut held, mut unpaced) = (graph.held(node, edge), 0);
    if graph.edge(edge).kind != Dependency::QueueFull {
        return held;
    }
    while unpaced < MOST_UNPACED_LAUNCHES && held.start > earliest {
        let pause = graph.edges(node).find(|(_, edge)| edge.kind == Dependency::Pause);
        let Some((_, pause)) = pause else { break };
        node = pause.from;
        match graph.binding(node).map(|id| (id, graph.edge(id).kind)) {
            Some((id, Dependency::QueueFull)) => {
                (held.start, unpaced) = (graph.held(node, id).start, 0)
            }
            Some((_, Dependency::Pause)) => unpaced += 1,
            _ => break,
        }
    }
    held
}
