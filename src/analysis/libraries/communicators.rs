//! Which of NCCL's communicators a process is a member of, and what it knows of its place there.
//!
//! NCCL states a process's own size and rank only for a communicator that is made from scratch or
//! grown, and as one ends. A split or a shrink states those of the parent. The child's follow only
//! from all of its members together, so `ranks` works them out.

use indexmap::IndexMap;

use crate::trace::{Membership, ProcessId};

/// A call of NCCL, with the fields of its NVTX payload as they are.
#[derive(Clone, Debug, Default)]
pub struct NcclCall {
    pub function: String,
    pub id: Option<u64>,
    pub parent: Option<u64>,
    pub size: Option<u32>,
    pub member: Option<u32>,
    pub key: Option<i32>,
    pub excluded: Option<u32>,
}

/// What a call says of one communicator.
#[derive(Clone, Copy, Default, PartialEq)]
struct Stated {
    size: Option<u32>,
    member: Option<u32>,
    parent: Option<u64>,
    key: Option<i32>,
}

/// A communicator that a call names, with its id.
type Named<Id> = Option<(Id, Stated)>;

impl Stated {
    fn or(self, other: Self) -> Self {
        Self {
            size: self.size.or(other.size),
            member: self.member.or(other.member),
            parent: self.parent.or(other.parent),
            key: self.key.or(other.key),
        }
    }

    fn contradicts(self, other: Self) -> bool {
        self.or(other) != other.or(self)
    }
}

impl NcclCall {
    pub fn makes_one(function: &str) -> bool {
        function.starts_with("ncclCommInit")
            || matches!(function, "ncclCommSplit" | "ncclCommShrink" | "ncclCommGrow")
    }

    /// The communicator that the call was given, and the one that it made. A new one has no id
    /// where the call returns before it is ready, and never in a shrink. A split has no payload at
    /// all in NCCL 2.27 and 2.28, nor for a process that joins no child.
    fn communicators(&self) -> (Named<u64>, Named<Option<u64>>) {
        let [id, parent] = [self.id, self.parent].map(|id| id.filter(|&id| id != 0));
        let stated = Stated { size: self.size, member: self.member, ..Stated::default() };
        let given = |id: Option<u64>| id.map(|id| (id, stated));
        match &*self.function {
            "ncclCommSplit" => {
                (given(parent), Some((id, Stated { parent, key: self.key, ..Stated::default() })))
            }
            "ncclCommShrink" => {
                let size = self.size.zip(self.excluded).and_then(|(all, out)| all.checked_sub(out));
                (
                    given(id),
                    Some((None, Stated { size, member: None, parent: id, key: id.map(|_| 0) })),
                )
            }
            function if Self::makes_one(function) => (None, Some((id, stated))),
            _ => (given(id), None),
        }
    }
}

/// From a process's calls, in their order. The flag says that the call which made it is one of them.
pub fn memberships(process: ProcessId, calls: &[NcclCall]) -> Vec<(Membership, bool)> {
    let mut known = IndexMap::<u64, (Stated, bool)>::new();
    // Those that were made without an id, and how many of them have since been seen in use.
    let (mut unnamed, mut seen) = (Vec::<Stated>::new(), 0);
    for (given, made) in calls.iter().map(NcclCall::communicators) {
        if let Some((id, stated)) = given {
            let (facts, _) = known.entry(id).or_insert_with(|| {
                let fitting =
                    Vec::from_iter(unnamed.iter().filter(|made| !made.contradicts(stated)));
                let Some(&&first) = fitting.first() else { return (stated, false) };
                if fitting.iter().all(|&&made| made == first) {
                    unnamed.remove(unnamed.iter().position(|&made| made == first).unwrap_or(0));
                    return (first, true);
                }
                seen += 1;
                (stated, true)
            });
            *facts = stated.or(*facts);
            if seen >= unnamed.len() {
                (unnamed, seen) = (Vec::new(), 0);
            }
        }
        match made {
            Some((Some(id), facts)) => _ = known.insert(id, (facts, true)),
            Some((None, facts)) => unnamed.push(facts),
            None => {}
        }
    }
    let membership = |(communicator, (Stated { size, member, parent, key }, was_made))| {
        (Membership { process, communicator, size, member, parent, key }, was_made)
    };
    known.into_iter().map(membership).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Id;

    fn call(function: &str, id: u64, size: u32, member: u32) -> NcclCall {
        let (id, size, member) = (Some(id), Some(size), Some(member));
        NcclCall { function: function.into(), id, size, member, ..NcclCall::default() }
    }

    fn split(id: u64, parent: u64, size: u32, member: u32) -> NcclCall {
        NcclCall { parent: Some(parent), key: Some(-1), ..call("ncclCommSplit", id, size, member) }
    }

    fn used(id: u64) -> NcclCall {
        NcclCall { id: Some(id), ..NcclCall::default() }
    }

    /// Each is `id: member/size < parent`.
    fn told(calls: &[NcclCall]) -> Vec<String> {
        let word = |number: Option<u64>| number.map_or("?".into(), |it| it.to_string());
        let told = |(it, _): (Membership, bool)| {
            let [member, size] = [it.member, it.size].map(|it| word(it.map(u64::from)));
            format!("{}: {member}/{size} < {}", it.communicator, word(it.parent))
        };
        memberships(ProcessId::new(0), calls).into_iter().map(told).collect()
    }

    #[test]
    fn a_split_states_its_parents_place_and_an_ending_its_own() {
        let world = call("ncclCommInitRankScalable", 1, 8, 5);
        assert_eq!(
            told(&[
                world,
                split(2, 1, 8, 5),
                split(3, 2, 4, 1),
                split(4, 1, 8, 5),
                call("ncclCommAbort", 4, 2, 0)
            ]),
            ["1: 5/8 < ?", "2: 1/4 < 1", "3: ?/? < 2", "4: 0/2 < 1"]
        );
    }

    #[test]
    fn a_shrink_and_a_growth_are_named_by_their_first_use() {
        let shrink = NcclCall { excluded: Some(3), ..call("ncclCommShrink", 1, 8, 5) };
        let (world, grow) = (call("ncclCommInitRank", 1, 8, 5), call("ncclCommGrow", 0, 6, 2));
        assert_eq!(
            told(&[world, shrink, used(1), used(2), grow, used(3)]),
            ["1: 5/8 < ?", "2: ?/5 < 1", "3: 2/6 < ?"]
        );
    }

    #[test]
    fn a_child_without_a_payload_does_not_take_the_place_of_an_unnamed_parent() {
        let world = call("ncclCommInitRankConfig", 0, 8, 5);
        let bare = NcclCall { function: "ncclCommSplit".into(), ..NcclCall::default() };
        assert_eq!(
            told(&[world.clone(), bare.clone(), used(2), used(1)]),
            ["2: ?/? < ?", "1: ?/? < ?"]
        );
        assert_eq!(told(&[world, used(1), bare, used(2)]), ["1: 5/8 < ?", "2: ?/? < ?"]);
    }
}
