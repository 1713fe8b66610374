//! Reads every kind of source into a trace.

mod blocking;
mod chrome;
mod foreign;
#[cfg(test)]
mod fuzz;
mod input;
mod kind;
mod kineto;
mod legacy;
mod listing;
mod nsys;
mod source;
pub mod spool;
pub mod store;
mod unpack;
mod xla;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::ErrorCode;

use self::foreign::Foreign;
use self::kind::Kind;
pub use self::listing::list;
pub use self::source::Source;
use crate::plumbing::sqlite::Database;
use crate::trace::{Api, MICROSECOND, Ns, Trace};

const WHAT_IS_READ: &str = "cuwhy reads its own recordings, nsys SQLite exports, and the JSON of \
                            PyTorch's, JAX's and TensorFlow's profilers";

/// One of the traces in a source.
#[derive(Debug)]
pub struct Capture {
    /// `open` takes it. A reader gives only what tells it from the others in its file.
    pub name: PathBuf,
    pub trace: Trace,
    /// The trace's time 0 on the wall clock, where the source says.
    pub began: Option<Ns>,
}

impl From<Trace> for Capture {
    fn from(trace: Trace) -> Self {
        Self { name: PathBuf::new(), trace, began: None }
    }
}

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
        return Err(several(sources.len(), some_names(sources.iter().map(|it| &*it.name))));
    };
    match <[_; 1]>::try_from(read(source)?) {
        Ok([capture]) => Ok(capture),
        Err(all) => Err(several(all.len(), some_names(all.iter().map(|it| &*it.name)))),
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
        captures.retain(|it| source.chosen.as_ref().is_none_or(|chosen| *chosen == it.name));
        ensure!(!captures.is_empty(), "it holds no such trace, but {names}");
        Ok(captures)
    };
    read().with_context(|| format!("cannot read {}", source.name.display()))
}

fn some_names<'a>(names: impl ExactSizeIterator<Item = &'a Path>) -> String {
    const SHOWN: usize = 8;
    let more = if names.len() > SHOWN { "\n  …" } else { "" };
    let lines = names.take(SHOWN).map(|name| format!("\n  {}", name.display()));
    format!("these:{}{more}", String::from_iter(lines))
}

fn read_spool(folder: &Path) -> Result<Trace> {
    ensure!(spool::is_spool(folder), "the folder is named like a spool, but holds no recording");
    spool::read(folder)
}

fn read_file(source: &Source) -> Result<Vec<Capture>> {
    let input = source.open()?;
    let capture = match (Kind::of(&input.head), source.plain_file(&input)) {
        (Kind::Json, _) => {
            drop(input);
            return chrome::read(|| source.open());
        }
        (Kind::Sqlite, Some(path)) => {
            drop(input);
            open_database(path)?
        }
        (Kind::Sqlite, None) => open_database(input.into_temporary_file(".sqlite")?.path())?,
        (Kind::NsysReport, _) => {
            let folder = nsys::export(source, input)?;
            open_database(&folder.path().join(nsys::EXPORT_NAME))?
        }
        (Kind::Tar, _) => bail!("it is an archive; unpack it first"),
        (Kind::Foreign(foreign), _) => bail!(foreign),
        (Kind::Refused(why), _) => bail!(why),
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

/// Getters are over a third of some programs' calls, and a quick one explains nothing.
fn is_negligible(api: &Api, start: Ns, end: Ns) -> bool {
    end.saturating_sub(start) < 20 * MICROSECOND && api.is_trivial()
}

/// `12.6` from 12060.
fn cuda_version(number: u32) -> Option<String> {
    (number > 0).then(|| format!("{}.{}", number / 1000, number % 1000 / 10))
}
