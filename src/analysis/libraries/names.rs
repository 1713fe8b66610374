//! What the name of a kernel, a range, a function or a file gives away by itself. Only this file and
//! `signs` read such names, so that a redacted trace can keep what they say.

use strum::{EnumIter, IntoStaticStr};

use crate::trace::{file_name, frames, hidden, short_function_name};

/// Libraries annotate their calls, and users their epochs and layers, so the name must say "step".
const STEP_WORDS: [&str; 5] = ["step", "iter", "iteration", "batch", "token"];
pub const RESUMES: &str = "resumes";

pub fn names_step(annotation: &str) -> bool {
    let name = annotation.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| STEP_WORDS.iter().any(|step| word.ends_with(step)))
}

/// A range's name without what changes from round to round: numbers, and details in brackets.
pub fn stem(name: &str) -> String {
    let head = name.split(['[', '{']).next().filter(|head| !head.is_empty()).unwrap_or(name);
    let plain = head.replace(|c: char| c.is_ascii_digit(), "").replace("  ", " ");
    plain.trim_end_matches(['#', ' ', '_', '-', ':', '=']).into()
}

/// The line at which `torch.compile` had to end a graph, if the function is what follows it.
pub fn resumed_line(function: &str) -> Option<u32> {
    let named = || Some(function.strip_prefix("torch_dynamo_resume_in_")?.rsplit_once("_at_")?.1);
    hidden::value(function, RESUMES).or_else(named)?.parse().ok()
}

/// A property that a name can show.
pub trait Meaning: Copy + Into<&'static str> + strum::IntoEnumIterator {
    fn is_spelled_by(self, name: &str) -> bool;

    fn is_in(self, name: &str) -> bool {
        self.is_spelled_by(name) || hidden::tags(name).any(|tag| tag == self.into())
    }

    fn tags(name: &str) -> Vec<String> {
        Self::iter().filter(|it| it.is_in(name)).map(|it| it.into().to_owned()).collect()
    }
}

#[derive(Clone, Copy, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum KernelName {
    /// Of cuBLAS, cuDNN, CUTLASS or rocBLAS, with the helpers that only some products need.
    Product,
    Optimizer,
    /// Fused by `torch.compile`.
    Compiled,
    /// It asserts that its indices or probabilities are valid.
    ChecksInput,
}

impl Meaning for KernelName {
    fn is_spelled_by(self, name: &str) -> bool {
        #[rustfmt::skip]
        const PRODUCTS: [&str; 10] = [
            "gemm", "nvjet", "cutlass", "xmma", "splitk", "cudnn", "convolve", "winograd", "nhwc", "cijk_",
        ];
        #[rustfmt::skip]
        const CHECKING: [&str; 10] = [
            "gather", "scatter", "index_", "indexing", "indexselect", "indexfunc", "embedding", "loss",
            "multinomial", "assert",
        ];
        let has_any = |name: &str, words: &[&str]| {
            let name = name.to_ascii_lowercase();
            words.iter().any(|word| name.contains(word))
        };
        match self {
            Self::Product => has_any(name, &PRODUCTS),
            Self::Optimizer => {
                let name = name.to_ascii_lowercase();
                // Sharded models copy their parameters with the same multi-tensor kernel, layer by layer.
                name.contains("multi_tensor_apply") && !name.contains("copy")
                    || name.replace("hadamard", "").contains("adam")
            }
            Self::Compiled => name.starts_with("triton_") && name.contains("_fused"),
            Self::ChecksInput => has_any(&short_function_name(name), &CHECKING),
        }
    }
}

/// PyTorch's annotations and operators.
#[derive(Clone, Copy, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RangeName {
    /// A DataLoader is asked for a batch.
    Loader,
    /// That loader has no workers.
    LoadsInline,
    /// A convolution, which times its kernels if the program allows it.
    MayTune,
}

impl Meaning for RangeName {
    fn is_spelled_by(self, name: &str) -> bool {
        match self {
            Self::Loader => name.starts_with("enumerate(DataLoader)#"),
            Self::LoadsInline => name.starts_with("enumerate(DataLoader)#_SingleProcess"),
            Self::MayTune => {
                name.starts_with("aten::cudnn_convolution") || name == "aten::convolution_backward"
            }
        }
    }
}

/// Of a source file's path.
#[derive(Clone, Copy, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum FileName {
    /// In an installed Python package.
    Package,
    /// Python's own waits for threads and processes.
    PythonWait,
}

impl Meaning for FileName {
    fn is_spelled_by(self, path: &str) -> bool {
        const WAITS: [&str; 5] =
            ["threading.py", "queue.py", "queues.py", "synchronize.py", "subprocess.py"];
        match self {
            Self::Package => frames::inside_package(path).is_some(),
            Self::PythonWait => WAITS.contains(&file_name(path)),
        }
    }
}
