//! What ends up in the trace.

use super::{Lab, assert_says};

#[test]
fn every_kind_of_operation_is_recorded_in_every_record_layout() {
    for version in ["11.8", "13.0", "13.5"] {
        let lab = Lab::new();
        let line =
            format!("STANDIN_CUPTI={version} cuwhy run -o t.sqlite -- program start everything");
        assert_says(&lab.sh(&line).expect_status(0).stderr, "Stand-in GPU");
        let ops = lab.rows(
            "SELECT o.kind, o.direction, o.bytes, o.block_y, o.graph_node, o.channel, o.device,
                    s.kind, c.name
             FROM ops o JOIN streams s USING (stream_id) LEFT JOIN calls c USING (call)
             ORDER BY o.is_migration IS 1, o.op",
        );
        assert_eq!(
            ops,
            [
                "kernel|||2||3|0|blocking|cuLaunchKernel",
                "memset||4096|||3|0|legacy|cudaMemset",
                "copy|DtoH|4|||3|0|non-blocking|cudaMemcpyAsync",
                "copy|DtoH|300|||3|0|blocking|cuMemcpy2DAsync",
                "copy|PtoP|2048|||3|0|blocking|cuMemcpyPeerAsync",
                "kernel|||2|1|3|0|blocking|cuGraphLaunch",
                "kernel|||2|2|3|0|blocking|cuGraphLaunch",
                "kernel|||2||3|1|legacy|cuLaunchKernel",
                "copy|HtoD|65536||||0|migrations|",
            ],
            "{version}"
        );
        let loads = "SELECT c.name FROM overheads o JOIN calls c USING (call) WHERE o.kind = 'function-load'";
        assert_eq!(lab.rows(loads), ["cuKernelGetFunction"], "{version}");
        assert_eq!(lab.count("quality"), 0);
    }
}

#[test]
fn calls_have_their_streams_events_statuses_and_captures() {
    let lab = Lab::new();
    lab.run("", "range start everything").expect_status(0);
    let calls = |filter: &str| {
        lab.rows(&format!(
            "SELECT name, stream, event_id, status FROM calls WHERE {filter} ORDER BY call"
        ))
    };
    assert_eq!(calls("event_id = 1"), ["cuEventRecord|13|1|", "cuStreamWaitEvent|14|1|"]);
    assert_eq!(calls("name GLOB '*StreamSync*'"), ["cudaStreamSynchronize|14||"]);
    assert_eq!(
        calls("name GLOB '*Value*' OR name GLOB '*HostFunc'"),
        ["cuStreamWaitValue32|14||", "cuLaunchHostFunc|14||"]
    );
    assert_eq!(calls("status"), ["cudaSetDevice|||101"]);
    assert_eq!(
        calls("is_captured AND name GLOB '*Launch*'"),
        ["cuLaunchKernel|13||", "cuLaunchKernel|14||"]
    );
    assert_eq!(calls("is_nested OR is_open OR name = 'cudaGetLastError'"), [""; 0]);
    assert_eq!(lab.rows("SELECT name FROM ranges ORDER BY start_ns"), ["early", "work"]);
    assert_eq!(lab.rows("SELECT DISTINCT full_name FROM ops WHERE op = 1"), ["stage1(long)"]);
}

#[test]
fn calls_of_later_releases_and_between_gpus_have_their_arguments() {
    let lab = Lab::new();
    lab.run("", "start rare-calls").expect_status(0);
    let calls = lab.rows(
        "SELECT c.name, c.stream, c.bytes, a.direction, a.host_memory, c.is_captured,
                (SELECT number FROM raw_contexts WHERE id = a.context),
                (SELECT number FROM raw_contexts WHERE id = a.to_context)
         FROM calls c JOIN raw_calls r ON r.id = c.call JOIN raw_arguments a ON a.id = r.arguments
         WHERE c.call >= (SELECT call FROM calls WHERE name = 'cuMemcpyPeer') ORDER BY c.call",
    );
    assert_eq!(
        calls,
        [
            "cuMemcpyPeer|7|8|DtoD||0|1|2",
            "cuMemcpyWithAttributesAsync|13|16|HtoD|pinned|0|1|",
            "cuMemcpy3DWithAttributesAsync|13|24|DtoH|pageable|0|1|",
            "cuLaunchHostFunc|13||||0|1|",
            "cuWaitExternalSemaphoresAsync|13||||0|1|",
            "cuLaunchKernel|13||||0|1|",
            "cuStreamBeginRecaptureToGraph|13||||0|1|",
            "cuLaunchKernel|13||||1|1|",
            "cuStreamEndCapture|13||||0|1|",
            "cudaExecutionCtxSynchronize|||||0|2|",
            "cudaDeviceSynchronize|||||0|1|",
        ]
    );
    assert_eq!(lab.count("quality"), 0);
}

#[test]
fn ranges_with_payloads_nest_with_plain_ones() {
    let lab = Lab::new();
    lab.run("", "start payloads kernels=4").expect_status(0);
    let inside = "SELECT r.name, count(*) FROM ranges r
                  JOIN ops o ON o.start_ns BETWEEN r.start_ns AND r.end_ns GROUP BY 1";
    assert_eq!(lab.rows(inside), ["inner|1", "middle|1", "outer|3"]);
}

#[test]
fn each_thread_has_its_own_default_stream() {
    let lab = Lab::new();
    lab.run("", "start threads=40").expect_status(0);
    assert_eq!(lab.count("streams WHERE kind = 'blocking'"), 40);
    assert_eq!(lab.count("ops o JOIN calls c USING (call) WHERE o.stream_id = c.stream_id"), 400);
    assert_eq!(lab.count("(SELECT DISTINCT tid, stream FROM calls WHERE stream)"), 40);
}

#[test]
fn a_handle_that_is_used_again_is_a_new_stream() {
    let lab = Lab::new();
    lab.run("", "start short-lived-stream=0 short-lived-stream=1").expect_status(0);
    // Beyond the first 64 and the samples, only a launch that the scheduler made late has a stack.
    let launches = "
        WITH launches AS (
            SELECT c.stream, s.kind, c.stack, row_number() OVER own - 1 AS earlier,
                   c.start_ns - lag(c.end_ns) OVER own AS pause_ns
            FROM calls c JOIN ops USING (call, stream_id) JOIN streams s USING (stream_id)
            WINDOW own AS (PARTITION BY c.stream ORDER BY call))
        SELECT stream, kind, count(*),
               count(stack) FILTER (WHERE earlier < 64 OR earlier % 61 = 0 OR pause_ns <= 50000)
        FROM launches GROUP BY 1";
    assert_eq!(lab.rows(launches), ["13|blocking|200|66", "14|non-blocking|200|66"]);
}

#[test]
fn a_launch_keeps_its_own_outcome_after_many_like_it() {
    let lab = Lab::new();
    let steps = "start launches=70 failed-launch=701 loading-launch kernels=5 context=2 kernels=70";
    lab.run("", steps).expect_status(0);
    let launches = "SELECT status, count(*) FROM calls WHERE name = 'cuLaunchKernel' GROUP BY 1";
    assert_eq!(lab.rows(launches), ["|146", "701|1"]);
    let fault = &lab.report("t.sqlite")["faults"][0];
    assert!(fault["summary"].as_str().unwrap().ends_with("for kernel stage1"), "{fault}");
    assert!(fault["where"].is_string(), "{fault}");
    assert_eq!(lab.rows("SELECT name FROM calls WHERE is_nested"), ["cuKernelGetFunction"]);
    assert_eq!(lab.count("calls WHERE is_open"), 0);
    let by_device = "SELECT o.device, count(*) FROM ops o JOIN calls c USING (call, stream_id)
                     WHERE c.start_ns <= o.start_ns AND o.start_ns < c.end_ns GROUP BY 1";
    assert_eq!(lab.rows(by_device), ["0|75", "1|70"]);
}

#[test]
fn a_launch_after_a_pause_or_a_wait_has_a_stack_of_its_own() {
    for between in ["sleep=2", "wait=0"] {
        let lab = Lab::new();
        lab.run("", &format!("start launches=70 {between} launches=1")).expect_status(0);
        let last = "SELECT stack IS NOT NULL FROM calls WHERE name = 'cuLaunchKernel'
                    ORDER BY call DESC LIMIT 1";
        assert_eq!(lab.rows(last), ["1"], "{between}");
    }
}

/// The number of the stand-in program's line that has this comment.
fn line_of(mark: &str) -> String {
    let source = include_str!("../../standin/program.rs");
    (1 + source.lines().position(|line| line.contains(mark)).unwrap()).to_string()
}

#[test]
fn a_wait_keeps_its_name_and_its_line_once_the_runtimes_callback_is_off() {
    let lab = Lab::new();
    lab.run("", "start frequent-waits").expect_status(0);
    let waits = lab.rows(
        "SELECT name, line, status, count(*) > 256 FROM calls JOIN frames USING (stack)
         WHERE function GLOB '*frequent_waits' GROUP BY 1, 2, 3 ORDER BY min(call)",
    );
    assert_eq!(
        waits,
        [
            format!("cudaDeviceSynchronize|{}||1", line_of("// usual wait")),
            format!("cudaDeviceSynchronize|{}||0", line_of("// rare wait")),
            format!("cuCtxSynchronize|{}||0", line_of("// driver's wait")),
            format!("cudaDeviceSynchronize|{}|700|0", line_of("// failed wait")),
        ]
    );
    assert_eq!(lab.count("calls WHERE is_open OR is_nested OR stack IS NULL"), 0);
}

#[test]
fn no_wait_is_lost_or_left_open_as_the_runtimes_callback_goes_off() {
    let lab = Lab::new();
    lab.run("", "start waiting-threads=4").expect_status(0);
    let waits = "SELECT name, is_open, count(*) FROM calls WHERE name GLOB '*Sync*' GROUP BY 1, 2";
    assert_eq!(lab.rows(waits), ["cudaDeviceSynchronize|0|8000"]);
}

#[test]
fn a_frequent_copy_that_never_returns_has_its_name_arguments_and_stack() {
    let lab = Lab::new();
    lab.run("--hang-after 1 --kill-on-hang", "start frequent-copies-then-stuck").expect_status(124);
    let open = "SELECT name, stream, bytes, stack IS NOT NULL FROM calls WHERE is_open";
    assert_eq!(lab.rows(open), ["cudaMemcpyAsync|13|4|1"]);
}

#[test]
fn two_lines_of_one_function_never_share_a_stack() {
    let lab = Lab::new();
    lab.run("", "start two-sites").expect_status(0);
    let lines = ["// first site", "// second site"].map(line_of);
    let seen = lab.rows(
        "SELECT line FROM calls JOIN frames USING (stack)
         WHERE name = 'cudaMemset' AND function GLOB '*two_sites*' ORDER BY call",
    );
    assert_eq!(seen, Vec::from_iter(lines.iter().cycle().take(1000).cloned()));
}

#[test]
fn only_the_variables_that_steer_cuda_are_kept() {
    let lab = Lab::new();
    let variables = "CUDA_MODULE_LOADING=EAGER CUDA_HOME=/opt/x CUDA_API_TOKEN=s SECRET=s";
    lab.sh(&format!("{variables} cuwhy run -o t.sqlite -- program start kernels=1"))
        .expect_status(0);
    assert_eq!(lab.rows("SELECT name, value FROM environment"), ["CUDA_MODULE_LOADING|EAGER"]);
}

#[test]
fn the_spool_and_the_file_give_the_same_report() {
    let lab = Lab::new();
    lab.run("--spool kept", "start everything poll=20 threads=2").expect_status(0);
    // A spool has no digests of the sources, so it shows them only from a folder that is named.
    let report = |trace| {
        let report = lab.report(&format!("{trace} --source {}", env!("CARGO_MANIFEST_DIR")));
        report.to_string().replace(&format!("\"{trace}\""), "")
    };
    assert_eq!(report("kept"), report("t.sqlite"));
}

#[test]
fn the_variables_of_env_or_a_preload_need_no_supervisor() {
    let lab = Lab::new();
    let kernels = |spool: &str| lab.report(spool)["devices"][0]["kernels"].clone();
    let line = r#"eval "$(cuwhy env --spool "it's here")"; cd /; program start kernels=3; program start kernels=4"#;
    assert_eq!(lab.sh(line).expect_status(0).stderr, "");
    assert_eq!(kernels(r#""it's here""#), 7);
    lab.sh(
        "cuwhy env; LD_PRELOAD=$PWD/cuwhy.spool/libcuwhy-inject.so program range start kernels=5",
    )
    .expect_status(0);
    assert_eq!(kernels("cuwhy.spool"), 5);
}

#[test]
fn the_program_chooses_what_is_recorded() {
    let steps = "start kernels=100 profiler-start kernels=3 profiler-stop kernels=100 \
                 profiler-start kernels=4 profiler-stop kernels=100";
    for flags in ["", "--wait-for-start"] {
        let lab = Lab::new();
        assert_says(&lab.run(flags, steps).expect_status(0).stderr, "cudaProfilerStart");
        assert_eq!(
            [lab.count("ops"), lab.count("calls WHERE stream"), lab.count("blind")],
            [7, 7, 1]
        );
    }
}

#[test]
fn the_clock_chooses_what_is_recorded() {
    let lab = Lab::new();
    lab.run("--delay 3600", "start kernels=5").expect_status(0);
    assert_eq!((lab.count("ops"), lab.count("calls")), (0, 0));
    let outcome = lab.run(
        "--delay 1.5 --duration 2",
        "start kernels=100 sleep=2000 kernels=3 sleep=2000 kernels=100",
    );
    assert_says(&outcome.expect_status(0).stderr, "Only a part of the run");
    assert_eq!(lab.count("ops"), 3);
}

#[test]
fn memory_does_not_grow_with_the_run_nor_disk_with_hangs_only() {
    let lab = Lab::new();
    let measure = |flags: &str, kernels: u32| {
        let line = format!(
            r#"rm -rf s; eval "$(cuwhy env --spool s {flags})"
            program start kernels={kernels} sleep=250 memory; cat s/*.records | wc -c"#
        );
        let numbers = lab.sh(&line).expect_status(0).stdout;
        Vec::from_iter(numbers.split_whitespace().map(|number| number.parse::<u64>().unwrap()))
    };
    let [_, disk] = measure("--hangs-only", 50_000)[..] else { panic!() };
    assert_eq!(measure("--hangs-only", 200_000)[1], disk);
    let [memory_kib, disk] = measure("", 500_000)[..] else { panic!() };
    assert!(disk > 40 << 20 && memory_kib < 32 << 10, "{memory_kib} KiB for {disk} bytes");
}
