//! What a function has to do with PyTorch's backward pass. That pass runs a *node*, such as
//! `MulBackward0`, for each operator of the forward pass, on a thread that has none of the user's code.

use std::collections::BTreeSet;

use crate::trace::{Id, Stack, TextId, Trace, hidden};

/// Begins the name of a frame that an importer puts after a forward operator's stack, when it
/// gives that stack to a call of the backward pass.
pub const BACKWARD_OF: &str = "backward: ";

// The tags of redacted functions.
const NODE: &str = "node";
const OPERATOR: &str = "operator";
const TIED: &str = "tied";

/// The same for a kind of node and for the operators that make it.
pub type NodeKind = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Node(NodeKind),
    Operator(NodeKind),
    /// It has the name that begins with `BACKWARD_OF`.
    Tied,
}

/// By the id of a function's name.
pub struct Autograd(Vec<Option<Role>>);

impl Autograd {
    /// `None` for a trace without a backward pass.
    pub fn new(trace: &Trace) -> Option<Self> {
        let nodes = BTreeSet::from_iter(trace.texts.iter().filter_map(|name| node(name)));
        let nodes = Vec::from_iter(nodes);
        let role = |name: &str| {
            let tagged = |key| hidden::value(name, key)?.parse().ok();
            if name.starts_with(BACKWARD_OF) || hidden::tags(name).any(|tag| tag == TIED) {
                return Some(Role::Tied);
            }
            let as_node = tagged(NODE).or_else(|| nodes.binary_search(&node(name)?).ok());
            let as_operator = || tagged(OPERATOR).or_else(|| kind_of(operator(name)?, &nodes));
            as_node.map(Role::Node).or_else(|| as_operator().map(Role::Operator))
        };
        let roles = Vec::from_iter(trace.texts.iter().map(|name| role(name)));
        roles.iter().any(Option::is_some).then_some(Self(roles))
    }

    /// The node that is running.
    pub fn node(&self, stack: &Stack) -> Option<NodeKind> {
        self.roles(stack)
            .find_map(|role| if let Role::Node(kind) = role { Some(kind) } else { None })
    }

    /// The nodes that the operators in a stack may make. One operator can call another.
    pub fn made_by(&self, stack: &Stack) -> Vec<NodeKind> {
        let kind = |role| if let Role::Operator(kind) = role { Some(kind) } else { None };
        self.roles(stack).filter_map(kind).collect()
    }

    /// It is a forward operator's stack, which the trace gave to a call of the backward pass.
    pub fn is_tied(&self, stack: &Stack) -> bool {
        self.roles(stack).any(|role| role == Role::Tied)
    }

    /// What a function must carry once it is redacted.
    pub fn tag(&self, function: TextId) -> Option<String> {
        Some(match self.0[function.index()]? {
            Role::Node(kind) => format!("{NODE}={kind}"),
            Role::Operator(kind) => format!("{OPERATOR}={kind}"),
            Role::Tied => TIED.into(),
        })
    }

    fn roles(&self, stack: &Stack) -> impl Iterator<Item = Role> {
        stack.frames.iter().filter_map(|frame| self.0[frame.function?.index()])
    }
}

/// `NllLoss` of `torch::autograd::generated::NllLossBackward0::apply(…)`. A node that a program or
/// an extension defines fits no operator. The one that adds up a parameter's gradient is left out,
/// as it only ends the work of the node before.
fn node(function: &str) -> Option<&str> {
    let (class, _) = function.strip_prefix("torch::autograd::")?.split_once("::apply(")?;
    let generated = class.strip_prefix("generated::").and_then(|class| {
        class.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix("Backward")
    });
    (class != "AccumulateGrad").then(|| generated.unwrap_or(class))
}

/// `mul_Tensor` of `at::_ops::mul_Tensor::call(…)`.
fn operator(function: &str) -> Option<&str> {
    Some(function.strip_prefix("at::_ops::")?.split_once("::")?.0)
}

/// A symbol does not show where an operator's name ends and its overload's begins. So it belongs to
/// the node that has most of its words: `_log_softmax_out` to `LogSoftmax`, and not to `Log`.
fn kind_of(operator: &str, nodes: &[&str]) -> Option<NodeKind> {
    let fits = |node: &str| {
        let rest = node.chars().try_fold(operator, |rest, letter| {
            rest.trim_start_matches('_').strip_prefix(letter.to_ascii_lowercase())
        });
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    (0..nodes.len()).filter(|&kind| fits(nodes[kind])).max_by_key(|&kind| nodes[kind].len())
}

#[test]
fn an_operator_belongs_to_the_node_with_most_of_its_words() {
    let nodes = ["Log", "LogSoftmax", "Mul", "MaxPool2DWithIndices"];
    let kinds =
        ["_log_softmax_out", "log_", "mul__Scalar", "multinomial", "max_pool2d_with_indices"]
            .map(|operator| kind_of(operator, &nodes));
    assert_eq!(kinds, [Some(1), Some(0), Some(2), None, Some(3)]);
}
