//! The outcome of `check` as text, JUnit XML and Markdown.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::Column::Left;
use super::ruling::{Check, Place, Ruling};
use super::{Page, Section, Table, each, markdown, sanitise};
use crate::plumbing::units;
use crate::tools::check::Status;

/// Of each rule, in every form but JSON.
const MAX_PLACES: usize = 10;

impl Check {
    /// One name and outcome for those of several traces, each ruling marked with its trace.
    pub(crate) fn combine(mut named: Vec<(String, Self)>) -> (String, Self) {
        if named.len() == 1 {
            return named.remove(0);
        }
        let (count, mut rulings, mut notes) = (named.len(), Vec::new(), Vec::new());
        for (name, check) in named {
            let marked = |it: Ruling| Ruling { rule: format!("{name}: {}", it.rule), ..it };
            rulings.extend(check.rules.into_iter().map(marked));
            notes.extend(check.notes.iter().map(|note| format!("{name}: {note}")));
        }
        (format!("{count} traces"), Self::new(rulings, notes))
    }

    fn headline(&self) -> String {
        let rules = units::count(self.rules.len(), "rule");
        let count = self.rules.iter().filter(|ruling| ruling.status == self.status).count();
        match self.status {
            Status::Passed => format!("Check passed: {rules} kept."),
            Status::Failed => format!("Check failed: {count} of {rules} broken."),
            Status::Undecided => format!("Check undecided: {count} of {rules} cannot be judged."),
        }
    }

    /// A rule is a test case. One that could not be judged is an error, not a skipped test, which
    /// CI systems would show as green.
    pub(crate) fn junit(&self, name: &str) -> Result<String> {
        let block = |lines: &[String]| each(lines, |line| xml(line)).join("\n");
        let mut suite = TestSuite::new(xml(name));
        for ruling in &self.rules {
            let mut status = match ruling.status {
                Status::Passed => TestCaseStatus::success(),
                Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
                Status::Undecided => TestCaseStatus::non_success(NonSuccessKind::Error),
            };
            status.set_type(xml(&ruling.rule)).set_message(xml(&ruling.message));
            status.set_description(block(&details(ruling)));
            let mut case = TestCase::new(xml(&ruling.rule), status);
            case.classname = Some(xml(name).into());
            case.system_out =
                (ruling.status == Status::Passed).then(|| xml(&ruling.message).into());
            suite.add_test_case(case);
        }
        suite.system_out = (!self.notes.is_empty()).then(|| block(&self.notes).into());
        Ok(Report::new("cuwhy").add_test_suite(suite).to_string()?)
    }

    pub(crate) fn markdown(&self, name: &str) -> String {
        let mut table = Table::new(["Rule", "Result", "Why"].map(Left));
        for ruling in &self.rules {
            let status = ["passed", "undecided", "failed"][ruling.status as usize];
            table.row([&ruling.rule, status, &ruling.message]);
        }
        let bullets = |lines: &[String]| {
            String::from_iter(lines.iter().map(|line| format!("- {}\n", markdown(line))))
        };
        let mut text =
            format!("### cuwhy: {}\n\n{}\n\n{}", markdown(name), self.headline(), table.markdown());
        for ruling in self.rules.iter().filter(|ruling| !ruling.places.is_empty()) {
            text += &format!("\n**{}**\n\n{}", markdown(&ruling.rule), bullets(&details(ruling)));
        }
        if !self.notes.is_empty() {
            text += &format!("\n**Notes**\n\n{}", bullets(&self.notes));
        }
        text
    }
}

impl Section for Check {
    fn text(&self, page: &mut Page) {
        page.heading(&self.headline());
        page.blank();
        for ruling in &self.rules {
            let mark = match ruling.status {
                Status::Passed => "ok    ",
                Status::Failed => "FAIL  ",
                Status::Undecided => "?     ",
            };
            page.hanging(mark, &format!("{}: {}", ruling.rule, ruling.message));
            details(ruling).iter().for_each(|line| page.hanging("      - ", line));
        }
        page.blank();
        self.notes.iter().for_each(|note| page.paragraph(note));
    }
}

fn details(ruling: &Ruling) -> Vec<String> {
    let more = ruling.places.len().saturating_sub(MAX_PLACES);
    let more = (more > 0).then(|| format!("and {more} more; --json lists all"));
    ruling.places.iter().take(MAX_PLACES).map(Place::describe).chain(more).collect()
}

/// XML cannot hold these two, even escaped.
fn xml(text: &str) -> String {
    sanitise(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_a_trace_stay_text_in_xml_and_markdown() {
        let message = "</failure><b>\"a|b\"\x07 & [x](y)".into();
        let ruling =
            Ruling { rule: "max-idle".into(), status: Status::Failed, message, places: vec![] };
        let check = Check::new(vec![ruling], vec![]);
        let in_xml = r#"message="&lt;/failure&gt;&lt;b&gt;&quot;a|b&quot;� &amp; [x](y)""#;
        assert!(check.junit("t").unwrap().contains(in_xml));
        assert!(check.markdown("t").contains(r#"| \</failure\>\<b\>"a\|b"� \& \[x\](y) |"#));
    }
}
