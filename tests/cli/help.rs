//! Help, completions and the manual page.

use crate::text;

fn commands() -> Vec<String> {
    let help = text(&["--help"]);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let lines = lines.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = lines.filter_map(|line| line.split_whitespace().next()).map(String::from);
    let names = Vec::from_iter(names.filter(|name| name != "help"));
    assert!(names.len() > 10, "{help}");
    names
}

#[test]
fn every_command_has_examples_that_fit_a_terminal() {
    for name in commands() {
        let help = text(&[&name, "--help"]);
        let (_, examples) =
            help.split_once("Examples:").unwrap_or_else(|| panic!("{name} has none"));
        assert!(examples.contains(&format!("cuwhy {name}")), "{help}");
        assert!(
            examples
                .lines()
                .filter(|line| line.starts_with("  "))
                .all(|line| line.chars().count() <= 80),
            "{help}"
        );
    }
}

#[test]
fn completions_and_the_manual_cover_every_command() {
    let (manual, script) = (text(&["man"]), text(&["completions", "fish"]));
    for name in commands() {
        assert!(manual.contains(&format!(".SH \"CUWHY {}\"", name.to_uppercase())), "{name}");
        assert!(script.contains(&format!("-a \"{name}\"")), "{name}");
    }
    assert!(script.contains("legacy-stream"), "causes are completed too");
}
