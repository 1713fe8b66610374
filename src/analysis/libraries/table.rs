//! The table that describes a library. Each file in `known` fills one in.

use super::switch::Switches;
use super::symbols::short_function_name;
use super::tags::{Effect, KernelName, RangeName, Sign, Situation};
use crate::trace::Framework;

pub type Names = &'static [&'static str];

pub struct Library {
    // Code that is not the user's.
    /// Python packages that work on behalf of other code, and so are never the user's.
    pub packages: Names,
    /// Python packages that are the user's in a program with no code of its own, as any installed
    /// one is. They are listed because Kineto cuts `site-packages/` off its paths.
    pub installed_packages: Names,
    /// The paths of the Python that it generates.
    pub generated_files: &'static [Spelling],
    /// How the file names of its shared objects begin.
    pub modules: Names,
    /// Parts of the paths of its headers and sources, which get compiled into the user's binary.
    pub sources: Names,
    /// How the symbols of that code begin, for binaries without debug info.
    pub symbols: Names,
    /// What the functions of its C interface have before their first capital: `cublas`.
    pub entry_points: Names,

    // Names that tell the user nothing, so that a report shows a neighbour in their place.
    /// Python functions that only pass a call on.
    pub wrappers: Names,
    /// How the paths begin that every one of its operators goes through.
    pub plumbing_files: Names,
    /// How the shared objects begin that only work for whoever calls them.
    pub plumbing_modules: Names,
    /// Template arguments that most of its kernels have.
    pub common_types: Names,

    // What its code does.
    pub frames: &'static [(Sign, Code)],
    pub kernels: &'static [(KernelName, Spelling)],
    pub ranges: &'static [(RangeName, Spelling)],
    /// How the names of its kernels begin, if all of them talk to other GPUs.
    pub collective_prefixes: Names,
    /// Words that only such kernels have in their names, in lower case and without underscores.
    pub collective_words: Names,
    /// Its namespaces, spelled likewise, if an "all-reduce" in them is one between GPUs.
    pub collective_namespaces: Names,

    /// Set if whole programs are written in it.
    pub framework: Option<AsFramework>,
    /// Set if a compiler makes a program's kernels and copies from its directives. Such a program
    /// has no CUDA call that could be changed, so it gets this library's tips.
    pub directives: Option<KernelName>,
    pub tips: &'static [Tip],

    /// The operator that a native function or a profiler's range belongs to, if it is one of its own.
    pub operator: fn(&str) -> Option<OperatorName>,
    /// The first that fits is given.
    pub cures: &'static [Cure],
}

impl Library {
    pub const EMPTY: Self = Self {
        packages: &[],
        installed_packages: &[],
        generated_files: &[],
        modules: &[],
        sources: &[],
        symbols: &[],
        entry_points: &[],
        wrappers: &[],
        plumbing_files: &[],
        plumbing_modules: &[],
        common_types: &[],
        frames: &[],
        kernels: &[],
        ranges: &[],
        collective_prefixes: &[],
        collective_words: &[],
        collective_namespaces: &[],
        framework: None,
        directives: None,
        tips: &[],
        operator: |_| None,
        cures: &[],
    };
}

/// A library that turns the program's operators into launches, and in whose words advice is given.
pub struct AsFramework {
    pub id: Framework,
    /// A trace is this framework's if it has a file of this Python package,
    pub package: &'static str,
    /// or one of these in any name.
    pub markers: Names,
    pub quirks: &'static [Quirk],
}

/// A way of using CUDA that would mislead the analysis.
#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    /// It follows each Async copy with a wait for the stream, unless it is told not to.
    WaitsAfterCopies,
    /// It reads its pinned buffers with the call for downloads, which leaves no GPU record.
    DownloadsWithinHost,
    /// Its numbers are fp32 unless told otherwise, and one array from NumPy is enough to tell it.
    SlipsIntoDoubles,
}

/// Where the frames of a stack are.
pub enum Code {
    /// Python files whose path has one of these, from the start of a name on.
    Files(Names),
    /// Some functions of such a file.
    Functions(&'static str, Names),
    /// Shared objects whose file name begins so.
    Modules(Names),
    /// Native functions whose name has one of these.
    Symbols(Names),
    /// The C library's functions of these names, under any of glibc's prefixes.
    Libc(Names),
}

/// A test of a name. Any one of a list's entries passes it.
pub enum Spelling {
    Is(Names),
    Starts(Names),
    Has(Names),
    /// The entries are in lower case, and the name in any.
    HasInAnyCase(Names),
    /// Likewise, in a kernel's name without its namespaces and parameters.
    HasInShortName(Names),
    Passes(fn(&str) -> bool),
}

impl Spelling {
    pub fn fits(&self, name: &str) -> bool {
        match self {
            Self::Is(names) => names.contains(&name),
            Self::Starts(starts) => starts.iter().any(|start| name.starts_with(start)),
            Self::Has(parts) => parts.iter().any(|part| name.contains(part)),
            Self::HasInAnyCase(parts) => Self::Has(parts).fits(&name.to_ascii_lowercase()),
            Self::HasInShortName(parts) => {
                Self::HasInAnyCase(parts).fits(&short_function_name(name))
            }
            Self::Passes(test) => test(name),
        }
    }
}

/// Advice in a library's own words, which takes the place of a rule's.
pub struct Tip {
    pub situation: Situation,
    /// The tip is for time that went into frames with this sign. Without one, it is for every
    /// program that has the library as its framework.
    pub inside: Option<Sign>,
    /// A clause that says what goes wrong, if it is not the rule's.
    pub summary: Option<&'static str>,
    pub fix: &'static str,
    pub switches: Switches,
}

impl Tip {
    pub const fn new(situation: Situation, fix: &'static str) -> Self {
        Self { situation, inside: None, summary: None, fix, switches: &[] }
    }

    /// How `cuwhy try` follows this advice.
    pub const fn tried_with(self, switches: Switches) -> Self {
        Self { switches, ..self }
    }

    pub const fn inside(self, sign: Sign) -> Self {
        Self { inside: Some(sign), ..self }
    }

    pub const fn summarised(self, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct OperatorName {
    /// As the user types it: `repeat_interleave`.
    pub typed: String,
    /// With its overload: `repeat_interleave_self_Tensor`.
    pub exact: String,
}

/// Why an operator holds the host, and what to write in its place. It fits a call that meets all of
/// its conditions.
pub struct Cure {
    pub effects: &'static [Effect],
    /// The operator that the program called.
    pub operator: Option<Spelling>,
    /// That one or any that it called, by either name.
    pub through: Option<Spelling>,
    /// The innermost Python frame.
    pub called_from: Option<Code>,
    /// Any Python frame below the user's line.
    pub inside: Option<Code>,
    /// What the user knows it as, if not by the operator's name.
    pub name: Option<&'static str>,
    /// A clause that says what goes wrong. Here and in the fix, `{operator}` becomes the name, and
    /// `{creator}` that of the function which makes what it destroys.
    pub problem: &'static str,
    pub fix: &'static str,
    pub switches: Switches,
    /// It does nothing but copy, so the rules for copies know better.
    pub is_plain_copy: bool,
}

pub const ANY_WAIT: &[Effect] =
    &[Effect::Readback, Effect::Download, Effect::SmallUpload, Effect::Upload, Effect::Wait];
pub const TO_HOST: &[Effect] = &[Effect::Readback, Effect::Download];
pub const TO_GPU: &[Effect] = &[Effect::SmallUpload, Effect::Upload];

impl Cure {
    /// Any operator that waits.
    pub const ANY: Self = Self {
        effects: ANY_WAIT,
        operator: None,
        through: None,
        called_from: None,
        inside: None,
        name: None,
        problem: "",
        fix: "",
        switches: &[],
        is_plain_copy: false,
    };

    pub const fn of(operators: Names, problem: &'static str, fix: &'static str) -> Self {
        Self { operator: Some(Spelling::Is(operators)), problem, fix, ..Self::ANY }
    }

    pub const fn inside(
        code: Code,
        name: &'static str,
        problem: &'static str,
        fix: &'static str,
    ) -> Self {
        Self { inside: Some(code), name: Some(name), problem, fix, ..Self::ANY }
    }
}
