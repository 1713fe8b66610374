//! Finds the legacy default stream where the source does not name it.

use crate::trace::*;

/// The number that CUPTI gives the legacy stream of a process's first context.
const USUAL_NUMBER: u32 = 7;

/// Copies and memsets that take no stream run in the default stream, which is the legacy one
/// unless the program was compiled with per-thread default streams.
pub fn infer(trace: &mut Trace, has_per_thread_streams: bool) {
    let mut is_settled = vec![false; trace.contexts.len()];
    for stream in trace.streams.iter().filter(|stream| stream.kind == StreamKind::Legacy) {
        is_settled[stream.context.index()] = true;
    }
    if is_settled.iter().all(|&is_settled| is_settled) {
        return;
    }
    let takes_no_stream = |api: &Api| {
        matches!(api.kind, CallKind::Copy | CallKind::Memset)
            && api.name.starts_with("cu")
            && !api.name.contains("Peer")
    };
    let shown = trace
        .calls
        .iter()
        .filter(|call| !has_per_thread_streams && takes_no_stream(&trace.apis[call.api]));
    let usual = trace.streams.entries().filter(|(_, stream)| stream.number == USUAL_NUMBER);
    let candidates: Vec<_> =
        usual.map(|(id, _)| id).chain(shown.filter_map(|call| call.stream)).collect();
    for id in candidates {
        let stream = &mut trace.streams[id];
        if stream.kind == StreamKind::Unknown && !is_settled[stream.context.index()] {
            (stream.kind, stream.kind_is_inferred) = (StreamKind::Legacy, true);
            is_settled[stream.context.index()] = true;
        }
    }
}
