//! End-to-end tests: each runs the real binary from the repository root.

mod accuracy;
mod advice;
mod causes;
mod check;
mod damage;
mod diff;
#[cfg(unix)]
mod docs;
mod doctor;
mod export;
mod formats;
mod hangs;
mod help;
mod inputs;
mod kernels;
mod layers;
mod library;
mod ordering;
mod pieces;
#[cfg(target_os = "linux")]
mod python_frames;
mod ranks;
#[cfg(target_os = "linux")]
mod recording;
mod redaction;
mod rounds;
mod servers;
mod tables;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// What a finished command left.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the command starts");
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// The binary, for tests that set its environment or streams.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuwhy"));
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

pub fn cuwhy(arguments: &[impl AsRef<OsStr>]) -> Outcome {
    Outcome::of(command().args(arguments))
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn text(arguments: &[&str]) -> String {
    cuwhy(arguments).expect_status(0).stdout
}

/// The `--json` output of a command that must succeed.
#[track_caller]
pub fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&text(&[arguments, &["--json"]].concat())).expect("stdout is JSON")
}

/// The stderr of a command that must be refused.
#[track_caller]
pub fn refusal(arguments: &[&str]) -> String {
    cuwhy(arguments).expect_status(2).stderr
}

/// The path of an nsys recording such as `pipeline.bad`.
pub fn nsys(name: &str) -> String {
    format!("{}/fixtures/nsys/{name}.sqlite.gz", env!("CARGO_MANIFEST_DIR"))
}

/// The path of a scenario as `source` recorded it.
pub fn pair(source: &str, name: &str) -> String {
    format!("fixtures/pairs/{source}/{name}.sqlite.gz")
}

/// The packed traces under a folder.
pub fn traces(folder: &Path) -> Vec<String> {
    let of_entry = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry.unwrap().path();
        let name = path.to_str().unwrap().to_owned();
        match name.ends_with(".sqlite.gz") || name.ends_with(".json.gz") {
            true => vec![name],
            false if path.is_dir() => traces(&path),
            false => Vec::new(),
        }
    };
    std::fs::read_dir(folder).unwrap().flat_map(of_entry).collect()
}

pub fn gunzip(path: impl AsRef<Path>) -> Vec<u8> {
    let (packed, mut bytes) = (std::fs::File::open(path).unwrap(), Vec::new());
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut bytes).unwrap();
    bytes
}

/// Text with its line breaks and padding reduced to single spaces.
pub fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
