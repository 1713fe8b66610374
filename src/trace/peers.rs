//! Which kernels exchange data with other GPUs, and so look busy while they wait for them.

use super::{TextId, Trace, Work};

/// How the kernels of libraries that only communicate begin.
const LIBRARIES: [&str; 6] =
    ["nccl", "rccl", "msccl", "nvshmem", "deep_ep::intranode", "deep_ep::internode"];

// The words below are in lower case and without underscores.

/// Only kernels that talk to other GPUs have one of these in their names.
const BETWEEN_GPUS: [&str; 4] = ["crossdevice", "userbuffers", "moea2a", "quickreduce"];
/// The threads of one GPU can exchange data in these patterns too.
const PATTERNS: [&str; 5] = ["allreduce", "allgather", "reducescatter", "alltoall", "all2all"];
/// In the full name, these say that a pattern is between GPUs: a framework that brings its own
/// collectives, an algorithm or a link, or a parameter that names the others.
#[rustfmt::skip]
const OF_PEERS: [&str; 24] = [
    "vllm", "sglang", "sglkernel", "tensorrt", "trtllm", "flashinfer", "fastertransformer",
    "turbomind", "transformerengine", "deepspeed", "c10d", "aiter", "pplx",
    "oneshot", "twoshot", "multimem", "lamport", "custom", "nvl", "p2p", "symm",
    "rank", "peer", "ipc",
];
/// These reduce within a block, or pack an exchange's data, or are named after it by a compiler.
const LOCAL: [&str; 6] = ["triton", "warp", "block", "copy", "prepare", "init"];

/// Whether a kernel's name says that it is a collective.
#[derive(PartialEq)]
enum Naming {
    Collective,
    /// Only in a program that works with other GPUs.
    Ambiguous,
    Local,
}

fn naming(kernel: &str) -> Naming {
    let full = kernel.trim_start_matches("void ").trim_start_matches("(anonymous namespace)::");
    if LIBRARIES.iter().any(|library| full.starts_with(library)) {
        return Naming::Collective;
    }
    let full = full.replace("(anonymous namespace)", "").replace('_', "").to_ascii_lowercase();
    let name = full.split(['<', '(']).next().unwrap_or_default();
    let has = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    if has(name, &LOCAL) || !(has(name, &BETWEEN_GPUS) || has(name, &PATTERNS)) {
        Naming::Local
    } else if has(name, &BETWEEN_GPUS) || has(&full, &OF_PEERS) {
        Naming::Collective
    } else {
        Naming::Ambiguous
    }
}

impl Trace {
    pub fn is_collective(&self, kernel: TextId) -> bool {
        match naming(&self.texts[kernel]) {
            Naming::Collective => true,
            Naming::Ambiguous => self.has_peers,
            Naming::Local => false,
        }
    }
}

/// Sets `has_peers`.
pub fn settle_peers(trace: &mut Trace) {
    let is_rank = trace.origin.rank.is_some() || trace.processes.iter().any(|it| it.rank.is_some());
    let has_several_gpus = trace.contexts.windows(2).any(|pair| pair[0].device != pair[1].device);
    let reaches_out = |name: &str| name.contains("Peer") || name.contains("IpcOpen");
    let is_collective = |work: &Work| matches!(work, Work::Kernel(it) if naming(&trace.texts[it.name]) == Naming::Collective);
    trace.has_peers = is_rank
        || has_several_gpus
        || trace.apis.iter().any(|api| reaches_out(&api.name))
        || trace.works.iter().any(is_collective);
}
