//! What the first screen gives a reader to act on: the line, its text and the plan.

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;

use crate::{cuwhy, json, text, traces};

const LOADER: &str = "fixtures/apps/one_worker.bad.sqlite.gz";

#[test]
fn a_file_without_a_digest_is_shown_only_from_a_named_folder_and_with_a_doubt() {
    assert!(!text(&[LOADER]).contains("next(batches)"));
    let screen = text(&["report", LOADER, "--source", "fixtures/programs/apps"]);
    let line = screen.lines().find(|line| line.contains("14 | rows = next(batches)"));
    assert!(line.is_some_and(|line| line.ends_with("(file not checked)")), "{screen}");
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_file_that_ran_is_shown() {
    let lab = crate::recording::Lab::new();
    lab.run("", "start train=8").expect_status(0);
    let site =
        |arguments: &str| lab.report(arguments)["findings"][0]["parts"][0]["sites"][0].clone();
    let recorded = site("t.sqlite");
    let (file, number) = (recorded["file"].as_str().unwrap(), recorded["line"].as_u64().unwrap());
    let program = std::fs::read_to_string(file).unwrap();
    assert_eq!(recorded["source"], program.lines().nth(number as usize - 1).unwrap().trim());

    // The trace as another machine would see it, where that path does not exist.
    let database = rusqlite::Connection::open(lab.path("t.sqlite")).unwrap();
    let tables = "UPDATE raw_texts SET text = replace(text, '/tests/standin/', '/elsewhere_now/');
                  UPDATE raw_recording SET json = replace(json, '/tests/standin/', '/elsewhere_now/')";
    database.execute_batch(tables).unwrap();
    assert!(site("t.sqlite")["source"].is_null());
    let copy = lab.path(Path::new(file).file_name().unwrap().to_str().unwrap());
    std::fs::write(&copy, &program).unwrap();
    assert_eq!(site("t.sqlite --source .")["source"], recorded["source"]);
    lab.sh("cuwhy export t.sqlite --redact -o r.sqlite").expect_status(0);
    lab.sh("grep -c elsewhere_now r.sqlite").expect_status(1);
    std::fs::write(&copy, program + "// edited\n").unwrap();
    assert!(site("t.sqlite --source .")["source"].is_null());
}

#[test]
fn each_stage_of_a_plan_leaves_what_whatif_gives_for_the_fixes_so_far() {
    let server = ["fixtures/field/server.sqlite.gz", "--requests", "batch"];
    let plan = &json(&[&["report"], &server[..]].concat())["plan"];
    for (stage, fixes) in [(0, "driver-lock"), (1, "driver-lock,launch-bound")] {
        let whatif = json(&[&["whatif", "--fix", fixes], &server[..]].concat());
        assert_eq!(plan[stage]["step_ns"], whatif["predicted_p99_ns"]);
        assert_eq!(plan[stage]["finding"], stage + 1);
    }
}

#[test]
fn the_report_on_every_recording_fits_one_screen() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let all = traces(&fixtures);
    let long: Vec<_> = all.par_iter().filter(|trace| text(&[trace]).lines().count() > 40).collect();
    assert!(all.len() > 300 && long.is_empty(), "{long:?}");
}

#[test]
fn an_earlier_releases_wrong_guess_of_the_framework_is_not_believed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, crate::gunzip("fixtures/libraries/cupy_jacobi.sqlite.gz")).unwrap();
    let database = rusqlite::Connection::open(&file).unwrap();
    database.execute_batch("UPDATE raw_origin SET framework = 'pytorch'").unwrap();
    let screen = text(&["report", file.path().to_str().unwrap()]);
    assert!(screen.contains("cupy.fuse") && !screen.contains("torch"), "{screen}");
}

fn first_part(arguments: &[&str]) -> serde_json::Value {
    json(&[&["report"], arguments].concat())["findings"][0]["parts"][0].take()
}

#[test]
fn workers_are_asked_for_only_while_all_of_them_work() {
    let behind = first_part(&["fixtures/field/mnist_window.sqlite.gz"]);
    assert!(behind["fix"].as_str().unwrap().contains("num_workers from 1 to 12"), "{behind}");
    let idle = first_part(&["fixtures/field/mnist_graph.sqlite.gz"]);
    assert_eq!(idle["workers"]["count"], 12);
    assert!(idle["fix"].as_str().unwrap().contains("more of them would not help"), "{idle}");
}

#[test]
fn native_libraries_get_the_cure_that_was_measured() {
    for (program, case, operator, words) in [
        ("cuda", "element_reads", "thrust::reference", "copy whole vectors"),
        ("cuda", "reduce_cub", "thrust::reduce", "cub::DeviceReduce"),
        ("openmp", "target_data", "omp target", "`omp target data`"),
        ("openmp", "target_nowait", "omp target", "even with `nowait`"),
        ("openacc", "async_regions", "acc region", "`async`"),
    ] {
        let trace = format!("fixtures/cures/{program}.sqlite.gz");
        let part = first_part(&[&trace, "--range", &format!("{case}.bad")]);
        assert_eq!(part["operator"], operator, "{case}");
        assert!(part["fix"].as_str().unwrap().contains(words), "{part}");
    }
}

#[test]
fn a_step_that_accumulates_is_not_sent_to_a_mode_that_breaks_it() {
    let fixes = |name| text(&["--full", &format!("fixtures/field/{name}.sqlite.gz")]);
    assert!(fixes("accumulate").contains("make_graphed_callables"));
    assert!(!fixes("mnist_window").contains("make_graphed_callables"));
}

#[test]
fn a_wait_has_all_of_its_lines_and_an_allocators_queries_are_none() {
    const TRACE: &str = "fixtures/field/graphed_model.sqlite.gz";
    let lines = |places: &serde_json::Value| {
        BTreeSet::from_iter(places.as_array().unwrap().iter().map(|place| place["line"].as_u64()))
    };
    let waits = BTreeSet::from([33, 46, 80, 81, 87].map(Some));
    assert_eq!(lines(&first_part(&[TRACE])["sites"]), waits);
    let check = cuwhy(&["check", TRACE, "--steady", "--deny", "small-readback", "--json"]);
    let check: serde_json::Value = serde_json::from_str(&check.expect_status(1).stdout).unwrap();
    assert_eq!(lines(&check["rules"][0]["places"]), waits);
}
