//! The operator that the user's line called, and its cure.

use super::switch::Switches;
use super::table::{Code, Cure, OperatorName};
use super::tags::Effect;
use super::{frames, known};
use crate::trace::{Frame, Stack, Trace};

/// What is known of the way from the user's line to a CUDA call.
pub struct CallPath<'t> {
    trace: &'t Trace,
    effect: Effect,
    /// Outermost first.
    operators: Vec<OperatorName>,
    /// The Python frames below the user's line, innermost first.
    python: Vec<&'t Frame>,
}

/// An operator that held the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Operator {
    pub name: String,
    /// A clause that says what goes wrong, and the advice. `None` where the rule's own fit.
    pub advice: Option<(String, String)>,
    pub switches: Switches,
    pub is_plain_copy: bool,
}

impl<'t> CallPath<'t> {
    /// `ranges` are the names of a profiler's operators around the call, outermost first.
    pub fn new(
        trace: &'t Trace,
        stack: Option<&'t Stack>,
        ranges: &[&str],
        effect: Effect,
    ) -> Self {
        let frames = stack.map_or(&[][..], |stack| &stack.frames);
        let below_user = |is_python| {
            let own = frames.iter().filter(move |frame| frame.is_python == is_python);
            Vec::from_iter(own.take_while(|frame| !frame.is_user))
        };
        let (python, native) = (below_user(true), below_user(false));
        let symbols = native.iter().rev().filter_map(|frame| Some(&*trace.texts[frame.function?]));
        let named = |name| known::all().find_map(|library| (library.operator)(name));
        let mut operators = Vec::from_iter(ranges.iter().copied().chain(symbols).filter_map(named));
        // A native program knows any other library by the function that it called.
        let is_native = stack.and_then(Stack::user_frame).is_some_and(|frame| !frame.is_python);
        if is_native && operators.is_empty() {
            let entry = stack.and_then(|stack| trace.library_frame(stack));
            operators.extend(entry.map(|frame| entry_name(trace.library_label(frame))));
        }
        Self { trace, effect, operators, python }
    }

    pub fn operator(&self) -> Option<Operator> {
        let called = self.operators.first().map(|name| name.typed.as_str());
        // The more that a cure knows of the calling code, the more it says.
        let cure = known::rows(|library| library.cures)
            .filter(|cure| self.fits(cure))
            .min_by_key(|cure| (cure.called_from.is_none(), cure.inside.is_none()));
        let name = cure.and_then(|cure| cure.name).or(called)?;
        let fill = |text: &str| {
            text.replace("{operator}", name)
                .replace("{creator}", &name.replace("Destroy", "Create"))
        };
        let advice = match cure {
            Some(cure) if cure.called_from.is_some() || cure.inside.is_some() => {
                Some((fill(cure.problem), fill(cure.fix)))
            }
            Some(cure) => Some((fill(cure.problem), self.whose_line() + &fill(cure.fix))),
            None => self.without_cure(name),
        };
        let is_plain_copy = cure.is_some_and(|cure| cure.is_plain_copy);
        let switches = cure.map_or(&[][..], |cure| cure.switches);
        Some(Operator { name: name.into(), advice, switches, is_plain_copy })
    }

    fn fits(&self, cure: &Cure) -> bool {
        let is_in = |code: &Code, frame: &Frame| {
            let text = |id: Option<_>| id.map_or("", |id| &*self.trace.texts[id]);
            let function = text(frame.function).rsplit('.').next().unwrap_or_default();
            code.has_python_frame(frames::below_interpreter(text(frame.file)), function)
        };
        let Cure { effects, operator, through, called_from, inside, .. } = cure;
        let (called, innermost) = (self.operators.first(), self.python.first());
        let mut passed = self.operators.iter().flat_map(|name| [&name.typed, &name.exact]);
        effects.contains(&self.effect)
            && operator.as_ref().is_none_or(|own| called.is_some_and(|name| own.fits(&name.typed)))
            && through.as_ref().is_none_or(|own| passed.any(|name| own.fits(name)))
            && called_from.as_ref().is_none_or(|code| innermost.is_some_and(|at| is_in(code, at)))
            && inside.as_ref().is_none_or(|code| self.python.iter().any(|at| is_in(code, at)))
    }

    /// A sentence, if the line that calls the operator is an installed package's and not the user's.
    fn whose_line(&self) -> String {
        let is_installed = |frame: &&&Frame| {
            let file = frame.file.map(|file| &*self.trace.texts[file]);
            file.is_some_and(|file| {
                frames::python_authorship(file) == frames::Authorship::Installed
            })
        };
        self.python.iter().find(is_installed).map_or(String::new(), |frame| {
            format!("The call is a library's, at {}. ", self.trace.library_label(frame))
        })
    }

    /// Says what an operator did of which nothing else is known.
    fn without_cure(&self, name: &str) -> Option<(String, String)> {
        let did = match self.effect {
            Effect::Readback | Effect::Download => "copies from the GPU, and waits for that",
            Effect::SmallUpload | Effect::Upload => "copies from the host, and waits for that",
            Effect::Wait => "waits for the GPU",
            // Any operator may be the one for which a framework's allocator has to grow.
            Effect::SetUp => return None,
        };
        let fix = format!("cuwhy knows no form of {name} that does not wait. Call it less often.");
        Some((format!("{name} {did}"), self.whose_line() + &fix))
    }
}

/// `cublasCreate` for `cublasCreate_v2`.
fn entry_name(exact: String) -> OperatorName {
    let version = exact.rsplit_once("_v").filter(|(_, number)| number.parse::<u8>().is_ok());
    OperatorName { typed: version.map_or(&*exact, |(name, _)| name).into(), exact }
}

#[cfg(test)]
mod tests;
