//! What `explain` prints. The manual's page of causes is made from the same text.

use strum::IntoEnumIterator;

use super::Column::{Left, Prose};
use super::{Page, Section, Table};
use crate::analysis::cause::Cause;
use crate::analysis::causes::rule::Explanation;
use crate::analysis::headroom::HeadroomKind;

/// What `explain` describes: a `Cause`, a way in which a job's ranks fall out of step, or a kind of headroom.
#[derive(Clone, Copy)]
pub struct Topic {
    pub name: &'static str,
    pub summary: &'static str,
    pub explanation: &'static Explanation,
}

pub const RANK_MISSING: Topic = Topic {
    name: "rank-missing",
    summary: "a rank never comes to a collective that the others are in",
    explanation: &Explanation {
        rule: "The n-th collective of a communicator ends only after every member has made its n-th call.",
        evidence: "Some members are in their n-th call, and another has made fewer, has died or left no file.",
        innocent: "A rank that is absent because it waits in another collective that lacks a member.",
        fix: "Make every rank reach every collective: none under a condition that differs between ranks, and the same number of batches for all.",
        before: "if loss.isfinite():\n    dist.all_reduce(gradients)",
        after: "dist.all_reduce(gradients)\nif gradients.isfinite().all():\n    step()",
    },
};

pub const COLLECTIVE_MISMATCH: Topic = Topic {
    name: "collective-mismatch",
    summary: "ranks come to one collective with different calls",
    explanation: &Explanation {
        rule: "All members of a communicator must make the same calls in the same order, with the same size, datatype and root. NCCL does not check: it hangs, at once or later, or gives wrong values.",
        evidence: "The members' n-th calls differ, or ranks wait in two communicators in opposite orders. The minority is named.",
        innocent: "Sizes that may differ, as in an all-to-all, and calls that could only be matched by their order in a part of a run.",
        fix: "Make the same call on every rank. Look for a branch on the rank or on its data, and for tensors whose shape or type differs.",
        before: "if rank == 0:\n    dist.broadcast(flag, 0)\ndist.all_reduce(gradients)",
        after: "dist.broadcast(flag, 0)\ndist.all_reduce(gradients)",
    },
};

impl Topic {
    pub const OF_JOBS: [Self; 2] = [RANK_MISSING, COLLECTIVE_MISMATCH];

    pub fn of(cause: Cause) -> Self {
        Self { name: cause.name(), summary: cause.summary(), explanation: cause.explanation() }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Cause::ALL.map(Self::of).into_iter().chain(Self::OF_JOBS).chain(Self::of_headroom())
    }

    pub fn of_headroom() -> impl Iterator<Item = Self> {
        HeadroomKind::iter().map(super::headroom::topic)
    }
}

results! {
    pub struct CauseList() { causes: Vec<Explained> = Topic::all().map(Explained::new).collect() }

    pub struct Explained(topic: Topic)
    with text = topic.explanation;
    {
        #[cfg_attr(test, schemars(with = "super::schema::TopicName"))]
        cause: &'static str = topic.name,
        summary: &'static str = topic.summary,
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
        self.causes.iter().for_each(|topic| table.row([topic.cause, topic.summary]));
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
        page.paragraph(&format!("{}: {}.", self.cause, self.summary));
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
The last seven are the kinds of [headroom](kernels.md).
This page is made from `src/analysis/causes/`: change it there, and run `BLESS=1 cargo test`.

| Cause | Meaning |
|---|---|
";

    #[test]
    fn the_manual_has_the_same_text() {
        let mut page = INTRODUCTION.to_owned();
        for Topic { name: cause, summary, .. } in Topic::all() {
            page += &format!("| [`{cause}`](#{cause}) | {summary} |\n");
        }
        for explained in CauseList::new().causes {
            page += &format!("\n## {}\n", explained.cause);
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
