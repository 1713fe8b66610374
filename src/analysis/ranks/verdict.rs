//! What the ledgers of one window's ranks say together.

use super::discord::{Discord, discord};
use super::excess::is_stage;
use super::meetings::Members;
use super::stragglers::{Delays, delays, sum};
use super::traffic::{SlowLink, Traffic};
use super::web::Web;
use super::{Rank, median};
use crate::analysis::ledger::{Ledger, State};
use crate::trace::Ns;

/// Its ranks are places in `places`, which are places in `Job::ranks`.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub places: Vec<usize>,
    pub discord: Option<Discord>,
    /// Absent unless meetings were timed.
    pub pace: Option<Pace>,
}

#[derive(Clone, Debug)]
pub struct Pace {
    /// The whole steady state, where nothing repeats.
    pub step_ns: Ns,
    pub has_steps: bool,
    pub span_ns: Ns,
    /// No step is shorter than the others' hosts need.
    floor_ns: Ns,
    pub delays: Delays,
    pub slow_link: Option<SlowLink>,
    pub traffic: Vec<Traffic>,
    /// In a pipeline, the rank that waits least.
    pub longest_stage: Option<usize>,
    pub is_inferred: bool,
}

impl Pace {
    pub fn per_step(&self, ns: Ns) -> Ns {
        (ns as f64 * self.step_ns as f64 / self.span_ns.max(1) as f64) as Ns
    }

    pub fn step_after(&self, gain_ns: Ns) -> Ns {
        (self.step_ns - self.per_step(gain_ns)).max(self.floor_ns).min(self.step_ns)
    }

    /// After the fix that is told first.
    pub fn predicted_step_ns(&self) -> Ns {
        self.step_after(self.delays.gain_ns.max(self.slow_link.as_ref().map_or(0, |it| it.gain_ns)))
    }
}

/// The ranks of a window that have a ledger, and their places.
pub fn members(ranks: &[Rank], window: usize) -> (Vec<usize>, Members<'_>) {
    let own = ranks.iter().enumerate().filter(|(_, rank)| rank.window == window);
    let (places, ledgers): (Vec<_>, _) =
        own.filter_map(|(at, it)| Some((at, it.summary.ledger.as_ref()?))).unzip();
    let numbers = places.iter().map(|&at| ranks[at].number()).collect();
    (places, Members { ledgers, numbers })
}

impl Verdict {
    pub fn new(ranks: &[Rank], window: usize) -> Self {
        let (places, members) = members(ranks, window);
        let is_hung = places.iter().any(|&at| ranks[at].summary.hang.is_some());
        let meetings = members.meetings();
        let highest = members.numbers.iter().flatten().max().map_or(0, |&it| it as usize + 1);
        let all = highest.max(super::groups::job_size(members.ledgers.iter().copied()));
        let discord = discord(&members, &meetings, is_hung, all.saturating_sub(places.len()));
        let web = (discord.is_none() && !is_hung).then(|| Web::new(&members, &meetings));
        let pace = web.filter(|web| web.counted().next().is_some()).map(|web| pace(&web));
        Self { places, discord, pace }
    }
}

fn pace(web: &Web) -> Pace {
    let (ledgers, span_ns, delays) = (&web.members.ledgers, web.span_ns(), delays(web));
    let steps = Vec::from_iter(ledgers.iter().filter_map(|it| it.step_ns));
    let has_steps = 2 * steps.len() > ledgers.len();
    // Around a root, ranks can run ahead, and the job is as slow as the last.
    let behind = span_ns as f64 / median(web.spans().map(|(_, ns)| ns)).max(1) as f64;
    let step_ns = if has_steps {
        (median(steps.into_iter()) as f64 * if behind > 1.2 { behind } else { 1.0 }) as Ns
    } else {
        span_ns
    };
    let hosts = ledgers.iter().map(|it| (f64::from(it.host_share) * step_ns as f64) as Ns);
    let steady = |(ledger, waits): (&&Ledger, &Vec<Ns>)| {
        sum(ledger
            .visits
            .iter()
            .zip(waits)
            .filter(|(it, _)| it.state == State::Steady)
            .map(|(_, &ns)| ns))
    };
    let waits = Vec::from_iter(ledgers.iter().zip(&web.waits).map(steady));
    let stages = (0..ledgers.len()).filter(|&rank| is_stage(web, rank));
    let spread = stages.clone().map(|it| waits[it]).max().unwrap_or(0);
    Pace {
        step_ns,
        has_steps,
        span_ns,
        floor_ns: if delays.rotation.is_some() { 0 } else { hosts.min().unwrap_or(0) },
        delays,
        slow_link: web.slow_link(),
        traffic: web.traffic(),
        longest_stage: stages
            .min_by_key(|&it| waits[it])
            .filter(|&it| spread - waits[it] > span_ns / 10),
        is_inferred: web.counted().any(|it| {
            !it.meeting.is_numbered || web.members.request(it.arrivals[0].seat).is_inferred
        }),
    }
}
