//! The forward line behind a kernel of PyTorch's backward pass, whose own thread runs none of the
//! user's code.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::{Frame, Id, Stack, StackId, Trace, hidden};

/// Begins the name of a frame that an importer puts after a forward operator's stack, when it
/// gives that stack to a call of the backward pass.
pub const BACKWARD_OF: &str = "backward: ";

/// The key of a redacted function's tag. Its value is the number of the forward operator's stack.
const FORWARD: &str = "forward";
/// That value for a stack that is the forward operator's already.
const ITSELF: &str = "itself";

const ENGINE: &str = "torch::autograd::Engine::";

/// For each stack of the backward pass, the stack of the forward operator, where that is certain.
pub struct ForwardLines(Vec<Option<StackId>>);

impl ForwardLines {
    pub fn new(trace: &Trace) -> Self {
        let functions = |id: StackId| {
            let native = trace.stacks[id].frames.iter().filter(|frame| !frame.is_python);
            native.filter_map(|frame| frame.function).map(|name| &*trace.texts[name])
        };
        if !trace
            .stacks
            .ids()
            .flat_map(functions)
            .any(|name| stated(name).is_some() || node(name).is_some())
        {
            return Self(Vec::new());
        }
        let mut operators = FxHashMap::<&str, Vec<StackId>>::default();
        for id in trace.stacks.ids() {
            if !functions(id).any(|name| name.starts_with(ENGINE) || node(name).is_some()) {
                for name in functions(id).filter_map(operator) {
                    operators.entry(name).or_default().push(id);
                }
            }
        }
        let is_ambiguous = may_have_other_line(trace);
        let mut by_node = FxHashMap::default();
        let forward = trace.stacks.ids().map(|id| {
            match functions(id).find_map(stated) {
                Some(ITSELF) => return Some(id),
                Some(number) => return trace.stacks.ids().nth(number.parse().ok()?),
                None => {}
            }
            let node = functions(id).find_map(node)?;
            *by_node
                .entry(node)
                .or_insert_with(|| only_line(trace, node, &operators, &is_ambiguous))
        });
        Self(forward.collect())
    }

    /// A PyTorch profiler's file records the tie, and there the answer is `stack` itself.
    pub fn of(&self, stack: StackId) -> Option<StackId> {
        self.0.get(stack.index()).copied().flatten()
    }

    /// What a function of this stack must carry once it is redacted.
    pub fn tag(&self, stack: StackId, function: &str) -> Option<String> {
        let found =
            || node(function).and(self.of(stack)).map(|forward| forward.index().to_string());
        Some(format!("{FORWARD}={}", stated(function).map(String::from).or_else(found)?))
    }
}

fn stated(function: &str) -> Option<&str> {
    if function.starts_with(BACKWARD_OF) { Some(ITSELF) } else { hidden::value(function, FORWARD) }
}

/// For each stack, whether its kernel may also be launched from another line. Stacks are sampled,
/// so that line may never have got one. Launches of one kernel are told apart by the kernel before.
fn may_have_other_line(trace: &Trace) -> Vec<bool> {
    let mut works = vec![None; trace.calls.len()];
    for op in trace.ops.iter() {
        if let Some(call) = op.call {
            works[call.index()] = Some(op.work);
        }
    }
    let launches =
        || trace.calls.iter().zip(&works).filter_map(|(call, &work)| Some((call, work?)));
    let (mut before, mut places) = (vec![None; trace.threads.len()], FxHashMap::default());
    for (call, work) in launches() {
        let place = (call.thread, work, before[call.thread.index()].replace(work));
        *places.entry(place).or_insert(false) |= call.stack.is_some();
    }
    let unseen = places.into_iter().filter(|&(_, is_seen)| !is_seen);
    let unseen = FxHashSet::from_iter(unseen.map(|((thread, work, _), _)| (thread, work)));
    let mut is_ambiguous = vec![false; trace.stacks.len()];
    for (call, _) in launches().filter(|&(call, work)| unseen.contains(&(call.thread, work))) {
        if let Some(stack) = call.stack {
            is_ambiguous[stack.index()] = true;
        }
    }
    is_ambiguous
}

/// `NllLoss` of `torch::autograd::generated::NllLossBackward0::apply(…)`.
fn node(function: &str) -> Option<&str> {
    let (class, _) =
        function.strip_prefix("torch::autograd::generated::")?.split_once("::apply")?;
    class.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix("Backward")
}

/// `mul_Tensor` of `at::_ops::mul_Tensor::call(…)`.
fn operator(function: &str) -> Option<&str> {
    Some(function.strip_prefix("at::_ops::")?.split_once("::")?.0)
}

/// A symbol does not show where an operator's name ends and its overload's begins. So every
/// operator that may be the node's must have the one line, and one must surely be the node's.
fn only_line(
    trace: &Trace,
    node: &str,
    operators: &FxHashMap<&str, Vec<StackId>>,
    is_ambiguous: &[bool],
) -> Option<StackId> {
    let (mut possible, mut sure) = (Vec::new(), Vec::new());
    for (name, stacks) in operators {
        let Some(overload) = after(name, node) else { continue };
        possible.extend(stacks);
        let word = overload.trim_start_matches('_').split('_').next().unwrap_or("");
        if !word.starts_with(char::is_lowercase) || ["dim", "int", "self"].contains(&word) {
            sure.extend(stacks);
        }
    }
    let line = |stack: &Stack| stack.user_frame().map(|&Frame { file, line, .. }| (file, line));
    let first: StackId = sure.into_iter().min()?;
    let expected = line(&trace.stacks[first]).filter(|(_, line)| line.is_some())?;
    let agrees =
        |&id: &StackId| !is_ambiguous[id.index()] && line(&trace.stacks[id]) == Some(expected);
    possible.iter().all(agrees).then_some(first)
}

/// What follows the words of `LogSoftmax` in `_log_softmax_out`.
fn after<'a>(operator: &'a str, node: &str) -> Option<&'a str> {
    let mut rest = operator;
    for letter in node.chars() {
        rest = rest.trim_start_matches('_').strip_prefix(letter.to_ascii_lowercase())?;
    }
    (rest.is_empty() || rest.starts_with('_')).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::sketch::Sketch;

    /// The line of `node`'s kernels, given forward operators and their lines; 0 is an unknown one.
    fn line(node: &str, forward: &[(&str, u32)]) -> Option<String> {
        let mut sketch = Sketch::new();
        for (name, line) in forward {
            let frames =
                [format!("f|/a/m.py|{line}"), format!("at::_ops::{name}::call(T)|libtorch.so")];
            sketch.stack(&[&*frames[0], &frames[1]][usize::from(*line == 0)..]);
        }
        let backward = sketch.stack(&[
            "at::_ops::mul_Tensor::call(T)|libtorch.so",
            &format!("torch::autograd::generated::{node}::apply(V&&)|libtorch.so"),
        ]);
        let trace = sketch.finish();
        trace.stack_site(ForwardLines::new(&trace).of(backward)?)
    }

    #[test]
    fn a_node_has_the_one_line_of_its_operator() {
        let forward = [("mul_Tensor", 3), ("mul__Scalar", 3), ("_log_softmax", 4), ("mm", 5)];
        assert_eq!(line("MulBackward0", &forward).unwrap(), "m.py:3");
        assert_eq!(line("LogSoftmaxBackward0", &forward).unwrap(), "m.py:4");
    }

    #[test]
    fn a_launch_without_a_stack_may_be_another_line() {
        for (before, is_tied) in [("relu", true), ("tanh", false)] {
            let mut sketch = Sketch::new();
            let forward = sketch.stack(&["f|/a/m.py|3", "at::_ops::mm::call(T)|libtorch.so"]);
            let node = "torch::autograd::generated::MmBackward0::apply(V&&)|libtorch.so";
            let backward = sketch.stack(&[node]);
            for (name, at) in ["relu", "gemm", before, "gemm"].into_iter().zip([10, 20, 30, 40]) {
                sketch.kernel(name, 7, at..at + 2, at + 3..at + 5);
            }
            sketch.builder.trace.calls[Id::new(1)].stack = Some(forward);
            let lines = ForwardLines::new(&sketch.finish());
            assert_eq!(lines.of(backward), is_tied.then_some(forward));
        }
    }

    #[test]
    fn a_doubt_gives_no_line() {
        assert_eq!(line("MulBackward0", &[("mul_Tensor", 3), ("mul_Scalar", 4)]), None);
        assert_eq!(line("MulBackward0", &[("mul_Tensor", 3), ("mul_Scalar", 0)]), None);
        assert_eq!(line("LogBackward0", &[("_log_softmax", 4)]), None);
        assert_eq!(line("MulBackward0", &[("multinomial", 4)]), None);
    }
}
