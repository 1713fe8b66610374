//! Hardware that operations take turns on: a GPU's SMs, or a copy engine.

use std::collections::VecDeque;

use super::NodeId;
use crate::trace::{MICROSECOND, Ns};

/// All of a pool. The smallest share is 1, as a GPU keeps at most 128 grids resident.
pub const WHOLE: u8 = 128;
/// What a kernel that fills the GPU takes. Small kernels do get in between its blocks.
pub const FILLING: u8 = 102;
/// An end this long ago delays nobody.
pub const FORGOTTEN: Ns = 250 * MICROSECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub pool: u16,
    pub share: u8,
    /// From the moment that there is room to the start. It is negative where the recording shows
    /// overlap, as when a kernel starts in the last wave of the one before.
    pub handover: i32,
}

impl Claim {
    pub fn is_large(self) -> bool {
        self.share > WHOLE - FILLING
    }
}

/// When it ends, its node, and its share.
type Resident = (Ns, NodeId, u8);

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// By their ends.
    holders: VecDeque<Resident>,
    used: u32,
    /// The end that last made room. A large claim cannot pass the one that waited for it.
    last_room: Option<(Ns, NodeId)>,
}

impl Pool {
    /// Admits a node that asks at `now`. `start_after` is given the end that makes room for it, if
    /// it needs one, and answers when the node starts.
    #[inline]
    pub fn admit(
        &mut self,
        node: NodeId,
        claim: Claim,
        (now, duration): (Ns, Ns),
        start_after: impl FnOnce(Option<(Ns, NodeId)>) -> Ns,
    ) -> Ns {
        while let Some(&(_, _, share)) =
            self.holders.front().filter(|first| first.0 < now - FORGOTTEN)
        {
            self.holders.pop_front();
            self.used -= u32::from(share);
        }
        let mut room = if claim.is_large() { self.last_room } else { None };
        let (mut leaving, mut used) = (0, self.used + u32::from(claim.share));
        while used > WHOLE.into() {
            let Some(&(end, node, share)) = self.holders.get(leaving) else { break };
            room = room.max(Some((end, node)));
            (leaving, used) = (leaving + 1, used - u32::from(share));
        }
        let start = start_after(room);
        // One that runs wholly beside the holders displaces none of them.
        if room.is_none_or(|(free, _)| start + duration >= free) {
            (0..leaving).for_each(|_| _ = self.holders.pop_front());
            (self.last_room, self.used) = (self.last_room.max(room), used);
            let holder = (start + duration, node, claim.share);
            // Mostly it is the last to end.
            match self.holders.back().is_none_or(|last| *last < holder) {
                true => self.holders.push_back(holder),
                false => self
                    .holders
                    .insert(self.holders.partition_point(|other| *other < holder), holder),
            }
        }
        start
    }
}
