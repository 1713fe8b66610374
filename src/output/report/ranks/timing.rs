//! In words: who holds up a job, and what its collectives cost.

use super::{JobReport, at};
use crate::analysis::cause::Cause;
use crate::analysis::ledger::Cost;
use crate::analysis::ranks::Rank;
use crate::analysis::ranks::stragglers::{Slowness, Straggler, StragglerKind};
use crate::analysis::ranks::timing::JobTiming;
use crate::output::report::Column::{Left, Right};
use crate::output::report::{Page, Table};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, capitalised, count, duration, percent};
use crate::trace::Ns;

const MOST_TOLD: usize = 3;
/// If the waits for a straggler come to less of its excess, the others wait for it in calls that are
/// not matched, and how late it arrives would understate it.
const SEEN_IN_WAITS: Ratio = Ratio::new(1, 4);

impl JobReport<'_> {
    pub(super) fn timing(&self, timing: &JobTiming) -> Vec<String> {
        let (mut lines, delays) = (Vec::new(), &timing.delays);
        let after = |gain_ns| {
            let subject = if timing.has_steps { "a step" } else { "the run" };
            format!(
                "{subject} would take {} instead of {}",
                duration(timing.step_after(gain_ns)),
                duration(timing.step_ns)
            )
        };
        let top = self.top.unwrap_or(MOST_TOLD);
        lines.extend(delays.stragglers.iter().take(top).map(|late| self.straggler(timing, late)));
        if delays.stragglers.len() > top {
            lines.push(format!("So do {} more.", delays.stragglers.len() - top));
        }
        if let Some(rotation) = &delays.rotation {
            let (ranks, why) = (rotation.ranks, because(&rotation.why));
            lines.push(format!("The late rank changes from step to step, among {ranks}: {why}."));
        }
        let first = delays.stragglers.first().map(|it| (&it.why, Some(self.job.member(it.rank))));
        if let Some((why, rank)) = first.or(delays.rotation.as_ref().map(|it| (&it.why, None))) {
            lines.push(format!("Without that, {}.", after(delays.gain_ns)));
            lines.push(format!("Fix: {}", self.fix(why, rank)));
        }
        if let Some(link) = &timing.slow_link {
            let told = format!(
                "The link between {} is slow: {} takes {} there and {} elsewhere, waiting apart. At that speed {}.",
                self.members(&link.ranks),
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
                |time: fn(&_) -> Ns| timing.traffic.iter().map(time).fold(0, Ns::saturating_add);
            let [exposed, waiting] = [sum(|it| it.exposed_ns), sum(|it| it.wait_ns)]
                .map(|ns| percent(ns, timing.span_ns));
            lines.push(format!(
                "No rank holds up the others. Communication that no work hides takes {exposed} of the time, and waiting for peers {waiting}."
            ));
            if let Some(rank) = timing.longest_stage {
                let name = self.members(&[rank]);
                lines.push(format!(
                    "Stages that do different work are not compared. The longest is that of {name}."
                ));
            }
        }
        lines
    }

    fn straggler(&self, timing: &JobTiming, straggler: &Straggler) -> String {
        let &Straggler { rank, excess_ns, collectives, times_last, late_by_ns, .. } = straggler;
        let (name, why) = (capitalised(&self.members(&[rank])), because(&straggler.why));
        if SEEN_IN_WAITS.is_reached(late_by_ns.saturating_mul(times_last as Ns), excess_ns) {
            let (all, late) = (count(collectives, "collective"), duration(late_by_ns));
            format!("{name} arrives last at {times_last} of {all}, {late} late on average: {why}.")
        } else {
            let excess = duration(timing.per_step(excess_ns));
            let unit = if timing.has_steps { " in each step" } else { "" };
            format!("{name} takes {excess} longer than its peers{unit}: {why}.")
        }
    }

    /// For the host, what a rank's own report advises for that cause.
    fn fix(&self, why: &Slowness, rank: Option<&Rank>) -> String {
        let advice = |cost: &Cost| {
            let ranks =
                self.job.ranks.iter().filter(|it| rank.is_none_or(|rank| std::ptr::eq(*it, rank)));
            let findings = ranks.flat_map(|rank| &rank.summary.findings);
            let mut parts = findings.flat_map(|finding| &finding.parts);
            let part = parts.find(|part| {
                Some(&part.cause) == cost.cause.as_ref() && part.reason == cost.detail
            });
            Some(part?.fix.clone())
        };
        let plain = match why.kind {
            StragglerKind::SlowHost => "Take that work off this rank, or share it among all.",
            StragglerKind::SlowGpu => {
                "Check that GPU's clocks, temperature and power (nvidia-smi -q -d PERFORMANCE), and whether another process uses it."
            }
            StragglerKind::MoreWork => {
                "Share the work evenly: balance batches by their size, and spread what only this rank does."
            }
            StragglerKind::LateStart => {
                "Record more steps: one step does not show what came before it, and the profiler's own start may be the reason."
            }
        };
        let text = why.costs.first().and_then(advice).unwrap_or(plain.into());
        match rank {
            Some(_) => text,
            None => {
                format!("{text} What must be done costs least if all ranks do it in the same step.")
            }
        }
    }

    pub(super) fn traffic(&self, timing: &JobTiming, page: &mut Page) {
        let figures =
            ["ranks", "calls", "size", "waiting", "transfer", "exposed", "bus"].map(Right);
        let mut table = Table::new([Left("call")].into_iter().chain(figures));
        let top = self.top.unwrap_or(super::DEFAULT_OTHERS);
        for kind in timing.traffic.iter().take(top) {
            let [waiting, transfer, exposed] = [kind.wait_ns, kind.transfer_ns, kind.exposed_ns]
                .map(|ns| duration(timing.per_step(ns)));
            let (bytes, bus) = (kind.bytes.map(units::bytes), kind.bus_bandwidth.map(units::rate));
            let counts = [kind.members, kind.count].map(|count| count.to_string());
            let figures =
                [bytes.unwrap_or_default(), waiting, transfer, exposed, bus.unwrap_or_default()];
            table.row([kind.function.clone()].into_iter().chain(counts).chain(figures));
        }
        let unit = if timing.has_steps { ", with times per step" } else { "" };
        page.heading(&format!(
            "Collectives{unit}{}",
            if timing.is_inferred { " [inferred]" } else { "" }
        ));
        page.table(&table);
        page.more(top, timing.traffic.len());
    }
}

fn because(why: &Slowness) -> String {
    let named = |cost: &Cost| match (&cost.cause, &cost.detail) {
        (Some(cause), Some(reason)) => format!("{cause} ({reason}){}", at(&cost.site)),
        // Without a sample, all that is known is the call that followed.
        (Some(cause), None) if cause == Cause::HostWork.name() => {
            cost.site.as_ref().map_or(cause.clone(), |site| format!("{cause} before {site}"))
        }
        (name, None) | (None, name) => {
            format!("{}{}", name.as_deref().unwrap_or_default(), at(&cost.site))
        }
    };
    let costs = Vec::from_iter(why.costs.iter().take(2).map(named)).join(" and ");
    let with =
        |lead: &str| if costs.is_empty() { String::new() } else { format!(", {lead} {costs}") };
    match why.kind {
        StragglerKind::SlowHost => format!("it spends longer on the host{}", with("in")),
        StragglerKind::SlowGpu if costs.is_empty() => {
            "its GPU takes longer over the same kernels".into()
        }
        StragglerKind::SlowGpu => format!("its GPU is slow{}", with("with")),
        StragglerKind::MoreWork => format!("it has more GPU work{}", with("mostly")),
        StragglerKind::LateStart => "it was late before its trace began".into(),
    }
}
