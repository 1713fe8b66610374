//! A profiler's schedule that repeats writes a file for each rank and window of time, and a folder
//! may hold several runs of a job. Only ranks of the same window of one run wait for each other.

use std::collections::BTreeMap;

use super::rank::Rank;
use super::summary::Summary;
use crate::trace::{Interval, Ns, SECOND};

/// The ranks of one job are alive at the same time. By their clocks they may still be this far
/// apart, since hosts' clocks disagree and a rank's trace ends with its last GPU work.
const APART_IN_ONE_RUN: Ns = 10 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct WindowCounts {
    pub workers: usize,
    /// Of all runs together.
    pub windows: usize,
    pub runs: usize,
}

/// The positions of a worker's files, the earliest first.
type WorkerFiles = Vec<usize>;

/// Sets `worker` and `window`. No two runs share a number of either.
pub fn assign(ranks: &mut [Rank]) -> WindowCounts {
    let mut counts = WindowCounts::default();
    for workers in runs(ranks, workers(ranks)) {
        let began = |ranks: &[Rank], at: usize| ranks[at].summary.began_ns();
        let fullest = workers.iter().max_by_key(|files| files.len()).map_or(&[][..], Vec::as_slice);
        let starts: Option<Vec<_>> = fullest.iter().map(|&at| began(ranks, at)).collect();
        for files in &workers {
            for (window, &at) in files.iter().enumerate() {
                // Hosts' clocks may disagree, so time decides only where a file is missing.
                let nearest = match (&starts, began(ranks, at)) {
                    (Some(starts), Some(own)) if files.len() < fullest.len() => {
                        (0..starts.len()).min_by_key(|&window| starts[window].abs_diff(own))
                    }
                    _ => None,
                };
                ranks[at].worker = counts.workers;
                ranks[at].window = counts.windows + nearest.unwrap_or(window);
            }
            counts.workers += 1;
        }
        counts.windows += fullest.len();
        counts.runs += 1;
    }
    counts
}

/// Groups the workers that were alive together. Rank numbers say more than clocks do: with them,
/// a later run is a later window of the same workers.
fn runs(ranks: &[Rank], workers: Vec<WorkerFiles>) -> Vec<Vec<WorkerFiles>> {
    let life = |files: &WorkerFiles| {
        let (first, last) = (&ranks[*files.first()?], &ranks[*files.last()?].summary);
        let start = first.summary.capture.zero_ns?;
        Some(Interval::new(start, last.began_ns()?.saturating_add(last.span_ns)))
    };
    let lives = match workers.iter().map(life).collect::<Option<Vec<_>>>() {
        Some(lives) if ranks.iter().all(|rank| rank.number().is_none()) => lives,
        _ => return vec![workers],
    };
    let mut by_start = Vec::from_iter(lives.into_iter().zip(workers));
    by_start.sort();
    let (mut runs, mut run_end) = (Vec::<Vec<WorkerFiles>>::new(), Ns::MIN);
    for (life, files) in by_start {
        match runs.last_mut() {
            Some(run) if life.start <= run_end.saturating_add(APART_IN_ONE_RUN) => run.push(files),
            _ => runs.push(vec![files]),
        }
        run_end = run_end.max(life.end);
    }
    runs
}

fn workers(ranks: &[Rank]) -> Vec<WorkerFiles> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Identity {
        Rank(u32),
        Process(u32),
        File(usize),
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (at, rank) in ranks.iter().enumerate() {
        let identity = match (rank.number(), rank.summary.capture.pid, rank.summary.began_ns()) {
            (Some(number), ..) => Identity::Rank(number),
            (None, Some(pid), Some(_)) => Identity::Process(pid),
            _ => Identity::File(at),
        };
        alike.entry(identity).or_default().push(at);
    }
    let mut workers = Vec::new();
    for mut files in alike.into_values() {
        files.sort_by_key(|&at| (ranks[at].summary.began_ns(), ranks[at].path.len()));
        // Containers share pids and jobs share ranks, but their files then overlap in time.
        let first = workers.len();
        for at in files {
            let follows = |earlier: &&mut Vec<usize>| {
                earlier.last().is_some_and(|&last| ranks[at].summary.follows(&ranks[last].summary))
            };
            match workers[first..].iter_mut().find(follows) {
                Some(earlier) => earlier.push(at),
                None => workers.push(vec![at]),
            }
        }
    }
    workers
}

impl Summary {
    fn began_ns(&self) -> Option<Ns> {
        self.capture.zero_ns?.checked_add(self.start_ns.unwrap_or(0))
    }

    fn follows(&self, earlier: &Self) -> bool {
        let is_same = self.origin.rank.is_some() && self.capture.pid == earlier.capture.pid;
        let times = self.began_ns().zip(earlier.began_ns());
        is_same || times.is_none_or(|(own, other)| own > other.saturating_add(earlier.span_ns))
    }
}
