//! The stand-in for CUDA as a library, which a Python program calls through ctypes.

#[expect(dead_code)]
mod cuda;

#[unsafe(no_mangle)]
extern "C" fn start() {
    cuda::start();
}

#[unsafe(no_mangle)]
extern "C" fn launch(count: u32) {
    (0..count).for_each(|_| cuda::launch(c"_Z6stage1l", cuda::LEGACY, cuda::Launch::Plain));
}

#[unsafe(no_mangle)]
extern "C" fn launch_endless() {
    cuda::launch(c"_Z4spinv", cuda::LEGACY, cuda::Launch::Endless);
}

/// Native code for samples to land in.
#[unsafe(no_mangle)]
extern "C" fn churn(turns: u32) {
    (0..turns).for_each(|turn| _ = std::hint::black_box(turn));
}

#[unsafe(no_mangle)]
extern "C" fn synchronize() {
    cuda::synchronize();
}
