//! A job as one HTML page: its verdict, and a row for each rank.

mod picture;

use std::io::Write;

use anyhow::Result;

use super::html::one_module;
use crate::output::report::ranks::JobReport;
use crate::output::report::{Page, Section, sanitise};

const STYLE: [&str; 2] = [include_str!("../page/theme.css"), include_str!("style.css")];
const SCRIPTS: [&str; 2] = [include_str!("../page/format.js"), include_str!("script.js")];

pub fn write(out: &mut dyn Write, report: &JobReport, title: &str) -> Result<()> {
    let mut page = Page::default();
    report.text(&mut page);
    let verdict =
        String::from_iter(report.verdict().iter().map(|it| format!("<p>{}</p>", escaped(it))));
    Ok(write!(
        out,
        include_str!("page.html"),
        title = escaped(title),
        style = STYLE.concat(),
        script = one_module(&SCRIPTS),
        headline = escaped(&report.headline()),
        verdict = verdict,
        picture = picture::draw(report),
        report = String::from_iter(page.as_str().lines().map(|line| escaped(line) + "\n")),
    )?)
}

fn escaped(text: &str) -> String {
    sanitise(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
