//! Ranges that come back under one name.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::libraries::names::stem;
use crate::trace::{Interval, RangeKind, Scope, TextId, ThreadId, Trace, listed, range_matches};

/// By thread and then by start. None lies inside another of its thread.
pub type Series = Vec<(ThreadId, Interval)>;

/// The scope's annotations, by their stems.
pub fn all(trace: &Trace, scope: &Scope) -> BTreeMap<String, Series> {
    grouped(trace, scope, |name| Some(stem(name)))
}

/// A flag names a range in full, or by its stem.
pub fn is_named(range: &str, wanted: &str) -> bool {
    range_matches(wanted, range) || stem(range) == wanted
}

pub fn named(trace: &Trace, scope: &Scope, wanted: &str) -> Series {
    grouped(trace, scope, |name| is_named(name, wanted).then_some(()))
        .remove(&())
        .unwrap_or_default()
}

fn grouped<K: Ord>(
    trace: &Trace,
    scope: &Scope,
    key: impl Fn(&str) -> Option<K>,
) -> BTreeMap<K, Series> {
    let mut by_name = FxHashMap::<TextId, Series>::default();
    for range in trace.ranges.iter().filter(|range| range.kind == RangeKind::Annotation) {
        let time = Interval::new(range.start, range.end);
        if scope.contains_process(trace.threads[range.thread].process) && scope.span.touches(time) {
            by_name.entry(range.name).or_default().push((range.thread, time));
        }
    }
    let mut groups = BTreeMap::<K, Series>::new();
    for (name, ranges) in by_name {
        if let Some(key) = key(&trace.texts[name]) {
            groups.entry(key).or_default().extend(ranges);
        }
    }
    for series in groups.values_mut() {
        series.sort_by_key(|&(thread, time)| (thread, time.start, -time.end));
        series.dedup_by(|inner, outer| inner.0 == outer.0 && inner.1.start < outer.1.end);
    }
    groups
}

/// Refuses a name, and offers those whose ranges would do.
pub fn does_not_repeat(
    trace: &Trace,
    scope: &Scope,
    name: &str,
    would_do: impl Fn(&Series) -> bool,
) -> String {
    let usable = all(trace, scope).into_iter().filter(|(_, series)| would_do(series));
    let names = Vec::from_iter(usable.map(|(stem, _)| format!("{stem:?}")));
    let refusal = format!("no range named {name:?} repeats around GPU work");
    if names.is_empty() {
        format!("{refusal}, and no other does")
    } else {
        format!("{refusal}; the trace repeats {}", listed(names.iter()))
    }
}
