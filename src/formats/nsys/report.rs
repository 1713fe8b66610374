//! A .nsys-rep file has no public format, so nsys itself must export it.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::formats::input::{Input, copy_failure};
use crate::formats::source::Source;
use crate::plumbing::progress::Progress;
use crate::plumbing::scratch;

pub const EXPORT_NAME: &str = "export.sqlite";

/// Gives a temporary folder that holds `EXPORT_NAME`.
pub fn export(source: &Source, input: Input) -> Result<TempDir> {
    let path: &Path = &source.name;
    // nsys goes by the name's ending, and cannot unpack.
    let has_ending = path.extension().is_some_and(|end| end == "nsys-rep" || end == "qdrep");
    let copy = match source.plain_file(&input).is_some() && has_ending {
        true => {
            drop(input);
            None
        }
        false => Some(input.into_temporary_file(".nsys-rep")?),
    };
    let report = std::path::absolute(copy.as_ref().map_or(path, |copy| copy.path()))?;
    let folder = scratch::guard(|| scratch::private("cuwhy-").tempdir()).map_err(copy_failure)?;
    let target = folder.path().join(EXPORT_NAME);
    let _bar = Progress::new("Exporting with nsys", None);
    let run = |flags: &[&str]| {
        let mut nsys = Command::new("nsys");
        nsys.args(["export", "--type", "sqlite", "--output"]).arg(&target).args(flags).arg(&report);
        nsys.stdin(Stdio::null()).output()
    };
    // Without this flag, NCCL's ranges lose their arguments. An nsys that lacks it names it.
    let output = run(&["--include-json", "true"]).and_then(|output| {
        let said =
            String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
        if !target.is_file() && said.contains("include-json") { run(&[]) } else { Ok(output) }
    });
    let output = match output {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "it is an Nsight Systems report, and nsys is not on PATH. Export it where nsys is \
             installed, and give cuwhy the .sqlite file:\n  nsys export --type sqlite --include-json true {}",
            quoted(&path.to_string_lossy())
        ),
        output => output.context("cannot run nsys to export it")?,
    };
    let said = String::from_utf8_lossy(&output.stderr);
    let said: Vec<_> =
        said.split(char::is_control).filter(|line| !line.trim().is_empty()).take(4).collect();
    ensure!(
        output.status.success() && target.is_file(),
        "`nsys export` failed (it must be at least as new as the report): {}",
        said.join(" ")
    );
    Ok(folder)
}

/// As a shell needs it.
fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) {
        true => word.to_owned(),
        false if cfg!(windows) => format!("\"{word}\""),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
