//! Whether a run with a fix computed what the plain runs did.

use anyhow::Result;

use super::launcher::ProgramRun;
use super::log::{Hashes, InterposerLog};
use super::output::{Difference, Expected};
use crate::capture::supervisor::Exit;
use crate::plumbing::units::count;

pub struct Baseline {
    logs: [InterposerLog; 2],
    output: Expected,
    /// Of the files that are no logs, if the first two plain runs agree on them.
    results_hash: Option<u64>,
    is_verified: bool,
}

impl Baseline {
    /// Of two untimed runs.
    pub fn new(first: ProgramRun, second: ProgramRun) -> Result<Self> {
        let results_hash =
            Some(first.output.results_hash).filter(|&it| it == second.output.results_hash);
        let mut output = Expected::new(first.output)?;
        output.add(&second.output)?;
        Ok(Self {
            is_verified: first.is_verified.is_some(),
            logs: [first.log, second.log],
            output,
            results_hash,
        })
    }

    pub fn add(&mut self, plain: &ProgramRun) -> Result<()> {
        Ok(self.output.add(&plain.output)?)
    }

    /// `--verify` settles all that is not certain.
    pub fn difference(&self, run: &ProgramRun) -> Result<Option<Difference>> {
        let certain = |what| Difference { what, is_certain: true };
        if run.ending != Exit::Exited(0) {
            return Ok(Some(certain(format!("the program {}", run.ending))));
        }
        let in_output = self.output.difference(&run.output)?;
        Ok(match (in_output, self.cuda_difference(run)) {
            (Some(difference), _) if difference.is_certain => Some(difference),
            (_, Some(what)) => Some(certain(what.into())),
            _ if self.is_verified => None,
            (doubtful, None) => doubtful,
        })
    }

    /// Whether all that can differ in a run is what it prints and logs.
    pub fn differs_at_most_in_log(&self, run: &ProgramRun) -> bool {
        run.ending == Exit::Exited(0)
            && self.doubt().is_none()
            && self.cuda_difference(run).is_none()
            && self.results_hash == Some(run.output.results_hash)
    }

    /// In the kernels and copies, which only an untimed run notes. Where the plain runs differ, it
    /// must have what both of them have.
    fn cuda_difference(&self, run: &ProgramRun) -> Option<&'static str> {
        let differs = |part: fn(&InterposerLog) -> &Hashes| {
            let ([first, second], tried) = (self.logs.each_ref().map(part), part(&run.log));
            let lacks = |(hash, &times): (&u64, &u64)| {
                tried.get(hash).copied().unwrap_or(0)
                    < times.min(second.get(hash).copied().unwrap_or(0))
            };
            if first == second { tried != first } else { first.iter().any(lacks) }
        };
        let has_same_launches = self.logs[0].launches == self.logs[1].launches;
        if run.is_timed {
            None
        } else if has_same_launches && differs(|log| &log.launches) {
            Some("other kernels are launched")
        } else if differs(|log| &log.uploads) {
            Some("the uploaded bytes differ")
        } else if differs(|log| &log.downloads) {
            Some("the downloaded bytes differ")
        } else {
            (run.is_verified == Some(false)).then_some("the command of --verify fails")
        }
    }

    /// Why finding no difference says too little.
    pub fn doubt(&self) -> Option<&'static str> {
        let [first, second] = &self.logs;
        if self.is_verified {
            None
        } else if first.downloads != second.downloads {
            Some("two plain runs already download different bytes")
        } else if first.launches != second.launches {
            Some("two plain runs already launch different kernels")
        } else {
            first.has_unread_copies.then_some("the bytes of some of its copies cannot be compared")
        }
    }

    pub fn compared(&self) -> Vec<String> {
        let [first, second] = &self.logs;
        let steady = |part: fn(&InterposerLog) -> &Hashes, noun| {
            let shared = part(first)
                .iter()
                .map(|(hash, &times)| times.min(part(second).get(hash).copied().unwrap_or(0)));
            count(shared.sum::<u64>(), noun)
        };
        let mut all = vec![
            "the exit status".into(),
            "the output".into(),
            count(self.output.file_count(), "file"),
            steady(|log| &log.launches, "kernel"),
            steady(|log| &log.uploads, "upload"),
            steady(|log| &log.downloads, "download"),
        ];
        if self.is_verified {
            all.push("--verify".into());
        }
        all
    }
}
