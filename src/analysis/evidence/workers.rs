//! What a data loader's workers do in the steady state.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::background::Background;
use crate::analysis::libraries::callee::function_under;
use crate::analysis::libraries::signs::Sign;
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Frame, Ns, WorkerSample};

/// Fewer looks at a working worker give no share to speak of.
const FEWEST_SAMPLES: usize = 20;
/// Workers that wait for a core this much already share too few.
const STARVED: Ratio = Ratio::percent(30);
/// Even in a loader that falls behind, a worker is between two batches now and then.
const NEARLY_ALL: Ratio = Ratio::percent(70);

#[derive(Clone, Debug)]
pub struct Workers {
    /// Those of another loader, which stand idle meanwhile, do not count.
    pub count: usize,
    pub is_starved: bool,
    /// Some of them nearly always wait for work.
    pub has_idle: bool,
    /// With their shares of the time in which the workers work, the largest first.
    pub places: Vec<(WorkerPlace, f64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkerPlace {
    Line(Frame),
    /// No line of the user's is under way, as in a library's own dataset.
    Function(String),
}

impl Workers {
    pub fn of(whole: &Background) -> Option<Self> {
        let (trace, steady) = (whole.trace, whole.rounds.steady);
        let works = |sample: &&WorkerSample| {
            (steady.start..steady.end).contains(&sample.start)
                && whole.host.signs(Some(sample.stack)).has(Sign::LoadsInline)
        };
        let samples = Vec::from_iter(trace.worker_samples.iter().filter(works));
        if samples.len() < FEWEST_SAMPLES {
            return None;
        }
        let pids = FxHashSet::from_iter(samples.iter().map(|sample| sample.pid));
        let own = Vec::from_iter(trace.worker_samples.iter().filter(|sample| {
            (steady.start..steady.end).contains(&sample.start) && pids.contains(&sample.pid)
        }));
        // A look may miss one, and those of two epochs may overlap.
        let at_once = |samples: &[&WorkerSample]| {
            let looks = samples.chunk_by(|a, b| (a.start, a.parent) == (b.start, b.parent));
            quantile(looks.map(|look| look.len() as Ns), 90)
        };
        let (count, working) = (at_once(&own)?, at_once(&samples)?);
        let starved = samples.iter().filter(|sample| sample.is_starved).count();
        let mut places = BTreeMap::<_, usize>::new();
        for sample in &samples {
            let stack = &trace.stacks[sample.stack];
            let line = stack.user_frame().map(|frame| WorkerPlace::Line(frame.site()));
            let function = || function_under(trace, stack, None, true).map(WorkerPlace::Function);
            if let Some(place) = line.or_else(function) {
                *places.entry(place).or_default() += 1;
            }
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|&(_, count)| Reverse(count));
        let shares =
            places.into_iter().map(|(place, count)| (place, count as f64 / samples.len() as f64));
        let is_starved = STARVED.is_reached(starved as Ns, samples.len() as Ns);
        let has_idle = !NEARLY_ALL.is_reached(working, count);
        Some(Self { count: count as usize, is_starved, has_idle, places: shares.collect() })
    }
}
