//! Reads a process's samples, which may be missing, cut short or damaged.

#[cfg(target_os = "linux")]
mod stacks;

use prost::Message;
use rustc_hash::FxHashMap;

use super::reader::{ProcessReader, add_once};
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples::{self, Batch, STATES};
use crate::trace::*;
use stacks::SampleStacks;

impl ProcessReader<'_> {
    pub fn read_samples(&mut self, header: &ProcessHeader) {
        // These first, so that all their frames are in the main file by the time that it is read.
        let recent = header
            .ring()
            .into_iter()
            .flat_map(|ring| samples::in_ring(&ring))
            .filter_map(|(_, path)| std::fs::read(path).ok());
        let recent = Vec::from_iter(recent.flat_map(|bytes| decode(&bytes).0.spans));
        let path = samples::beside(&header.path);
        let Some(Ok(bytes)) = path.is_file().then(|| std::fs::read(path)) else { return };
        let (mut file, is_whole) = decode(&bytes);
        file.spans.extend(recent);
        if !is_whole {
            let limit =
                "The file of host samples is cut short or damaged, so later ones are missing.";
            add_once(&mut self.shared.limits, limit.into());
        }
        let mut stacks = SampleStacks::new(&file);
        let mut latest = FxHashMap::<u32, Sample>::default();
        for span in &file.spans {
            let Some(&state) = STATES.get(span.state as usize) else { continue };
            let times = [span.start, span.start.saturating_add(span.length)];
            let [Some(start), Some(end)] = times.map(|time| self.time(time)) else { continue };
            if span.is_worker {
                let is_wanted = self.is_in_window(start);
                if is_wanted && let Some(stack) = stacks.get(self.shared, span.python, 0) {
                    let (parent, is_starved) = (self.process, state == ThreadState::Starved);
                    let sample = WorkerSample { start, parent, pid: span.tid, stack, is_starved };
                    self.shared.builder.trace.worker_samples.push(sample);
                }
                continue;
            }
            let first = self.windows.partition_point(|window| window.end <= start);
            let windows = self.windows[first..].iter().take_while(|window| window.start < end);
            for window in windows {
                let (start, end) =
                    (start.max(window.start), end.min(window.end).min(self.last_sign));
                if start >= end {
                    continue;
                }
                let is_tracing = stacks.is_tracing(span.native, state);
                let sample = Sample {
                    start,
                    end,
                    thread: self.shared.builder.thread(self.process, span.tid.into()),
                    state: if is_tracing { ThreadState::Tracing } else { state },
                    stack: stacks.get(self.shared, span.python, span.native),
                    holder: stacks.get(self.shared, span.holder, 0),
                };
                // Looks at different instructions of one function are the same by now.
                match latest.insert(span.tid, sample) {
                    Some(last)
                        if last.end == start && sample == (Sample { start, end, ..last }) =>
                    {
                        latest.insert(span.tid, Sample { end, ..last });
                    }
                    Some(last) => self.shared.builder.sample(last),
                    None => {}
                }
            }
        }
        latest.into_values().for_each(|sample| self.shared.builder.sample(sample));
    }
}

/// All whole batches as one, and whether nothing else was there.
fn decode(mut bytes: &[u8]) -> (Batch, bool) {
    let mut all = Batch::default();
    while !bytes.is_empty() {
        let Ok(batch) = Batch::decode_length_delimited(&mut bytes) else { return (all, false) };
        all.texts.extend(batch.texts);
        all.modules.extend(batch.modules);
        all.native.extend(batch.native);
        all.python.extend(batch.python);
        all.spans.extend(batch.spans);
    }
    (all, true)
}

/// The modules that a spool names are on the machine that recorded it.
#[cfg(not(target_os = "linux"))]
mod stacks {
    use super::{Batch, StackId, ThreadState};
    use crate::formats::spool::reader::SpoolReader;

    pub struct SampleStacks;

    impl SampleStacks {
        pub fn new(_: &Batch) -> Self {
            Self
        }

        pub fn is_tracing(&self, _: u32, _: ThreadState) -> bool {
            false
        }

        pub fn get(&mut self, _: &mut SpoolReader, _: u32, _: u32) -> Option<StackId> {
            None
        }
    }
}
