//! `cuwhy doctor`, on this machine and on recorded checkups.

use crate::{Outcome, command, cuwhy, json, refusal, text, unwrapped};

const HEALTHY: &str = "fixtures/doctor/h200.json";
const BLOCKING: &str = "fixtures/doctor/h200.launch_blocking.json";

/// The variable hides the GPU on a machine that has one.
#[test]
fn without_a_gpu_it_says_so_and_exits_1() {
    let run = |arguments: &[&str]| {
        Outcome::of(command().args(arguments).env("CUDA_VISIBLE_DEVICES", "-1")).expect_status(1)
    };
    let outcome = run(&["doctor"]);
    assert!(outcome.stdout.starts_with("This machine could not be tested"));
    assert_eq!(outcome.stderr, "");

    let folder = tempfile::tempdir().unwrap();
    let sent_back = folder.path().join("theirs.json");
    std::fs::write(&sent_back, run(&["doctor", "--json"]).stdout).unwrap();
    assert_eq!(run(&["doctor", sent_back.to_str().unwrap()]).stdout, outcome.stdout);
}

#[test]
fn the_exit_status_is_the_verdict() {
    assert_eq!(json(&["doctor", HEALTHY])["verdict"]["passed"], true);
    let failed = cuwhy(&["doctor", BLOCKING]).expect_status(1);
    assert!(unwrapped(&failed.stdout).contains("→ Unset CUDA_LAUNCH_BLOCKING."));
}

#[test]
fn reads_files_as_windows_saves_them() {
    let original = text(&["doctor", HEALTHY, "--json"]).replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{original}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("theirs.json");
    for bytes in [utf16, format!("\u{feff}{original}").into_bytes()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(text(&["doctor", path.to_str().unwrap()]), text(&["doctor", HEALTHY]));
    }
}

#[test]
fn refuses_other_files() {
    assert!(refusal(&["doctor", "Cargo.toml"]).contains("not the output of `cuwhy doctor --json`"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("theirs.json");
    std::fs::write(&path, r#"{"cuwhy_doctor": 2}"#).unwrap();
    assert!(refusal(&["doctor", path.to_str().unwrap()]).contains("a newer cuwhy wrote it"));
}
