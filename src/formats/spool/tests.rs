//! Replays spools from a real GPU, whole and damaged. fixtures/spools/README.md says how they
//! were made.

use std::fs::{self, File};
use std::io::Read;

use flate2::read::GzDecoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::capture::spool::folder::SUPERVISION_FILE;
use crate::capture::spool::format::BLOCK;

/// Unpacks a spool, and lets `damage` change each process's file.
fn unpack(name: &str, damage: impl Fn(&mut Vec<u8>)) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/spools").join(name);
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.ends_with(SUPERVISION_FILE) {
            fs::copy(&path, folder.path().join(SUPERVISION_FILE)).unwrap();
        } else {
            let mut bytes = Vec::new();
            GzDecoder::new(File::open(&path).unwrap()).read_to_end(&mut bytes).unwrap();
            damage(&mut bytes);
            fs::write(folder.path().join(path.file_stem().unwrap()), bytes).unwrap();
        }
    }
    folder
}

fn replay(name: &str) -> Trace {
    crate::formats::open(unpack(name, |_| {}).path()).unwrap().trace
}

fn kernels(trace: &Trace) -> usize {
    trace.ops.ids().filter(|&op| matches!(trace.work(op), Work::Kernel(_))).count()
}

fn open_calls(trace: &Trace) -> Vec<&str> {
    let open = trace.calls.entries().filter(|(_, call)| call.is_open);
    open.map(|(id, _)| trace.api(id).name.as_str()).collect()
}

fn recording(trace: &Trace) -> &Recording {
    trace.recording.as_ref().unwrap()
}

#[test]
fn runtime_calls_get_the_arguments_of_their_driver_calls() {
    let trace = replay("every_call");
    let last = |name: &str| {
        let (_, call) = trace.calls.entries().rfind(|&(id, _)| trace.api(id).name == name).unwrap();
        let stream = call.stream.map(|stream| &trace.streams[stream]);
        let arguments = trace.arguments[call.arguments.unwrap()];
        (stream.map(|stream| (stream.number, stream.kind)), arguments, call.event)
    };
    let [first, second] = [13, 14].map(|number| Some((number, StreamKind::NonBlocking)));
    let (stream, upload, _) = last("cudaMemcpyAsync");
    assert_eq!((stream, upload.bytes), (first, Some(1024)));
    assert_eq!(upload.direction, Some(Direction::HostToDevice));
    assert_eq!(upload.host_memory, Some(Memory::Pinned));
    let (_, rows, _) = last("cudaMemcpy2DAsync");
    assert_eq!((rows.bytes, rows.host_memory), (Some(256), Some(Memory::Pageable)));
    assert_eq!(last("cudaMemset").0, Some((7, StreamKind::Legacy)));
    assert_eq!(last("cuLaunchKernel").0, Some((15, StreamKind::Blocking)));
    assert_eq!(last("cudaMallocAsync").1.address, last("cudaFreeAsync").1.address);
    assert_eq!(last("cudaStreamWaitEvent").2.unwrap(), last("cudaEventRecord").2.unwrap());
    assert_eq!((last("cudaLaunchHostFunc").0, last("cudaStreamSynchronize").0), (second, second));
    assert_eq!(last("cuStreamWriteValue32").1.value, Some(7));
    assert_eq!(last("cudaSetDevice").1.status, Some(101));

    assert!(trace.ops.iter().all(|op| op.call.is_some() && op.channel.is_some()));
    assert_eq!(trace.quality, Quality::default());
    assert_eq!(trace.devices[DeviceId::new(0)].sm_count, Some(132));
    assert!(
        trace.overheads.iter().any(|it| it.kind == OverheadKind::FunctionLoad && it.call.is_some())
    );
}

#[test]
fn fourteen_thousand_queries_become_a_few_calls_that_cover_the_wait() {
    let trace = replay("every_call");
    let queries =
        trace.calls.entries().filter(|&(id, _)| trace.api(id).kind == CallKind::EventQuery);
    let lengths: Vec<_> = queries.map(|(_, call)| call.duration()).collect();
    assert_eq!(lengths.len(), 11);
    assert!(lengths.iter().sum::<Ns>() > 16 * MILLISECOND);
}

#[test]
fn a_crash_keeps_every_kernel_and_says_how_it_came() {
    for (name, sign) in
        [("crash.kill", "SIGKILL"), ("crash.abort", "SIGABRT"), ("crash.exit", "_exit")]
    {
        let trace = replay(name);
        assert_eq!(kernels(&trace), 3 + 1000, "{name}");
        assert!(matches!(&recording(&trace).ending, Ending::Cut { how } if how.contains(sign)));
        assert_eq!(recording(&trace).stall, None);
    }
}

#[test]
fn what_a_running_kernel_holds_back_is_counted_and_is_not_idle_time() {
    let trace = replay("killed_beside_kernel");
    assert_eq!(kernels(&trace), 3 + 500);
    assert_eq!(trace.quality.count(Counter::Withheld), 500);
    assert_eq!(trace.quality.count(Counter::TakenByProfiler), 0);
    assert!(trace.blind.last().unwrap().duration() > 400 * MILLISECOND);
}

#[test]
fn records_lost_with_a_faulted_context_are_not_blamed_on_a_profiler() {
    let quality = replay("poll_after_error").quality;
    assert_eq!(quality.count(Counter::LostToFault), 1);
    assert_eq!(quality.count(Counter::TakenByProfiler), 0);
}

#[test]
fn a_hang_leaves_its_open_calls_with_or_without_a_supervisor() {
    for (name, calls) in [
        ("hang_lazy_loading", &["cudaDeviceSynchronize", "cuCtxSynchronize"][..]),
        ("hang_lazy_loading.hangs_only", &["cudaDeviceSynchronize", "cuCtxSynchronize"]),
        ("hang_cublas.lazy", &["cudaFuncSetAttribute", "cuKernelGetFunction"]),
        ("hang_cublas.eager", &["cuLibraryLoadData"]),
    ] {
        let folder = unpack(name, |_| {});
        let trace = read(folder.path()).unwrap();
        assert_eq!(open_calls(&trace), calls, "{name}");
        let stall = headers::stall(&headers::read(folder.path()).unwrap(), SECOND).unwrap();
        let seen = recording(&trace).stall.as_ref().unwrap();
        assert_eq!(stall.flush_is_blocked, seen.flush_is_blocked, "{name}");
        assert!((stall.until - stall.since).abs_diff(seen.until - seen.since) < 200_000_000);
    }
    let trace = replay("hang_pageable_copy");
    let stuck = trace.calls.iter().filter(|call| call.is_open && !call.is_nested);
    let memory: Vec<_> =
        stuck.map(|call| trace.arguments[call.arguments.unwrap()].host_memory).collect();
    assert_eq!(memory, [Some(Memory::Pageable); 2]);
}

#[test]
fn forks_resets_graphs_and_the_profiler_api_keep_exactly_their_kernels() {
    for (name, count) in
        [("fork", 100), ("reset", 30), ("graph_then_copy.bad", 205), ("profiler_api", 30)]
    {
        let trace = replay(name);
        assert_eq!(kernels(&trace), count, "{name}");
        assert_eq!(recording(&trace).ending, Ending::Finished, "{name}");
        assert_eq!(trace.quality, Quality::default(), "{name}");
        assert_eq!(trace.devices.len(), 1, "{name}");
    }
    let graphs = replay("graph_then_copy.bad");
    assert_eq!(graphs.calls.iter().filter(|call| call.is_captured).count(), 2);
    assert_eq!(graphs.ops.iter().map(|op| op.graph_node).max(), Some(2));
    assert_eq!(replay("profiler_api").blind.len(), 1);
}

#[test]
fn every_format_opens_whole() {
    for (name, version, kernel_count, waits) in [
        ("crash.exit", 1, 1003, None),
        ("format2", 2, 300, Some(2001)),
        ("format3", 3, 300, Some(2001)),
    ] {
        let stored = |bytes: &mut Vec<u8>| assert_eq!(bytes[8 * header::VERSION], version);
        let trace = read(unpack(name, stored).path()).unwrap();
        assert_eq!(kernels(&trace), kernel_count, "{name}");
        let calls = trace.calls.ids().filter(|&id| trace.api(id).name == "cudaDeviceSynchronize");
        assert!(waits.is_none_or(|it| it == calls.count()), "{name}");
    }
    assert_eq!(crate::capture::spool::format::VERSION, 3, "a new format needs a fixture");
}

#[test]
fn a_torn_record_costs_only_itself() {
    let whole = replay("crash.kill");
    let folder = unpack("crash.kill", |bytes| {
        let last = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        bytes[(last + 8).next_multiple_of(8) + 12] = 1;
    });
    let torn = read(folder.path()).unwrap();
    assert_eq!(torn.quality.count(Counter::TornRecord), 1);
    assert_eq!((torn.ops.len(), torn.calls.len()), (whole.ops.len(), whole.calls.len()));
}

#[test]
fn a_file_that_is_cut_anywhere_is_noticed() {
    assert_eq!(replay("reset").quality.count(Counter::CutShort), 0);
    for length in [0, 4096, BLOCK, 2 * BLOCK, 2 * BLOCK + 100] {
        let trace = read(unpack("reset", |bytes| bytes.truncate(length)).path()).unwrap();
        assert_eq!(trace.quality.count(Counter::CutShort), 1, "{length}");
    }
}

#[test]
fn foreign_and_newer_files_are_refused_by_name() {
    let refusal = |at: usize| {
        let folder = unpack("reset", |bytes| bytes[at] += 100);
        format!("{:#}", read(folder.path()).unwrap_err())
    };
    assert!(refusal(8 * header::MAGIC).contains("not a spool file"));
    assert!(refusal(8 * header::VERSION).contains("newer cuwhy"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics_or_reverses_time(
        name in prop::sample::select(&["every_call", "hang_pageable_copy", "profiler_api"][..]),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..40),
        header_words in prop::collection::vec((2..80_usize, any::<u64>()), 0..3),
        length in prop::option::weighted(0.2, 0..5 * BLOCK),
        is_supervised: bool,
    ) {
        let folder = unpack(name, |bytes| {
            let blocks = bytes.chunks(BLOCK).enumerate().filter(|(_, block)| block[..64] != [0; 64]);
            let starts: Vec<_> = blocks.map(|(index, _)| index * BLOCK).collect();
            for (place, byte) in &changes {
                let place = place.index(starts.len() * 4096);
                bytes[starts[place / 4096] + place % 4096] = *byte;
            }
            for &(word, value) in &header_words {
                bytes[8 * word..][..8].copy_from_slice(&value.to_le_bytes());
            }
            bytes.truncate(length.unwrap_or(usize::MAX));
        });
        if !is_supervised {
            fs::remove_file(folder.path().join(SUPERVISION_FILE)).unwrap();
        }
        if let Ok(trace) = read(folder.path()) {
            prop_assert!(trace.calls.iter().all(|call| call.start <= call.end));
            prop_assert!(trace.ops.iter().all(|op| op.start <= op.end));
        }
    }
}
