//! `--redact` hides every name, and changes no answer.

use std::fs;

use rayon::prelude::*;
use serde_json::Value;

use crate::{json, text};

/// A report without its words, which have names in them.
fn answers(report: &Value) -> Value {
    let pick =
        |value: &Value, keys: &[&str]| Value::from_iter(keys.iter().map(|&key| value[key].clone()));
    let line = |site: &Value| site["line"].clone();
    let finding = |it: &Value| {
        let parts = it["parts"].as_array().unwrap().iter();
        let lines = parts.flat_map(|part| part["sites"].as_array().unwrap()).map(line);
        let keys = ["causes", "reason", "gain_ns", "step_gain_ns", "confidence"];
        Value::from_iter([pick(it, &keys), lines.collect()])
    };
    Value::from_iter([
        pick(&report["steps"], &["count", "mean_ns", "from_ns", "source"]),
        pick(&report["requests"], &["count", "p99_ns"]),
        report["findings"].as_array().unwrap().iter().map(finding).collect(),
    ])
}

#[test]
fn a_redacted_file_gives_the_same_answers() {
    let folders = ["apps", "field", "kineto", "libraries", "xla", "ranks/straggler"];
    let files = folders.iter().flat_map(|it| fs::read_dir(format!("fixtures/{it}")).unwrap());
    let traces = files.map(|it| it.unwrap().path().to_str().unwrap().to_owned());
    Vec::from_iter(traces.filter(|it| it.ends_with(".gz"))).par_iter().for_each(|trace| {
        let folder = tempfile::tempdir().unwrap();
        let redacted = folder.path().join("r.sqlite").to_str().unwrap().to_owned();
        text(&["export", trace, "--redact", "-o", &redacted]);
        let [real, hidden] = [trace, &redacted].map(|it| answers(&json(&["report", it])));
        assert_eq!(real, hidden, "{trace}");
    });
}

/// The tags of a stored file must keep their meaning.
#[test]
fn a_stored_redaction_keeps_its_reason() {
    let report = json(&["report", "fixtures/store/redacted.sqlite.gz"]);
    assert_eq!(report["findings"][0]["reason"], "data-loading");
    assert_eq!(report["steps"]["count"], 30);
}

#[test]
fn flags_choose_the_same_after_redaction() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.sqlite");
    for (trace, flags) in [
        ("pairs/cuwhy/loss_item.bad.sqlite.gz", ["--range", "work"]),
        ("kineto/train.bad.json.gz", ["--step", "Optimizer.step*"]),
        ("apps/one_worker.bad.sqlite.gz", ["--step", "one_worker.py:14"]),
    ] {
        let steps = |more: &[&str]| -> (i64, i64) {
            let command =
                ["export", &format!("fixtures/{trace}"), "--force", "-o", path.to_str().unwrap()];
            text(&[&command[..], &flags, more].concat());
            let (database, query) =
                (rusqlite::Connection::open(&path), "SELECT count(*), min(start_ns) FROM steps");
            database.unwrap().query_row(query, [], |row| row.try_into()).unwrap()
        };
        assert_eq!(steps(&[]), steps(&["--redact"]), "{trace}");
    }
}

#[test]
fn a_redacted_file_holds_no_name_or_path() {
    let folder = tempfile::tempdir().unwrap();
    let holds_names = |name: &str, flags: &[&str]| {
        let path = folder.path().join(name);
        let trace = "fixtures/pairs/cuwhy/readback_loop.bad.sqlite.gz";
        text(&[&["export", trace, "--force", "-o", path.to_str().unwrap()], flags].concat());
        let content = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        ["stage1", "scenarios", "readback_loop"].map(|word| content.contains(word))
    };
    for name in ["out.sqlite", "out.pftrace"] {
        assert_eq!(holds_names(name, &[]), [true; 3]);
        assert_eq!(holds_names(name, &["--redact"]), [false; 3]);
    }
}
