//! Each test holds one quirk of real files, in as few events as show it.

use crate::analysis::libraries::backward::Autograd;
use crate::formats::profiler_json::read;
use crate::trace::*;

const MODERN: &str = include_str!("../../../fixtures/quirks/kineto_2025.json");
const OLDEST: &str = include_str!("../../../fixtures/quirks/kineto_2021.json");
const CUSPY: &str = include_str!("../../../fixtures/quirks/cuspy.json");
const ROCM: &str = include_str!("../../../fixtures/quirks/kineto_rocm.json");

fn parse(text: impl AsRef<[u8]>) -> Trace {
    let bytes = text.as_ref();
    let [capture] = read(|| Ok(bytes)).unwrap().try_into().unwrap();
    capture.trace
}

fn labels(trace: &Trace) -> Vec<String> {
    trace.ops.ids().map(|op| trace.op_label(op)).collect()
}

fn call<'a>(trace: &'a Trace, name: &str) -> (CallId, &'a Call) {
    trace.calls.entries().find(|(_, call)| trace.apis[call.api].name == name).expect(name)
}

fn counters(trace: &Trace) -> Vec<(Counter, u64)> {
    trace.quality.entries().collect()
}

#[test]
fn a_modern_file_gives_exact_times_devices_and_rank() {
    let trace = parse(MODERN);
    assert_eq!(labels(&trace), ["gemm", "add", "4 B DtoH"]);
    assert_eq!(trace.ops[OpId::new(0)].interval(), Interval::new(30_001, 80_124));
    let Work::Kernel(kernel) = trace.work(OpId::new(0)) else { panic!("not a kernel") };
    assert_eq!((kernel.grid, kernel.block), ([24, 32, 1], [128, 1, 1]));
    assert_eq!(trace.devices[DeviceId::new(0)].sm_count, Some(132));
    assert_eq!((trace.origin.rank, trace.processes[ProcessId::new(0)].pid), (Some(3), 40));
    assert_eq!(trace.threads[ThreadId::new(0)].name.as_deref(), Some("python"));
    assert_eq!(trace.overheads[0].call, trace.ops[OpId::new(0)].call);
    assert_eq!(counters(&trace), []);
}

#[test]
fn cuda_sync_events_give_streams_and_event_edges() {
    let trace = parse(MODERN);
    let stream =
        |call: &Call| call.stream.map(|id| (trace.streams[id].number, trace.streams[id].kind));
    let (record, wait) = (call(&trace, "cudaEventRecord").1, call(&trace, "cudaStreamWaitEvent").1);
    assert_eq!(stream(record), Some((7, StreamKind::Legacy)));
    assert_eq!(stream(wait), Some((20, StreamKind::NonBlocking)));
    assert!(record.event.is_some() && record.event == wait.event);
    assert_eq!(stream(call(&trace, "cudaStreamSynchronize").1), stream(wait));

    let trace = parse(MODERN.replace("\"cuda_sync\"", "\"unheard_of\""));
    assert_eq!(call(&trace, "cudaStreamSynchronize").1.stream, None);
    assert_eq!(counters(&trace), [(Counter::WaitWithoutRecord, 1)]);
}

#[test]
fn calls_get_the_users_innermost_python_frame() {
    let trace = parse(MODERN);
    let site = |name| trace.call_site(call(&trace, name).0);
    assert_eq!(site("cudaLaunchKernel").as_deref(), Some("train.py:12"));
    assert_eq!(site("cudaStreamSynchronize").as_deref(), Some("train.py:40"));
}

#[test]
fn the_oldest_files_have_other_names_and_two_numbers_for_a_thread() {
    let trace = parse(OLDEST);
    assert_eq!(labels(&trace), ["1 KiB pageable HtoD", "4 B memset", "fill"]);
    assert!(trace.ops.iter().all(|op| op.call.is_some() && trace.streams[op.stream].number == 7));
    assert!(trace.calls.iter().all(|call| call.thread == trace.ranges[0].thread));
    let kinds = trace.ranges.iter().map(|range| range.kind);
    assert_eq!(Vec::from_iter(kinds), [RangeKind::Annotation, RangeKind::Operator]);
    assert_eq!(trace.call_site(call(&trace, "cudaMemcpyAsync").0).as_deref(), Some("train.py:9"));
}

#[test]
fn rocm_has_a_copys_size_on_its_call() {
    let trace = parse(ROCM);
    assert_eq!(labels(&trace), ["2 KiB HtoD", "relu"]);
    assert_eq!(trace.streams[StreamId::new(0)].kind, StreamKind::Legacy);
    assert_eq!(counters(&trace), []);
}

#[test]
fn cuspy_has_kinds_as_arguments_and_no_stream_for_an_event() {
    use {Direction::*, Memory::*};
    let trace = parse(CUSPY);
    let copies = trace.ops.ids().filter_map(|op| trace.transfer(op));
    let copies = Vec::from_iter(copies.map(|copy| (copy.direction, copy.from, copy.to)));
    assert_eq!(copies, [(HostToDevice, Pinned, Device), (HostToHost, Pinned, Pageable)]);
    assert!(trace.works.contains(&Work::Memset { bytes: 8_000_000, memory: Device }));
    assert_eq!(Vec::from_iter(trace.streams.iter().map(|stream| stream.number)), [7, 20]);
    let (record, wait) = (call(&trace, "cudaEventRecord").1, call(&trace, "cudaStreamWaitEvent").1);
    assert!(record.event.is_some() && record.event == wait.event && record.stream.is_none());
    assert_eq!(counters(&trace), []);
}

#[test]
fn a_gpus_properties_may_be_written_as_text_or_with_a_point() {
    for spelling in ["\"132\"", "132.0"] {
        assert!(parse(MODERN.replace(": 132", &format!(": {spelling}"))) == parse(MODERN));
    }
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    // Long enough for characters to straddle the steps of the window.
    let text = MODERN.replace("aten::mm", &"é😀a".repeat(150_000));
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let expected = parse(&text);
    assert!(parse(&marked) == expected);
    assert!(parse(utf16(&marked, u16::to_le_bytes)) == expected);
    assert!(parse(utf16(&marked, u16::to_be_bytes)) == expected);
}

#[test]
fn malformed_names_are_kept_as_written() {
    let (before, after) = MODERN.split_once("aten::mm").unwrap();
    for name in [
        &br#"einsum("ij,jk", "x")"#[..],
        br#"say "hi""#,
        b"lib = Library(\"test\", \"IMPL\")\n(1): <module>",
        br#"f({"a": "b"}) done"#,
        br"C:\Users\new\",
        b"tab\there\nand \x01 \xff",
    ] {
        let trace = parse([before.as_bytes(), name, after.as_bytes()].concat());
        let name = String::from_utf8_lossy(name);
        assert!(trace.ranges.iter().any(|range| *trace.texts[range.name] == name), "{name}");
        assert_eq!((trace.ops.len(), trace.quality.has_loss()), (3, false), "{name}");
    }
}

#[test]
fn malformed_values_and_log_lines_lose_nothing() {
    let expected = parse(MODERN);
    let first_event = r#"{"ph": "X", "cat": "user_annotation""#;
    for (good, bad) in [
        ("\"queued\": 0", "\"queued\": N/A".into()),
        ("\"queued\": 0", "\"queued\": ".into()),
        ("\"queued\": 0", r#""queued": ["a"b", -nan]"#.into()),
        ("\"schemaVersion\": 1", r#""schemaVersion": 1, "traceName": "C:\logs\x.json""#.into()),
        ("{\"schemaVersion", "[W1201 starting]\n{\"schemaVersion".into()),
        ("\"traceEvents\"", r#""note": "a "quoted" word", "traceEvents""#.into()),
        (first_event, format!("[W1201 kineto.cpp:5] {{oops}} \"lost\n{first_event}")),
        ("\n],", "\nSTAGE:2024-01-01 [rank0] Completed\n],".into()),
    ] {
        assert!(MODERN.contains(good), "{good}");
        let trace = parse(MODERN.replace(good, &bad));
        assert!(!trace.quality.has_loss(), "{bad}: {:?}", trace.quality);
        assert!(Trace { quality: Quality::default(), ..trace } == expected, "{bad}");
    }
}

#[test]
fn an_event_beyond_repair_is_counted_and_the_rest_is_read() {
    let trace = parse(MODERN.replace("\"name\": \"add\",", "\"name\": \"add\", ]]] log line"));
    assert_eq!(labels(&trace), ["gemm", "4 B DtoH"]);
    assert_eq!(counters(&trace), [(Counter::Unreadable, 1), (Counter::LaunchWithoutOp, 1)]);
}

#[test]
fn a_file_cut_anywhere_gives_the_events_before_the_cut() {
    let (first, last) = (MODERN.find("{\"ph\"").unwrap(), MODERN.rfind("\n]").unwrap());
    for cut in first..=last {
        let trace = parse(&MODERN[..cut]);
        let is_op =
            |line: &&str| ["\"kernel\"", "\"gpu_memcpy\""].iter().any(|cat| line.contains(cat));
        let whole = MODERN[..cut].lines().filter(is_op).filter(|line| line.contains("}}"));
        assert_eq!(trace.ops.len(), whole.count(), "{cut}");
        assert_eq!(trace.quality.count(Counter::CutShort), 1, "{cut}");
        if let Some(end) = trace.ops.iter().map(|op| op.end).max() {
            assert!(
                trace.blind.iter().any(|blind| blind.start <= end && blind.end == 200_000),
                "{cut}"
            );
        }
    }
}

#[test]
fn a_kernel_with_a_wild_time_does_not_stretch_the_trace() {
    let since_base_time = MODERN.replace("1711964646000", "4646000");
    for (text, time) in [(MODERN, "1711964646000082"), (&since_base_time, "4646000082")] {
        for wild in ["0", "null", "2911964646000082", "18446744073709551615"] {
            let trace = parse(text.replace(time, wild));
            assert_eq!((trace.ops.len(), trace.ranges[0].start), (3, 0));
            assert_eq!(trace.ops.last().unwrap().end, 95_000);
            assert_eq!(counters(&trace), [(Counter::ZeroTimes, 1)]);
        }
    }
}

#[test]
fn other_json_and_json_past_the_limits_are_refused() {
    use std::io::{Read, repeat};
    let refusal = |start: &[u8], endless: Option<u8>| {
        let rest = || repeat(endless.unwrap_or(0)).take(endless.map_or(0, |_| u64::MAX));
        read(|| Ok(start.chain(rest()))).unwrap_err().to_string()
    };
    assert!(refusal(br#"{"a": 1}"#, None).contains("no \"traceEvents\""));
    assert!(refusal(br#"[{"ph": "X", "cat": "v8"}]"#, None).contains("no event of PyTorch"));
    assert!(refusal(br#"[{"args": {"a": "#, Some(b'[')).contains("64 levels"));
    assert!(refusal(br#"[{"name": ""#, Some(b'a')).contains("64 MiB"));
}

/// Rows are category, name, thread, start and end in µs. A flow's name is its phase.
fn events(rows: &[(&str, &str, u32, i64, i64)]) -> Trace {
    let event = |&(cat, name, tid, start, end): &(&str, &str, u32, i64, i64)| {
        let (phase, ts) = (if cat == "fwdbwd" { name } else { "X" }, start + 1_000_000);
        let last = if cat == "fwdbwd" { ("id", end) } else { ("dur", end - start) };
        let event = serde_json::json!({
            "ph": phase, "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, last.0: last.1
        });
        event.to_string()
    };
    parse(format!("[{}]", Vec::from_iter(rows.iter().map(event)).join(",")))
}

const PYTHON: &str = "python_function";

#[test]
fn python_spans_become_samples_of_the_innermost() {
    use ThreadState::*;
    let trace = events(&[
        ("cuda_runtime", "cudaFree", 2, 0, 5),
        (PYTHON, "train.py(1): main", 1, -50, 900),
        (PYTHON, "<built-in function sleep>", 1, 100, 200),
        (PYTHON, "queue.py(154): get", 1, 200, 320),
        (PYTHON, "<built-in method acquire of _thread.lock object at 0x7f>", 1, 200, 300),
        (PYTHON, "<built-in method read of _io.BufferedReader object at 0x7f>", 1, 320, 400),
        (PYTHON, "<built-in method read of _io.BytesIO object at 0x7f>", 1, 400, 500),
        (PYTHON, "<built-in method select of type object at 0x7f>", 1, 500, 600),
        (PYTHON, "<built-in function len>", 1, 610, 611),
        (PYTHON, "Python GC", 1, 700, 800),
        (PYTHON, "model.py(7): __del__", 1, 750, 800),
        (PYTHON, "log.py(3): idle", 3, 0, 900),
    ]);
    let found = trace.samples.iter().map(|sample| {
        let stack = &trace.stacks[sample.stack.unwrap()];
        assert_eq!(trace.texts[stack.frames.last().unwrap().function.unwrap()], "main".into());
        let innermost = &*trace.texts[stack.frames[0].function.unwrap()];
        (sample.start / 1000, sample.end / 1000, sample.state, innermost)
    });
    let expected = [
        (0, 100, Running, "main"),
        (100, 200, Sleeping, "sleep"),
        (200, 300, Waiting, "lock.acquire"),
        (300, 320, Running, "get"),
        (320, 400, Io, "BufferedReader.read"),
        (400, 500, Running, "BytesIO.read"),
        (500, 600, Running, "select"),
        (600, 700, Running, "main"),
        (700, 750, Collecting, "main"),
        (750, 800, Collecting, "__del__"),
        (800, 900, Running, "main"),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(trace.stack_site(trace.samples[2].stack.unwrap()).unwrap(), "train.py:1");
}

#[test]
fn very_many_spans_give_fewer_samples_with_the_same_shares() {
    let mut rows = vec![("cuda_runtime", "cudaFree", 1, 0, 5)];
    rows.push((PYTHON, "train.py(1): main", 1, 0, 1_300_000));
    rows.extend((0..100_000).map(|n| (PYTHON, "train.py(9): tiny", 1, 13 * n, 13 * n + 3)));
    let trace = events(&rows);
    let is_tiny = |sample: &&Sample| trace.stacks[sample.stack.unwrap()].frames.len() == 2;
    let tiny: Ns = trace.samples.iter().filter(is_tiny).map(|s| s.end - s.start).sum();
    assert!(trace.samples.len() < 110_000, "{}", trace.samples.len());
    assert!((290..310).contains(&(tiny / MILLISECOND)), "{tiny}");
}

#[test]
fn a_backward_call_gets_the_function_of_its_forward_operator() {
    let trace = events(&[
        (PYTHON, "model.py(5): encode", 1, 0, 50),
        ("cpu_op", "aten::mm", 1, 10, 20),
        ("fwdbwd", "s", 1, 10, 77),
        ("cuda_runtime", "cudaMalloc", 1, 11, 12),
        (PYTHON, "train.py(9): step", 1, 100, 400),
        (
            PYTHON,
            "<built-in method run_backward of torch._C._EngineBase object at 0x7>",
            1,
            100,
            400,
        ),
        ("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 2, 200, 300),
        ("cpu_op", "MmBackward0", 2, 200, 250),
        ("fwdbwd", "f", 2, 200, 77),
        ("cuda_runtime", "cudaMemset", 2, 210, 220),
        ("cuda_runtime", "cudaFree", 2, 260, 270),
    ]);
    let (autograd, stack) = (Autograd::new(&trace).unwrap(), |name| call(&trace, name).1.stack);
    let is_tied = |name| autograd.is_tied(&trace.stacks[stack(name).unwrap()]);
    assert_eq!(trace.stack_site(stack("cudaMemset").unwrap()).unwrap(), "model.py:5");
    assert_eq!(
        (is_tied("cudaMemset"), is_tied("cudaMalloc"), stack("cudaFree")),
        (true, false, None)
    );
    assert_eq!(trace.samples.last().unwrap().state, ThreadState::Waiting);
}
