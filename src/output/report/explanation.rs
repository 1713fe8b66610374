//! What `explain` prints. The manual's page of causes is made from the same text.

use super::Column::{Left, Prose};
use super::{Page, Section, Table};
use crate::analysis::cause::Cause;
use crate::analysis::causes::rule::Explanation;
use crate::analysis::ranks::JobCause;

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Topic {
    OnOneRank(Cause),
    OfJob(JobCause),
}

impl Topic {
    pub fn all() -> impl Iterator<Item = Self> {
        Cause::ALL.map(Self::OnOneRank).into_iter().chain(JobCause::ALL.map(Self::OfJob))
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str, &'static Explanation) {
        match self {
            Self::OnOneRank(it) => (it.name(), it.summary(), it.explanation()),
            Self::OfJob(it) => (it.name(), it.summary(), it.explanation()),
        }
    }
}

results! {
    pub struct CauseList() { causes: Vec<Explained> = Topic::all().map(Explained::new).collect() }

    pub struct Explained(topic: Topic)
    with (_, summary, text) = topic.words();
    {
        cause: Topic = topic,
        summary: &'static str = summary,
        rule: &'static str = text.rule,
        evidence: &'static str = text.evidence,
        not_blamed: &'static str = text.innocent,
        fix: &'static str = text.fix,
        before: &'static str = text.before,
        after: &'static str = text.after,
    }
}

impl Section for CauseList {
    fn text(&self, page: &mut Page) {
        let mut table = Table::new([Left("cause"), Prose("meaning")]);
        self.causes.iter().for_each(|it| table.row([it.cause.name(), it.summary]));
        page.table(&table);
        page.blank();
        page.line("`cuwhy explain CAUSE` gives the rule, the evidence and the fix.");
    }
}

impl Explained {
    fn paragraphs(&self) -> [(&'static str, &'static str); 4] {
        [
            ("Rule", self.rule),
            ("Evidence", self.evidence),
            ("Not blamed", self.not_blamed),
            ("Fix", self.fix),
        ]
    }

    fn examples(&self) -> [(&'static str, &'static str); 2] {
        [("Before", self.before), ("After", self.after)]
    }
}

impl Section for Explained {
    fn text(&self, page: &mut Page) {
        page.paragraph(&format!("{}: {}.", self.cause.name(), self.summary));
        for (title, text) in self.paragraphs() {
            page.heading(title);
            page.hanging("  ", text);
        }
        for (title, code) in self.examples() {
            page.heading(title);
            code.lines().for_each(|line| page.line(&format!("  {line}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Causes

`cuwhy explain CAUSE` prints the same text. Where several causes fit, the one listed first wins.
This page is made from `src/analysis/causes/`: change it there, and run `BLESS=1 cargo test`.

| Cause | Meaning |
|---|---|
";

    #[test]
    fn the_manual_has_the_same_text() {
        let mut page = INTRODUCTION.to_owned();
        for (cause, summary, _) in Topic::all().map(Topic::words) {
            page += &format!("| [`{cause}`](#{cause}) | {summary} |\n");
        }
        for explained in CauseList::new().causes {
            page += &format!("\n## {}\n", explained.cause.name());
            for (title, text) in explained.paragraphs() {
                page += &format!("\n**{title}.** {text}\n");
            }
            for (title, code) in explained.examples() {
                page += &format!("\n{title}:\n\n```text\n{code}\n```\n");
            }
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/causes.md");
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "run `BLESS=1 cargo test`");
    }
}
