//! The outcome of `check` as text, JSON, JUnit XML and Markdown.

use serde_json::{Value, json};

use super::Column::Left;
use super::{Page, Section, Table, markdown, sanitise};
use crate::check::{Judgement, Place, Ruling, Status};
use crate::units;

/// Of each rule, in every form but JSON.
const MAX_PLACES: usize = 10;

pub struct CheckReport<'a> {
    /// What to call the trace.
    pub name: &'a str,
    pub judgement: &'a Judgement,
}

impl CheckReport<'_> {
    fn headline(&self) -> String {
        let rules = units::count(self.judgement.rulings.len(), "rule");
        let status = self.judgement.status();
        let count = self.judgement.count(status);
        match status {
            Status::Passed => format!("Check passed: {rules} kept."),
            Status::Failed => format!("Check failed: {count} of {rules} broken."),
            Status::Undecided => {
                format!("Check undecided: the trace is too incomplete for {count} of {rules}.")
            }
        }
    }

    /// A rule is a test case. One that could not be judged is an error, not a skipped test, which
    /// CI systems would show as green.
    pub fn junit(&self) -> String {
        let judgement = self.judgement;
        let (name, tests) = (xml(self.name), judgement.rulings.len());
        let (failures, errors) =
            (judgement.count(Status::Failed), judgement.count(Status::Undecided));
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}""#);
        let mut lines = vec![
            r#"<?xml version="1.0" encoding="UTF-8"?>"#.into(),
            format!(r#"<testsuites name="cuwhy" {counts}>"#),
            format!(r#"  <testsuite name="{name}" {counts}>"#),
        ];
        let block =
            |lines: &[String]| Vec::from_iter(lines.iter().map(|line| xml(line))).join("\n");
        for ruling in &judgement.rulings {
            let (rule, message) = (xml(&ruling.rule), xml(&ruling.message));
            let with_details = |tag: &str| {
                format!(
                    r#"<{tag} type="{rule}" message="{message}">{}</{tag}>"#,
                    block(&details(ruling))
                )
            };
            lines.push(format!(r#"    <testcase classname="{name}" name="{rule}">"#));
            lines.push(format!(
                "      {}",
                match ruling.status {
                    Status::Passed => format!("<system-out>{message}</system-out>"),
                    Status::Failed => with_details("failure"),
                    Status::Undecided => with_details("error"),
                }
            ));
            lines.push("    </testcase>".into());
        }
        if !judgement.notes.is_empty() {
            lines.push(format!("    <system-out>{}</system-out>", block(&judgement.notes)));
        }
        lines.push("  </testsuite>\n</testsuites>\n".into());
        lines.join("\n")
    }

    pub fn markdown(&self) -> String {
        let mut table = Table::new(["Rule", "Result", "Why"].map(Left));
        for ruling in &self.judgement.rulings {
            table.row([&ruling.rule, ruling.status.name(), &ruling.message]);
        }
        let bullets = |lines: &[String]| {
            String::from_iter(lines.iter().map(|line| format!("- {}\n", markdown(line))))
        };
        let mut text = format!(
            "### cuwhy: {}\n\n{}\n\n{}",
            markdown(self.name),
            self.headline(),
            table.markdown()
        );
        for ruling in self.judgement.rulings.iter().filter(|ruling| !ruling.places.is_empty()) {
            text += &format!("\n**{}**\n\n{}", markdown(&ruling.rule), bullets(&details(ruling)));
        }
        if !self.judgement.notes.is_empty() {
            text += &format!("\n**Notes**\n\n{}", bullets(&self.judgement.notes));
        }
        text
    }
}

impl Section for CheckReport<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&self.headline());
        page.blank();
        for ruling in &self.judgement.rulings {
            let mark = match ruling.status {
                Status::Passed => "ok    ",
                Status::Failed => "FAIL  ",
                Status::Undecided => "?     ",
            };
            page.hanging(mark, &format!("{}: {}", ruling.rule, ruling.message));
            details(ruling).iter().for_each(|line| page.hanging("      - ", line));
        }
        page.blank();
        self.judgement.notes.iter().for_each(|note| page.paragraph(note));
    }

    fn json(&self) -> Value {
        let place = |place: &Place| {
            json!({
                "call": place.call,
                "site": place.site,
                "about": Some(place.about).filter(|about| !about.is_empty()),
                "range": place.range,
                "op": place.op,
                "at_ns": place.at,
                "count": place.count,
                "total_ns": place.total_ns,
            })
        };
        let rules = self.judgement.rulings.iter().map(|ruling| {
            json!({
                "rule": ruling.rule,
                "status": ruling.status.name(),
                "message": ruling.message,
                "places": Value::from_iter(ruling.places.iter().map(place)),
            })
        });
        json!({
            "status": self.judgement.status().name(),
            "rules": Value::from_iter(rules),
            "notes": self.judgement.notes,
        })
    }
}

fn details(ruling: &Ruling) -> Vec<String> {
    let more = ruling.places.len().saturating_sub(MAX_PLACES);
    let more = (more > 0).then(|| format!("and {more} more; --json lists all"));
    ruling.places.iter().take(MAX_PLACES).map(Place::describe).chain(more).collect()
}

fn xml(text: &str) -> String {
    let text = sanitise(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_a_trace_stay_text_in_xml_and_markdown() {
        let message = "</failure><b>\"a|b\"\x07 & [x](y)".into();
        let ruling =
            Ruling { rule: "max-idle".into(), status: Status::Failed, message, places: vec![] };
        let judgement = Judgement { rulings: vec![ruling], notes: vec![] };
        let report = CheckReport { name: "t", judgement: &judgement };
        let in_xml = r#"message="&lt;/failure&gt;&lt;b&gt;&quot;a|b&quot;� &amp; [x](y)""#;
        assert!(report.junit().contains(in_xml), "{}", report.junit());
        assert!(report.markdown().contains(r#"| \</failure\>\<b\>"a\|b"� \& \[x\](y) |"#));
    }
}
