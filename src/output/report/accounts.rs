//! Where the time went, and how far the model behind those figures can be trusted.

use super::Column::{Left, Right};
use super::{Page, Section, Table};
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{duration, percent};
use crate::trace::Ns;

/// A time is worth a mention at the share at which a gain is worth fixing.
pub const NOTABLE: Ratio = Ratio::percent(5);
/// A replay this far off the recording is a large part of the smallest gain worth fixing.
pub const POOR_FIT: Ratio = Ratio::new(1, 30);
/// Every trace has a few stalls that the model cannot explain.
const NOTABLE_STALLS: Ratio = Ratio::new(1, 500);

fn shares(title: &str, rows: &[(&str, Ns)]) -> Table {
    let total = rows.iter().map(|(_, time)| time).sum();
    let mut table = Table::new([Left(title), Right("time"), Right("share")]);
    for &(name, time) in rows {
        table.row([name.to_owned(), duration(time), percent(time, total)]);
    }
    table
}

pub struct PathByKind<'a>(pub &'a Diagnosis);

impl Section for PathByKind<'_> {
    fn text(&self, page: &mut Page) {
        let rows = Vec::from_iter(
            self.0.path.activities().into_iter().map(|(kind, time)| (kind.names().1, time)),
        );
        if !rows.is_empty() {
            page.heading("Critical path");
            page.table(&shares("spent on", &rows));
        }
    }
}

pub struct IdleByCause(pub Vec<(Cause, Ns)>);

impl Section for IdleByCause {
    fn text(&self, page: &mut Page) {
        if !self.0.is_empty() {
            page.heading("Idle time by cause");
            page.table(&shares(
                "cause",
                &Vec::from_iter(self.0.iter().map(|&(cause, time)| (cause.name(), time))),
            ));
        }
    }
}

pub struct ModelFit<'a> {
    pub diagnosis: &'a Diagnosis,
    pub span_ns: Ns,
}

impl Section for ModelFit<'_> {
    fn text(&self, page: &mut Page) {
        let Diagnosis { replay_ns, unmodelled_ns, not_checked, path, .. } = self.diagnosis;
        if path.activities().is_empty() {
            return;
        }
        page.heading("How far to trust this");
        let error = (replay_ns - self.span_ns).abs();
        let mut fit = format!(
            "Replayed with nothing fixed, the run takes {}, {} off the recording",
            duration(*replay_ns),
            percent(error, self.span_ns)
        );
        if NOTABLE_STALLS.is_exceeded(*unmodelled_ns, self.span_ns) {
            fit += &format!(
                "; {} of that is stalls that the model had to be given",
                duration(*unmodelled_ns)
            );
        }
        let is_poor = POOR_FIT.is_exceeded(error, self.span_ns);
        let warning = if is_poor { " The estimates are no better than that." } else { "" };
        page.paragraph(&format!("{fit}.{warning} Gains do not add up."));
        for (cause, reason) in not_checked {
            page.paragraph(&format!("Not fully checked: {cause} ({reason})."));
        }
    }
}

results! {
    pub struct KindTime(kind: &'static str, time: Ns) { kind: &'static str = kind, time_ns: Ns = time }

    pub struct CauseIdle(row: &(Cause, Ns)) { cause: Cause = row.0, idle_ns: Ns = row.1 }

    pub struct NotChecked(row: &(Cause, &'static str)) { cause: Cause = row.0, reason: &'static str = row.1 }
}
