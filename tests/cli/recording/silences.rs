//! Hangs outside CUDA, and programs that are merely quiet, in real Python interpreters.

use rayon::prelude::*;

use super::{Lab, assert_says, read_until};
use crate::python_frames::pythons;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/silences.py");

fn command(flags: &str, python: &str, scenario: &str) -> String {
    format!("cuwhy run -o t.sqlite {flags} -- {python} {SCRIPT} {scenario}")
}

fn site(comment: &str) -> String {
    let script = std::fs::read_to_string(SCRIPT).unwrap();
    let line = script.lines().position(|line| line.ends_with(&format!("# {comment}"))).unwrap();
    format!("silences.py:{}", line + 1)
}

#[test]
fn a_deadlock_is_told_with_the_lines_of_both_parties() {
    let (lock, inherited) = ("waits for a lock at", "waits for a lock inherited through fork at");
    for python in pythons() {
        for (scenario, parties) in [
            ("opposite_orders", &[(lock, "feeder"), (lock, "party")][..]),
            ("forked_lock", &[("another process at", "loader"), (inherited, "worker")]),
            ("dead_producer", &[("another thread at", "consumer")]),
            ("dead_worker", &[("another process at", "collector")]),
            ("mutexes_in_opposite_orders", &[(lock, "mutex")]),
        ] {
            let lab = Lab::new();
            let line = command("--hang-after 0.6 --kill-on-host-hang", &python, scenario);
            let text = lab.sh(&format!("timeout -s KILL 60 {line}")).expect_status(124).stderr;
            assert!(!text.contains("could take"), "{text}");
            let hang = &lab.report("t.sqlite")["hang"];
            assert_eq!(hang["verdict"], "outside-cuda", "{python} {scenario}");
            for (words, comment) in parties {
                assert_says(
                    hang["summary"].as_str().unwrap(),
                    &format!("{words} {}", site(comment)),
                );
            }
        }
    }
}

#[test]
fn a_program_that_something_can_wake_is_not_hung() {
    let scenarios = [
        "idle_server",
        "idle_http_server",
        "timer",
        "compiling",
        "checkpoint",
        "checkpoint_under_two_locks",
        "file_lock",
        "paused",
        "service",
        "alarm",
        "stdin_reader",
        "sleeping_child",
    ];
    let pythons = pythons();
    let of_each_version = pythons.iter().map(|python| (python, "two_waiters_and_a_slow_holder"));
    let runs = scenarios.into_iter().map(|it| (&pythons[0], it)).chain(of_each_version);
    Vec::from_iter(runs).par_iter().for_each(|(python, scenario)| {
        let (lab, line) =
            (Lab::new(), command("--hang-after 0.8 --kill-on-host-hang", python, scenario));
        let outside = "touch lock; (flock lock sleep 2.5; echo) |";
        let text = lab.sh(&format!("{outside} {line}")).expect_status(0).stderr;
        assert!(!text.contains("No progress"), "{python} {scenario}: {text}");
        assert!(lab.report("t.sqlite")["silence"].is_null(), "{scenario}");
    });
}

#[test]
fn a_silence_without_proof_is_told_with_its_stacks_and_never_killed() {
    for (flags, scenario, comment) in [
        ("", "dead_producer_beside_heartbeat", "starved"),
        ("", "long_kernel", "kernel"),
        ("--hangs-only", "long_kernel", "kernel"),
    ] {
        let (lab, flags) = (Lab::new(), format!("--hang-after 0.5 --kill-on-host-hang {flags}"));
        let mut run = lab.start(&command(&flags, &pythons()[0], scenario));
        assert_says(&read_until(&mut run.stderr, &site(comment)), "has been silent for");
        std::thread::sleep(std::time::Duration::from_secs(1));
        run.signal(libc::SIGTERM);
        let rest = run.finish().expect_status(128 + libc::SIGTERM).stderr;
        assert!(!rest.contains("has been silent"), "{rest}");
        assert!(lab.report("t.sqlite")["hang"].is_null());
    }
}

#[test]
fn kill_on_hang_alone_tells_a_deadlock_and_leaves_it_running() {
    let lab = Lab::new();
    let mut run =
        lab.start(&command("--hang-after 0.4 --kill-on-hang", &pythons()[0], "opposite_orders"));
    assert_says(&read_until(&mut run.stderr, "left running"), &site("party"));
    assert_eq!(lab.report("t.sqlite.spool")["hang"]["verdict"], "outside-cuda");
    run.signal(libc::SIGTERM);
    assert_says(&run.finish().expect_status(128 + libc::SIGTERM).stderr, "hangs outside CUDA");
    lab.sh("cuwhy check t.sqlite --max-idle 100%").expect_status(2);
    lab.sh("cuwhy view t.sqlite && cuwhy export --redact t.sqlite -o r.sqlite").expect_status(0);
    assert!(!lab.report("r.sqlite").to_string().contains("silences.py"));
}

#[test]
fn an_interrupted_silence_gives_its_stacks_and_is_no_hang() {
    let lab = Lab::new();
    let mut run = lab.start(&command("", &pythons()[0], "asleep"));
    read_until(&mut run.stdout, "ready");
    std::thread::sleep(std::time::Duration::from_secs(3));
    run.signal(libc::SIGINT);
    let text = run.finish().stderr;
    assert_says(&text, "had been idle for");
    assert_says(&text, &format!("time limit at {}", site("sleeper")));
    assert!(lab.report("t.sqlite")["hang"].is_null());
}

#[test]
fn an_assertions_message_is_kept_from_a_stderr_that_is_a_file() {
    let (lab, message) =
        (Lab::new(), "a.cu:9: f: block: [0,0,0], thread: [1,0,0] Assertion `ok` failed.");
    std::fs::write(lab.path("message"), message).unwrap();
    let kept = || lab.count("raw_recording WHERE json LIKE '%Assertion `ok`%'");
    let run = |line| lab.sh(&format!("cuwhy run --force -o t.sqlite -- sh -c '{line}' 2>>log"));
    run("program start kernels=1; cat message >&2").expect_status(0);
    assert_eq!(kept(), 1);
    run("program start kernels=1").expect_status(0);
    assert_eq!(kept(), 0);
}
