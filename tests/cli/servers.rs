//! A recorded server, whose background thread pins memory at serve.py:31.

use crate::{cuwhy, gunzip, json, nsys};

const SERVER: &str = "fixtures/field/server.sqlite.gz";

#[test]
fn the_holder_of_the_drivers_lock_leads_with_or_without_annotations() {
    let bare = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bare, gunzip(SERVER)).unwrap();
    rusqlite::Connection::open(&bare).unwrap().execute_batch("DELETE FROM raw_ranges").unwrap();
    for path in [SERVER, bare.path().to_str().unwrap()] {
        let report = json(&["report", path]);
        let (requests, first) = (&report["requests"], &report["findings"][0]);
        assert!((1090..=1098).contains(&requests["count"].as_i64().unwrap()));
        assert!(requests["p99_ns"].as_i64() > Some(60_000_000) && report["steps"].is_null());
        assert_eq!([&first["causes"][0], &first["site"]], ["driver-lock", "serve.py:31"]);
        assert!(first["predicted_p99_ns"].as_i64().unwrap() < 10_000_000);
        let whatif = json(&["whatif", path, "--fix", "driver-lock"]);
        assert_eq!(whatif["predicted_p99_ns"], first["predicted_p99_ns"]);
        // It has no samples, so nothing shows where its requests come from.
        assert_eq!(report["idle_by_cause"][0]["cause"], "host-work");
        // The two longest are start-up's.
        assert_eq!(report["largest_gaps"][2]["cause"], "driver-lock");
    }
}

#[test]
fn named_requests_make_the_time_between_them_no_loss() {
    let report = json(&["report", SERVER, "--requests", "batch"]);
    assert_eq!(report["idle_by_cause"][0]["cause"], "no-request");
    assert_eq!(report["findings"][0]["site"], "serve.py:31");
    assert!(json(&["diff", SERVER, SERVER])["a"]["steps"].is_null());
}

#[test]
fn check_limits_p99_and_cannot_tell_without_requests() {
    let check = |path, limit| cuwhy(&["check", path, "--max-p99", limit]);
    assert!(check(SERVER, "10ms").expect_status(1).stdout.contains("serve.py:31"));
    check(SERVER, "100ms").expect_status(0);
    // Its threads each make one burst, as a server's might.
    check(&nsys("readback.bad_three"), "1s").expect_status(2);
}

fn field(name: &str) -> serde_json::Value {
    json(&["report", &format!("fixtures/field/{name}.sqlite.gz")])
}

/// The p99 is that of a recording of the fixed program, made in the same run.
#[test]
fn other_slow_tails_get_their_cause_and_their_p99() {
    for (name, cause, fixed_ns) in [
        ("stream", "one-stream", 773e3),
        ("trim", "alloc-free", 798e3),
        ("upload", "pageable-copy", 1920e3),
    ] {
        let findings = field(&format!("{name}.bad"))["findings"].take();
        assert!([0, 1].iter().any(|&at| findings[at]["causes"][0] == cause), "{name}");
        let whatif =
            json(&["whatif", &format!("fixtures/field/{name}.bad.sqlite.gz"), "--fix", cause]);
        let error = whatif["predicted_p99_ns"].as_f64().unwrap() / fixed_ns - 1.0;
        assert!(error.abs() < 0.3, "{name}: {error}");
    }
}

#[test]
fn recorded_deadlocks_and_crashes_name_their_lines() {
    for (name, field_name, lines) in [
        ("opposite_orders", "hang", &[36, 30][..]),
        ("forked_lock", "hang", &[57, 45]),
        ("bad_label", "crash", &[103]),
        ("leak", "crash", &[95]),
    ] {
        let summary = field(name)[field_name]["summary"].to_string();
        assert!(
            lines.iter().all(|line| summary.contains(&format!("troubles.py:{line}"))),
            "{summary}"
        );
    }
}

/// `fixtures/programs/field/batcher.py`. Its clients measured 10.2 to 10.4 ms less without the timer.
#[test]
fn a_batchers_timer_is_a_finding_and_the_wait_for_requests_is_none() {
    let source = std::fs::read_to_string("fixtures/programs/field/batcher.py").unwrap();
    for kind in ["asyncio", "executor", "threads"] {
        let is_culprit = |line: &str| line.contains("# culprit") && line.contains(kind);
        let line = source.lines().position(is_culprit).unwrap() + 1;
        let report = json(&["report", &format!("fixtures/field/batcher.{kind}.10.sqlite.gz")]);
        let (requests, first) = (&report["requests"], &report["findings"][0]);
        assert!((149..=150).contains(&requests["count"].as_i64().unwrap()), "{requests}");
        assert_eq!([&first["reason"], &first["site"]], ["sleeping", &format!("batcher.py:{line}")]);
        assert!(
            (9_500_000..11_500_000).contains(&first["p99_gain_ns"].as_i64().unwrap()),
            "{first}"
        );
        assert_eq!(requests["may_be_starved"], false);
    }
    let without = "fixtures/field/batcher.executor.0.sqlite.gz";
    assert!(json(&["report", without])["requests"]["batching_ns"].is_null());
    let with = "fixtures/field/batcher.executor.10.sqlite.gz";
    cuwhy(&["check", with, "--baseline", without]).expect_status(1);
    cuwhy(&["check", without, "--baseline", with]).expect_status(0);
    assert_eq!(json(&["diff", without, with])["causes"][0], "host-work");
}

#[test]
fn a_window_of_a_few_requests_is_still_a_servers() {
    let trace = "fixtures/field/batcher.asyncio.10.sqlite.gz";
    let report = json(&["report", trace, "--from", "1s", "--to", "1.3s"]);
    assert!((5..20).contains(&report["requests"]["count"].as_i64().unwrap()));
    assert_eq!(report["findings"][0]["reason"], "sleeping");
}
