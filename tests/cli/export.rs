//! `cuwhy view` and `cuwhy export`. What a browser and Perfetto make of their files is tested in
//! tests/export.

use std::fs;

use rusqlite::Connection;

use crate::{Outcome, command, json, nsys, refusal, text};

#[test]
fn the_tables_agree_with_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, path) = (nsys("readback_loop.bad"), folder.path().join("out.sqlite"));
    let path = path.to_str().unwrap();
    text(&["export", &trace, "--range", "work", "-o", path]);
    let report = json(&["report", &trace, "--range", "work"]);
    assert_eq!(json(&["report", path, "--range", "work"])["findings"], report["findings"]);

    let database = Connection::open(path).unwrap();
    let number = |query: &str| database.query_row(query, [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(number("SELECT sum(duration_ns) FROM gaps"), report["devices"][0]["idle_ns"]);
    assert_eq!(
        number(
            "SELECT gain_ns FROM findings JOIN calls ON call = worst_call
             WHERE rank = 1 AND causes = 'small-readback' AND name = 'cudaStreamSynchronize'"
        ),
        report["findings"][0]["gain_ns"]
    );
    // A step goes once round the four streams.
    assert_eq!(number("SELECT count(*) FROM steps"), 50);
    assert_eq!(number("SELECT max(end_ns) - min(start_ns) - sum(duration_ns) FROM steps"), 0);
    // Each of the four streams runs dry before every kernel but its first.
    let starved = "SELECT count(*) FROM stream_gaps g JOIN ops o ON op = next_op
        WHERE cause = 'small-readback' AND name = 'stage1'
          AND g.end_ns = o.start_ns AND g.stream_id = o.stream_id";
    assert_eq!(number(starved), 196);
}

#[test]
fn outputs_are_named_after_the_trace_and_replace_nothing_by_accident() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| Outcome::of(command().current_dir(&folder).args(arguments));
    let trace = nsys("legacy_stream.bad");
    for (command, name) in
        [("view", "legacy_stream.bad.html"), ("export", "legacy_stream.bad.pftrace")]
    {
        let path = folder.path().join(name);
        fs::write(&path, "mine").unwrap();
        assert!(run(&[command, &trace]).expect_status(2).stderr.contains("--force"));
        assert_eq!(fs::read(&path).unwrap(), b"mine");
        run(&[command, &trace, "--force"]).expect_status(0);
        let first = fs::read(&path).unwrap();
        run(&[command, &trace, "--force"]).expect_status(0);
        assert!(first.len() > 1000 && first == fs::read(&path).unwrap());
    }
    run(&["export", &trace, "-o", "own.sqlite"]).expect_status(0);
    let onto_itself = run(&["export", "own.sqlite", "-o", "./own.sqlite", "--force"]);
    assert!(onto_itself.expect_status(2).stderr.contains("is the input"));
    run(&["view", "missing.sqlite"]).expect_status(2);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn export_refuses_names_of_formats_that_it_does_not_write() {
    let trace = nsys("legacy_stream.bad");
    assert!(refusal(&["export", &trace, "-o", "out.html"]).contains("cuwhy view"));
    assert!(refusal(&["export", &trace, "-o", "out.json"]).contains(".pftrace"));
}

#[test]
fn a_parquet_folder_keeps_the_ranks_of_one_run_and_no_unredacted_ones_beside_redacted_ones() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("job.parquet");
    let export = |traces: &str, flags: &[&str], status| {
        let mut command = command();
        command
            .arg("export")
            .args(traces.split(' ').map(|it| format!("fixtures/ranks/{it}.sqlite.gz")));
        Outcome::of(command.arg("-o").arg(&out).args(flags)).expect_status(status);
        (0..3).filter(|rank| out.join(format!("ops/rank={rank}")).exists()).collect::<Vec<_>>()
    };
    assert_eq!(export("straggler/2", &[], 0), [2]);
    assert_eq!(export("straggler/0", &["--force"], 0), [0, 2]);
    assert_eq!(export("straggler/1", &["--redact"], 2), [0, 1, 2]);
    assert_eq!(export("straggler/2", &["--redact", "--force"], 0), [1, 2]);
    assert_eq!(export("healthy/0 healthy/1", &["--redact", "--force"], 0), [0, 1]);
}

#[cfg(unix)]
#[test]
fn neither_a_signal_nor_a_file_size_limit_leaves_a_draft() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, binary) = (folder.path().join("t.sqlite"), env!("CARGO_BIN_EXE_cuwhy"));
    fs::write(&trace, crate::gunzip("fixtures/field/accumulate.sqlite.gz")).unwrap();
    let sh = |line: &str, status| {
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(&folder).args([
            "-c",
            &format!("{line}; s=$?; find . -name '.cuwhy-*'; exit $s"),
            binary,
        ]);
        assert_eq!(Outcome::of(&mut shell).expect_status(status).stdout, "", "{line}");
    };
    for command in [
        "view t.sqlite",
        "export t.sqlite",
        "export t.sqlite -o o.sqlite",
        "export t.sqlite -o o.parquet",
    ] {
        sh(&format!("ulimit -f 20; $0 {command}"), 2);
    }
    for (name, number) in [("TERM", libc::SIGTERM), ("USR1", libc::SIGUSR1)] {
        let wait = "until ls -d o.parquet/.cuwhy-* >/dev/null 2>&1 || ! kill -0 $!; do :; done";
        sh(
            &format!("$0 export t.sqlite -o o.parquet & {wait}; kill -{name} $!; wait $!"),
            128 + number,
        );
    }
}
