//! Where the GPU's time goes, and what faster kernels would gain, on real recordings.

use serde_json::Value;

use crate::{cuwhy, json, pair, text, unwrapped};

const FP32: &str = "fixtures/apps/healthy_thread.bad.sqlite.gz";

fn sum(rows: &Value, field: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row[field].as_f64().unwrap()).sum()
}

#[test]
fn classes_lines_and_kernels_each_add_up_to_the_busy_step() {
    let (kernels, report) = (json(&["kernels", FP32]), json(&["report", FP32]));
    let step = report["steps"]["mean_ns"].as_f64().unwrap();
    for table in ["classes", "lines", "kernels"] {
        let share = sum(&kernels[table], "time_ns") / step;
        assert!((0.95..=1.0).contains(&share), "{table}: {share}");
    }
    assert_eq!(kernels["lines"][0]["site"], report["headroom"][0]["site"]);
    let csv = text(&["kernels", FP32, "--csv"]);
    assert_eq!(csv.lines().count(), kernels["kernels"].as_array().unwrap().len() + 1);
}

#[test]
fn every_profiler_shows_the_same_headroom() {
    let kineto = "fixtures/pairs/kineto/inference.fixed.json.gz".to_owned();
    for trace in [pair("cuwhy", "inference.fixed"), pair("nsys", "inference.fixed"), kineto] {
        let hint = &json(&["report", &trace, "--range", "work"])["headroom"][0];
        assert_eq!(hint["kind"], "layout", "{trace}");
        assert!(hint["fix"].as_str().unwrap().contains("torch.channels_last"));
        assert_eq!(hint["changes_numerics"], false);
    }
}

#[test]
fn a_hint_is_the_same_in_pieces() {
    let [whole, cut] = [&["--exact"][..], &["--pieces", "7"]]
        .map(|flags| sum(&json(&[&["report", FP32], flags].concat())["headroom"], "high_gain_ns"));
    assert!(whole > 0.0 && (cut / whole - 1.0).abs() < 0.01, "{whole}, {cut}");
}

#[test]
fn a_check_can_deny_headroom_and_excuse_its_line() {
    let check = |more: &[&str]| cuwhy(&[&["check", FP32, "--steady", "--deny"], more].concat());
    let failed = check(&["no-tensor-cores"]).expect_status(1).stdout;
    assert!(
        unwrapped(&failed).contains("plain fp32") && failed.contains("healthy_thread.py:23"),
        "{failed}"
    );
    check(&["no-tensor-cores", "--allow-site", "healthy_thread.py"]).expect_status(0);
    check(&["layout,unaligned"]).expect_status(0);
    assert!(check(&["no-tensorcores"]).expect_status(2).stderr.contains("mean no-tensor-cores"));
}

#[test]
fn a_diff_names_the_class_that_changed() {
    let [a, b] = ["pipeline.fixed", "pipeline.bad"].map(crate::nsys);
    let diff = json(&["diff", &a, &b, "--range", "work"]);
    assert_eq!(diff["classes"][0]["class"], "transfers");
    assert!(diff["classes"][0]["change_ns"].as_i64().unwrap() > 50_000_000);
}

#[test]
fn kernels_have_their_lines_in_a_window_that_lacks_the_first_steps() {
    let lines = &json(&["kernels", "fixtures/field/mnist_window.sqlite.gz"])["lines"];
    let known = lines.as_array().unwrap().iter().filter(|line| !line["site"].is_null());
    let known = Value::from_iter(known.cloned());
    assert!(sum(&known, "time_ns") > 0.95 * sum(lines, "time_ns"), "{lines}");
}

#[test]
fn the_backward_pass_of_a_graphed_model_has_the_models_line() {
    let lines = &json(&["kernels", "fixtures/field/graphed_model.sqlite.gz"])["lines"];
    assert_eq!(lines[0]["site"], "t5.py:74");
    assert!(lines[0]["time_ns"].as_f64().unwrap() > 0.75 * sum(lines, "time_ns"), "{lines}");
}
