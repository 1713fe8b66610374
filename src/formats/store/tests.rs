use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::types::Value::{self, Integer, Real};
use tempfile::TempDir;

use super::*;
use crate::plumbing::sqlite::Database;
use crate::trace::sketch::Sketch;
use crate::trace::*;

/// What fixtures/store/format1.sqlite.gz holds.
fn first_sample() -> Trace {
    let mut sketch = Sketch::new();
    sketch.range("work", 1..100_000);
    for round in 0..70 {
        let at = 10 + round * 1000;
        sketch.kernel("void ns::step<float>(float*)", 13, at..at + 5, at + 10..at + 500);
        sketch.copy(
            (Memory::Device, Memory::Pageable),
            4,
            7,
            at + 20..at + 600,
            at + 510..at + 520,
        );
    }
    sketch.call("cudaGraphLaunch", 80_000..80_010);
    sketch.op(13, Work::Graph { id: 3 }, 80_020..80_030);
    sketch.op(13, Work::Memset { bytes: 64, memory: Memory::Managed }, 80_040..80_050);
    let (thread, context) = (sketch.thread, sketch.context);
    let builder = &mut sketch.builder;
    let (function, file) = (Some(builder.text("main")), Some(builder.text("it's.cu")));
    let frame = Frame { function, file, line: Some(71), is_user: true, ..Frame::default() };
    let bare = Frame { module: file, offset: Some(u64::MAX), ..Frame::default() };
    builder.stack(Stack { frames: vec![bare] });
    let stack = Some(builder.stack(Stack { frames: vec![bare, frame] }));
    let arguments = Some(builder.arguments(Arguments {
        status: Some(-1),
        context: Some(context),
        kernel: function,
        address: Some(1 << 63),
        host_memory: Some(Memory::Pinned),
        direction: None,
        ..Arguments::default()
    }));
    let kind = OverheadKind::FunctionLoad;
    builder.overhead(Overhead { start: 11, end: 13, kind, thread: Some(thread), call: None }, 0);
    let call = sketch.call_on("cudaStreamWaitEvent", 90_000..99_000, Some(13), Some(5));
    (call.stack, call.arguments, call.is_open) = (stack, arguments, true);
    let trace = &mut sketch.builder.trace;
    trace.ops.first_mut().unwrap().channel = Some(9);
    trace.blind.push(Interval::new(85_000, 86_000));
    trace.quality.add(Counter::DroppedRecords, 12);
    trace.origin.rank = Some(3);
    trace.recording = Some(Recording { command: vec!["./a".into()], ..Recording::default() });
    trace.processes.first_mut().unwrap().environment = Some(vec![("CUDA_A".into(), "1".into())]);
    trace.devices.first_mut().unwrap().compute_capability = Some((9, 0));
    sketch.finish()
}

/// Uses every table and every kind of value. fixtures/store/format2.sqlite.gz holds the same.
fn sample() -> Trace {
    use ThreadState::*;
    let mut trace = first_sample();
    trace.arguments.first_mut().unwrap().content = Some(u64::MAX - 7);
    let (peer, context) = (trace.arguments.first_mut().unwrap(), Some(ContextId::new(0)));
    (peer.to_context, peer.from_context) = (context, context);
    trace.contexts.first_mut().unwrap().primary = Some(9);
    let mut deeper = trace.stacks.last().unwrap().clone();
    deeper.frames.insert(0, Frame { line: Some(3), is_python: true, ..Frame::default() });
    let (deeper, empty) = (trace.stacks.push(deeper), trace.stacks.push(Stack::default()));
    let states = [Running, Tracing, Collecting, Starved, Gil, Io, Sleeping, Waiting];
    trace.samples.extend(states.into_iter().zip(1..).map(|(state, at)| Sample {
        start: 100 * at,
        end: 100 * at + if state == Gil { 100 } else { 50 },
        thread: ThreadId::new(0),
        state,
        stack: (state != Starved).then_some(if state == Io { empty } else { deeper }),
        holder: (state == Gil).then_some(StackId::new(1)),
    }));
    trace.processes.first_mut().unwrap().rank = Some(3);
    trace.memberships.push(Membership {
        process: ProcessId::new(0),
        communicator: u64::MAX - 1,
        size: Some(8),
        member: None,
        parent: Some(7),
        key: Some(-2),
    });
    trace.exchanges.push(Exchange {
        communicator: Some(u64::MAX - 1),
        sequence: Some(4),
        member: Some(1),
        size: Some(8),
        peer: Some(0),
        bytes: Some(64),
        datatype: Some("MPI_FLOAT".into()),
        stack: Some(deeper),
        is_open: true,
        ..Exchange::new(Interval::new(900, 950), ThreadId::new(0), "MPI_Reduce".into())
    });
    trace
}

fn unpacked(packed: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut file).unwrap();
    file
}

const FORMAT_1: &[u8] = include_bytes!("../../../fixtures/store/format1.sqlite.gz");
const FORMAT_2: &[u8] = include_bytes!("../../../fixtures/store/format2.sqlite.gz");

fn stored() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a b?#%é.sqlite");
    write(&sample(), &path, false).unwrap();
    (folder, path)
}

fn load(path: &Path) -> anyhow::Result<Trace> {
    read(&Database::open(path)?)
}

#[test]
fn a_trace_comes_back_equal() {
    let (folder, path) = stored();
    assert_eq!(load(&path).unwrap(), sample());
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_table_of_many_batches_comes_back_in_order_or_not_at_all() {
    let mut sketch = Sketch::new();
    (1..40_000).for_each(|at| _ = sketch.call("cudaFree", at..at + 1));
    let (trace, (_folder, path)) = (sketch.finish(), stored());
    write(&trace, &path, true).unwrap();
    assert!(load(&path).unwrap() == trace);

    // A page in the last batch, where an error has no later batch to be noticed by.
    let mut bytes = std::fs::read(&path).unwrap();
    let page = bytes.len() / 4096 * 9 / 10;
    bytes[page * 4096..][..4096].fill(0xff);
    std::fs::write(&path, bytes).unwrap();
    let (database, bar) =
        (Database::open(&path).unwrap(), crate::plumbing::progress::Progress::new("", None));
    let error = database.scan("raw_calls", ["start"], &bar, |_| Ok(())).unwrap_err();
    assert!(error.to_string().contains("malformed"), "{error}");
}

#[test]
fn every_format_stays_readable_and_untouched() {
    // That table is optional, and came later.
    let second = Trace { memberships: Vec::new(), ..sample() };
    for (packed, expected) in [(FORMAT_1, first_sample()), (FORMAT_2, second)] {
        let file = unpacked(packed);
        let before = std::fs::read(&file).unwrap();
        assert_eq!(load(file.path()).unwrap(), expected);
        assert!(std::fs::read(&file).unwrap() == before);
    }
    let file = unpacked(FORMAT_1);
    Connection::open(&file).unwrap().execute_batch("UPDATE raw_stacks SET frames = 9").unwrap();
    assert!(load(file.path()).unwrap_err().to_string().contains("raw_frames has too few rows"));
}

#[test]
fn the_views_of_format_1_give_the_same_after_migration() {
    let (old, (_folder, path)) = (unpacked(FORMAT_1), stored());
    write(&load(old.path()).unwrap(), &path, true).unwrap();
    let rows = |path: &Path, query: &str| -> Vec<Vec<Value>> {
        let connection = Connection::open(path).unwrap();
        let mut select = connection.prepare(query).unwrap();
        let columns = select.column_count();
        let rows = select.query_map([], |row| (0..columns).map(|i| row.get(i)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    };
    let views = rows(old.path(), "SELECT name FROM sqlite_master WHERE type = 'view'");
    assert_eq!(views.len(), 12);
    for view in views {
        let Value::Text(view) = &view[0] else { panic!("{view:?}") };
        let query = format!("SELECT * FROM {view}");
        assert_eq!(rows(&path, &query), rows(old.path(), &query), "{view}");
    }
}

#[test]
fn deep_stacks_share_their_callers() {
    let frame = |line| Frame { line: Some(line), is_python: true, ..Frame::default() };
    let stack = |leaf| Stack { frames: [leaf].into_iter().chain(0..200).map(frame).collect() };
    let trace = Trace { stacks: (0..2000).map(stack).collect(), ..Trace::default() };
    let (_folder, path) = stored();
    write(&trace, &path, true).unwrap();
    assert!(load(&path).unwrap() == trace);
    assert!(path.metadata().unwrap().len() < 250_000);
}

#[test]
fn nothing_is_overwritten_without_force_or_by_a_failed_write() {
    let (folder, path) = stored();
    let refusal = write(&Trace::default(), &path, false).unwrap_err();
    assert!(refusal.to_string().contains("--force"));
    assert!(write_with(&Trace::default(), &path, true, |_| anyhow::bail!("no")).is_err());
    assert_eq!(load(&path).unwrap(), sample());
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    write(&Trace::default(), &path, true).unwrap();
    assert_eq!(load(&path).unwrap(), Trace::default());
}

#[test]
fn a_file_that_appears_during_the_write_is_kept() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace.sqlite");
    assert!(write_with(&sample(), &path, false, |_| Ok(std::fs::write(&path, "theirs")?)).is_err());
    assert_eq!(std::fs::read(&path).unwrap(), b"theirs");
}

#[test]
fn edited_files_are_refused_with_the_reason() {
    for (edit, reason) in [
        ("PRAGMA user_version = 3", "newer cuwhy"),
        ("UPDATE raw_ops SET stream = 99", "raw_ops has an impossible stream"),
        ("UPDATE raw_calls SET \"end\" = 0", "raw_calls has impossible or unsorted times"),
        ("DELETE FROM raw_calls WHERE id = 2", "raw_calls has rows missing"),
        ("DROP TABLE raw_ops", "no table raw_ops"),
        ("UPDATE raw_stacks SET path = 9", "raw_paths has impossible stacks"),
        ("UPDATE raw_paths SET caller = id", "raw_paths has impossible stacks"),
        ("UPDATE raw_paths SET frame = 0", "raw_paths has impossible stacks"),
        ("UPDATE raw_samples SET holder = 9", "raw_samples has an impossible holder"),
        ("UPDATE raw_samples SET start = 1", "raw_samples has impossible or unsorted times"),
        ("DROP TABLE raw_samples", "no table raw_samples"),
    ] {
        let (_folder, path) = stored();
        Connection::open(&path).unwrap().execute_batch(edit).unwrap();
        let error = load(&path).unwrap_err().to_string();
        assert!(error.contains(reason), "{edit}: {error}");
    }
}

const MANUAL: &str = include_str!("../../../docs/sql.md");

#[test]
fn the_documented_queries_answer() {
    let (_folder, path) = stored();
    let connection = Connection::open(path).unwrap();
    let queries =
        MANUAL.split("```sql").skip(1).take(4).filter_map(|rest| rest.split("```").next());
    let first_rows = Vec::from_iter(queries.map(|query| {
        let cells =
            |row: &rusqlite::Row| (0..3).map(|i| row.get(i)).collect::<Result<Vec<Value>, _>>();
        connection.query_row(query, [], cells).unwrap()
    }));
    let text = |text: &str| Value::Text(text.into());
    assert_eq!(first_rows[0][1..], [Integer(70), Real(70.0 * 490.0 / 1e6)]);
    assert_eq!(first_rows[1][2], Real(10.51));
    assert_eq!(first_rows[2], [text("DtoH"), text("device"), text("pageable")]);
    assert_eq!(first_rows[3], [text("it's.cu:71"), text("gil"), Real(100.0 / 1e6)]);
}

#[test]
fn every_view_has_rows_and_is_documented_column_by_column() {
    let (_folder, path) = stored();
    let connection = Connection::open(path).unwrap();
    let mut views =
        connection.prepare("SELECT name FROM sqlite_master WHERE type = 'view'").unwrap();
    for view in views.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap) {
        let line =
            MANUAL.lines().find(|line| line.starts_with(&format!("| `{view}` |"))).expect(&view);
        let mut select = connection.prepare(&format!("SELECT * FROM {view}")).unwrap();
        for column in select.column_names().iter().filter(|name| !name.ends_with("_ns")) {
            assert!(line.contains(&format!("`{column}`")), "{view}.{column}");
        }
        assert!(select.exists([]).unwrap(), "{view}");
    }
    let site = "SELECT site, file FROM calls JOIN frames USING (stack) WHERE depth = 1";
    let found: (String, String) = connection.query_row(site, [], |row| row.try_into()).unwrap();
    assert_eq!(found, ("it's.cu:71".into(), "it's.cu".into()));
}
