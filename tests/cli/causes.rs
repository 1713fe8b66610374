//! Causes, predictions and the two tables of waits, on real recordings.

use serde_json::Value;

use crate::{json, nsys, pair, refusal, text, unwrapped};

fn report(trace: &str) -> Value {
    json(&["report", trace, "--range", "work"])
}

fn ns(value: &Value) -> i64 {
    value.as_i64().expect("times are integers")
}

fn rows<'a>(report: &'a Value, table: &str) -> &'a [Value] {
    report[table].as_array().expect("tables are arrays")
}

fn sum(report: &Value, table: &str, field: &str) -> i64 {
    rows(report, table).iter().map(|row| ns(&row[field])).sum()
}

#[test]
fn small_readbacks_are_counted_and_their_gaps_split() {
    for (variant, count) in [("bad_three", 1200), ("bad_one", 400), ("fixed", 0)] {
        let name = format!("readback.{variant}");
        for report in [report(&nsys(&name)), report(&pair("cuwhy", &name))] {
            let total = |field| sum(&report, "small_readbacks", field);
            assert_eq!(total("count"), count);
            assert_eq!(
                total("gap_ns"),
                total("wake_up_ns") + total("host_ns") + total("launch_ns")
            );
            assert_eq!(total("wake_up_ns") > 0, count > 0);
        }
    }
}

#[test]
fn a_pageable_readback_is_still_a_small_one() {
    let report = report(&pair("nsys", "small_pageable.bad"));
    assert_eq!(report["findings"][0]["causes"][0], "pageable-copy");
    assert_eq!(sum(&report, "small_readbacks", "count"), 90);
}

#[test]
fn serialization_names_the_memset_and_the_stream_that_waited() {
    let bad = report(&nsys("legacy_stream.bad"));
    let [row] = rows(&bad, "implicit_serialization") else { panic!("{bad}") };
    assert_eq!((&row["call"], &row["waiting"]["stream"]), (&"cudaMemset".into(), &14.into()));
    assert_eq!(row["behind"]["stream"], 13);
    assert!((49_900_000..50_100_000).contains(&ns(&row["waited_ns"])));
    for fixed in
        [report(&nsys("legacy_stream.fixed")), json(&["report", &nsys("legacy_stream.fixed")])]
    {
        assert!(rows(&fixed, "implicit_serialization").is_empty());
    }
}

#[test]
fn serialization_names_calls_that_block() {
    for (name, call) in [("free_in_loop.bad", "cudaFree"), ("pipeline.bad", "cudaMemcpyAsync")] {
        assert_eq!(report(&nsys(name))["implicit_serialization"][0]["call"], call);
    }
}

#[test]
fn idle_time_by_cause_sums_to_the_idle_time() {
    let traces = [nsys("two_processes"), nsys("train.bad"), pair("cuwhy", "unified_memory.bad")];
    for trace in traces.iter().map(String::as_str).chain(["fixtures/kineto/train.bad.json.gz"]) {
        for filter in [&[][..], &["--range", "work"]] {
            let gaps = json(&[&["gaps", trace], filter].concat());
            assert_eq!(sum(&gaps, "idle_by_cause", "idle_ns"), sum(&gaps, "devices", "idle_ns"));
            assert!(rows(&gaps, "gaps").iter().all(|gap| gap["cause"].is_string()));
        }
    }
}

#[test]
fn a_gain_is_the_span_less_the_whatif() {
    let trace = nsys("readback_loop.bad");
    let whatif = |causes| json(&["whatif", &trace, "--range", "work", "--fix", causes]);
    let (report, fixed) = (report(&trace), whatif("small-readback"));
    assert_eq!(
        ns(&report["findings"][0]["gain_ns"]),
        ns(&report["span_ns"]) - ns(&fixed["predicted_ns"])
    );
    assert_eq!(whatif("legacy-stream,gpu-full")["predicted_ns"], report["replay_ns"]);
    assert_eq!(whatif("small-readback,unified-memory")["predicted_ns"], fixed["predicted_ns"]);
    assert!(
        refusal(&["whatif", &trace, "--fix", "small-readbak"])
            .contains("did you mean small-readback?")
    );
}

#[test]
fn findings_name_the_line_and_speak_the_frameworks_language() {
    let legacy = report(&pair("cuwhy", "legacy_stream.bad"));
    assert_eq!(legacy["findings"][0]["site"], "scenarios.cu:17");
    let train = pair("cuwhy", "train.bad");
    for arguments in [&["report", &train][..], &["report", &train, "--range", "work"]] {
        let page = text(arguments);
        assert!(page.contains("train.py:27") && page.contains("train.py:32"), "{page}");
    }
    let page =
        unwrapped(&text(&["report", "fixtures/kineto/train.bad.json.gz", "--range", "work"]));
    assert!(page.contains("pin_memory") && page.contains("aten::to"), "{page}");
}

#[test]
fn each_call_site_is_a_finding_with_its_own_whatif() {
    let trace = pair("cuwhy", "pipeline.bad");
    let report = report(&trace);
    let [first, second, ..] = rows(&report, "findings") else { panic!("{report}") };
    assert_eq!(first["causes"], second["causes"]);
    assert_ne!(first["site"], second["site"]);
    let site = first["site"].as_str().unwrap();
    let whatif =
        json(&["whatif", &trace, "--range", "work", "--fix", "pageable-copy", "--at", site]);
    assert_eq!(whatif["gain_ns"], first["gain_ns"]);
}

#[test]
fn an_allocation_and_its_free_are_one_finding() {
    let report = report(&pair("cuwhy", "pinned_in_loop.bad"));
    let [only] = rows(&report, "findings") else { panic!("{report}") };
    assert_eq!(rows(&only["parts"][0], "sites").len(), 2);
}

#[test]
fn the_verdict_has_the_gain_of_every_call_site() {
    let trace = pair("cuwhy", "pipeline.bad");
    let report = report(&trace);
    let whatif = json(&["whatif", &trace, "--range", "work", "--fix", "pageable-copy"]);
    assert_eq!(report["findings"][0]["everywhere_ns"], whatif["predicted_ns"]);
    let verdict = report["verdict"].as_str().unwrap();
    let step = ns(&whatif["predicted_ns"]) / ns(&report["steps"]["count"]);
    let said = verdict.split("could take ").nth(1).unwrap().split(" µs").next().unwrap();
    assert!(said.parse::<i64>().unwrap().abs_diff(step / 1000) <= 10, "{verdict}: {step}");
    assert!(verdict.ends_with("at 2 call sites."), "{verdict}");
}

#[test]
fn a_program_with_three_streams_is_not_told_to_use_three() {
    for source in ["nsys", "cuwhy"] {
        let report = report(&pair(source, "pipeline.fixed"));
        let fix = report["findings"][0]["parts"][0]["fix"].as_str().unwrap();
        assert!(fix.contains("more streams"), "{source}: {fix}");
    }
}

#[test]
fn a_star_chooses_ranges_by_their_start() {
    let trace = nsys("pipeline.bad");
    let by_start = json(&["report", &trace, "--range", "wor*"]);
    for field in ["span_ns", "verdict", "critical_path"] {
        assert_eq!(by_start[field], report(&trace)[field]);
    }
    assert!(refusal(&["report", &trace, "--range", "wor"]).contains("no range is named"));
}

#[test]
fn why_walks_back_to_the_root() {
    let why = json(&["why", &nsys("legacy_stream.bad"), "stage2"]);
    let chain =
        Vec::from_iter(rows(&why, "chain").iter().map(|step| step["what"].as_str().unwrap()));
    assert_eq!(chain, ["stage2 on stream 14", "64 MiB memset on stream 7", "stage1 on stream 13"]);
    assert_eq!(why["causes"][0]["cause"], "legacy-stream");
    assert!(refusal(&["why", &nsys("legacy_stream.bad"), "99"]).contains("no operation 99"));
    assert!(refusal(&["why", &nsys("legacy_stream.bad"), "gemm"]).contains("no operation's name"));
}

#[test]
fn a_healthy_program_is_told_what_bounds_it() {
    let verdict = |name| report(&nsys(name))["verdict"].as_str().unwrap().to_owned();
    assert!(verdict("device_sync.fixed").starts_with("Nothing worth fixing: kernels take"));
    assert!(verdict("full_gpu.fixed").contains("they fill the GPU"));
}

#[test]
fn every_cause_is_explained() {
    let all = json(&["explain"]);
    for cause in rows(&all, "causes") {
        assert!(
            cause.as_object().unwrap().values().all(|text| text.as_str().unwrap().len() > 4),
            "{cause}"
        );
    }
    assert!(text(&["explain", "legacy-stream"]).contains("cudaMemsetAsync"));
}
