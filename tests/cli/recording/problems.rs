//! When tracing cannot work, the user is told what to do and the program runs where it can.

use super::{Lab, assert_says};

#[test]
fn a_program_that_never_uses_cuda_is_told_so() {
    let outcome = Lab::new().run("", "say=ran exit=3").expect_status(3);
    assert_eq!(outcome.stdout, "ran\n");
    assert_says(&outcome.stderr, "never started CUDA");
}

#[test]
fn without_a_usable_libcupti_the_program_runs_on() {
    let lab = Lab::new();
    let outcome =
        lab.run("--cupti $STANDINS/libcuda.so.1", "start kernels=1 say=ran").expect_status(0);
    assert_eq!(outcome.stdout, "ran\n");
    assert_says(&outcome.stderr, "is not libcupti");
    assert_says(&outcome.stderr, "pip install");
    let outcome = lab.run("--cupti nowhere", "say=ran").expect_status(2);
    assert_says(&outcome.stderr, "no libcupti is there");
    assert_eq!(lab.files(), ["t.sqlite"]);
}

#[test]
fn the_programs_own_libcupti_comes_before_any_other() {
    let lab = Lab::new();
    let used = |line: &str| {
        lab.sh(&format!("{line} start kernels=1")).expect_status(0);
        assert_eq!(lab.count("ops"), 1);
        String::from_utf8_lossy(&std::fs::read(lab.path("t.sqlite")).unwrap()).into_owned()
    };
    let setup = "mkdir -p site-packages/nvidia/cu13/lib own
                 cp $STANDINS/libcupti.so.13 site-packages/nvidia/cu13/lib
                 cp $STANDINS/libcupti.so.13 own
                 cp $STANDINS/program $STANDINS/libcuda.so.1 site-packages";
    lab.sh(setup).expect_status(0);
    let run = "cuwhy run --force -o t.sqlite -- site-packages/program";
    assert!(used(run).contains("site-packages/nvidia/cu13/lib/libcupti.so.13"));
    assert!(!used(&format!("{run} own-cupti=own/libcupti.so.13")).contains("nvidia/cu13"));
}

#[test]
fn another_profiler_is_named() {
    let lab = Lab::new();
    let held =
        lab.sh("STANDIN_CUPTI=taken cuwhy run -- program start kernels=1 say=ran").expect_status(0);
    assert_says(&held.stderr, "another profiler or a debugger holds CUPTI");
    let injected =
        lab.sh("CUDA_INJECTION64_PATH=/opt/other.so cuwhy run -- program say=ran exit=4");
    assert_says(&injected.stderr, "/opt/other.so");
    assert_eq!([held.stdout, injected.expect_status(4).stdout], ["ran\n"; 2]);
}

#[test]
fn torch_profiler_keeps_its_kernels_and_the_tracer_has_those_before_and_after() {
    let lab = Lab::new();
    let profile =
        |kernels| format!("start-profiling kernels={kernels} sleep=250 kernels=1 stop-profiling");
    let steps = format!(
        "import-torch start kernels=2 {} kernels=4 {} kernels=8",
        profile(999),
        profile(29)
    );
    assert_eq!(lab.run("", &steps).expect_status(0).stdout, "1000\n30\n");
    let report = lab.report("t.sqlite");
    assert_eq!(report["devices"][0]["kernels"], 14);
    assert_eq!(report["quality"]["counters"]["taken_by_another_profiler"], 1030);
    assert!(report["quality"]["counters"]["zero_times"].is_null());
    assert!(lab.count("blind") > 0);

    let unrecorded = lab.run("--hangs-only", &steps).expect_status(0);
    assert_eq!(unrecorded.stdout, "1000\n30\n");
    let dismissed = format!("import-torch start train=300 {}", profile(9));
    assert_eq!(lab.run("--steps 3", &dismissed).expect_status(0).stdout, "10\n");
}

#[test]
fn records_that_a_profiler_takes_or_cupti_drops_are_counted_and_never_idle() {
    let lab = Lab::new();
    let taken = lab.run("", "start kernels=2 other-profiler kernels=30").expect_status(0);
    assert_says(&taken.stderr, "torch.profiler");
    assert_eq!(lab.report("t.sqlite")["quality"]["counters"]["taken_by_another_profiler"], 30);
    assert_eq!(lab.count("blind"), 1);

    lab.sh("STANDIN_CUPTI=dropping cuwhy run --force -o t.sqlite -- program start kernels=100");
    let counters = &lab.report("t.sqlite")["quality"]["counters"];
    assert_eq!(counters["dropped_records"], 10);
    assert!(counters["taken_by_another_profiler"].is_null());
    assert_eq!((lab.count("ops"), lab.count("blind")), (90, 10));
}

#[test]
fn nothing_is_overwritten_without_force() {
    let lab = Lab::new();
    let outcome =
        lab.sh("echo mine > t.sqlite; cuwhy run -o t.sqlite -- program say=ran").expect_status(2);
    assert_says(&outcome.stderr, "--force");
    assert_eq!((outcome.stdout, lab.sh("cat t.sqlite").stdout), ("".into(), "mine\n".into()));

    lab.sh("mkdir s; echo mine > s/notes; cuwhy run --spool s -- program start kernels=1")
        .expect_status(0);
    assert_says(
        &lab.sh("cuwhy run --spool s -- true").expect_status(2).stderr,
        "earlier recording",
    );
    lab.sh("cuwhy run --force --spool s -- true && test -f s/notes").expect_status(0);
}

#[test]
fn what_cannot_start_leaves_nothing_behind() {
    let lab = Lab::new();
    assert_says(&lab.sh("cuwhy run -- ./absent").expect_status(2).stderr, "cannot run ./absent");
    assert_says(&lab.sh("cuwhy run -o no/t -- true").expect_status(2).stderr, "cannot create no/t");
    assert_eq!(lab.files(), [""; 0]);
}

/// A limit on the size of files fails writes as a full disk does, and needs no privileges.
#[test]
fn a_full_disk_costs_only_the_tail() {
    let lab = Lab::new();
    let steps = "start kernels=100 sleep=250 kernels=100000 say=ran";
    let outcome =
        lab.sh(&format!("cuwhy run -o t.sqlite -- sh -c 'ulimit -f 16000; program {steps}'"));
    assert_says(&outcome.stderr, "disk filled up");
    assert_eq!(outcome.expect_status(0).stdout, "ran\n");
    assert!((100..100_100).contains(&lab.count("ops")));
    assert!(lab.report("t.sqlite")["quality"]["counters"]["disk_full"].as_u64() > Some(0));

    let outcome =
        lab.sh("ulimit -f 8; cuwhy run -- program start kernels=1 say=ran").expect_status(0);
    assert_says(&outcome.stderr, "runs untraced");
    assert_eq!(outcome.stdout, "ran\n");
}

#[test]
fn a_child_that_cannot_write_in_the_spool_makes_the_run_incomplete() {
    let lab = Lab::new();
    lab.sh("chmod 755 .; cp $STANDINS/program $STANDINS/*.so* .").expect_status(0);
    let check = |child: &str| {
        let script = format!("program start kernels=3; {child} start kernels=5 say=ran");
        let flags = "--force -o t.sqlite --spool s --check --deny host-function";
        lab.sh(&format!("LD_LIBRARY_PATH=$PWD cuwhy run {flags} -- sh -c '{script}'"))
    };
    check("./program").expect_status(0);
    // A full disk, one that has no room for a name either, and dropped privileges.
    let mut children = vec!["ulimit -f 8; ./program", "CUWHY_SPOOL=program/none ./program"];
    children.extend((lab.sh("id -u").stdout == "0\n").then_some("./program become=65534"));
    for child in children {
        let outcome = check(child).expect_status(2);
        assert_says(&outcome.stderr, "Not every process could write");
        assert_eq!(outcome.stdout, "ran\n");
        for trace in ["t.sqlite", "s"] {
            assert_eq!(
                lab.report(trace)["quality"]["counters"]["untraced_processes"],
                1,
                "{child}"
            );
        }
    }
    assert!(lab.files().iter().all(|name| !name.starts_with('.')));
}

#[test]
fn a_spool_that_lost_a_chunk_or_a_file_is_cut_short() {
    let lab = Lab::new();
    for damage in ["truncate -s -65536 $1", "rm $1"] {
        let script = "program start kernels=3; program start kernels=5";
        lab.sh(&format!("cuwhy run --force -o t --spool s -- sh -c '{script}'")).expect_status(0);
        assert_eq!(lab.report("s")["quality"]["complete"], true);
        lab.sh(&format!("set s/*.records; {damage}")).expect_status(0);
        assert_eq!(lab.report("s")["quality"]["counters"]["cut_short"], 1, "{damage}");
    }
}
