//! Promises about death, each tested by a real one.

use std::io::{BufRead, Read};
use std::time::SystemTime;

use super::{Lab, assert_says, kill, read_until};

#[test]
fn every_way_to_die_keeps_what_had_finished_and_is_named() {
    let lab = Lab::new();
    for (death, status, how) in [
        ("raise=9", 137, "killed by SIGKILL"),
        ("raise=6", 134, "killed by SIGABRT"),
        ("raise=11", 139, "killed by SIGSEGV"),
        ("_exit=0", 0, "without running exit handlers"),
    ] {
        let outcome = lab.run("", &format!("start kernels=1000 sleep=500 {death}"));
        assert_says(&outcome.expect_status(status).stderr, how);
        assert_eq!(lab.count("ops"), 1000);
    }
}

#[test]
fn a_running_kernel_does_not_hide_those_that_finished_before_it_nor_double_them() {
    let lab = Lab::new();
    for end in ["raise=9", "exit=0"] {
        lab.run("", &format!("start kernels=100 endless-kernel sleep=500 {end}"));
        assert_eq!((lab.count("ops"), lab.count("blind")), (100, 1), "{end}");
    }
}

#[test]
fn a_blocked_flush_is_reported_and_does_not_keep_the_program_from_ending() {
    let lab = Lab::new();
    let outcome = lab.run("", "start block-flush kernels=5 sleep=800 raise=9");
    assert_says(&outcome.stderr, "flush was blocked");
    assert_eq!(lab.count("calls WHERE name = 'cuLaunchKernel'"), 5);
    lab.run("", "start block-flush kernels=5").expect_status(0);
    assert_eq!(lab.report("t.sqlite")["quality"]["complete"], false);
}

#[test]
fn the_spool_outlives_cuwhy_itself() {
    let lab = Lab::new();
    let mut run =
        lab.start("cuwhy run -o t.sqlite -- program start kernels=5 say=up sleep=300 kernels=6");
    read_until(&mut run.stdout, "up");
    run.signal(libc::SIGKILL);
    run.finish();
    assert_eq!(lab.report("t.sqlite.spool")["devices"][0]["kernels"], 11);
}

#[test]
fn a_kill_at_any_moment_keeps_every_call_and_all_but_the_latest_kernels() {
    const PROMISE_NS: u128 = 250_000_000;
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    for round in 0..12 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let launches_to_see = 1 + (seed >> 33) as usize % (1 << (5 + round));
        let lab = Lab::new();
        let mut run =
            lab.start("cuwhy run -o t.sqlite -- sh -c 'echo $$; exec program start count-aloud'");
        let pid = read_until(&mut run.stdout, "\n").trim().parse().unwrap();
        let mut said = String::new();
        (0..launches_to_see).for_each(|_| _ = run.stdout.read_line(&mut said).unwrap());
        let killed_at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        kill(pid, libc::SIGKILL);
        run.stdout.read_to_string(&mut said).unwrap();
        assert_says(&run.finish().expect_status(137).stderr, "killed by SIGKILL");

        let ends: Vec<u128> = said.lines().map(|line| line.parse().unwrap()).collect();
        let launches = lab.count("calls WHERE name = 'cuLaunchKernel'");
        assert!(
            (ends.len()..=ends.len() + 1).contains(&launches),
            "round {round}: {launches} calls"
        );
        let due = ends.partition_point(|&end| end + PROMISE_NS < killed_at);
        let kernels = lab.count("ops");
        assert!((due..=launches).contains(&kernels), "round {round}: {kernels} of {due} kernels");
        assert_eq!(lab.count("ops WHERE call IS NULL"), 0);
        assert_eq!(lab.count("quality WHERE name = 'unreadable_records'"), 0);
    }
}
