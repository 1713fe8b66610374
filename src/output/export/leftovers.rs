//! What earlier exports left in a Parquet folder. Each node may export its own ranks into one
//! folder, so another rank's file is no leftover by itself: each file says which run it is of.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use serde::{Deserialize, Serialize};

use crate::trace::Ns;

const KEY: &str = "cuwhy";
pub const FILE_NAME: &str = "data.parquet";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    /// The start and the end of the trace in Unix time, if its source says.
    pub time: Option<[Ns; 2]>,
    pub is_redacted: bool,
}

impl Stamp {
    pub fn metadata(self) -> Result<Vec<KeyValue>> {
        Ok(vec![KeyValue::new(KEY.into(), serde_json::to_string(&self)?)])
    }

    fn of(file: &Path) -> Option<Self> {
        let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(file).ok()?).ok()?;
        let entries = footer.file_metadata().key_value_metadata()?;
        serde_json::from_str(entries.iter().find(|it| it.key == KEY)?.value.as_ref()?).ok()
    }
}

/// What one command has written into a folder.
#[derive(Default)]
pub struct Written {
    pub files: BTreeSet<PathBuf>,
    /// One for each trace.
    pub stamps: Vec<Stamp>,
}

impl Written {
    /// If these files are redacted, the other files of the folder that are not.
    pub fn unredacted_beside(&self, folder: &Path) -> Vec<PathBuf> {
        Vec::from_iter(
            self.others(folder).filter(|file| self.is_unredacted_beside_these(Stamp::of(file))),
        )
    }

    /// Removes the files of other runs, and the unredacted ones beside redacted ones.
    pub fn remove_leftovers(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let is_leftover = |file: &PathBuf| match Stamp::of(file) {
            stamp if self.is_unredacted_beside_these(stamp) => true,
            Some(stamp) => !self.is_of_same_run(stamp),
            // Another node's file goes when that node removes its own leftovers.
            None => file.exists(),
        };
        let remove = |file: PathBuf| {
            match fs::remove_file(&file) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                outcome => outcome.with_context(|| format!("cannot remove {}", file.display()))?,
            }
            _ = file.parent().map(fs::remove_dir);
            Ok(file)
        };
        self.others(folder).filter(is_leftover).map(remove).collect()
    }

    fn others(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let inside = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let partitions = inside(folder.into()).flat_map(move |table| inside(table.path()));
        let of_ranks =
            partitions.filter(|it| it.file_name().to_string_lossy().starts_with("rank="));
        let files = of_ranks.map(|partition| partition.path().join(FILE_NAME));
        files.filter(|file| file.is_file() && !self.files.contains(file))
    }

    fn is_unredacted_beside_these(&self, other: Option<Stamp>) -> bool {
        self.stamps.iter().any(|it| it.is_redacted) && !other.is_some_and(|it| it.is_redacted)
    }

    /// Where no clock tells, one trace is taken for a node's share, and several for the whole job.
    fn is_of_same_run(&self, other: Stamp) -> bool {
        self.stamps.iter().any(|own| match own.time.zip(other.time) {
            Some((own, other)) => own[0] <= other[1] && other[0] <= own[1],
            None => self.stamps.len() == 1,
        })
    }
}

/// `rank=2, rank=3`.
pub fn partitions_of(files: &[PathBuf]) -> String {
    let names = files.iter().filter_map(|file| Some(file.parent()?.file_name()?.to_string_lossy()));
    Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
}
