//! Gathers a checkup: what the host says about itself, and what the probes measure.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};

use super::checkup::{Checkup, FORMAT, Failure};
use super::child::output_within;
use super::probe::Progress;
#[cfg(target_os = "linux")]
use super::tracing::try_it as try_tracing;
use crate::analysis::rulebook::settings;

/// Measuring takes a second or two, but a cold driver with many GPUs needs several to start.
const PROBE_LIMIT: Duration = Duration::from_secs(20);
const NVIDIA_SMI_LIMIT: Duration = Duration::from_secs(3);

/// Examines the GPU with this CUDA number.
pub fn examine(number: u32, cupti: Option<&Path>) -> Result<Checkup> {
    let program = env::current_exe().context("cannot find cuwhy's own executable")?;
    let probe = |kind| {
        let mut probe = Command::new(&program);
        probe.args(["doctor", "--probe", kind, "--device", &number.to_string()]);
        // The doctor's kernel is PTX. The variables are still reported.
        probe.env_remove("CUDA_DISABLE_PTX_JIT").env_remove("CUDA_DISABLE_JIT");
        probe
    };
    let mut checkup = measure(probe("measure"), PROBE_LIMIT)?;

    checkup.cuwhy_doctor = FORMAT;
    let kernel = read_line("/proc/sys/kernel/osrelease");
    checkup.machine.is_wsl =
        kernel.as_ref().is_some_and(|name| name.to_lowercase().contains("microsoft"));
    checkup.machine.os = match kernel {
        Some(kernel) => format!("Linux {kernel}"),
        None => env::consts::OS.replace("windows", "Windows"),
    };
    checkup.machine.environment = settings::current();
    checkup.machine.driver_version = read_line("/sys/module/nvidia/version");
    if checkup.failure.is_none() {
        thread::scope(|scope| {
            let traced = scope.spawn(|| try_tracing(probe("launch"), cupti));
            ask_nvidia_smi(&mut checkup);
            checkup.tracing = traced.join().ok();
        });
    }
    Ok(checkup)
}

#[cfg(not(target_os = "linux"))]
fn try_tracing(_: Command, _: Option<&Path>) -> super::checkup::Tracing {
    super::checkup::Tracing::Unsupported
}

fn read_line(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Keeps whatever the probe had measured when it ended, however it ended.
pub(super) fn measure(probe: Command, limit: Duration) -> Result<Checkup> {
    let (lines, status) = output_within(probe, limit).context("cannot start the doctor's probe")?;
    let last = lines.iter().rev().find_map(|line| serde_json::from_str::<Progress>(line).ok());
    let Progress { mut checkup, step } =
        last.unwrap_or(Progress { step: Some("loading the driver".into()), ..Progress::default() });
    if let Some(step) = step {
        checkup.failure = Some(match status {
            Some(status) => Failure::Crashed { step, how: status.to_string() },
            None => Failure::TimedOut { step },
        });
    }
    Ok(checkup)
}

/// CUDA does not tell the driver's own version, MCDM from WDDM, or every MIG instance.
fn ask_nvidia_smi(checkup: &mut Checkup) -> Option<()> {
    let gpu = checkup.gpu.as_mut()?;
    let mut command = Command::new("nvidia-smi");
    command.arg("--query-gpu=driver_version,driver_model.current,mig.mode.current");
    command.args(["--format=csv,noheader", "--id", gpu.pci_bus_id.as_ref()?]);
    let (lines, status) = output_within(command, NVIDIA_SMI_LIMIT).ok()?;
    status.filter(ExitStatus::success)?;
    let [version, model, mig] = lines.first()?.split(", ").collect::<Vec<_>>()[..] else {
        return None;
    };
    checkup.machine.driver_version = Some(version.to_owned());
    if ["WDDM", "TCC", "MCDM"].contains(&model) {
        gpu.driver_model = Some(model.to_owned());
    }
    gpu.uses_mig |= mig == "Enabled";
    Some(())
}
