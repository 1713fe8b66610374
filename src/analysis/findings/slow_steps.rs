//! How much steps vary, and what the slow ones had that a typical one lacks.

use std::collections::BTreeMap;

use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::largest_first;
use crate::analysis::attribution::route::Route;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::prediction::gain::Meter;
use crate::analysis::reason::Reason;
use crate::analysis::rounds::{Source, Steps};
use crate::plumbing::quantile::quantile;
use crate::trace::{Frame, Interval, Ns, WorkId};

/// Steps of this many percent of the median are slow; hosts jitter by less.
pub const SLOW_PERCENT: Ns = 130;
/// So many steps of each kind are compared.
pub const COMPARED: usize = 48;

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

/// The paths of slow and of typical steps or requests, each with how many it is of.
pub struct Contrast<T> {
    pub slow: (T, usize),
    pub typical: (T, usize),
}

/// The steps from the quickest to the slowest, and how many of them are not slow.
fn by_duration(durations: &[Ns]) -> (Vec<usize>, usize) {
    let mut order = Vec::from_iter(0..durations.len());
    order.sort_by_key(|&step| durations[step]);
    let median = quantile(durations.iter().copied(), 50).unwrap_or(0);
    let usual = order.partition_point(|&step| 100 * durations[step] <= SLOW_PERCENT * median);
    (order, usual)
}

impl Analysis<'_> {
    /// `None` where no step is slow.
    pub fn routes_of_steps(&self, steps: &Steps) -> Option<Contrast<Route>> {
        let (order, usual) = by_duration(&steps.durations(self.scope()));
        let (count, middle) = (order.len(), (order.len() - 1) / 2);
        let route = |chosen: &[usize]| {
            let windows = chosen.iter().map(|&step| {
                let (from, to) = (steps.bounds[step], steps.bounds[step + 1]);
                (Interval::new(from.time, to.time), to.op)
            });
            (self.route_within(windows), chosen.len())
        };
        (usual < count).then(|| Contrast {
            slow: route(&order[usual.max(count.saturating_sub(COMPARED))..]),
            typical: route(&order[middle.saturating_sub(COMPARED / 2).max(middle / 2)..=middle]),
        })
    }

    pub fn step_times(&self, steps: &Steps, meter: &Meter) -> StepTimes {
        let durations = steps.durations(self.scope());
        let (count, (_, usual)) = (durations.len(), by_duration(&durations));
        let [median_ns, p99_ns, worst_ns] =
            [50, 99, 100].map(|it| quantile(durations.iter().copied(), it).unwrap_or(0));
        StepTimes {
            count,
            hull: steps.hull(),
            mean_ns: meter.recorded_ns,
            median_ns,
            p99_ns,
            worst_ns,
            untraced_ns: meter.untraced_ns,
            tracing_ns: meter.tracing_ns,
            source: steps.source,
            site: steps.site,
            nest: steps.nest.clone(),
            annotation: steps.annotation.clone(),
            slow_count: count - usual,
            extras: self.extras(),
        }
    }

    /// What slow steps or requests spend more time on than typical ones, most first.
    pub fn extras(&self) -> Vec<(Extra, Ns)> {
        let Some(Contrast { slow, typical }) = &self.survey().paths.contrast else {
            return Vec::new();
        };
        let mut lost = BTreeMap::<_, BTreeMap<Option<SiteId>, Ns>>::new();
        let (mut work, mut excess) = (BTreeMap::<WorkId, Ns>::new(), 0);
        for (path, divisor) in [(&slow.0, slow.1 as Ns), (&typical.0, -(typical.1 as Ns))] {
            excess += path.length() / divisor;
            for (blame, tally) in path.by_blame.iter().filter(|it| it.0.cause != Cause::NoRequest) {
                let sites = lost.entry((blame.cause, blame.task.reason)).or_default();
                // A lock's holder runs on the host, so no GPU work accounts for that time.
                let time = if blame.cause == Cause::DriverLock { tally.time } else { tally.own };
                *sites.entry(blame.site).or_default() += time / divisor;
            }
            for (&id, time) in &path.by_work {
                *work.entry(id).or_default() += time / divisor;
            }
        }
        let lost = lost.into_iter().map(|((cause, reason), sites)| {
            let site = largest_first(sites.iter().filter_map(|(site, &ns)| Some(((*site)?, ns))));
            let site = site.first().map(|&(site, _)| *self.whole.sites.frame(site));
            (Extra::Lost { cause, reason, site }, sites.values().sum::<Ns>())
        });
        let most = work.iter().max_by_key(|(_, time)| **time);
        let work = most.map(|(&most, _)| (Extra::Work(most), work.values().sum()));
        // Far more than the whole excess means that the path took another way, at no cost.
        let explains = |&(_, time): &(Extra, Ns)| 5 * time >= excess && time <= 2 * excess;
        let mut extras = Vec::from_iter(lost.chain(work).filter(explains));
        extras.sort_by_key(|&(_, time)| -time);
        extras
    }
}
