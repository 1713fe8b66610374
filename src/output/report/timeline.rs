//! A timeline of a few lines of text.

use super::{Page, Section, WIDTH, truncate};
use crate::analysis::stats::{Occupancy, Usage};
use crate::plumbing::units;
use crate::trace::{IntervalSet, Scope, StreamId, Trace};

const MAX_LABEL: usize = 28;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Timeline<'a> {
    pub trace: &'a Trace,
    pub scope: &'a Scope,
    pub usage: &'a Usage,
    pub top: usize,
    pub title: &'a str,
}

impl Timeline<'_> {
    /// A line for each of the busiest streams, and one for all the others.
    fn lines(&self) -> (Vec<String>, Vec<Vec<StreamId>>) {
        let all = &self.usage.streams;
        let count = if all.len() - 1 == self.top { all.len() } else { self.top };
        let shown =
            Vec::from_iter(self.usage.busiest_streams(count).iter().map(|stream| stream.id));
        let others =
            Vec::from_iter(all.iter().map(|stream| stream.id).filter(|id| !shown.contains(id)));
        let mut lines = Vec::from_iter(
            shown.iter().map(|&stream| (self.trace.stream_label(stream), vec![stream])),
        );
        if !others.is_empty() {
            lines.push((format!("{} others", others.len()), others));
        }
        lines.into_iter().unzip()
    }
}

impl Section for Timeline<'_> {
    fn text(&self, page: &mut Page) {
        if self.usage.streams.is_empty() {
            return;
        }
        let (labels, groups) = self.lines();
        let margin = labels.iter().map(String::len).max().unwrap_or(0).min(MAX_LABEL);
        let columns = (WIDTH - margin - 2).min(self.scope.span_ns() as usize);
        let blind = IntervalSet::from_sorted(self.trace.blind.iter().copied());
        let blind = Occupancy::of_set(self.scope, &blind, columns);
        let step = units::duration(self.scope.span_ns() / columns as i64);
        page.heading(&format!("{} ({step} a column; the bar is the busy share)", self.title));
        for (label, row) in
            labels.iter().zip(Occupancy::of_groups(self.trace, self.scope, &groups, columns))
        {
            let bars = String::from_iter(row.shares().zip(blind.shares()).map(bar));
            page.line(&format!("{:margin$}  {bars}", truncate(label, margin)));
        }
        let hull = self.scope.span.hull();
        let (start, end) = (units::instant(hull.start), units::instant(hull.end));
        let joined = match self.scope.span.intervals().len() {
            1 => String::new(),
            pieces => format!("{pieces} ranges, joined"),
        };
        let middle = columns.saturating_sub(start.len() + end.len()).max(1);
        page.line(&format!("{:margin$}  {start}{joined:^middle$}{end}", ""));
    }
}

fn bar((busy, blind): (f64, f64)) -> char {
    const MOST: f64 = 0.5;
    if blind > MOST && busy < MOST {
        '?'
    } else if busy == 0.0 {
        ' '
    } else {
        BARS[((busy * BARS.len() as f64).round() as usize).clamp(1, BARS.len()) - 1]
    }
}
