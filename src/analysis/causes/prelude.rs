//! What rules are written with.

pub(super) use super::fix::Fix;
pub(super) use super::rule::*;
pub(super) use crate::analysis::cause::Cause;
pub(super) use crate::analysis::evidence::background::Background;
pub(super) use crate::analysis::evidence::blame::Target;
pub(super) use crate::analysis::evidence::case::Case;
pub(super) use crate::analysis::evidence::loss::*;
pub(super) use crate::analysis::graph::{Dependency, Node, NodeId, Plan};
pub(super) use crate::analysis::libraries::signs::Sign;
pub(super) use crate::analysis::rulebook::{Machine, settings};
pub(super) use crate::capture::spool::trial::Change;
pub(super) use crate::trace::*;
