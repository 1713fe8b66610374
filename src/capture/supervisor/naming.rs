//! The names of the trace files that one run writes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::environment;

const RANK: &str = "{rank}";

/// A file name with `{host}` and `{pid}` filled in. `{rank}` is left for each process to decide.
pub struct Naming(PathBuf);

impl Naming {
    pub fn new(template: &Path) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
        let with_host = replace(template, "{host}", &host);
        Self(replace(&with_host, "{pid}", &std::process::id().to_string()))
    }

    /// `cuwhy.sqlite`, `cuwhy-2.sqlite` and so on, with the rank under a launcher.
    pub fn defaults() -> impl Iterator<Item = Self> {
        let rank = if environment::rank().is_some() { "-rank{rank}" } else { "" };
        let counts = (1..).map(|n| if n == 1 { String::new() } else { format!("-{n}") });
        counts.map(move |count| Self(format!("cuwhy{count}{rank}.sqlite").into()))
    }

    pub fn has_rank(&self) -> bool {
        replace(&self.0, RANK, "") != self.0
    }

    /// Where no launcher gives a rank, it is 0.
    pub fn file(&self, rank: Option<u32>) -> PathBuf {
        replace(&self.0, RANK, &rank.or_else(environment::rank).unwrap_or(0).to_string())
    }

    /// `run.sqlite` gives `run-WHAT.sqlite`.
    pub fn variant(&self, what: &str) -> PathBuf {
        let file = self.file(None);
        let mut name = file.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{what}.sqlite"));
        file.with_file_name(name)
    }

    pub fn spool(&self) -> PathBuf {
        let mut name = self.file(None).into_os_string();
        name.push(".spool");
        name.into()
    }
}

fn replace(path: &Path, placeholder: &str, value: &str) -> PathBuf {
    let (mut rest, mut result) = (path.as_os_str().as_encoded_bytes(), Vec::new());
    while let Some(at) = memchr::memmem::find(rest, placeholder.as_bytes()) {
        result.extend(rest[..at].iter().chain(value.as_bytes()));
        rest = &rest[at + placeholder.len()..];
    }
    result.extend(rest);
    OsString::from_vec(result).into()
}
