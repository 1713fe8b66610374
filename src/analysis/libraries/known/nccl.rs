//! NCCL, its forks, and NVSHMEM.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &["libnccl", "libnvshmem"],
    entry_points: &["nccl"],
    collective_prefixes: &["nccl", "rccl", "msccl", "nvshmem"],
    ..Library::EMPTY
};

/// `f32` of `ncclDevKernel_AllReduce_Sum_f32_RING_LL`. Kernels that only move bytes have none.
pub fn datatype(kernel: &str) -> Option<String> {
    let mut words = kernel.strip_prefix("ncclDevKernel_")?.split('_');
    words.next().filter(|pattern| pattern.contains("Reduce"))?;
    words.nth(1).map(Into::into)
}
