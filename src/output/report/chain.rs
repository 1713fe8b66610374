//! The answer to `why`: one operation's chain of waits.

use super::incident::describe;
use super::{Page, Section, each};
use crate::analysis::Analysis;
use crate::analysis::attribution::chain::{Chain, ChainEntry};
use crate::analysis::cause::Cause;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, duration, instant, percent};
use crate::trace::{Ns, OpId};

/// The opening names the main causes of a delay; the chain below it has all.
const MOST_CAUSES: usize = 3;
const LEAST_SHARE: Ratio = Ratio::percent(2);

pub struct WaitChain<'a> {
    pub analysis: &'a Analysis<'a>,
    pub chain: Chain,
    pub top: usize,
}

impl WaitChain<'_> {
    fn site(&self, step: &ChainEntry) -> Option<String> {
        Some(self.analysis.trace().frame_site(self.analysis.site(step.call?)?))
    }
}

impl Section for WaitChain<'_> {
    fn text(&self, page: &mut Page) {
        let Chain { delay, steps, causes, was_starved } = &self.chain;
        let since = if *was_starved { "its stream ran out of work" } else { "its call began" };
        page.paragraph(&format!(
            "{} started at {}, {} after {since}.",
            describe(self.analysis.trace(), steps[0].what),
            instant(delay.end),
            duration(delay.duration())
        ));
        let shares = causes
            .iter()
            .take(MOST_CAUSES)
            .filter(|(_, time)| LEAST_SHARE.is_reached(*time, delay.duration()));
        let shares = Vec::from_iter(
            shares.map(|(cause, time)| format!("{cause} ({})", percent(*time, delay.duration()))),
        );
        if !shares.is_empty() {
            page.paragraph(&format!("That time is charged to {}.", shares.join(", ")));
        }
        page.blank();
        for step in steps.iter().take(self.top) {
            let op = step.op.map(|op| format!("op {}", op.number()));
            let facts = [Some(duration(step.interval.duration())), op, self.site(step)];
            let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
            page.hanging(
                &format!("{:>14}  ", instant(step.interval.start)),
                &format!("{} ({facts})", describe(self.analysis.trace(), step.what)),
            );
            let Some(relation) = step.relation else { continue };
            let mut link = match step.pause_ns > 0 && step.skipped == 0 {
                true => format!("was called {} after", duration(step.pause_ns)),
                false => relation.in_words().to_owned(),
            };
            if step.stall_ns > 0 {
                link = format!("stalled for {}, and before that {link}", duration(step.stall_ns));
            }
            if step.skipped > 0 {
                link += &format!(" ({} left out)", units::count(step.skipped, "step"));
            }
            let notes =
                [step.cause.map(|cause| cause.name()), step.is_inferred.then_some("inferred")];
            let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
            let notes = if notes.is_empty() { notes } else { format!(" [{notes}]") };
            page.hanging(&format!("{:>18}", "↳ "), &(link + &notes));
        }
        page.more(steps.len().min(self.top), steps.len());
    }
}

results! {
    pub struct Why(waits: &WaitChain) {
        delay_ns: Ns = waits.chain.delay.duration(),
        causes: Vec<CauseTime> = each(&waits.chain.causes, CauseTime::new),
        chain: Vec<Wait> = each(&waits.chain.steps, |step| Wait::new(waits, step)),
    }

    struct CauseTime(row: &(Cause, Ns)) { cause: Cause = row.0, time_ns: Ns = row.1 }

    struct Wait(waits: &WaitChain, step: &ChainEntry) {
        what: String = describe(waits.analysis.trace(), step.what),
        op: Option<usize> = step.op.map(OpId::number),
        site: Option<String> = waits.site(step),
        start_ns: Ns = step.interval.start,
        end_ns: Ns = step.interval.end,
        relation: Option<&'static str> = step.relation.map(|relation| relation.in_words()),
        cause: Option<Cause> = step.cause,
        inferred: bool = step.is_inferred,
        stall_ns: Ns = step.stall_ns,
        pause_ns: Ns = step.pause_ns,
        skipped: usize = step.skipped,
    }
}
