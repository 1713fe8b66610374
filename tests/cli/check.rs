//! `check` on real recordings.

use std::fs;

use crate::{Outcome, command, cuwhy, gunzip, nsys, refusal, unwrapped};

fn check(trace: &str, rules: &[&str]) -> Outcome {
    cuwhy(&[&["check", trace, "--range", "work"], rules].concat())
}

#[test]
fn each_rule_fails_the_bad_program_naming_the_place_and_passes_the_fixed_one() {
    let baseline = nsys("device_sync.fixed");
    for (scenario, rule, place) in [
        (
            "graph_then_copy",
            &["--deny-blocking-async"][..],
            "cudaMemcpy2DAsync in \"work\": 100 times",
        ),
        ("legacy_stream", &["--deny", "legacy-stream"], "- cudaMemset in"),
        ("free_in_loop", &["--deny", "alloc-free"], "- cudaFree in"),
        ("pipeline", &["--max-idle", "10%"], "idle before: cudaMemcpyAsync"),
        ("pipeline", &["--min-overlap", "50%"], "pageable-copy: cudaMemcpyAsync"),
        ("device_sync", &["--baseline", &baseline], "explicit-sync: cudaDeviceSynchronize"),
    ] {
        let failed = check(&nsys(&format!("{scenario}.bad")), rule).expect_status(1);
        assert!(unwrapped(&failed.stdout).contains(place), "{}", failed.stdout);
        check(&nsys(&format!("{scenario}.fixed")), rule).expect_status(0);
    }
}

#[test]
fn steady_leaves_start_up_out() {
    let [fixed, bad] =
        ["fixed", "bad"].map(|it| format!("fixtures/pairs/cuwhy/loss_item.{it}.sqlite.gz"));
    let judge = |trace: &str, flags: &[&str]| cuwhy(&[&["check", trace], flags].concat());
    judge(&fixed, &["--max-idle", "10%"]).expect_status(1);
    let passed = judge(&fixed, &["--max-idle", "10%", "--steady"]).expect_status(0);
    assert!(passed.stdout.contains("Judged 20 steps"), "{}", passed.stdout);
    judge(&bad, &["--max-idle", "10%", "--steady"]).expect_status(1);
    let slower = judge(&bad, &["--baseline", &fixed, "--steady"]).expect_status(1);
    assert!(unwrapped(&slower.stdout).contains("per step"), "{}", slower.stdout);

    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("cuwhy.toml");
    fs::write(&config, "[check]\nsteady = true\nmax-idle = '10%'").unwrap();
    judge(&fixed, &["--config", config.to_str().unwrap()]).expect_status(0);

    let healthy = "fixtures/apps/healthy_startup.bad.sqlite.gz";
    judge(healthy, &["--deny", "explicit-sync", "--steady"]).expect_status(0);

    let once = judge(&nsys("legacy_stream.bad"), &["--deny", "legacy-stream", "--steady"]);
    assert!(once.expect_status(1).stdout.contains("No loop was found"));
}

#[test]
fn many_short_delays_count_and_a_few_can_be_let_through() {
    check("fixtures/pairs/cuwhy/queued_tiny.bad.sqlite.gz", &["--deny", "dispatch"])
        .expect_status(1);
    let rules = ["--deny", "launch-bound", "--ignore-below", "10%"];
    check(&nsys("tiny_kernels.fixed"), &rules[..2]).expect_status(1);
    check(&nsys("tiny_kernels.fixed"), &rules).expect_status(0);
    check(&nsys("tiny_kernels.bad"), &rules).expect_status(1);
}

#[test]
fn the_tolerance_decides_against_a_baseline() {
    let (bad, fixed) = (nsys("legacy_stream.bad"), nsys("legacy_stream.fixed"));
    check(&bad, &["--baseline", &fixed, "--tolerance", "51ms"]).expect_status(0);
    check(&bad, &["--baseline", &fixed, "--tolerance", "95%"]).expect_status(1);
    check(&fixed, &["--baseline", &bad, "--tolerance", "0%"]).expect_status(0);
}

#[test]
fn exceptions_excuse_only_their_own_place() {
    let trace = "fixtures/pairs/cuwhy/legacy_stream.bad.sqlite.gz";
    let with =
        |exception: &[&str]| check(trace, &[&["--deny", "legacy-stream"], exception].concat());
    let failed = with(&["--allow-site", "other.cu:1"]).expect_status(1).stdout;
    assert!(failed.contains("excused nothing"), "{failed}");
    let site = failed.split_whitespace().find(|word| word.starts_with("scenarios.cu:")).unwrap();
    with(&["--allow-site", site]).expect_status(0);
    with(&["--allow-range", "work"]).expect_status(0);
    check(trace, &["--max-idle", "50%", "--allow-range", "work"]).expect_status(2);
}

#[test]
fn host_work_is_placed_at_its_own_line_which_also_excuses_it() {
    let trace = "fixtures/apps/host_sort.bad.sqlite.gz";
    let denial = ["check", trace, "--steady", "--deny", "host-work"];
    let failed = cuwhy(&denial).expect_status(1).stdout;
    assert!(failed.contains("- host_sort.cu:27, before cuLaunchKernel: 42 times"), "{failed}");
    cuwhy(&[&denial[..], &["--allow-site", "host_sort.cu:27"]].concat()).expect_status(0);
}

#[test]
fn rules_come_from_cuwhy_toml_and_flags_override_them() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cuwhy.toml"), "[check]\nrange = 'work'\nmax-idle = '10%'")
        .unwrap();
    let run = |flags: &[&str]| {
        Outcome::of(
            command().current_dir(&folder).args(["check", &nsys("pipeline.bad")]).args(flags),
        )
    };
    run(&[]).expect_status(1);
    run(&["--max-idle", "90%"]).expect_status(0);
}

#[test]
fn files_for_ci_are_written_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [junit, markdown] = ["out.xml", "out.md"].map(|name| folder.path().join(name));
    let [junit, markdown] = [&junit, &markdown].map(|path| path.to_str().unwrap());
    let rules = ["--deny", "legacy-stream,alloc-free", "--junit", junit, "--markdown", markdown];
    check(&nsys("legacy_stream.bad"), &rules).expect_status(1);
    assert!(
        check(&nsys("legacy_stream.fixed"), &rules).expect_status(2).stderr.contains("--force")
    );
    let xml = fs::read_to_string(junit).unwrap();
    assert!(xml.contains(r#"tests="2" skipped="0" failures="1" errors="0""#));
    assert!(fs::read_to_string(markdown).unwrap().contains("| deny legacy-stream | failed |"));
}

#[test]
fn sarif_puts_each_broken_rule_on_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.sarif");
    let rules = ["--deny", "legacy-stream,alloc-free", "--sarif", file.to_str().unwrap()];
    check(&crate::pair("cuwhy", "legacy_stream.bad"), &rules).expect_status(1);
    let sarif: serde_json::Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let [result] = &sarif["runs"][0]["results"].as_array().unwrap()[..] else { panic!("{sarif}") };
    assert_eq!([&result["ruleId"], &result["level"]], ["deny legacy-stream", "error"]);
    let location = &result["locations"][0]["physicalLocation"];
    assert!(location["artifactLocation"]["uri"].as_str().unwrap().ends_with("scenarios.cu"));
    assert_eq!(location["region"]["startLine"], 17);
}

#[test]
fn an_incomplete_trace_does_not_pass() {
    let rules = ["--deny", "legacy-stream", "--max-idle", "100%"];
    let judge = |trace: &str, more: &[&str]| cuwhy(&[&["check", trace], &rules[..], more].concat());
    judge(&nsys("crash.kill"), &["--allow-incomplete"]).expect_status(2);

    let folder = tempfile::tempdir().unwrap();
    let whole = gunzip("fixtures/kineto/train.fixed.json.gz");
    let cut = folder.path().join("cut.json");
    fs::write(&cut, &whole[..whole.len() * 9 / 10]).unwrap();
    let judge = |more| cuwhy(&[&["check", cut.to_str().unwrap()], &rules[2..], more].concat());
    assert!(unwrapped(&judge(&[]).expect_status(2).stdout).contains("cut short"));
    assert!(judge(&["--allow-incomplete"]).expect_status(0).stdout.contains("Judged although"));
}

#[test]
fn mistakes_in_the_rules_are_refused_with_a_hint() {
    let trace = nsys("pipeline.fixed");
    assert!(refusal(&["check", &trace]).contains("no rule"));
    assert!(refusal(&["check", &trace, "--deny", "legacy-steam"]).contains("mean legacy-stream"));
    assert!(refusal(&["check", &trace, "--max-idle", "10"]).contains("10%"));
}

#[cfg(target_os = "linux")]
#[test]
fn run_applies_the_rules_unless_its_program_fails() {
    let lab = crate::recording::Lab::new();
    let steps = "start kernels=2 sleep=50 kernels=2";
    lab.run("--check --max-idle 100%", steps).expect_status(0);
    let failed = lab.run("--check --max-idle 10ms --junit '{rank}.xml'", steps).expect_status(1);
    assert!(failed.stdout.is_empty() && failed.stderr.contains("FAIL  max-idle"), "{failed:?}");
    assert!(fs::read_to_string(lab.path("0.xml")).unwrap().contains("<failure"));
    lab.run("--check --max-idle 10ms", &format!("{steps} exit=7")).expect_status(7);
    lab.run("--check --max-idle 100%", "start").expect_status(2);
    lab.run("--check --max-idle 100% --range absent", steps).expect_status(2);
    for flags in ["--check", "--max-idle 10%"] {
        assert_eq!(lab.run(flags, "say=ran").expect_status(2).stdout, "");
    }
}
