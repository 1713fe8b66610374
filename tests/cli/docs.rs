//! Runs the `console` blocks of the README and the manual, and follows their links.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;

use crate::Outcome;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let manual =
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let paths = paths.chain(
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "fixtures/README.md"]
            .map(|name| Path::new(ROOT).join(name)),
    );
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each command with the lines that follow it.
fn sessions(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut sessions = Vec::<(&str, Vec<&str>)>::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.split("```").next().unwrap().lines() {
            match line.strip_prefix("$ ") {
                Some(command) => sessions.push((command, Vec::new())),
                None => sessions.last_mut().expect("a block starts with a command").1.push(line),
            }
        }
    }
    sessions
}

/// A line `...` stands for any number of lines.
fn matches(expected: &[&str], actual: &[&str]) -> bool {
    match expected.split_first() {
        None => actual.is_empty(),
        Some((&"...", rest)) => (0..=actual.len()).any(|skipped| matches(rest, &actual[skipped..])),
        Some((line, rest)) => actual.first() == Some(line) && matches(rest, &actual[1..]),
    }
}

#[test]
fn commands_print_what_the_docs_show() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_cuwhy")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let differences = |(file, page): &(PathBuf, String)| {
        // Whatever a page's commands write stays out of the repository.
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(
            Path::new(ROOT).join("fixtures"),
            folder.path().join("fixtures"),
        )
        .unwrap();
        let differs = |(command, expected): (&str, Vec<&str>)| {
            // The README starts from a clone, where the binary is not built yet.
            let command = command.replace("cargo run -- ", "cuwhy ");
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!("exec 2>&1; {command}")])
                .env("PATH", &path)
                .current_dir(&folder);
            let printed = Outcome::of(&mut shell).stdout;
            let actual = Vec::from_iter(printed.lines().map(str::trim_end));
            (!matches(&expected, &actual))
                .then(|| format!("{}: $ {command}\n{printed}", file.display()))
        };
        Vec::from_iter(sessions(page).into_iter().filter_map(differs))
    };
    let pages = pages();
    assert!(pages.iter().map(|(_, page)| sessions(page).len()).sum::<usize>() > 10);
    let differences: Vec<String> = pages.par_iter().flat_map(differences).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// The name by which a link reaches a heading, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

#[test]
fn links_lead_somewhere() {
    for (file, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (name, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if name.is_empty() { file.clone() } else { file.with_file_name(name) };
            assert!(target.exists(), "{}: {link}", file.display());
            if !section.is_empty() {
                let text = fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == section), "{}: {link}", file.display());
            }
        }
    }
}
