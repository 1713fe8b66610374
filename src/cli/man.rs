//! `cuwhy man`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::{Cli, output};

/// Print the manual page
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy man | man -l -
  cuwhy man > ~/.local/share/man/man1/cuwhy.1")]
pub struct Args {}

/// One page, with a section for each command.
pub fn run(_: Args) -> Result<ExitCode> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let (page, mut source) = (Man::new(cli.clone()), Vec::new());
    page.render_title(&mut source)?;
    page.render_name_section(&mut source)?;
    page.render_synopsis_section(&mut source)?;
    page.render_description_section(&mut source)?;
    write_examples(&mut source, &cli)?;
    cli.get_subcommands().try_for_each(|command| write_command(&mut source, command))?;
    // troff itself reads only ASCII.
    let escape = |character: char| match character.is_ascii() {
        true => character.to_string(),
        false => format!("\\[u{:04X}]", u32::from(character)),
    };
    let source = String::from_iter(String::from_utf8_lossy(&source).chars().map(escape));
    output::print(|out| out.write_all(source.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}

/// What would be the command's own page, with its headings one level down.
fn write_command(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    let (page, mut body) = (Man::new(command.clone()), Vec::new());
    page.render_synopsis_section(&mut body)?;
    page.render_description_section(&mut body)?;
    page.render_options_section(&mut body)?;
    writeln!(out, ".SH \"CUWHY {}\"", command.get_name().to_uppercase())?;
    out.write_all(String::from_utf8_lossy(&body).replace("\n.SH ", "\n.SS ").as_bytes())?;
    write_examples(out, command)
}

/// Unfilled, since examples are laid out in columns.
fn write_examples(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []);
    for line in command.get_after_help().map(ToString::to_string).unwrap_or_default().lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_writer(out)
}
