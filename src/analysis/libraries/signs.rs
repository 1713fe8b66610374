//! What the library frames of a stack were doing.

use strum::{EnumCount, IntoEnumIterator};

use super::table::Code;
pub use super::tags::Sign;
use super::{frames, known};
use crate::trace::{Frame, Stack, Trace, file_name, hidden};

const _: () = assert!(Sign::COUNT <= u32::BITS as usize);

/// A set of signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signs(u32);

impl Signs {
    pub fn has(self, sign: Sign) -> bool {
        self.0 & 1 << sign as u32 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn of(signs: impl IntoIterator<Item = Sign>) -> Self {
        Self(signs.into_iter().fold(0, |set, sign| set | 1 << sign as u32))
    }

    /// A redacted frame has them on its function, or else on its file or its module.
    pub fn tags(self) -> impl Iterator<Item = &'static str> {
        Sign::iter().filter(move |&sign| self.has(sign)).map(Into::into)
    }

    pub fn of_frame(trace: &Trace, frame: &Frame) -> Self {
        let text = |id: Option<_>| id.map_or("", |id| &*trace.texts[id]);
        let (function, file) = (text(frame.function), text(frame.file));
        if frame.is_user {
            return Self::default();
        }
        let tags = hidden::tags(text(frame.function.or(frame.file).or(frame.module)));
        let kept = Self::of(tags.filter_map(|tag| tag.parse().ok()));
        if kept != Self::default() {
            return kept;
        }
        if frame.is_python {
            return Self::of_python(file, function);
        }
        let module = file_name(text(frame.module));
        Self::of_code(|code| code.has_native_frame(module, function))
    }

    pub fn of_python(file: &str, function: &str) -> Self {
        let file = frames::below_interpreter(file);
        let name = function.rsplit('.').next().unwrap_or(function);
        let Self(signs) = Self::of_code(|code| code.has_python_frame(file, name));
        // A compiler that is being imported compiles nothing yet.
        let Self(idle) = Self::of([Sign::Compiler, Sign::Tuner]);
        Self(if name == "<module>" { signs & !idle } else { signs })
    }

    fn of_code(fits: impl Fn(&Code) -> bool) -> Self {
        let rows = known::rows(|library| library.frames);
        Self::of(rows.filter(|(_, code)| fits(code)).map(|&(sign, _)| sign))
    }
}

impl Code {
    pub(super) fn has_python_frame(&self, file: &str, function: &str) -> bool {
        match self {
            Self::Files(parts) => parts.iter().any(|part| has_part(file, part)),
            Self::Functions(part, names) => names.contains(&function) && has_part(file, part),
            Self::Modules(_) | Self::Symbols(_) | Self::Libc(_) => false,
        }
    }

    fn has_native_frame(&self, module: &str, function: &str) -> bool {
        match self {
            Self::Modules(starts) => starts.iter().any(|start| module.starts_with(start)),
            Self::Symbols(parts) => parts.iter().any(|part| function.contains(part)),
            Self::Libc(names) => {
                let plain = function.trim_start_matches('_').trim_start_matches("GI_");
                names.contains(&plain.trim_start_matches('_').trim_start_matches("libc_"))
            }
            Self::Files(_) | Self::Functions(..) => false,
        }
    }
}

/// Whether `part` is in the path, from the start of a name on.
fn has_part(path: &str, part: &str) -> bool {
    path.match_indices(part).any(|(at, _)| at == 0 || path[..at].ends_with(['/', ' ', '\\']))
}

/// Reads the signs of frames, each function only once.
pub struct SignCache<'t> {
    trace: &'t Trace,
    known: rustc_hash::FxHashMap<Frame, Signs>,
}

impl<'t> SignCache<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        Self { trace, known: Default::default() }
    }

    pub fn of(&mut self, stack: &'t Stack) -> Signs {
        self.read(stack).iter().fold(Signs::default(), |all, (_, signs)| all.with(*signs))
    }

    /// The line that an installed module of a model is at, under the user's innermost line. A module
    /// of the framework itself counts only if no other package's is there.
    pub fn module_line(&mut self, stack: &'t Stack) -> Option<Frame> {
        let frames = self.read(stack);
        let called =
            frames.windows(2).take_while(|pair| !(pair[0].0.is_user && pair[0].0.is_python));
        let modules = called.filter(|pair| {
            pair[1].1.has(Sign::Model) && !pair[0].1.has(Sign::Model) && pair[0].0.is_python
        });
        let (frame, _) =
            modules.map(|pair| pair[0]).min_by_key(|(_, signs)| signs.has(Sign::Framework))?;
        Some(frame.site())
    }

    /// A stack's frames with their signs, innermost first: native code runs inside Python's.
    pub fn read(&mut self, stack: &'t Stack) -> Vec<(&'t Frame, Signs)> {
        let (python, native) =
            stack.frames.split_at(stack.frames.iter().take_while(|frame| frame.is_python).count());
        let signed = native.iter().chain(python).map(|frame| {
            let function = frame.whole_function();
            let of_frame = || Signs::of_frame(self.trace, frame);
            (frame, *self.known.entry(function).or_insert_with(of_frame))
        });
        signed.collect()
    }
}
