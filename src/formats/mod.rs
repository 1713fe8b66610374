//! Reads every kind of source into a trace.

mod blocking;
mod capture;
mod chrome;
mod cuda;
mod foreign;
#[cfg(test)]
mod fuzz;
mod input;
mod kind;
mod kineto;
mod legacy;
mod listing;
mod nsys;
mod profiler_json;
mod source;
pub mod sources;
pub mod spool;
pub mod store;
mod unpack;
mod xla;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::ErrorCode;

pub use self::capture::Capture;
use self::foreign::Foreign;
use self::input::WHAT_IS_READ;
use self::kind::FileKind;
pub use self::listing::list;
pub use self::source::Source;
use self::source::some_names;
use crate::capture::spool::folder::is_spool;
use crate::plumbing::sqlite::Database;
use crate::trace::Trace;

/// The one trace that an argument names. Nothing is written beside it.
pub fn open(path: &Path) -> Result<Capture> {
    let several = |count: usize, names: String| {
        anyhow::anyhow!(
            "cannot read {}: it holds {count} traces. Give it to `cuwhy report`, or name one of \
             {names}",
            path.display()
        )
    };
    let sources = list(path)?.sources;
    let [source] = &sources[..] else {
        return Err(several(sources.len(), some_names(sources.iter().map(|source| &*source.name))));
    };
    match <[_; 1]>::try_from(read(source)?) {
        Ok([capture]) => Ok(capture),
        Err(all) => Err(several(all.len(), some_names(all.iter().map(|capture| &*capture.name)))),
    }
}

/// Recognises the source by its content, and gives at least one trace.
pub fn read(source: &Source) -> Result<Vec<Capture>> {
    let read = || {
        let mut captures = match source.is_folder() {
            true => vec![read_spool(&source.name)?.into()],
            false => read_file(source)?,
        };
        let has_several = captures.len() > 1;
        for Capture { name, .. } in &mut captures {
            *name = match has_several {
                true => source::inside(&source.name, &name.to_string_lossy()),
                false => source.name.clone(),
            };
        }
        let names = some_names(captures.iter().map(|capture| &*capture.name));
        captures
            .retain(|capture| source.chosen.as_ref().is_none_or(|chosen| *chosen == capture.name));
        ensure!(!captures.is_empty(), "it holds no such trace, but {names}");
        Ok(captures)
    };
    read().with_context(|| format!("cannot read {}", source.name.display()))
}

fn read_spool(folder: &Path) -> Result<Trace> {
    ensure!(is_spool(folder), "the folder is named like a spool, but holds no recording");
    spool::read(folder)
}

fn read_file(source: &Source) -> Result<Vec<Capture>> {
    let input = source.open()?;
    let capture = match (FileKind::of(&input.head), source.plain_file(&input)) {
        (FileKind::Json, _) => {
            drop(input);
            return profiler_json::read(|| source.open());
        }
        (FileKind::Sqlite, Some(path)) => {
            drop(input);
            open_database(path)?
        }
        (FileKind::Sqlite, None) => open_database(input.into_temporary_file(".sqlite")?.path())?,
        (FileKind::NsysReport, _) => {
            let folder = nsys::export(source, input)?;
            open_database(&folder.path().join(nsys::EXPORT_NAME))?
        }
        (FileKind::Tar, _) => bail!("it is an archive; unpack it first"),
        (FileKind::Foreign(foreign), _) => bail!(foreign),
        (FileKind::Refused(why), _) => bail!(why),
    };
    Ok(vec![capture])
}

fn open_database(path: &Path) -> Result<Capture> {
    let read = || {
        let database = Database::open(path)?;
        if store::is_ours(&database)? {
            store::read(&database).map(Capture::from)
        } else if database.has("StringIds") {
            Ok(Capture { began: nsys::session_start(&database), ..nsys::read(&database)?.into() })
        } else if let Some(foreign) = Foreign::of_database(&database) {
            bail!(foreign)
        } else {
            bail!("it is an SQLite database, but not a trace; {WHAT_IS_READ}")
        }
    };
    read().map_err(|error| {
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                anyhow::anyhow!("the SQLite file is damaged or was cut short ({error})")
            }
            _ => error,
        }
    })
}
