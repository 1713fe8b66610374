//! What the name of a kernel, a range, a function or a file shows. A redacted name shows the same
//! through its tags.

use super::known::{self, cpython, pytorch};
pub use super::tags::{FileName, KernelName, RangeName};
use super::{frames, symbols::short_function_name};
use crate::trace::{file_name, hidden};

/// Libraries annotate their calls, and users their epochs and layers, so the name must say "step".
const STEP_WORDS: [&str; 5] = ["step", "iter", "iteration", "batch", "token"];
/// The key of the tag that stands for `resumed_line`.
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
    hidden::value(function, RESUMES).or_else(|| pytorch::resumed_line(function))?.parse().ok()
}

/// A property that a name can show.
pub trait Meaning: Copy + Into<&'static str> + strum::IntoEnumIterator {
    fn is_spelled_by(self, name: &str) -> bool;

    fn is_in(self, name: &str) -> bool {
        self.is_spelled_by(name) || hidden::tags(name).any(|tag| tag == self.into())
    }

    fn tags(name: &str) -> Vec<String> {
        Self::iter().filter(|tag| tag.is_in(name)).map(|tag| tag.into().to_owned()).collect()
    }
}

impl Meaning for KernelName {
    fn is_spelled_by(self, name: &str) -> bool {
        // Its words are common ones, which a kernel's parameters have as well.
        let short = (self == Self::ChecksInput).then(|| short_function_name(name));
        let name = short.as_deref().unwrap_or(name);
        known::rows(|library| library.kernels)
            .any(|(tag, spelling)| *tag == self && spelling.fits(name))
    }
}

impl Meaning for RangeName {
    fn is_spelled_by(self, name: &str) -> bool {
        known::rows(|library| library.ranges)
            .any(|(tag, spelling)| *tag == self && spelling.fits(name))
    }
}

impl Meaning for FileName {
    fn is_spelled_by(self, path: &str) -> bool {
        match self {
            Self::Package => frames::inside_package(path).is_some(),
            Self::PythonWait => cpython::WAITS.contains(&file_name(path)),
        }
    }
}
