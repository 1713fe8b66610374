//! The figures that describe hardware and its driver. What a trace shows is measured from it: here
//! the link's rates, and in graph/ each kind of latency and each function's usual time. The
//! constants stand in for the rest. They are those of an H100 or H200 under driver 580.

use std::sync::OnceLock;

use crate::trace::{Device, DeviceId, Direction, MICROSECOND, Memory, Ns, Trace, Transfer, Work};

/// Bytes per second between pinned memory and the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PinnedRates {
    pub upload: f64,
    pub download: f64,
}

pub struct Machine<'t> {
    trace: &'t Trace,
    /// Measured by `doctor`, to take in place of those that the trace suggests.
    given_rates: Option<PinnedRates>,
    recorded_rates: OnceLock<[Option<f64>; 2]>,
}

impl<'t> Machine<'t> {
    /// From one operation's end to the next one's start: in a stream, in a graph, behind another
    /// stream's, on another engine, and where it waited for hardware.
    pub const BETWEEN_KERNELS: Ns = 1200;
    pub const BETWEEN_NODES: Ns = 500;
    pub const BETWEEN_STREAMS: Ns = 3000;
    pub const BETWEEN_ENGINES: Ns = 5000;
    pub const HANDOVER: Ns = 1500;
    /// Work starts within this time of what it waited for, and a wait returns within the next.
    pub const PROMPT_START: Ns = 25 * MICROSECOND;
    pub const PROMPT_RETURN: Ns = 50 * MICROSECOND;
    /// How late a spinning wait returns, and a thread that a callback wakes at most.
    pub const SPINNING: Ns = 4 * MICROSECOND;
    pub const CALLBACK: Ns = 2000 * MICROSECOND;
    /// What a host function that returns at once costs its stream.
    pub const ROUND_TRIP: Ns = 100 * MICROSECOND;
    /// What a call takes until its work is submitted, and what an Async one takes in all.
    pub const SUBMITTING: Ns = 5 * MICROSECOND;
    pub const ASYNC_CALL: Ns = 6 * MICROSECOND;
    /// No free is quicker, and no single query slower.
    pub const QUICKEST_FREE: Ns = 2 * MICROSECOND;
    pub const SLOWEST_QUERY: Ns = 20 * MICROSECOND;
    /// What a pinned copy takes on top of its bytes.
    pub const COPY_SETUP: Ns = 2 * MICROSECOND;
    /// The GPU runs nothing for up to this long as it changes contexts. A time slice is far longer.
    pub const CONTEXT_SWITCH: Ns = 200 * MICROSECOND;
    /// How far the GPU's clock may be from the host's in a sound recording.
    pub const SKEW: Ns = 20 * MICROSECOND;
    /// Launches block at about this many pending operations in a stream, and with large
    /// parameters sooner, but not before the next figure.
    pub const LAUNCH_QUEUE: usize = 1024;
    pub const SHALLOWEST_QUEUE: usize = 200;
    /// The hardware queues of a context: unless it is told otherwise, and at most.
    pub const HARDWARE_QUEUES: usize = 8;
    pub const MOST_HARDWARE_QUEUES: usize = 32;
    /// Pageable uploads up to this size are staged without waiting for their stream.
    pub const STAGED_AT_ONCE: u64 = 64 << 10;
    /// Faults move less managed memory than this at a time; prefetches move this much.
    pub const MANAGED_PAGE: u64 = 2 << 20;
    /// From this size on, a copy or memset within the GPU takes all of its memory bandwidth.
    pub const BULK: u64 = 16 << 20;

    pub fn new(trace: &'t Trace, given_rates: Option<PinnedRates>) -> Self {
        Self { trace, given_rates, recorded_rates: OnceLock::new() }
    }

    /// Uploads and downloads take turns.
    pub fn has_one_copy_engine(device: &Device) -> bool {
        device.copy_engines == Some(1)
    }

    /// The most time that a call spends on staging a pageable copy. The rate is that of a virtual
    /// machine in which every page faults, and the fixed part that of a slow call.
    pub fn longest_staging(bytes: u64) -> Ns {
        const SLOWEST_RATE: f64 = 0.2e9;
        const SLOWEST_SETUP: Ns = 500 * MICROSECOND;
        SLOWEST_SETUP.saturating_add((bytes as f64 * 1e9 / SLOWEST_RATE) as Ns)
    }

    /// The rate of pinned copies, and where that figure comes from.
    pub fn pinned_rate(&self, device: DeviceId, direction: Direction) -> (f64, &'static str) {
        let is_download = direction == Direction::DeviceToHost;
        if let Some(rates) = self.given_rates {
            return (if is_download { rates.download } else { rates.upload }, "the measured rate");
        }
        let recorded = self.recorded_rates.get_or_init(|| recorded_rates(self.trace));
        if let Some(rate) =
            recorded[usize::from(is_download)].or(recorded[usize::from(!is_download)])
        {
            return (rate, "the rate of this trace's pinned copies");
        }
        match self.trace.devices[device].compute_capability {
            Some((9.., _)) => (50e9, "usual for PCIe 5"),
            Some((..=7, _)) => (12e9, "usual for PCIe 3"),
            _ => (24e9, "usual for PCIe 4"),
        }
    }
}

/// The median rate of large pinned uploads, and of downloads.
fn recorded_rates(trace: &Trace) -> [Option<f64>; 2] {
    /// A smaller copy's time is mostly its set-up.
    const LEAST_BYTES: u64 = 1 << 20;
    let mut rates = [Vec::new(), Vec::new()];
    for op in trace.ops.iter().filter(|op| op.duration() > 0) {
        if let Work::Copy(Transfer { bytes: Some(bytes @ LEAST_BYTES..), from, to, .. }) =
            trace.works[op.work]
        {
            let rate = bytes as f64 * 1e9 / op.duration() as f64;
            match (from, to) {
                (Memory::Pinned, Memory::Device) => rates[0].push(rate),
                (Memory::Device, Memory::Pinned) => rates[1].push(rate),
                _ => {}
            }
        }
    }
    rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates.get(rates.len() / 2).copied()
    })
}
