use serde_json::Value;

use super::Budget;
use crate::import::{self, Source};
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND, MILLISECOND, Ns};
use crate::{Filter, store};

const STEPS: usize = 3000;

/// Each step launches kernels one by one, waits, and pauses. `extra` lengthens a step's pause.
fn reports(extra: impl Fn(usize) -> Ns) -> [Value; 2] {
    let (mut sketch, mut random, mut now) =
        (Sketch::new(), fastrand::Rng::with_seed(1), MILLISECOND);
    for step in 0..STEPS {
        for (name, stream) in [("load", 13), ("solve", 14), ("store", 13)] {
            let end = now + random.i64(90..110) * MICROSECOND;
            sketch.kernel(name, stream, now..now + 4000, now + 6000..end);
            sketch.call("cudaDeviceSynchronize", now + 5000..end + 2000);
            now = end + 3000;
        }
        now += random.i64(180..220) * MICROSECOND + extra(step);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("long.sqlite");
    store::write(&sketch.finish(), &path, false).unwrap();
    [Some(Budget(1200)), None].map(|budget| {
        let capture = import::read_within(&Source::at(&path), budget).unwrap().remove(0);
        assert_eq!(capture.trace.ops.len() < 2 * STEPS, budget.is_some());
        serde_json::to_value(crate::Trace(capture).scope(&Filter::default()).unwrap().report())
            .unwrap()
    })
}

#[track_caller]
fn assert_agree([excerpt, exact]: &[Value; 2]) {
    for field in ["span_ns", "devices", "streams", "top_kernels", "quality"] {
        assert_eq!(excerpt[field], exact[field], "{field}");
    }
    let ratio = |field: &str| {
        excerpt["steps"][field].as_f64().unwrap() / exact["steps"][field].as_f64().unwrap()
    };
    for field in ["count", "mean_ns", "median_ns", "p99_ns", "worst_ns"] {
        assert!((ratio(field) - 1.0).abs() < 0.03, "{field}: {}", ratio(field));
    }
    let [own, right] = [excerpt, exact].map(|it| &it["findings"][0]);
    assert_eq!(own["causes"], right["causes"]);
    let error = own["gain_ns"].as_f64().unwrap() - right["gain_ns"].as_f64().unwrap();
    assert!(error.abs() < 0.02 * exact["span_ns"].as_f64().unwrap(), "{own}\n{right}");
}

#[test]
fn an_excerpt_gives_exact_counts_and_nearly_the_same_gains() {
    let reports = reports(|_| 0);
    assert_agree(&reports);
    assert!(reports[0]["excerpt"]["outliers"] == 0 && reports[1]["excerpt"].is_null());
}

#[test]
fn one_slow_step_is_found_and_explained() {
    let reports = reports(|step| if step == 1777 { 2 * MILLISECOND } else { 0 });
    assert_agree(&reports);
    assert_eq!(reports[0]["steps"]["slow_count"], 1);
    assert_eq!(reports[0]["steps"]["slow_extras"][0]["cause"], "host-work");
}

#[test]
fn more_outliers_than_are_analysed_count_in_full() {
    let reports = reports(|step| if step % 15 == 7 { 10 * MILLISECOND } else { 0 });
    assert_agree(&reports);
    let excerpt = &reports[0]["excerpt"];
    assert!(excerpt["outliers_analysed"].as_i64() < excerpt["outliers"].as_i64());
}
