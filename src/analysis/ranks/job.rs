//! A job: its ranks, and what they show together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::desync::{self, Desync};
use super::graph::JobGraph;
use super::matching::Members;
use super::rank::{Lag, Measure, Rank};
use super::stats::median;
use super::stragglers::Straggler;
use super::summary::Summary;
use super::timing::JobTiming;
use super::{groups, lag, windows};
use crate::trace::Ns;

/// What the ledgers of one window's ranks show together.
#[derive(Clone, Debug)]
pub struct WindowResult {
    pub window: usize,
    /// Where in `Job::ranks` the ranks that have a ledger are. The other fields name a rank by its
    /// index here.
    positions: Vec<usize>,
    pub desync: Option<Desync>,
    /// Absent unless collectives were timed.
    pub timing: Option<JobTiming>,
}

/// One finding, as the ranks that have it report it.
#[derive(Clone, Debug)]
pub struct SharedCause {
    /// Names, as in a `Summary`.
    pub causes: Vec<String>,
    pub ranks: usize,
    pub median_gain_ns: Ns,
    pub max_gain_ns: Ns,
    /// The position in `Job::ranks` of the rank that gains most, and its call site.
    pub worst: usize,
    pub site: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// By rank number, then by window, and then in the order given.
    pub ranks: Vec<Rank>,
    pub workers: usize,
    /// Of all runs together.
    pub windows: usize,
    /// More than one if the traces' clocks show that they are not of one job.
    pub runs: usize,
    /// One for each window.
    results: Vec<WindowResult>,
}

impl Job {
    pub fn new(summaries: impl IntoIterator<Item = (String, Summary)>) -> Self {
        let rank = |(path, summary)| Rank { path, summary, worker: 0, window: 0, lag: None };
        let mut ranks = Vec::from_iter(summaries.into_iter().map(rank));
        number_the_last(&mut ranks);
        let windows::WindowCounts { workers, windows, runs } = windows::assign(&mut ranks);
        ranks.sort_by_key(|rank| (rank.number().is_none(), rank.number(), rank.window));
        let results = (0..windows).map(|window| analyse(&mut ranks, window)).collect();
        Self { ranks, workers, windows, runs, results }
    }

    /// That of the window that went worst: the first with a desync, else with the most to gain.
    pub fn worst(&self) -> Option<&WindowResult> {
        let gain = |timing: &JobTiming| timing.step_ns - timing.predicted_step_ns();
        let results = self.results.iter().rev();
        results.max_by_key(|result| (result.desync.is_some(), result.timing.as_ref().map(gain)))
    }

    /// In the worst window.
    pub fn desync(&self) -> Option<&Desync> {
        self.worst()?.desync.as_ref()
    }

    /// In the worst window.
    pub fn timing(&self) -> Option<&JobTiming> {
        self.worst()?.timing.as_ref()
    }

    /// A rank that the desync or the timing of the worst window names.
    pub fn member(&self, rank: usize) -> &Rank {
        &self.ranks[self.worst().expect("a window has named the rank").positions[rank]]
    }

    /// Those of the worst window.
    pub fn members(&self) -> Members<'_> {
        members(&self.ranks, self.worst().map_or(&[], |result| &result.positions))
    }

    /// How a straggler holds up its collectives, where those were matched.
    pub fn delay_of(&self, rank: &Rank) -> Option<&Straggler> {
        let result = self.results.get(rank.window)?;
        let mut all = result.timing.as_ref()?.delays.stragglers.iter();
        all.find(|straggler| std::ptr::eq(&self.ranks[result.positions[straggler.rank]], rank))
    }

    /// The ranks without a file, if a collective lacks that many members or more.
    pub fn unseen(&self, desync: &Desync) -> Vec<u32> {
        // A damaged summary may claim billions of ranks.
        const MOST: usize = 1 << 16;
        let missing = self.missing().into_iter().flat_map(|(first, last)| first..=last);
        let missing = Vec::from_iter(missing.take(MOST));
        if missing.len() <= desync.unseen { missing } else { Vec::new() }
    }

    pub fn is_hung(&self) -> bool {
        self.ranks.iter().any(|rank| rank.summary.hang.is_some())
    }

    /// The ranks whose figures can be compared: those with GPU records.
    pub fn measured(&self) -> impl Iterator<Item = &Summary> + Clone {
        self.ranks.iter().map(|rank| &rank.summary).filter(|summary| summary.has_gpu_records())
    }

    pub fn median_span_ns(&self) -> Ns {
        median(self.measured().map(|summary| summary.span_ns))
    }

    /// The furthest behind first, each in its worst window.
    pub fn stragglers(&self) -> Vec<(&Rank, Lag)> {
        let mut stragglers =
            Vec::from_iter(self.ranks.iter().filter_map(|rank| Some((rank, rank.lag?))));
        stragglers.sort_by_key(|(_, lag)| Reverse(lag.ns));
        let mut seen = BTreeSet::new();
        stragglers.retain(|(rank, _)| seen.insert(rank.worker));
        stragglers
    }

    /// Runs of numbers, below the highest seen or the size of a communicator, that no summary has.
    pub fn missing(&self) -> Vec<(u32, u32)> {
        let mut numbers = BTreeSet::from_iter(self.ranks.iter().filter_map(Rank::number));
        let ledgers = self.ranks.iter().filter_map(|rank| rank.summary.ledger.as_ref());
        let size = Some(groups::job_size(ledgers) as u32);
        numbers.extend(size.filter(|size| numbers.last().is_some_and(|last| last < size)));
        let expected = [0].into_iter().chain(numbers.iter().map(|number| number.saturating_add(1)));
        let holes = expected.zip(&numbers).filter(|&(expected, &found)| found > expected);
        holes.map(|(expected, &found)| (expected, found - 1)).collect()
    }

    /// The largest gain first, since a job is as slow as its slowest rank.
    pub fn causes(&self) -> Vec<SharedCause> {
        let mut gains: BTreeMap<BTreeSet<&String>, Vec<_>> = BTreeMap::new();
        for (position, rank) in self.ranks.iter().enumerate() {
            let mut seen = BTreeSet::new();
            for finding in rank.summary.findings.iter().filter(|finding| finding.gain_ns > 0) {
                let causes = BTreeSet::from_iter(&finding.causes);
                if seen.insert(causes.clone()) {
                    gains.entry(causes).or_default().push((position, finding));
                }
            }
        }
        let mut shared = Vec::from_iter(gains.into_values().filter_map(|findings| {
            let &(worst, finding) = findings.iter().min_by_key(|(_, it)| Reverse(it.gain_ns))?;
            Some(SharedCause {
                causes: finding.causes.clone(),
                ranks: BTreeSet::from_iter(findings.iter().map(|it| self.ranks[it.0].worker)).len(),
                median_gain_ns: median(findings.iter().map(|(_, finding)| finding.gain_ns)),
                max_gain_ns: finding.gain_ns,
                worst,
                site: finding.site.clone(),
            })
        }));
        shared.sort_by_key(|cause| Reverse(cause.max_gain_ns));
        shared
    }
}

/// A launcher's own process can leave one rank's file without a number.
fn number_the_last(ranks: &mut [Rank]) {
    let taken = BTreeSet::from_iter(ranks.iter().filter_map(Rank::number));
    let free = Vec::from_iter((0..ranks.len() as u32).filter(|number| !taken.contains(number)));
    if let [number] = free[..]
        && !taken.is_empty()
        && taken.len() + 1 == ranks.len()
    {
        let is_rank = |rank: &&mut Rank| rank.number().is_none() && rank.summary.ledger.is_some();
        ranks.iter_mut().filter(is_rank).for_each(|rank| rank.summary.origin.rank = Some(number));
    }
}

/// Also marks the window's stragglers.
fn analyse(ranks: &mut [Rank], window: usize) -> WindowResult {
    let mut own = Vec::from_iter(ranks.iter_mut().filter(|rank| rank.window == window));
    let least_ranks = count_up_to_highest(own.iter().map(|rank| rank.number()));
    let ledgers = own.iter_mut().filter_map(|rank| rank.summary.ledger.as_mut());
    groups::complete(&mut Vec::from_iter(ledgers), least_ranks);

    let has_ledger = |&at: &usize| ranks[at].window == window && ranks[at].summary.ledger.is_some();
    let positions = Vec::from_iter((0..ranks.len()).filter(has_ledger));
    let is_hung = positions.iter().any(|&at| ranks[at].summary.hang.is_some());
    let members = members(ranks, &positions);
    let collectives = members.collectives();
    let size = groups::job_size(members.ledgers.iter().copied())
        .max(count_up_to_highest(members.numbers.iter().copied()));
    let desync =
        desync::find(&members, &collectives, is_hung, size.saturating_sub(positions.len()));
    let timing = match desync {
        None if !is_hung => JobTiming::new(&JobGraph::new(&members, &collectives)),
        _ => None,
    };

    if let Some(timing) = &timing {
        for &Straggler { rank, excess_ns, .. } in &timing.delays.stragglers {
            ranks[positions[rank]].lag = Some(Lag { measure: Measure::Arrival, ns: excess_ns });
        }
    } else if desync.is_none() {
        let own = Vec::from_iter(ranks.iter_mut().filter(|rank| rank.window == window));
        if own.iter().all(|rank| rank.summary.hang.is_none()) {
            lag::mark_stragglers(own);
        }
    }
    WindowResult { window, positions, desync, timing }
}

fn members<'a>(ranks: &'a [Rank], positions: &[usize]) -> Members<'a> {
    let member = |&at: &usize| Some((ranks[at].summary.ledger.as_ref()?, ranks[at].number()));
    let (ledgers, numbers) = positions.iter().filter_map(member).unzip();
    Members { ledgers, numbers }
}

fn count_up_to_highest(numbers: impl Iterator<Item = Option<u32>>) -> usize {
    numbers.flatten().max().map_or(0, |highest| highest as usize + 1)
}
