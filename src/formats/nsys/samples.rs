//! What the host's threads were doing, from whichever of nsys's OS runtime trace, CPU samples,
//! context switches and GIL trace were on.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::chains::Chains;
use super::tables::*;
use crate::plumbing::sqlite::NULL;
use crate::trace::*;

/// More CPU samples than this are thinned out, as their stacks take much memory.
const MOST_CPU_SAMPLES: usize = 200_000;
/// Samples this many periods apart have one missing between them: the thread was off its core.
const BREAK_PERIODS: Ns = 2;
const LONGEST_PERIOD: Ns = 10 * MILLISECOND;

pub fn read(export: &NsysExport, builder: &mut Builder) {
    let mut reader = SampleReader { export, threads: SampledThreads::new(&builder.trace), builder };
    let (mut running, mut calls, mut absent) = (Vec::new(), Vec::new(), Vec::new());
    // The CUDA records stand without any of this.
    let outcomes = [
        reader.read_cpu_samples(&mut running),
        reader.read_calls(&mut calls),
        reader.read_switches(&mut absent),
    ];
    let damaged = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    builder.trace.quality.add(Counter::UnreadableHostTables, damaged as u64);

    let absent = disjoint(absent);
    let running = without(disjoint(running), &absent);
    let starved = absent.into_iter().filter(|sample| sample.state == ThreadState::Starved);
    let layers = [calls, starved.collect(), annotated(&builder.trace)];
    let samples = layers.into_iter().map(disjoint).fold(running, |under, over| {
        let mut both = without(under, &over);
        both.extend(over);
        disjoint(both)
    });
    samples.into_iter().for_each(|sample| builder.sample(sample));
}

/// The threads that make CUDA calls, and the main threads of their processes.
struct SampledThreads(FxHashSet<(u32, u64)>);

impl SampledThreads {
    fn new(trace: &Trace) -> Self {
        let mut has_calls = vec![false; trace.threads.len()];
        trace.calls.iter().for_each(|call| has_calls[call.thread.index()] = true);
        let callers = trace.threads.iter().zip(has_calls).filter(|&(_, has_calls)| has_calls);
        let ids = callers.flat_map(|(thread, _)| {
            let pid = trace.processes[thread.process].pid;
            [(pid, thread.tid), (pid, pid.into())]
        });
        Self(ids.collect())
    }

    fn has(&self, global: i64) -> bool {
        self.0.contains(&(pid_of(global), tid_of(global)))
    }
}

struct SampleReader<'a> {
    export: &'a NsysExport<'a>,
    builder: &'a mut Builder,
    threads: SampledThreads,
}

impl SampleReader<'_> {
    fn read_calls(&mut self, samples: &mut Vec<Sample>) -> Result<()> {
        let mut rows = Vec::new();
        let columns = ["start", "end", "globalTid", "nameId", "callchainId"];
        let scanned = self.export.scan(OS_CALLS, columns, |row @ [start, end, global, ..]| {
            if self.threads.has(global) && !is_lost(start, end) && is_possible(start, end) {
                rows.push(row);
            }
        });
        let wanted = rows.iter().map(|row| row[4]).collect();
        let (chains, chained) = Chains::read(self.export, "OSRT_CALLCHAINS", &wanted, self.builder);
        let mut known = FxHashMap::default();
        for [start, end, global, name, chain] in rows {
            let name_text = self.export.strings.get(name).filter(|name| !name.starts_with('['));
            let Some(text) = name_text else { continue };
            let chain = chains.of(chain);
            let (state, stack) = *known.entry((name, chain)).or_insert_with(|| {
                let state = chains.state_in_call(chain, text, &self.builder.trace);
                (state, chains.stack(chain, Some(text), self.builder))
            });
            let thread = thread_of(self.builder, global);
            samples.push(Sample { start, end, thread, state, stack, holder: None });
        }
        scanned.and(chained)
    }

    /// Each CPU sample stands for one period, or for the time until the next if that is about one.
    fn read_cpu_samples(&mut self, samples: &mut Vec<Sample>) -> Result<()> {
        let mut rows = Vec::new();
        let columns = ["globalTid", "start", "id", "cpuCycles"];
        let scanned = self.export.scan(CPU_SAMPLES, columns, |[global, start, id, cycles]| {
            // A row without cycles is a backtrace that was taken as the thread left its core.
            if self.threads.has(global) && cycles != 0 && is_possible(start, start) {
                rows.push((global, start, id));
            }
        });
        rows.sort_unstable();
        let stride = rows.len().div_ceil(MOST_CPU_SAMPLES).max(1);
        let period = period(&rows) * stride as Ns;
        let rows = Vec::from_iter(rows.into_iter().step_by(stride));
        let wanted = rows.iter().map(|&(.., id)| id).collect();
        let (chains, chained) = Chains::read(self.export, CPU_SAMPLE_CHAINS, &wanted, self.builder);
        let mut known = FxHashMap::default();
        for (index, &(global, start, id)) in rows.iter().enumerate() {
            let next = rows.get(index + 1).filter(|next| next.0 == global).map(|next| next.1);
            let end =
                next.filter(|next| next - start < BREAK_PERIODS * period).unwrap_or(start + period);
            let chain = chains.of(id);
            let (state, stack) = *known.entry(chain).or_insert_with(|| {
                let state = chains.state_on_cpu(chain, &self.builder.trace);
                (state, chains.stack(chain, None, self.builder))
            });
            let thread = thread_of(self.builder, global);
            samples.push(Sample { start, end, thread, state, stack, holder: None });
        }
        scanned.and(chained)
    }

    /// The stretches that a thread spent off its core: `Starved` if it left still able to run, else
    /// `Waiting`. Most exports from Linux do not say which, so `Waiting` only means "not running".
    fn read_switches(&mut self, samples: &mut Vec<Sample>) -> Result<()> {
        const RUNNING: i64 = 1;
        /// CPURateControl, QuantumEnd, Preempted, ReadyToRun and DeferredPreempt.
        const PREEMPTIONS: [i64; 5] = [36, 42, 44, 49, 51];
        let mut switches = Vec::new();
        let columns = ["globalTid", "start", "isSchedIn", "threadState", "threadBlock"];
        let scanned = self.export.scan(SWITCHES, columns, |[global, time, is_in, state, why]| {
            if self.threads.has(global) && is_in != NULL && is_possible(time, time) {
                let could_run = state == RUNNING || PREEMPTIONS.contains(&why);
                switches.push((global, time, is_in != 0, could_run));
            }
        });
        switches.sort_unstable();
        for pair in switches.windows(2) {
            if let [(global, start, false, could_run), (same, end, true, _)] = *pair
                && global == same
            {
                let state = if could_run { ThreadState::Starved } else { ThreadState::Waiting };
                let thread = thread_of(self.builder, global);
                samples.push(Sample { start, end, thread, state, stack: None, holder: None });
            }
        }
        scanned
    }
}

fn is_possible(start: Ns, end: Ns) -> bool {
    Interval::new(start, end).is_possible()
}

/// The median time between a thread's samples. Releases note the setting in different units.
fn period(rows: &[(i64, Ns, i64)]) -> Ns {
    let pairs = rows.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    let mut gaps = Vec::from_iter(pairs.map(|pair| pair[1].1 - pair[0].1));
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).map_or(MILLISECOND, |&gap| gap.min(LONGEST_PERIOD))
}

/// The ranges of `--trace=python-gil`, and those that a `gc.callbacks` hook makes.
fn annotated(trace: &Trace) -> Vec<Sample> {
    let sample = |&Range { start, end, thread, name, .. }: &Range| {
        let state = match &*trace.texts[name] {
            "Waiting for GIL" => ThreadState::Gil,
            "Python GC" => ThreadState::Collecting,
            _ => return None,
        };
        Some(Sample { start, end, thread, state, stack: None, holder: None })
    };
    trace.ranges.iter().filter_map(sample).collect()
}

/// Sorts by thread and time. Of two that overlap, the earlier or outer one keeps the time.
fn disjoint(mut samples: Vec<Sample>) -> Vec<Sample> {
    samples.sort_by_key(|sample| (sample.thread, sample.start, std::cmp::Reverse(sample.end)));
    samples.dedup_by(|next, kept| {
        if next.thread != kept.thread {
            return false;
        }
        next.start = next.start.max(kept.end);
        let goes_on =
            next.start == kept.end && (next.state, next.stack) == (kept.state, kept.stack);
        if goes_on {
            kept.end = kept.end.max(next.end);
        }
        goes_on || next.start >= next.end
    });
    samples
}

/// Both are disjoint and sorted.
fn without(samples: Vec<Sample>, mut holes: &[Sample]) -> Vec<Sample> {
    let mut left = Vec::with_capacity(samples.len());
    for mut sample in samples {
        let is_past = |hole: &&Sample| (hole.thread, hole.end) <= (sample.thread, sample.start);
        holes = &holes[holes.iter().take_while(is_past).count()..];
        let (thread, end) = (sample.thread, sample.end);
        for hole in holes.iter().take_while(|hole| hole.thread == thread && hole.start < end) {
            left.push(Sample { end: hole.start, ..sample });
            sample.start = hole.end;
        }
        left.push(sample);
    }
    left.retain(|sample| sample.start < sample.end);
    left
}
