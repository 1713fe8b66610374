//! `diff` on real recordings.

use std::path::Path;

use serde_json::{Value, json as value};

use crate::{gunzip, json, nsys, pair, refusal, text, unwrapped};

fn diff(a: &str, b: &str) -> Value {
    json(&["diff", a, b, "--range", "work"])
}

/// A copy of a recording, changed by SQL.
fn edited(folder: &Path, name: &str, sql: &str) -> String {
    let path = folder.join("edited.sqlite");
    std::fs::write(&path, gunzip(nsys(name))).unwrap();
    rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    path.to_str().unwrap().into()
}

fn on_each(tables: &[&str], statement: &str) -> String {
    tables.iter().map(|table| statement.replace("@", table) + ";").collect()
}

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const WAITS: &str = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION";

#[test]
fn the_cause_that_a_fix_removed_is_blamed_in_both_directions() {
    for (fixed, bad, cause) in [
        ("pipeline.fixed", "pipeline.bad", "pageable-copy"),
        ("pipeline.fixed", "pipeline.one_stream", "one-stream"),
        ("legacy_stream.fixed", "legacy_stream.bad", "legacy-stream"),
        ("readback_loop.fixed", "readback_loop.bad", "small-readback"),
    ] {
        for (a, b, change) in [(fixed, bad, "slower"), (bad, fixed, "faster")] {
            let diff = diff(&nsys(a), &nsys(b));
            assert_eq!([&diff["change"], &diff["causes"]], [&value!(change), &value!([cause])]);
        }
        let whole = text(&["diff", &nsys(fixed), &nsys(bad)]);
        assert!(unwrapped(whole.split("\n\n").next().unwrap()).contains(cause), "{whole}");
    }
}

#[test]
fn a_trace_against_itself_shows_no_change_even_with_other_stream_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let tables = [KERNELS, COPIES, "TARGET_INFO_CUDA_STREAM"];
    let sql =
        on_each(&tables, "UPDATE @ SET streamId = 99 - streamId WHERE streamId BETWEEN 13 AND 15");
    for other in [nsys("pipeline.fixed"), edited(folder.path(), "pipeline.fixed", &sql)] {
        let diff = diff(&nsys("pipeline.fixed"), &other);
        assert_eq!(diff["verdict"], "No change: both take 11.6 ms.");
        let rows = ["work", "cause_changes"].iter().flat_map(|key| diff[key].as_array().unwrap());
        assert!(rows.clone().count() > 3 && rows.clone().all(|row| row["change_ns"] == 0));
    }
}

#[test]
fn another_profiler_is_not_taken_for_another_cause() {
    for name in
        ["tiny_kernels.bad", "pipeline.bad", "readback.bad_queues", "lazy_loading.bad", "train.bad"]
    {
        let [a, b] = ["nsys", "cuwhy"].map(|by| pair(by, name));
        let diff = diff(&a, &b);
        let changed = diff["cause_changes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["within_noise"] == false);
        let mut named =
            diff["causes"].as_array().unwrap().iter().chain(changed.map(|it| &it["cause"]));
        assert!(named.all(|cause| cause == "profiler"), "{name}: {}", diff["verdict"]);
    }
    let across = diff(&nsys("pipeline.fixed"), "fixtures/pairs/cuwhy/pipeline.bad.sqlite.gz");
    assert_eq!(across["causes"], value!(["pageable-copy"]));
}

#[test]
fn slower_kernels_are_not_blamed_on_the_cause_that_serializes_them() {
    let folder = tempfile::tempdir().unwrap();
    let sql = on_each(
        &[KERNELS, COPIES, CALLS, WAITS, "NVTX_EVENTS"],
        "UPDATE @ SET start = 2 * start, end = 2 * end",
    ) + "UPDATE TARGET_INFO_GPU SET name = 'Slow GPU'";
    let diff = diff(&nsys("readback_loop.bad"), &edited(folder.path(), "readback_loop.bad", &sql));
    let expected =
        "because B's kernels run longer, chiefly stage1; GPU differs (NVIDIA H200 → Slow GPU).";
    assert!(diff["verdict"].as_str().unwrap().ends_with(expected), "{}", diff["verdict"]);
}

#[test]
fn runs_of_different_lengths_are_compared_per_iteration() {
    let folder = tempfile::tempdir().unwrap();
    let half = format!(
        "UPDATE NVTX_EVENTS SET end = (SELECT start FROM {KERNELS} WHERE start > NVTX_EVENTS.start ORDER BY start LIMIT 1 OFFSET 100)"
    );
    let diff = diff(&nsys("readback_loop.bad"), &edited(folder.path(), "readback_loop.bad", &half));
    // A step goes once round four streams, as in the report.
    assert_eq!([&diff["a"]["iterations"], &diff["b"]["iterations"]], [50, 25]);
    assert_eq!(diff["change"], "none");
}

#[test]
fn runs_with_a_loop_are_compared_per_step_without_their_start_up() {
    let [fixed, bad] = ["fixed", "bad"].map(|form| pair("cuwhy", &format!("loss_item.{form}")));
    let (steps, timed) = (json(&["diff", &fixed, &bad]), diff(&fixed, &bad));
    for side in ["a", "b"] {
        assert_eq!([&steps[side]["steps"], &steps[side]["iterations"]], [20, 20]);
        let [step, all] = [&steps, &timed].map(|it| it[side]["span_ns"].as_f64().unwrap());
        assert!((20.0 * step / all - 1.0).abs() < 0.02, "{step} of {all}");
        assert!(steps[side]["start_up_ns"].as_f64().unwrap() > step);
    }
    assert_eq!(steps["causes"], value!(["small-readback"]));

    let whole = json(&["diff", &fixed, &bad, "--whole"]);
    assert_eq!(whole["b"]["span_ns"], json(&["report", &bad])["span_ns"]);
    assert!(whole["b"]["steps"].is_null() && whole["b"]["start_up_ns"].is_null());
}

#[test]
fn a_graph_of_a_hundred_kernels_is_not_compared_with_one_of_them() {
    let diff = json(&["diff", &nsys("tiny_kernels.bad"), &nsys("tiny_kernels.fixed")]);
    assert!(diff["a"]["steps"].is_null());
    assert_eq!(diff["change"], "faster");
}

#[test]
fn a_trace_without_gpu_records_is_refused() {
    assert!(
        refusal(&["diff", &nsys("pipeline.fixed"), &nsys("crash.kill")]).contains("cannot compare")
    );
}

#[test]
fn start_up_is_not_shared_out_among_the_steps_of_a_shorter_run() {
    let (folder, long) = (tempfile::tempdir().unwrap(), "fixtures/apps/one_worker.bad.sqlite.gz");
    let steps = &json(&["report", long])["steps"];
    let middle = steps["from_ns"].as_i64().unwrap().midpoint(steps["to_ns"].as_i64().unwrap());
    let short = folder.path().join("short.sqlite");
    std::fs::write(&short, gunzip(long)).unwrap();
    let cut = format!(
        "DELETE FROM raw_ops WHERE start > {middle}; DELETE FROM raw_calls WHERE start > {middle};
         DELETE FROM raw_overheads WHERE start > {middle}"
    );
    rusqlite::Connection::open(&short).unwrap().execute_batch(&cut).unwrap();
    let said = text(&["check", short.to_str().unwrap(), "--baseline", long, "--tolerance", "15%"]);
    assert!(said.contains("per step"), "{said}");
}

#[test]
fn other_programs_of_one_framework_are_no_baseline() {
    let runs = ["fixtures/field/accumulate.sqlite.gz", "fixtures/apps/one_worker.bad.sqlite.gz"];
    let said = crate::cuwhy(&["check", runs[0], "--baseline", runs[1]]).expect_status(2).stdout;
    assert!(unwrapped(&said).contains("share no source file"), "{said}");
}
