//! `cuwhy completions`.

use std::any::TypeId;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, CommandFactory};

use super::{Cli, output};
use crate::tools::check::Denied;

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
    let mut command = Cli::command().mut_subcommands(|command| command.mut_args(list_causes));
    clap_complete::generate(args.shell, &mut command, "cuwhy", &mut script);
    output::print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

/// Only here, since the real parser has the better error and `--help` has no room for the list.
fn list_causes(argument: Arg) -> Arg {
    match argument.get_value_parser().type_id() == TypeId::of::<Denied>() {
        true => argument.value_parser(Vec::from_iter(Denied::names())),
        false => argument,
    }
}
