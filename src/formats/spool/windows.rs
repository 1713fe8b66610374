//! The stretches of a process's life that were recorded in full.

use super::reader::{ProcessReader, add_once};
use crate::capture::spool::format::Window;
use crate::plumbing::units;
use crate::trace::{Interval, Ns, Portion};

impl ProcessReader<'_> {
    pub fn find_windows(&mut self, changes: &[Window], limited: Option<Ns>) {
        // What a snapshot had recorded was for that snapshot.
        let changes = if self.hangs_only { &[] } else { changes };
        // A program that starts the profiler itself means what came before to be left out.
        let is_own_start = |change: &Window| change.is_by_program && change.is_open;
        let own_start = if self.is_stalled { None } else { changes.iter().position(is_own_start) };
        let starts_open = changes.first().map_or(!self.hangs_only, |first| first.is_open);
        let mut open_since = (starts_open && own_start.is_none()).then_some(0);
        for change in &changes[own_start.unwrap_or(0)..] {
            let latest = self.windows.last().map_or(0, |window| window.end);
            let time = self.time(change.time).unwrap_or(0).max(open_since.unwrap_or(latest));
            if change.is_open {
                open_since.get_or_insert(time);
            } else {
                self.windows.extend(open_since.take().map(|start| Interval::new(start, time)));
            }
        }
        self.windows.extend(open_since.map(|start| Interval::new(start, Ns::MAX)));
        let chosen = self.chosen;
        self.windows.iter_mut().for_each(|window| *window = window.intersection(chosen));
        self.windows.retain(|window| window.start <= window.end);
        let (portion, rest) = if let Some(time) =
            limited.filter(|&time| chosen.start < time && time < chosen.end)
        {
            let advice = "Raise --limit, or choose what to record with --steps or --keep.";
            let rest = format!(" at {}, and the program ran on. {advice}", units::instant(time));
            (Portion::UpToSizeLimit, rest)
        } else if chosen.start > 0 || chosen.end < Ns::MAX {
            (Portion::Window, ".".into())
        } else if own_start.is_some() {
            (Portion::ChosenByProgram, ", so only the parts that it chose were recorded.".into())
        } else if !starts_open
            || changes.iter().any(|change| !change.is_open && !change.is_by_program)
        {
            (Portion::ChosenByFlags, ", as --delay, --duration or --wait-for-start asked.".into())
        } else {
            return;
        };
        if !self.hangs_only {
            add_once(&mut self.shared.limits, format!("{}{rest}", portion.words()));
        }
    }

    /// Whether a call counts. One that never returned does, however early it began.
    pub fn keeps(&self, start: Ns, is_open: bool) -> bool {
        let is_kept = self.keeps_every_call && start >= self.chosen.start;
        start <= self.cutoff.min(self.chosen.end)
            && (is_kept || is_open || self.is_in_window(start))
    }

    pub fn is_in_window(&self, time: Ns) -> bool {
        let after = self.windows.partition_point(|window| window.start <= time);
        self.windows[..after].last().is_some_and(|window| time < window.end)
    }
}
