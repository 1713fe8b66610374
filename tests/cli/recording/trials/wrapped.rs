//! The interposer wraps what the tracer logs. Otherwise the timed part, which is found by counting
//! calls, would move, and a stream would lose its order.

use std::collections::BTreeSet;

use object::{Object, ObjectSymbol};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interpose.so"));
const ROLES: &str = include_str!("../../../../src/capture/tracer/functions/roles.rs");
const READERS: &str = include_str!("../../../../src/capture/tracer/parameters/readers.rs");
const ROWS: &str = include_str!(concat!(env!("OUT_DIR"), "/functions.rs"));

/// Starts of names, with the reason.
const LEFT_ALONE: &[(&str, &str)] = &[
    ("it adds nothing to a stream, and a poll is never put off", "cuStreamQuery cuEventQuery"),
    (
        "it orders all streams of a context, blocking or not",
        "cuCtxRecordEvent cuCtxWaitEvent cuGreenCtxRecordEvent cuGreenCtxWaitEvent",
    ),
    (
        "it is about a kernel's code, and has no place in a stream",
        "cuKernelGet cuKernelSet cuFuncGet cuFuncSet cuOccupancyMax",
    ),
];

fn exported() -> BTreeSet<&'static str> {
    let library = object::File::parse(LIBRARY).unwrap();

    let own = library.dynamic_symbols().filter(ObjectSymbol::is_definition);
    own.map(|it| it.name().unwrap()).collect()
}

fn driver_names(source: &str) -> impl Iterator<Item = &str> {
    let words = source.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|it| it.strip_prefix("cu").is_some_and(|it| it.starts_with(char::is_uppercase)))
}

fn between<'a>(text: &'a str, from: &str, to: &str) -> &'a str {
    text.split_once(from).unwrap().1.split_once(to).unwrap().0
}

fn is_left_alone(name: &str) -> bool {
    LEFT_ALONE.iter().flat_map(|it| it.1.split(' ')).any(|start| name.starts_with(start))
}

#[test]
fn every_family_of_work_and_waits_that_the_tracer_logs_is_wrapped() {
    let exported = exported();
    let starts = Vec::from_iter(driver_names(between(ROLES, "(Role::Launch)", "(Role::Resource)")));
    assert!(starts.contains(&"cuMemcpy") && starts.contains(&"cuLaunchKernel"));
    let is_wrapped = |start: &str| exported.iter().any(|it| it.starts_with(start));
    let drifted = starts.into_iter().filter(|it| is_wrapped(it) == is_left_alone(it));
    assert_eq!(Vec::from_iter(drifted), [""; 0], "wrap these, or list them with a reason");
}

#[test]
fn every_symbol_of_work_that_the_tracer_reads_is_exported() {
    let names = driver_names(between(READERS, "fn work(", "fn resource("));
    let names = Vec::from_iter(names.map(|it| it.trim_end_matches("_params")));
    assert!(names.contains(&"cuMemcpyBatchAsync_v2"));
    let exported = exported();
    let missing = names.into_iter().filter(|it| !exported.contains(it) && !is_left_alone(it));
    assert_eq!(Vec::from_iter(missing), [""; 0], "wrap these, or list them with a reason");
    for per_thread in ["cuMemsetD8_v2_ptds", "cuEventRecord_ptsz", "cuLaunchKernelEx_ptsz"] {
        assert!(exported.contains(per_thread), "{per_thread}");
    }
}

/// `cuGetProcAddress` names no version, so `of_release` must know of each that matters.
#[test]
fn versions_that_differ_to_a_wrapper_are_told_apart_by_release() {
    let functions = include_str!("../../../../src/capture/interposer/functions.rs");
    let rows = Vec::from_iter(ROWS.lines().filter_map(|row| {
        let (symbol, rest) = row.trim().split_once(", ")?;
        Some((symbol.trim_matches('"'), rest.rsplit_once(", ")?.0))
    }));
    assert!(rows.iter().all(|it| !it.0.contains('_') || it.0.ends_with("_v2")), "a third version");
    let differs = |&&(first, shape): &&(&str, &str)| {
        rows.iter().any(|it| it.0.strip_suffix("_v2") == Some(first) && it.1 != shape)
    };
    assert_eq!(
        BTreeSet::from_iter(rows.iter().filter(differs).map(|it| it.0)),
        BTreeSet::from_iter(driver_names(between(functions, "const MOVED", "];"))),
    );
}
