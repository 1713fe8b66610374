//! The causes that only a job's ranks together can show.

use crate::analysis::causes::rule::Explanation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "CauseOfJob"))]
#[serde(rename_all = "kebab-case")]
pub enum JobCause {
    RankMissing,
    CollectiveMismatch,
}

impl JobCause {
    pub const ALL: [Self; 2] = [Self::RankMissing, Self::CollectiveMismatch];

    pub fn name(self) -> &'static str {
        match self {
            Self::RankMissing => "rank-missing",
            Self::CollectiveMismatch => "collective-mismatch",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::RankMissing => "a rank never comes to a collective that the others are in",
            Self::CollectiveMismatch => "ranks come to one collective with different calls",
        }
    }

    pub fn explanation(self) -> &'static Explanation {
        match self {
            Self::RankMissing => &Explanation {
                rule: "The n-th collective of a communicator ends only after every member has made its n-th call.",
                evidence: "Some members are in their n-th call, and another has made fewer, has died or left no file.",
                innocent: "A rank that is absent because it waits in another collective that lacks a member.",
                fix: "Make every rank reach every collective: none under a condition that differs between ranks, and the same number of batches for all.",
                before: "if loss.isfinite():\n    dist.all_reduce(gradients)",
                after: "dist.all_reduce(gradients)\nif gradients.isfinite().all():\n    step()",
            },
            Self::CollectiveMismatch => &Explanation {
                rule: "All members of a communicator must make the same calls in the same order, with the same size, datatype and root. NCCL does not check: it hangs, at once or later, or gives wrong values.",
                evidence: "The members' n-th calls differ, or ranks wait in two communicators in opposite orders. The minority is named.",
                innocent: "Sizes that may differ, as in an all-to-all, and calls that could only be matched by their order in a part of a run.",
                fix: "Make the same call on every rank. Look for a branch on the rank or on its data, and for tensors whose shape or type differs.",
                before: "if rank == 0:\n    dist.broadcast(flag, 0)\ndist.all_reduce(gradients)",
                after: "dist.broadcast(flag, 0)\ndist.all_reduce(gradients)",
            },
        }
    }
}
