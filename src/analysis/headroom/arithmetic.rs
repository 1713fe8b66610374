//! Numbers that are wider than the GPU's fast units take.

use super::Saving;
use super::survey::{Claims, Survey};
use crate::analysis::libraries::kernels::{WorkClass, WorkFacts};
use crate::analysis::libraries::names::KernelName;
use crate::analysis::libraries::table::Quirk;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Device, MICROSECOND, Ns, Work};

/// A shorter product waits for memory and for its own start, on whichever cores it runs.
const LONG_PRODUCT: Ns = 20 * MICROSECOND;

/// An A100's or H100's TF32 peak is 7 to 8 times its fp32 peak. Two programs on an H200 got about 5.
const TF32_IN_DATA_CENTRE: Saving = Saving::of_speed_up(2.5, 6.5);
/// The peak of other GPUs is at most twice as high.
const TF32_ELSEWHERE: Saving = Saving::of_speed_up(1.1, 2.0);
/// The fp16 peak of Volta and Turing is 4 to 8 times their fp32 peak.
const HALVES: Saving = Saving::of_speed_up(2.0, 5.0);
/// Half as many bytes, and at most twice the rate.
const SINGLES_IN_DATA_CENTRE: Saving = Saving::of_speed_up(1.4, 2.2);
/// Other GPUs do fp64 at a 32nd of the rate or less, which shows unless memory bounds the kernel.
const SINGLES_ELSEWHERE: Saving = Saving::of_speed_up(1.8, 6.0);

pub fn no_tf32(survey: &Survey) -> Claims {
    plain_fp32(survey, |device| match device.compute_capability? {
        (..8, _) => None,
        _ if is_for_data_centre(device) => Some(TF32_IN_DATA_CENTRE),
        _ => Some(TF32_ELSEWHERE),
    })
}

pub fn no_halves(survey: &Survey) -> Claims {
    // The small GPUs of Turing have no tensor cores, and only their names show that.
    let has_tensor_cores =
        |name: &str| ["V100", "TITAN V", "RTX", "Tesla T4"].iter().any(|part| name.contains(part));
    plain_fp32(survey, |device| {
        (device.compute_capability?.0 == 7 && has_tensor_cores(device.name.as_ref()?))
            .then_some(HALVES)
    })
}

/// Where most of a class runs on tensor cores, they are allowed already, and the library has passed
/// them over for the rest. cuDNN passes them over so often that one such convolution shows it.
fn plain_fp32(survey: &Survey, saving: impl Fn(&Device) -> Option<Saving>) -> Claims {
    let is_plain = |facts: WorkFacts| facts.has(KernelName::PlainFp32);
    let is_forbidden = |&class: &WorkClass| {
        let [plain, tf32] = [KernelName::PlainFp32, KernelName::Tf32]
            .map(|tag| survey.time_in(|_, facts| facts.class == class && facts.has(tag)));
        plain > tf32 && (class == WorkClass::Products || tf32 == 0)
    };
    let classes = Vec::from_iter(
        [WorkClass::Products, WorkClass::Convolutions].into_iter().filter(is_forbidden),
    );
    survey.claim(
        |_, facts| is_plain(facts) && classes.contains(&facts.class),
        |op, device| {
            let is_large =
                op.duration() >= LONG_PRODUCT && fills(&survey.trace.works[op.work], device);
            saving(device).filter(|_| is_large)
        },
    )
}

/// The speed-ups above are those of peak rates, which a product on under half of the SMs is far from.
fn fills(work: &Work, device: &Device) -> bool {
    let Work::Kernel(kernel) = work else { return false };
    kernel
        .blocks()
        .zip(device.sm_count)
        .is_none_or(|(blocks, sms)| Ratio::HALF.is_reached(blocks, sms.into()))
}

/// A program in C++, Fortran or CuPy that has doubles means them.
pub fn doubles(survey: &Survey) -> Claims {
    let may_slip = survey.trace.has_quirk(Quirk::SlipsIntoDoubles);
    survey.claim(
        |_, facts| may_slip && facts.has(KernelName::Fp64),
        |_, device| {
            let is_slow = device.compute_capability.is_some() && !is_for_data_centre(device);
            Some(if is_slow { SINGLES_ELSEWHERE } else { SINGLES_IN_DATA_CENTRE })
        },
    )
}

/// P100, V100, A100, H100 and B200, with their kin.
fn is_for_data_centre(device: &Device) -> bool {
    matches!(device.compute_capability, Some((6..=10, 0)))
}
