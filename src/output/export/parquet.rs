//! The tables of the SQLite export as Parquet files: FOLDER/TABLE/rank=N/data.parquet.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use rustc_hash::FxHashMap;

use super::leftovers::{FILE_NAME, Stamp};
use super::{Subject, sqlite};
use crate::plumbing::scratch;
use crate::plumbing::sqlite::connect;

const GROUP_ROWS: usize = 1 << 16;
/// Readers take it for null.
const NO_RANK: &str = "__HIVE_DEFAULT_PARTITION__";
/// SQLite knows no type for a view's computed column. All but these are numbers.
const COMPUTED_TEXTS: [&str; 3] = ["command", "ending", "full_name"];

pub struct ExportFolder<'a> {
    pub folder: &'a Path,
    pub force: bool,
    /// The processes of each rank, if the trace has several.
    pub ranks: &'a [(u32, Vec<u32>)],
    /// That of all other rows.
    pub rank: Option<u32>,
    pub stamp: Stamp,
}

/// One rank's rows of a table.
struct Partition<'a> {
    table: &'a str,
    /// In SQL.
    condition: String,
    draft: PathBuf,
    destination: PathBuf,
}

#[derive(Default)]
struct ColumnBuffer {
    name: String,
    is_text: bool,
    is_present: Vec<i16>,
    numbers: Vec<i64>,
    texts: Vec<ByteArray>,
    /// Names are long and repeat, so rows share them.
    known: FxHashMap<Box<[u8]>, ByteArray>,
}

impl ColumnBuffer {
    fn push(&mut self, value: ValueRef) -> Result<()> {
        self.is_present.push(i16::from(value != ValueRef::Null));
        match value {
            ValueRef::Null => {}
            ValueRef::Integer(number) if !self.is_text => self.numbers.push(number),
            ValueRef::Text(text) if self.is_text => {
                let known = self.known.get(text).cloned();
                let add = || self.known.entry(text.into()).or_insert(text.to_vec().into()).clone();
                self.texts.push(known.unwrap_or_else(add));
            }
            _ => bail!("{} has a value of type {}", self.name, value.data_type()),
        }
        Ok(())
    }
}

/// Returns the files. Other ranks may be writing into the same folder.
pub fn write(target: &ExportFolder, subject: &Subject) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(target.folder)
        .with_context(|| format!("cannot create {}", target.folder.display()))?;
    let drafts = scratch::guard(|| scratch::private(".cuwhy-").tempdir_in(target.folder))?;
    let copy = drafts.path().join("trace.sqlite");
    sqlite::write(&copy, false, subject)?;
    let database = connect(&copy)?;
    let listing =
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'raw_*'";
    let tables: Vec<String> =
        database.prepare(listing)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut partitions = Vec::new();
    for table in &tables {
        let has_pid =
            database.prepare(&format!("SELECT * FROM {table}"))?.column_index("pid").is_ok();
        let ranks = if has_pid { target.ranks } else { &[] };
        let list = |pids: &mut dyn Iterator<Item = &u32>| {
            Vec::from_iter(pids.map(u32::to_string)).join(",")
        };
        let of_ranks = ranks
            .iter()
            .map(|(rank, pids)| (Some(*rank), format!("pid IN ({})", list(&mut pids.iter()))));
        let rest = format!("pid NOT IN ({})", list(&mut ranks.iter().flat_map(|it| &it.1)));
        for (rank, condition) in
            of_ranks.chain([(target.rank, if has_pid { rest } else { "1".into() })])
        {
            let (draft, destination) = (
                drafts.path().join(partitions.len().to_string()),
                destination(target.folder, table, rank),
            );
            ensure!(
                target.force || !destination.exists(),
                "{} exists; choose another folder, or pass --force to replace it",
                destination.display()
            );
            partitions.push(Partition { table, condition, draft, destination });
        }
    }
    let write = |partition| write_partition(&connect(&copy)?, partition, target.stamp);
    partitions.par_iter().with_max_len(1).try_for_each(write)?;
    let finish = |Partition { draft, destination, .. }| {
        destination.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(draft, &destination)
            .with_context(|| format!("cannot write {}", destination.display()))?;
        Ok(destination)
    };
    partitions.into_iter().map(finish).collect()
}

fn destination(folder: &Path, table: &str, rank: Option<u32>) -> PathBuf {
    let rank = rank.map_or(NO_RANK.into(), |rank| rank.to_string());
    folder.join(table).join(format!("rank={rank}")).join(FILE_NAME)
}

fn write_partition(database: &Connection, partition: &Partition, stamp: Stamp) -> Result<()> {
    let Partition { table, condition, draft, .. } = partition;
    let mut query = database.prepare(&format!("SELECT * FROM {table} WHERE {condition}"))?;
    let column = |it: &rusqlite::Column| ColumnBuffer {
        // The partition has that name.
        name: match (*table, it.name()) {
            ("findings", "rank") => "position".into(),
            (_, "rank") => "recorded_rank".into(),
            (_, name) => name.into(),
        },
        is_text: it.decl_type().map_or(COMPUTED_TEXTS.contains(&it.name()), |kind| kind == "TEXT"),
        ..ColumnBuffer::default()
    };
    let mut columns = Vec::from_iter(query.columns().iter().map(column));
    let fields = String::from_iter(columns.iter().map(|it| match it.is_text {
        true => format!("OPTIONAL BYTE_ARRAY {} (UTF8);", it.name),
        false => format!("OPTIONAL INT64 {};", it.name),
    }));
    let schema = Arc::new(parse_message_type(&format!("message {table} {{{fields}}}"))?);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(stamp.metadata()?));
    // Times and ids rise in small steps, and would only overflow a dictionary.
    for name in columns.iter().filter(|it| !it.is_text).map(|it| it.name.as_str()) {
        properties = properties
            .set_column_dictionary_enabled(name.into(), false)
            .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    let (file, properties) = (File::create(draft)?, Arc::new(properties.build()));
    let mut writer = SerializedFileWriter::new(file, schema, properties)?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        for (at, column) in columns.iter_mut().enumerate() {
            column.push(row.get_ref(at)?)?;
        }
        if columns[0].is_present.len() == GROUP_ROWS {
            write_group(&mut writer, &mut columns)?;
        }
    }
    if !columns[0].is_present.is_empty() {
        write_group(&mut writer, &mut columns)?;
    }
    Ok(writer.close().map(drop)?)
}

fn write_group(
    writer: &mut SerializedFileWriter<File>,
    columns: &mut [ColumnBuffer],
) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for ColumnBuffer { is_text, is_present, numbers, texts, .. } in columns {
        let mut out = group.next_column()?.context("a column is not in its schema")?;
        match is_text {
            true => out.typed::<ByteArrayType>().write_batch(texts, Some(is_present), None)?,
            false => out.typed::<Int64Type>().write_batch(numbers, Some(is_present), None)?,
        };
        out.close()?;
        is_present.clear();
        numbers.clear();
        texts.clear();
    }
    Ok(group.close().map(drop)?)
}
