//! Compiles the tracer, the interposer and the journal, which the binary embeds: `cargo install`
//! installs only executables. Cargo resolves no dependencies for them, so they use std and cupti-sys
//! alone.

#[path = "src/capture/interposer/list.rs"]
mod list;

use std::env::{var, var_os};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for source in [
        "src/capture/tracer",
        "src/capture/interposer",
        "src/capture/journal",
        "src/capture/cpython",
        "src/capture/spool",
        "src/trace/api.rs",
        cupti_sys::SOURCE_DIR,
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let bindings = out.join("libcupti_sys.rlib");
    let source = Path::new(cupti_sys::SOURCE_DIR).join("lib.rs");
    run(rustc("cupti_sys", "rlib", &source, &bindings)?)?;

    let declarations = std::fs::read_to_string(source.with_file_name("bindings.rs"))?;
    std::fs::write(out.join("functions.rs"), list::source(&declarations))?;

    for (folder, name) in
        [("tracer", "inject"), ("interposer", "interpose"), ("journal", "journal")]
    {
        let source = format!("src/capture/{folder}/mod.rs");
        let library = out.join(format!("{name}.so"));
        let mut command = rustc(&format!("cuwhy_{name}"), "cdylib", source.as_ref(), &library)?;
        command.arg("--extern").arg(format!("cupti_sys={}", bindings.display()));
        // Its threads and exit handler must outlive a `dlclose`.
        command.args(["-Clto=fat", "-Cstrip=symbols", "-Clink-arg=-Wl,-z,nodelete"]);
        run(command)?;
    }
    Ok(())
}

fn rustc(name: &str, kind: &str, source: &Path, output: &Path) -> Result<Command, Box<dyn Error>> {
    // The CUDA driver needs glibc, so a static CLI still carries a glibc library.
    let target = var("TARGET")?;
    let mut command = Command::new(var_os("RUSTC").ok_or("RUSTC is not set")?);
    command.args([
        "--edition=2024",
        "--crate-name",
        name,
        "--crate-type",
        kind,
        "--cap-lints=allow",
    ]);
    command.args([
        "-Copt-level=3",
        "-Ccodegen-units=1",
        "--target",
        &target.replace("musl", "gnu"),
    ]);
    if !target.contains("musl")
        && let Ok(linker) = var("RUSTC_LINKER")
    {
        command.arg(format!("-Clinker={linker}"));
    }
    command.arg(source).arg("-o").arg(output);
    Ok(command)
}

fn run(mut command: Command) -> Result<(), Box<dyn Error>> {
    match command.status()? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}
