//! CUDA's environment variables: what they set, and the values of them that cost time or overlap.

use std::collections::BTreeMap;

use super::Machine;
use crate::trace::{Process, file_name};

pub const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";
pub const MAX_CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
pub const MODULE_LOADING: &str = "CUDA_MODULE_LOADING";
pub const SCALE_QUEUES: &str = "CUDA_SCALE_LAUNCH_QUEUES";
const DEFAULT_CONNECTIONS: f64 = Machine::HARDWARE_QUEUES as f64;

/// What one process runs with.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub launches_block: bool,
    /// `None` where the variable is not set.
    pub loads_eagerly: Option<bool>,
    pub hardware_queues: usize,
    /// The factor on the depth of launch queues.
    pub queue_scale: f64,
}

impl Settings {
    pub fn of(process: Option<&Process>) -> Self {
        let value = |name| process?.variable(name).map(str::trim);
        let positive = |name| value(name).and_then(number).filter(|&number| number > 0.0);
        let queues = positive(MAX_CONNECTIONS).unwrap_or(DEFAULT_CONNECTIONS) as usize;
        Self {
            launches_block: positive(LAUNCH_BLOCKING).is_some(),
            loads_eagerly: value(MODULE_LOADING).map(|mode| mode == "EAGER"),
            hardware_queues: queues.clamp(1, Machine::MOST_HARDWARE_QUEUES),
            queue_scale: positive(SCALE_QUEUES).map_or(1.0, |scale| scale.clamp(0.25, 4.0)),
        }
    }

    /// The usual number of pending operations at which a stream's launches block.
    pub fn launch_queue(&self) -> usize {
        (Machine::LAUNCH_QUEUE as f64 * self.queue_scale) as usize
    }

    /// The same for launches with the largest parameters.
    pub fn shallowest_queue(&self) -> usize {
        (Machine::SHALLOWEST_QUEUE as f64 * self.queue_scale) as usize
    }
}

fn number(value: &str) -> Option<f64> {
    value.trim().trim_end_matches('x').parse().ok()
}

/// A checkup gets sent to other people, so it holds only variables that the driver is known to
/// read.
const KNOWN: &str = "CUDA_AUTO_BOOST CUDA_CACHE_DISABLE CUDA_CACHE_MAXSIZE \
    CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_MAX_COPY_CONNECTIONS CUDA_DEVICE_ORDER \
    CUDA_DEVICE_WAITS_ON_EXCEPTION CUDA_DISABLE_JIT CUDA_DISABLE_PTX_JIT CUDA_FORCE_JIT \
    CUDA_FORCE_PTX_JIT CUDA_INJECTION64_PATH CUDA_LAUNCH_BLOCKING CUDA_MANAGED_FORCE_DEVICE_ALLOC \
    CUDA_MODULE_DATA_LOADING CUDA_MODULE_LOADING CUDA_MPS_ACTIVE_THREAD_PERCENTAGE \
    CUDA_SCALE_LAUNCH_QUEUES CUDA_VISIBLE_DEVICES";

pub fn current() -> BTreeMap<String, String> {
    let setting = |name: &str| {
        let value = std::env::var_os(name)?.to_string_lossy().into_owned();
        let value = if name.ends_with("PATH") { file_name(&value).to_owned() } else { value };
        Some((name.to_owned(), value))
    };
    KNOWN.split(' ').filter_map(setting).collect()
}

/// What the setting does, if it does harm. Completes "NAME=value …".
pub fn harm(name: &str, value: &str) -> Option<&'static str> {
    let number = number(value);
    let is_on = number.is_some_and(|number| number != 0.0);
    let is_below = |limit: f64| number.is_some_and(|number| number > 0.0 && number < limit);
    Some(match name {
        LAUNCH_BLOCKING if is_on => "makes every launch wait for its kernel",
        MAX_CONNECTIONS if is_below(DEFAULT_CONNECTIONS) => {
            "makes streams share fewer hardware queues than the usual 8"
        }
        "CUDA_DEVICE_MAX_COPY_CONNECTIONS" if is_below(DEFAULT_CONNECTIONS) => {
            "makes copies share fewer hardware queues than the usual 8"
        }
        SCALE_QUEUES if is_below(1.0) => "makes launches block sooner",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" if is_below(100.0) => {
            "leaves part of the GPU unused under MPS"
        }
        "CUDA_FORCE_PTX_JIT" | "CUDA_FORCE_JIT" if is_on => {
            "compiles every kernel again, though the program holds its binary"
        }
        "CUDA_CACHE_DISABLE" if is_on => "compiles PTX again at every start",
        "CUDA_DISABLE_PTX_JIT" | "CUDA_DISABLE_JIT" if is_on => {
            "fails every kernel that has no binary for this GPU"
        }
        "CUDA_DEVICE_WAITS_ON_EXCEPTION" if is_on => "turns a GPU fault into a hang",
        "CUDA_INJECTION64_PATH" if !value.is_empty() => "loads a tool into every CUDA program",
        _ => return None,
    })
}
