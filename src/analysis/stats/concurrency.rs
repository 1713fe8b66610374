//! How many operations ran at once on one GPU, and of which kinds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Serialize;

use crate::plumbing::units;
use crate::trace::{Direction, Interval, Ns, Scope, Trace, Work};

/// All times are clipped to the span. Graph records count as kernels.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Concurrency {
    /// The time with exactly 1, 2, … operations running.
    #[serde(skip)]
    pub levels: Vec<Ns>,
    pub kernel_ns: Ns,
    pub copy_ns: Ns,
    pub upload_ns: Ns,
    pub download_ns: Ns,
    /// A copy and a kernel both ran.
    pub copy_hidden_ns: Ns,
    pub kernel_kernel_ns: Ns,
    pub kernel_upload_ns: Ns,
    pub kernel_download_ns: Ns,
    pub upload_download_ns: Ns,
    pub kernel_upload_download_ns: Ns,
    /// Nothing but collective kernels ran, which may only have been waiting for their peers.
    pub collective_only_ns: Ns,
}

impl Concurrency {
    pub fn busy_ns(&self) -> Ns {
        self.levels.iter().sum()
    }

    /// The time with two or more operations running.
    pub fn overlap_ns(&self) -> Ns {
        self.levels.iter().skip(1).sum()
    }

    pub fn peak(&self) -> usize {
        self.levels.len()
    }

    /// While the GPU was busy.
    pub fn mean(&self) -> f64 {
        let busy = self.busy_ns();
        self.levels.iter().zip(1..).map(|(&ns, n)| f64::from(n) * units::share(ns, busy)).sum()
    }

    fn add(&mut self, running: &[u32; OpClass::COUNT], level: usize, ns: Ns) {
        if self.levels.len() < level {
            self.levels.resize(level, 0);
        }
        self.levels[level - 1] += ns;
        let count = |class: OpClass| running[class as usize];
        let kernels = count(OpClass::Kernel) + count(OpClass::Collective);
        let (kernel, upload, download) =
            (kernels > 0, count(OpClass::Upload) > 0, count(OpClass::Download) > 0);
        let copy = upload || download || count(OpClass::OtherCopy) > 0;
        let time_if = |holds: bool| if holds { ns } else { 0 };
        self.kernel_ns += time_if(kernel);
        self.copy_ns += time_if(copy);
        self.upload_ns += time_if(upload);
        self.download_ns += time_if(download);
        self.copy_hidden_ns += time_if(kernel && copy);
        self.kernel_kernel_ns += time_if(kernels > 1);
        self.kernel_upload_ns += time_if(kernel && upload);
        self.kernel_download_ns += time_if(kernel && download);
        self.upload_download_ns += time_if(upload && download);
        self.kernel_upload_download_ns += time_if(kernel && upload && download);
        self.collective_only_ns += time_if(count(OpClass::Collective) as usize == level);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OpClass {
    Kernel,
    Collective,
    Upload,
    Download,
    OtherCopy,
    Memset,
}

impl OpClass {
    const COUNT: usize = Self::Memset as usize + 1;

    pub fn of(trace: &Trace, work: &Work) -> Self {
        match work {
            Work::Kernel(kernel) if trace.is_collective(kernel.name) => Self::Collective,
            Work::Kernel(_) | Work::Graph { .. } => Self::Kernel,
            Work::Copy(copy) if copy.direction == Direction::HostToDevice => Self::Upload,
            Work::Copy(copy) if copy.direction == Direction::DeviceToHost => Self::Download,
            Work::Copy(_) => Self::OtherCopy,
            Work::Memset { .. } => Self::Memset,
        }
    }
}

/// Takes one GPU's operations in the order of their starts.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    now: Ns,
    ends: BinaryHeap<Reverse<(Ns, OpClass)>>,
    running: [u32; OpClass::COUNT],
    totals: Concurrency,
}

impl Sweep {
    pub fn add(&mut self, scope: &Scope, op: Interval, class: OpClass) {
        self.retire(scope, op.start);
        self.advance(scope, op.start);
        self.ends.push(Reverse((op.end, class)));
        self.running[class as usize] += 1;
    }

    pub fn finish(mut self, scope: &Scope) -> Concurrency {
        self.retire(scope, Ns::MAX);
        self.totals
    }

    fn retire(&mut self, scope: &Scope, until: Ns) {
        while let Some(&Reverse((end, class))) = self.ends.peek().filter(|next| next.0.0 <= until) {
            self.advance(scope, end);
            self.ends.pop();
            self.running[class as usize] -= 1;
        }
    }

    fn advance(&mut self, scope: &Scope, to: Ns) {
        let ns = if self.ends.is_empty() { 0 } else { scope.clip(Interval::new(self.now, to)) };
        if ns > 0 {
            self.totals.add(&self.running, self.ends.len(), ns);
        }
        self.now = to;
    }
}
