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
fn a_redacted_file_has_the_same_steps() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.sqlite");
    let steps = |flags: &[&str]| -> (i64, i64) {
        let trace = "fixtures/pairs/cuwhy/loss_item.bad.sqlite.gz";
        text(&[&["export", trace, "--force", "-o", path.to_str().unwrap()], flags].concat());
        let query = "SELECT count(*), min(start_ns) FROM steps";
        Connection::open(&path).unwrap().query_row(query, [], |row| row.try_into()).unwrap()
    };
    let plain = steps(&[]);
    assert_eq!((plain.0, plain), (20, steps(&["--redact"])));
}

#[test]
fn a_redacted_file_holds_no_name_or_path() {
    let folder = tempfile::tempdir().unwrap();
    let holds_names = |name: &str, flags: &[&str]| {
        let path = folder.path().join(name);
        let trace = "fixtures/pairs/cuwhy/readback_loop.bad.sqlite.gz";
        text(&[&["export", trace, "--force", "-o", path.to_str().unwrap()], flags].concat());
        let content = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        ["stage1", "scenarios", "readback_loop"].map(|word| content.contains(word))
    };
    for name in ["out.sqlite", "out.pftrace"] {
        assert_eq!(holds_names(name, &[]), [true; 3]);
        assert_eq!(holds_names(name, &["--redact"]), [false; 3]);
    }
}
