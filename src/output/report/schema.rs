//! Keeps docs/schema.json in step with the result types, and those in step with their promise.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::*;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/schema.json");

/// Each property is what one command prints with `--json`. docs/json.md explains the fields.
#[derive(schemars::JsonSchema)]
#[schemars(title = "cuwhy", extend("required" = []))]
#[expect(dead_code, reason = "only its schema is made")]
struct Commands {
    report: summary::Report,
    report_on_several: ranks::Ranks,
    ops: ops::Ops,
    gaps: gaps::Gaps,
    overlap: overlap::Overlaps,
    kernels: kernels::Kernels,
    why: chain::Why,
    whatif: prediction::Estimate,
    explain: explanation::Explained,
    explain_all: explanation::CauseList,
    diff: diff::RunDiff,
    diff_of_machines: crate::tools::doctor::Comparison,
    check: ruling::Check,
    doctor: doctor::Examination,
    r#try: trials::Trials,
}

#[derive(schemars::JsonSchema)]
#[schemars(rename = "Topic", untagged)]
#[expect(dead_code, reason = "only its schema is made")]
pub enum TopicName {
    OnOneRank(crate::analysis::cause::Cause),
    OfJob(JobTopicName),
    OfKernels(HeadroomName),
}

#[derive(schemars::JsonSchema)]
#[schemars(rename = "KindOfHeadroom", extend("enum" = Vec::from_iter(explanation::Topic::of_headroom().map(|it| it.name))))]
#[expect(dead_code, reason = "only its schema is made")]
pub struct HeadroomName(String);

#[derive(schemars::JsonSchema)]
#[schemars(rename = "CauseOfJob", extend("enum" = explanation::Topic::OF_JOBS.map(|it| it.name)))]
#[expect(dead_code, reason = "only its schema is made")]
pub struct JobTopicName(String);

/// What a reader may rely on, by path: each field's types, that it is always there, and its values.
fn promises(root: &Value, schema: &Value, path: &str, all: &mut BTreeSet<String>) {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let mut inner =
        Vec::from_iter(["anyOf", "oneOf", "prefixItems"].map(list).into_iter().flatten());
    inner.extend(schema["$ref"].as_str().and_then(|target| root.pointer(&target[1..])));
    inner.into_iter().for_each(|inner| promises(root, inner, path, all));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        promises(root, field, &format!("{path}.{name}"), all);
    }
    for item in ["items", "additionalProperties"].iter().filter_map(|key| schema.get(key)) {
        promises(root, item, &format!("{path}[]"), all);
    }
    let types = list("type").chain(schema.get("type")).filter_map(Value::as_str);
    all.extend(types.map(|kind| format!("{path} is {kind}")));
    all.extend(list("required").map(|name| format!("{path} has {name}")));
    all.extend(
        list("enum").chain(schema.get("const")).map(|value| format!("{path} may be {value}")),
    );
}

/// Promises that are gone, and new types for old fields.
fn breaches(released: &Value, current: &Value) -> Vec<String> {
    let [old, new] = [released, current].map(|root| {
        let mut all = BTreeSet::new();
        promises(root, root, "", &mut all);
        all
    });
    let typed = |promise: &str| promise.split_once(" is ").map(|(path, _)| path.to_owned());
    let known = BTreeSet::from_iter(old.iter().filter_map(|it| typed(it)));
    let widened = new.difference(&old).filter(|it| typed(it).is_some_and(|it| known.contains(&it)));
    old.difference(&new).chain(widened).cloned().collect()
}

#[test]
fn the_schema_is_current_and_keeps_every_released_field() {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let current = generator.into_root_schema_for::<Commands>().to_value();
    let released: Value = serde_json::from_str(&std::fs::read_to_string(PATH).unwrap()).unwrap();
    assert_eq!(
        breaches(&released, &current),
        [""; 0],
        "released fields may not go or change; if these never were, `git restore docs/schema.json`"
    );
    match std::env::var_os("BLESS") {
        Some(_) => std::fs::write(PATH, format!("{current:#}\n")).unwrap(),
        None => assert!(released == current, "run `BLESS=1 cargo test`"),
    }
}

#[test]
fn only_additions_keep_the_promise() {
    let with =
        |fields| json!({"items": {"$ref": "#/$defs/A"}, "$defs": {"A": {"properties": fields}}});
    let released = with(json!({"n": {"type": "integer"}}));
    for (fields, expected) in [
        (json!({"n": {"type": "integer"}, "m": {"type": "string"}}), &[][..]),
        (json!({}), &["[].n is integer"]),
        (json!({"n": {"type": "string"}}), &["[].n is integer", "[].n is string"]),
        (json!({"n": {"type": ["integer", "null"]}}), &["[].n is null"]),
    ] {
        assert_eq!(breaches(&released, &with(fields)), expected);
    }
}
