//! The program is left as it is, and its children and ranks are followed.

use super::{Lab, assert_says, read_until};

#[test]
fn input_output_and_status_are_the_programs() {
    let lab = Lab::new();
    let outcome =
        lab.sh("echo in | cuwhy run -- sh -c 'cat; program start kernels=1 say=out exit=7'");
    assert_eq!(outcome.expect_status(7).stdout, "in\nout\n");
    lab.sh("cuwhy run program start raise=11").expect_status(128 + 11);
    assert_eq!(lab.files(), ["cuwhy-2.sqlite", "cuwhy.sqlite"]);
}

#[test]
fn the_program_starts_with_the_signals_and_descriptors_that_it_would_have_had() {
    let lab = Lab::new();
    let probe = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for probe in [probe, "ls /proc/self/fd"] {
        let outcome = lab.sh(&format!("trap '' HUP; {probe}; echo; cuwhy run -- {probe}"));
        let (plain, traced) = outcome.stdout.split_once("\n\n").unwrap();
        assert_eq!(plain, traced.trim_end());
    }
}

#[test]
fn a_signal_to_cuwhy_reaches_the_program_and_the_trace_is_still_written() {
    let lab = Lab::new();
    let mut run = lab.start("cuwhy run -o t.sqlite -- program start kernels=2 say=up sleep=60000");
    read_until(&mut run.stdout, "up");
    run.signal(libc::SIGTERM);
    assert_says(&run.finish().expect_status(128 + libc::SIGTERM).stderr, "killed by SIGTERM");
    assert_eq!(lab.count("calls WHERE name = 'cuLaunchKernel'"), 2);
    assert!(lab.report("t.sqlite")["hang"].is_null());
}

#[test]
fn wrapped_forked_and_abandoned_children_are_all_in_one_trace() {
    let lab = Lab::new();
    let script =
        "program range forked-kernels=1 forked-kernels=2 start kernels=4 forked-idler kernels=8
                  mkfifo up; program start say=up sleep=500 kernels=16 > up & read line < up";
    lab.sh(&format!("cuwhy run -o t.sqlite -- sh -c '{script}'")).expect_status(0);
    assert_eq!(
        lab.rows("SELECT count(*) FROM ops GROUP BY pid ORDER BY 1"),
        ["1", "2", "12", "16"]
    );
    assert_eq!(lab.count("devices"), 1);
    assert_eq!(lab.report("t.sqlite")["quality"]["complete"], true);
}

#[test]
fn each_launchers_rank_names_the_file() {
    let lab = Lab::new();
    for (variables, rank) in [
        ("OMPI_COMM_WORLD_RANK=1", 1),
        ("SLURM_PROCID=2", 2),
        ("PMI_RANK=3", 3),
        ("SLURM_PROCID=0 RANK=4", 4),
    ] {
        lab.sh(&format!("{variables} cuwhy run -o 't-{{rank}}' -- program start kernels=1"))
            .expect_status(0);
        assert_eq!(lab.report(&format!("t-{rank}"))["origin"]["rank"], rank);
    }
    let outcome = lab.sh("echo $(uname -n).$$; exec cuwhy run -o '{host}.{pid}' -- true");
    assert!(lab.path(outcome.stdout.trim()).is_file());
    assert_eq!(lab.files().len(), 5);
}

#[test]
fn a_launcher_inside_the_run_gets_a_trace_for_each_rank() {
    let lab = Lab::new();
    let script =
        "program range; RANK=0 program start kernels=3 & RANK=1 program start kernels=5; wait";
    lab.sh(&format!("cuwhy run -o 't-{{rank}}' -- sh -c '{script}'")).expect_status(0);
    assert_eq!(lab.files(), ["t-0", "t-1"]);
    assert_eq!(
        ["t-0", "t-1"].map(|file| lab.rows_of(file, "SELECT count(*) FROM ops")),
        [["3"], ["5"]]
    );
}

#[test]
fn two_runs_cannot_share_a_name_even_by_force() {
    let lab = Lab::new();
    let mut first = lab.start("cuwhy run -o t.sqlite -- program start say=up sleep=60000");
    read_until(&mut first.stdout, "up");
    assert_says(&lab.run("", "say=ran").expect_status(2).stderr, "{rank}");
    first.signal(libc::SIGTERM);
    first.finish();
}

#[test]
fn the_program_has_the_sigpipe_that_cuwhy_was_started_with() {
    let (lab, run) = (Lab::new(), "cuwhy run -- sh -c 'kill -PIPE $$'");
    lab.sh(run).expect_status(128 + libc::SIGPIPE);
    lab.sh(&format!("trap '' PIPE; {run}")).expect_status(0);
    lab.sh(&format!("trap '' PIPE; CUDA_INJECTION64_PATH=other.so {run}")).expect_status(0);
}
