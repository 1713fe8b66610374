//! Writes a trace, whole or not at all.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::types::ToSqlOutput;
use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;

use super::stacks::Tree;
use super::tables::*;
use crate::plumbing::progress::Progress;
use crate::trace::{Recording, Trace, Work, without_secrets};

/// One statement for many rows is about twice as fast as one for each.
const ROWS_PER_INSERT: usize = 64;

pub fn write(trace: &Trace, path: &Path, force: bool) -> Result<()> {
    write_with(trace, path, force, |_| Ok(()))
}

/// `add` may add tables of its own, inside the one transaction.
pub fn write_with(
    trace: &Trace,
    path: &Path,
    force: bool,
    add: impl FnOnce(&Connection) -> Result<()>,
) -> Result<()> {
    let exists = || format!("{} exists; give --force to overwrite it", path.display());
    ensure!(force || path.symlink_metadata().is_err(), exists());
    ensure!(path.is_file() || !path.exists(), "{} is not a regular file", path.display());
    let write = || {
        let mut options = tempfile::Builder::new();
        #[cfg(unix)]
        options.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let draft = crate::plumbing::scratch::guard(|| {
            options.prefix(".cuwhy-").tempfile_in(folder.unwrap_or(Path::new(".")))
        })?;
        // Nobody else knows the draft, and cluster file systems often refuse locks.
        let uri = format!("{}?nolock=1", crate::plumbing::sqlite::uri(draft.path()));
        let connection = Connection::open_with_flags(uri, OpenFlags::default())?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};
             BEGIN"
        ))?;
        write_tables(trace, &connection)?;
        connection.execute_batch(include_str!("views.sql"))?;
        add(&connection)?;
        connection.execute_batch("COMMIT")?;
        connection.close().map_err(|(_, error)| error)?;
        draft.as_file().sync_data()?;
        if force {
            return Ok(draft.persist(path).map(drop)?);
        }
        match draft.persist_noclobber(path) {
            Ok(_) => Ok(()),
            Err(refusal) => {
                // Some file systems have no rename that refuses to overwrite.
                let is_taken = refusal.error.kind() == ErrorKind::AlreadyExists || path.exists();
                ensure!(!is_taken, exists());
                Ok::<_, anyhow::Error>(refusal.file.persist(path).map(drop)?)
            }
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_tables(trace: &Trace, connection: &Connection) -> Result<()> {
    let records = trace.ops.len() + trace.calls.len() + trace.ranges.len() + trace.samples.len();
    let bar = Progress::new("Writing", records as u64);
    let out = StoreWriter { connection, bar };
    out.table(std::slice::from_ref(&trace.origin))?;
    // The trace may have been read from a file that has them.
    let masked = |recording: &Recording| Recording {
        command: without_secrets(&recording.command),
        ..recording.clone()
    };
    let recording = trace
        .recording
        .as_ref()
        .map(|recording| serde_json::to_string(&masked(recording)))
        .transpose()?;
    out.rows(recording.map(|json| RecordingRow { json }))?;
    out.rows(trace.quality.entries().map(|(counter, count)| QualityRow {
        name: counter.name().into(),
        count,
        severity: counter.severity().name().into(),
        meaning: counter.sentence().into(),
    }))?;
    out.rows(trace.texts.iter().map(|text| TextRow { text: text.to_string() }))?;
    out.rows(trace.apis.iter().map(|api| ApiRow { name: api.name.clone() }))?;
    out.rows(trace.processes.iter().map(|process| ProcessRow {
        pid: process.pid,
        name: process.name.clone(),
        has_environment: process.environment.is_some(),
        rank: process.rank,
    }))?;
    out.rows(trace.processes.entries().flat_map(|(id, process)| {
        let variables = process.environment.iter().flatten().cloned();
        variables.map(move |(name, value)| VariableRow { process: id, name, value })
    }))?;
    out.table(&trace.threads)?;
    out.rows(trace.devices.iter().map(DeviceRow::from))?;
    out.table(&trace.contexts)?;
    out.table(&trace.streams)?;
    out.table(&trace.events)?;
    let mut short_names = FxHashMap::default();
    out.rows(trace.works.iter().map(|work| {
        let label = match work {
            Work::Kernel(kernel) => {
                short_names.entry(kernel.name).or_insert_with(|| trace.work_label(work)).clone()
            }
            _ => trace.work_name(work).into_owned(),
        };
        WorkRow::new(work, label)
    }))?;
    out.table(&trace.arguments)?;
    let tree = Tree::of(trace);
    out.table(&tree.frames)?;
    out.table(&tree.paths)?;
    out.table(&tree.stacks)?;
    out.table(&trace.calls)?;
    out.table(&trace.ops)?;
    out.table(&trace.ranges)?;
    out.table(&trace.overheads)?;
    out.table(&trace.samples)?;
    out.table(&trace.worker_samples)?;
    out.table(&trace.exchanges)?;
    out.table(&trace.memberships)?;
    out.table(&trace.blind)
}

struct StoreWriter<'a> {
    connection: &'a Connection,
    bar: Progress,
}

impl StoreWriter<'_> {
    fn rows<const N: usize, R: TableRow<N>>(
        &self,
        rows: impl IntoIterator<Item = R>,
    ) -> Result<()> {
        self.table(&Vec::from_iter(rows))
    }

    fn table<const N: usize, R: TableRow<N>>(&self, rows: &[R]) -> Result<()> {
        let table = R::TABLE;
        let columns =
            R::COLUMNS.iter().zip(R::types()).map(|(name, kind)| format!("\"{name}\" {kind}"));
        let columns = Vec::from_iter(columns).join(", ");
        self.connection
            .execute_batch(&format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY, {columns})"))?;
        let (whole, rest) = rows.split_at(rows.len() - rows.len() % ROWS_PER_INSERT);
        for (rows, count) in [(whole, ROWS_PER_INSERT), (rest, 1)] {
            if rows.is_empty() {
                continue;
            }
            let values = vec![format!("(NULL{})", ", ?".repeat(N)); count].join(", ");
            // OR FAIL spares SQLite a journal for undoing half a statement.
            let mut insert =
                self.connection.prepare(&format!("INSERT OR FAIL INTO {table} VALUES {values}"))?;
            for batch in rows.chunks(count) {
                for (index, value) in batch.iter().flat_map(R::store).enumerate() {
                    insert.raw_bind_parameter(index + 1, ToSqlOutput::Borrowed(value))?;
                }
                insert.raw_execute()?;
                self.bar.advance(count as u64);
            }
        }
        Ok(())
    }
}
