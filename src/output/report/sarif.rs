//! The outcome of `check` as SARIF 2.1.0, which code hosts show on the lines of a pull request.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::explanation::Topic;
use super::ruling::{Check, Ruling};
use super::sanitise;
use crate::tools::check::Status;

const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl Check {
    /// Files under `root` get relative paths, by which a code host finds them in its repository.
    /// What has no line is put on the trace, `name`.
    pub(crate) fn sarif(&self, name: &str, root: &Path) -> String {
        let broken = self.rules.iter().filter(|ruling| ruling.status != Status::Passed);
        let results = Vec::from_iter(broken.flat_map(|ruling| results(ruling, name, root)));
        let rules = Vec::from_iter(self.rules.iter().map(|ruling| rule(&ruling.rule)));
        let tool = json!({ "driver": { "name": "cuwhy", "version": env!("CARGO_PKG_VERSION"), "rules": rules } });
        format!(
            "{:#}\n",
            json!({ "version": "2.1.0", "runs": [{ "tool": tool, "results": results }] })
        )
    }
}

fn rule(id: &str) -> Value {
    let mut rule = json!({ "id": id });
    if let Some(topic) = Topic::all().find(|topic| id.strip_prefix("deny ") == Some(topic.name)) {
        rule["help"] = json!({ "text": topic.explanation.fix });
    }
    rule
}

fn results(ruling: &Ruling, name: &str, root: &Path) -> Vec<Value> {
    let result = |text: &str, location: Value| {
        json!({
            "ruleId": ruling.rule,
            "level": if ruling.status == Status::Failed { "error" } else { "warning" },
            "message": { "text": plain(text) },
            "locations": [{ "physicalLocation": location }],
        })
    };
    let whole_trace = || json!({ "artifactLocation": { "uri": uri(name, root) } });
    if ruling.places.is_empty() {
        return vec![result(&ruling.message, whole_trace())];
    }
    let at_places = ruling.places.iter().map(|place| {
        let location = match (&place.file, place.line) {
            (Some(file), Some(line @ 1..)) => {
                json!({ "artifactLocation": { "uri": uri(file, root) }, "region": { "startLine": line } })
            }
            _ => whole_trace(),
        };
        result(&format!("{} {}", ruling.message, place.describe()), location)
    });
    at_places.collect()
}

fn uri(file: &str, root: &Path) -> String {
    let path = Path::new(file).strip_prefix(root).unwrap_or(Path::new(file));
    let scheme = if path.has_root() { "file://" } else { "" };
    format!("{scheme}{}", utf8_percent_encode(&path.to_string_lossy(), ESCAPED_IN_URI))
}

/// In a message, brackets make a link and braces a placeholder.
fn plain(text: &str) -> String {
    let text = sanitise(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    text.replace('{', "{{").replace('}', "}}")
}
