//! `cuwhy completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, output};

/// Print the script that completes cuwhy's commands in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  source <(cuwhy completions bash)
  cuwhy completions zsh > ~/.zfunc/_cuwhy
  cuwhy completions fish > ~/.config/fish/completions/cuwhy.fish")]
pub struct Args {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "cuwhy", &mut script);
    output::print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}
