//! `cuwhy run` and `cuwhy env` with the real injected library, on the stand-ins in tests/standin.

#[cfg(target_arch = "x86_64")]
mod attach;
mod crashes;
mod inheritance;
mod long_runs;
mod privacy;
mod problems;
mod processes;
mod ranks;
mod records;
mod sampling;
mod silences;
mod stalls;
mod trials;
mod uploads;

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rusqlite::types::Value;
use tempfile::TempDir;

use crate::Outcome;

/// The folder with the stand-in program, driver and libcupti, which are built on first use.
pub fn standins() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("standin");
        std::fs::create_dir_all(&folder).unwrap();
        let build = |source: &Path, output: &str, flags: &[&str]| {
            let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
            rustc.current_dir(&folder).env("CARGO_MANIFEST_DIR", "").arg(source).args(flags);
            Outcome::of(rustc.args(["--edition=2024", "-L.", "-o", output])).expect_status(0);
        };
        let bindings = Path::new(cupti_sys::SOURCE_DIR).join("lib.rs");
        build(&bindings, "libcupti_sys.rlib", &["--crate-type=rlib", "--crate-name=cupti_sys"]);
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standin");
        for (source, name) in [
            ("cupti.rs", "libcupti.so.13"),
            ("driver.rs", "libcuda.so.1"),
            ("kineto.rs", "libtorch_cpu.so"),
            ("library.rs", "libstandin.so"),
        ] {
            let soname = format!("-Clink-arg=-Wl,-soname,{name}");
            build(
                &sources.join(source),
                name,
                &["--extern=cupti_sys", "--crate-type=cdylib", &soname],
            );
        }
        build(&sources.join("program.rs"), "program", &["--extern=cupti_sys", "-g"]);
        if cfg!(target_arch = "x86_64") {
            build(
                &sources.join("job.rs"),
                "job",
                &["--extern=cupti_sys", "-g", "-Cforce-frame-pointers=yes"],
            );
        }
        std::fs::create_dir_all(folder.join("device")).unwrap();
        let as_driver = [
            "--extern=cupti_sys",
            "--crate-type=cdylib",
            "-Clink-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic",
        ];
        build(&sources.join("device.rs"), "device/libcuda.so.1", &as_driver);
        build(&sources.join("solver.rs"), "solver", &["-g"]);
        folder
    })
}

/// An empty working directory, in which `cuwhy` and the stand-in `program` are on the PATH.
pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A shell line, in an environment with no rank or CUDA variable of the machine's own.
    pub fn command(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_cuwhy")).parent().unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.current_dir(self.0.path()).args(["-c", line]).env_clear();
        shell.env("PATH", format!("{}:{}:/usr/bin:/bin", binaries.display(), standins().display()));
        shell.env("LD_LIBRARY_PATH", standins()).env("STANDINS", standins());
        shell
    }

    pub fn sh(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// Records the stand-in program into `t.sqlite`.
    pub fn run(&self, flags: &str, steps: &str) -> Outcome {
        self.sh(&format!("cuwhy run --force -o t.sqlite {flags} -- program {steps}"))
    }

    pub fn start(&self, line: &str) -> Running {
        let mut command = self.command(&format!("exec {line}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Running { child, stdout, stderr }
    }

    /// The rows of a query on `t.sqlite`, each with `|` between its values.
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.rows_of("t.sqlite", sql)
    }

    pub fn rows_of(&self, file: &str, sql: &str) -> Vec<String> {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let database = rusqlite::Connection::open_with_flags(self.path(file), flags).unwrap();
        let mut statement = database.prepare(sql).unwrap();
        let columns = statement.column_count();
        let text = |value| match value {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
            _ => String::new(),
        };
        let rows = statement.query_map([], |row| {
            Ok(Vec::from_iter((0..columns).map(|column| text(row.get_unwrap(column)))).join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    pub fn count(&self, rows: &str) -> usize {
        self.rows(&format!("SELECT count(*) FROM {rows}"))[0].parse().unwrap()
    }

    pub fn report(&self, trace: &str) -> serde_json::Value {
        let report = self.sh(&format!("cuwhy report --json {trace}")).expect_status(0);
        serde_json::from_str(&report.stdout).unwrap()
    }
}

pub struct Running {
    pub child: Child,
    pub stdout: BufReader<std::process::ChildStdout>,
    pub stderr: BufReader<std::process::ChildStderr>,
}

impl Running {
    pub fn signal(&self, signal: i32) {
        kill(self.child.id(), signal);
    }

    pub fn finish(mut self) -> Outcome {
        let (mut stdout, mut stderr) = Default::default();
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Outcome { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

pub fn kill(pid: u32, signal: i32) {
    // SAFETY: no memory is involved, and the process is one that the test started.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// Returns what was read, up to and with the line that holds `text`.
#[track_caller]
pub fn read_until(reader: &mut impl BufRead, text: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(text) {
        assert_ne!(reader.read_line(&mut seen).unwrap(), 0, "no {text:?} in:\n{seen}");
    }
    seen
}

#[track_caller]
pub fn assert_says(text: &str, wanted: &str) {
    assert!(crate::unwrapped(text).contains(wanted), "no {wanted:?} in:\n{text}");
}
