//! The offline timeline: one HTML file that holds its script, its style and the trace.

mod columns;
mod explanations;
mod failures;
mod items;
mod samples;
mod story;
#[cfg(test)]
mod tests;

use std::io::Write;

use anyhow::Result;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use rayon::prelude::*;

use super::{Subject, tracks};
use explanations::Explanations;
use items::Layout;

/// More items than this are summarised, which keeps the file under about 20 MB.
const MAX_ITEMS: usize = 1_800_000;

const TEMPLATE: &str = include_str!("../page/index.html");

macro_rules! sources {
    ($extension:literal: $($name:literal),*) => {
        [$(include_str!(concat!("../page/", $name, $extension))),*]
    };
}

const STYLES: [&str; 4] = sources![".css": "theme", "layout", "answer", "details"];

const SCRIPTS: [&str; 23] = sources![".js":
    "dom", "format", "data", "lanes", "rows", "viewport", "palette", "search", "state", "brush",
    "chain", "timeline", "axis", "steps", "flame", "answer", "why", "details", "pointer",
    "splitter", "address", "controls", "main"
];

/// Says whether the trace had to be summarised.
pub fn write(out: &mut dyn Write, subject: &Subject, title: &str) -> Result<bool> {
    let layout = Layout::new(subject, tracks::groups(subject), MAX_ITEMS);
    let causes = story::ranked_causes(subject);
    let mut explanations = Explanations::new(subject);
    let (columns, tables) = columns::encode(subject, &layout, &causes, &mut explanations);
    let story = story::tell(subject, &layout, &tables, explanations, &causes, title);
    let mut blocks =
        vec![("story".to_owned(), serde_json::to_vec(&story)?), ("columns".into(), columns)];
    blocks.push(("samples".into(), serde_json::to_vec(&samples::tell(subject))?));
    let findings = subject.advised().iter().enumerate();
    let (indices, findings): (Vec<_>, Vec<_>) =
        findings.filter(|&(index, finding)| story::has_prediction(&layout, index, finding)).unzip();
    for (index, ops) in indices.into_iter().zip(subject.analysis.predict(&findings)) {
        blocks.push((format!("prediction-{index}"), columns::prediction(subject, &layout, &ops)));
    }
    let blocks: Vec<_> = blocks.into_par_iter().map(data_block).collect::<Result<_>>()?;

    for line in TEMPLATE.lines() {
        match line {
            "<!-- style -->" => out.write_all(STYLES.concat().as_bytes())?,
            "<!-- data -->" => blocks.iter().try_for_each(|block| out.write_all(block))?,
            "<!-- script -->" => out.write_all(one_module(&SCRIPTS).as_bytes())?,
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(!layout.summarised.is_empty())
}

/// The modules become one by losing their `import` lines, so their top-level names must differ.
pub fn one_module(scripts: &[&str]) -> String {
    let lines = scripts.iter().flat_map(|script| script.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}

/// All that comes from the trace is deflated and in Base64, so none of it can be read as markup.
fn data_block((id, bytes): (String, Vec<u8>)) -> Result<Vec<u8>> {
    let opening = format!("<script type=\"application/octet-stream\" id=\"{id}\">").into_bytes();
    let mut encoder = ZlibEncoder::new(EncoderWriter::new(opening, &STANDARD), Compression::new(4));
    encoder.write_all(&bytes)?;
    let mut block = encoder.finish()?.finish()?;
    block.extend(b"</script>\n");
    Ok(block)
}
