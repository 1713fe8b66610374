//! `--steps`, `--keep`, `--limit` and `snapshot`.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use super::{Lab, Running, assert_says, kill, read_until};

fn kernels(report: &Value) -> i64 {
    report["devices"][0]["kernels"].as_i64().unwrap_or(0)
}

fn snapshot(lab: &Lab, run: &Running, flags: &str) -> Value {
    let taken =
        lab.sh(&format!("cuwhy snapshot {} --json {flags}", run.child.id())).expect_status(0);
    serde_json::from_str(&taken.stdout).unwrap()
}

fn spooled_bytes(lab: &Lab) -> u64 {
    lab.sh("du -sb t.sqlite.spool").stdout.split_whitespace().next().unwrap().parse().unwrap()
}

fn program_pid(lab: &Lab) -> u32 {
    let mut names =
        lab.path("t.sqlite.spool").read_dir().unwrap().map(|it| it.unwrap().file_name());
    names
        .find_map(|name| name.to_str()?.strip_suffix(".records")?.split('-').nth(1)?.parse().ok())
        .unwrap()
}

#[test]
fn steps_are_reported_while_the_program_goes_on_untraced() {
    let lab = Lab::new();
    let mut run =
        lab.start("cuwhy run -o t.sqlite --steps 30 -- program start sleep=500 train=100000");
    assert_says(&read_until(&mut run.stderr, "goes on untraced"), "wrote t.sqlite");
    let report = lab.report("t.sqlite");
    assert!((30..=33).contains(&report["steps"]["count"].as_i64().unwrap()), "{}", report["steps"]);
    assert_eq!(report["quality"]["complete"], true, "{}", report["quality"]);
    assert!(run.child.try_wait().unwrap().is_none());
    run.signal(libc::SIGTERM);
    assert_eq!(run.finish().expect_status(128 + libc::SIGTERM).stderr, "");
    assert_eq!(lab.files(), ["t.sqlite"]);
}

#[test]
fn then_stop_ends_the_program_and_a_short_run_is_reported_whole() {
    let lab = Lab::new();
    assert_says(
        &lab.run("--steps 10 --then stop", "start train=100000 exit=3").expect_status(0).stderr,
        "Each step takes",
    );
    assert_eq!(lab.files(), ["t.sqlite"]);
    assert_says(
        &lab.run("--steps 10", "start train=5 exit=3").expect_status(3).stderr,
        "covers the whole run",
    );
    assert_eq!(lab.count("ops"), 125);
}

#[test]
fn a_flight_recorder_stays_small_and_gives_whole_snapshots() {
    let lab = Lab::new();
    let mut run = lab.start(
        "cuwhy run -o t.sqlite --keep 1s -- program start kernels=1 say=ready storm=1000000",
    );
    read_until(&mut run.stdout, "ready");
    sleep(Duration::from_secs(3));
    for _ in 0..2 {
        let report = snapshot(&lab, &run, "");
        assert_eq!(report["quality"]["complete"], true, "{}", report["quality"]);
        assert!(report["span_ns"].as_i64() <= Some(1_100_000_000) && kernels(&report) > 400);
        assert_eq!(
            report["top_kernels"][0]["name"].as_str().map(|it| it.contains("stage")),
            Some(true)
        );
    }
    let first_chunks =
        lab.sh("ls t.sqlite.spool/*.ring | sort -n | grep -v spans | head -3").stdout;
    sleep(Duration::from_secs(4));
    assert_ne!(
        lab.sh("ls t.sqlite.spool/*.ring | sort -n | grep -v spans | head -3").stdout,
        first_chunks
    );
    run.signal(libc::SIGTERM);
    run.finish();
    assert!(lab.report("t.sqlite")["span_ns"].as_i64() <= Some(1_200_000_000));
    assert_eq!(lab.files(), ["t.sqlite"]);
}

#[test]
fn the_kept_window_ends_with_the_gpus_work_and_check_says_that_it_is_one() {
    let lab = Lab::new();
    let exit = "sleep=500 wait=1 ".repeat(6);
    lab.run("--keep 1s", &format!("start train=200 {exit}")).expect_status(0);
    let worked: i64 = lab.rows("SELECT max(end_ns) - min(start_ns) FROM ops")[0].parse().unwrap();
    assert!((800_000_000..=1_000_000_000).contains(&worked), "{worked}");
    let check = lab.sh("cuwhy check t.sqlite --deny host-function").expect_status(0);
    assert_says(&check.stdout, "Only a window of a longer run was judged");
}

#[test]
fn check_cannot_judge_a_run_that_the_size_limit_cut() {
    let lab = Lab::new();
    lab.run("--limit 4MiB", "start storm=1500").expect_status(0);
    let check = |flags: &str| lab.sh(&format!("cuwhy check t.sqlite --deny host-function {flags}"));
    assert_says(&check("").expect_status(2).stdout, "reached the size limit");
    check("--allow-incomplete").expect_status(0);
    assert_eq!(lab.report("t.sqlite")["quality"]["complete"], false);
}

#[test]
fn a_slow_step_has_its_samples_wherever_it_falls_between_their_writes() {
    let lab = Lab::new();
    let steps = "train=170,150 ".to_owned() + &"train=45,20 ".repeat(4);
    lab.run("--keep 9s --on-slow-step 12x", &format!("start {steps} train=150")).expect_status(0);
    let saved = (1..=10)
        .filter_map(|it| std::fs::read_to_string(lab.path(&format!("t-slow-{it}.txt"))).ok());
    let leads = Vec::from_iter(saved.map(|text| text.lines().next().unwrap().to_owned()));
    assert!(leads.len() >= 3 && leads.iter().all(|it| !it.contains("of host-work")), "{leads:#?}");
}

#[test]
fn a_slow_step_and_a_hang_save_their_windows() {
    let lab = Lab::new();
    let flags = "--keep 3s --on-slow-step 8x --most-saved 3 --hang-after 2";
    let mut run = lab
        .start(&format!("cuwhy run -o t.sqlite {flags} -- program start train=500,250 wait=60000"));
    let told = read_until(&mut run.stderr, "left running");
    let saved = (1..=3)
        .map(|it| format!("t-slow-{it}.txt"))
        .filter_map(|it| std::fs::read_to_string(lab.path(&it)).ok());
    assert!(
        saved.into_iter().any(|text| text
            .lines()
            .next()
            .unwrap()
            .contains("more of sleeping at cuda.rs")),
        "{told}"
    );
    let hang = lab.report("t-hang-1.sqlite");
    assert!(hang["hang"].is_object() && kernels(&hang) > 250);
    kill(program_pid(&lab), libc::SIGKILL);
    run.finish();
}

#[test]
fn a_job_that_only_watches_is_woken_for_a_while() {
    let lab = Lab::new();
    let mut run = lab.start(
        "cuwhy run -o t.sqlite --hangs-only -- program start kernels=1 say=ready train=100000",
    );
    read_until(&mut run.stdout, "ready");
    assert_says(
        &lab.sh(&format!("cuwhy snapshot {}", run.child.id())).expect_status(2).stderr,
        "--record",
    );
    let report = snapshot(&lab, &run, "--record 1s -o woken.sqlite");
    assert!(
        report["steps"]["count"].as_i64() > Some(5) && report["quality"]["complete"] == true,
        "{report}"
    );
    assert_eq!(kernels(&lab.report("woken.sqlite")), kernels(&report));
    run.signal(libc::SIGTERM);
    run.finish();
    assert_eq!(lab.count("ops"), 0);
}

#[test]
fn the_limit_is_said_at_once_and_in_the_report() {
    let lab = Lab::new();
    let mut run = lab.start("cuwhy run -o t.sqlite --limit 8M -- program start storm=1000000");
    read_until(&mut run.stderr, "reached its limit of 8 MiB");
    sleep(Duration::from_millis(500));
    let bytes = spooled_bytes(&lab);
    sleep(Duration::from_secs(1));
    assert!(spooled_bytes(&lab) - bytes < 2 << 20);
    run.signal(libc::SIGTERM);
    assert_says(&run.finish().stderr, "reached its size limit at");
}

/// `bench/kills.py` does the same a thousand times.
#[test]
fn a_ring_opens_whoever_is_killed_while_it_wraps() {
    for (round, victims) in [[true, false], [false, true], [true, true]].into_iter().enumerate() {
        let lab = Lab::new();
        let mut run = lab.start("cuwhy run -o t.sqlite --spool t.sqlite.spool --keep 0.1 --limit 8M -- program start kernels=1 say=ready storm=1000000");
        read_until(&mut run.stdout, "ready");
        sleep(Duration::from_millis(1500 + 137 * round as u64));
        let pids = [program_pid(&lab), run.child.id()];
        pids.iter().zip(victims).filter(|it| it.1).for_each(|(&pid, _)| kill(pid, libc::SIGKILL));
        lab.sh("cuwhy export t.sqlite.spool -o read.sqlite").expect_status(0);
        let unknown = "SELECT count(*) FROM ops WHERE name NOT LIKE 'stage%' OR stream != 7";
        assert_eq!(lab.rows_of("read.sqlite", unknown), ["0"]);
        pids.iter()
            .zip(victims)
            .take(1)
            .filter(|it| !it.1)
            .for_each(|(&pid, _)| kill(pid, libc::SIGKILL));
        run.finish();
    }
}
