//! Merges the summaries of a job's ranks: who holds it up, why it hangs, and which causes they share.

mod cause;
pub mod discord;
pub mod excess;
mod groups;
mod lag;
pub mod meetings;
pub mod stragglers;
mod summary;
#[cfg(test)]
mod tests;
pub mod traffic;
pub mod verdict;
pub mod web;
mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use cause::JobCause;
pub use lag::{Lag, Measure};
pub use summary::{MERGED_FORMAT, REPORT_FORMAT, Summary, Trouble, VERSION, has_format};

use self::verdict::{Pace, Verdict};
use crate::trace::Ns;

/// A straggler is behind the median by this share of the median span,
const MIN_LAG_SHARE: f64 = 0.05;
/// and by this many median absolute deviations, which is about three standard deviations.
const MIN_LAG_DEVIATIONS: f64 = 4.5;

#[derive(Clone, Debug)]
pub struct Rank {
    pub path: String,
    pub summary: Summary,
    /// The same for all the files of one rank, and their places in time.
    pub worker: usize,
    pub window: usize,
    pub lag: Option<Lag>,
}

/// One finding, as the ranks that have it report it.
#[derive(Clone, Debug)]
pub struct SharedCause {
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
    pub verdicts: Vec<Verdict>,
}

impl Job {
    pub fn new(summaries: impl IntoIterator<Item = (String, Summary)>) -> Self {
        let rank = |(path, summary)| Rank { path, summary, worker: 0, window: 0, lag: None };
        let mut ranks = Vec::from_iter(summaries.into_iter().map(rank));
        number_the_last(&mut ranks);
        let windows::Counts { workers, windows, runs } = windows::assign(&mut ranks);
        ranks.sort_by_key(|rank| (rank.number().is_none(), rank.number(), rank.window));
        for window in 0..windows {
            let own = Vec::from_iter(ranks.iter_mut().filter(|rank| rank.window == window));
            let least_ranks =
                own.iter().filter_map(|it| it.number()).max().map_or(0, |it| it as usize + 1);
            let ledgers = own.into_iter().filter_map(|it| it.summary.ledger.as_mut());
            groups::settle(&mut Vec::from_iter(ledgers), least_ranks);
        }
        let verdicts = Vec::from_iter((0..windows).map(|window| Verdict::new(&ranks, window)));
        for (window, verdict) in verdicts.iter().enumerate() {
            for it in verdict.pace.iter().flat_map(|pace| &pace.delays.stragglers) {
                ranks[verdict.places[it.rank]].lag =
                    Some(Lag { measure: Measure::Arrival, ns: it.excess_ns });
            }
            let mut own = Vec::from_iter(ranks.iter_mut().filter(|rank| rank.window == window));
            let is_hung = own.iter().any(|rank| rank.summary.hang.is_some());
            if verdict.pace.is_none() && verdict.discord.is_none() && !is_hung {
                lag::mark_stragglers(&mut own);
            }
        }
        Self { ranks, workers, windows, runs, verdicts }
    }

    /// The window that has the most to tell.
    pub fn verdict(&self) -> Option<&Verdict> {
        let gain = |pace: &Pace| pace.step_ns - pace.predicted_step_ns();
        self.verdicts
            .iter()
            .rev()
            .max_by_key(|it| (it.discord.is_some(), it.pace.as_ref().map(gain)))
    }

    pub fn member(&self, verdict: &Verdict, rank: usize) -> &Rank {
        &self.ranks[verdict.places[rank]]
    }

    /// How a straggler holds up its collectives, where those were matched.
    pub fn delay_of(&self, rank: &Rank) -> Option<&stragglers::Straggler> {
        let verdict = self.verdicts.get(rank.window)?;
        let all = &verdict.pace.as_ref()?.delays.stragglers;
        all.iter().find(|it| std::ptr::eq(self.member(verdict, it.rank), rank))
    }

    /// The ranks without a file, if a collective lacks that many members or more.
    pub fn unseen(&self, discord: &discord::Discord) -> Vec<u32> {
        const MOST: usize = 1 << 16;
        let missing = self.missing().into_iter().flat_map(|(first, last)| first..=last);
        let missing = Vec::from_iter(missing.take(MOST));
        if missing.len() <= discord.unseen { missing } else { Vec::new() }
    }

    pub fn is_hung(&self) -> bool {
        self.ranks.iter().any(|rank| rank.summary.hang.is_some())
    }

    /// The ranks whose figures can be compared: those with GPU records.
    pub fn measured(&self) -> impl Iterator<Item = &Summary> + Clone {
        self.ranks.iter().map(|rank| &rank.summary).filter(|summary| !summary.devices.is_empty())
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
    if let ([number], true) = (&free[..], ranks.len() > 1 && taken.len() + 1 == ranks.len()) {
        let is_rank = |it: &&mut Rank| it.number().is_none() && it.summary.ledger.is_some();
        ranks.iter_mut().filter(is_rank).for_each(|it| it.summary.origin.rank = Some(*number));
    }
}

impl Rank {
    pub fn number(&self) -> Option<u32> {
        self.summary.origin.rank
    }

    /// `hung`, `crashed`, `no-gpu-records`, `incomplete`, or nothing.
    pub fn trouble(&self) -> Option<&'static str> {
        if self.summary.hang.is_some() {
            Some("hung")
        } else if self.summary.crash.is_some() {
            Some("crashed")
        } else if self.summary.devices.is_empty() {
            Some("no-gpu-records")
        } else {
            (!self.summary.quality.complete).then_some("incomplete")
        }
    }
}

/// The lower one of two, so that of two ranks the faster sets the standard.
fn median(values: impl Iterator<Item = Ns>) -> Ns {
    crate::plumbing::quantile::median(values).unwrap_or(0)
}
