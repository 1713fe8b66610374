//! Where a rule was broken.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::analysis::stats::HostIndex;
use crate::trace::{CallId, Frame, Ns, OpId, TextId};

/// One breach of a rule.
#[derive(Clone, Copy, Debug)]
pub struct Offence {
    pub call: Option<CallId>,
    pub op: Option<OpId>,
    /// The line that kept the host from making the call, if it is another than the call's.
    pub host_line: Option<Frame>,
    pub at: Ns,
    pub ns: Ns,
}

/// The offences of one function at one call site.
#[derive(Clone, Copy, Debug)]
pub struct OffendingSite {
    /// What the time is, where the rule does not say.
    pub about: Option<&'static str>,
    pub site: Option<Frame>,
    pub worst: Offence,
    /// The innermost range or operator around the worst call.
    pub range: Option<TextId>,
    pub count: u64,
    pub total_ns: Ns,
}

pub fn group(
    analysis: &Analysis,
    host: &HostIndex,
    offences: impl Iterator<Item = Offence>,
    about: Option<&'static str>,
) -> Vec<OffendingSite> {
    let mut places = FxHashMap::default();
    for worst in offences {
        let site = worst.host_line.or_else(|| analysis.site(worst.call?).copied());
        let key = (worst.call.map(|call| analysis.trace().calls[call].api), site);
        let first = OffendingSite { about, site, worst, range: None, count: 0, total_ns: 0 };
        let place = places.entry(key).or_insert(first);
        (place.count, place.total_ns) = (place.count + 1, place.total_ns.saturating_add(worst.ns));
        place.worst = std::cmp::max_by_key(place.worst, worst, |it| (it.ns, Reverse(it.at)));
    }
    let range = |place: &OffendingSite| place.worst.call.and_then(|call| host.range_around(call));
    let mut places =
        Vec::from_iter(places.values().map(|it| OffendingSite { range: range(it), ..*it }));
    places.sort_by_key(|place| (Reverse(place.total_ns), place.worst.at));
    places
}
