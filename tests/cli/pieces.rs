//! Every command in pieces, against `--exact`.

use std::fs;
use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;

use crate::{cuwhy, json, nsys, text, traces};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The command's output with `--exact`, and in many pieces.
fn both(arguments: &[&str]) -> [Value; 2] {
    [&["--exact"][..], &["--pieces", "20"]].map(|flags| json(&[arguments, flags].concat()))
}

fn differences(exact: &Value, pieces: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let mut same = |path: &str| {
        if exact.pointer(path) != pieces.pointer(path) {
            found.push(format!("{path}: {:?}, {:?}", exact.pointer(path), pieces.pointer(path)));
        }
    };
    let whole = ["/span_ns", "/devices", "/hang", "/crash", "/excerpt"];
    let rounds = ["/steps/count", "/steps/median_ns", "/requests/count", "/requests/p99_ns"];
    whole.into_iter().chain(rounds).for_each(&mut same);
    let count = |report: &Value| report["findings"].as_array().unwrap().len();
    for at in 0..count(exact).max(count(pieces)) {
        ["causes", "site"].iter().for_each(|field| same(&format!("/findings/{at}/{field}")));
    }
    let gains = [
        ("gain_ns", &exact["span_ns"]),
        ("step_gain_ns", &exact["steps"]["mean_ns"]),
        ("p99_gain_ns", &exact["requests"]["p99_ns"]),
    ];
    for (at, (field, of)) in (0..count(exact)).flat_map(|at| gains.map(|gain| (at, gain))) {
        let [a, b] = [exact, pieces].map(|report| number(&report["findings"][at][field]));
        if (a - b).abs() > number(of) / 100.0 {
            found.push(format!("{field} of finding {at}: {a}, {b}"));
        }
    }
    found
}

#[test]
fn every_fixture_has_the_same_report_in_pieces() {
    let traces = traces(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures")));
    let compare = |trace: &String| {
        let exact: Value =
            serde_json::from_str(&cuwhy(&["report", trace, "--json", "--exact"]).stdout).ok()?;
        exact.get("findings")?;
        let found = differences(&exact, &json(&["report", trace, "--pieces", "5"]));
        Some(Vec::from_iter(found.iter().map(|it| format!("{trace}: {it}"))))
    };
    let compared: Vec<_> = traces.par_iter().filter_map(compare).collect();
    assert!(compared.len() > 300, "{}", compared.len());
    assert_eq!(compared.concat(), [""; 0]);
}

#[test]
fn a_filtered_report_is_the_same_in_pieces() {
    let trace = "fixtures/libraries/thrust_scans.sqlite.gz";
    let whole = json(&["report", trace]);
    let at = |share: f64| {
        format!("{}ns", (number(&whole["start_ns"]) + share * number(&whole["span_ns"])) as i64)
    };
    let [exact, pieces] = both(&["report", trace, "--from", &at(0.7), "--to", &at(0.9)]);
    assert!(number(&exact["span_ns"]) < number(&whole["span_ns"]) / 4.0);
    assert_eq!(differences(&exact, &pieces), [""; 0]);
}

#[test]
fn the_other_commands_give_the_same_answers_in_pieces() {
    let (bad, fixed) = (&nsys("pipeline.bad"), &nsys("pipeline.fixed"));
    for arguments in [
        &["gaps", bad][..],
        &["why", bad, "40"],
        &["whatif", bad, "--fix", "legacy-stream,pageable-copy"],
        &["diff", bad, fixed],
        &["report", "fixtures/ranks/straggler"],
    ] {
        let [exact, pieces] = both(arguments);
        assert_eq!(exact, pieces, "{arguments:?}");
    }
    let check = |flags: &[&str]| {
        let rules =
            ["check", bad, "--deny", "legacy-stream,pageable-copy", "--deny-blocking-async"];
        cuwhy(&[&rules[..], flags].concat()).expect_status(1).stdout
    };
    assert_eq!(check(&["--exact"]), check(&["--pieces", "20"]));
}

#[test]
fn exports_and_pages_are_the_same_in_pieces() {
    let (folder, trace) = (tempfile::tempdir().unwrap(), &nsys("pipeline.bad"));
    for (command, name) in [("export", "a.pftrace"), ("export", "a.sqlite"), ("view", "a.html")] {
        let path = folder.path().join(name);
        let [exact, pieces] = [&["--exact"][..], &["--pieces", "20"]].map(|flags| {
            text(&[&[command, trace, "--force", "-o", path.to_str().unwrap()], flags].concat());
            fs::read(&path).unwrap()
        });
        assert!(exact == pieces, "{name}");
    }
}
