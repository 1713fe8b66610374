use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::trace::sketch::Sketch;
use crate::trace::*;

fn stream_matrix(trace: &Trace, scope: &Scope, usage: &Usage) -> Matrix {
    Matrix::new(trace, scope, usage.streams.iter().map(|stream| stream.id).collect())
}

/// The figures of an L4 trace whose author took the two kernels for serialized.
#[test]
fn two_long_kernels_on_an_l4_overlap() {
    let mut sketch = Sketch::new();
    let runs = |start, duration| start..start + duration;
    sketch.kernel("a", 13, runs(685_750_000, 10_000), runs(685_765_672, 490_196_340));
    sketch.kernel("b", 14, runs(685_780_000, 10_000), runs(685_795_944, 490_199_092));
    sketch.call("cudaMemsetAsync", runs(685_800_000, 10_000));
    let memset = Work::Memset { bytes: 1 << 20, memory: Memory::Device };
    sketch.op(13, memset, runs(1_175_962_620, 157_248));
    let trace = sketch.finish();
    let scope = Scope::whole(&trace);
    let usage = Usage::new(&trace, &scope);
    assert_eq!(usage.devices[0].concurrency.kernel_kernel_ns, 490_166_068);
    assert_eq!(usage.peak_concurrency(), 2);
    // The memset also overlaps the last 32,416 ns of the second kernel.
    assert_eq!(stream_matrix(&trace, &scope, &usage).overlap_ns(0, 1), 490_166_068 + 32_416);
}

#[test]
fn the_span_runs_from_the_first_submission_to_the_last_wait() {
    let mut sketch = Sketch::new();
    sketch.call("cudaMalloc", 10..90);
    sketch.kernel("k", 13, 100..110, 120..200);
    sketch.call("cudaDeviceSynchronize", 111..205);
    sketch.call("cudaFree", 210..900);
    let trace = sketch.finish();
    let scope = Scope::whole(&trace);
    assert_eq!(scope.span.intervals(), [Interval::new(100, 205)]);
    assert_eq!(scope.startup_ns(&trace), 90);
}

#[test]
fn the_host_is_described_by_what_filled_most_of_the_gap() {
    let mut sketch = Sketch::new();
    sketch.range("step", 1..90_000);
    sketch.range("load", 190..1_000);
    sketch.range("brief", 590..610);
    sketch.kernel("a", 13, 1..5, 10..100);
    sketch.kernel("queued", 13, 6..9, 105..200);
    sketch.kernel("after a pause", 13, 1_000..1_005, 1_010..1_100);
    for start in (1_100..9_000).step_by(10) {
        sketch.call("cudaEventQuery", start..start + 7);
    }
    sketch.kernel("after polling", 13, 9_000..9_005, 9_010..9_100);
    let trace = sketch.finish();
    let (scope, host) = (Scope::whole(&trace), HostIndex::new(&trace));
    let describe = |gap| match host.during(&gap).unwrap() {
        HostActivity::Ahead => "ahead",
        HostActivity::InCalls(api) => &trace.apis[api].name,
        HostActivity::Elsewhere(range) => &trace.texts[range.unwrap()],
    };
    let found = Vec::from_iter(gaps(&trace, &scope, &scope.span, true).map(describe));
    assert_eq!(found, ["ahead", "load", "cudaEventQuery"]);
}

const END: Ns = 120;

fn stretches(most: usize) -> impl Strategy<Value = Vec<std::ops::Range<Ns>>> {
    let stretch = (2..80 as Ns, 1..30 as Ns).prop_map(|(start, length)| start..start + length);
    prop::collection::vec(stretch, 1..most)
}

/// Kernels, uploads and downloads that also overlap within a stream, a span with holes, and a
/// blind stretch.
fn scoped_trace() -> impl Strategy<Value = (Trace, Scope)> {
    let places = prop::collection::vec((13..17_u32, 0..3), 16);
    (stretches(16), places, stretches(4), stretches(2)).prop_map(|(ops, places, ranges, blind)| {
        let mut sketch = Sketch::new();
        for (runs, (stream, kind)) in ops.into_iter().zip(places) {
            match kind {
                0 => sketch.kernel("k", stream, 1..2, runs),
                1 => sketch.copy((Memory::Pinned, Memory::Device), 8, stream, 1..2, runs),
                _ => sketch.copy((Memory::Device, Memory::Pinned), 8, stream, 1..2, runs),
            }
        }
        ranges.into_iter().for_each(|times| sketch.range("work", times));
        sketch.builder.trace.blind.push(Interval::new(blind[0].start, blind[0].end));
        let trace = sketch.finish();
        let filter = Filter { range: Some("work".into()), ..Filter::default() };
        let scope = Scope::new(&trace, &filter).unwrap();
        (trace, scope)
    })
}

/// The instants of the span at which `holds` is true of the operations then running.
fn time_when(trace: &Trace, scope: &Scope, holds: impl Fn(Ns, &[&Op]) -> bool) -> Ns {
    let running =
        |time| Vec::from_iter(trace.ops.iter().filter(|op| op.start <= time && time < op.end));
    (0..END).filter(|&time| scope.span.contains(time) && holds(time, &running(time))).count() as Ns
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn usage_matches_brute_force((trace, scope) in scoped_trace()) {
        let usage = Usage::new(&trace, &scope);
        let (gpu, mix) = (&usage.devices[0], &usage.devices[0].concurrency);
        let when = |holds: &dyn Fn(Ns, &[&Op]) -> bool| time_when(&trace, &scope, holds);
        let is_blind = |time| (trace.blind[0].start..trace.blind[0].end).contains(&time);
        let count = |ops: &[&Op], name: &str| {
            ops.iter().filter(|op| trace.work_name(&trace.works[op.work]) == name).count()
        };
        assert_eq!(gpu.busy_ns, when(&|_, ops| !ops.is_empty()));
        assert_eq!(gpu.idle_ns, when(&|time, ops| ops.is_empty() && !is_blind(time)));
        assert_eq!(gpu.blind_ns, when(&|time, ops| ops.is_empty() && is_blind(time)));
        for level in 1..16 {
            let found = mix.levels.get(level - 1).copied().unwrap_or(0);
            assert_eq!(found, when(&|_, ops| ops.len() == level));
        }
        assert_eq!(mix.kernel_kernel_ns, when(&|_, ops| count(ops, "k") > 1));
        assert_eq!(mix.copy_hidden_ns, when(&|_, ops| (1..ops.len()).contains(&count(ops, "k"))));
        assert_eq!(mix.upload_download_ns, when(&|_, ops| count(ops, "HtoD") * count(ops, "DtoH") > 0));
    }

    #[test]
    fn the_matrix_and_the_slices_match_brute_force((trace, scope) in scoped_trace()) {
        let usage = Usage::new(&trace, &scope);
        let matrix = stream_matrix(&trace, &scope, &usage);
        for (row, a) in usage.streams.iter().enumerate() {
            for (column, b) in usage.streams.iter().enumerate() {
                let both = time_when(&trace, &scope, |_, ops| {
                    [a.id, b.id].iter().all(|&stream| ops.iter().any(|op| op.stream == stream))
                });
                assert_eq!(if row == column { a.busy_ns } else { matrix.overlap_ns(row, column) }, both);
            }
        }
        let all = [trace.streams.ids().collect()];
        let slices = Occupancy::of_groups(&trace, &scope, &all, scope.span_ns() as usize);
        let busy = scope.span.iter().flat_map(|piece| piece.start..piece.end).map(|time| {
            f64::from(trace.ops.iter().any(|op| (op.start..op.end).contains(&time)))
        });
        assert!(slices[0].shares().eq(busy));
    }

    #[test]
    fn gaps_add_up_to_idle_time((trace, scope) in scoped_trace()) {
        let (usage, observed) = (Usage::new(&trace, &scope), scope.observed(&trace));
        let total = |lane: Lane| -> Ns {
            let all = gaps(&trace, &scope, &observed, matches!(lane, Lane::Stream(_)));
            all.filter(|gap| gap.lane == lane).map(|gap| gap.time.duration()).sum()
        };
        assert_eq!(total(Lane::Device(usage.devices[0].id)), usage.devices[0].idle_ns);
        for stream in &usage.streams {
            assert_eq!(total(Lane::Stream(stream.id)), stream.gaps_ns);
        }
    }

    #[test]
    fn largest_is_a_stable_sort_cut_short(sizes in prop::collection::vec(0..9_i32, 0..60), count in 0..9_usize) {
        let mut expected = Vec::from_iter(sizes.iter().enumerate());
        expected.sort_by_key(|(_, size)| -**size);
        expected.truncate(count);
        assert_eq!(largest(sizes.iter().enumerate(), count, |(_, size)| **size), expected);
    }
}
