//! Jobs under a local launcher: a stand-in for NCCL, and the real Open MPI and MPICH.

use serde_json::json;

use super::{Lab, assert_says, kill, read_until};

/// Starts three ranks, of which rank 1 has steps of its own. The launcher starts CUDA too.
fn launcher(lab: &Lab, usual: &str, other: &str) {
    let script = format!(
        "program start\nfor rank in 0 2; do RANK=$rank program start nccl-init=3 {usual} & done\n\
         RANK=1 program start nccl-init=3 {other}\nwait"
    );
    std::fs::write(lab.path("job.sh"), script).unwrap();
}

#[test]
fn a_job_has_one_report_with_or_without_rank_in_its_name() {
    let lab = Lab::new();
    launcher(
        &lab,
        "all-reduce=64 all-reduce=64 kernels=1",
        "all-reduce=64 all-reduce=128 kernels=1",
    );
    for name in ["t.sqlite", "{rank}.sqlite"] {
        let told = lab.sh(&format!("cuwhy run -o '{name}' -- sh job.sh")).expect_status(0).stderr;
        assert!(
            told.starts_with("3 ranks · collective-mismatch\n") && told.lines().count() < 20,
            "{told}"
        );
        assert_says(&told, "Rank 1 called ncclAllReduce on 128 bytes");
        assert!(!told.contains("Missing"), "{told}");
    }
    let row = "SELECT name, communicator, sequence, member, size, bytes, datatype, op NOT NULL FROM collectives";
    assert_eq!(lab.rows_of("1.sqlite", row)[1], "ncclAllReduce|77|1|1|3|128|f32|1");
    for report in [lab.report("0.sqlite 1.sqlite 2.sqlite"), lab.report("t.sqlite")["job"].take()] {
        assert!(report["hang"].is_null());
        assert_eq!(report["mismatch"]["culprits"][0]["rank"], 1);
    }
}

#[test]
fn a_hang_is_told_while_it_lasts_and_afterwards() {
    let lab = Lab::new();
    launcher(&lab, "all-reduce=64 endless-all-reduce=64 wait=60000", "all-reduce=64 sleep=60000");
    let mut run = lab.start("cuwhy run -o t.sqlite --hang-after 2.5 -- sh job.sh");
    let told = read_until(&mut run.stderr, "left running");
    assert_says(&told, "rank-missing Rank 1 never came: it sleeps at cuda.rs");
    assert_says(&told, "Ranks 0 and 2 wait in ncclAllReduce");
    assert_eq!(lab.report("t.sqlite.spool")["job"]["hang"]["waiting"], json!([0, 2]));
    let files = lab.path("t.sqlite.spool").read_dir().unwrap().map(|it| it.unwrap().file_name());
    let pids = files.filter_map(|name| {
        name.to_str()?.strip_suffix(".records")?.split('-').nth(1)?.parse().ok()
    });
    // The first was the launcher's, and has ended.
    let mut pids = Vec::<u32>::from_iter(pids);
    pids.retain(|pid| std::path::Path::new(&format!("/proc/{pid}")).exists());
    pids.into_iter().for_each(|pid| kill(pid, libc::SIGKILL));
    run.finish();
}

const SOLVER: &str = "#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char** words) {
    int rank, sum = 1;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 8; step++) {
        usleep(20000);
        if (rank == 1 && step > 3) usleep(atoi(words[1]));
        if (rank == 1) usleep(100000);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return sum != 256;
}";

#[test]
fn the_rank_that_mpi_waits_for_is_named() {
    for (library, flags) in [("openmpi", "--oversubscribe --allow-run-as-root"), ("mpich", "")] {
        let lab = Lab::new();
        if lab.sh(&format!("command -v mpicc.{library}")).status != Some(0) {
            assert!(std::env::var_os("CUWHY_TEST_MPI").is_none(), "{library} is not installed");
            eprintln!("skipped: {library} is not installed");
            continue;
        }
        std::fs::write(lab.path("solver.c"), SOLVER).unwrap();
        lab.sh(&format!("mpicc.{library} -g solver.c -o solver")).expect_status(0);
        let mpirun = format!("HOME=. mpirun.{library} {flags} -n 2");
        lab.sh(&format!("{mpirun} cuwhy run -o '{{rank}}.sqlite' -- ./solver 0")).expect_status(0);
        let report = lab.report("0.sqlite 1.sqlite");
        assert_eq!(report["stragglers"].as_array().unwrap().len(), 1, "{report}");
        assert_eq!(report["stragglers"][0]["rank"], 1);

        let run = "cuwhy run -o t.sqlite --hang-after 1 --kill-on-host-hang";
        lab.sh(&format!("HOME=. {run} -- mpirun.{library} {flags} -n 2 ./solver 10000000"))
            .expect_status(124);
        let hang = &lab.report("t.sqlite")["job"]["hang"];
        assert_eq!([&hang["causes"], &hang["waiting"]], [&json!(["rank-missing"]), &json!([0])]);
        assert_eq!(hang["culprits"][0]["site"], "solver.c:10");
    }
}
