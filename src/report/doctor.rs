//! The doctor's verdicts, and two machines side by side.

use serde_json::{Value, json};

use super::{Column, Page, Section, Table};
use crate::doctor::{self, Change, Checkup, Status, Verdict};

pub struct Examination<'a> {
    pub checkup: &'a Checkup,
    pub verdict: &'a Verdict,
}

impl Section for Examination<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&self.verdict.headline);
        page.blank();
        let checks = &self.verdict.checks;
        let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for check in checks {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Note => "note",
                Status::Warn => "warn",
                Status::Fail => "FAIL",
            };
            let lead = format!("{status:4}  {:width$}  ", check.name);
            page.hanging(&lead, &check.finding);
            if let Some(next_step) = &check.next_step {
                page.hanging(&format!("{:1$}→ ", "", lead.len()), next_step);
            }
        }
    }

    fn json(&self) -> Value {
        let mut value = json!(self.checkup);
        value["verdict"] = json!(self.verdict);
        value
    }
}

pub struct Comparison(doctor::Comparison);

impl Comparison {
    pub fn new(a: &Checkup, b: &Checkup) -> Self {
        Self(doctor::compare(a, b))
    }
}

impl Section for Comparison {
    fn text(&self, page: &mut Page) {
        page.heading(&self.0.headline);
        let mut measurements = Table::new([
            Column::Left("measured"),
            Column::Right("A"),
            Column::Right("B"),
            Column::Left("B is"),
        ]);
        for row in self.0.measurements.iter().filter(|row| row.a.or(row.b).is_some()) {
            let change = match row.change {
                Some(Change::Better) => "better",
                Some(Change::Worse) => "worse",
                Some(Change::WithinNoise) => "within noise",
                None => "",
            };
            measurements.row([row.name, &row.show(row.a), &row.show(row.b), change]);
        }
        let mut machine =
            Table::new([Column::Left("machine"), Column::Prose("A"), Column::Prose("B")]);
        for fact in &self.0.machine {
            let [a, b] = [&fact.a, &fact.b].map(|value| value.as_deref().unwrap_or("-"));
            machine.row([&fact.name, a, b]);
        }
        for table in [measurements, machine].iter().filter(|table| !table.is_empty()) {
            page.blank();
            page.table(table);
        }
    }

    fn json(&self) -> Value {
        json!(self.0)
    }
}
