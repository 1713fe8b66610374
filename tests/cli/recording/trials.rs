//! `cuwhy try`, on the stand-in device.

mod wrapped;

use serde_json::Value;

use super::{Lab, Running, assert_says, read_until};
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
        (
            "small-readback",
            "branches",
            "this wait is needed: without it other kernels are launched",
        ),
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
fn a_wait_that_only_logs_is_timed() {
    let trial = with_fix("small-readback", "prints");
    assert_eq!(
        (&trial["results"], &trial["only_log_differs"]),
        (&"differs".into(), &true.into()),
        "{trial}"
    );
    assert!(trial["measured_ns"].is_i64(), "{trial}");
    assert_says(trial["note"].as_str().unwrap(), "in place of \"round 0: 1\"");

    let said = |script| in_script(&Lab::new(), "prints", script).stdout;
    assert_says(&said("solver prints >train.log"), "; only the log differs");
    assert_says(
        &said("solver prints >answer"),
        "this wait is needed: without it the file answer differs",
    );
}

#[test]
fn a_switch_says_why_it_cannot_be_tried_without_pytorch() {
    let lab = Lab::new();
    assert_says(
        &run(&lab, "--yes --fix tf32", "collects").expect_status(0).stdout,
        "no process imported torch",
    );
    assert_says(
        &run(&lab, "--yes --fix tf23", "collects").expect_status(2).stderr,
        "switches are workers,",
    );
    assert_says(&run(&lab, "--yes --steps 2", "collects").expect_status(2).stderr, "8 or more");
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
    let verify = "--verify 'test $(grep -cx \"velocity 1 m/s\") = 4'";
    assert_says(first_trial(&lab, verify, "moves")["note"].as_str().unwrap(), "--verify fails");
    assert_eq!(first_trial(&lab, "", "random")["results"], "unknown");
    assert_eq!(first_trial(&lab, "--verify true", "random")["results"], "same");
    assert_says(
        &run(&lab, "--yes --verify false", "saves").expect_status(2).stderr,
        "fails with no fix applied",
    );
}

/// Tries the wait of a stand-in program, in a shell line that runs it.
fn script_line(lab: &Lab, program: &str, script: &str) -> String {
    std::fs::write(lab.path("job.sh"), script).unwrap();
    format!(
        "env LD_LIBRARY_PATH=$STANDINS/device:$STANDINS cuwhy try --yes --runs 2 \
         --fix small-readback@{} -- bash job.sh",
        site(program)
    )
}

fn in_script(lab: &Lab, program: &str, script: &str) -> Outcome {
    lab.sh(&script_line(lab, program, script)).expect_status(0)
}

fn read(lab: &Lab, name: &str) -> String {
    std::fs::read_to_string(lab.path(name)).unwrap()
}

#[test]
fn a_result_that_looks_like_a_timing_is_not_called_the_same() {
    let trial = with_fix("small-readback", "moves");
    assert_eq!(trial["results"], "unknown", "{trial}");
    assert_says(trial["note"].as_str().unwrap(), "in place of \"velocity 1 m/s\"");
}

#[test]
fn timings_are_known_by_the_slowed_run_even_if_coarse_or_unnamed() {
    let script = "a=$(date +%s%N); solver collects; n=$(($(date +%s%N) - a))
        echo took $((n / 1000000000)) s; echo $n; echo $((10 ** 12 / n))";
    assert_says(&in_script(&Lab::new(), "collects", script).stdout, "; same results");
}

#[test]
fn files_are_compared_however_they_are_written_and_are_left_right() {
    const PYTHON: &str = "import os, tempfile
file, name = tempfile.mkstemp(dir='.'); os.write(file, b'\\0' + open('total', 'rb').read())
os.remove('total'); os.replace(name, 'out')";
    let python = &crate::python_frames::pythons()[0];
    for (script, name, right) in [
        ("solver saves".into(), "total", "84"),
        ("solver saves; mkdir -p a; cd a; sed '' ../total >b; rm ../total".into(), "a/b", "84"),
        ("solver saves; tee out <total >/dev/null; rm total".into(), "out", "84"),
        (format!("solver saves; {python} -c \"{PYTHON}\""), "out", "\084"),
    ] {
        let lab = Lab::new();
        let outcome = in_script(&lab, "saves", &script);
        assert_says(&outcome.stdout, &format!("without it the file {name} differs"));
        assert_eq!(read(&lab, name), right);
        assert!(!outcome.stderr.contains("may hold"), "{}", outcome.stderr);
    }
}

#[test]
fn a_log_is_compared_by_what_each_run_adds_and_is_named_afterwards() {
    let outcome = in_script(&Lab::new(), "collects", "solver collects >>log");
    assert_says(&outcome.stdout, "; same results");
    assert_says(&outcome.stdout, "2 files");
    assert_says(&outcome.stderr, "may hold values from runs with a fix: log");
}

#[test]
fn a_binary_file_that_varies_by_itself_leaves_doubt() {
    let said = in_script(&Lab::new(), "collects", "solver collects; printf '\\0%s' $$ >out").stdout;
    assert_says(&said, "the file out already differs in plain runs");
}

fn wait_for(lab: &Lab, name: &str) {
    let start = std::time::Instant::now();
    while !lab.path(name).exists() {
        assert!(start.elapsed().as_secs() < 60, "no {name}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// Returns once a run with a fix has written a wrong total.
fn start_napping(lab: &Lab, script: &str) -> Running {
    std::fs::create_dir(lab.path("tmp")).unwrap();
    let running = lab.start(&format!("env TMPDIR=$PWD/tmp {}", script_line(lab, "naps", script)));
    wait_for(lab, "naps");
    running
}

#[test]
fn an_interrupted_trial_puts_the_files_right() {
    let lab = Lab::new();
    let running = start_napping(&lab, "solver naps");
    running.signal(libc::SIGTERM);
    let said = running.finish().expect_status(2).stderr;
    assert_says(&said, "interrupted. The program runs once more with no fix");
    assert_says(&said, "may hold values from runs with a fix: naps");
    assert_eq!(read(&lab, "total"), "0");
    assert_eq!(lab.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_second_interrupt_ends_it_and_names_the_files_that_are_wrong() {
    let lab = Lab::new();
    let mut running = start_napping(&lab, "test -e naps && sleep 600; solver naps");
    running.signal(libc::SIGTERM);
    read_until(&mut running.stderr, "once more");
    running.signal(libc::SIGTERM);
    let said = running.finish().expect_status(2).stderr;
    assert_says(&said, "may hold values from runs with a fix: naps, total");
    assert_says(&said, "Run the program again");
}

#[test]
fn an_interrupted_recording_says_that_nothing_was_changed() {
    let lab = Lab::new();
    let running = lab.start("cuwhy try --yes -- sh -c ': >begun; sleep 600'");
    wait_for(&lab, "begun");
    running.signal(libc::SIGTERM);
    assert_says(&running.finish().expect_status(2).stderr, "interrupted. No fix had been applied");
}

#[test]
fn a_file_of_which_no_copy_can_be_kept_is_not_overwritten() {
    let lab = Lab::new();
    std::fs::write(lab.path("checkpoint"), "old").unwrap();
    let script = "env -u LD_PRELOAD touch $CUWHY_TRY_ORIGINALS; echo new >checkpoint";
    let said = lab.sh(&script_line(&lab, "collects", script)).expect_status(2).stderr;
    assert_says(&said, "checkpoint, since no copy of it could be kept");
    assert_eq!(read(&lab, "checkpoint"), "old");
}

#[test]
fn the_folder_with_the_programs_output_is_private() {
    let lab = Lab::new();
    lab.sh("umask 022; TMPDIR=$PWD cuwhy try --yes -- sh -c 'stat -c %a cuwhy-try-* >mode'");
    assert_eq!(read(&lab, "mode"), "700\n");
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
