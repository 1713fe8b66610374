//! The child processes that touch the driver. A driver that crashes or hangs takes down only them.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::checkup::{Checkup, Failure};
use super::driver::{self, Driver};
use super::experiments;

/// One line of the child's output: what it knows so far, and the step that it is about to take.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub checkup: Checkup,
    /// `None` once it has finished.
    pub step: Option<String>,
}

impl Progress {
    fn announce(&mut self, step: Option<&str>) {
        self.step = step.map(str::to_owned);
        if let Ok(line) = serde_json::to_string(self) {
            // Nobody is left to tell if the parent has gone.
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    }

    fn step<T>(
        &mut self,
        step: &str,
        take: impl FnOnce() -> driver::Result<T>,
    ) -> Result<T, Failure> {
        self.announce(Some(step));
        take().map_err(|error| Failure::Driver {
            step: step.to_owned(),
            error: match error.error_name() {
                Ok(name) => name.to_string_lossy().into_owned(),
                Err(_) => format!("{:?}", error.0),
            },
        })
    }
}

/// Runs every experiment on one GPU, and prints a `Progress` line before each.
pub fn measure(number: u32) {
    let mut progress = Progress::default();
    progress.checkup.failure = take_steps(&mut progress, number).err();
    progress.announce(None);
}

fn take_steps(progress: &mut Progress, number: u32) -> Result<(), Failure> {
    let driver = Driver::load().ok_or(Failure::NoDriver)?;
    progress.checkup.machine.cuda_version = driver.cuda_version();
    progress.checkup.machine.gpu_count = progress.step("starting CUDA", || driver.count_gpus())?;
    if number >= progress.checkup.machine.gpu_count {
        return Err(Failure::NoSuchGpu { number });
    }
    progress.checkup.gpu = Some(progress.step("querying the GPU", || driver.describe(number))?);
    let context = &progress.step("creating a context", || driver.open(number))?;
    progress.step("launching kernels", || experiments::warm_up(context))?;
    progress.checkup.timings.latency =
        Some(progress.step("timing launches", || experiments::latency(context))?);
    progress.checkup.timings.kernel_kernel =
        Some(progress.step("overlapping kernels", || experiments::kernel_kernel(context))?);
    progress.checkup.timings.streams =
        Some(progress.step("counting streams", || experiments::streams(context))?);

    let (pinned, pageable) = progress.step("allocating memory", || context.allocate())?;
    let bytes = progress.step("copying", || experiments::copy_size(context, pinned))?;
    let rates = progress.step("copying", || experiments::bandwidth(context, pinned, bytes))?;
    progress.checkup.timings.pinned = Some(rates);
    progress.checkup.timings.pageable =
        Some(progress.step("copying", || experiments::bandwidth(context, pageable, bytes))?);
    let step = "overlapping copies";
    progress.checkup.timings.copy_kernel =
        Some(progress.step(step, || experiments::copy_kernel(context, pinned, &rates))?);
    progress.checkup.timings.upload_download =
        Some(progress.step(step, || experiments::upload_download(context, pinned, bytes))?);
    progress.checkup.timings.pipeline =
        Some(progress.step(step, || experiments::pipeline(context, pinned, &rates))?);
    Ok(())
}

/// The smallest CUDA program, for the tracer to record. Says whether it ran.
pub fn launch_once(number: u32) -> bool {
    let launch = |driver: Driver| {
        driver.count_gpus()?;
        let context = driver.open(number)?;
        context.launch(0, 0, 0)?;
        context.wait_for_all()
    };
    Driver::load().is_some_and(|driver| launch(driver).is_ok())
}
