//! Jobs under a local launcher: a stand-in for NCCL, and the real Open MPI and MPICH.

use serde_json::{Value, json};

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

/// Starts a process for each list of steps, with `variables` in which `$rank` is its place there.
/// All are ended after a hang. Returns the job's report, and checks that `run` told the same.
fn job(lab: &Lab, variables: &str, ranks: &[String]) -> Value {
    let start = |(rank, steps)| format!("rank={rank}; {variables} program start {steps} &\n");
    let script = String::from_iter(ranks.iter().enumerate().map(start));
    std::fs::write(lab.path("job.sh"), format!("program start\n{script}wait")).unwrap();
    let told = lab.sh("cuwhy run -o t.sqlite --hang-after 2 --kill-on-hang -- sh job.sh").stderr;
    let report = lab.report("t.sqlite")["job"].take();
    assert_says(&told, report["verdict"].as_str().expect(&told).split(':').next().unwrap());
    report
}

fn culprits(stoppage: &Value) -> Value {
    stoppage["culprits"].as_array().into_iter().flatten().map(|it| it["rank"].clone()).collect()
}

fn init(size: usize, rank: usize) -> String {
    format!("nccl=CommInitRankConfig,id=77,size={size},rank={rank},device=0")
}

const STUCK: &str = "endless wait=60000";
const ABSENT: &str = "sleep=60000";

/// Four ranks in the groups {0, 2} and {1, 3}, which have the ids 80 and 81. `key` gives a rank's
/// key, or `None` for a split without a payload, as in NCCL 2.27.
fn in_pairs(key: fn(i32) -> Option<i32>, steps: [&str; 4]) -> Vec<String> {
    let of_rank = |(rank, steps): (usize, &str)| {
        let id = 80 + rank % 2;
        let payload =
            key(rank as i32).map(|key| format!(",id={id},parent=77,size=4,rank={rank},key={key}"));
        let steps = steps.replace("pair", &format!("id={id},bytes=64"));
        format!("{} nccl=CommSplit{} {steps}", init(4, rank), payload.unwrap_or_default())
    };
    steps.into_iter().enumerate().map(of_rank).collect()
}

#[test]
fn only_a_member_is_missed_in_a_subgroup() {
    let (met, stuck) = ("nccl=AllReduce,pair", format!("nccl=AllReduce,pair,{STUCK}"));
    let [waits, leaves] = [&stuck, ABSENT].map(|then| format!("{met} {then}"));
    for (key, steps) in [
        (Some as fn(_) -> _, [&leaves, &waits, &leaves, &*leaves]),
        (|_| None, [&leaves, &waits, &leaves, &leaves]),
        // It has never used the group.
        (Some, [ABSENT, &stuck, ABSENT, ABSENT]),
    ] {
        let hang = &job(&Lab::new(), "RANK=$rank", &in_pairs(key, steps))["hang"];
        assert_eq!([&culprits(hang), &hang["waiting"]], [&json!([3]), &json!([1])], "{hang}");
        assert!(!hang["summary"].as_str().unwrap().contains("no file"), "{hang}");
    }
}

#[test]
fn a_member_that_no_payload_names_is_missed_in_the_world_or_not_guessed() {
    let [in_pair, in_world] =
        ["pair", "id=77,bytes=8"].map(|it| format!("nccl=AllReduce,{it},{STUCK}"));
    let ranks = in_pairs(|_| None, [&in_world, &in_pair, &in_world, ABSENT]);
    assert_eq!(culprits(&job(&Lab::new(), "RANK=$rank", &ranks)["hang"]), json!([3]));

    let ranks = in_pairs(|_| None, [ABSENT, &in_pair, ABSENT, ABSENT]);
    let hang = &job(&Lab::new(), "RANK=$rank", &ranks)["hang"];
    assert_eq!(culprits(hang), json!([]));
    assert_says(hang["summary"].as_str().unwrap(), "NCCL has not said who else is in it");
}

#[test]
fn a_peer_is_a_rank_of_the_subgroup_in_the_order_of_the_keys() {
    // With falling keys, rank 3 is member 0 of its pair, and rank 1 is member 1.
    for (key, [low, high]) in
        [((|rank| Some(-rank)) as fn(i32) -> _, [1, 0]), (|_| Some(0), [0, 1]), (|_| None, [0, 1])]
    {
        let (send, receive) =
            (format!("nccl=Send,pair,peer={high}"), format!("nccl=Recv,pair,peer={low}"));
        let [sends, receives] = [&send, &receive].map(|it| format!("{it} {ABSENT}"));
        let waits = format!("{receive} {receive},{STUCK}");
        let hang = &job(
            &Lab::new(),
            "RANK=$rank",
            &in_pairs(key, [&sends, &sends, &receives, &waits]),
        )["hang"];
        assert_eq!([&culprits(hang), &hang["waiting"]], [&json!([1]), &json!([3])], "{hang}");
    }
}

#[test]
fn nested_splits_shrinks_and_groups_of_one_have_their_own_members() {
    let of_rank = |rank: usize| {
        // Rank 0 joins no child. The others are split in reverse, and then into {3, 2} and {1}.
        let (place, id) = (3 - rank, 90 + usize::from(rank == 1));
        let splits = format!(
            "nccl=CommSplit,id=80,parent=77,size=4,rank={rank},key=-{rank} \
             nccl=CommSplit,id={id},parent=80,size=3,rank={place},key=0"
        );
        let rest = match rank {
            0 => format!("nccl=CommSplit {ABSENT}"),
            1 => format!("{splits} nccl=AllReduce,id=91,bytes=8,idle {ABSENT}"),
            2 => format!("{splits} nccl=Recv,id=90,bytes=8,peer=0,{STUCK}"),
            _ => format!("{splits} {ABSENT}"),
        };
        format!("{} {rest}", init(4, rank))
    };
    let hang = &job(&Lab::new(), "", &[0, 1, 2, 3].map(of_rank))["hang"];
    assert_eq!([&culprits(hang), &hang["waiting"]], [&json!([3]), &json!([2])], "{hang}");

    let of_rank = |rank: usize| {
        let shrunk = format!(
            "nccl=CommShrink,id=77,size=4,rank={rank},excluded=1 nccl=AllReduce,id=80,bytes=8"
        );
        let rest = match rank {
            1 => ABSENT.into(),
            2 => format!("{shrunk} {ABSENT}"),
            _ => format!("{shrunk} nccl=AllReduce,id=80,bytes=8,{STUCK}"),
        };
        format!("{} {rest}", init(4, rank))
    };
    let hang = &job(&Lab::new(), "", &[0, 1, 2, 3].map(of_rank))["hang"];
    assert_eq!([&culprits(hang), &hang["waiting"]], [&json!([2]), &json!([0, 3])], "{hang}");
}

#[test]
fn a_rank_that_is_alone_in_a_split_without_a_payload_does_not_wait_there() {
    let of_rank = |rank: usize| {
        let step = format!("nccl=AllReduce,id=8{rank},bytes=8,idle nccl=AllReduce,id=77,bytes=8");
        let last = if rank == 1 { ABSENT.into() } else { format!("{step},{STUCK}") };
        format!("{} nccl=CommSplit {step} {last}", init(3, rank))
    };
    let hang = &job(&Lab::new(), "", &[0, 1, 2].map(of_rank))["hang"];
    assert_eq!([&culprits(hang), &hang["sequence"]], [&json!([1]), &json!(1)], "{hang}");
}

#[test]
fn messages_between_all_members_of_a_split_are_one_all_to_all() {
    let of_rank = |rank: usize| {
        let pair = |peer| {
            format!(
                "nccl=Send,id=80,bytes=8,peer={peer},idle nccl=Recv,id=80,bytes=8,peer={peer},idle "
            )
        };
        let step =
            format!("{} nccl=GroupEnd kernels=1 sleep=20 ", String::from_iter((0..3).map(pair)));
        format!("{} nccl=CommSplit {}", init(3, rank), step.repeat(8))
    };
    let traffic = &job(&Lab::new(), "", &[0, 1, 2].map(of_rank))["collectives"][0];
    assert_eq!([&traffic["call"], &traffic["ranks"]], [&json!("ncclAllToAll"), &json!(3)]);
}

#[test]
fn nccl_numbers_the_ranks_unless_a_launcher_has() {
    let of_rank = |rank| {
        format!("{} nccl=AllReduce,id=77,bytes={} sleep=500 kernels=1", init(3, rank), 8 + rank / 2)
    };
    for (variables, culprit) in [
        ("", 2),
        ("SLURM_PROCID=0", 2),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=8", 2),
        ("RANK=0", 2),
        ("RANK=$((2 - rank)) WORLD_SIZE=3", 0),
    ] {
        let report = job(&Lab::new(), variables, &[0, 1, 2].map(of_rank));
        assert_eq!(culprits(&report["mismatch"]), json!([culprit]), "{variables}");
    }
    // One process, under a batch script, under `srun` with a subgroup, and with two GPUs.
    let second = "nccl=CommInitRank,id=0,size=3,rank=1,device=1";
    for (variables, more, file) in [
        ("SLURM_PROCID=0 SLURM_NTASKS=8", "", "2.sqlite"),
        ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8", "", "5.sqlite"),
        ("PMI_RANK=1 PMI_SIZE=2", second, "1.sqlite"),
    ] {
        let lab = Lab::new();
        let run = format!(
            "{variables} cuwhy run -o '{{rank}}.sqlite' -- program start {} {more}",
            of_rank(2)
        );
        lab.sh(&run).expect_status(0);
        assert_eq!(lab.files(), [file], "{variables}");
    }
}

#[test]
fn groups_that_nothing_joins_are_still_one_job() {
    let of_process = |at: usize| {
        let (id, rank, bytes) = (70 + at / 2, at % 2, 8 + at / 3);
        format!(
            "nccl=CommInitRank,id={id},size=2,rank={rank} nccl=AllReduce,id={id},bytes={bytes} kernels=1 sleep=700 kernels=1"
        )
    };
    let report = job(&Lab::new(), "", &[0, 1, 2, 3].map(of_process));
    assert_eq!(report["ranks"].as_array().unwrap().len(), 4);
    assert_eq!(culprits(&report["mismatch"]), json!([null]));
}

#[test]
fn a_one_sided_put_is_no_collective() {
    let lab = Lab::new();
    let steps = "all-reduce=64 all-reduce=128 kernels=1";
    launcher(&lab, steps, &format!("nccl=PutSignal,id=77,bytes=8,peer=0,idle {steps}"));
    lab.sh("cuwhy run -o t.sqlite -- sh job.sh").expect_status(0);
    assert!(lab.report("t.sqlite")["job"]["mismatch"].is_null());
    assert_eq!(
        lab.rows("SELECT DISTINCT name, sequence, bytes FROM collectives ORDER BY 2"),
        ["ncclAllReduce|0|64", "ncclAllReduce|1|128"]
    );
}

/// The MPIs that are installed, each with the flags that its `mpirun` needs.
fn libraries() -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = [("openmpi", "--oversubscribe --allow-run-as-root"), ("mpich", "")];
    all.into_iter().filter(|(library, _)| {
        let is_there = Lab::new().sh(&format!("command -v mpicc.{library}")).status == Some(0);
        if !is_there {
            assert!(std::env::var_os("CUWHY_TEST_MPI").is_none(), "{library} is not installed");
            eprintln!("skipped: {library} is not installed");
        }
        is_there
    })
}

/// As mpi4py does, it calls the large forms if the loader finds them. Open MPI 4 has none.
const LARGE_COUNTS: &str = "#include <mpi.h>
int MPI_Allreduce_c(const void*, void*, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm) __attribute__((weak));
int MPI_Gatherv_c(const void*, MPI_Count, MPI_Datatype, void*, const MPI_Count*, const MPI_Aint*,
                  MPI_Datatype, int, MPI_Comm) __attribute__((weak));
int main(int count, char** words) {
    int rank, sums[2] = {1, 2}, all[2] = {0, 0};
    MPI_Count counts[2] = {1, 1};
    MPI_Aint places[2] = {1, 0};
    MPI_Message message;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (MPI_Allreduce_c(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD)) return 1;
    if (MPI_Gatherv_c(sums + rank, 1, MPI_INT, all, rank ? 0 : counts, rank ? 0 : places, MPI_INT, 0, MPI_COMM_WORLD)) return 2;
    if (rank == 0) MPI_Send(all, 2, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Mprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Mrecv(all, 2, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return all[0] != 4 || all[1] != 2;
}";

#[test]
fn large_counts_and_matched_probes_are_recorded_under_mpis_own_rank() {
    for (library, flags) in libraries() {
        let lab = Lab::new();
        std::fs::write(lab.path("large.c"), LARGE_COUNTS).unwrap();
        lab.sh(&format!("mpicc.{library} large.c -o large")).expect_status(0);
        let mpirun = format!("HOME=. RANK=7 mpirun.{library} {flags} -n 2");
        lab.sh(&format!("{mpirun} sh -c 'cuwhy run --spool $$ -o {{rank}}.sqlite -- ./large'"))
            .expect_status(0);
        assert_eq!(
            lab.rows_of("1.sqlite", "SELECT name, sequence, peer, bytes FROM collectives"),
            ["MPI_Allreduce|0||8", "MPI_Gatherv|1|0|", "MPI_Mprobe||0|", "MPI_Mrecv|||"],
            "{library}"
        );
    }
}

/// An MPI of two ranks that has only a barrier. It insists on the handles of the standard ABI.
const LIBRARY: &str = "#include <stdlib.h>
static int answer(long handle, int* place, int value) { if (handle != 0x101) abort(); *place = value; return 0; }
int PMPI_Abi_get_version(int* major, int* minor) { *major = VERSION; *minor = 0; return 0; }
int PMPI_Initialized(int* flag) { *flag = HAS_WORLD; return 0; }
int PMPI_Comm_test_inter(long it, int* flag) { return answer(it, flag, 0); }
int PMPI_Comm_rank(long it, int* rank) { return answer(it, rank, 1); }
int PMPI_Comm_size(long it, int* size) { return answer(it, size, 2); }
int PMPI_Comm_group() { return 0; }
int PMPI_Group_free() { return 0; }
int PMPI_Group_translate_ranks() { return 0; }
int PMPI_Type_size() { return 0; }
int PMPI_Type_get_name() { return 0; }
int MPI_Barrier(long it) { return it != 0x101; }";

#[test]
fn the_standard_abi_is_traced_and_an_mpi_that_is_not_is_said_so() {
    let lab = Lab::new();
    std::fs::write(lab.path("mpi.c"), LIBRARY).unwrap();
    std::fs::write(
        lab.path("main.c"),
        "int MPI_Barrier(long); int main() { return MPI_Barrier(0x101); }",
    )
    .unwrap();
    let run = |version: i32, has_world: i32| {
        let library = format!(
            "cc -shared -fPIC -DVERSION={version} -DHAS_WORLD={has_world} mpi.c -o libmpi.so"
        );
        lab.sh(&format!("{library} && cc main.c ./libmpi.so -o main")).expect_status(0);
        lab.sh("cuwhy run --mpi --force -o t.sqlite -- ./main").expect_status(0).stderr
    };
    run(1, 1);
    assert_eq!(lab.rows("SELECT name, member, size FROM collectives"), ["MPI_Barrier|1|2"]);
    for (version, has_world) in [(-1, 1), (2, 1), (1, 0)] {
        assert_says(&run(version, has_world), "MPI's calls were not traced");
    }
    let ranks = "for rank in 0 1; do PMI_RANK=$rank program start kernels=1; done";
    let told = lab.sh(&format!("cuwhy run --force -o t.sqlite -- sh -c '{ranks}'")).stderr;
    assert_says(&told, "no blocking call of MPI was seen");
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
    for (library, flags) in libraries() {
        let lab = Lab::new();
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
