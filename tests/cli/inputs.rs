//! What is read as a trace, and how the rest is refused.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, command, cuwhy, gunzip, json, nsys, refusal, text};

const KINETO: &[u8] = include_bytes!("../../fixtures/quirks/kineto_2025.json");

fn export() -> Vec<u8> {
    gunzip(nsys("pipeline.bad"))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn database(statements: &str) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    rusqlite::Connection::open(file.path()).unwrap().execute_batch(statements).unwrap();
    fs::read(file.path()).unwrap()
}

pub fn file(folder: &TempDir, name: &str, bytes: &[u8]) -> String {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path.into_os_string().into_string().unwrap()
}

pub fn total(report: &Value, field: &str) -> i64 {
    report["devices"].as_array().unwrap().iter().map(|gpu| gpu[field].as_i64().unwrap()).sum()
}

/// The expected rows are those of `nsys stats --report cuda_gpu_trace`, from nsys 2025.3.1.
#[test]
fn ops_agree_with_nsys() {
    let expected = Vec::from_iter(include_str!("cuda_gpu_trace.csv").lines().skip(1));
    let mut found = Vec::new();
    for name in ["legacy_stream.bad", "pipeline.bad", "graph_then_copy.bad.nodes"] {
        let table = text(&["ops", "--csv", &nsys(name)]);
        for row in csv::Reader::from_reader(table.as_bytes()).deserialize() {
            let row: std::collections::HashMap<String, String> = row.unwrap();
            found.push([name, &row["start_ns"], &row["duration_ns"], &row["stream"]].join(","));
        }
    }
    assert_eq!(found, expected);
}

#[test]
fn content_decides_whatever_the_name_and_nothing_is_written_beside_it() {
    let folder = TempDir::new().unwrap();
    let mut logging = export();
    // These two bytes ask for a write-ahead log, which a plain open would create files for.
    logging[18..20].fill(2);
    let inputs = [
        (export(), 293),
        (gzip(&export()), 293),
        (logging, 293),
        (KINETO.into(), 3),
        (gzip(KINETO), 3),
    ];
    let name = if cfg!(windows) { "a b#%41é.txt" } else { "a b?mode=rw#%41é.txt" };
    for (bytes, ops) in inputs {
        let path = file(&folder, name, &bytes);
        assert_eq!(text(&["ops", "--csv", &path]).lines().count(), 1 + ops);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn bad_inputs_are_refused_with_their_cause() {
    let folder = TempDir::new().unwrap();
    let (export, mut flipped) = (export(), gzip(KINETO));
    *flipped.iter_mut().nth_back(6).unwrap() ^= 1;
    let bomb = [gzip(b"[ "), gzip(&vec![b','; 1 << 20]).repeat(100)].concat();
    let nvprof = database("CREATE TABLE StringTable(_id_, value); CREATE TABLE Version(version)");
    let newer = database("PRAGMA application_id = 1668642681; PRAGMA user_version = 99");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"hello", "not a trace"),
        (b"{\"a\": 1}", "traceEvents"),
        (b"PK\x03\x04", "zip"),
        (b"version https://git-lfs", "git lfs pull"),
        (&nvprof, "nvprof"),
        (&database("CREATE TABLE songs(title)"), "SQLite database, but not a trace"),
        (&newer, "newer cuwhy"),
        (&export[..export.len() / 2], "damaged or was cut short"),
        (&export[..20], "damaged or was cut short"),
        (&gzip(&export)[..9000], "cut short"),
        (&flipped, "gzip data is damaged"),
        (&bomb, "limit"),
    ] {
        let path = file(&folder, "input", bytes);
        let message = refusal(&["overlap", &path]);
        assert!(message.contains(cause) && message.contains(&path), "{cause}: {message}");
    }
    let empty = TempDir::new().unwrap();
    for name in ["report", "gaps"] {
        assert!(refusal(&[name, empty.path().to_str().unwrap()]).contains("no trace"));
    }
}

#[test]
fn a_cut_kineto_file_gives_what_it_holds_with_a_warning() {
    let folder = TempDir::new().unwrap();
    let packed =
        fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/kineto/train.bad.json.gz"))
            .unwrap();
    let path = file(&folder, "cut.json.gz", &packed[..packed.len() * 3 / 4]);
    let outcome = cuwhy(&["report", "--json", "--range", "work", &path]).expect_status(0);
    assert!(outcome.stderr.contains("cut short"), "{}", outcome.stderr);
    let report = serde_json::from_str(&outcome.stdout).unwrap();
    assert!((1..900).contains(&total(&report, "kernels")));
    assert!(total(&report, "blind_ns") > 0);
}

#[cfg(unix)]
#[test]
fn a_report_is_exported_by_nsys_or_the_command_is_printed() {
    let (folder, tools) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let report = file(&folder, "my run.nsys-rep", b"NVIDIA Tegra Profiler Report 1.\n");
    let ops = || Outcome::of(command().args(["ops", "--csv", &report]).env("PATH", tools.path()));
    assert!(
        ops()
            .expect_status(2)
            .stderr
            .contains(&format!("nsys export --type sqlite --include-json true '{report}'"))
    );

    // A shell makes the stand-in: a script that this process held open could not be run.
    let source = file(&tools, "export.sqlite", &export());
    let new = r#"[ "$6 $7" = "--include-json true" ] || exit 1"#;
    let old = r#"[ $# = 6 ] || { echo "unrecognised option '$6'" >&2; exit 1; }"#;
    for check in [new, old] {
        let script = format!("#!/bin/sh\n{check}\nPATH=/usr/bin:/bin cp '{source}' \"$5\"");
        let script = file(&tools, "script", script.as_bytes());
        let mut install = std::process::Command::new("install");
        Outcome::of(install.arg(script).arg(tools.path().join("nsys"))).expect_status(0);
        assert_eq!(ops().expect_status(0).stdout.lines().count(), 1 + 293);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

/// The folder holds other people's recordings and a manifest.tsv of independent counts.
#[test]
#[ignore = "needs CUWHY_PUBLIC_TRACES"]
fn public_traces_have_the_counts_of_their_manifest() {
    let folder = std::env::var_os("CUWHY_PUBLIC_TRACES").expect("CUWHY_PUBLIC_TRACES is not set");
    let manifest = fs::read_to_string(Path::new(&folder).join("manifest.tsv")).unwrap();
    let rows = manifest.lines().skip(1).map(|line| Vec::from_iter(line.split('\t')));
    for row in rows.filter(|row| row[1] != "-") {
        let report = json(&["report", Path::new(&folder).join(row[0]).to_str().unwrap()]);
        for (field, expected) in ["kernels", "copies", "memsets", "busy_ns"].iter().zip(&row[1..]) {
            let found = total(&report, field).to_string();
            assert!(["-", &found].contains(expected), "{}: {field} is {found}", row[0]);
        }
    }
}

#[test]
fn what_a_cut_file_lacks_is_never_idle_time() {
    let whole = gunzip("fixtures/kineto/train.bad.json.gz");
    let folder = TempDir::new().unwrap();
    let [idle @ .., of_whole] = [80, 90, 95, 100].map(|percent| {
        let path = folder.path().join("cut.json");
        fs::write(&path, &whole[..whole.len() * percent / 100]).unwrap();
        let overlap = cuwhy(&["overlap", "--json", path.to_str().unwrap()]).expect_status(0);
        let overlap: Value = serde_json::from_str(&overlap.stdout).unwrap();
        overlap["devices"][0]["idle_ns"].as_i64().unwrap()
    });
    assert!(idle.iter().all(|&idle| idle > 0 && idle <= of_whole), "{idle:?} of {of_whole}");
}

#[test]
fn a_checkup_is_told_from_a_trace() {
    assert!(refusal(&["report", "fixtures/doctor/h200.json"]).contains("`cuwhy doctor --json`"));
}
