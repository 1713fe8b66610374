//! When a stall is declared, and what becomes of the program.

use super::{Lab, assert_says, read_until};

const LEFT_RUNNING: &str = "left running";

fn open_calls(lab: &Lab, trace: &str) -> Option<Vec<String>> {
    let report = lab.report(trace);
    let calls = report["hang"]["open_calls"].as_array()?;
    Some(calls.iter().map(|call| call["name"].as_str().unwrap().to_owned()).collect())
}

#[test]
fn kill_on_hang_ends_the_whole_family_with_124() {
    let lab = Lab::new();
    for flags in ["", "--hangs-only"] {
        // The pipes close only once the `sleep` is gone too.
        let program = "sh -c 'sleep 1000 & program start kernels=30000 stuck-copy'";
        let line = format!(
            "cuwhy run --force -o t.sqlite {flags} --hang-after 0.3 --kill-on-hang -- {program}"
        );
        assert_says(&lab.sh(&line).expect_status(124).stderr, "because it hung");
        assert_eq!(open_calls(&lab, "t.sqlite").unwrap()[0], "cudaMemcpyAsync");
        assert_eq!(lab.report("t.sqlite")["hang"]["causes"][0], "pageable-copy");
        assert_eq!(lab.count("calls WHERE is_open AND stream = 13 AND bytes = 4 AND stack"), 2);
    }
}

#[test]
fn a_launch_that_sticks_after_many_like_it_is_a_stall() {
    let lab = Lab::new();
    for flags in ["", "--hangs-only"] {
        let flags = format!("{flags} --hang-after 0.3 --kill-on-hang");
        lab.run(&flags, "start launches=70 stuck-launch").expect_status(124);
        assert_eq!(open_calls(&lab, "t.sqlite").unwrap(), ["cuLaunchKernel"]);
    }
}

#[test]
fn a_blocked_flush_does_not_keep_a_hang_from_being_seen() {
    let lab = Lab::new();
    let outcome = lab.run("--hang-after 0.5 --kill-on-hang", "start block-flush stuck-load");
    assert_says(&outcome.expect_status(124).stderr, "flush was blocked");
    let open = lab.rows("SELECT name, is_nested FROM calls WHERE is_open");
    assert_eq!(open, ["cudaFuncSetAttribute|0", "cuKernelGetFunction|1"]);
}

#[test]
fn a_hang_outside_the_recorded_time_is_still_seen() {
    let lab = Lab::new();
    lab.run("--delay 3600 --hang-after 0.3 --kill-on-hang", "start stuck-copy").expect_status(124);
    assert_eq!(lab.count("calls WHERE name = 'cuStreamWaitValue32'"), 1);
}

#[test]
fn a_stall_that_clears_is_told_and_is_no_hang() {
    for step in ["wait=1500", "poll=1500"] {
        let lab = Lab::new();
        let outcome =
            lab.run("--hang-after 0.3", &format!("start {step} kernels=1")).expect_status(0);
        assert_says(&outcome.stderr, LEFT_RUNNING);
        assert_eq!(open_calls(&lab, "t.sqlite"), None);
        assert!(lab.count("calls") < 30);
    }
}

#[test]
fn polling_is_a_stall() {
    let lab = Lab::new();
    lab.run("--hang-after 0.3 --kill-on-hang", "start poll=60000").expect_status(124);
    assert!(open_calls(&lab, "t.sqlite").is_some());
}

#[test]
fn a_program_that_is_not_waiting_for_cuda_is_not_hung() {
    let lab = Lab::new();
    let flags = "--hang-after 0.3 --kill-on-hang";
    lab.run(flags, "sleep=600 start kernels=1 sleep=600 query-once sleep=900").expect_status(0);
}

#[test]
fn a_process_may_wait_while_another_works() {
    let script = "timeout 2 program start count-aloud > /dev/null & sleep 0.3; program start wait=1500; wait";
    Lab::new()
        .sh(&format!("cuwhy run --hang-after 1 --kill-on-hang -- sh -c '{script}'"))
        .expect_status(0);
}

#[test]
fn an_interruption_gives_the_diagnosis_before_the_threshold() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let lab = Lab::new();
        let mut run =
            lab.start("cuwhy run -o t.sqlite -- program default-signals start say=up stuck-copy");
        read_until(&mut run.stdout, "up");
        std::thread::sleep(std::time::Duration::from_secs(2));
        run.signal(signal);
        assert_says(&run.finish().expect_status(128 + signal).stderr, "cudaMemcpyAsync");
        assert_eq!(open_calls(&lab, "t.sqlite").unwrap()[0], "cudaMemcpyAsync");
    }
}

#[test]
fn a_hung_program_that_ignores_one_interruption_is_killed_by_the_next() {
    let lab = Lab::new();
    let mut run =
        lab.start("cuwhy run -o t.sqlite --hang-after 0.3 -- program ignore=2 start stuck-copy");
    assert_says(&read_until(&mut run.stderr, LEFT_RUNNING), "cudaMemcpyAsync");
    run.signal(libc::SIGINT);
    read_until(&mut run.stderr, "interrupt again");
    run.signal(libc::SIGINT);
    run.finish().expect_status(124);
}

#[test]
fn a_spool_shows_its_hang_with_no_supervisor_while_it_lasts_and_afterwards() {
    let lab = Lab::new();
    let mut program =
        lab.start(r#"sh -c 'eval "$(cuwhy env)"; exec program start say=up stuck-copy'"#);
    read_until(&mut program.stdout, "up");
    std::thread::sleep(std::time::Duration::from_secs(3));
    let live = lab.report("cuwhy.spool");
    program.signal(libc::SIGKILL);
    program.finish();
    assert_says(&live["quality"].to_string(), "still running");
    assert_eq!(live["hang"]["open_calls"][0]["name"], "cudaMemcpyAsync");
    assert_eq!(open_calls(&lab, "cuwhy.spool").unwrap()[0], "cudaMemcpyAsync");
}
