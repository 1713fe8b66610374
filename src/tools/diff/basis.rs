//! Which parts of two runs do the same work, and how often. One run's step need not be the other's.

use std::ops::Range;

use super::side::DiffSide;
use super::work::{self, WorkPair};
use crate::analysis::Analysis;
use crate::analysis::rounds::{Rounds, Source, Steps};
use crate::plumbing::quantile::median;
use crate::trace::{Interval, Ns, Scope, Trace};

/// Two counts of one loop's rounds differ by less than this factor, for their warm-ups and edges.
const SAME_COUNT: f64 = 1.1;
/// A warm-up is taken to have at most as many rounds as the steady state. Operations beyond that are
/// set-up or autotuning.
const MOST_WITH_WARM_UP: f64 = 2.0;
/// How often an operation runs in a round, if that rounds to once.
const ONCE_A_ROUND: Range<f64> = 0.5..1.5;

/// Arrays hold A and then B.
pub struct Basis {
    pub scopes: [Scope; 2],
    pub rounds: [Rounds; 2],
    /// The time before the scopes, if they are the steady states.
    pub start_up_ns: Option<[Ns; 2]>,
    /// What the times are given per, and how many of it each scope has. `None` if the scopes are
    /// compared as they are.
    pub unit: Option<(Unit, [f64; 2])>,
    /// Why the two cannot be told to do the same work.
    pub doubt: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Step,
    Request,
    /// A step or a range, in runs that are compared whole.
    Iteration,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Request => "request",
            Self::Iteration => "iteration",
        }
    }
}

impl Basis {
    /// With `is_steady`, start-up is left out where both runs show where it ends. So it is in any
    /// case where one run has more steps.
    pub fn new(runs: [(&Trace, &Scope); 2], rounds: [Rounds; 2], is_steady: bool) -> Self {
        let whole = runs.map(|(_, scope)| scope.clone());
        let mut basis = Self { scopes: whole, rounds, start_up_ns: None, unit: None, doubt: None };
        let [a, b] = &basis.rounds;
        if runs.iter().any(|(trace, _)| trace.stall().is_some()) {
            return basis;
        }
        // A server's span is as long as its clients make it, so only its requests are compared.
        if let Some(requests) = a.requests.as_ref().zip(b.requests.as_ref()).map(<[_; 2]>::from) {
            for (scope, requests) in basis.scopes.iter_mut().zip(requests) {
                scope.span = scope.span.intersect(&requests.busy());
            }
            basis.unit = Some((Unit::Request, requests.map(|it| it.all.len() as f64)));
            return basis;
        }
        if a.requests.is_some() || b.requests.is_some() {
            basis.doubt = Some("one run serves requests and the other does not");
            return basis;
        }
        let steps = [a.steps.as_ref(), b.steps.as_ref()];
        // Start-up is paid once, so it cannot be shared out among unequally many steps.
        let differ_in_length = || {
            runs[0].1.filter.range.is_none()
                && steps.iter().all(Option::is_some)
                && common_counts(runs, steps, &basis.scopes)
                    .is_some_and(|counts| !are_close(counts))
        };
        let is_narrowed = is_steady && a.steps.is_some() == b.steps.is_some() || differ_in_length();
        if is_narrowed {
            let before = |side: usize| {
                Interval::new(runs[side].1.span.hull().start, basis.rounds[side].steady.start)
            };
            basis.start_up_ns = Some([0, 1].map(|side| runs[side].1.clip(before(side))));
            basis.scopes = [0, 1].map(|side| runs[side].1.within(basis.rounds[side].steady));
        }
        let counts = common_counts(runs, steps, &basis.scopes);
        match (is_narrowed, steps) {
            (true, [Some(a), Some(b)]) => {
                let own = [a, b].map(|it| it.count() as f64);
                let counts = if is_same_loop(runs, a, b) { Some(own) } else { counts };
                basis.unit = counts.map(|counts| (Unit::Step, counts));
                basis.doubt = counts.is_none().then_some("the two loops share no operation");
            }
            _ => {
                basis.unit = counts
                    .filter(|&counts| !are_close(counts))
                    .map(|counts| (Unit::Iteration, counts))
            }
        }
        basis
    }

    /// One side's part of the comparison.
    pub fn run<'a>(&'a self, side: usize, trace: &'a Trace) -> DiffSide<'a> {
        DiffSide::new(&Analysis::of_rounds(
            trace,
            &self.scopes[side],
            self.rounds[side].clone(),
            None,
        ))
    }
}

fn are_close([a, b]: [f64; 2]) -> bool {
    a.max(b) <= SAME_COUNT * a.min(b)
}

/// Whether the user, an annotation or the stacks say so.
fn is_same_loop(runs: [(&Trace, &Scope); 2], a: &Steps, b: &Steps) -> bool {
    let site = |side: usize, steps: &Steps| steps.site.map(|it| runs[side].0.frame_site(&it));
    match (a.source, b.source) {
        (Source::Flag, Source::Flag) => true,
        (Source::Annotation, Source::Annotation) => a.annotation == b.annotation,
        (Source::Stacks, Source::Stacks) => site(0, a) == site(1, b) && a.trains && b.trains,
        _ => false,
    }
}

/// How many rounds of one loop each scope has, from the operations that both run. It is the loop of
/// whichever run has the longer steps, since a step of the other may be a part of it.
fn common_counts(
    runs: [(&Trace, &Scope); 2],
    steps: [Option<&Steps>; 2],
    scopes: &[Scope; 2],
) -> Option<[f64; 2]> {
    let groups = [0, 1].map(|side| work::groups(runs[side].0, &scopes[side]));
    let mut shared = work::pair_up(groups);
    shared.retain(WorkPair::is_matched);
    // Any two programs have copies.
    if shared.iter().any(|pair| pair.either().kind == "kernel") {
        shared.retain(|pair| pair.either().kind == "kernel");
    }
    let own = [0, 1].map(|side| {
        let (trace, steps) = (runs[side].0, steps[side]?);
        let ops = |scope: &Scope| scope.ops(trace).count() as f64;
        let steady = scopes[side].within(steps.hull());
        // A scope with its start-up has the rounds of the warm-up too.
        Some(
            steps.count() as f64
                * (ops(&scopes[side]) / ops(&steady).max(1.0)).min(MOST_WITH_WARM_UP),
        )
    });
    // What runs once in a round counts the rounds, even if an inner loop has grown longer.
    let by_side = |side: usize, per_round: &Range<f64>| {
        let rounds = own[side]?;
        let counts = shared.iter().map(|pair| pair.samples().map(|it| it.count as f64));
        let each_round = counts.filter(|counts| per_round.contains(&(counts[side] / rounds)));
        let thousandths = median(
            each_round.map(|counts| (1000.0 * rounds * counts[1 - side] / counts[side]) as u64),
        )?;
        let other = thousandths as f64 / 1000.0;
        let other = own[1 - side]
            .filter(|&its| scopes_are_steps(steps, scopes) && are_close([its, other]))
            .unwrap_or(other);
        Some(if side == 0 { [rounds, other] } else { [other, rounds] })
    };
    let coarser = |per_round: Range<f64>| {
        [0, 1]
            .into_iter()
            .filter_map(|side| by_side(side, &per_round))
            .min_by(|a, b| a[0].total_cmp(&b[0]))
    };
    let equally_many = own[0]
        .zip(own[1])
        .map(<[_; 2]>::from)
        .filter(|&counts| are_close(counts) && !shared.is_empty());
    coarser(ONCE_A_ROUND).or(equally_many).or_else(|| coarser(ONCE_A_ROUND.start..f64::MAX))
}

fn scopes_are_steps(steps: [Option<&Steps>; 2], scopes: &[Scope; 2]) -> bool {
    steps
        .iter()
        .zip(scopes)
        .all(|(steps, scope)| steps.is_some_and(|it| it.hull() == scope.span.hull()))
}
