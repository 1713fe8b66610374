//! cuwhy's own format, with the analysis as extra tables. docs/sql.md describes them.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::Subject;
use super::subject::{Phase, Record, worst_instance};
use crate::analysis::cause::Cause;
use crate::formats::store;
use crate::trace::{Id, Interval};

const TABLES: &str = "
CREATE TABLE gaps (
    device INTEGER NOT NULL, cause TEXT NOT NULL,
    start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL);
CREATE TABLE stream_gaps (
    next_op INTEGER PRIMARY KEY, stream_id INTEGER NOT NULL, stream INTEGER NOT NULL,
    cause TEXT NOT NULL,
    start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL);
CREATE TABLE steps (
    step INTEGER PRIMARY KEY,
    start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL);
CREATE TABLE findings (
    rank INTEGER PRIMARY KEY, causes TEXT NOT NULL,
    gain_ns INTEGER NOT NULL, lost_ns INTEGER NOT NULL, predicted_ns INTEGER,
    site TEXT, worst_start_ns INTEGER NOT NULL, worst_end_ns INTEGER NOT NULL,
    worst_op INTEGER, worst_call INTEGER, explanation TEXT NOT NULL);";

pub fn write(path: &Path, force: bool, subject: &Subject) -> Result<()> {
    store::write_with(subject.trace, path, force, |database| {
        database.execute_batch(TABLES)?;
        write_gaps(database, subject)?;
        write_steps(database, subject)?;
        write_findings(database, subject)
    })
}

fn write_gaps(database: &Connection, subject: &Subject) -> Result<()> {
    let trace = subject.trace;
    let mut insert = database.prepare("INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, ?4 - ?3)")?;
    for slice in &subject.idle {
        let Interval { start, end } = slice.interval;
        insert.execute(params![
            trace.devices[slice.device].number,
            slice.blame.cause.name(),
            start,
            end
        ])?;
    }
    let mut insert =
        database.prepare("INSERT INTO stream_gaps VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6 - ?5)")?;
    for (id, op) in trace.ops.entries() {
        if let Some((Interval { start, end }, cause)) = subject.gap_before(id) {
            let (stream_id, stream) = (row_id(op.stream), trace.streams[op.stream].number);
            insert.execute(params![row_id(id), stream_id, stream, cause.name(), start, end])?;
        }
    }
    Ok(())
}

fn write_steps(database: &Connection, subject: &Subject) -> Result<()> {
    let mut insert = database.prepare("INSERT INTO steps VALUES (?, ?, ?, ?)")?;
    for &(phase, time) in &subject.phases {
        if let Phase::Step(number) = phase {
            insert.execute(params![number, time.start, time.end, subject.scope.clip(time)])?;
        }
    }
    Ok(())
}

fn write_findings(database: &Connection, subject: &Subject) -> Result<()> {
    let mut insert =
        database.prepare("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (finding, rank) in subject.diagnosis.findings.iter().zip(1..) {
        let (worst, record) = worst_instance(finding);
        let site = finding.site();
        insert.execute(params![
            rank,
            Cause::join(&finding.causes),
            finding.gain.span_ns,
            finding.lost_ns,
            finding.has_fix().then(|| subject.scope.span_ns() - finding.gain.span_ns),
            site.map(|frame| subject.trace.frame_site(frame)),
            worst.start,
            worst.end,
            if let Some(Record::Op(op)) = record { Some(row_id(op)) } else { None },
            finding.parts.first().and_then(|part| part.instance.call).map(row_id),
            subject.findings().story(finding).plain().join("\n"),
        ])?;
    }
    Ok(())
}

/// The store numbers its rows from one.
fn row_id(id: impl Id) -> i64 {
    id.index() as i64 + 1
}
