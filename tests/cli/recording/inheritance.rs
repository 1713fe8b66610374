//! A recording takes nothing from another one whose variables it is started with.

use super::Lab;

const OUTER: &str = r#"eval "$(cuwhy env --spool outer --hangs-only --mpi --cupti $STANDINS)"
    export CUWHY_DELAY_NS=60000000000 CUWHY_DURATION_NS=1 CUWHY_WAIT_FOR_START=1 CUWHY_RING=1"#;

fn assert_nothing_went_to_the_outer_spool(lab: &Lab) {
    assert_eq!(lab.sh("ls outer").stdout.lines().count(), 2, "the library and its description");
}

#[test]
fn run_records_with_its_own_options() {
    let lab = Lab::new();
    lab.sh(&format!("{OUTER}; cuwhy run -o t.sqlite -- program start kernels=3")).expect_status(0);
    assert_eq!(lab.count("ops"), 3);
    assert_nothing_went_to_the_outer_spool(&lab);
}

#[test]
fn env_undoes_an_earlier_env() {
    let lab = Lab::new();
    lab.sh(&format!(r#"{OUTER}; eval "$(cuwhy env --spool s)"; program start kernels=3"#));
    assert_eq!(lab.report("s")["devices"][0]["kernels"], 3);
    assert_nothing_went_to_the_outer_spool(&lab);
}

#[test]
fn only_the_other_tracer_leaves_the_preloads() {
    let show = "cuwhy run -- printenv LD_PRELOAD";
    let outcome = Lab::new().sh(&format!("export LD_PRELOAD=libm.so.6; {OUTER}; {show}"));
    assert_eq!(outcome.stdout, "libm.so.6\n");
}

#[test]
fn try_records_and_times_outside_the_other_recording() {
    let lab = Lab::new();
    let trial = "LD_LIBRARY_PATH=$STANDINS/device:$STANDINS cuwhy try --yes --runs 3";
    lab.sh(&format!("{OUTER}; {trial} -- solver collects")).expect_status(0);
    assert_nothing_went_to_the_outer_spool(&lab);
}
