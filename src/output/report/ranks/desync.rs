//! In words: why a job hangs, and which ranks disagree.

use indexmap::IndexMap;

use super::{JobReport, at};
use crate::analysis::cause::Cause;
use crate::analysis::ledger::{End, FinalState, Signature};
use crate::analysis::ranks::desync::{Desync, DesyncKind};
use crate::analysis::ranks::summary::HangOrCrash;
use crate::analysis::ranks::{Job, Rank};
use crate::output::report::Column::Prose;
use crate::output::report::explanation::{COLLECTIVE_MISMATCH, RANK_MISSING, Topic};
use crate::output::report::hang::silence::verb;
use crate::output::report::{Page, Table};
use crate::plumbing::units::{capitalised, count};
use crate::trace::Awaiting;

const MOST_GROUPS: usize = 3;

/// The first rank that can explain its own hang, or else the first that hung.
pub fn first_hung(job: &Job) -> Option<(&Rank, &HangOrCrash)> {
    let hung = job.ranks.iter().filter_map(|rank| Some((rank, rank.summary.hang.as_ref()?)));
    hung.min_by_key(|(_, hang)| hang.causes.iter().all(|cause| cause == Cause::Unexplained.name()))
}

/// `None` where no rank is at fault.
pub fn topic(desync: &Desync) -> Option<Topic> {
    match desync.kind {
        DesyncKind::Missing => Some(RANK_MISSING),
        kind => kind.is_mismatch().then_some(COLLECTIVE_MISMATCH),
    }
}

impl JobReport<'_> {
    pub(super) fn desync(&self, desync: &Desync) -> Vec<String> {
        let (call, kind) = (&desync.call, desync.kind);
        let what = if call.pattern.is_pairwise() { "message" } else { "collective" };
        let number = format!("{what} {} of their communicator", desync.sequence.saturating_add(1));
        let verb = match desync.present.len() {
            _ if kind.is_mismatch() => "called",
            _ if !self.job.is_hung() => "came to",
            1 => "waits in",
            _ => "wait in",
        };
        let others = format!("{} {verb} {}", self.members(&desync.present), described(call, kind));
        let (culprits, waiting) = (self.culprits(desync), capitalised(&others));
        let mut lines = match kind {
            DesyncKind::Missing => vec![format!("{culprits}."), format!("{waiting}, {number}.")],
            DesyncKind::Order => vec![format!(
                "{culprits} in another communicator, while {others}. Each waits for the other."
            )],
            DesyncKind::Transfer => vec![
                format!("{waiting}, {number}, and no member is absent."),
                "Next: the transfer itself does not end. Look at the network, and at NCCL_DEBUG=WARN.".into(),
            ],
            DesyncKind::Undecided => vec![
                format!("{waiting}, {number}. It was split from another, and NCCL has not said who else is in it."),
                "Next: look below for a member that is elsewhere. If there is none, the transfer itself does not end.".into(),
            ],
            _ => vec![format!("{culprits}, where {others}: {number}.")],
        };
        if kind.is_mismatch() && !self.job.is_hung() {
            lines.push("The job did not hang, but its results may be wrong.".into());
        }
        lines.extend(self.advice(desync));
        lines
    }

    /// What the ranks at fault did. Those that did the same are named together.
    fn culprits(&self, desync: &Desync) -> String {
        let mut groups = IndexMap::<String, Vec<usize>>::new();
        for culprit in &desync.culprits {
            let activity = match (&culprit.call, &self.job.member(culprit.rank).summary.ledger) {
                (Some(call), _) => described(call, desync.kind),
                (None, Some(ledger)) => whereabouts(&ledger.final_state),
                (None, None) => String::new(),
            };
            groups.entry(activity).or_default().push(culprit.rank);
        }
        let mut clauses = Vec::new();
        for (activity, ranks) in groups.iter().take(MOST_GROUPS) {
            let (names, each) = (self.members(ranks), if ranks.len() == 1 { "it" } else { "each" });
            clauses.push(match desync.kind {
                DesyncKind::Missing => format!("{names} never came: {each} {activity}"),
                _ => format!("{names} called {activity}"),
            });
        }
        let more: usize = groups.values().skip(MOST_GROUPS).map(Vec::len).sum();
        if more > 0 {
            clauses.push(format!("--json has {more} more"));
        }
        if desync.unseen > 0 {
            clauses.push(match &self.job.unseen(desync)[..] {
                [] => format!("{} left no file", count(desync.unseen, "member")),
                ranks => format!("{} left no file", super::listed(ranks)),
            });
        }
        capitalised(&clauses.join("; "))
    }

    /// A missing rank's own crash or hang says more than the general fix does.
    fn advice(&self, desync: &Desync) -> Option<String> {
        let mut has_died = desync.unseen > 0;
        if let (DesyncKind::Missing, [culprit, ..]) = (desync.kind, &desync.culprits[..]) {
            let summary = &self.job.member(culprit.rank).summary;
            let state = &summary.ledger.as_ref()?.final_state;
            let hang_in_call = state.call.as_ref().and(summary.hang.as_ref());
            if let Some(trouble) = summary.crash.as_ref().or(hang_in_call) {
                return Some(format!("On that rank: {}", trouble.summary));
            }
            has_died |= state.end == End::Died;
        }
        if has_died {
            return Some("Next: look at that rank's own output, and at the kernel's log for an out-of-memory kill.".into());
        }
        topic(desync).map(|topic| format!("Fix: {}", topic.explanation.fix))
    }

    /// Ranks that stand alike share a row.
    pub(super) fn whereabouts(&self, page: &mut Page) {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for rank in &self.job.ranks {
            let own = rank.summary.hang.as_ref().map(|hang| hang.summary.clone());
            let state =
                rank.summary.ledger.as_ref().map(|ledger| whereabouts(&ledger.final_state)).or(own);
            groups.entry(state.unwrap_or("did not hang".into())).or_default().push(rank);
        }
        groups.sort_by_cached_key(|_, ranks| ranks.len());
        let mut table = Table::new([Prose("who"), Prose("each of them")]);
        let top = self.top.unwrap_or(super::DEFAULT_RANKS);
        for (state, ranks) in groups.iter().take(top) {
            table.row([&self.names(ranks.iter().copied()), state]);
        }
        page.heading("Where the ranks are");
        page.table(&table);
        page.more(top, groups.len());
    }
}

/// With the argument that differs.
fn described(call: &Signature, kind: DesyncKind) -> String {
    let detail = match kind {
        DesyncKind::Datatype => call.datatype.as_ref().map(|datatype| format!(" on {datatype}")),
        DesyncKind::Size => call.bytes.map(|bytes| format!(" on {}", count(bytes, "byte"))),
        DesyncKind::Root => call.peer.map(|root| format!(" with root {root}")),
        _ => None,
    };
    format!("{}{}{}", call.function, detail.unwrap_or_default(), at(&call.site))
}

/// Completes "it …".
fn whereabouts(state: &FinalState) -> String {
    let site = at(&state.site);
    let last = match (&state.site, state.is_earlier) {
        (None, _) => String::new(),
        (_, true) => format!(", and last called CUDA{site}"),
        (_, false) => format!(", and was last seen{site}"),
    };
    match (state.end, &state.call) {
        (End::Exited, _) => format!("has ended{last}"),
        (End::Died, _) => format!("died{last}"),
        (End::Crashed, _) => format!("died of a CUDA error{last}"),
        (_, Some(call)) => format!("is in {call}{site}"),
        _ if state.is_earlier || state.waits_for == Awaiting::Unknown => {
            format!("is outside CUDA{last}")
        }
        _ if state.waits_for == Awaiting::Nothing => format!("computes or spins{site}"),
        _ if state.waits_for == Awaiting::Time => format!("sleeps{site}"),
        _ if state.waits_for == Awaiting::Thread => format!("is blocked{site}"),
        _ => format!("{}{site}", verb(state.waits_for)),
    }
}
