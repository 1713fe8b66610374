//! How much steps vary, and what the slow ones had that a typical one lacks.

use std::collections::BTreeMap;

use crate::analysis::attribution::path::largest_first;
use crate::analysis::attribution::paths::{Paths, slow_count};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::prediction::gain::GainBaseline;
use crate::analysis::reason::Reason;
use crate::analysis::rounds::{Source, Steps};
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Frame, Interval, Ns, WorkId};

/// What has less of a slow step's excess than this does not explain it.
const LEAST_OF_EXCESS: Ratio = Ratio::percent(20);
/// Far more than the whole excess means that the path took another way, at no cost.
const MOST_OF_EXCESS: Ratio = Ratio::percent(200);

#[derive(Clone, Debug)]
pub struct StepTimes {
    pub count: usize,
    pub hull: Interval,
    pub mean_ns: Ns,
    pub median_ns: Ns,
    pub p99_ns: Ns,
    pub worst_ns: Ns,
    /// The mean without the tracer's own cost.
    pub untraced_ns: Ns,
    /// For how much of a mean step the busiest GPU runs kernels. Only faster kernels, or more of
    /// them at once, take a step below that.
    pub kernels_ns: Ns,
    /// What tracing added to each call, where that was measured.
    pub tracing_ns: Option<Ns>,
    pub annotation: Option<String>,
    pub source: Source,
    pub site: Option<Frame>,
    /// The other loops of the nest, each with its rounds.
    pub nest: Vec<(Frame, usize)>,
    pub slow_count: usize,
    /// What a slow step spends more time on than a typical one, most first.
    pub extras: Vec<(Extra, Ns)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Extra {
    Lost {
        cause: Cause,
        reason: Option<Reason>,
        site: Option<Frame>,
    },
    /// GPU work, of which this grew most.
    Work(WorkId),
}

impl StepTimes {
    pub fn new(steps: &Steps, baseline: &GainBaseline, extras: Vec<(Extra, Ns)>) -> Self {
        let durations = steps.durations(baseline.replays.whole().scope);
        let [median_ns, p99_ns, worst_ns] =
            [50, 99, 100].map(|percent| quantile(durations.iter().copied(), percent).unwrap_or(0));
        Self {
            kernels_ns: baseline.replays.whole().kernel_time() / steps.count().max(1) as Ns,
            count: durations.len(),
            hull: steps.hull(),
            mean_ns: baseline.recorded_ns,
            median_ns,
            p99_ns,
            worst_ns,
            untraced_ns: baseline.untraced_ns,
            tracing_ns: baseline.replays.tracing_ns(),
            source: steps.source,
            site: steps.site,
            nest: steps.nest.iter().map(|other| (other.line, other.ends.len())).collect(),
            annotation: steps.annotation.clone(),
            slow_count: slow_count(&durations),
            extras,
        }
    }
}

/// What slow steps or requests spend more time on than typical ones, most first.
pub fn extras(whole: &Background, paths: &Paths) -> Vec<(Extra, Ns)> {
    let Some([(slow, slow_count), (typical, typical_count)]) = &paths.slow_and_typical else {
        return Vec::new();
    };
    let mut lost = BTreeMap::<_, BTreeMap<Option<SiteId>, Ns>>::new();
    let (mut work, mut excess) = (BTreeMap::<WorkId, Ns>::new(), 0);
    // The mean of the slow ones, less that of the typical ones.
    for (path, divisor) in [(slow, *slow_count as Ns), (typical, -(*typical_count as Ns))] {
        excess += path.length() / divisor;
        for (blame, blamed) in
            path.by_blame.iter().filter(|(blame, _)| blame.cause != Cause::NoRequest)
        {
            let sites = lost.entry((blame.cause, blame.task.reason)).or_default();
            // A lock's holder runs on the host, so no GPU work accounts for that time.
            let time = if blame.cause == Cause::DriverLock { blamed.time } else { blamed.own };
            *sites.entry(blame.site).or_default() += time / divisor;
        }
        for (&id, time) in &path.by_work {
            *work.entry(id).or_default() += time / divisor;
        }
    }
    let lost = lost.into_iter().map(|((cause, reason), sites)| {
        let site = largest_first(sites.iter().filter_map(|(site, &ns)| Some(((*site)?, ns))));
        let site = site.first().map(|&(site, _)| *whole.sites.frame(site));
        (Extra::Lost { cause, reason, site }, sites.values().sum::<Ns>())
    });
    let most = work.iter().max_by_key(|(_, time)| **time);
    let work = most.map(|(&most, _)| (Extra::Work(most), work.values().sum()));
    let explains = |&(_, time): &(Extra, Ns)| {
        LEAST_OF_EXCESS.is_reached(time, excess) && !MOST_OF_EXCESS.is_exceeded(time, excess)
    };
    let mut extras = Vec::from_iter(lost.chain(work).filter(explains));
    extras.sort_by_key(|&(_, time)| -time);
    extras
}
