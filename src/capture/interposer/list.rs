//! Chooses the functions to wrap from those that the tracer logs. This is part of build.rs, and
//! writes the rows that `functions.rs` includes.
//!
//! The bindings give each function's symbol and where its stream is, the tracer's roles say whether
//! it matters, and the trace's model says what it does.

#[expect(dead_code, reason = "shared with the analysis")]
#[path = "../../trace/api.rs"]
mod api;
#[path = "../tracer/functions/roles.rs"]
mod roles;

use self::api::{Api, CallKind};

/// These take no stream, and the bindings have no arguments for them.
const UNDECLARED: [&str; 7] = [
    "cuGetProcAddress",
    "cuGetProcAddress_v2",
    "cuCtxSynchronize",
    "cuDevicePrimaryCtxReset",
    "cuDevicePrimaryCtxReset_v2",
    "cuLaunchGrid",
    "cuMemcpy2DUnaligned_v2",
];

/// What a wrapper passes on.
const MOST_ARGUMENTS: usize = 11;

pub fn source(bindings: &str) -> String {
    let declared = bindings.split("pub struct ").filter_map(|item| {
        let (name, fields) = item.split('}').next()?.split_once("_params_st {")?;
        let types = fields.split("pub ").filter_map(|field| field.split_once(": "));
        Some((name, Vec::from_iter(types.map(|field| field.1.trim().trim_end_matches(',')))))
    });
    let all = Vec::from_iter(declared.chain(UNDECLARED.map(|name| (name, Vec::new()))));
    let rows = all.iter().filter_map(|(symbol, types)| {
        let stream = types.iter().position(|&name| name == "CUstream");
        let kind = kind(symbol, stream.is_some())?;
        // The first versions of the early copies have 32-bit addresses, and other structs.
        let has_second = all.iter().any(|other| other.0.strip_suffix("_v2") == Some(symbol));
        if has_second && symbol.starts_with("cuMemcpy") && !symbol.contains("Batch") {
            return None;
        }
        assert!(types.len() <= MOST_ARGUMENTS, "{symbol} has too many arguments to be wrapped");
        let per_thread = match Api::named(symbol).kind {
            CallKind::Copy | CallKind::Memset => format!("{symbol}_ptds"),
            _ if kind == "DestroyStream" || symbol.starts_with("cuLaunchGrid") => String::new(),
            _ if stream.is_some() || kind == "LaunchConfigured" => format!("{symbol}_ptsz"),
            _ => String::new(),
        };
        Some(format!("    {symbol:?}, {kind}, {stream:?}, {symbol} {per_thread};\n"))
    });
    format!("functions! {{\n{}}}\n", String::from_iter(rows))
}

/// A `functions::Kind`, as it is written.
fn kind(symbol: &str, has_stream: bool) -> Option<&'static str> {
    let Api { name, kind } = Api::named(symbol);
    if name == "cuGetProcAddress" {
        return Some("Lookup");
    }
    roles::role(symbol)?;
    Some(match name.trim_end_matches("Async") {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => "Launch",
        "cuLaunchKernelEx" => "LaunchConfigured",
        "cuGraphLaunch" => "LaunchGraph",
        "cuMemcpyHtoD" => "Upload",
        "cuMemcpyDtoH" => "Download",
        "cuMemcpy" => "Copy",
        "cuMemcpy2D" | "cuMemcpy2DUnaligned" => "Copy2D",
        "cuMemcpy3D" | "cuMemcpy3DPeer" => "Copy3D",
        "cuMemcpyWithAttributes" => "CopyWithAttributes",
        "cuMemcpyBatch" => "CopyBatch",
        "cuMemcpy3DWithAttributes" => "CopyBox",
        "cuMemcpy3DBatch" => "CopyBoxes",
        "cuMemcpyAtoH" => "DownloadArray",
        "cuMemcpyDtoD" | "cuMemcpyPeer" | "cuMemcpyHtoA" | "cuMemcpyDtoA" | "cuMemcpyAtoD"
        | "cuMemcpyAtoA" => "DeviceWork",
        "cuMemAlloc" if !has_stream => "Allocate(Device)",
        "cuMemFree" if !has_stream => "Free(Device)",
        "cuMemHostAlloc" | "cuMemAllocHost" => "Allocate(Host)",
        "cuMemFreeHost" => "Free(Host)",
        "cuStreamCreate" | "cuStreamCreateWithPriority" => "CreateStream",
        "cuStreamDestroy" => "DestroyStream",
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" => "EndContext",
        _ => match kind {
            CallKind::Copy | CallKind::CopyAsync => {
                panic!("say here what {symbol} copies, or `try` would not compare its bytes")
            }
            _ if kind.submits() => "DeviceWork",
            _ if kind.is_wait() => "Wait",
            CallKind::BeginCapture => "BeginCapture",
            CallKind::EndCapture => "EndCapture",
            _ if kind.is_query() || !has_stream => return None,
            CallKind::EventRecord | CallKind::StreamWaitEvent | CallKind::Prefetch => "Mark",
            _ => "MarkUsingMemory",
        },
    })
}
