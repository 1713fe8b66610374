//! The doctor's verdicts, and two machines side by side.

use super::{Column, Page, Section, Table};
use crate::tools::doctor::{self, Change, Checkup, Comparison, DoctorVerdict, Grade};

results! {
    pub struct Examination(checkup: &Checkup) {
        #[serde(flatten)]
        checkup: Checkup = checkup.clone(),
        pub verdict: DoctorVerdict = doctor::judge(checkup),
    }
}

impl Section for Examination {
    fn text(&self, page: &mut Page) {
        page.heading(&self.verdict.headline);
        page.blank();
        let checks = &self.verdict.checks;
        let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for check in checks {
            let status = match check.status {
                Grade::Ok => "ok",
                Grade::Note => "note",
                Grade::Warn => "warn",
                Grade::Fail => "FAIL",
            };
            let lead = format!("{status:4}  {:width$}  ", check.name);
            page.hanging(&lead, &check.finding);
            if let Some(next_step) = &check.next_step {
                page.hanging(&format!("{:1$}→ ", "", lead.len()), next_step);
            }
        }
    }
}

impl Section for Comparison {
    fn text(&self, page: &mut Page) {
        page.heading(&self.headline);
        let mut measurements = Table::new([
            Column::Left("measured"),
            Column::Right("A"),
            Column::Right("B"),
            Column::Left("B is"),
        ]);
        for row in self.measurements.iter().filter(|row| row.a.or(row.b).is_some()) {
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
        for fact in &self.machine {
            let [a, b] = [&fact.a, &fact.b].map(|value| value.as_deref().unwrap_or("-"));
            machine.row([&fact.name, a, b]);
        }
        for table in [measurements, machine].iter().filter(|table| !table.is_empty()) {
            page.blank();
            page.table(table);
        }
    }
}
