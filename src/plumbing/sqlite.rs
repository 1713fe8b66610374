//! Reads an SQLite file of unknown origin: probes its tables, and scans them on all cores.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, SyncSender, channel, sync_channel};

use anyhow::{Result, ensure};
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};

use crate::plumbing::progress::Progress;

/// What a scan gives for a missing column, and for a value that is not an integer.
pub const NULL: i64 = i64::MIN;

/// Far above any real table, and low enough that all of a trace's ids fit in 32 bits.
const MOST_ROWS: u64 = 500_000_000;
const ROWS_PER_BATCH: u64 = 16_384;
const MOST_BATCHES: u64 = 65_536;
/// More would outrun the one thread that takes the rows in.
const MOST_READERS: usize = 4;

pub struct Database {
    path: PathBuf,
    connection: Connection,
    tables: Vec<String>,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path)?;
        // A view could compute for ever, so only real tables count.
        let tables = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        Ok(Self { path: path.to_owned(), connection, tables })
    }

    pub fn pragma(&self, name: &str) -> Result<i64> {
        Ok(self.connection.pragma_query_value(None, name, |row| row.get(0))?)
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(String::as_str)
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.iter().any(|name| name == table)
    }

    /// The number of rows if none was ever deleted, and more otherwise. Costs no scan.
    pub fn length(&self, table: &str) -> u64 {
        self.rowids(table).map_or(0, |(first, last)| last.abs_diff(first).saturating_add(1))
    }

    /// Visits each row. A missing table has none, and a missing column is NULL. `a|b` names the
    /// first of these columns that exists.
    pub fn each(
        &self,
        table: &str,
        columns: &[&str],
        mut visit: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let Some(list) = self.column_list(table, columns)? else { return Ok(()) };
        let mut statement = self.connection.prepare(&format!("SELECT {list} FROM \"{table}\""))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(Cells(row))?;
        }
        Ok(())
    }

    /// Like `each` for integers only, with other threads reading ahead. Rows come in order.
    pub fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        bar: &Progress,
        mut visit: impl FnMut([i64; N]) -> Result<()>,
    ) -> Result<()> {
        let length = self.length(table);
        let large = if length > ROWS_PER_BATCH { self.rowids(table) } else { None };
        let (Some(list), Some((first, last))) = (self.column_list(table, &columns)?, large) else {
            bar.advance(length);
            return self.each(table, &columns, |cells| visit(cells.integers()));
        };
        if length > MOST_ROWS {
            let count = format!("SELECT count(*) FROM \"{table}\"");
            let rows: i64 = self.connection.query_row(&count, [], |row| row.get(0))?;
            ensure!(rows as u64 <= MOST_ROWS, "{table} has {rows} rows; the limit is {MOST_ROWS}");
        }
        let path = &self.path;
        let width = ROWS_PER_BATCH.max(length.div_ceil(MOST_BATCHES));
        let batches = length.div_ceil(width) as usize;
        let readers = rayon::current_num_threads().min(MOST_READERS);
        let select =
            format!("SELECT collect({list}) FROM \"{table}\" WHERE rowid BETWEEN ?1 AND ?2");
        let read = |reader: usize, sender: &SyncSender<Result<Vec<[i64; N]>>>| -> Result<()> {
            let connection = connect(path)?;
            let (collect, collected) = channel();
            connection.create_aggregate_function(
                "collect",
                N as i32,
                FunctionFlags::SQLITE_DIRECTONLY,
                Collect(collect),
            )?;
            let mut statement = connection.prepare(&select)?;
            for batch in (reader..batches).step_by(readers) {
                let from = first.saturating_add_unsigned(batch as u64 * width);
                let to = from.saturating_add_unsigned(width - 1).min(last);
                statement.query_row([from, to], |_| Ok(()))?;
                if sender.send(Ok(collected.try_recv()?)).is_err() {
                    break;
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let start_reader = |reader| {
                let (sender, receiver) = sync_channel(2);
                scope.spawn(move || {
                    read(reader, &sender).or_else(|error| sender.send(Err(error))).ok()
                });
                receiver
            };
            let receivers: Vec<_> = (0..readers).map(start_reader).collect();
            for receiver in receivers.iter().cycle().take(batches) {
                receiver.recv()??.into_iter().try_for_each(&mut visit)?;
                bar.advance(width);
            }
            Ok(())
        })
    }

    /// The lowest and the highest.
    pub fn rowids(&self, table: &str) -> Option<(i64, i64)> {
        let ends = format!(
            "SELECT (SELECT min(rowid) FROM \"{table}\"), (SELECT max(rowid) FROM \"{table}\")"
        );
        let read = || self.connection.query_row(&ends, [], |row| row.try_into()).ok();
        self.has(table).then(read).flatten().filter(|(first, last)| first <= last)
    }

    fn column_list(&self, table: &str, columns: &[&str]) -> Result<Option<String>> {
        if !self.has(table) {
            return Ok(None);
        }
        let present: Vec<String> = self
            .connection
            .prepare_cached("SELECT name FROM pragma_table_info(?1)")?
            .query_map([table], |row| row.get(0))?
            .chain([Ok("rowid".into())])
            .collect::<Result<_, _>>()?;
        let choose = |choices: &&str| {
            let name = choices.split('|').find(|name| present.iter().any(|other| other == name));
            name.map_or("NULL".to_owned(), |name| format!("\"{name}\""))
        };
        let list: Vec<_> = columns.iter().map(choose).collect();
        Ok(Some(list.join(", ")))
    }
}

/// An SQL aggregate that hands its rows over. Values reach a function much faster than they can be
/// fetched from a result, column by column.
struct Collect<const N: usize>(Sender<Vec<[i64; N]>>);

impl<const N: usize> Aggregate<Vec<[i64; N]>, bool> for Collect<N> {
    fn init(&self, _: &mut Context) -> rusqlite::Result<Vec<[i64; N]>> {
        Ok(Vec::with_capacity(ROWS_PER_BATCH as usize))
    }

    fn step(&self, row: &mut Context, rows: &mut Vec<[i64; N]>) -> rusqlite::Result<()> {
        rows.push(std::array::from_fn(|column| match row.get_raw(column) {
            ValueRef::Integer(value) => value,
            _ => NULL,
        }));
        Ok(())
    }

    fn finalize(&self, _: &mut Context, rows: Option<Vec<[i64; N]>>) -> rusqlite::Result<bool> {
        Ok(self.0.send(rows.unwrap_or_default()).is_ok())
    }
}

/// One row. A value of the wrong type reads as missing.
#[derive(Clone, Copy)]
pub struct Cells<'a>(&'a Row<'a>);

impl<'a> Cells<'a> {
    pub fn value(self, column: usize) -> ValueRef<'a> {
        self.0.get_ref(column).unwrap_or(ValueRef::Null)
    }

    pub fn get<T: TryFrom<i64>>(self, column: usize) -> Option<T> {
        match self.value(column) {
            ValueRef::Integer(value) => value.try_into().ok(),
            _ => None,
        }
    }

    pub fn text(self, column: usize) -> Option<std::borrow::Cow<'a, str>> {
        match self.value(column) {
            ValueRef::Text(bytes) => Some(String::from_utf8_lossy(bytes)),
            _ => None,
        }
    }

    pub fn string(self, column: usize) -> Option<String> {
        self.text(column).map(Into::into)
    }

    pub fn integers<const N: usize>(self) -> [i64; N] {
        std::array::from_fn(|column| self.get(column).unwrap_or(NULL))
    }
}

/// `immutable` keeps SQLite from locking the file or making files beside it. It would also ignore
/// a write-ahead log, which only a database that is still open elsewhere has.
pub fn connect(path: &Path) -> Result<Connection> {
    let mut uri = uri(path);
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    if !std::fs::metadata(log).is_ok_and(|log| log.len() > 0) {
        uri.push_str("?immutable=1");
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF")?;
    Ok(connection)
}

pub fn uri(path: &Path) -> String {
    let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    format!("file:{}", String::from_iter(path.as_os_str().as_encoded_bytes().iter().map(escape)))
}
