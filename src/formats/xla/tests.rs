//! Events in the form that XLA's `cupti_collector.cc` and `trace_events_to_json.cc` give them.

use serde_json::{Value, json};

use crate::formats::profiler_json::read;
use crate::trace::*;

const HOST: u32 = 701;

fn lane(pid: u32, tid: Option<u32>, name: &str) -> Value {
    let kind = if tid.is_some() { "thread_name" } else { "process_name" };
    json!({"ph": "M", "pid": pid, "tid": tid, "name": kind, "args": {"name": name}})
}

fn event(pid: u32, tid: u32, start: f64, name: &str, args: Value) -> Value {
    json!({"ph": "X", "pid": pid, "tid": tid, "ts": start, "dur": 5, "name": name, "args": args})
}

fn parse(events: &[Value]) -> anyhow::Result<Trace> {
    let lanes = [
        lane(2, None, "/device:GPU:1"),
        lane(2, Some(13), "Stream #13(Compute,Memset)"),
        lane(2, Some(14), "CUPTI overhead"),
        lane(2, Some(3_735_928_563), "XLA Ops"),
        lane(HOST, None, "/host:CPU"),
        lane(HOST, Some(9), "python3"),
    ];
    let events = [&lanes, events, &[json!({})]].concat();
    let text = json!({"displayTimeUnit": "ns", "traceEvents": events}).to_string();
    Ok(read(|| Ok(text.as_bytes()))?.remove(0).trace)
}

/// A call, and its operation in a lane of the GPU.
fn submitted(id: u32, names: [&str; 2], lane: u32, key: &str, details: &str) -> [Value; 2] {
    let args = json!({"correlation_id": id.to_string(), "context_id": "$$1", key: details});
    let start = f64::from(100 * id);
    [event(HOST, 9, start, names[0], args.clone()), event(2, lane, start + 10.5, names[1], args)]
}

#[test]
fn operations_have_their_kinds_and_their_calls() {
    let shape = "regs:32 static_shared:0 dynamic_shared:64 grid:4,2,1 block:256,1,1 occ_pct:100";
    let copy = "kind_src:device kind_dst:pinned size:4096 dest:1 async:1";
    let events = [
        submitted(1, ["cutlass_gemm"; 2], 13, "kernel_details", shape),
        submitted(2, ["MemcpyD2H"; 2], 14, "memcpy_details", copy),
        submitted(3, ["Memset", "Memset 3"], 13, "Memset_details", "num_bytes:8 async:0"),
        submitted(4, ["cuGraphLaunch (CudaGraph:5)", "CudaGraphExec:5"], 13, "cuda_graph_id", "5"),
        submitted(5, ["loop_add_fusion"; 2], 13, "hlo_module", "jit_step"),
    ];
    let trace = parse(events.as_flattened()).unwrap();
    let rows = trace.ops.entries().map(|(id, op)| {
        let (api, stream) = (&*trace.api(op.call.unwrap()).name, trace.streams[op.stream].number);
        (trace.work(id).kind_name(), trace.work(id).bytes(), api, stream)
    });
    let expected = [
        ("kernel", None, "cuLaunchKernel", 13),
        ("copy", Some(4096), "cuMemcpyAsync", 14),
        ("memset", Some(8), "cuMemsetD8", 13),
        ("graph", None, "cuGraphLaunch", 13),
        ("kernel", None, "cuLaunchKernel", 13),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    let Work::Kernel(kernel) = trace.work(OpId::new(0)) else { panic!("not a kernel") };
    assert_eq!((kernel.grid, kernel.block[0], kernel.dynamic_shared_bytes), ([4, 2, 1], 256, 64));
    let copy = trace.transfer(OpId::new(1)).unwrap();
    assert_eq!((copy.direction, copy.to), (Direction::DeviceToHost, Memory::Pinned));
    assert_eq!(trace.ops[OpId::new(0)].interval(), Interval::new(110_500, 115_500));
    assert_eq!((trace.devices[DeviceId::new(0)].number, trace.origin.recorder), (1, Recorder::Xla));
}

#[test]
fn derived_lanes_allocations_and_overhead_are_no_work() {
    let trace = parse(&[
        event(2, 3_735_928_563, 10.0, "fusion.1", json!({"hlo_op": "fusion.1"})),
        event(2, 13, 10.0, "Memory device", json!({})),
        event(2, 14, 10.0, "Buffer Flush", json!({})),
        event(HOST, 9, 5.0, "train", json!({"step_num": "3"})),
    ]);
    let trace = trace.unwrap();
    assert_eq!((trace.ops.len(), trace.ranges[0].kind), (0, RangeKind::Annotation));
}

#[test]
fn a_trace_of_a_tpu_is_refused() {
    assert!(parse(&[lane(3, None, "/device:TPU:0")]).unwrap_err().to_string().contains("TPU"));
}
