//! The bindings hold every driver function that takes a stream or an event. When they are
//! regenerated for a new CUDA, each new one fails here until it has been looked at.

#[expect(dead_code)]
#[path = "../../../trace/api.rs"]
mod api;

use std::collections::BTreeSet;

use self::api::{Api, CallKind};
use super::{parameters, role};

/// Logged with their stream, and no more: they order nothing by themselves. Names have no version.
const ONLY_LOGGED: &[(&str, &str)] = &[
    (
        "it gives a stream its number and kind, or takes them away without waiting",
        "cuStreamCreate cuStreamCreateWithPriority cuGreenCtxStreamCreate cuStreamDestroy",
    ),
    ("each of its waits and writes is logged as a call", "cuStreamBatchMemOp"),
    (
        "it holds up what is outside CUDA, and nothing inside",
        "cuSignalExternalSemaphoresAsync cuGraphicsUnmapResources",
    ),
    (
        "it takes its turn in the stream with no record, so a delay behind it stays unexplained",
        "cuGraphUpload cuStreamAttachMemAsync cuMemMapArrayAsync cuMemDiscardBatchAsync \
         cuMemBatchDecompressAsync",
    ),
];

/// Their arguments are not read.
const HARMLESS: &[(&str, &str)] = &[
    (
        "it only reads or sets state on the host",
        "cuEventCreate cuEventDestroy cuEventElapsedTime cuStreamGetAttribute cuStreamSetAttribute \
         cuStreamCopyAttributes cuStreamGetCtx cuStreamGetGreenCtx cuStreamGetDevice \
         cuStreamGetDevResource cuStreamGetFlags cuStreamGetId cuStreamGetPriority \
         cuStreamIsCapturing cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialClusterSize",
    ),
    (
        "it reads or edits a graph, whose order is inferred from timing when it runs",
        "cuStreamGetCaptureInfo cuStreamUpdateCaptureDependencies cuGraphAddEventRecordNode \
         cuGraphAddEventWaitNode cuGraphEventRecordNodeGetEvent cuGraphEventRecordNodeSetEvent \
         cuGraphEventWaitNodeGetEvent cuGraphEventWaitNodeSetEvent \
         cuGraphExecEventRecordNodeSetEvent cuGraphExecEventWaitNodeSetEvent",
    ),
    (
        "it is logged as a launch, and its kernels' records name their streams",
        "cuLaunchCooperativeKernelMultiDevice",
    ),
];

/// The forms for 32-bit addresses, which the headers have mapped to `_v2` since CUDA 3.2.
const OBSOLETE: &str = "cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyDtoDAsync cuMemcpyHtoAAsync \
    cuMemcpyAtoHAsync cuMemcpy2DAsync cuMemcpy3DAsync";

fn with_stream_or_event() -> Vec<String> {
    const HANDLES: [&str; 4] = ["CUstream", "CUevent", "CUlaunchConfig", "CUDA_LAUNCH_PARAMS"];
    let path = format!("{}/bindings.rs", cupti_sys::SOURCE_DIR);
    let bindings = std::fs::read_to_string(path).unwrap();
    let functions = bindings.split("pub struct ").filter_map(|item| {
        let mut words = item.split('}').next()?.split([' ', ',', '\n']);
        let name = words.next()?.strip_suffix("_params_st")?;
        words.any(|word| HANDLES.contains(&word)).then(|| name.to_owned())
    });
    functions.collect()
}

fn names(list: &[(&str, &'static str)]) -> BTreeSet<&'static str> {
    list.iter().flat_map(|(_reason, names)| names.split_whitespace()).collect()
}

#[test]
fn every_function_that_takes_a_stream_or_an_event_is_modelled_or_known_to_be_harmless() {
    let (only_logged, harmless) = (names(ONLY_LOGGED), names(HARMLESS));
    let functions = with_stream_or_event();
    let unknown = functions.iter().filter(|function| {
        let Api { name, kind } = Api::named(function);
        let is_read = role(function).is_some() && parameters::reader(function).is_some();
        let is_handled = is_read && (kind != CallKind::Other || only_logged.contains(&*name));
        !(is_handled
            || harmless.contains(&*name)
            || OBSOLETE.split_whitespace().any(|old| old == *function))
    });
    assert_eq!(Vec::from_iter(unknown), [""; 0], "model these, or list them with a reason");

    let plain = BTreeSet::from_iter(functions.iter().map(|function| Api::named(function).name));
    let stale = only_logged.union(&harmless).filter(|name| !plain.contains(**name));
    assert_eq!(Vec::from_iter(stale.copied()), [""; 0], "the bindings lack these");
}
