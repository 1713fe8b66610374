//! In words: why a job hangs, and which ranks disagree.

use indexmap::IndexMap;

use super::{JobReport, at};
use crate::analysis::ledger::{End, Fate, Request};
use crate::analysis::ranks::discord::{Discord, Kind};
use crate::analysis::ranks::verdict::Verdict;
use crate::analysis::ranks::{Job, Rank, Trouble};
use crate::output::report::Column::Prose;
use crate::output::report::hang::silence::verb;
use crate::output::report::{Page, Table};
use crate::plumbing::units::{self, capitalised, count};
use crate::trace::Awaiting;

const MOST_GROUPS: usize = 3;

pub fn first_hung(job: &Job) -> Option<(&Rank, &Trouble)> {
    let hung = job.ranks.iter().filter_map(|rank| Some((rank, rank.summary.hang.as_ref()?)));
    hung.min_by_key(|(_, hang)| hang.causes.iter().all(|cause| cause == "unexplained"))
}

impl JobReport<'_> {
    pub(super) fn discord(&self, verdict: &Verdict, discord: &Discord) -> Vec<String> {
        let names =
            |ranks: &[usize]| self.names(ranks.iter().map(|&it| self.job.member(verdict, it)));
        let (others, is_one) = (names(&discord.present), discord.present.len() == 1);
        let (call, kind) = (&discord.call, discord.kind);
        let what = if call.pattern.is_pairwise() { "message" } else { "collective" };
        let place = format!("{what} {} of their communicator", discord.sequence.saturating_add(1));
        let verb = match (kind.is_mismatch(), self.job.is_hung(), is_one) {
            (true, ..) => "called",
            (_, true, true) => "waits in",
            (_, true, false) => "wait in",
            _ => "came to",
        };
        let others = format!("{others} {verb} {}", described(call, kind));

        let mut groups = IndexMap::<String, Vec<usize>>::new();
        for culprit in &discord.culprits {
            let summary = &self.job.member(verdict, culprit.rank).summary;
            let activity = match (&culprit.call, &summary.ledger) {
                (Some(call), _) => described(call, kind),
                (None, Some(ledger)) => whereabouts(&ledger.fate),
                (None, None) => String::new(),
            };
            groups.entry(activity).or_default().push(culprit.rank);
        }
        let mut activities =
            Vec::from_iter(groups.iter().take(MOST_GROUPS).map(|(activity, ranks)| match kind {
                Kind::Missing => format!(
                    "{} never came: {} {activity}",
                    names(ranks),
                    if ranks.len() == 1 { "it" } else { "each" }
                ),
                _ => format!("{} called {activity}", names(ranks)),
            }));
        let more: usize = groups.values().skip(MOST_GROUPS).map(Vec::len).sum();
        activities.extend((more > 0).then(|| format!("--json has {more} more")));
        activities.extend((discord.unseen > 0).then(|| match &self.job.unseen(discord)[..] {
            [] => format!("{} left no file", count(discord.unseen, "member")),
            ranks => format!("{} left no file", super::listed(ranks)),
        }));
        let activities = capitalised(&activities.join("; "));

        let mut lines = match kind {
            Kind::Missing => vec![format!("{activities}."), format!("{}, {place}.", capitalised(&others))],
            Kind::Order => vec![format!("{activities} in another communicator, while {others}. Each waits for the other.")],
            Kind::Transfer => vec![
                format!("{}, {place}, and no member is absent.", capitalised(&others)),
                "Next: the transfer itself does not end. Look at the network, and at NCCL_DEBUG=WARN.".into(),
            ],
            Kind::Undecided => vec![
                format!("{}, {place}. It was split from another, and NCCL has not said who else is in it.", capitalised(&others)),
                "Next: look below for a member that is elsewhere. If there is none, the transfer itself does not end.".into(),
            ],
            _ => vec![format!("{activities}, where {others}: {place}.")],
        };
        if kind.is_mismatch() && !self.job.is_hung() {
            lines.push("The job did not hang, but its results may be wrong.".into());
        }
        let own = discord.culprits.first().filter(|_| kind == Kind::Missing);
        let own = own.map(|it| &self.job.member(verdict, it.rank).summary);
        let in_cuda = own.filter(|it| it.ledger.as_ref().is_some_and(|it| it.fate.call.is_some()));
        match own.and_then(|it| it.crash.as_ref()).or(in_cuda.and_then(|it| it.hang.as_ref())) {
            Some(trouble) => lines.push(format!("On that rank: {}", trouble.summary)),
            None if own.is_some_and(|it| it.ledger.as_ref().is_some_and(|it| it.fate.end == End::Died)) || discord.unseen > 0 => {
                lines.push("Next: look at that rank's own output, and at the kernel's log for an out-of-memory kill.".into())
            }
            None => lines.extend(kind.cause().map(|cause| format!("Fix: {}", cause.explanation().fix))),
        }
        lines
    }

    /// Ranks that stand alike share a row.
    pub(super) fn whereabouts(&self, page: &mut Page) {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for rank in &self.job.ranks {
            let own = rank.summary.hang.as_ref().map(|it| it.summary.clone());
            let state = rank.summary.ledger.as_ref().map(|it| whereabouts(&it.fate)).or(own);
            groups.entry(state.unwrap_or("did not hang".into())).or_default().push(rank);
        }
        groups.sort_by_cached_key(|_, ranks| ranks.len());
        let (mut table, top) = (
            Table::new([Prose("who"), Prose("each of them")]),
            self.top.unwrap_or(super::DEFAULT_RANKS),
        );
        groups
            .iter()
            .take(top)
            .for_each(|(state, ranks)| table.row([&self.names(ranks.iter().copied()), state]));
        page.heading("Where the ranks are");
        page.table(&table);
        page.more(top, groups.len());
    }
}

/// With the argument that differs.
fn described(call: &Request, kind: Kind) -> String {
    let detail = match kind {
        Kind::Datatype => call.datatype.as_ref().map(|it| format!(" on {it}")),
        Kind::Size => call.bytes.map(|it| format!(" on {}", units::count(it, "byte"))),
        Kind::Root => call.peer.map(|it| format!(" with root {it}")),
        _ => None,
    };
    format!("{}{}{}", call.function, detail.unwrap_or_default(), at(&call.site))
}

/// Completes "it …".
fn whereabouts(fate: &Fate) -> String {
    let site = at(&fate.site);
    let last = match (&fate.site, fate.is_earlier) {
        (None, _) => String::new(),
        (_, true) => format!(", and last called CUDA{site}"),
        (_, false) => format!(", and was last seen{site}"),
    };
    match (fate.end, &fate.call) {
        (End::Exited, _) => format!("has ended{last}"),
        (End::Died, _) => format!("died{last}"),
        (End::Crashed, _) => format!("died of a CUDA error{last}"),
        (_, Some(call)) => format!("is in {call}{site}"),
        _ if fate.is_earlier || fate.waits_for == Awaiting::Unknown => {
            format!("is outside CUDA{last}")
        }
        _ if fate.waits_for == Awaiting::Nothing => format!("computes or spins{site}"),
        _ if fate.waits_for == Awaiting::Time => format!("sleeps{site}"),
        _ if fate.waits_for == Awaiting::Thread => format!("is blocked{site}"),
        _ => format!("{}{site}", verb(fate.waits_for)),
    }
}
