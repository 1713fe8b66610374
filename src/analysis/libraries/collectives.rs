//! Which kernels exchange data with other GPUs, and so look busy while they wait for them.

use super::known;
use crate::trace::{TextId, Trace, Work};

// The words below are in lower case and without underscores.

/// The threads of one GPU can exchange data in these patterns too.
const PATTERNS: [&str; 5] = ["allreduce", "allgather", "reducescatter", "alltoall", "all2all"];
/// In the full name, these say that a pattern is between GPUs: an algorithm or a link, or a
/// parameter that names the others.
const OF_PEERS: [&str; 11] = [
    "oneshot", "twoshot", "multimem", "lamport", "custom", "nvl", "p2p", "symm", "rank", "peer",
    "ipc",
];
/// These reduce within a block, or pack an exchange's data, or are named after it by a compiler.
const LOCAL: [&str; 6] = ["triton", "warp", "block", "copy", "prepare", "init"];

/// Whether a kernel's name says that it is a collective.
#[derive(PartialEq)]
enum ByName {
    Collective,
    /// Only in a program that works with other GPUs.
    Ambiguous,
    Local,
}

fn by_name(kernel: &str) -> ByName {
    let full = kernel.trim_start_matches("void ").trim_start_matches("(anonymous namespace)::");
    if known::starts_with_any(full, |library| library.collective_prefixes) {
        return ByName::Collective;
    }
    let full = full.replace("(anonymous namespace)", "").replace('_', "").to_ascii_lowercase();
    let name = full.split(['<', '(']).next().unwrap_or_default();
    let has = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_between_gpus = known::contains_any(name, |library| library.collective_words);
    if has(name, &LOCAL) || !(is_between_gpus || has(name, &PATTERNS)) {
        ByName::Local
    } else if is_between_gpus
        || has(&full, &OF_PEERS)
        || known::contains_any(&full, |library| library.collective_namespaces)
    {
        ByName::Collective
    } else {
        ByName::Ambiguous
    }
}

impl Trace {
    pub fn is_collective(&self, kernel: TextId) -> bool {
        match by_name(&self.texts[kernel]) {
            ByName::Collective => true,
            ByName::Ambiguous => self.has_peers,
            ByName::Local => false,
        }
    }
}

/// Sets `has_peers`.
pub fn settle_peers(trace: &mut Trace) {
    let is_rank =
        trace.origin.rank.is_some() || trace.processes.iter().any(|process| process.rank.is_some());
    let has_several_gpus = trace.contexts.windows(2).any(|pair| pair[0].device != pair[1].device);
    let reaches_out = |name: &str| name.contains("Peer") || name.contains("IpcOpen");
    let is_collective = |work: &Work| match work {
        Work::Kernel(kernel) => by_name(&trace.texts[kernel.name]) == ByName::Collective,
        _ => false,
    };
    trace.has_peers = is_rank
        || has_several_gpus
        || trace.apis.iter().any(|api| reaches_out(&api.name))
        || trace.works.iter().any(is_collective);
}
