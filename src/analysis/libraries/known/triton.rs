//! Triton.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["triton"],
    generated_files: &[Has(&["/.triton/"])],
    frames: &[
        (Sign::Framework, Files(&["triton/"])),
        (Sign::Triton, Files(&["triton/runtime/"])),
        (Sign::Compiler, Functions("triton/compiler/compiler.py", &["compile", "_init_handles"])),
        (Sign::Compiler, Functions("triton/runtime/jit.py", &["_do_compile"])),
        (Sign::Tuner, Functions("triton/runtime/autotuner.py", &["_bench", "benchmark", "check_disk_cache"])),
    ],
    tips: &[
        Tip::new(Tuning, "Triton tunes anew for each value of the autotune key. Take sizes that vary \
            out of the key, or round them to a few buckets.")
            .inside(Sign::Triton),
    ],
    ..Library::EMPTY
};
