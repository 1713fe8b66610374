//! Long kernels that leave most of the GPU empty.

use std::collections::BTreeMap;

use super::Saving;
use super::survey::{Claims, Survey};
use crate::analysis::libraries::kernels::{WorkClass, WorkFacts};
use crate::analysis::libraries::names::KernelName;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Device, Id, Kernel, MICROSECOND, Ns, Work};

/// A shorter kernel has too little work to spread, as the last stage of a reduction has.
const LONG_KERNEL: Ns = 50 * MICROSECOND;
/// The GPU has room for at least so many of such a kernel.
const MOSTLY_EMPTY: f64 = 4.0;
/// A program with less of a GPU's kernel time in one stream means its kernels to run side by side.
/// If they do not, a finding says why.
const ONE_STREAM: Ratio = Ratio::percent(90);
const WARP: f64 = 32.0;
/// Beyond this, memory bounds a kernel however many threads it has.
const MOST_SPEED_UP: f64 = 100.0;

pub fn small_grids(survey: &Survey) -> Claims {
    let trace = survey.trace;
    let saving = |work: &Work, device: &Device| {
        let Work::Kernel(kernel) = work else { return None };
        // However many blocks there are, nothing else can use the idle half of their warps.
        let wastes_warps = kernel.threads()? as f64 <= WARP / 2.0;
        let room = room_for(kernel, device).filter(|&room| room >= MOSTLY_EMPTY || wastes_warps)?;
        // Work that is spread has to be summed up again, and shares the memory's bandwidth.
        Some(Saving::of_speed_up(room.sqrt().min(MOST_SPEED_UP), room.min(MOST_SPEED_UP)))
    };
    let is_own = |facts: WorkFacts| {
        let may_be_own =
            matches!(facts.class, WorkClass::Other | WorkClass::Reductions | WorkClass::Products);
        may_be_own && !facts.has(KernelName::OfLibrary) && !facts.has(KernelName::Product)
    };
    let mut claims = survey.claim(
        |work, facts| {
            is_own(facts) && trace.devices.iter().any(|device| saving(work, device).is_some())
        },
        |op, device| saving(&trace.works[op.work], device).filter(|_| op.duration() >= LONG_KERNEL),
    );
    if !claims.is_empty() {
        let has_one_stream = gpus_with_one_stream(survey);
        claims.retain(|&(op, _)| has_one_stream[trace.device_of(op).index()]);
    }
    claims
}

/// How many times the kernel's blocks fit on the SMs, one each, and its threads into a warp.
fn room_for(kernel: &Kernel, device: &Device) -> Option<f64> {
    let (blocks, threads) = (kernel.blocks()? as f64, kernel.threads()? as f64);
    Some((f64::from(device.sm_count?) / blocks).max(1.0) * (WARP / threads).max(1.0))
}

fn gpus_with_one_stream(survey: &Survey) -> Vec<bool> {
    let (trace, mut gpus) =
        (survey.trace, vec![BTreeMap::<_, Ns>::new(); survey.trace.devices.len()]);
    // A filter may have left out the other streams.
    let ops = trace.ops.entries().filter(|(id, _)| matches!(trace.work(*id), Work::Kernel(_)));
    for (id, op) in ops {
        let time = gpus[trace.device_of(id).index()].entry(op.stream).or_default();
        *time = time.saturating_add(survey.scope.clip(op.interval()));
    }
    let has_one = |streams: BTreeMap<_, Ns>| {
        let all = streams.values().copied().fold(0, Ns::saturating_add);
        streams.values().any(|&time| ONE_STREAM.is_reached(time, all))
    };
    gpus.into_iter().map(has_one).collect()
}
