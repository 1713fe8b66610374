//! Whether a run with a fix computed what the plain runs did.

use anyhow::Result;

use super::bench::Run;
use super::log::{Hashes, Log};
use super::output::Expected;
use crate::capture::supervisor::Ending;
use crate::plumbing::units::count;

pub struct Baseline {
    logs: [Log; 2],
    output: Expected,
    is_verified: bool,
}

pub struct Difference {
    /// Completes "without it …".
    pub what: String,
    /// Otherwise it may be a timing or noise, and only gives reason for doubt.
    pub is_certain: bool,
}

impl Baseline {
    /// Of two untimed runs.
    pub fn new(first: Run, second: Run) -> Result<Self> {
        let mut output = Expected::new(first.output)?;
        output.add(&second.output)?;
        Ok(Self { is_verified: first.is_verified.is_some(), logs: [first.log, second.log], output })
    }

    pub fn add(&mut self, plain: &Run) -> Result<()> {
        Ok(self.output.add(&plain.output)?)
    }

    /// `--verify` settles all that is not certain.
    pub fn difference(&self, run: &Run) -> Result<Option<Difference>> {
        let certain = |what| Difference { what, is_certain: true };
        if run.ending != Ending::Exited(0) {
            return Ok(Some(certain(format!("the program {}", run.ending))));
        }
        let outward = self.output.difference(&run.output)?;
        if outward.as_ref().is_some_and(|it| it.is_certain) {
            return Ok(outward);
        }
        let inward = self.inward_difference(run).map(|it| certain(it.into()));
        Ok(inward.or(outward.filter(|_| !self.is_verified)))
    }

    /// In what only an untimed run notes.
    fn inward_difference(&self, run: &Run) -> Option<&'static str> {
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
        inward.iter().find(|it| it.0 && !run.is_timed).map(|it| it.1)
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
            count(self.output.file_count(), "file"),
            steady(|it| &it.launches, "kernel"),
            steady(|it| &it.uploads, "upload"),
            steady(|it| &it.downloads, "download"),
        ];
        all.extend(self.is_verified.then(|| "--verify".into()));
        all
    }
}
