//! Chooses the critical paths that a diagnosis needs.

use super::partial_path::PartialPath;
use super::path::CriticalPath;
use super::piece::TracePieces;
use crate::analysis::rounds::{Requests, Rounds, Steps};
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Interval, Ns, Scope};

/// A step or a request is slow above this share of the median; hosts jitter by less.
const SLOW: Ratio = Ratio::percent(130);
/// At most so many slow steps are compared with typical ones.
pub const COMPARED: usize = 48;
/// A server is judged by its slowest twentieth, since p99 falls only if those next to it are quick.
const TAIL_DIVISOR: usize = 20;

pub struct Paths<T = CriticalPath> {
    pub span: T,
    /// That of the steady state, or of the slowest requests. `None` where it is the span's.
    pub leading: Option<T>,
    pub start_up: T,
    /// Before the steady state and after it.
    pub outside: T,
    /// That of slow steps or requests and that of typical ones, each with how many it sums.
    /// `None` where none is slow.
    pub slow_and_typical: Option<[(T, usize); 2]>,
}

impl Paths<PartialPath> {
    pub fn new(pieces: &TracePieces) -> Self {
        let (rounds, hull) = (&pieces.whole.rounds, pieces.whole.scope.span.hull());
        let within = |windows: &[_]| PartialPath::within(pieces, windows.iter().copied());
        let [first_op, last_op] = match &rounds.steps {
            Some(steps) => [steps.bounds[0].op, steps.bounds[steps.count()].op],
            None => [None; 2],
        };
        let before = (Interval::new(hull.start, rounds.steady.start), first_op);
        let after = (Interval::new(rounds.steady.end, hull.end), None);
        let (span, start_up) = (within(&[(hull, None)]), within(&[before]));
        if let Some(requests) = &rounds.requests {
            let (tail, slow_and_typical) = of_requests(pieces, requests);
            let (leading, outside) = (Some(tail), PartialPath::default());
            return Self { span, leading, start_up, outside, slow_and_typical };
        }
        Self {
            span,
            leading: (rounds.steady != hull).then(|| within(&[(rounds.steady, last_op)])),
            start_up,
            outside: within(&[before, after]),
            slow_and_typical: rounds.steps.as_ref().and_then(|steps| of_steps(pieces, steps)),
        }
    }

    pub fn each(&mut self) -> Vec<&mut PartialPath> {
        let compared = self.slow_and_typical.iter_mut().flatten().map(|(path, _)| path);
        let always = [&mut self.span, &mut self.start_up, &mut self.outside];
        always.into_iter().chain(&mut self.leading).chain(compared).collect()
    }

    pub fn finish(self) -> Paths {
        let finish = |(partial, count): (PartialPath, usize)| (partial.path, count);
        Paths {
            span: self.span.path,
            leading: self.leading.map(|partial| partial.path),
            start_up: self.start_up.path,
            outside: self.outside.path,
            slow_and_typical: self.slow_and_typical.map(|both| both.map(finish)),
        }
    }
}

/// How many of the steps with these durations are slow.
pub fn slow_count(durations: &[Ns]) -> usize {
    let median = quantile(durations.iter().copied(), 50).unwrap_or(0);
    durations.iter().filter(|&&duration| SLOW.is_exceeded(duration, median)).count()
}

/// Which of the steps, or else of the requests, a report calls slow.
pub fn are_slow(rounds: &Rounds, scope: &Scope) -> Vec<bool> {
    let durations = round_durations(rounds, scope);
    let [median, p99] =
        [50, 99].map(|percent| quantile(durations.iter().copied(), percent).unwrap_or(0));
    let is_slow =
        |&time: &Ns| SLOW.is_exceeded(time, median) && (rounds.requests.is_none() || time >= p99);
    durations.iter().map(is_slow).collect()
}

fn round_durations(rounds: &Rounds, scope: &Scope) -> Vec<Ns> {
    match (&rounds.steps, &rounds.requests) {
        (Some(steps), _) => steps.durations(scope),
        (_, Some(requests)) => requests.all.iter().map(|(_, time)| time.duration()).collect(),
        _ => Vec::new(),
    }
}

/// The path of each of the `most` slowest steps or requests, by its place among them.
pub fn of_slowest(pieces: &TracePieces, most: usize) -> Vec<(usize, CriticalPath)> {
    let rounds = &pieces.whole.rounds;
    let path = |index: usize| match (&rounds.steps, &rounds.requests) {
        (Some(steps), _) => Some(path_of_steps(pieces, steps, &[index])),
        (_, Some(requests)) => Some(path_of_requests(pieces, requests, &[index])),
        _ => None,
    };
    let slowest =
        by_duration(&round_durations(rounds, pieces.whole.scope)).into_iter().rev().take(most);
    let mut paths = Vec::from_iter(slowest.filter_map(|index| Some((index, path(index)?))));
    let latest = paths.iter().filter_map(|(_, path)| path.next_piece()).max();
    let order = pieces.needed.iter().rev().copied().filter(|&index| Some(index) <= latest);
    pieces.in_batches(&Vec::from_iter(order), |batch| {
        for piece in batch {
            paths.iter_mut().for_each(|(_, path)| path.advance(pieces, piece));
        }
    });
    paths.into_iter().map(|(index, partial)| (index, partial.path)).collect()
}

fn path_of_steps(pieces: &TracePieces, steps: &Steps, chosen: &[usize]) -> PartialPath {
    let windows = chosen.iter().map(|&step| {
        let (from, to) = (steps.bounds[step], steps.bounds[step + 1]);
        (Interval::new(from.time, to.time), to.op)
    });
    PartialPath::within(pieces, windows)
}

fn path_of_requests(pieces: &TracePieces, requests: &Requests, chosen: &[usize]) -> PartialPath {
    let mut path = PartialPath::default();
    for &index in chosen {
        let ([_, end], (_, time)) = (pieces.whole.shared.requests[index], requests.all[index]);
        path.add(pieces, end, time);
    }
    path
}

/// The places of the durations, from the quickest to the slowest.
fn by_duration(durations: &[Ns]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..durations.len());
    order.sort_by_key(|&index| durations[index]);
    order
}

/// Those up to the median at `middle`, but none of the quickest quarter.
fn typical(order: &[usize], middle: usize) -> &[usize] {
    &order[middle.saturating_sub(COMPARED / 2).max(middle / 2)..=middle]
}

fn of_steps(pieces: &TracePieces, steps: &Steps) -> Option<[(PartialPath, usize); 2]> {
    let durations = steps.durations(pieces.whole.scope);
    let (order, slow) = (by_duration(&durations), slow_count(&durations).min(COMPARED));
    let path = |chosen: &[usize]| (path_of_steps(pieces, steps, chosen), chosen.len());
    let count = order.len();
    (slow > 0).then(|| [&order[count - slow..], typical(&order, (count - 1) / 2)].map(path))
}

/// The path of the tail. Where that is slow, also those of the requests from p99 up and of
/// typical ones.
fn of_requests(
    pieces: &TracePieces,
    requests: &Requests,
) -> (PartialPath, Option<[(PartialPath, usize); 2]>) {
    let durations = Vec::from_iter(requests.all.iter().map(|(_, time)| time.duration()));
    let order = by_duration(&durations);
    let path = |chosen: &[usize]| (path_of_requests(pieces, requests, chosen), chosen.len());
    let [p50_ns, p99_ns] = [50, 99].map(|percent| requests.percentile(percent));
    let (count, at_p99) = (order.len(), order.partition_point(|&index| durations[index] < p99_ns));
    let (tail, _) = path(&order[at_p99.min(count - count / TAIL_DIVISOR)..]);
    let is_slow = SLOW.is_exceeded(p99_ns, p50_ns);
    (tail, is_slow.then(|| [&order[at_p99..], typical(&order, count / 2)].map(path)))
}
