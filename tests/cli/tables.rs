//! `report`, `ops`, `gaps` and `overlap` on real recordings.

use std::io::Read;
use std::process::Stdio;

use serde_json::Value;

use crate::{command, json, nsys, refusal, text};

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> i64 {
    rows.into_iter().map(|row| row[field].as_i64().unwrap()).sum()
}

fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn a_range_gives_the_time_that_the_program_measured() {
    let report = json(&["report", &nsys("pipeline.fixed"), "--range", "work"]);
    let (span, gpu) = (report["span_ns"].as_i64().unwrap(), &report["devices"][0]);
    assert!((11_598_000..11_700_000).contains(&span), "{span}");
    assert_eq!([&gpu["kernels"], &gpu["copies"], &gpu["peak_concurrency"]], [96, 192, 3]);
    assert_eq!(sum([gpu], "busy_ns") + sum([gpu], "idle_ns"), span);
}

#[test]
fn a_trace_alone_means_report() {
    let trace = nsys("legacy_stream.bad");
    assert_eq!(text(&[&trace]), text(&["report", &trace]));
    assert!(refusal(&["reprot"]).contains("report"));
}

#[test]
fn gaps_and_levels_account_for_the_whole_span() {
    let trace = nsys("two_processes");
    let gaps = json(&["gaps", &trace]);
    let of_lane = |lane| rows(&gaps["gaps"]).iter().filter(move |gap| gap["lane"] == lane);
    assert_eq!(sum(of_lane("device"), "duration_ns"), sum(rows(&gaps["devices"]), "idle_ns"));
    assert_eq!(sum(of_lane("stream"), "duration_ns"), sum(rows(&gaps["streams"]), "gaps_ns"));
    let overlap = json(&["overlap", &trace]);
    let levels = rows(&overlap["devices"][0]["levels_ns"]).iter().map(|ns| ns.as_i64().unwrap());
    assert_eq!(levels.sum::<i64>(), overlap["span_ns"]);
}

#[test]
fn filters_choose_operations_and_keep_their_numbers() {
    let trace = nsys("two_processes");
    let all = json(&["ops", &trace]);
    let (all, sample) = (rows(&all["ops"]), &all["ops"][300]);
    let [pid, stream, start] = ["pid", "stream", "start_ns"].map(|field| sample[field].to_string());
    let some = json(&["ops", &trace, "--process", &pid, "--stream", &stream, "--from", &start]);
    let is_chosen = |op: &&Value| op["pid"] == sample["pid"] && op["stream"] == sample["stream"];
    assert!(rows(&some["ops"]).iter().eq(all[300..].iter().filter(is_chosen)));
    let longest = json(&["ops", &trace, "--top", "1"]);
    let durations = all.iter().map(|op| op["duration_ns"].as_i64().unwrap());
    assert_eq!(sum(rows(&longest["ops"]), "duration_ns"), durations.max().unwrap());
}

#[test]
fn a_filter_that_matches_nothing_lists_what_there_is() {
    let trace = nsys("pipeline.fixed");
    assert!(refusal(&["report", &trace, "--range", "wrok"]).contains("has \"work\""));
    assert!(refusal(&["ops", &trace, "--stream", "99"]).contains("13, 14, 15"));
    assert!(refusal(&["gaps", &trace, "--device", "3"]).contains("no GPU 3"));
    assert!(refusal(&["overlap", &trace, "--from", "90s"]).contains("which runs from"));
}

#[test]
fn csv_has_the_rows_and_fields_of_json() {
    let trace = nsys("pipeline.fixed");
    for (name, key) in
        [("ops", "ops"), ("gaps", "gaps"), ("overlap", "pairs"), ("kernels", "kernels")]
    {
        let (object, csv) = (json(&[name, &trace]), text(&[name, &trace, "--csv"]));
        let mut csv = csv::Reader::from_reader(csv.as_bytes());
        assert!(csv.headers().unwrap().iter().eq(object[key][0].as_object().unwrap().keys()));
        assert_eq!(csv.records().map(Result::unwrap).count(), rows(&object[key]).len());
    }
}

#[test]
fn text_fits_80_columns_and_has_no_escapes_in_a_pipe() {
    for name in ["report", "ops", "gaps", "overlap", "kernels"] {
        for trace in ["train.bad", "two_processes", "readback.bad_three"] {
            for line in text(&[name, &nsys(trace)]).lines() {
                assert!(line.chars().count() <= 80 && !line.contains('\x1b'), "{line}");
            }
        }
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    for format in [&[][..], &["--csv"], &["--json"]] {
        let mut ops = command();
        ops.args(["ops", &nsys("tiny_kernels.bad")]).args(format);
        let mut ops = ops.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        ops.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let end = ops.wait_with_output().unwrap();
        assert!(end.status.success() && end.stderr.is_empty(), "{end:?}");
    }
}

#[test]
fn a_trace_without_gpu_records_is_not_called_idle() {
    let trace = nsys("crash.kill");
    let report = json(&["report", &trace]);
    assert_eq!(rows(&report["devices"]).len(), 0);
    assert!(report["quality"]["no_gpu_records"].is_string());
    for name in ["report", "gaps", "overlap"] {
        let text = text(&[name, &trace]);
        assert!(text.starts_with("This trace has") && !text.contains("idle"), "{text}");
    }
}

#[test]
fn every_json_field_is_documented() {
    fn fields<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        value.as_array().into_iter().flatten().for_each(|item| fields(item, found));
        for (key, value) in value.as_object().into_iter().flatten() {
            found.push(key);
            // Those are described on the pages of their own topics.
            if !["counters", "hang", "faults"].contains(&key.as_str()) {
                fields(value, found);
            }
        }
    }
    let [legacy, train] =
        ["legacy_stream", "train"].map(|it| format!("fixtures/pairs/cuwhy/{it}.bad.sqlite.gz"));
    let mut outputs = vec![
        json(&["report", &legacy, &train]),
        json(&["diff", &legacy, &nsys("legacy_stream.fixed")]),
        json(&["whatif", &legacy, "--fix", "legacy-stream"]),
        json(&["why", &legacy, "8"]),
        json(&["explain"]),
        json(&["report", &train, "--range", "work"]),
        serde_json::from_str(
            &crate::cuwhy(&["check", &legacy, "--max-idle", "0%", "--json"]).stdout,
        )
        .unwrap(),
    ];
    outputs
        .extend(["report", "ops", "gaps", "overlap", "kernels"].map(|name| json(&[name, &legacy])));
    let (manual, mut found) = (include_str!("../../docs/json.md"), Vec::new());
    outputs.iter().for_each(|output| fields(output, &mut found));
    found.retain(|key| {
        !manual.contains(&format!("`{key}`")) && !manual.contains(&format!("`{key}[]`"))
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn copies_have_their_bytes_and_kernels_have_none() {
    let report = json(&["report", &nsys("pipeline.bad")]);
    assert_eq!(report["top_copies"][0]["bytes"], 96 * (4 << 20));
    assert!(report["top_kernels"][0].get("bytes").is_none());
}
