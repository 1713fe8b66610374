//! In words: who holds up a job, and what its collectives cost.

use super::{JobReport, at};
use crate::analysis::cause::Cause;
use crate::analysis::ledger::Burden;
use crate::analysis::ranks::Rank;
use crate::analysis::ranks::stragglers::{Kind, Why};
use crate::analysis::ranks::verdict::{Pace, Verdict};
use crate::output::report::Column::{Left, Right};
use crate::output::report::{Page, Table};
use crate::plumbing::units::{self, capitalised, count, duration, percent};
use crate::trace::Ns;

const MOST_TOLD: usize = 3;

impl JobReport<'_> {
    pub(super) fn pace(&self, verdict: &Verdict, pace: &Pace) -> Vec<String> {
        let (mut lines, delays) = (Vec::new(), &pace.delays);
        let member = |rank| self.job.member(verdict, rank);
        let after = |gain_ns| {
            let subject = if pace.has_steps { "a step" } else { "the run" };
            format!(
                "{subject} would take {} instead of {}",
                duration(pace.step_after(gain_ns)),
                duration(pace.step_ns)
            )
        };
        let top = self.top.unwrap_or(MOST_TOLD);
        for it in delays.stragglers.iter().take(top) {
            let (name, all) =
                (capitalised(&self.names([member(it.rank)])), count(it.meetings, "collective"));
            // Others may do their waiting in calls that are not matched.
            let late = match it.late_by_ns.saturating_mul(4 * it.times_last as Ns) < it.excess_ns {
                true => format!(
                    "{name} takes {} longer than its peers{}",
                    duration(pace.per_step(it.excess_ns)),
                    if pace.has_steps { " in each step" } else { "" }
                ),
                false => format!(
                    "{name} arrives last at {} of {all}, {} late on average",
                    it.times_last,
                    duration(it.late_by_ns)
                ),
            };
            lines.push(format!("{late}: {}.", because(&it.why)));
        }
        lines.extend(
            (delays.stragglers.len() > top)
                .then(|| format!("So do {} more.", delays.stragglers.len() - top)),
        );
        lines.extend(delays.rotation.iter().map(|it| {
            format!(
                "The late rank changes from step to step, among {}: {}.",
                it.ranks,
                because(&it.why)
            )
        }));
        let first = delays.stragglers.first().map(|it| (&it.why, Some(member(it.rank))));
        if let Some((why, rank)) = first.or(delays.rotation.as_ref().map(|it| (&it.why, None))) {
            lines.push(format!("Without that, {}.", after(delays.gain_ns)));
            lines.push(format!("Fix: {}", self.fix(why, rank)));
        }
        if let Some(link) = &pace.slow_link {
            let told = format!(
                "The link between {} is slow: {} takes {} there and {} elsewhere, waiting apart. At that speed {}.",
                self.names(link.ranks.iter().map(|&it| member(it))),
                link.function,
                duration(link.transfer_ns),
                duration(link.usual_ns),
                after(link.gain_ns),
            );
            lines.insert(if link.gain_ns > delays.gain_ns { 0 } else { lines.len() }, told);
        }
        if lines.is_empty() && !self.job.missing().is_empty() {
            lines.push("None of these ranks holds up the others, but one that left no file may. Waiting for that one counts as transfer here.".into());
        } else if lines.is_empty() {
            let sum =
                |time: fn(&_) -> Ns| pace.traffic.iter().map(time).fold(0, Ns::saturating_add);
            let [exposed, waiting] =
                [sum(|it| it.exposed_ns), sum(|it| it.wait_ns)].map(|ns| percent(ns, pace.span_ns));
            lines.push(format!(
                "No rank holds up the others. Communication that no work hides takes {exposed} of the time, and waiting for peers {waiting}."
            ));
            lines.extend(pace.longest_stage.map(|rank| {
                format!(
                    "Stages that do different work are not compared. The longest is that of {}.",
                    self.names([member(rank)])
                )
            }));
        }
        lines
    }

    /// For the host, what a rank's own report advises for that cause.
    fn fix(&self, why: &Why, rank: Option<&Rank>) -> String {
        let advice = |burden: &Burden| {
            let ranks =
                self.job.ranks.iter().filter(|it| rank.is_none_or(|rank| std::ptr::eq(*it, rank)));
            let mut parts = ranks.flat_map(|it| &it.summary.findings).flat_map(|it| &it.parts);
            let part = parts
                .find(|it| Some(&it.cause) == burden.cause.as_ref() && it.reason == burden.detail);
            Some(part?.fix.clone())
        };
        let plain = match why.kind {
            Kind::SlowHost => "Take that work off this rank, or share it among all.",
            Kind::SlowGpu => {
                "Check that GPU's clocks, temperature and power (nvidia-smi -q -d PERFORMANCE), and whether another process uses it."
            }
            Kind::MoreWork => {
                "Share the work evenly: balance batches by their size, and spread what only this rank does."
            }
            Kind::LateStart => {
                "Record more steps: one step does not show what came before it, and the profiler's own start may be the reason."
            }
        };
        let text = why.burdens.first().and_then(advice).unwrap_or(plain.into());
        match rank {
            Some(_) => text,
            None => {
                format!("{text} What must be done costs least if all ranks do it in the same step.")
            }
        }
    }

    pub(super) fn traffic(&self, pace: &Pace, page: &mut Page) {
        let figures =
            ["ranks", "calls", "size", "waiting", "transfer", "exposed", "bus"].map(Right);
        let mut table = Table::new([Left("call")].into_iter().chain(figures));
        let top = self.top.unwrap_or(super::DEFAULT_OTHERS);
        for it in pace.traffic.iter().take(top) {
            let [waiting, transfer, exposed] =
                [it.wait_ns, it.transfer_ns, it.exposed_ns].map(|ns| duration(pace.per_step(ns)));
            let (bytes, bus) = (it.bytes.map(units::bytes), it.bus_bandwidth.map(units::rate));
            let counts = [it.members, it.count].map(|it| it.to_string());
            let figures =
                [bytes.unwrap_or_default(), waiting, transfer, exposed, bus.unwrap_or_default()];
            table.row([it.function.clone()].into_iter().chain(counts).chain(figures));
        }
        let unit = if pace.has_steps { ", with times per step" } else { "" };
        page.heading(&format!(
            "Collectives{unit}{}",
            if pace.is_inferred { " [inferred]" } else { "" }
        ));
        page.table(&table);
        page.more(top, pace.traffic.len());
    }
}

fn because(why: &Why) -> String {
    let named = |it: &Burden| match (&it.cause, &it.detail) {
        (Some(cause), Some(reason)) => format!("{cause} ({reason}){}", at(&it.site)),
        // Without a sample, all that is known is the call that followed.
        (Some(cause), None) if cause == Cause::HostWork.name() => {
            it.site.as_ref().map_or(cause.clone(), |site| format!("{cause} before {site}"))
        }
        (name, None) | (None, name) => {
            format!("{}{}", name.as_deref().unwrap_or_default(), at(&it.site))
        }
    };
    let burdens = Vec::from_iter(why.burdens.iter().take(2).map(named)).join(" and ");
    let with =
        |lead: &str| if burdens.is_empty() { String::new() } else { format!(", {lead} {burdens}") };
    match why.kind {
        Kind::SlowHost => format!("it spends longer on the host{}", with("in")),
        Kind::SlowGpu if burdens.is_empty() => "its GPU takes longer over the same kernels".into(),
        Kind::SlowGpu => format!("its GPU is slow{}", with("with")),
        Kind::MoreWork => format!("it has more GPU work{}", with("mostly")),
        Kind::LateStart => "it was late before its trace began".into(),
    }
}
