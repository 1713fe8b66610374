//! What the names of kernels and ranges give away. Redaction must keep as much.

/// Libraries annotate their calls, and users their epochs and layers, so the name must say "step".
const STEP_WORDS: [&str; 5] = ["step", "iter", "iteration", "batch", "token"];

pub fn names_step(annotation: &str) -> bool {
    let name = annotation.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| STEP_WORDS.iter().any(|step| word.ends_with(step)))
}

/// The kernels of cuBLAS, cuDNN, CUTLASS and rocBLAS, with the helpers that only some of them need.
pub fn is_matrix_product(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        "gemm", "nvjet", "cutlass", "xmma", "splitk", "cudnn", "convolve", "winograd", "nhwc",
        "cijk_",
    ];
    let name = name.to_ascii_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

pub fn names_optimizer(kernel: &str) -> bool {
    let name = kernel.to_ascii_lowercase();
    // Sharded models copy their parameters with the same multi-tensor kernel, layer by layer.
    name.contains("multi_tensor_apply") && !name.contains("copy")
        || name.replace("hadamard", "").contains("adam")
}
