//! Data flows one way: no module imports from a layer above its own.

use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, Macro, UseTree};

/// Lowest first. docs/architecture.md says what each is for.
const LAYERS: &[&str] = &[
    "plumbing",
    "trace",
    "analysis::libraries",
    "capture",
    "formats",
    "analysis::stats",
    "analysis::rulebook",
    "analysis::rounds",
    "analysis::graph",
    "analysis::replay",
    "analysis::headroom",
    "analysis::reason",
    "analysis::cause",
    "analysis::evidence",
    "analysis::causes",
    "analysis::attribution",
    "analysis::prediction",
    "analysis::findings",
    "analysis",
    "analysis::hang",
    "analysis::ledger",
    "analysis::ranks",
    "tools",
    "output",
    "api",
    "cli",
];

/// These are crates of their own, in which `crate` means something else.
const INJECTED: [&str; 3] = ["capture::tracer", "capture::interposer", "capture::journal"];

/// The place in `LAYERS` of the innermost one that holds a path.
fn layer(path: &[String]) -> Option<usize> {
    (1..=path.len()).rev().find_map(|depth| {
        let name = path[..depth].join("::");
        LAYERS.iter().position(|layer| *layer == name)
    })
}

/// Collects every path into this crate that a file names, outside its tests.
struct Imports {
    module: Vec<String>,
    found: Vec<Vec<String>>,
}

impl Imports {
    fn add(&mut self, path: &[String]) {
        let parents = path.iter().take_while(|name| *name == "super").count();
        if path[0] == "crate" {
            self.found.push(path[1..].to_vec());
        } else if parents > 0 {
            let base = &self.module[..self.module.len().saturating_sub(parents)];
            self.found.push([base, &path[parents..]].concat());
        }
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(rename) => self.add(&with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix),
            UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_tree(prefix, item));
            }
        }
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).any(|attribute| {
        attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    })
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_test_only(&item.attrs) {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_tree(&[], &item.tree);
        }
    }

    /// `pub(in crate::analysis)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no grammar, so their paths are found in the text.
    fn visit_macro(&mut self, call: &Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        for word in text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
            if word.contains("::") {
                self.add(&Vec::from_iter(word.split("::").map(String::from)));
            }
        }
    }
}

/// What the source of a module takes from layers above its own.
fn imports_from_above(module: &str, source: &str) -> Vec<String> {
    let module = Vec::from_iter(module.split("::").map(String::from));
    let own = layer(&module).unwrap_or_else(|| panic!("{module:?} is in no layer"));
    let mut imports = Imports { module, found: Vec::new() };
    imports.visit_file(&syn::parse_file(source).unwrap());
    // What is in no layer is one of the crate's exports, which make up its API.
    let exports = layer(&["api".into()]);
    let above = imports.found.iter().filter(|path| layer(path).or(exports) > Some(own));
    above.map(|path| path.join("::")).collect()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn no_module_imports_from_above_itself() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for file in rust_files(&root) {
        let stem = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = stem.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod");
        let module = Vec::from_iter(parts).join("::");
        let is_exempt = ["lib", "main"].contains(&module.as_str())
            || module.contains("tests")
            || INJECTED.iter().any(|name| module.starts_with(name));
        if !is_exempt {
            let imports = imports_from_above(&module, &fs::read_to_string(&file).unwrap());
            faults.extend(imports.iter().map(|import| format!("{module} imports {import}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_way_to_reach_upwards_is_seen() {
    let source = "
        use crate::{trace::Trace, output::report::Page};
        use super::super::findings::*;
        use crate::Report;
        fn f(_: Vec<crate::cli::Args>) { println!(\"{}\", crate::tools::NAME); }
        #[cfg(test)]
        mod tests { use crate::api::Trace; }";
    assert_eq!(
        imports_from_above("analysis::graph::build", source),
        ["output::report::Page", "analysis::findings", "Report", "cli::Args", "tools::NAME"]
    );
}
