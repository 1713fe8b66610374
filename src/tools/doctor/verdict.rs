//! Judges a checkup: one verdict for each thing measured, with the next step.

use serde::Serialize;

use super::checkup::{Checkup, Failure, Gpu, Latency, Pipeline, Streams, Tracing, TwoStreams};
use crate::analysis::rulebook::settings::{self, LAUNCH_BLOCKING, MAX_CONNECTIONS};
use crate::plumbing::units::{count, duration};
use crate::trace::{MICROSECOND, Ns};

/// Shares of the shorter piece. A machine that overlaps hides nearly all of it, and one that does
/// not nearly none; between these two, something else competes for the GPU.
const GOOD_OVERLAP: f64 = 0.5;
const SOME_OVERLAP: f64 = 0.2;
/// Three equal stages could reach 2.6×, and about 1.5× with one copy engine.
const GOOD_SPEEDUP: f64 = 1.25;
/// Both take some microseconds on a healthy machine.
const SLOW_LAUNCH: Ns = 50 * MICROSECOND;
const SLOW_WAKE_UP: Ns = 50 * MICROSECOND;
/// In GB/s: a healthy PCIe 3 link of eight lanes gives about 6.
const SLOW_LINK: f64 = 4.0;
/// Half of the eight hardware queues that CUDA uses by default.
const FEW_STREAMS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Status2"))]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Worth knowing; it costs no overlap.
    Note,
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Check2"))]
pub struct Assessment {
    pub name: &'static str,
    pub status: Grade,
    pub finding: String,
    pub next_step: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Verdict"))]
pub struct DoctorVerdict {
    pub passed: bool,
    pub headline: String,
    /// Causes come before their effects, so the first failure is the one to act on.
    pub checks: Vec<Assessment>,
}

impl Assessment {
    fn new(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, status: Grade::Ok, finding: finding.into(), next_step: None }
    }

    fn with(self, status: Grade, next_step: impl Into<String>) -> Self {
        Self { status, next_step: Some(next_step.into()), ..self }
    }
}

pub fn judge(checkup: &Checkup) -> DoctorVerdict {
    let timings = &checkup.timings;
    let mut checks = Vec::from_iter(checkup.failure.as_ref().map(|what| failure(checkup, what)));
    if let Some(gpu) = &checkup.gpu {
        checks.extend([hardware(checkup, gpu), driver(checkup, gpu), sharing(gpu)]);
        checks.extend(environment(checkup));
    }
    checks.extend(timings.latency.map(|latency| launch(checkup, latency)));
    checks.extend(timings.latency.and_then(|latency| latency.wake_up_ns).map(wake_up));
    checks.extend(timings.kernel_kernel.map(|pair| {
        overlap("kernel-kernel", "two kernels", pair, Grade::Fail, obstacle(checkup, None))
    }));
    checks.extend(timings.copy_kernel.map(|pair| {
        overlap("copy-kernel", "a copy and a kernel", pair, Grade::Fail, obstacle(checkup, Some(1)))
    }));
    checks.extend(timings.upload_download.map(|pair| upload_download(checkup, pair)));
    checks.extend(timings.pipeline.map(|times| pipeline(checkup, times)));
    checks.extend(timings.streams.map(|counts| streams(checkup, counts)));
    checks.extend(bandwidth(checkup));
    checks.extend(checkup.tracing.as_ref().map(tracing));
    if checkup.failure.is_none() && !timings.are_complete() {
        let check = Assessment::new("driver", "the measurements are incomplete");
        checks.insert(0, check.with(Grade::Fail, "Run `cuwhy doctor --json` again."));
    }

    let first = |status| checks.iter().find(|check| check.status == status);
    let headline = match (first(Grade::Fail), first(Grade::Warn)) {
        (Some(check), _) if check.name == "driver" => {
            format!("This machine could not be tested: {}.", check.finding)
        }
        (Some(check), _) => format!("This machine cannot overlap work: {}.", check.finding),
        (None, Some(check)) => format!("This machine can overlap work, but {}.", check.finding),
        (None, None) => "This machine can overlap work.".to_owned(),
    };
    DoctorVerdict { passed: first(Grade::Fail).is_none(), headline, checks }
}

fn failure(checkup: &Checkup, failure: &Failure) -> Assessment {
    const ASK_THE_DRIVER: &str =
        "Run nvidia-smi. If it fails too, restart or reinstall the driver.";
    let visible = checkup.machine.environment.get("CUDA_VISIBLE_DEVICES");
    let (finding, next_step) = match failure {
        Failure::NoDriver => (
            "no NVIDIA driver was found".into(),
            "Install it. If this is a container, start it with --gpus all.",
        ),
        Failure::NoSuchGpu { number } => (
            format!("there is no GPU {number}; CUDA sees {}", checkup.machine.gpu_count),
            "Give --device a smaller number; they start at 0.",
        ),
        Failure::Driver { step, error } => match (error.as_str(), visible) {
            ("CUDA_ERROR_NO_DEVICE" | "CUDA_ERROR_INVALID_DEVICE", Some(list)) => (
                format!("CUDA sees no GPU under CUDA_VISIBLE_DEVICES={list:?}"),
                "Unset CUDA_VISIBLE_DEVICES, or name a GPU that nvidia-smi -L lists.",
            ),
            ("CUDA_ERROR_NO_DEVICE", None) => ("the driver finds no GPU".into(), ASK_THE_DRIVER),
            ("CUDA_ERROR_STUB_LIBRARY", _) => (
                "the CUDA toolkit's stub library was loaded, not a driver".into(),
                "Take the stubs directory out of LD_LIBRARY_PATH.",
            ),
            ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", _) => (
                "the driver's library and its kernel module differ in version".into(),
                "Restart the machine to finish the driver's update.",
            ),
            ("CUDA_ERROR_OUT_OF_MEMORY" | "CUDA_ERROR_DEVICE_UNAVAILABLE", _) => (
                format!("the GPU is full or taken ({error} while {step})"),
                "Close the programs that nvidia-smi lists, and run the doctor again.",
            ),
            _ => (format!("{error} while {step}"), ASK_THE_DRIVER),
        },
        Failure::TimedOut { step } => {
            (format!("the driver stopped answering while {step}"), ASK_THE_DRIVER)
        }
        Failure::Crashed { step, how } => {
            (format!("the test crashed while {step} ({how})"), ASK_THE_DRIVER)
        }
    };
    Assessment::new("driver", finding).with(Grade::Fail, next_step)
}

fn hardware(checkup: &Checkup, gpu: &Gpu) -> Assessment {
    let Gpu { name, sm_count, copy_engines, compute_capability: (major, minor), .. } = gpu;
    let engines = count(*copy_engines, "copy engine");
    let finding = format!("{name}, sm_{major}{minor}, {sm_count} SMs, {engines}");
    let check = Assessment::new("gpu", finding);
    match checkup.machine.gpu_count {
        0 | 1 => check,
        count => {
            check.with(Grade::Note, format!("This is GPU {} of {count}: see --device.", gpu.number))
        }
    }
}

fn driver(checkup: &Checkup, gpu: &Gpu) -> Assessment {
    let machine = &checkup.machine;
    let parts = [
        machine.driver_version.clone(),
        machine.cuda_version.as_ref().map(|version| format!("CUDA {version}")),
        Some(machine.os.clone()),
        machine.is_wsl.then(|| "WSL".to_owned()),
        gpu.driver_model.clone(),
    ];
    let check =
        Assessment::new("driver", parts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    if goes_through_wddm(checkup) {
        return check.with(Grade::Note, "Windows schedules this GPU, and may batch launches.");
    }
    check
}

fn goes_through_wddm(checkup: &Checkup) -> bool {
    let model = checkup.gpu.as_ref().and_then(|gpu| gpu.driver_model.as_deref());
    checkup.machine.is_wsl || model == Some("WDDM")
}

fn sharing(gpu: &Gpu) -> Assessment {
    let check = |finding| Assessment::new("sharing", finding);
    match (gpu.uses_mig, gpu.uses_mps) {
        (true, mps) => check(if mps == Some(true) { "MIG and MPS" } else { "MIG" })
            .with(Grade::Note, "An instance has only its share of the SMs and copy engines."),
        (false, Some(true)) => check("MPS")
            .with(Grade::Note, "Other MPS clients compete for the SMs and the hardware queues."),
        (false, Some(false)) => check("no MIG, no MPS"),
        (false, None) => check("no MIG; this driver does not tell about MPS"),
    }
}

fn launches_block(checkup: &Checkup) -> bool {
    checkup.timings.latency.is_some_and(|latency| latency.launches_block())
}

fn is_harmful(checkup: &Checkup, name: &str) -> bool {
    checkup.machine.environment.get(name).is_some_and(|value| settings::harm(name, value).is_some())
}

fn environment(checkup: &Checkup) -> Vec<Assessment> {
    let harmful = checkup.machine.environment.iter().filter_map(|(name, value)| {
        let finding = format!("{name}={value} {}", settings::harm(name, value)?);
        let is_fatal = name == LAUNCH_BLOCKING && launches_block(checkup);
        let status = if is_fatal { Grade::Fail } else { Grade::Warn };
        Some(Assessment::new("settings", finding).with(status, format!("Unset {name}.")))
    });
    let mut checks: Vec<_> = harmful.collect();
    if checks.is_empty() {
        checks.push(Assessment::new("settings", "no harmful CUDA_* variable"));
    }
    checks
}

/// The likeliest reason for missing overlap. Work with copies names the engines that it needs.
fn obstacle(checkup: &Checkup, engines_needed: Option<u32>) -> &'static str {
    let engines = checkup.gpu.as_ref().map(|gpu| gpu.copy_engines);
    if launches_block(checkup) {
        "This follows from the blocking launches."
    } else if engines.is_some() && engines < engines_needed {
        "This GPU has too few copy engines for it. Copy less, or use another GPU."
    } else if is_harmful(checkup, MAX_CONNECTIONS) {
        "Unset CUDA_DEVICE_MAX_CONNECTIONS, and run the doctor again."
    } else if goes_through_wddm(checkup) {
        "Turn on hardware-accelerated GPU scheduling in Windows' graphics settings, or switch a \
         GPU that drives no display to TCC (nvidia-smi -dm 1)."
    } else {
        "Close other programs and profilers that use the GPU, and run the doctor again."
    }
}

fn launch(checkup: &Checkup, latency: Latency) -> Assessment {
    let call = duration(latency.call_ns);
    let check = |finding: String| Assessment::new("launch", finding);
    if latency.launches_block() {
        let next_step = if is_harmful(checkup, LAUNCH_BLOCKING) {
            "Unset CUDA_LAUNCH_BLOCKING."
        } else {
            "Look for a debugger, sanitizer or profiler that is attached to CUDA programs."
        };
        return check("a launch returns only when its kernel has ended".into())
            .with(Grade::Fail, next_step);
    }
    let Some(start) = latency.start_ns else {
        let next_step = if goes_through_wddm(checkup) {
            "Call cudaStreamQuery after a launch to send it, or turn on hardware-accelerated GPU \
             scheduling in Windows' graphics settings."
        } else {
            obstacle(checkup, None)
        };
        return check("a launched kernel does not start until the host waits for it".into())
            .with(Grade::Warn, next_step);
    };
    let check = check(format!("a launch takes {call}; its kernel runs after {}", duration(start)));
    if start > SLOW_LAUNCH {
        return check.with(Grade::Warn, "Launch fewer, longer kernels, or use CUDA graphs.");
    }
    check
}

fn wake_up(delay: Ns) -> Assessment {
    let finding = format!("a wait returns {} after its work ends", duration(delay));
    let check = Assessment::new("wake-up", finding);
    if delay > SLOW_WAKE_UP {
        return check.with(Grade::Warn, "Wait less often, and set cudaDeviceScheduleSpin.");
    }
    check
}

fn overlap(
    name: &'static str,
    what: &str,
    pair: TwoStreams,
    if_none: Grade,
    next_step: &str,
) -> Assessment {
    let share = pair.overlap();
    let percent = share * 100.0;
    if share >= GOOD_OVERLAP {
        Assessment::new(name, format!("{what} overlap by {percent:.0}%"))
    } else if share >= SOME_OVERLAP {
        Assessment::new(name, format!("{what} overlap by only {percent:.0}%"))
            .with(Grade::Warn, next_step)
    } else {
        Assessment::new(name, format!("{what} run one after the other")).with(if_none, next_step)
    }
}

fn upload_download(checkup: &Checkup, pair: TwoStreams) -> Assessment {
    // Both directions ran at once if anything was hidden, so what limits them is bandwidth.
    let next_step = if pair.overlap() >= SOME_OVERLAP {
        "The link or host memory limits both together. Run on the CPU socket nearest the GPU."
    } else {
        obstacle(checkup, Some(2))
    };
    overlap("upload-download", "an upload and a download", pair, Grade::Warn, next_step)
}

fn pipeline(checkup: &Checkup, times: Pipeline) -> Assessment {
    let (by_chunk, by_stage) = (times.by_chunk_speedup(), times.by_stage_speedup());
    let finding = format!(
        "three streams are {by_chunk:.1}× as fast as one when fed chunk by chunk, \
         {by_stage:.1}× stage by stage"
    );
    let check = Assessment::new("pipeline", finding);
    match (by_chunk >= GOOD_SPEEDUP, by_stage >= GOOD_SPEEDUP) {
        (true, true) => check,
        (true, false) => {
            check.with(Grade::Warn, "Issue each chunk's upload, kernel and download together.")
        }
        (false, true) => check
            .with(Grade::Warn, "Issue all streams' uploads, then their kernels, then downloads."),
        (false, false) => check.with(Grade::Fail, obstacle(checkup, Some(1))),
    }
}

fn streams(checkup: &Checkup, Streams { tried, single, chained }: Streams) -> Assessment {
    let finding = if chained >= single {
        format!("{single} of {tried} streams ran at once")
    } else {
        format!(
            "{single} of {tried} streams ran at once, but {chained} with more work queued in each"
        )
    };
    let check = Assessment::new("streams", finding);
    if single.min(chained) < FEW_STREAMS {
        check.with(Grade::Warn, obstacle(checkup, None))
    } else if chained < single && !checkup.machine.environment.contains_key(MAX_CONNECTIONS) {
        let next_step = format!("For more than {chained} busy streams, set {MAX_CONNECTIONS}=32.");
        check.with(Grade::Ok, next_step)
    } else {
        check
    }
}

fn bandwidth(checkup: &Checkup) -> Vec<Assessment> {
    let Some(pinned) = checkup.timings.pinned else { return Vec::new() };
    let rates = |up: f64, down: f64| format!("{up:.1} GB/s up and {down:.1} GB/s down");
    let (up, down) = (pinned.upload_rate(), pinned.download_rate());
    let mut checks =
        vec![Assessment::new("pinned", format!("pinned copies reach {}", rates(up, down)))];
    if up.min(down) < SLOW_LINK && !checkup.gpu.as_ref().is_some_and(|gpu| gpu.is_integrated) {
        let next_step = "Check the link's width and generation with nvidia-smi -q, and the slot.";
        checks[0] = checks[0].clone().with(Grade::Warn, next_step);
    }
    if let Some(pageable) = checkup.timings.pageable {
        let finding = rates(pageable.upload_rate(), pageable.download_rate());
        let check = Assessment::new("pageable", format!("pageable copies reach {finding}"));
        checks.push(check.with(Grade::Ok, "They also hold the host: pin what you copy often."));
    }
    checks
}

/// Never more than a note: a customer's program does not need to be traced in order to overlap.
fn tracing(tracing: &Tracing) -> Assessment {
    const OTHER_RECORDERS: &str = "Record with nsys or torch.profiler; cuwhy reads their traces.";
    let check = |finding: String| Assessment::new("tracing", finding);
    match tracing {
        Tracing::Works { libcupti } => check(format!("`cuwhy run` works, with {libcupti}")),
        Tracing::Fails { reason } => {
            let (reason, advice) = reason.split_once(". ").unwrap_or((reason, OTHER_RECORDERS));
            check(format!("`cuwhy run` cannot record here: {}", reason.trim_end_matches('.')))
                .with(Grade::Note, format!("Only recording needs this. {advice}"))
        }
        Tracing::Unsupported => {
            check("`cuwhy run` needs Linux".into()).with(Grade::Note, OTHER_RECORDERS)
        }
    }
}
