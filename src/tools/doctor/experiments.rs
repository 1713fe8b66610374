//! The experiments that the doctor runs on the GPU. No kernel ever waits for another, so each
//! experiment ends even where nothing overlaps.

use std::time::{Duration, Instant};

use super::checkup::{Bandwidth, Latency, Pipeline, Streams, TwoStreams};
use super::driver::{BUFFER_BYTES, Buffers, Result, STREAMS, TestContext};
use crate::plumbing::quantile::median;
use crate::plumbing::ratio::Ratio;
use crate::trace::{MICROSECOND, MILLISECOND, Ns};

/// Long enough that launch and wait overheads vanish beside it.
const PIECE: Ns = 2 * MILLISECOND;
const REPEATS: usize = 7;

fn since(start: Instant) -> Ns {
    start.elapsed().as_nanos() as Ns
}

/// The shortest time that the work took to finish. Other programs can only lengthen it.
fn fastest(context: &TestContext, issue: impl Fn() -> Result<()>) -> Result<Ns> {
    (0..REPEATS).try_fold(Ns::MAX, |best, _| {
        let start = Instant::now();
        issue()?;
        context.wait_for_all()?;
        Ok(best.min(since(start)))
    })
}

fn pair(
    context: &TestContext,
    first: impl Fn() -> Result<()>,
    second: impl Fn() -> Result<()>,
) -> Result<TwoStreams> {
    Ok(TwoStreams {
        first_ns: fastest(context, &first)?,
        second_ns: fastest(context, &second)?,
        together_ns: fastest(context, || first().and_then(|()| second()))?,
    })
}

/// The driver sets a stream up at its first use, which must not be timed.
pub fn warm_up(context: &TestContext) -> Result<()> {
    (0..STREAMS).try_for_each(|stream| context.launch(stream, stream, MILLISECOND))?;
    context.wait_for_all()
}

/// The host sees a kernel start by watching the memory that it writes its start time to.
pub fn latency(context: &TestContext) -> Result<Latency> {
    const KERNEL: Ns = MILLISECOND;
    const LAUNCHES: usize = 31;
    const PATIENCE: Duration = Duration::from_millis(10);
    let (mut calls, mut starts, mut wake_ups) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..LAUNCHES {
        let before = context.stamps(0);
        let start = Instant::now();
        context.launch(0, 0, KERNEL)?;
        calls.push(since(start));
        let mut seen = context.stamps(0);
        while seen == before && start.elapsed() < PATIENCE {
            seen = context.stamps(0);
        }
        let seen_at = since(start);
        context.wait_for(0)?;
        let returned_at = since(start);
        let [first, last] = context.stamps(0);
        if seen != before {
            starts.push(seen_at);
        }
        let was_seen_running = seen != before && seen[1] == before[1];
        if was_seen_running {
            wake_ups.push((returned_at - seen_at - last.wrapping_sub(first) as Ns).max(0));
        }
    }
    let if_usual = |samples: Vec<Ns>| {
        (Ratio::HALF.is_exceeded(samples.len(), LAUNCHES)).then(|| median(samples))?
    };
    Ok(Latency {
        kernel_ns: KERNEL,
        call_ns: median(calls).unwrap_or(0),
        start_ns: if_usual(starts),
        wake_up_ns: if_usual(wake_ups),
    })
}

/// A copy size that takes about one `PIECE`, so that a slow link does not slow the doctor.
pub fn copy_size(context: &TestContext, pinned: Buffers) -> Result<usize> {
    const SAMPLE: usize = 4 << 20;
    let taken = fastest(context, || context.upload(0, pinned, 0, SAMPLE))?;
    let samples = (PIECE / taken.max(1)).max(1) as usize;
    Ok(samples.saturating_mul(SAMPLE).min(BUFFER_BYTES / 2))
}

pub fn bandwidth(context: &TestContext, buffers: Buffers, bytes: usize) -> Result<Bandwidth> {
    Ok(Bandwidth {
        bytes: bytes as u64,
        upload_ns: fastest(context, || context.upload(0, buffers, 0, bytes))?,
        download_ns: fastest(context, || context.download(0, buffers, 0, bytes))?,
    })
}

pub fn kernel_kernel(context: &TestContext) -> Result<TwoStreams> {
    pair(context, || context.launch(0, 0, PIECE), || context.launch(1, 1, PIECE))
}

pub fn copy_kernel(
    context: &TestContext,
    pinned: Buffers,
    rates: &Bandwidth,
) -> Result<TwoStreams> {
    let bytes = rates.bytes as usize;
    pair(context, || context.launch(0, 0, rates.upload_ns), || context.upload(1, pinned, 0, bytes))
}

pub fn upload_download(context: &TestContext, pinned: Buffers, bytes: usize) -> Result<TwoStreams> {
    pair(context, || context.upload(0, pinned, 0, bytes), || context.download(1, pinned, 1, bytes))
}

/// Twelve chunks, whose three stages take equally long.
pub fn pipeline(context: &TestContext, pinned: Buffers, rates: &Bandwidth) -> Result<Pipeline> {
    const LANES: usize = 3;
    const STAGES: usize = 3;
    const ROUNDS: usize = 4;
    let bytes = rates.bytes as usize / 4;
    let kernel = (rates.upload_ns / 4).max(100 * MICROSECOND);
    let issue = |stream: usize, lane: usize, stage: usize| match stage {
        0 => context.upload(stream, pinned, lane, bytes),
        1 => context.launch(stream, lane, kernel),
        _ => context.download(stream, pinned, lane, bytes),
    };
    let time = |step: &dyn Fn(usize) -> Result<()>| {
        fastest(context, || (0..ROUNDS).flat_map(|_| 0..LANES * STAGES).try_for_each(step))
    };
    Ok(Pipeline {
        one_stream_ns: time(&|i| issue(0, i / STAGES, i % STAGES))?,
        by_chunk_ns: time(&|i| issue(i / STAGES, i / STAGES, i % STAGES))?,
        by_stage_ns: time(&|i| issue(i % LANES, i % LANES, i / LANES))?,
    })
}

pub fn streams(context: &TestContext) -> Result<Streams> {
    // Longer than all the launches take, even at the pace of WDDM.
    const KERNEL: Ns = 5 * MILLISECOND;
    let at_once = |kernels_each: usize| -> Result<u32> {
        for stream in 0..STREAMS {
            for kernel in 0..kernels_each {
                context.launch(stream, kernel * STREAMS + stream, KERNEL)?;
            }
        }
        context.wait_for_all()?;
        let firsts = || (0..STREAMS).map(|slot| context.stamps(slot));
        let earliest_end = firsts().map(|[_, end]| end).min().unwrap_or(0);
        Ok(firsts().filter(|&[start, _]| start < earliest_end).count() as u32)
    };
    Ok(Streams {
        tried: STREAMS as u32,
        single: at_once(1)?.max(at_once(1)?),
        chained: at_once(2)?.max(at_once(2)?),
    })
}
