//! What is told of a finding or a hint: paragraphs, with lines of the program between them.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::page::{Page, WIDTH};
use crate::formats::sources::SourceLine;
use crate::plumbing::text::sanitise;

const INDENT: &str = "    ";
const UNCHECKED: &str = " (file not checked)";

pub enum Paragraph {
    Prose(String),
    Source(SourceLine),
}

#[derive(Default)]
pub struct Story(pub Vec<Paragraph>);

impl Story {
    pub fn say(&mut self, prose: impl Into<Option<String>>) {
        self.0.extend(prose.into().map(Paragraph::Prose));
    }

    pub fn show(&mut self, line: Option<SourceLine>) {
        self.0.extend(line.map(Paragraph::Source));
    }

    /// Writes it after the number of its finding, or the letter of its hint.
    pub fn tell(&self, page: &mut Page, label: &str) {
        page.blank();
        let mut lead = format!("{label:>2}  ");
        for paragraph in &self.0 {
            match paragraph {
                Paragraph::Prose(text) => {
                    page.hanging(&std::mem::replace(&mut lead, INDENT.into()), text)
                }
                Paragraph::Source(line) => {
                    for row in snippet(line) {
                        page.line(&(std::mem::replace(&mut lead, INDENT.into()) + &row));
                    }
                }
            }
        }
    }

    /// Each paragraph on one line, for a program to lay out.
    pub fn plain(&self) -> Vec<String> {
        Vec::from_iter(self.0.iter().map(|paragraph| match paragraph {
            Paragraph::Prose(text) => text.clone(),
            Paragraph::Source(line) => format!("{} | {}{}", line.number, line.text, doubt(line)),
        }))
    }
}

pub fn doubt(line: &SourceLine) -> &'static str {
    if line.is_checked { "" } else { UNCHECKED }
}

/// The line after its number, and under it the mark. A long line is cut down to the marked part.
fn snippet(line: &SourceLine) -> Vec<String> {
    let [before, marked, after] = line.parts().map(sanitise);
    let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len());
    let snippet = Snippet::source(format!("{before}{marked}{after}"))
        .line_start(line.number as usize)
        .fold(false)
        .annotations(line.mark.is_some().then_some(mark));
    let renderer = Renderer::plain().term_width(WIDTH - INDENT.len() - doubt(line).len());
    let drawn = renderer.render(&[Group::with_level(Level::NOTE).element(snippet)]);
    let mut rows = Vec::from_iter(drawn.lines().filter(|row| row.trim() != "|").map(String::from));
    rows.iter_mut().take(1).for_each(|row| *row += doubt(line));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, marked: &str) -> Vec<String> {
        let mark = text.find(marked).map(|start| start..start + marked.len());
        snippet(&SourceLine { number: 88, text: text.into(), mark, is_checked: true })
    }

    #[test]
    fn the_mark_stands_under_its_expression_whatever_comes_before() {
        assert_eq!(
            rows("y = x[mask] + 1", "x[mask]"),
            ["88 | y = x[mask] + 1", "   |     ^^^^^^^"]
        );
        assert_eq!(rows("模型\x1b = f()", "f()"), ["88 | 模型\u{fffd} = f()", "   |         ^^^"]);
        assert_eq!(rows("f()", "none"), ["88 | f()"]);
    }

    #[test]
    fn a_long_line_is_cut_to_the_screen_and_keeps_its_mark() {
        let far = "a + ".repeat(60);
        let long_call = format!("f({far}1)");
        for marked in ["loss.item()", &long_call, "none"] {
            let rows = rows(&format!("{far}loss.item() + {long_call} + {far}1"), marked);
            assert!(rows.iter().all(|row| INDENT.len() + row.len() <= WIDTH), "{rows:#?}");
            if marked != "none" {
                assert_eq!(rows[0].find(&marked[..8]), rows[1].find('^'), "{rows:#?}");
            }
        }
    }
}
