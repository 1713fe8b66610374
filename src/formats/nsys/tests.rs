//! Each test holds one quirk of real exports, in as few rows as show it.

use crate::trace::*;

/// Process 100 with its thread 101, and process 200 with its thread 201.
const NAMES: [(&str, i64); 4] = [
    ("$P1", 1 << 48 | 100 << 24),
    ("$T1", 1 << 48 | 100 << 24 | 101),
    ("$P2", 1 << 48 | 200 << 24),
    ("$T2", 1 << 48 | 200 << 24 | 201),
];
const KERNEL: &str =
    "K_KERNEL(start, end, globalPid, deviceId, contextId, streamId, correlationId)";
const CALL: &str = "K_RUNTIME(start, end, globalTid, correlationId, nameId)";
const SYNC: &str = "K_SYNCHRONIZATION(start, end, globalPid, deviceId, contextId, correlationId, \
                    streamId, eventId, syncType)";
const STRINGS: &str = "(1, 'cudaLaunchKernel_v7000'), (2, 'cudaStreamSynchronize_v3020'), \
    (3, 'cudaEventRecord_v3020'), (4, 'cudaStreamWaitEvent_v3020'), (5, 'cudaLaunchKernel'), \
    (6, 'main'), (7, '/home/a/app'), (8, 'cudaMemset_v3020'), (9, 'cudaDeviceSynchronize_v3020'), \
    (10, 'Lazy Function Loading'), (11, 'nanosleep'), (12, 'pthread_cond_timedwait'), \
    (13, 'pread64'), (14, 'ioctl'), (15, 'take_gil'), (16, '/usr/bin/python3.12'), \
    (17, '/usr/lib/libc.so.6'), (18, '/opt/nsys/libcupti.so.13'), (19, 'gc_collect_main'), \
    (20, 'cudaMemcpyPeer_v4000'), (21, 'ncclBfloat16')";

/// Makes an export with just these tables and columns, and reads it.
fn read(tables: &[(&str, &str)]) -> Trace {
    crate::formats::open(export(tables).path()).unwrap().trace
}

fn export(tables: &[(&str, &str)]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let connection = rusqlite::Connection::open(file.path()).unwrap();
    connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    for (table, rows) in [("StringIds(id, value)", STRINGS)].iter().chain(tables) {
        let table = table
            .strip_prefix("K_")
            .map_or(table.to_string(), |rest| format!("CUPTI_ACTIVITY_KIND_{rest}"));
        let rows = NAMES
            .iter()
            .fold(rows.to_string(), |rows, (name, id)| rows.replace(name, &id.to_string()));
        connection
            .execute_batch(&format!("CREATE TABLE {table}; INSERT INTO {table} VALUES {rows}"))
            .unwrap();
    }
    file
}

fn streams(trace: &Trace) -> Vec<(u32, StreamKind, bool)> {
    trace
        .streams
        .iter()
        .map(|stream| (stream.number, stream.kind, stream.kind_is_inferred))
        .collect()
}

#[test]
fn correlations_and_device_ordinals_are_per_process() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 0, 1, 7, 9), (51, 61, $P2, 0, 1, 7, 9)"),
        (CALL, "(40, 41, $T2, 9, 1), (10, 11, $T1, 9, 1)"),
        ("TARGET_INFO_CUDA_DEVICE(pid, cudaId, gpuId)", "(100, 0, 2), (200, 0, 3)"),
        ("TARGET_INFO_GPU(id, name, smCount)", "(0, 'idle', 1), (2, 'A', 80), (3, 'B', NULL)"),
    ]);
    let launches = trace.ops.iter().map(|op| trace.calls[op.call.unwrap()].start);
    assert_eq!(Vec::from_iter(launches), [10, 40]);
    let devices =
        trace.devices.iter().map(|gpu| (gpu.number, gpu.name.as_deref().unwrap(), gpu.sm_count));
    assert_eq!(Vec::from_iter(devices), [(2, "A", Some(80)), (3, "B", None)]);
}

#[test]
fn a_graph_that_starts_on_the_host_runs_on_its_streams_gpu() {
    let trace = read(&[
        (
            "K_GRAPH_TRACE(start, end, globalPid, deviceId, contextId, streamId, graphId)",
            "(50, 60, $P1, 2147483647, 2147483647, 23, 1)",
        ),
        (
            "TARGET_INFO_CUDA_CONTEXT_INFO(processId, deviceId, contextId, nullStreamId)",
            "(100, 0, 1, 7), (100, 1, 2, 17)",
        ),
        ("TARGET_INFO_CUDA_STREAM(processId, contextId, streamId, flag)", "(100, 2, 23, 2)"),
    ]);
    let context = trace.context_of(trace.ops[OpId::new(0)].stream);
    assert_eq!((trace.devices[context.device].number, context.number), (1, 2));
}

#[test]
fn a_peer_copy_gets_both_its_ends() {
    let trace = read(&[
        (CALL, "(10, 11, $T1, 9, 20)"),
        (
            "K_MEMCPY(start, end, globalPid, deviceId, contextId, streamId, correlationId, \
             copyKind, srcDeviceId, srcContextId, dstDeviceId, dstContextId)",
            "(50, 60, $P1, 0, 1, 7, 9, 10, 0, 1, 3, 4)",
        ),
    ]);
    let copy = trace.arguments_of(CallId::new(0));
    let gpu = |end: Option<ContextId>| trace.devices[trace.contexts[end.unwrap()].device].number;
    assert_eq!((gpu(copy.from_context), gpu(copy.to_context)), (0, 3));
}

#[test]
fn a_display_adapter_on_windows_is_not_the_gpu() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 0, 1, 7, 9)"),
        (
            "TARGET_INFO_GPU(id, name, cuDevice, smCount)",
            "(0, 'Basic Render', 0, 0), (1, 'GTX', 0, 16)",
        ),
        (
            "TARGET_INFO_SYSTEM_ENV(name, value)",
            "('SoftwarePlatform', 'Windows'), ('NvDriverVersion', '58180')",
        ),
    ]);
    assert_eq!(trace.devices[DeviceId::new(0)].name.as_deref(), Some("GTX"));
    assert_eq!(trace.origin.platform, Platform::Windows);
    assert_eq!(trace.origin.driver_version.as_deref(), Some("581.80"));
}

#[test]
fn the_oldest_schema_has_other_tables_and_no_stream_flags() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 0, 2, 18, 9), (50, 60, $P1, 0, 2, 19, 10)"),
        ("TARGET_INFO_CUDA_GPU(deviceId, name, numMultiprocessors)", "(0, 'Quadro', 72)"),
        (
            "TARGET_INFO_CUDA_NULL_STREAM(streamId, processId, deviceId, contextId)",
            "(18, 100, 0, 2)",
        ),
        (
            "TARGET_INFO_CUDA_STREAM(streamId, processId, contextId, flag)",
            "(18, 100, 2, 0), (19, 100, 2, 0)",
        ),
    ]);
    assert_eq!(trace.devices[DeviceId::new(0)].sm_count, Some(72));
    assert_eq!(
        streams(&trace),
        [(18, StreamKind::Legacy, false), (19, StreamKind::Unknown, false)]
    );
    assert_eq!(trace.quality.count(Counter::OpWithoutLaunch), 2);
}

#[test]
fn a_capture_begun_mid_run_has_its_legacy_streams_inferred() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 0, 1, 7, 0)"),
        (
            "K_MEMSET(start, end, globalPid, deviceId, contextId, streamId, correlationId)",
            "(70, 71, $P1, 1, 2, 15, 4)",
        ),
        (CALL, "(65, 66, $T1, 4, 8)"),
    ]);
    assert_eq!(streams(&trace), [(7, StreamKind::Legacy, true), (15, StreamKind::Legacy, true)]);
}

#[test]
fn a_backtrace_row_is_a_stack_and_not_a_second_call() {
    let trace = read(&[
        (
            "K_RUNTIME(start, end, globalTid, correlationId, nameId, eventClass, callchainId)",
            "(9, 12, $T1, 4, 5, 67, 0), (10, 11, $T1, 4, 1, 0, NULL)",
        ),
        ("CUDA_CALLCHAINS(id, stackDepth, symbol, module)", "(0, 1, 6, 7), (0, 0, 5, 7)"),
    ]);
    assert_eq!(trace.calls.len(), 1);
    assert!(trace.call_site(CallId::new(0)).unwrap().contains("main"));
}

#[test]
fn sync_rows_go_by_their_ids_and_not_by_their_type_or_device() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 1, 2, 15, 0)"),
        (CALL, "(10, 61, $T1, 4, 2), (70, 80, $T1, 5, 9)"),
        (
            SYNC,
            "(11, 60, $P1, 0, 2, 4, 15, 4294967295, 2), (71, 79, $P1, 0, 2, 5, 4294967295, 4294967295, 1),
             (1, 5, $P1, 0, 2, 3, 15, 4294967295, 0), (90, 95, $P1, 0, 2, 6, 15, 4294967295, 0)",
        ),
    ]);
    assert_eq!((trace.devices.len(), trace.streams.len(), trace.threads.len()), (1, 1, 1));
    let calls = trace.calls.iter().map(|call| (trace.apis[call.api].kind, call.stream.is_some()));
    // Without a call, the first row is a wait from before the capture, and the last is a query.
    use CallKind::{DeviceSync, StreamQuery, StreamSync};
    let expected =
        [(StreamSync, true), (StreamSync, true), (DeviceSync, false), (StreamQuery, true)];
    assert_eq!(Vec::from_iter(calls), expected);
    assert!(trace.arguments[trace.calls[CallId::new(2)].arguments.unwrap()].context.is_some());
    assert_eq!(trace.quality.count(Counter::SyncWithoutCall), 1);
}

#[test]
fn waits_pair_with_records_by_sync_id_where_there_is_one() {
    let events = |records: &str, wait: &str| {
        let columns = "(globalPid, contextId, correlationId, streamId, eventId, eventSyncId)";
        let trace = read(&[
            (CALL, "(10, 11, $T1, 1, 3), (20, 21, $T1, 2, 3), (30, 31, $T1, 3, 4)"),
            (&format!("K_CUDA_EVENT{columns}"), records),
            (&format!("K_SYNCHRONIZATION{columns}"), wait),
        ]);
        let awaited = trace.calls[CallId::new(2)].event.unwrap();
        let is_awaited = |index| trace.calls[CallId::new(index)].event == Some(awaited);
        let unpaired = trace.quality.count(Counter::WaitWithoutRecord);
        ([0, 1].map(is_awaited), trace.events[awaited].pairing_is_recorded, unpaired)
    };
    let paired = "($P1, 1, 1, 13, 8, 1), ($P1, 1, 2, 13, 8, 2)";
    assert_eq!(events(paired, "($P1, 1, 3, 14, 8, 1)"), ([true, false], true, 0));
    assert_eq!(events(paired, "($P1, 1, 3, 14, 1, 0)"), ([false, false], false, 0));
    let wait = "($P1, 1, 3, 14, 8, NULL)";
    assert_eq!(
        events("($P1, 1, 1, 13, 8, NULL), ($P1, 1, 2, 13, 8, NULL)", wait),
        ([true, true], false, 0)
    );
    assert_eq!(events("($P2, 1, 1, 13, 8, NULL)", wait), ([false, false], false, 1));
}

#[test]
fn migrations_are_copies_in_no_stream_and_need_no_launch() {
    let trace = read(&[
        (KERNEL, "(50, 60, $P1, 0, 1, 13, 4)"),
        (CALL, "(10, 11, $T1, 4, 1)"),
        (
            "K_MEMCPY(start, end, globalPid, deviceId, contextId, streamId, correlationId, bytes, copyKind)",
            "(52, 55, $P1, 0, 0, 0, 0, 4096, 11)",
        ),
    ]);
    assert_eq!(trace.op_label(OpId::new(1)), "4 KiB HtoD migration");
    assert_eq!(trace.streams[trace.ops[OpId::new(1)].stream].kind, StreamKind::Migrations);
    assert_eq!((trace.contexts.len(), &trace.quality), (1, &Quality::default()));
}

#[test]
fn a_graph_level_trace_has_no_kernel_table() {
    let trace =
        read(&[("K_GRAPH_TRACE(start, end, globalPid, streamId, graphId)", "(5, 9, $P1, 13, 2)")]);
    assert_eq!(*trace.work(OpId::new(0)), Work::Graph { id: 2 });
}

#[test]
fn a_time_that_cupti_lost_is_the_sessions_start_negated() {
    let trace = read(&[
        (KERNEL, "(-1700000000000000000, 60, $P1, 0, 1, 7, 4)"),
        (CALL, "(10, 11, $T1, 4, 1)"),
    ]);
    assert_eq!(trace.ops[OpId::new(0)].interval(), Interval::new(10, 10));
    assert_eq!(trace.quality.count(Counter::ZeroTimes), 1);
}

#[test]
fn nvtx_names_are_inline_or_interned_and_ranges_may_stay_open() {
    let trace = read(&[
        (CALL, "(10, 99, $T1, 4, 1)"),
        (
            "NVTX_EVENTS(start, end, eventType, globalTid, text, textId)",
            "(1, NULL, 59, $T1, 'open', NULL), (2, 5, 60, $T1, NULL, 6), (3, NULL, 34, $T1, 'mark', NULL),
             (4, NULL, 39, $T1, 'loader', NULL), (4, NULL, 75, $T1, 'a domain', NULL)",
        ),
    ]);
    let ranges = trace.ranges.iter().map(|range| (&*trace.texts[range.name], range.end));
    assert_eq!(Vec::from_iter(ranges), [("open", 99), ("main", 5), ("mark", 3)]);
    assert_eq!(trace.threads[ThreadId::new(0)].name.as_deref(), Some("loader"));
}

#[test]
fn a_load_belongs_to_its_launch() {
    let overhead = "K_OVERHEAD(start, end, globalTid, correlationId, nameId)";
    let trace = read(&[(CALL, "(10, 99, $T1, 4, 1)"), (overhead, "(20, 80, $T1, 4, 10)")]);
    let Overhead { kind, call, .. } = trace.overheads[0];
    assert_eq!((kind, call), (OverheadKind::FunctionLoad, Some(CallId::new(0))));
}

#[test]
fn only_cuda_variables_leave_the_export() {
    let trace = read(&[
        (CALL, "(10, 99, $T1, 4, 1)"),
        (
            "META_DATA_CAPTURE(name, value)",
            r#"('PROCESS_0:ENVIRONMENT_VARIABLE', 'TOKEN="hunter2"'),
               ('PROCESS_0:ENVIRONMENT_VARIABLE', 'CUDA_MODULE_LOADING="EAGER"')"#,
        ),
    ]);
    let expected = vec![("CUDA_MODULE_LOADING".into(), "EAGER".into())];
    assert_eq!(trace.processes[ProcessId::new(0)].environment, Some(expected));
    assert!(!format!("{trace:?}").contains("hunter2"));
}

const OS_CALL: &str = "OSRT_API(start, end, globalTid, nameId, callchainId)";
const LOOK: &str = "COMPOSITE_EVENTS(id, start, globalTid, cpuCycles)";

/// Times, state, and functions from the innermost.
fn samples(trace: &Trace) -> Vec<String> {
    let describe = |sample: &Sample| {
        let frames = sample.stack.iter().flat_map(|&stack| &trace.stacks[stack].frames);
        let names = frames.filter_map(|frame| Some(format!(" {}", trace.texts[frame.function?])));
        format!("{}..{} {:?}{}", sample.start, sample.end, sample.state, String::from_iter(names))
    };
    trace.samples.iter().map(describe).collect()
}

#[test]
fn os_calls_give_states_for_the_threads_that_matter() {
    let trace = read(&[
        (CALL, "(10, 11, $T1, 9, 1)"),
        (
            OS_CALL,
            "(100, 200, $T1, 11, 1), (200, 300, $T1, 12, 2), (300, 400, $T1, 13, NULL), \
             (320, 330, $T1, 14, NULL), (400, 500, $T1, 14, 99), (600, 550, $T1, 11, 1), \
             (1, 900, $T1 - 1, 12, NULL), (1, 900, $T1 + 1, 11, 1), (1, 900, $T2, 11, 1)",
        ),
        (
            "OSRT_CALLCHAINS(id, stackDepth, symbol, module)",
            "(1, 1, 6, 7), (1, 0, 11, 17), (2, 0, 15, 16)",
        ),
    ]);
    let expected = [
        "1..900 Waiting pthread_cond_timedwait",
        "100..200 Sleeping nanosleep main",
        "200..300 Gil pthread_cond_timedwait take_gil",
        "300..400 Io pread64",
        "400..500 Running ioctl",
    ];
    assert_eq!(samples(&trace), expected);
    assert_eq!(trace.stack_site(trace.samples[1].stack.unwrap()).unwrap(), "main");
}

#[test]
fn cpu_samples_yield_to_what_is_known_exactly() {
    let trace = read(&[
        (CALL, "(10, 11, $T1, 9, 1)"),
        (
            LOOK,
            "(1, 100, $T1, 1), (2, 200, $T1, 1), (3, 300, $T1, 1), (4, 400, $T1, 1), \
             (5, 450, $T1, 0), (6, 1000, $T1, 1)",
        ),
        (
            "SAMPLING_CALLCHAINS(id, stackDepth, symbol, module, unresolved)",
            "(1, 0, 6, 7, 0), (2, 0, 6, 7, 0), (3, 0, 1, 17, 1), (3, 1, 1, 18, 1), (3, 2, 6, 7, 0), \
             (4, 0, 19, 16, 0), (6, 0, 6, 7, 0)",
        ),
        (OS_CALL, "(150, 170, $T1, 13, NULL)"),
        (
            "SCHED_EVENTS(start, globalTid, isSchedIn, threadState)",
            "(450, $T1, 0, 0), (900, $T1, 1, 0), (1050, $T1, 0, 1), (1500, $T1, 1, 0)",
        ),
        (
            "NVTX_EVENTS(start, end, eventType, globalTid, text)",
            "(500, 800, 59, $T1, 'Waiting for GIL'), (800, 950, 59, $T1, 'Holding GIL')",
        ),
    ]);
    let expected = [
        "100..150 Running main",
        "150..170 Io pread64",
        "170..300 Running main",
        "300..400 Tracing main",
        "400..450 Collecting gc_collect_main",
        "500..800 Gil",
        "1000..1050 Running main",
        "1050..1500 Starved",
    ];
    assert_eq!(samples(&trace), expected);
}

#[test]
fn a_damaged_host_table_loses_nothing_else() {
    let file = export(&[
        (CALL, "(10, 11, $T1, 9, 1)"),
        (OS_CALL, "(150, 170, $T1, 13, NULL)"),
        (LOOK, "(1, 100, $T1, 1)"),
    ]);
    let mut bytes = std::fs::read(&file).unwrap();
    let last_page = bytes.len() - 4096;
    bytes[last_page..].fill(0xff);
    std::fs::write(&file, bytes).unwrap();
    let trace = crate::formats::open(file.path()).unwrap().trace;
    assert_eq!((trace.calls.len(), samples(&trace)), (1, vec!["150..170 Io pread64".into()]));
    assert_eq!(Vec::from_iter(trace.quality.entries()), [(Counter::UnreadableHostTables, 1)]);
}

#[test]
fn the_sessions_start_is_the_traces_place_on_the_wall_clock() {
    let began = |rows| {
        let file = export(&[("TARGET_INFO_SESSION_START_TIME(utcEpochNs)", rows)]);
        crate::formats::open(file.path()).unwrap().began
    };
    assert_eq!(began("(1750000000000000000)"), Some(1_750_000_000 * SECOND));
    assert_eq!([began("(0)"), began("(NULL)")], [None, None]);
}

/// Each row is a range of thread 101 in NCCL's domain: its start, its length, its name and its JSON.
fn read_nccl(ranges: &[(i64, i64, &str, String)]) -> Trace {
    let row = |(start, length, name, json): &(i64, i64, &str, String)| {
        format!(", ({start}, {}, 60, $T1, 1, '{name}', '{json}')", start + length)
    };
    let rows =
        format!("(1, NULL, 75, $T1, 1, 'NCCL', NULL){}", String::from_iter(ranges.iter().map(row)));
    read(&[
        ("NVTX_PAYLOAD_SCHEMAS(domainId)", "(1)"),
        ("NVTX_EVENTS(start, end, eventType, globalTid, domainId, text, jsonText)", &rows),
    ])
}

/// Each is `function communicator #sequence member/size >peer bytes`.
fn exchanges(trace: &Trace) -> Vec<String> {
    let told = |it: &Exchange| {
        let [member, size, peer] = [it.member, it.size, it.peer].map(|it| it.map(u64::from));
        let [id, sequence, member, size, peer, bytes] =
            [it.communicator, it.sequence, member, size, peer, it.bytes]
                .map(|it| it.map_or("?".into(), |it| it.to_string()));
        format!("{} {id} #{sequence} {member}/{size} >{peer} {bytes}", it.function)
    };
    trace.exchanges.iter().map(told).collect()
}

#[test]
fn a_split_has_its_parents_size_and_a_signal_is_no_collective() {
    let of = |id: u64, rest: &str| format!(r#"{{"NCCL communicator ID":{id},{rest}}}"#);
    let (place, bytes) = (r#""No. of ranks":4,"Rank":3"#, r#""Message size [bytes]":8"#);
    let split = format!(r#""Parent NCCL communicator ID":7,{place},"Color":1,"Key":-3"#);
    let trace = read_nccl(&[
        (10, 1, "ncclCommInitRankConfig", of(7, place)),
        (20, 1, "ncclCommSplit", of(8, &split)),
        (25, 1, "ncclCommSplit", String::new()),
        (30, 1, "ncclPutSignal", of(7, &format!(r#"{bytes},"Peer rank":0"#))),
        (40, 1, "ncclAllReduce", of(7, bytes)),
        (50, 1, "ncclSend", of(8, &format!(r#"{bytes},"Peer rank":1"#))),
        (60, 1, "ncclAllGather", of(9, bytes)),
    ]);
    assert_eq!(
        exchanges(&trace),
        ["ncclAllReduce 7 #0 3/4 >? 8", "ncclSend 8 #0 ?/? >1 8", "ncclAllGather 9 #0 ?/? >? 8"]
    );
    let child = trace.memberships[1];
    assert_eq!((trace.origin.rank, child.parent, child.key), (Some(3), Some(7), Some(-3)));
}

#[test]
fn the_nccl_plugins_calls_count_once_with_or_without_their_json() {
    let [world, pair] = [(7, 4, 2), (8, 2, 0)]
        .map(|(id, size, rank)| format!(r#"{{"Hash":{id},"NumRanks":{size},"Rank":{rank}}}"#));
    let of = |fields: &str, communicator: &str| {
        format!(r#"[{{{fields},"Count":16,"Datatype":21}},{communicator}]"#)
    };
    let mut ranges = [
        (10, 0, "NCCL plugin init", world.clone()),
        (11, 0, "NCCL plugin init", pair.clone()),
        (20, 9, "API Group", world.clone()),
        (21, 1, "AllReduce", of(r#""ApiGroupId":1,"ApiId":7,"Root":0"#, &world)),
        (23, 6, "GroupLaunch", world.clone()),
        (24, 1, "AllReduce", of(r#""GroupId":1,"ApiId":7,"Rank":2,"Root":0"#, &world)),
        (30, 9, "API Group", pair.clone()),
        (31, 1, "Send", of(r#""ApiGroupId":2,"ApiId":8"#, &pair)),
        (33, 6, "GroupLaunch", pair.clone()),
        (44, 1, "Send", of(r#""GroupId":2,"ApiId":8,"Rank":0,"Peer":1"#, &pair)),
    ];
    let trace = read_nccl(&ranges);
    assert_eq!(exchanges(&trace), ["ncclAllReduce 7 #0 2/4 >? 32", "ncclSend 8 #0 0/2 >1 32"]);
    assert_eq!(trace.origin.rank, Some(2));

    ranges.iter_mut().for_each(|range| range.3.clear());
    assert_eq!(
        exchanges(&read_nccl(&ranges)),
        ["ncclAllReduce ? #? ?/? >? ?", "ncclSend ? #? ?/? >? ?"]
    );
}
