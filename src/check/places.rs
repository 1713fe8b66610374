//! Where a rule was broken.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::causes::Analysis;
use crate::stats::HostIndex;
use crate::trace::{CallId, Ns, OpId};
use crate::units;

/// One breach of a rule.
#[derive(Clone, Copy, Debug)]
pub struct Offence {
    pub call: Option<CallId>,
    pub op: Option<OpId>,
    pub at: Ns,
    pub ns: Ns,
}

/// The offences of one call site, described by the worst of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// What the time is, where the rule does not say.
    pub about: &'static str,
    pub call: Option<String>,
    pub site: Option<String>,
    /// The innermost range or operator around the call.
    pub range: Option<String>,
    pub op: Option<usize>,
    pub op_label: Option<String>,
    pub at: Ns,
    pub count: u64,
    pub total_ns: Ns,
}

impl Place {
    /// `cudaMemset at a.cu:31 in "step": 3 times, 50.1 ms; worst at 1204.031 ms (op 7, 4 B memset)`.
    pub fn describe(&self) -> String {
        let part = |before: &str, text: &Option<String>, after: &str| {
            text.as_ref().map_or(String::new(), |text| format!("{before}{text}{after}"))
        };
        let op = self.op.zip(self.op_label.as_ref()).map(|(op, label)| format!("op {op}, {label}"));
        let (total, at) = (units::duration(self.total_ns), units::instant(self.at));
        let when = match self.count {
            1 => format!("{total} at {at}"),
            count => format!("{count} times, {total} in all; worst at {at}"),
        };
        format!(
            "{}{}{}{}: {when}{}",
            if self.about.is_empty() { String::new() } else { format!("{}: ", self.about) },
            self.call.as_deref().unwrap_or("an unrecorded call"),
            part(" at ", &self.site, ""),
            part(" in \"", &self.range, "\""),
            part(" (", &op, ")"),
        )
    }
}

/// By function and call site. `about` says what the time is, where the rule does not.
pub fn group(
    analysis: &Analysis,
    host: &HostIndex,
    offences: impl Iterator<Item = Offence>,
    about: &'static str,
) -> Vec<Place> {
    let trace = analysis.trace();
    let mut tallies = FxHashMap::default();
    for offence in offences {
        let key = offence.call.map(|call| (trace.calls[call].api, analysis.site(call)));
        let tally = Tally { count: 1, total_ns: offence.ns, worst: offence };
        tallies.entry(key).and_modify(|all: &mut Tally| all.merge(tally)).or_insert(tally);
    }
    let mut places = Vec::from_iter(tallies.into_values().map(|tally| {
        let Offence { call, op, at, .. } = tally.worst;
        let range = call.and_then(|call| host.range_around(call));
        Place {
            about,
            call: call.map(|call| trace.api(call).name.clone()),
            site: call.and_then(|call| analysis.site(call)).map(|frame| trace.frame_site(frame)),
            range: range.map(|name| trace.texts[name].to_string()),
            op: op.map(OpId::number),
            op_label: op.map(|op| trace.op_label(op)),
            at,
            count: tally.count,
            total_ns: tally.total_ns,
        }
    }));
    places.sort_by_key(|place| (Reverse(place.total_ns), place.at));
    places
}

#[derive(Clone, Copy)]
struct Tally {
    count: u64,
    total_ns: Ns,
    worst: Offence,
}

impl Tally {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.worst = std::cmp::max_by_key(self.worst, other.worst, |it| (it.ns, Reverse(it.at)));
    }
}
