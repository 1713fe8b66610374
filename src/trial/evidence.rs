//! Whether a run with a fix computed what the plain runs did.

use super::bench::Run;
use super::log::{Hashes, Log};
use super::output::{self, Output};
use crate::record::Ending;
use crate::units::count;

pub struct Baseline {
    logs: [Log; 2],
    outputs: Vec<Output>,
    is_verified: bool,
}

impl Baseline {
    pub fn new(first: Run, second: Run) -> Self {
        Self {
            is_verified: first.is_verified.is_some(),
            logs: [first.log, second.log],
            outputs: vec![first.output, second.output],
        }
    }

    /// Each plain run shows more of what varies by itself.
    pub fn add(&mut self, output: Output) {
        self.outputs.push(output);
    }

    /// In how it ended and what it printed. Completes "without it …".
    pub fn outward_difference(&self, run: &Run) -> Option<String> {
        if run.ending != Ending::Exited(0) {
            return Some(format!("the program {}", run.ending));
        }
        output::difference(&self.outputs, &run.output)
            .map(|what| format!("the output differs: {what}"))
    }

    /// The same, and in all that an untimed run notes.
    pub fn difference(&self, run: &Run) -> Option<String> {
        let differs = |part: fn(&Log) -> &Hashes| {
            let ([first, second], tried) = (self.logs.each_ref().map(part), part(&run.log));
            let lacks = |(hash, &times): (&u64, &u64)| {
                tried.get(hash).copied().unwrap_or(0)
                    < times.min(second.get(hash).copied().unwrap_or(0))
            };
            if first == second { tried != first } else { first.iter().any(lacks) }
        };
        let inward = [
            (
                self.logs[0].launches == self.logs[1].launches && differs(|it| &it.launches),
                "other kernels are launched",
            ),
            (differs(|it| &it.uploads), "the uploaded bytes differ"),
            (differs(|it| &it.downloads), "the downloaded bytes differ"),
            (run.is_verified == Some(false), "the command of --verify fails"),
        ];
        self.outward_difference(run).or(inward.iter().find(|it| it.0).map(|it| it.1.into()))
    }

    /// Why finding no difference says too little.
    pub fn doubt(&self) -> Option<&'static str> {
        let [first, second] = &self.logs;
        let doubts = [
            (
                first.downloads != second.downloads,
                "two plain runs already download different bytes",
            ),
            (first.launches != second.launches, "two plain runs already launch different kernels"),
            (first.has_unread_copies, "the bytes of some of its copies cannot be compared"),
        ];
        doubts.iter().find(|it| it.0 && !self.is_verified).map(|it| it.1)
    }

    pub fn compared(&self) -> Vec<String> {
        let [first, second] = &self.logs;
        let steady = |part: fn(&Log) -> &Hashes, noun| {
            let shared = part(first)
                .iter()
                .map(|(hash, &times)| times.min(part(second).get(hash).copied().unwrap_or(0)));
            count(shared.sum::<u64>(), noun)
        };
        let mut all = vec![
            "the exit status".into(),
            "the output".into(),
            steady(|it| &it.launches, "kernel"),
            steady(|it| &it.uploads, "upload"),
            steady(|it| &it.downloads, "download"),
        ];
        all.extend(self.is_verified.then(|| "--verify".into()));
        all
    }
}
