//! Reads one process's file from start to end.

use anyhow::Result;

use super::definitions::text;
use super::file::SpoolFile;
use super::losses::Coverage;
use super::reader::{ProcessReader, SpoolReader, add_once};
use crate::analysis::libraries::communicators::memberships;
use crate::capture::spool::format::{self, Record, header};
use crate::capture::spool::headers::ProcessHeader;
use crate::formats::cuda;
use crate::trace::*;

fn outermost(outcome: format::Outcome, opening: format::Opening) -> format::Call {
    let format::Opening { start, function, correlation, context, stack } = opening;
    let (depth, kernel, arguments) = Default::default();
    format::Call { outcome, start, function, depth, correlation, context, stack, kernel, arguments }
}

pub fn read(shared: &mut SpoolReader, header: &ProcessHeader) -> Result<Coverage> {
    let mut file = SpoolFile::open(header, shared.window)?;
    let origin = shared.origin;
    let time = |word| header.time(word).map(|time| time - origin);
    let mut reader = ProcessReader::new(shared, header, file.kept_from);
    file.read(true, |record| reader.define(record))?;
    let joined = memberships(reader.process, &reader.defined.communicators);
    reader.builder().trace.memberships.extend(joined.into_iter().map(|(membership, _)| membership));
    let changes = std::mem::take(&mut reader.defined.windows);
    reader.find_windows(&changes, time(header::LIMITED));
    file.read(false, |record| match record {
        Record::Thread(thread) => reader.switch_thread(&thread),
        Record::Call(call) => reader.log_call(&call),
        Record::QuickLaunch(record) => reader.log_call(&format::Call {
            kernel: record.kernel,
            ..outermost(record.outcome, record.opening)
        }),
        Record::QuickCall(record) => reader.log_call(&format::Call {
            arguments: record.arguments,
            ..outermost(record.outcome, record.opening)
        }),
        Record::Range(range) => reader.range(&range),
        Record::Exchange(exchange) => reader.exchange(&exchange),
        other => reader.activity(other),
    })?;
    reader.finish_overheads();
    reader.finish_late_ops();
    reader.finish_calls();
    if !reader.shared.skips_symbols {
        reader.read_samples(header);
    }

    let quality = &mut reader.shared.builder.trace.quality;
    file.quality.entries().for_each(|(counter, count)| quality.add(counter, count));
    quality.add(Counter::DroppedRecords, header.count(header::DROPPED));
    quality.add(Counter::UntracedProcess, header.was_refused().into());
    if time(header::FULL).is_none() {
        quality.add(Counter::DroppedRecords, header.count(header::UNWRITTEN));
    } else {
        quality.add(Counter::DiskFull, header.count(header::UNWRITTEN));
        quality.add(Counter::DiskFull, reader.past_cutoff);
        let advice = "The spool's disk filled up. Make room, choose another with --spool, or \
                          record less with --duration or --hangs-only.";
        add_once(&mut reader.shared.problems, advice.into());
    }
    if time(header::EXITED).is_some() && header.flush_is_blocked() && !reader.is_stalled {
        let problem = "CUPTI's flush was blocked as the program ended, so operations are missing.";
        add_once(&mut reader.shared.problems, problem.into());
    }
    let has_other_loss = file.quality.has_loss()
        || [header::DROPPED, header::FULL].iter().any(|&word| header.count(word) != 0)
        || !reader.shared.problems.is_empty();
    Ok(Coverage {
        process: reader.process,
        last_sign: reader.last_sign,
        flushed: if has_other_loss { 0 } else { time(header::FLUSHED).unwrap_or(0) },
        had_last_flush: time(header::LAST_FLUSH).is_some(),
        untimed: reader.untimed,
        windows: reader.windows,
    })
}

impl ProcessReader<'_> {
    fn define(&mut self, record: Record) {
        let trace = &mut self.shared.builder.trace;
        match record {
            Record::Process(record) => {
                let process = &mut trace.processes[self.process];
                (process.name, process.rank) = (Some(text(record.name)), self.header.rank());
                process.environment = self.header.used_cuda().then(Vec::new);
                let release = text(record.kernel_release);
                if release.to_lowercase().contains("microsoft") {
                    trace.origin.platform = Platform::Wsl;
                }
                trace.origin.os = Some(format!("Linux {release}"));
                trace.origin.recorder_version = Some(text(record.tracer_version));
            }
            Record::Variable(record) => {
                let environment = trace.processes[self.process].environment.get_or_insert_default();
                environment.push((text(record.name), text(record.value)));
            }
            Record::Note(record) => add_once(&mut self.shared.problems, text(record.text)),
            Record::Cupti(record) => self.shared.cupti = Some(text(record.path)),
            Record::Driver(record) => {
                trace.origin.driver_version =
                    Some(text(record.release)).filter(|release| !release.is_empty());
                trace.origin.cuda_version = cuda::version(record.cuda_version);
            }
            other => self.defined.add(other),
        }
    }

    fn switch_thread(&mut self, record: &format::Thread) {
        let builder = &mut self.shared.builder;
        let thread = builder.thread(self.process, record.tid.into());
        // A thread that was never named has the start of its process's name.
        let name = text(record.name);
        let process_name = builder.trace.processes[self.process].name.as_deref().unwrap_or("");
        if !process_name.starts_with(&name) {
            builder.trace.threads[thread].name = Some(name);
        }
        self.thread = Some(thread);
    }
}
