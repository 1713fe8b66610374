//! Reads what the interposer wrote in one run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::capture::spool::trial::{self, Change, Edit, tag};
use crate::capture::symbols::{Mapping, PythonFrame, Symbolizer};
use crate::trace::{Builder, Ns, Recorder};

/// How often each hash occurred. Streams and threads leave the order open.
pub type Hashes = FxHashMap<u64, u64>;

#[derive(Default)]
pub struct InterposerLog {
    /// Of the slowest process.
    pub time: Option<Ns>,
    pub launches: Hashes,
    pub uploads: Hashes,
    pub downloads: Hashes,
    pub has_unread_copies: bool,
    pub has_changed: bool,
    pub survey: CallSurvey,
}

#[derive(Default)]
pub struct CallSurvey {
    /// In the process that makes most.
    pub submissions: u64,
    edits: BTreeMap<(Change, String), Edit>,
}

impl CallSurvey {
    /// `None` if the line makes no call that the change is for.
    pub fn edit(&self, change: Change, site: &str) -> Option<Edit> {
        self.edits.get(&(change, site.into())).cloned()
    }
}

#[derive(Default)]
struct RawStack {
    mappings: Vec<Mapping>,
    returns: Vec<u64>,
    python: Vec<(u32, String, String)>,
}

/// A process's stacks, and its calls from them.
#[derive(Default)]
struct Calls {
    stacks: FxHashMap<u64, RawStack>,
    counts: FxHashMap<(u64, Change), u64>,
}

impl InterposerLog {
    pub fn read(folder: &Path) -> Result<Self> {
        let (mut log, mut symbolizer) = (Self::default(), Symbolizer::default());
        for entry in fs::read_dir(folder)? {
            let (path, mut calls) = (entry?.path(), Calls::default());
            if path.extension().is_some_and(|it| it == trial::LOG_EXTENSION) {
                for line in BufReader::new(File::open(path)?).lines() {
                    // A process that was killed may leave half a line.
                    log.add(&Vec::from_iter(line?.split('\t')), &mut calls);
                }
                log.survey.add(&calls, &mut symbolizer);
            }
        }
        Ok(log)
    }

    fn add(&mut self, fields: &[&str], calls: &mut Calls) -> Option<()> {
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        let first = number(1)?;
        match *fields {
            [tag::TIME, _] => self.time = self.time.max(Some(first as Ns)),
            [tag::LAUNCH, _] => *self.launches.entry(first).or_default() += 1,
            [tag::UPLOAD, _] => *self.uploads.entry(first).or_default() += 1,
            [tag::DOWNLOAD, _] => *self.downloads.entry(first).or_default() += 1,
            [tag::UNREAD, _] => self.has_unread_copies = true,
            [tag::CHANGED, _] => self.has_changed = true,
            [tag::SUBMISSION, _] => self.survey.submissions = self.survey.submissions.max(first),
            [tag::CALL, _, _] => {
                *calls.counts.entry((first, *Change::ALL.get(number(2)? as usize)?)).or_default() +=
                    1
            }
            [tag::PYTHON, _, _, function, file] => {
                calls.stacks.entry(first).or_default().python.push((
                    number(2)? as u32,
                    function.into(),
                    file.into(),
                ));
            }
            [tag::NATIVE, .., id, _, path] => {
                let bytes = (0..id.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(id.get(at..at + 2)?, 16).ok());
                let stack = calls.stacks.entry(first).or_default();
                stack.returns.push(number(8)?);
                stack.mappings.push(Mapping {
                    start: number(2)?,
                    end: number(3)?,
                    bias: number(4)?,
                    size: number(5)?,
                    modified_ns: number(6)? as i64,
                    build_id: bytes.collect::<Option<_>>()?,
                    path: path.into(),
                });
            }
            _ => {}
        }
        Some(())
    }
}

impl CallSurvey {
    /// Names each stack's line as a recording would.
    fn add(&mut self, calls: &Calls, symbolizer: &mut Symbolizer) {
        let mut builder = Builder::new(Recorder::Cuwhy);
        let frames = Vec::from_iter(calls.stacks.iter().filter_map(|(key, it)| {
            let python = it.python.iter().map(|(line, function, file)| PythonFrame {
                file,
                function,
                line: Some(*line).filter(|&it| it != 0),
                columns: None,
            });
            let stack =
                symbolizer.stack(&it.mappings, &it.returns, &Vec::from_iter(python), &mut |text| {
                    builder.text(text)
                });
            Some((key, *stack.user_frame()?))
        }));
        let names = builder.finish();
        let sites = FxHashMap::from_iter(
            frames.iter().map(|(key, frame)| (**key, names.frame_site(frame))),
        );
        let mut totals = BTreeMap::<_, u64>::new();
        for (&(key, change), count) in &calls.counts {
            let Some(site) = sites.get(&key) else { continue };
            let total = totals.entry((change, site)).or_default();
            *total += count;
            let edit = self.edits.entry((change, site.clone())).or_insert(Edit {
                change,
                calls: 0,
                stacks: Vec::new(),
            });
            edit.calls = edit.calls.max(*total);
            edit.stacks.push(key);
        }
    }
}
