//! Hangs that no recording shows. The recorded ones are in tests/cli/hangs.rs.

use proptest::prelude::*;

use super::HangKind::*;
use super::*;
use crate::output::report::hang::{HangText, describe as diagnose};
use crate::trace::sketch::Sketch;
use crate::trace::*;

const FLAG: u64 = 0x1000;
const OTHER_FLAG: u64 = 0x2000;
const UNTIL: Ns = SECOND;

/// Calls, one after the other, and then a stall.
struct Log {
    sketch: Sketch,
    now: Ns,
    recording: Recording,
}

impl Log {
    fn new() -> Self {
        Self { sketch: Sketch::new(), now: 0, recording: Recording::default() }
    }

    fn with(variable: &str, value: &str) -> Self {
        let mut log = Self::new();
        let environment = Some(vec![(variable.into(), value.into())]);
        log.sketch.builder.trace.processes[ProcessId::new(0)].environment = environment;
        log
    }

    fn call_with(&mut self, name: &str, stream: Option<u32>, arguments: Arguments) -> &mut Self {
        let context = Some(self.sketch.context);
        let arguments = self.sketch.builder.arguments(Arguments { context, ..arguments });
        self.now += 10;
        self.sketch.call_on(name, self.now..self.now + 5, stream, None).arguments = Some(arguments);
        self
    }

    fn call(&mut self, name: &str, stream: Option<u32>) -> &mut Self {
        self.call_with(name, stream, Arguments::default())
    }

    fn event(&mut self, name: &str, stream: Option<u32>) -> &mut Self {
        self.now += 10;
        self.sketch.call_on(name, self.now..self.now + 5, stream, Some(1));
        self
    }

    fn launch(&mut self, kernel: &str, stream: u32) -> &mut Self {
        let kernel = Some(self.sketch.builder.text(kernel));
        self.call_with(
            "cudaLaunchKernel",
            Some(stream),
            Arguments { kernel, ..Arguments::default() },
        )
    }

    fn first_launch(&mut self, kernel: &str, stream: u32) -> &mut Self {
        self.call("cuLibraryGetKernel", None).launch(kernel, stream)
    }

    fn value(&mut self, name: &str, stream: u32, address: u64, value: u64) -> &mut Self {
        let (address, value) = (Some(address), Some(value));
        self.call_with(name, Some(stream), Arguments { address, value, ..Arguments::default() })
    }

    fn wait(&mut self, stream: u32, address: u64) -> &mut Self {
        self.value("cuStreamWaitValue32", stream, address, 1)
    }

    fn write(&mut self, stream: u32, address: u64) -> &mut Self {
        self.value("cuStreamWriteValue32", stream, address, 1)
    }

    fn copy(&mut self, name: &str, stream: u32, direction: Direction) -> &mut Self {
        let (direction, host_memory) = (Some(direction), Some(Memory::Pageable));
        self.call_with(
            name,
            Some(stream),
            Arguments { direction, host_memory, ..Arguments::default() },
        )
    }

    /// The latest call's work has a record.
    fn ran(&mut self, stream: u32) -> &mut Self {
        let work = Work::Memset { bytes: 1, memory: Memory::Device };
        self.sketch.op(stream, work, self.now + 6..self.now + 8);
        self
    }

    /// The latest call never returns; the next ones are another thread's.
    fn hangs(&mut self) -> &mut Self {
        let call = self.sketch.builder.trace.calls.last_mut().unwrap();
        (call.is_open, call.end) = (true, UNTIL);
        self.sketch.on_thread(self.now as u64);
        self
    }

    fn sync(&mut self) -> &mut Self {
        self.call("cudaDeviceSynchronize", None).hangs()
    }

    fn trace(&mut self) -> Trace {
        let mut trace = std::mem::replace(&mut self.sketch, Sketch::new()).finish();
        let stall = Some(Stall { since: self.now, until: UNTIL, ..Stall::default() });
        trace.recording = Some(Recording { stall, ..self.recording.clone() });
        trace
    }

    #[track_caller]
    fn is(&mut self, verdict: HangKind, causes: &[&str]) -> HangText {
        let hang = diagnose(&self.trace()).unwrap();
        let found = Vec::from_iter(hang.causes.iter().map(|cause| cause.name()));
        assert_eq!((hang.verdict, &found[..]), (verdict, causes), "{}", hang.headline);
        hang
    }
}

#[test]
fn order_that_takes_in_a_whole_context_can_close_a_circle() {
    type Between = fn(&mut Log) -> &mut Log;
    let ways: [Between; 3] = [
        |log| log.event("cuCtxRecordEvent", None).event("cudaStreamWaitEvent", Some(2)),
        |log| log.event("cudaEventRecord", Some(1)).event("cuCtxWaitEvent", None),
        |log| log.call("cudaMemcpyPeer", Some(7)),
    ];
    for between in ways {
        between(Log::new().wait(1, FLAG)).write(2, FLAG).sync().is(Deadlock, &["event-wait"]);
    }
}

#[test]
fn a_wait_for_another_program_is_named() {
    let hang = (Log::new().call("cudaWaitExternalSemaphoresAsync", Some(1)).launch("k", 1))
        .sync()
        .is(Blocked, &["explicit-sync"]);
    assert!(hang.headline.contains("a signal from outside CUDA"), "{}", hang.headline);
    let mut log = Log::new();
    log.event("cudaIpcOpenEventHandle", None).event("cudaStreamWaitEvent", Some(1)).launch("k", 1);
    let hang = log.sync().is(Blocked, &["explicit-sync"]);
    assert!(hang.headline.contains("another process's event"), "{}", hang.headline);
}

#[test]
fn a_free_of_nothing_is_not_said_to_wait_for_the_gpu() {
    for (address, cause) in [(0x1000, "alloc-free"), (0, "unexplained")] {
        let arguments = Arguments { address: Some(address), ..Arguments::default() };
        Log::new()
            .wait(1, FLAG)
            .call_with("cudaFree", None, arguments)
            .hangs()
            .is(Blocked, &[cause]);
    }
}

#[test]
fn waits_that_need_each_others_writes_are_a_deadlock() {
    let mut log = Log::new();
    log.wait(1, FLAG).write(1, OTHER_FLAG).wait(2, OTHER_FLAG).write(2, FLAG).sync();
    let hang = log.is(Deadlock, &["event-wait"]);
    assert!(hang.chains[0].last().unwrap().same_as.is_some());
}

#[test]
fn a_second_write_that_can_still_run_is_no_deadlock() {
    let mut log = Log::new();
    log.wait(1, FLAG).event("cudaEventRecord", Some(1)).event("cudaStreamWaitEvent", Some(2));
    log.write(2, FLAG).launch("slow", 3).write(3, FLAG).call("cudaStreamSynchronize", Some(1));
    assert!(log.hangs().is(Running, &[]).headline.contains("slow"));
}

#[test]
fn a_write_releases_only_if_its_value_meets_the_wait() {
    let run = |value| {
        let mut log = Log::new();
        log.value("cuStreamWaitValue32", 1, FLAG, 5).launch("slow", 1);
        log.value("cuStreamWriteValue32", 2, FLAG, value).sync();
        diagnose(&log.trace()).unwrap().verdict
    };
    assert_eq!([4, 5, 6, u32::MAX.into()].map(run), [Blocked, Running, Running, Blocked]);
}

#[test]
fn without_records_a_load_is_only_one_of_the_explanations() {
    let run = |hangs_only| {
        let mut log = Log::new();
        log.recording.hangs_only = hangs_only;
        log.launch("poll", 1).first_launch("step", 2).launch("last", 1);
        log.call("cudaStreamSynchronize", Some(1)).hangs().is(Running, &["module-load"])
    };
    let (guessed, known) = (run(true), run(false));
    assert!(guessed.headline.starts_with("Kernel poll may still be running"));
    assert!(guessed.headline.contains("such as kernel last in stream 1"));
    assert!(!guessed.doubts.concat().contains("step"), "the thread does not wait for it");
    assert!(known.headline.starts_with("Kernel poll is still running"));
    assert!(!known.headline.contains("such as"));
}

#[test]
fn a_chain_follows_its_stream_past_an_old_load() {
    let mut log = Log::new();
    log.launch("first", 1).first_launch("second", 1).launch("first", 1).launch("second", 1);
    let hang = log.launch("first", 1).sync().is(Running, &[]);
    let relations = Vec::from_iter(hang.chains[0].iter().map(|step| step.relation));
    assert_eq!(relations, ["", "waits for", "comes after"]);
}

#[test]
fn a_later_record_proves_that_a_wait_has_passed() {
    Log::new().wait(1, FLAG).launch("short", 1).ran(1).launch("slow", 1).sync().is(Running, &[]);
}

#[test]
fn a_kernel_that_is_surely_running_needs_no_second_explanation() {
    Log::new().call("cudaLaunchHostFunc", Some(2)).launch("slow", 1).sync().is(Running, &[]);
    Log::new().launch("slow", 1).wait(1, FLAG).sync().is(Running, &[]);
    let mut held = Log::new();
    held.call("cudaLaunchHostFunc", Some(1)).launch("next", 1).sync();
    assert!(held.is(Blocked, &["host-function"]).doubts[0].contains("next may be running instead"));
}

#[test]
fn withheld_records_leave_the_oldest_kernel_certain_and_lost_ones_do_not() {
    let headline = |counter| {
        let mut log = Log::new();
        log.sketch.builder.trace.quality.add(counter, 1);
        log.launch("a", 1).launch("b", 1).sync().is(Running, &[]).headline
    };
    assert!(headline(Counter::Withheld).starts_with("Kernel a is"));
    assert!(headline(Counter::DroppedRecords).starts_with("Kernel a or kernel b is"));
}

#[test]
fn without_records_a_wait_that_returned_proves_what_came_before() {
    let mut log = Log::new();
    log.recording.hangs_only = true;
    log.launch("done", 1).event("cudaEventRecord", Some(1)).event("cudaStreamWaitEvent", Some(2));
    log.call("cudaStreamSynchronize", Some(2)).launch("a", 1).launch("b", 1).sync();
    assert!(log.is(Running, &[]).headline.starts_with("Kernel a or kernel b is still running"));
}

#[test]
fn a_load_is_blamed_only_if_it_holds_other_work_back() {
    Log::new().launch("slow", 1).first_launch("next", 1).sync().is(Running, &[]);
    Log::new().launch("spin", 1).first_launch("free", 2).sync().is(Running, &["module-load"]);
    let mut eager = Log::with("CUDA_MODULE_LOADING", "EAGER");
    eager.launch("spin", 1).first_launch("free", 2).sync().is(Running, &[]);
}

#[test]
fn a_copy_that_the_program_means_to_wait_for_is_not_blamed() {
    let after_a_kernel = |name| {
        let mut log = Log::new();
        log.sketch.stream_kind(1, StreamKind::Blocking);
        log.launch("slow", 1).copy(name, 7, Direction::DeviceToHost).hangs();
        log
    };
    after_a_kernel("cudaMemcpy").is(Running, &[]);
    after_a_kernel("cudaMemcpyAsync").is(Running, &["pageable-copy"]);
    let mut pytorch = after_a_kernel("cudaMemcpyAsync");
    pytorch.sketch.builder.trace.origin.framework = Some(Framework::PyTorch);
    pytorch.is(Running, &[]);
}

#[test]
fn an_upload_in_the_legacy_stream_cannot_release_a_blocking_streams_kernel() {
    let mut log = Log::new();
    log.sketch.stream_kind(1, StreamKind::Blocking);
    log.launch("spin", 1).copy("cudaMemcpy", 7, Direction::HostToDevice).sync();
    log.is(Running, &["legacy-stream"]);
}

#[test]
fn a_write_that_another_threads_free_keeps_out_closes_a_circle() {
    let mut log = Log::new();
    log.wait(1, FLAG).call("cudaFree", None).hangs().write(2, FLAG).hangs();
    log.is(Deadlock, &["alloc-free", "driver-lock"]);
}

#[test]
fn as_many_waits_as_queues_are_only_a_probable_deadlock() {
    let waits = |count: u32| {
        let mut log = Log::new();
        for stream in 11..11 + count {
            log.wait(stream, FLAG);
        }
        log.write(1, FLAG).sync();
        log
    };
    waits(8).is(Blocked, &["shared-queue"]);
    waits(7).is(Blocked, &["unexplained"]);
}

#[test]
fn a_call_with_nothing_before_it_is_not_explained_away() {
    Log::new()
        .launch("done", 1)
        .ran(1)
        .call("cudaFree", None)
        .hangs()
        .is(Unknown, &["unexplained"]);
    let hang = Log::new().call("cuModuleLoadData", None).hangs().is(Unknown, &["module-load"]);
    assert!(hang.headline.contains("compiling"));
}

#[test]
fn a_collective_points_at_its_peers() {
    let hang = Log::new().launch("ncclDevKernel_AllReduce", 1).sync().is(Running, &[]);
    assert!(hang.fixes[0].contains("peers"));
}

#[test]
fn without_records_a_collective_is_suspected_before_the_kernels_that_feed_it() {
    let mut log = Log::new();
    log.recording.hangs_only = true;
    log.launch("backward", 1).event("cudaEventRecord", Some(1));
    log.event("cudaStreamWaitEvent", Some(2)).launch("ncclDevKernel_AllReduce", 2).sync();
    assert!(log.is(Running, &[]).headline.starts_with("Most likely kernel ncclDevKernel"));
}

#[test]
fn a_chain_through_a_thousand_streams_keeps_its_ends() {
    let mut log = Log::new();
    log.wait(10, FLAG);
    for stream in (0..50_000).map(|turn| 10 + turn % 1000) {
        log.event("cudaStreamWaitEvent", Some(stream)).event("cudaEventRecord", Some(stream));
    }
    let hang = log.event("cudaEventSynchronize", None).hangs().is(Blocked, &["explicit-sync"]);
    assert_eq!((hang.chains[0].len(), hang.streams.len()), (16, 1000));
    assert_eq!(hang.chains[0][15].what, "the value wait in stream 10");
}

#[test]
fn memory_of_another_gpu_is_flagged_unless_it_is_copied_across() {
    let mut log = Log::new();
    let at =
        |address| Arguments { address: Some(address), bytes: Some(64), ..Arguments::default() };
    log.call_with("cudaMalloc", None, at(FLAG));
    let device = log.sketch.builder.device(1);
    log.sketch.context = log.sketch.builder.context(ProcessId::new(0), device, 2);
    log.call_with("cudaMalloc", None, at(OTHER_FLAG));
    log.call_with("cudaMemcpyAsync", Some(1), Arguments { source: Some(FLAG), ..at(OTHER_FLAG) });
    log.call_with("cudaMemsetAsync", Some(1), at(FLAG + 64));
    log.call_with("cudaMemsetAsync", Some(1), at(FLAG + 8));
    assert_eq!(
        mistakes(&log.trace()),
        [(1, "used memory at 0x1008 of GPU 0 from GPU 1; CUDA accepted it".into())]
    );
}

#[test]
fn the_first_error_is_no_probe_and_no_unready_query() {
    let mut log = Log::new();
    for (name, status) in
        [("cuCtxGetDevice", 201), ("cudaStreamQuery", 600), ("cudaMalloc", 2), ("cudaMemset", 1)]
    {
        log.call_with(name, None, Arguments { status: Some(status), ..Arguments::default() });
    }
    assert_eq!(mistakes(&log.trace()), [(2, "returned error 2 (out of memory)".into())]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_deadlock_is_claimed_only_with_a_circle_through_a_write(
        steps in prop::collection::vec((0..13_u8, 5..9_u32, 0..8_u8), 0..24),
        queues in prop::sample::select(&["1", "2", "8"][..]),
        hangs_only: bool,
    ) {
        let mut log = Log::with("CUDA_DEVICE_MAX_CONNECTIONS", queues);
        log.recording.hangs_only = hangs_only;
        log.sketch.stream_kind(5, StreamKind::Blocking);
        for &(what, stream, luck) in &steps {
            let flag = FLAG << (luck & 1);
            match what {
                0 | 1 => log.wait(stream, flag),
                2 | 3 => log.write(stream, flag),
                4 => log.launch("old", stream),
                5 => log.first_launch(&format!("new{luck}"), stream),
                6 => log.launch("done", stream).ran(stream),
                7 => log.event("cudaEventRecord", Some(stream)),
                8 => log.event("cudaStreamWaitEvent", Some(stream)),
                9 => log.call("cudaLaunchHostFunc", Some(stream)),
                10 => log.copy("cudaMemcpyAsync", stream, Direction::DeviceToHost),
                11 => log.call("cudaFree", None),
                _ => log.call("cudaStreamSynchronize", Some(stream)),
            };
            if luck >= 6 {
                log.hangs();
            }
        }
        let hang = diagnose(&log.sync().trace()).unwrap();
        prop_assert_eq!(hang.causes.is_empty() && hang.verdict != Running, false);
        if hang.verdict == Deadlock {
            prop_assert!(hang.chains[0].last().unwrap().same_as.is_some());
            prop_assert!(steps.iter().any(|step| matches!(step.0, 2 | 3)));
        }
    }
}

fn mistakes(trace: &Trace) -> Vec<(usize, String)> {
    faults(trace)
        .iter()
        .map(|it| (it.count, crate::output::report::hang::mistake(trace, it)))
        .collect()
}
