//! TensorFlow.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["tensorflow"],
    generated_files: &[Has(&["__autograph_generated"])],
    modules: &["libtensorflow"],
    frames: &[
        (Sign::Framework, Files(&["tensorflow/"])),
        (Sign::Compiler, Functions("tensorflow/python/framework/func_graph.py", &["func_graph_from_py_func"])),
        (Sign::Loader, Files(&["tensorflow/python/data/"])),
    ],
    ..Library::EMPTY
};
