//! `report` on several traces and summaries.

use std::fs;
use std::path::Path;

use serde_json::{Value, json as value};

use crate::{cuwhy, json, nsys, refusal, text, unwrapped};

fn summary(name: &str) -> Value {
    json(&["report", &nsys(name), "--range", "work"])
}

fn save(folder: &Path, rank: usize, mut summary: Value) {
    summary["origin"]["rank"] = rank.into();
    fs::write(folder.join(format!("{rank}.json")), summary.to_string()).unwrap();
}

#[test]
fn summaries_merge_to_what_their_traces_give() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["device_sync.bad", "device_sync.fixed", "free_in_loop.fixed"];
    for name in names {
        fs::write(folder.path().join(format!("{name}.json")), summary(name).to_string()).unwrap();
    }
    let [a, b, c] = names.map(nsys);
    let of_traces = json(&["report", &a, &b, &c, "--range", "work"]);
    let of_summaries = json(&["report", folder.path().to_str().unwrap()]);
    let [straggler] = &of_traces["stragglers"].as_array().unwrap()[..] else { panic!() };
    assert_eq!([&straggler["rank"], &straggler["path"]], [&Value::Null, &value!(a)]);
    for rank in 0..3 {
        for field in ["span_ns", "busy_ns", "lag_ns", "first_finding", "gain_ns"] {
            assert_eq!(of_traces["ranks"][rank][field], of_summaries["ranks"][rank][field]);
        }
    }
}

#[test]
fn one_slow_and_one_missing_rank_are_found_among_1024() {
    let folder = tempfile::tempdir().unwrap();
    let (healthy, path) = (summary("device_sync.fixed"), folder.path().to_str().unwrap());
    (0..1024).filter(|&rank| rank != 5).for_each(|rank| save(folder.path(), rank, healthy.clone()));
    save(folder.path(), 700, summary("device_sync.bad"));
    let report = text(&["report", path]);
    assert!(report.starts_with("1023 ranks") && report.lines().count() < 60, "{report}");
    assert!(
        unwrapped(&report).contains("Missing ranks: 5. Stragglers rank 700 Takes 62.0 ms longer")
    );
    assert_eq!(text(&["report", path, "--csv"]).lines().count(), 1024);
}

#[test]
fn a_damaged_summary_is_named_and_the_rest_still_reported() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, path) = (summary("device_sync.fixed"), folder.path().to_str().unwrap());
    save(folder.path(), 0, whole.clone());
    fs::write(folder.path().join("1.json"), &whole.to_string()[..300]).unwrap();
    let outcome = cuwhy(&["report", path]).expect_status(2);
    assert!(outcome.stderr.contains("1.json") && outcome.stdout.contains("Unreadable: 1 input"));
    assert!(refusal(&["report", path, "--stream", "13"]).contains("cannot be filtered"));
}

#[test]
fn a_folder_counts_a_trace_once_beside_its_summary_and_a_merged_report() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    for name in ["device_sync.bad", "device_sync.fixed"] {
        fs::copy(nsys(name), folder.path().join(format!("{name}.sqlite.gz"))).unwrap();
        fs::write(folder.path().join(format!("{name}.json")), summary(name).to_string()).unwrap();
    }
    let merged = json(&["report", path]);
    assert_eq!(merged["ranks"].as_array().unwrap().len(), 2);
    fs::write(folder.path().join("all.json"), merged.to_string()).unwrap();
    assert_eq!(json(&["report", path]), merged);
}

fn job(name: &str) -> Value {
    let mut report = json(&["report", &format!("fixtures/ranks/{name}")]);
    report.get_mut("job").map(Value::take).unwrap_or(report)
}

fn named(list: &Value) -> Value {
    list.as_array().unwrap().iter().map(|it| value!([it["rank"], it["site"]])).collect()
}

#[test]
fn recorded_stragglers_are_named_with_their_lines() {
    for (name, expected) in [
        ("healthy", value!([])),
        ("mpi_healthy.sqlite.gz", value!([])),
        ("straggler", value!([[1, "nccl_ranks.py:22"]])),
        ("mpi_slow.sqlite.gz", value!([[1, "mpi.cu:24"]])),
        ("kineto", value!([[2, null]])),
        ("nsys_straggler.sqlite.gz", value!([[1, null]])),
    ] {
        let report = job(name);
        assert_eq!(named(&report["stragglers"]), expected, "{name}");
        assert!(
            ["hang", "mismatch", "rotating", "slow_link"].iter().all(|it| report[it].is_null()),
            "{name}"
        );
    }
    let [predicted, healthy] = [("mpi_slow", "predicted_step_ns"), ("mpi_healthy", "step_ns")]
        .map(|(name, field)| job(&format!("{name}.sqlite.gz"))[field].as_f64().unwrap());
    assert!((predicted / healthy - 1.0).abs() < 0.05);
    for name in ["nsys_straggler.sqlite.gz", "straggler"] {
        assert_eq!(job(name)["collectives"][0]["bytes"], 4 << 16);
    }
}

#[test]
fn recorded_hangs_name_the_rank_and_its_line_from_traces_and_from_summaries() {
    for (name, cause, culprit, waiting) in [
        ("skip", "rank-missing", value!([1, "nccl_ranks.py:25"]), value!([0, 2])),
        ("order", "collective-mismatch", value!([1, "nccl_ranks.py:27"]), value!([0, 2])),
    ] {
        let folder = tempfile::tempdir().unwrap();
        for rank in 0..3 {
            save(
                folder.path(),
                rank,
                json(&["report", &format!("fixtures/ranks/{name}/{rank}.sqlite.gz")]),
            );
        }
        for report in [job(name), json(&["report", folder.path().to_str().unwrap()])] {
            let hang = &report["hang"];
            assert_eq!(
                [&hang["causes"], &named(&hang["culprits"]), &hang["waiting"]],
                [&value!([cause]), &value!([culprit]), &waiting]
            );
        }
    }
    // Ranks 0 and 2 wait too, but for rank 1, and in another communicator.
    let split = job("split_absent.sqlite.gz");
    assert_eq!(named(&split["hang"]["culprits"]), value!([[3, "subgroups.py:40"]]));
    assert_eq!(named(&job("died")["hang"]["culprits"]), value!([[1, "nccl.py:46"]]));
    assert_eq!(named(&job("datatype")["mismatch"]["culprits"]), value!([[3, "nccl.py:50"]]));
    assert_eq!(named(&job("mpi_skip.sqlite.gz")["hang"]["culprits"]), value!([[2, "mpi.cu:25"]]));
}

#[test]
fn the_summaries_of_every_version_merge_to_what_their_traces_give() {
    for version in ["version1", "version2"] {
        let merged = |name| json(&["report", &format!("fixtures/summaries/{version}/{name}")]);
        assert_eq!(merged("skip")["hang"], job("skip")["hang"], "{version}");
        let (stored, fresh) = (merged("straggler"), job("straggler"));
        assert_eq!(named(&stored["stragglers"]), value!([[1, "nccl_ranks.py:22"]]), "{version}");
        for field in ["call", "ranks", "bytes"] {
            assert_eq!(stored["collectives"][0][field], fresh["collectives"][0][field]);
        }
        let [stored, fresh] = [stored, fresh].map(|it| it["predicted_step_ns"].as_f64().unwrap());
        assert!((stored / fresh - 1.0).abs() < 0.05, "{version}");
    }
}

#[test]
fn a_ledger_that_is_damaged_or_too_new_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut summary = json(&["report", "fixtures/ranks/skip/0.sqlite.gz"]);
    let whole = summary["ledger"].as_str().unwrap().to_owned();
    for (ledger, why) in [
        (whole.replacen("2:", "3:", 1), "a newer cuwhy wrote its ledger"),
        (whole.replacen("2:", "1:", 1), "its ledger"),
        (whole[..42].into(), "its ledger is damaged"),
        ("2:".into(), "its ledger is damaged"),
        ("ledger".into(), "its ledger is damaged"),
    ] {
        summary["ledger"] = ledger.into();
        save(folder.path(), 0, summary.clone());
        assert!(refusal(&["report", folder.path().to_str().unwrap()]).contains(why), "{why}");
    }
}

/// PyTorch's trace of a rank whose all-reduces have these values of `Seq` and these lengths.
fn profile(rank: u32, calls: &[(u32, u32)]) -> String {
    let events = (1..).zip(calls).flat_map(|(at, &(sequence, elements))| {
        let event = |category, name, [start, duration]: [u32; 2], args: Value| {
            value!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9, "ts": 1000 * at + start, "dur": duration, "args": args})
        };
        let described = value!({
            "Collective name": "allreduce", "dtype": "Float", "In msg nelems": elements, "Group size": 3,
            "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2]", "Seq": sequence,
        });
        let ids = value!({"correlation": at, "device": 0, "stream": 7});
        [
            event("cpu_op", "record_param_comms", [0, 30], described),
            event("cuda_runtime", "cudaLaunchKernel", [10, 5], ids.clone()),
            event("kernel", "ncclDevKernel_Generic", [20, 100], ids),
        ]
    });
    value!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": Value::from_iter(events)}).to_string()
}

#[test]
fn pytorchs_numbers_match_windows_that_differ_and_show_a_mismatch() {
    let mismatch = |odd: &[(u32, u32)]| {
        let folder = tempfile::tempdir().unwrap();
        // Coalesced calls repeat a number.
        let usual = [(40, 8), (41, 16), (42, 1), (42, 2), (43, 32)];
        for (rank, calls) in (0..).zip([&usual, odd, &usual]) {
            fs::write(folder.path().join(format!("{rank}.json")), profile(rank, calls)).unwrap();
        }
        json(&["report", folder.path().to_str().unwrap()])["mismatch"].take()
    };
    assert!(mismatch(&[(41, 16), (42, 1), (42, 2), (43, 32)]).is_null());
    let found = mismatch(&[(41, 16), (42, 1), (42, 2), (43, 33)]);
    assert_eq!([&found["culprits"][0]["rank"], &found["sequence"]], [1, 42]);
}
