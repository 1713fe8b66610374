//! `cuwhy attach`, on jobs that were started plainly.

use std::process::Stdio;
use std::time::Duration;

use rayon::prelude::*;
use serde_json::Value;

use super::{Lab, Running, assert_says, kill, read_until};
use crate::Outcome;
use crate::python_frames::pythons;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/attached.py");
const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/standin/job.rs");
/// A job that moves is seen to long before that, even on a busy machine.
const PATIENT: &str = "--hang-after 60";

/// It is stopped when it is dropped.
struct Job {
    lab: Lab,
    running: Option<Running>,
    pid: u32,
}

impl Job {
    fn start(line: &str) -> Self {
        let lab = Lab::new();
        std::fs::create_dir(lab.path("tmp")).unwrap();
        let mut running = lab.start(line);
        read_until(&mut running.stdout, "ready");
        Self { pid: running.child.id(), running: Some(running), lab }
    }

    fn line(&self, flags: &str) -> String {
        format!("env TMPDIR=$PWD/tmp cuwhy attach {} {flags}", self.pid)
    }

    fn attach(&self, flags: &str) -> Outcome {
        self.lab.sh(&self.line(flags))
    }

    fn json(&self, flags: &str) -> Value {
        serde_json::from_str(&self.attach(&format!("--json {flags}")).expect_status(0).stdout)
            .unwrap()
    }

    /// The files of cuwhy's that it has mapped.
    fn mapped(&self) -> Vec<String> {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        let paths =
            maps.lines().filter_map(|line| Some(line.split_once("/cuwhy-attach-")?.1.to_owned()));
        let mut paths = Vec::from_iter(paths);
        paths.dedup();
        paths
    }

    fn has_tracers_threads(&self) -> bool {
        self.lab.sh(&format!("cat /proc/{}/task/*/comm", self.pid)).stdout.contains("cuwhy")
    }

    fn assert_only_the_library_is_left(&self) {
        eventually(|| !self.has_tracers_threads());
        let mapped = self.mapped();
        assert!(
            matches!(&mapped[..], [library] if library.ends_with(".so (deleted)")),
            "{mapped:?}"
        );
    }

    fn finish(mut self) {
        std::fs::write(self.lab.path("stop"), "").unwrap();
        assert_eq!(self.running.take().unwrap().finish().expect_status(0).stderr, "");
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = std::fs::write(self.lab.path("stop"), "");
        // A launcher's ranks must see the file before it goes.
        if let Some(running) = &mut self.running {
            std::thread::sleep(Duration::from_millis(500));
            _ = (running.child.kill(), running.child.wait());
        }
    }
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let holds =
        (0..6000).any(|_| condition() || (std::thread::sleep(Duration::from_millis(10)), false).1);
    assert!(holds);
}

fn site(file: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(file).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!(" {comment}"))).unwrap();
    format!("{}:{}", file.rsplit('/').next().unwrap(), line + 1)
}

/// Starts ranks 0 to 2, and says `ready` once all have.
fn launcher(scenario: &str) -> String {
    let rank = format!("RANK=$rank {} {SCRIPT} {scenario} &", pythons()[0]);
    format!(
        "sh -c '(for rank in 0 1 2; do {rank} done; wait) | (read a; read b; read c; echo ready; cat)'"
    )
}

#[test]
fn a_python_loop_is_explained_with_its_line_and_can_be_attached_to_again() {
    let job = Job::start(&format!("{} {SCRIPT} train", pythons()[0]));
    let listed = job.lab.sh("cuwhy attach --json").expect_status(0).stdout;
    assert!(listed.contains(&format!("\"pid\": {},", job.pid)), "{listed}");

    let said = job.attach(PATIENT).expect_status(0);
    assert_says(&said.stderr, &format!("train (pid {}), which runs on", job.pid));
    assert_says(&said.stdout, "Each step takes");
    job.assert_only_the_library_is_left();

    let again = job.json(&format!("{PATIENT} --duration 2"));
    for report in [job.lab.report("cuwhy.sqlite"), job.lab.report("cuwhy-2.sqlite"), again] {
        // On a busy machine, waiting for a core may come first.
        let findings = report["findings"].as_array().unwrap();
        let sleep = findings.iter().find(|finding| finding["reason"] == "sleeping").unwrap();
        assert_says(sleep["site"].as_str().unwrap(), &site(SCRIPT, "sleeps"));
    }
    job.assert_only_the_library_is_left();
    assert_eq!(job.lab.path("tmp").read_dir().unwrap().count(), 0);
    job.finish();
}

#[test]
fn a_job_whose_steps_fill_many_chunks_is_read_before_they_are_removed() {
    let job = Job::start("job quick");
    let report = job.json(PATIENT);
    assert!(report["span_ns"].as_u64().unwrap() > 400_000_000, "{report}");
    assert!(report["steps"]["count"].as_u64().unwrap() > 100, "{report}");
    job.finish();
}

#[test]
fn a_job_that_hardly_leaves_the_driver_is_not_taken_for_hung() {
    let job = Job::start("job gpu-bound");
    assert!(
        job.json(&format!("{PATIENT} --duration 1"))["devices"][0]["kernels"].as_u64().unwrap() > 0
    );
    job.finish();
}

#[test]
fn the_driver_is_asked_about_earlier_streams_and_memory() {
    let job = Job::start("job old-handles");
    job.attach(&format!("{PATIENT} --duration 1 -o t.sqlite")).expect_status(0);
    let kinds =
        job.lab.rows("SELECT number, kind FROM raw_streams WHERE number > 12 ORDER BY number");
    assert_eq!(kinds, ["13|blocking", "14|non-blocking", "15|unknown"]);
    let memory = job
        .lab
        .rows("SELECT DISTINCT bytes, host_memory FROM raw_arguments WHERE bytes ORDER BY bytes");
    assert_eq!(memory, ["8|pinned", "16|pageable"]);
    job.finish();
}

#[test]
fn a_launchers_ranks_are_recorded_together() {
    let job = Job::start(&launcher("train"));
    job.attach(&format!("{PATIENT} --duration 1 -o t.sqlite")).expect_status(0);
    assert_eq!(job.lab.rows("SELECT rank FROM raw_processes ORDER BY rank"), ["0", "1", "2"]);
    job.finish();
}

#[test]
fn a_wait_in_the_driver_is_shown_with_its_line_and_never_entered() {
    let job = Job::start("job hang");
    let said = job.attach("--hang-after 1").expect_status(0).stdout;
    assert_says(&said, &format!("is in cuStreamSynchronize at {}", site(PROGRAM, "hangs")));
    assert_eq!((job.mapped(), job.lab.files()), (vec![], vec!["tmp".into()]));
}

#[test]
fn a_deadlock_is_shown_with_both_lines_in_every_python() {
    for python in pythons() {
        let job = Job::start(&format!("{python} {SCRIPT} deadlock"));
        eventually(|| {
            job.json("--host-only --hang-after 0.3 --duration 0.1")["verdict"] == "deadlock"
        });
        let said = job.attach("--hang-after 0.5").expect_status(0).stdout;
        assert_says(
            &said,
            &format!(
                "Deadlock: process {} waits for a lock at {}",
                job.pid,
                site(SCRIPT, "feeder")
            ),
        );
        assert_says(&said, &format!("waits for a lock at {}.", site(SCRIPT, "party")));
        assert!(job.mapped().is_empty());
    }
}

#[test]
fn the_rank_that_skips_a_collective_is_named() {
    let job = Job::start(&launcher("collective"));
    let said = job.attach("--hang-after 1").expect_status(0).stdout;
    assert_says(
        &said,
        &format!("ranks 0, 2 is in cuStreamSynchronize at {}", site(SCRIPT, "waits")),
    );
    assert_says(&said, "it lacks rank 1");
    job.finish();
}

#[test]
fn host_only_samples_a_live_process_and_loads_nothing() {
    let job = Job::start("job old-handles");
    let look = job.json(&format!("{PATIENT} --host-only --duration 2"));
    assert_eq!(look["verdict"], "moving");
    let main =
        look["threads"].as_array().unwrap().iter().filter(|place| place["thread"] == job.pid);
    let frames = String::from_iter(main.map(|place| place["frames"].to_string()));
    assert_says(&frames, &site(PROGRAM, "computes"));
    assert!(job.mapped().is_empty());
    job.finish();
}

#[test]
fn a_stopped_job_stays_stopped() {
    let job = Job::start("job allocate");
    kill(job.pid, libc::SIGSTOP);
    eventually(|| {
        job.lab.sh(&format!("grep -L stopped /proc/{}/task/*/status", job.pid)).stdout.is_empty()
    });
    assert_eq!(job.json("--hang-after 0.3")["verdict"], "stopped");
    assert_says(&job.lab.sh(&format!("grep State /proc/{}/status", job.pid)).stdout, "stopped");
    kill(job.pid, libc::SIGCONT);
    job.finish();
}

#[test]
fn what_stands_in_the_way_is_named_and_the_job_goes_on() {
    for (line, flags, words) in [
        ("job in-libc", "", "no safe point came"),
        ("env STANDIN_CUPTI=taken job registers", "", "another profiler or a debugger holds CUPTI"),
        ("job registers", "--cupti /bin/sh", "Install the CUPTI that matches"),
        ("job registers", "-o tmp", "not a regular file"),
        ("cuwhy run -o t.sqlite --spool s -- job registers 2>/dev/null", "", "use `cuwhy snapshot"),
        ("sh -c 'echo ready; until [ -e stop ]; do sleep 0.1; done'", "", "has started CUDA"),
    ] {
        let job = Job::start(line);
        assert_says(&job.attach(&format!("{PATIENT} {flags}")).expect_status(2).stderr, words);
        assert_eq!(job.lab.path("tmp").read_dir().unwrap().count(), 0);
        job.finish();
    }
    assert_says(
        &Lab::new().sh("cuwhy attach 4000000000").expect_status(2).stderr,
        "there is no process",
    );
}

#[test]
fn the_tracer_leaves_and_clears_up_when_cuwhy_is_killed() {
    let job = Job::start("job registers");
    let mut cuwhy = job.lab.start(&job.line(&format!("{PATIENT} --duration 1000")));
    eventually(|| job.mapped().iter().any(|path| path.ends_with(".records")));
    assert_says(&job.attach(PATIENT).expect_status(2).stderr, "another cuwhy is attached");
    _ = (cuwhy.child.kill(), cuwhy.child.wait());
    job.assert_only_the_library_is_left();
    assert_eq!(job.lab.path("tmp").read_dir().unwrap().count(), 0);
    job.finish();
}

#[test]
fn no_child_is_forked_while_cupti_starts() {
    let job = Job::start("env STANDIN_CUPTI=slow job fork");
    job.attach(&format!("{PATIENT} --duration 0.5")).expect_status(0);
    job.finish();
}

#[test]
fn a_tracer_that_cupti_blocks_still_lets_go_of_the_disk() {
    let job = Job::start("job blocked-flush");
    assert_says(&job.attach(&format!("{PATIENT} --duration 1")).stderr, "CUPTI is blocked");
    eventually(|| job.mapped().len() == 1 && job.lab.path("tmp").read_dir().unwrap().count() == 0);
    job.finish();
}

#[test]
fn a_container_is_entered_and_the_trace_is_written_outside() {
    let unshare = "unshare --user --map-root-user --pid --mount-proc --kill-child";
    if Lab::new().sh(&format!("{unshare} true")).status != Some(0) {
        return eprintln!("skipped: this machine allows no user namespaces");
    }
    let mut job =
        Job::start(&format!("{unshare} sh -c 'mount -t tmpfs none tmp && exec job registers'"));
    assert_says(&job.attach(PATIENT).expect_status(2).stderr, "name a process inside");
    job.pid = job.lab.sh(&format!("pgrep -P {}", job.pid)).stdout.trim().parse().unwrap();
    job.attach(&format!("{PATIENT} --duration 1 -o tmp/t.sqlite")).expect_status(0);
    assert_eq!(job.lab.rows_of("tmp/t.sqlite", "SELECT DISTINCT pid FROM raw_processes"), ["1"]);
    job.finish();
}

/// bench/attaches.py does this a thousand times.
#[test]
fn no_job_is_harmed_by_attaches_and_kills_at_random_instants() {
    let works = ["registers", "allocate", "fork", "load", "signals", "calls"];
    works.par_iter().enumerate().for_each(|(seed, work)| {
        let (job, mut random) =
            (Job::start(&format!("job {work}")), fastrand::Rng::with_seed(seed as u64));
        let line = job.line(&format!("{PATIENT} --duration 0.5 --force -o t.sqlite"));
        for _ in 0..2 {
            let mut cuwhy =
                job.lab.command(&format!("exec {line}")).stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_millis(random.u64(..1000)));
            _ = (cuwhy.kill(), cuwhy.wait());
            // On a busy machine, the job may make no step in so short a time.
            assert!((0..5).any(|_| job.lab.sh(&line).expect_status(0).stderr.contains("wrote")));
            assert!(job.lab.count("ops") > 0, "{work}");
        }
        job.finish();
    });
}
