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

/// The share that the report prints for a finding's fix, made at all of its call sites.
fn printed_share(report: &Value, finding: &Value) -> f64 {
    let is_of_sites = finding["reason"].is_null() && !finding["everywhere"].is_null();
    let gain = if is_of_sites { &finding["everywhere"] } else { finding };
    match report["steps"].is_null() {
        true => ms(&gain["steady_gain_ns"]) / ms(&report["steady_ns"]),
        false => ms(&gain["untraced_step_gain_ns"]) / ms(&report["steps"]["untraced_ns"]),
    }
}

/// Within 15 points, and at least half of a small gain, so that a promise of nothing is never right.
fn is_close(printed: f64, measured: f64) -> bool {
    (printed - measured).abs() <= 0.15 && printed >= measured / 2.0
}

#[derive(Default)]
struct Tally {
    named: Vec<bool>,
    named_unflagged: Vec<bool>,
    lines: Vec<bool>,
    printed_gains: Vec<bool>,
    gain_errors: Vec<f64>,
    /// The first finding's confidence, and its gain's error as a share of the measured gain.
    trusted: Vec<(String, f64)>,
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
        let unflagged = json(&["report", &pair(source, scenario.name)]);
        let first = &unflagged["findings"][0];
        self.named_unflagged.push(!first.is_null() && is_right(first));
        if is_named && self.named_unflagged.last() == Some(&false) {
            let causes = causes(first).join(" + ");
            self.misses.push(format!(
                "- `{}` under {source}, with no flags: the first finding is `{causes}`.",
                scenario.name
            ));
        }
        self.lines.extend((source == "cuwhy").then(|| is_named && names_its_line(&findings[0])));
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
        let gain_error = (span - predicted) / (span - measured) - 1.0;
        let (printed, gained) = (printed_share(report, &findings[0]), 1.0 - measured / span);
        self.printed_gains.push(is_close(printed, gained));
        if !is_close(printed, gained) {
            let (name, printed, gained) = (scenario.name, 100.0 * printed, 100.0 * gained);
            self.misses.push(format!("- `{name}` under {source}: the report prints {printed:.0}%, and the fix gained {gained:.0}%."));
        }
        self.errors.push(error.abs());
        self.gain_errors.push(gain_error.abs());
        let confidence = findings[0]["confidence"].as_str().unwrap().to_owned();
        self.trusted.push((confidence, gain_error.abs()));
        let mark = if is_named && gain_error.abs() <= 0.2 { "" } else { "**" };
        format!(
            " {span:.1} | {:.1} | {:.1} | {mark}{:+.0}%{mark} |",
            span - predicted,
            span - measured,
            (100.0 * gain_error).round() + 0.0
        )
    }

    fn summary(&self, source: &str) -> String {
        let right = |results: &[bool]| results.iter().filter(|&&ok| ok).count();
        let count = |results: &[bool]| match results.len() {
            0 => "-".into(),
            all => format!("{} of {all}", right(results)),
        };
        let (of_time, of_gain) = (median(&self.errors), median(&self.gain_errors));
        let worst_replay = self.replay_errors.iter().copied().fold(0.0, f64::max);
        // No blessing moves these.
        let misses = &self.misses;
        assert!(of_time <= 0.03 && worst_replay <= 0.03, "{source}: {of_time}, {worst_replay}");
        assert!(of_gain <= 0.02, "{source}: {of_gain}");
        assert!(right(&self.named) + 1 >= self.named.len(), "{misses:#?}");
        assert!(right(&self.named_unflagged) + 2 >= right(&self.named), "{misses:#?}");
        assert!(right(&self.quiet) + 2 >= self.quiet.len(), "{misses:#?}");
        assert!(right(&self.lines) + 5 >= self.lines.len(), "{}", count(&self.lines));
        assert!(right(&self.printed_gains) + 4 >= self.printed_gains.len(), "{misses:#?}");
        let counts =
            [&self.named, &self.named_unflagged, &self.lines, &self.printed_gains, &self.quiet]
                .map(|it| count(it));
        format!(
            "| {source} | {} | {:.1}% | {:.1}% |\n",
            counts.join(" | "),
            100.0 * of_gain,
            100.0 * worst_replay
        )
    }
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Whether the line is the program's own, and holds the call that is blamed or the Python that makes it.
fn names_its_line(finding: &Value) -> bool {
    let (part, programs) =
        (&finding["parts"][0], concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/programs"));
    let Some((file, line)) = finding["site"].as_str().and_then(|site| site.split_once(':')) else {
        return false;
    };
    let Ok(source) = fs::read_to_string(Path::new(programs).join(file)) else { return false };
    let line = source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap();
    let call = part["call"].as_str().unwrap_or_default();
    let in_python: &[&str] = match part["cause"].as_str().unwrap() {
        "small-readback" => &[".item()"],
        "alloc-free" => &["empty_cache()"],
        "pageable-copy" => &[".to(", ".copy_("],
        "launch-bound" => &["model(batch)"],
        _ => &[],
    };
    match file.ends_with(".py") {
        true => in_python.iter().any(|code| line.contains(code)),
        false => line.contains(call) || call.contains("Launch") && line.contains("<<<"),
    }
}

/// The errors of the gain at each level of confidence, which must sort them.
fn by_confidence(tallies: &[Tally]) -> String {
    let mut table = "\n| Confidence | Predictions | Median error of the gain | Off by over a tenth |\n|---|--:|--:|--:|\n".to_owned();
    let mut shares = Vec::new();
    for level in ["high", "medium", "low"] {
        let all = tallies.iter().flat_map(|tally| &tally.trusted);
        let errors = Vec::from_iter(all.filter(|(it, _)| it == level).map(|(_, error)| *error));
        let off = errors.iter().filter(|&&error| error > 0.1).count();
        shares.push(off as f64 / errors.len() as f64);
        table +=
            &format!("| {level} | {} | {:.1}% | {off} |\n", errors.len(), 100.0 * median(&errors));
    }
    assert!(shares[0] <= 0.03 && shares.is_sorted(), "{table}");
    table
}

/// What `bench/apps.py` makes of the recorded applications.
fn applications() -> String {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/apps")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names =
        Vec::from_iter(files.filter_map(|it| Some(it.strip_suffix(".bad.sqlite.gz")?.to_owned())));
    names.sort();
    let mut judge = std::process::Command::new("python3");
    judge.current_dir(env!("CARGO_MANIFEST_DIR"));
    judge.args([
        "bench/apps.py",
        "judge",
        env!("CARGO_BIN_EXE_cuwhy"),
        "fixtures/apps",
        "--markdown",
    ]);
    let table = crate::Outcome::of(judge.args(&names)).stdout;
    let right = table.lines().filter(|line| line.ends_with("| - |")).count();
    let points = table.split("median gain error ").nth(1).and_then(|rest| rest.split(' ').next());
    assert!(right + 1 >= names.len() && points.unwrap().parse::<f64>().unwrap() <= 5.0, "{table}");
    table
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
        "\n## Applications\n\n",
        &applications(),
        "\n## Test programs\n",
        "\n| Recorder | Right first finding | With no flags | Right line | Printed gain is close | No false alarm | Median error of the gain | Worst replay |\n|---|---|---|---|---|---|---|---|\n",
        &(0..2).map(|i| tallies[i].summary(SOURCES[i])).collect::<String>(),
        "\n",
        &tallies
            .iter()
            .flat_map(|tally| &tally.misses)
            .map(|miss| format!("{miss}\n"))
            .collect::<String>(),
        &by_confidence(&tallies),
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

/// The shares are what the fixed programs gained in the same sitting.
#[test]
fn programs_on_other_libraries_are_explained_with_no_flags() {
    for (name, cause, line, measured) in [
        ("thrust_scans", "alloc-free", "thrust_scans.cu:24", 0.86),
        ("numba_arrays", "repeated-copy", "numba_arrays.py:28", 0.77),
        ("cupy_jacobi", "small-readback", "cupy_jacobi.py:14", 0.09),
    ] {
        let report = json(&["report", &format!("fixtures/libraries/{name}.sqlite.gz")]);
        let findings = report["findings"].as_array().unwrap();
        let found = findings.iter().take(3).find(|it| causes(it)[0] == cause).expect(name);
        let share = printed_share(&report, found);
        assert!(found["site"] == line && is_close(share, measured), "{name}: {share} {found}");
    }
}

#[test]
fn pairs_under_torch_profiler_get_their_cause_and_their_fixed_time() {
    let path = |name: &str| format!("fixtures/pairs/kineto/{name}.json.gz");
    let report = |name| json(&["report", &path(name), "--range", "work"]);
    let recorded = scenarios().into_iter().filter(|it| Path::new(&path(it.name)).exists());
    let pairs = Vec::from_iter(recorded.filter_map(|it| Some((it.name, it.causes, it.fixed?))));
    assert_eq!(pairs.len(), 3);
    for (name, expected, fixed) in pairs {
        let finding = &report(name)["findings"][0];
        assert_eq!(causes(finding), [expected], "{name}");
        let error = ms(&finding["predicted_ns"]) / ms(&report(fixed)["span_ns"]) - 1.0;
        assert!(error.abs() < 0.15, "{name}: {error}");
    }
}
