//! Engines that serve or train large models. Most bring collectives of their own.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    installed_packages: &["deepspeed", "transformer_engine"],
    modules: &["libonnxruntime"],
    collective_prefixes: &["deep_ep::intranode", "deep_ep::internode"],
    collective_words: &["crossdevice", "userbuffers", "moea2a", "quickreduce"],
    collective_namespaces: &[
        "vllm", "sglang", "sglkernel", "tensorrt", "trtllm", "flashinfer", "fastertransformer",
        "turbomind", "transformerengine", "deepspeed", "aiter", "pplx",
    ],
    ..Library::EMPTY
};
