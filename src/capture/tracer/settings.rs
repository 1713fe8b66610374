//! What the environment asks of the tracer, and what the tracer keeps of the environment.

use std::env::{var_os, vars_os};
use std::ffi::OsString;
use std::path::PathBuf;

use crate::{host, modules, variables};

pub struct Settings {
    pub spool: PathBuf,
    pub cupti: Option<PathBuf>,
    pub delay: u64,
    pub duration: Option<u64>,
    pub waits_for_start: bool,
    pub hangs_only: bool,
    pub wants_migrations: bool,
    pub limit: u64,
    pub has_ring: bool,
    /// When `cuwhy run` started the program, in Unix time.
    pub supervised_since: Option<u64>,
    pub launches_block: bool,
}

impl Settings {
    pub fn from_environment() -> Self {
        let path = |name| variable(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let number = |name| variable(name)?.to_str()?.parse::<u64>().ok();
        let hangs_only = number(variables::HANGS_ONLY) == Some(1);
        let spool = path(variables::SPOOL).or_else(spool_around_library);
        let spool = spool.unwrap_or_else(|| "cuwhy.spool".into());
        Self {
            // The program may change its directory.
            spool: std::path::absolute(&spool).unwrap_or(spool),
            cupti: path(variables::CUPTI),
            delay: number(variables::DELAY_NS).unwrap_or(0),
            duration: number(variables::DURATION_NS),
            waits_for_start: number(variables::WAIT_FOR_START) == Some(1),
            hangs_only,
            // A host records later on, and CUPTI can be asked for them only as CUDA starts.
            wants_migrations: host::current().map_or(!hangs_only, |host| !host.is_late),
            limit: number(variables::LIMIT_BYTES).unwrap_or(variables::DEFAULT_LIMIT),
            has_ring: number(variables::RING) == Some(1),
            supervised_since: number(variables::STARTED_NS),
            launches_block: std::env::var("CUDA_LAUNCH_BLOCKING")
                .is_ok_and(|value| value.parse() == Ok(1_u64)),
        }
    }
}

/// One of cuwhy's own variables, which a host gives in place of the environment.
pub fn variable(name: &str) -> Option<OsString> {
    host::current().map_or_else(|| var_os(name), |host| host.variable(name))
}

/// `cuwhy env` puts the library in the spool, so `LD_PRELOAD` alone is enough.
fn spool_around_library() -> Option<PathBuf> {
    let library = modules::own_path().filter(|path| path.ends_with(variables::LIBRARY_NAME))?;
    let folder = library.parent()?;
    Some(folder.join(variables::SPOOL_LINK).read_link().unwrap_or(folder.to_owned()))
}

/// The variables that steer CUDA. Those that could name a place or hold a secret are left out.
pub fn cuda_variables() -> Vec<(String, String)> {
    const ALLOCATOR: [&str; 3] =
        ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"];
    const PRIVATE: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CRED"];
    let text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let steers = |(name, value): &(String, String)| {
        (name.starts_with("CUDA_") || ALLOCATOR.contains(&name.as_str()))
            && !name.ends_with("VERSION")
            && !PRIVATE.iter().any(|word| name.contains(word))
            && (!value.contains('/') || name == "CUDA_VISIBLE_DEVICES")
    };
    let mut kept: Vec<_> = vars_os().filter_map(text).filter(steers).collect();
    kept.sort();
    kept
}
