//! NVIDIA Warp.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["warp"],
    frames: &[
        (Sign::Framework, Files(&["warp/"])),
        (Sign::Compiler, Files(&["warp/build.py", "warp/_src/build.py"])),
    ],
    ..Library::EMPTY
};
