//! Notes which files a process is about to write, so that the supervisor can compare them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::protocol::{self, Access};

pub fn add(logs: &Path, path: &Path, access: Access) {
    let (access, size, modified) = match fs::metadata(path) {
        _ if access == Access::Rename => (access, 0, 0),
        Ok(file) if file.is_file() => {
            (access, file.len(), protocol::stamp(file.mtime(), file.mtime_nsec()))
        }
        Ok(_) => return,
        Err(_) => (Access::Replace, 0, 0),
    };
    let head = format!("{} {size} {modified} ", access as u8);
    let entry = [head.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat();
    let journal = File::options().create(true).append(true).open(logs.join(protocol::JOURNAL));
    _ = journal.and_then(|mut journal| journal.write_all(&entry));
}
