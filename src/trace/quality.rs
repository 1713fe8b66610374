//! Counts of everything that was lost, repaired or guessed on the way into a trace.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing; no figure depends on it much.
    Info,
    /// Totals hold, but some explanations rest on less evidence.
    Doubt,
    /// Records are missing, so totals may be too low.
    Loss,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Doubt => "doubt",
            Self::Loss => "loss",
        }
    }
}

macro_rules! counters {
    ($($variant:ident, $name:literal, $severity:ident, $sentence:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($variant),* }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in JSON and in stored traces, which never changes.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity),* }
            }

            /// What was counted and what follows from it, worded to fit any count.
            pub fn sentence(self) -> &'static str {
                match self { $(Self::$variant => $sentence),* }
            }
        }
    };
}

counters! {
    DroppedRecords, "dropped_records", Loss,
        "The profiler dropped records, so work may be missing.";
    CutShort, "cut_short", Loss,
        "The file was cut short; this is what it holds up to the cut.";
    Unreadable, "unreadable_records", Loss,
        "Records could not be read and were left out.";
    ZeroTimes, "zero_times", Loss,
        "Records have zero or impossible times; operations among them count, with no duration.";
    EndsBeforeStart, "ends_before_start", Loss,
        "Records end before they start; they count, with no duration.";
    UntracedProcess, "untraced_processes", Loss,
        "Processes used CUDA but could not be traced.";
    DiskFull, "disk_full", Loss,
        "The spool could not grow, so the recording ends early; records were left out.";
    TornRecord, "torn_records", Loss,
        "Records were half written when their process died, and were left out.";
    Withheld, "withheld_records", Loss,
        "CUPTI's flush was blocked behind an operation that never finished, so later launches in \
         other streams have no record, whether they ran or not.";
    LostToFault, "lost_to_gpu_fault", Loss,
        "A kernel faulted, and CUPTI lost the records of finished kernels that it still held.";
    TakenByProfiler, "taken_by_another_profiler", Loss,
        "Kernels ran but left no record: a profiler in the program, such as torch.profiler, had \
         CUPTI at the time. Switch it off to record them.";
    UnnamedCalls, "unnamed_calls", Loss,
        "Calls have lost their names, so what they did is unknown.";
    FellSilent, "fell_silent", Loss,
        "Processes fell silent in the middle of their work, long before the profiler stopped. If \
         they hung, the call that never returned has no record; `cuwhy run` keeps it.";
    ThreadUnflushed, "unflushed_threads", Loss,
        "The profiler did not collect the last calls and kernels of a thread, while other threads' \
         records go on.";
    CountersOn, "counters_on", Loss,
        "CUPTI's counters were on, so kernels ran one by one and their times are not the \
         program's. Record again without profiler_metrics.";
    GraphNodesLost, "graph_nodes_lost", Loss,
        "Launches of a graph lack records that another launch of it has, for time in which the GPU \
         was evidently at work.";
    Overlong, "overlong_operations", Doubt,
        "Operations are recorded as outlasting later work of their own stream, which they cannot. \
         They were cut to what the same work takes otherwise, or to the next one's start.";
    LaunchWithoutOp, "launch_without_operation", Doubt,
        "Launches have no GPU record: the work ran after the recording ended, or was lost.";
    Backlog, "backlog", Doubt,
        "The recording began while the GPU had earlier work queued, which has no records. Wait for \
         the GPU before the profiler starts.";
    CopyWithoutOp, "copy_without_operation", Doubt,
        "Copies or memsets have no GPU record: it was lost, unless they stayed within the host.";
    SkewedClocks, "skewed_clocks", Doubt,
        "A GPU's clock disagreed with the host's. Its times were moved to fit the launches and \
         waits, so the delays between host and GPU are estimates.";
    ClockJumps, "clock_jumps", Doubt,
        "In some stretches the GPU's times contradict the launches or waits, and no steady offset \
         or drift explains it.";
    OpWithoutLaunch, "operation_without_launch", Doubt,
        "Operations lack the call that launched them, so the wait before them has no known cause.";
    StartsBeforeLaunch, "starts_before_launch", Doubt,
        "Operations start before their own launch: the GPU's and the host's clocks disagree.";
    WaitWithoutRecord, "wait_without_record", Doubt,
        "Waits name an event whose record is not in the trace, so what they waited for is unknown.";
    BadRange, "bad_ranges", Doubt,
        "Annotations or operators have impossible times and were left out.";
    Unflushed, "unflushed", Doubt,
        "The profiler warned that it may not have collected the last CUDA records.";
    UnreadableHostTables, "unreadable_host_tables", Doubt,
        "Tables of what the host's threads did are damaged, so host time may lack its reason.";
    UnknownMpi, "unknown_mpi", Doubt,
        "MPI's calls were not traced, so time in them counts as the host's own and ranks are not \
         matched by them. cuwhy reads Open MPI, MPICH's kin and the standard ABI, after MPI_Init.";
    UnseenMpi, "unseen_mpi", Info,
        "An MPI launcher started the program, but no blocking call of MPI was seen. None is traced \
         with --no-mpi, or where MPI is linked statically or looked up with dlsym.";
    DriverTooNew, "driver_too_new", Info,
        "The profiler warned that the CUDA driver is newer than it supports.";
    SyncWithoutCall, "sync_without_call", Info,
        "Synchronizations lack their API call, so their thread is a guess.";
    RepairedText, "repaired_text", Info,
        "Records were malformed JSON and were repaired; their names may be inexact.";
}

impl Counter {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|counter| counter.name() == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quality(BTreeMap<Counter, u64>);

impl Quality {
    pub fn add(&mut self, counter: Counter, count: u64) {
        if count > 0 {
            let total = self.0.entry(counter).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// For records that a stored trace counts, and that have been repaired since.
    pub fn take_back(&mut self, counter: Counter, count: u64) {
        let left = self.0.remove(&counter).unwrap_or(0).saturating_sub(count);
        self.add(counter, left);
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.0.get(&counter).copied().unwrap_or(0)
    }

    /// The counters that are not zero, gravest first.
    pub fn entries(&self) -> impl Iterator<Item = (Counter, u64)> + use<> {
        let mut entries: Vec<_> = self.0.iter().map(|(&counter, &n)| (counter, n)).collect();
        entries.sort_by_key(|(counter, _)| std::cmp::Reverse(counter.severity()));
        entries.into_iter()
    }

    pub fn has_loss(&self) -> bool {
        self.0.keys().any(|counter| counter.severity() == Severity::Loss)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_counter_is_documented_with_its_severity() {
        let manual = include_str!("../../docs/inputs.md");
        for counter in Counter::ALL {
            let row = format!("| `{}` | {} |", counter.name(), counter.severity().name());
            assert!(manual.contains(&row), "docs/inputs.md lacks {row}");
        }
    }
}
