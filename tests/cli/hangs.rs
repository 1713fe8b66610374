//! Real hangs, their cures and their look-alikes, as fixtures/hangs/cases.tsv lists them.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::{gunzip, json, refusal, text, unwrapped};

fn recording(name: &str) -> String {
    format!("fixtures/hangs/{name}.sqlite.gz")
}

fn report(name: &str) -> String {
    unwrapped(&text(&["report", &recording(name)]))
}

fn unpacked(spool: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let packed = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/spools").join(spool);
    for path in packed.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let target = folder.path().join(path.file_name().unwrap());
        if path.extension().is_some_and(|extension| extension == "gz") {
            fs::write(target.with_extension(""), gunzip(&path)).unwrap();
        } else {
            fs::copy(&path, target).unwrap();
        }
    }
    folder
}

fn joined(list: &Value, field: impl Fn(&Value) -> &Value) -> String {
    let items = list.as_array().expect("a list").iter();
    Vec::from_iter(items.map(|item| field(item).as_str().expect("a text"))).join(",")
}

#[test]
fn each_recording_gets_its_verdict_causes_and_open_calls() {
    let mut wrong = Vec::new();
    for row in include_str!("../../fixtures/hangs/cases.tsv").lines().skip(1) {
        let [name, _, expected @ ..] = &Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let found = match &json(&["report", &recording(name)])["hang"] {
            Value::Null => vec![],
            hang => vec![
                hang["verdict"].as_str().unwrap().to_owned(),
                joined(&hang["causes"], |cause| cause),
                joined(&hang["open_calls"], |call| &call["name"]),
            ],
        };
        if found != expected {
            wrong.push(format!("{name}: {found:?} is not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_callback_behind_a_long_graph_is_not_blamed() {
    let hang = &json(&["report", "fixtures/libraries/jax_graph.sqlite.gz"])["hang"];
    assert_eq!(hang["verdict"], "running");
    assert_eq!(joined(&hang["causes"], |cause| cause), "module-load");
}

#[test]
fn stuck_threads_come_with_their_arguments_and_lines() {
    let report = json(&["report", &recording("pageable_copy")]);
    let calls = &report["hang"]["open_calls"];
    assert_ne!(calls[0]["thread"].as_u64().unwrap(), calls[1]["thread"].as_u64().unwrap());
    for call in [&calls[0], &calls[1]] {
        assert_eq!(call["where"], "scenarios.cu:232");
        assert_eq!(call["arguments"]["host_memory"], "pageable");
        assert!(call["waited_ns"].as_i64().unwrap() > 1_000_000_000);
    }
}

#[test]
fn eager_loading_is_not_advised_where_it_is_set() {
    assert!(report("lazy_loading").contains("Fix: Set CUDA_MODULE_LOADING=EAGER"));
    assert!(report("cublas_eager").contains("CUDA_MODULE_LOADING=EAGER is set already"));
}

#[test]
fn a_running_kernel_is_named_and_no_deadlock_is_claimed() {
    for (name, kernel) in
        [("long_kernel", "stage1"), ("cold_streams", "stage1"), ("polled_kernel", "spin")]
    {
        let report = report(name);
        assert!(report.contains(&format!("Kernel {kernel} is still running")), "{report}");
        assert!(report.contains("nothing here shows a deadlock"), "{report}");
    }
}

#[test]
fn a_python_hang_names_its_lines_and_its_range() {
    let report = report("pytorch_long_kernel");
    for part in ["cudaStreamSynchronize (long_kernel.py:9)", "(long_kernel.py:8)", "range evaluate"]
    {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_launch_without_a_stack_borrows_one_and_says_so() {
    let report = report("queue_full");
    assert!(
        report.contains("queue_full at hangs.cu:") && report.contains("earlier launch"),
        "{report}"
    );
}

#[test]
fn misuse_and_errors_are_reported_with_or_without_a_hang() {
    let faults =
        |name| joined(&json(&["report", &recording(name)])["faults"], |fault| &fault["kind"]);
    assert_eq!(faults("wrong_context"), "foreign_pointer,foreign_stream");
    assert_eq!(faults("poll_after_error"), "first_error");
    assert_eq!([faults("wrong_context.fixed"), faults("train"), faults("polled_kernel")], [""; 3]);
}

#[test]
fn a_spool_alone_gives_the_same_causes() {
    for (spool, cause) in [
        ("hang_lazy_loading", "module-load"),
        ("hang_lazy_loading.hangs_only", "module-load"),
        ("hang_cublas.lazy", "module-load"),
        ("hang_cublas.eager", "module-load"),
        ("hang_pageable_copy", "pageable-copy"),
    ] {
        let report = json(&["report", unpacked(spool).path().to_str().unwrap()]);
        assert_eq!(joined(&report["hang"]["causes"], |cause| cause), cause, "{spool}");
    }
}

#[test]
fn a_hung_runs_text_blames_nothing_else() {
    assert!(!report("pageable_copy").contains("unexplained"));
}

#[test]
fn findings_point_at_the_users_lines() {
    let in_work = |name| unwrapped(&text(&["report", "--range", "work", &recording(name)]));
    assert!(in_work("legacy_stream").contains("legacy-stream scenarios.cu:17 cudaMemset"));
    let train = in_work("train");
    assert!(train.contains("pageable-copy train.py:27"), "{train}");
    assert!(train.contains("small-readback train.py:32"), "{train}");
}

#[test]
fn a_final_stall_is_not_blamed_on_the_call_that_happens_to_be_open() {
    let (hung, cured) = (recording("cublas_lazy"), recording("cublas_lazy.fixed"));
    let report = json(&["report", &hung]);
    let stalled_ns = report["hang"]["stalled_ns"].as_i64().unwrap();
    assert!(report["span_ns"].as_i64().unwrap() < stalled_ns / 10, "{}", report["span_ns"]);
    let gaps = unwrapped(&text(&["gaps", &hung]));
    let note = format!("The final stall of {:.2} s is not part", stalled_ns as f64 / 1e9);
    assert!(gaps.contains(&note), "{gaps}");

    for (runs, side, change) in [([&cured, &hung], "B", "slower"), ([&hung, &cured], "A", "faster")]
    {
        let diff = json(&["diff", runs[0], runs[1]]);
        assert!(diff["verdict"].as_str().unwrap().starts_with(&format!("{side} hung after")));
        assert_eq!(diff["change"], change);
        assert_eq!(diff["reasons"], serde_json::json!([]));
    }
}

#[test]
fn a_gzipped_spool_is_not_taken_for_an_empty_one() {
    assert!(refusal(&["report", "fixtures/spools/hang_lazy_loading"]).contains("gunzip"));
}

/// An embedding at crash.py:13 gets an index out of range; one run first handles a failed allocation.
#[test]
fn a_crash_leads_with_its_suspects_and_gets_no_tuning_advice() {
    for name in ["bad_index", "probe_then_bad_index"] {
        let path = format!("fixtures/field/{name}.sqlite.gz");
        let report = crate::text(&["report", &path]);
        let opening = Vec::from_iter(report.lines().take(10)).join(" ");
        assert!(opening.contains("error 710") && opening.contains("crash.py:13"), "{report}");
        crate::cuwhy(&["check", &path, "--max-idle", "100%"]).expect_status(2);
        assert!(!report.contains("gain") && report.contains("CUDA_LAUNCH_BLOCKING=1"), "{report}");
        assert_eq!(crate::json(&["report", &path])["crash"]["suspects"][0]["where"], "crash.py:13");
    }
}
