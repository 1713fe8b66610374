//! `cuwhy try`, on the stand-in device.

mod wrapped;

use serde_json::Value;

use super::{Lab, assert_says};
use crate::Outcome;

const SOURCE: &str = include_str!("../../standin/solver.rs");

fn site(program: &str) -> String {
    let is_marked = |line: &str| {
        line.split_once("; // ").is_some_and(|it| it.1.split(' ').any(|it| it == program))
    };
    format!("solver.rs:{}", SOURCE.lines().position(is_marked).unwrap() + 1)
}

fn run(lab: &Lab, flags: &str, program: &str) -> Outcome {
    lab.sh(&format!(
        "LD_LIBRARY_PATH=$STANDINS/device:$STANDINS cuwhy try --runs 3 {flags} -- solver {program}"
    ))
}

fn first_trial(lab: &Lab, flags: &str, program: &str) -> Value {
    let outcome = run(lab, &format!("--yes --json {flags}"), program).expect_status(0);
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["trials"][0].take()
}

fn with_fix(cause: &str, program: &str) -> Value {
    first_trial(&Lab::new(), &format!("--fix {cause}@{}", site(program)), program)
}

#[test]
fn the_leading_finding_is_tried_at_its_line() {
    let lab = Lab::new();
    let trial = first_trial(&lab, "", "collects");
    assert_eq!(trial["causes"][0], "small-readback", "{trial}");
    assert_eq!(
        (&trial["site"], &trial["results"]),
        (&site("collects").into(), &"same".into()),
        "{trial}"
    );
    let time = |name: &str| trial[name].as_i64().unwrap();
    assert!(
        time("measured_ns") < time("before_ns") && time("predicted_ns") < time("before_ns"),
        "{trial}"
    );
    assert_eq!(lab.files(), ["total"]);
}

#[test]
fn a_line_of_python_is_found_through_dlsym() {
    const PROGRAM: &str = "\
from ctypes import CDLL, byref, c_size_t as P
cuda = CDLL('libcuda.so.1'); cuda.cuInit()
def new(make, size): made = P(); make(byref(made), P(size)); return made
streams, word = [new(cuda.cuStreamCreate, 0) for _ in range(4)], new(cuda.cuMemAlloc_v2, 8)
for stream in streams * 6:
    cuda.cuLaunchKernel(P(1), 4000, 1, 1, 1, 1, 1, 0, stream, (P * 2)(word, word), None)
    cuda.cuStreamSynchronize(stream)
";
    let (lab, python) = (Lab::new(), &crate::python_frames::pythons()[0]);
    std::fs::write(lab.path("loop.py"), PROGRAM).unwrap();
    let line = format!(
        "LD_LIBRARY_PATH=$STANDINS/device:$STANDINS cuwhy try -y --runs 2 -- {python} loop.py"
    );
    let said = lab.sh(&line).expect_status(0).stdout;
    assert_says(&said, "explicit-sync at loop.py:7 predicted");
    assert_says(&said, "same results");
}

#[test]
fn each_change_keeps_the_results_of_a_program_that_allows_it() {
    for (cause, program) in [
        ("small-readback", "unpinned"),
        ("alloc-free", "frees"),
        ("legacy-stream", "legacy"),
        ("pageable-copy", "pageable"),
        ("explicit-sync", "gathers"),
        ("explicit-sync", "recaptures"),
    ] {
        let trial = with_fix(cause, program);
        assert_eq!(trial["results"], "same", "{program}: {trial}");
        assert!(
            trial["measured_ns"].as_i64().unwrap() < trial["before_ns"].as_i64().unwrap(),
            "{program}: {trial}"
        );
    }
}

#[test]
fn a_needed_wait_is_told_by_what_differs() {
    for (cause, program, note) in [
        ("small-readback", "prints", "this wait is needed: without it the output differs"),
        ("small-readback", "branches", "other kernels are launched"),
        ("small-readback", "crashes", "the program crashes (SIGABRT)"),
        ("explicit-sync", "refills", "the uploaded bytes differ"),
        ("explicit-sync", "batches", "the uploaded bytes differ"),
        ("explicit-sync", "old_batches", "the uploaded bytes differ"),
        ("explicit-sync", "attributes", "the uploaded bytes differ"),
        ("alloc-free", "relays", "the downloaded bytes differ"),
        ("legacy-stream", "orders", "this barrier is needed"),
        ("pageable-copy", "overwrites", "with pinned memory the uploaded bytes differ"),
    ] {
        let trial = with_fix(cause, program);
        assert_eq!(
            (&trial["results"], &trial["measured_ns"]),
            (&"differs".into(), &Value::Null),
            "{program}: {trial}"
        );
        assert_says(trial["note"].as_str().unwrap(), note);
    }
}

#[test]
fn a_fix_at_an_allocation_leaves_the_wait_in_another_lines_free() {
    let trial =
        first_trial(&Lab::new(), &format!("--fix alloc-free@{}", site("allocates")), "relays");
    assert_eq!(trial["results"], "same", "{trial}");
}

#[test]
fn a_hung_run_is_ended_with_its_children() {
    let lab = Lab::new();
    assert_says(
        first_trial(&lab, "", "hangs")["note"].as_str().unwrap(),
        "without it the program hangs",
    );
    let pid = std::fs::read_to_string(lab.path("pid")).unwrap();
    assert!(!std::path::Path::new("/proc").join(pid.trim()).exists());
}

#[test]
fn verify_judges_what_cuwhy_cannot() {
    let lab = Lab::new();
    let verify = "--verify 'grep -q done && grep -qx 84 total'";
    assert_says(first_trial(&lab, verify, "saves")["note"].as_str().unwrap(), "--verify fails");
    assert_eq!(std::fs::read_to_string(lab.path("total")).unwrap(), "84");
    assert_eq!(first_trial(&lab, "", "random")["results"], "unknown");
    assert_eq!(first_trial(&lab, "--verify true", "random")["results"], "same");
    assert_says(
        &run(&lab, "--yes --verify false", "saves").expect_status(2).stderr,
        "fails with no fix applied",
    );
}

#[test]
fn good_fixes_are_then_tried_together() {
    let fixes = format!("--yes --fix alloc-free@{} --fix alloc-free", site("frees"));
    let said = run(&Lab::new(), &fixes, "frees").expect_status(0).stdout;
    assert_says(&said, "the good ones together predicted");
    assert_says(&said, "evidence for this input, not proof");
}

#[test]
fn what_cannot_be_tried_says_why() {
    let lab = Lab::new();
    assert_says(
        &run(&lab, "--yes", "sleeps").expect_status(0).stdout,
        "it cannot be tried: the time goes into",
    );
    assert_says(with_fix("alloc-free", "collects")["note"].as_str().unwrap(), "frees no memory");
    assert_says(
        &run(&lab, "--yes --fix alloc-free@x.cu:1", "frees").expect_status(2).stderr,
        "no call in the trace",
    );
    assert_says(
        &lab.sh("cuwhy try --yes -- true").expect_status(2).stderr,
        "no GPU work was recorded",
    );
}

#[test]
fn a_program_that_fails_by_itself_is_not_tried() {
    for (command, said) in [("./absent", "cannot run ./absent"), ("false", "exits with status 1")] {
        assert_says(
            &Lab::new().sh(&format!("cuwhy try --yes -- {command}")).expect_status(2).stderr,
            said,
        );
    }
}

#[test]
fn nothing_runs_without_consent() {
    let lab = Lab::new();
    assert_says(&run(&lab, "", "collects").expect_status(2).stderr, "Pass --yes");
    assert!(lab.files().is_empty());
}
