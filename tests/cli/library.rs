//! The library, as another crate sees it.

use cuwhy::{Cause, Filter, Rules, Status, Trace};
use serde_json::to_value;

use crate::{cuwhy, json, nsys};

#[test]
fn results_serialize_to_what_the_commands_print() {
    let path = nsys("legacy_stream.bad");
    let (trace, mut filter) = (Trace::open(&path).unwrap(), Filter::default());
    filter.range = Some("work".into());
    let scope = trace.scope(&filter).unwrap();
    let same = |result: String, command: &[&str]| {
        let printed = json(&[command, &[&path, "--range", "work"]].concat());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&result).unwrap(), printed);
    };
    same(serde_json::to_string(&scope.report()).unwrap(), &["report"]);
    let estimate = scope.whatif(&[Cause::LegacyStream], None).unwrap();
    same(serde_json::to_string(&estimate).unwrap(), &["whatif", "--fix", "legacy-stream"]);

    let baseline = nsys("legacy_stream.fixed");
    let rules = format!("[check]\ndeny = ['legacy-stream', 'alloc-free']\nbaseline = '{baseline}'");
    let check = trace.check(&rules.parse().unwrap()).unwrap();
    assert_eq!(check.status, Status::Failed);
    let flags = ["--json", "--deny", "legacy-stream,alloc-free", "--baseline", &baseline];
    let printed = cuwhy(&[&["check", &path], &flags[..]].concat()).expect_status(1).stdout;
    assert_eq!(to_value(check).unwrap(), printed.parse::<serde_json::Value>().unwrap());
}

#[test]
fn errors_name_their_cause() {
    let words = |error: Option<cuwhy::Error>| error.expect("an error").to_string();
    assert!(words(Trace::open("absent.sqlite").err()).contains("absent.sqlite"));
    assert!(words("[check]".parse::<Rules>().err()).contains("no rule"));
    let (trace, mut filter) = (Trace::open(nsys("pipeline.bad")).unwrap(), Filter::default());
    let whole = trace.scope(&filter).unwrap();
    assert!(words(whole.whatif(&[Cause::HostWork], Some("a.cu:1")).err()).contains("a.cu:1"));
    (filter.from, filter.to) = (Some(i64::MIN), Some(i64::MAX));
    assert_eq!(trace.scope(&filter).unwrap().span_ns(), whole.span_ns());
    filter.devices = vec![9];
    assert!(words(trace.scope(&filter).err()).contains("GPU 9"));
}

#[cfg(target_os = "linux")]
#[test]
fn opening_a_packed_trace_leaves_the_hosts_signals_alone() {
    Trace::open(nsys("pipeline.bad")).unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGXFSZ] {
        assert_eq!(caught >> (signal - 1) & 1, 0, "{signal}");
    }
}
