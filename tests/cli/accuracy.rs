//! Every recorded scenario against its known answer. The result is the table in docs/accuracy.md,
//! which `BLESS=1 cargo test accuracy` writes.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;

use crate::{json, pair};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/accuracy.md");
const BEGIN: &str = "<!-- made by tests/cli/accuracy.rs -->\n";
const END: &str = "<!-- end -->";
const SOURCES: [&str; 2] = ["nsys", "cuwhy"];

struct Scenario<'a> {
    name: &'a str,
    is_quiet: bool,
    causes: &'a str,
    fixed: Option<&'a str>,
}

fn scenarios() -> Vec<Scenario<'static>> {
    let row = |line: &'static str| {
        let fields = Vec::from_iter(line.split('\t'));
        let fixed = Some(fields[4]).filter(|&name| name != "-");
        Scenario { name: fields[0], is_quiet: fields[2] == "quiet", causes: fields[3], fixed }
    };
    include_str!("../../fixtures/scenarios.tsv").lines().skip(1).map(row).collect()
}

fn ms(value: &Value) -> f64 {
    value.as_f64().unwrap() / 1e6
}

fn causes(finding: &Value) -> Vec<&str> {
    finding["causes"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

#[derive(Default)]
struct Tally {
    named: Vec<bool>,
    quiet: Vec<bool>,
    errors: Vec<f64>,
    replay_errors: Vec<f64>,
    misses: Vec<String>,
}

impl Tally {
    /// Gives the scenario's cells in the table, if it is a pair.
    fn judge(
        &mut self,
        source: &str,
        scenario: &Scenario,
        reports: &HashMap<&str, Value>,
    ) -> String {
        let report = &reports[scenario.name];
        let (span, findings) = (ms(&report["span_ns"]), report["findings"].as_array().unwrap());
        self.replay_errors.push((ms(&report["replay_ns"]) / span - 1.0).abs());
        let is_right = |finding: &Value| {
            causes(finding).iter().all(|c| scenario.causes.split(',').any(|right| right == *c))
        };
        let mut miss = |what: &str, finding: &Value| {
            let (name, causes) = (scenario.name, causes(finding).join(" + "));
            let share = 100.0 * ms(&finding["gain_ns"]) / span;
            self.misses
                .push(format!("- `{name}` under {source}: {what} `{causes}`, with {share:.0}%."));
        };
        if scenario.is_quiet {
            let loud = findings
                .iter()
                .find(|finding| ms(&finding["gain_ns"]) > 0.1 * span && !is_right(finding));
            loud.inspect(|finding| miss("an unexpected finding,", finding));
            self.quiet.push(loud.is_none());
            return String::new();
        }
        let is_named = is_right(&findings[0]);
        if !is_named {
            miss("the first finding is", &findings[0]);
        }
        self.named.push(is_named);
        let Some(fixed) = scenario.fixed else { return String::new() };
        let whatif = json(&[
            "whatif",
            &pair(source, scenario.name),
            "--range",
            "work",
            "--fix",
            scenario.causes,
        ]);
        let (predicted, measured) = (ms(&whatif["predicted_ns"]), ms(&reports[fixed]["span_ns"]));
        let error = predicted / measured - 1.0;
        self.errors.push(error.abs());
        let mark = if is_named && error.abs() <= 0.2 { "" } else { "**" };
        format!(
            " {span:.1} | {:.1} | {:.1} | {mark}{:+.0}%{mark} |",
            span - predicted,
            span - measured,
            (100.0 * error).round() + 0.0
        )
    }

    fn summary(&mut self, source: &str) -> String {
        let count = |results: &[bool]| {
            format!("{} of {}", results.iter().filter(|&&ok| ok).count(), results.len())
        };
        self.errors.sort_by(f64::total_cmp);
        let (median, worst_replay) = (
            self.errors[self.errors.len() / 2],
            self.replay_errors.iter().copied().fold(0.0, f64::max),
        );
        assert!(median <= 0.03 && worst_replay <= 0.03, "{source}: {median}, {worst_replay}");
        let (named, quiet) = (count(&self.named), count(&self.quiet));
        format!(
            "| {source} | {named} | {quiet} | {:.1}% | {:.1}% |\n",
            100.0 * median,
            100.0 * worst_replay
        )
    }
}

fn reports<'a>(source: &str, scenarios: &[Scenario<'a>]) -> HashMap<&'a str, Value> {
    let report = |scenario: &Scenario<'a>| {
        (scenario.name, json(&["report", &pair(source, scenario.name), "--range", "work"]))
    };
    scenarios.par_iter().map(report).collect()
}

#[test]
fn the_accuracy_page_holds_what_the_recordings_give() {
    let scenarios = scenarios();
    let reports = SOURCES.map(|source| reports(source, &scenarios));
    let mut tallies = SOURCES.map(|_| Tally::default());
    let mut pairs = String::new();
    for scenario in &scenarios {
        let cells: String =
            (0..2).map(|i| tallies[i].judge(SOURCES[i], scenario, &reports[i])).collect();
        if !cells.is_empty() {
            pairs += &format!(
                "| `{}` | {} |{cells}\n",
                scenario.name,
                scenario.causes.replace(',', ", ")
            );
        }
    }
    let made = [
        "\n| Recorder | Right first finding | No false alarm | Median error | Worst replay |\n|---|---|---|---|---|\n",
        &(0..2).map(|i| tallies[i].summary(SOURCES[i])).collect::<String>(),
        "\n",
        &tallies
            .iter()
            .flat_map(|tally| &tally.misses)
            .map(|miss| format!("{miss}\n"))
            .collect::<String>(),
        "\n| Program | Cause | nsys: span | predicted gain | measured gain | error ",
        "| cuwhy: span | predicted gain | measured gain | error |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
        &pairs,
        "\n",
    ];
    let page = fs::read_to_string(Path::new(PAGE)).unwrap();
    let (head, rest) = page.split_once(BEGIN).unwrap();
    let expected = [head, BEGIN, &made.concat(), END, rest.split_once(END).unwrap().1].concat();
    if std::env::var_os("BLESS").is_some() {
        fs::write(PAGE, &expected).unwrap();
    }
    assert!(
        page == expected || std::env::var_os("BLESS").is_some(),
        "the results changed:\n{}",
        made.concat()
    );
}

/// These are the figures that the programs printed themselves, for the fixed variants.
#[test]
fn the_first_set_of_recordings_is_predicted_within_a_tenth() {
    for (name, fix, measured) in [
        ("device_sync.bad", "explicit-sync", 20.134),
        ("free_in_loop.bad", "alloc-free", 20.109),
        ("graph_then_copy.bad", "pageable-copy", 26.718),
        ("lazy_loading.bad", "module-load", 50.062),
        ("legacy_stream.bad_dtod", "legacy-stream", 50.087),
        ("pipeline.bad", "pageable-copy", 11.598),
        ("readback.bad_queues", "shared-queue", 19.335),
        ("readback.bad_three", "small-readback", 19.335),
        ("readback_loop.bad", "small-readback", 15.818),
        ("tiny_kernels.bad", "launch-bound", 17.532),
    ] {
        let report = json(&["report", &crate::nsys(name), "--range", "work"]);
        let first = &report["findings"][0];
        assert_eq!(causes(first), [fix], "{name}");
        assert!((ms(&first["predicted_ns"]) / measured - 1.0).abs() < 0.1, "{name}: {first}");
        assert!(
            fix == "shared-queue" || ms(&report["unmodelled_ns"]) < 0.02 * ms(&report["span_ns"])
        );
    }
}
