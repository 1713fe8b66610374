//! NCCL describes each of its calls in an NVTX payload. Reading those leaves its one place for a
//! profiler plugin to the user.

use std::sync::Mutex;

use cupti_sys::{nvtxPayloadData_t, nvtxPayloadSchemaEntry_t};

use crate::spool::Place;
use crate::sys::{self, FastMap, lock};
use crate::thread::Thread;
use crate::tracer::TABLE_LIMIT;
use crate::{exchanges, format};

/// The offsets of a schema's fields.
#[derive(Clone, Copy, Default)]
pub struct Fields {
    communicator: Option<usize>,
    bytes: Option<usize>,
    size: Option<usize>,
    member: Option<usize>,
    /// Or the root.
    peer: Option<usize>,
}

#[derive(Default)]
pub struct Communicators(Mutex<Known>);

/// Each has its size, and this process's rank in it.
#[derive(Default)]
struct Known {
    by_id: FastMap<u64, (u32, u32)>,
    /// One that is made without blocking has no id yet as its creation returns.
    unnamed: Vec<(u32, u32)>,
}

impl Fields {
    /// # Safety
    /// The entries' names are null or C strings.
    pub unsafe fn of(entries: &[nvtxPayloadSchemaEntry_t]) -> Self {
        let mut fields = Self::default();
        for entry in entries {
            // SAFETY: the caller's promise.
            let field = match unsafe { sys::bytes(entry.name) } {
                b"NCCL communicator ID" => &mut fields.communicator,
                b"Message size [bytes]" => &mut fields.bytes,
                b"No. of ranks" => &mut fields.size,
                b"Rank" => &mut fields.member,
                b"Root" | b"Peer rank" => &mut fields.peer,
                _ => continue,
            };
            *field = Some(entry.offset as usize);
        }
        fields
    }

    /// Notes a communicator, or logs the call `function`.
    ///
    /// # Safety
    /// The payload has the size that it states.
    pub unsafe fn follow(
        self,
        thread: &mut Thread,
        function: &[u8],
        data: &nvtxPayloadData_t,
    ) -> Option<Place> {
        (!data.payload.is_null()).then_some(())?;
        // SAFETY: the caller's promise.
        let payload = unsafe { std::slice::from_raw_parts(data.payload.cast::<u8>(), data.size) };
        let wide =
            |at: Option<usize>| Some(u64::from_ne_bytes(*payload.get(at?..)?.first_chunk()?));
        let int = |at: Option<usize>| Some(u32::from_ne_bytes(*payload.get(at?..)?.first_chunk()?));
        let (id, known) = (wide(self.communicator)?, &thread.log.tracer.ranges.communicators);
        if let Some(place) = int(self.size).zip(int(self.member)) {
            known.learn(id, place);
            return None;
        }
        let (bytes, peer) = (wide(self.bytes)?, int(self.peer));
        let (size, member) = known.find(id).unzip();
        let is_send = function == b"ncclSend";
        let lane = peer.filter(|_| is_send || function == b"ncclRecv").map(|peer| (peer, is_send));
        let (communicator, bytes) = (Some(id), Some(bytes));
        let call = format::Exchange {
            function,
            communicator,
            member,
            size,
            peer,
            bytes,
            ..Default::default()
        };
        exchanges::begin(thread, call, lane)
    }
}

impl Communicators {
    fn learn(&self, id: u64, place: (u32, u32)) {
        let mut known = lock(&self.0);
        match id {
            _ if known.by_id.len() + known.unnamed.len() >= TABLE_LIMIT => {}
            0 => known.unnamed.push(place),
            _ => _ = known.by_id.insert(id, place),
        }
    }

    fn find(&self, id: u64) -> Option<(u32, u32)> {
        let Known { by_id, unnamed } = &mut *lock(&self.0);
        if !by_id.contains_key(&id) && unnamed.iter().all(|it| Some(it) == unnamed.first()) {
            by_id.extend(unnamed.pop().map(|place| (id, place)));
        }
        by_id.get(&id).copied()
    }
}
