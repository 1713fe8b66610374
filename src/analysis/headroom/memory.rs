//! Data that lies badly, or is moved for nothing.

use super::Saving;
use super::survey::{Claims, Survey};
use crate::analysis::libraries::kernels::WorkFacts;
use crate::analysis::libraries::names::KernelName;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Direction, MICROSECOND, Ns, Work};

/// From Hopper on, the fast kernels load whole tiles, and a product that cannot falls back on one
/// that was written for Turing. Two programs on an H200 lost a factor of 6 to 8 by that.
const ALIGNED_SINCE_HOPPER: Saving = Saving::of_speed_up(3.0, 8.0);
const ALIGNED_BEFORE_HOPPER: Saving = Saving::of_speed_up(1.5, 3.5);
/// For a product that loads four bytes at a time already.
const BETTER_ALIGNED: Saving = Saving::of_speed_up(1.2, 2.3);

/// Less time in conversions than this is the first layer's, or that of one odd tensor.
const CONVERTS_THROUGHOUT: Ratio = Ratio::percent(2);
/// A few conversions may stay at the model's ends.
const NO_CONVERSION: Saving = Saving::percent(80, 100);
/// From ResNet-50 in bfloat16 on an H200, where these kernels lost a little over half.
const MUCH_FASTER_IN_NHWC: Saving = Saving::percent(30, 70);
const FASTER_IN_NHWC: Saving = Saving::percent(0, 30);

/// Most programs need some clearing and copying, so only this much of it is suspect.
const MUCH_MOVING: Ratio = Ratio::new(1, 8);
/// A shorter memset or copy takes the time of its start, and not that of its bytes.
const LONG_MOVE: Ns = 5 * MICROSECOND;
/// A kernel may have to write what the memset or the copy did.
const NOT_MOVED: Saving = Saving::percent(50, 100);

pub fn odd_sizes(survey: &Survey) -> Claims {
    // In NCHW, an image's area is a dimension of its products. The other format cures that.
    let is_layouts_fault = converts(survey);
    let is_narrowest = |facts: WorkFacts| facts.has(KernelName::NarrowestLoads);
    survey.claim(
        |_, facts| !is_layouts_fault && (is_narrowest(facts) || facts.has(KernelName::NarrowLoads)),
        |op, device| match device.compute_capability {
            _ if !is_narrowest(survey.facts[op.work]) => Some(BETTER_ALIGNED),
            Some((9..=10, _)) => Some(ALIGNED_SINCE_HOPPER),
            _ => Some(ALIGNED_BEFORE_HOPPER),
        },
    )
}

pub fn channels_first(survey: &Survey) -> Claims {
    let saving = |facts: WorkFacts| {
        let savings = [
            (KernelName::ChangesLayout, NO_CONVERSION),
            (KernelName::SlowNchw, MUCH_FASTER_IN_NHWC),
            (KernelName::Nchw, FASTER_IN_NHWC),
            (KernelName::NarrowestLoads, BETTER_ALIGNED),
            (KernelName::NarrowLoads, BETTER_ALIGNED),
        ];
        savings.into_iter().find(|&(tag, _)| facts.has(tag)).map(|(_, saving)| saving)
    };
    let converts = converts(survey);
    survey.claim(
        |_, facts| converts && saving(facts).is_some(),
        |op, _| saving(survey.facts[op.work]),
    )
}

/// cuDNN converts NCHW tensors for each convolution that runs on tensor cores.
fn converts(survey: &Survey) -> bool {
    let time = survey.time_in(|_, facts| facts.has(KernelName::ChangesLayout));
    time > 0 && CONVERTS_THROUGHOUT.is_reached(time, survey.all_ns)
}

pub fn memsets(survey: &Survey) -> Claims {
    moves(survey, |work| matches!(work, Work::Memset { .. }))
}

pub fn device_copies(survey: &Survey) -> Claims {
    moves(
        survey,
        |work| matches!(work, Work::Copy(copy) if copy.direction == Direction::DeviceToDevice),
    )
}

fn moves(survey: &Survey, is_meant: fn(&Work) -> bool) -> Claims {
    let is_much = MUCH_MOVING.is_reached(survey.time_in(|work, _| is_meant(work)), survey.all_ns);
    survey.claim(
        |work, _| is_much && is_meant(work),
        |op, _| (op.duration() >= LONG_MOVE).then_some(NOT_MOVED),
    )
}
