//! NCCL describes each of its calls in an NVTX payload. Reading those leaves its one place for a
//! profiler plugin to the user.

use std::sync::OnceLock;

use cupti_sys::{nvtxPayloadData_t, nvtxPayloadSchemaEntry_t};

use crate::format::{self, header};
use crate::spool::OpenRecord;
use crate::thread::Thread;
use crate::tracer::Tracer;
use crate::{exchanges, sys};

/// The calls that other members must answer. `ncclPutSignal` has the same fields, but is one-sided.
#[rustfmt::skip]
const EXCHANGES: [&str; 10] = [
    "ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclSend", "ncclRecv", "ncclBroadcast",
    "ncclReduce", "ncclAlltoAll", "ncclGather", "ncclScatter",
];
/// The calls that make or end a communicator.
#[rustfmt::skip]
const CHANGES: [&str; 10] = [
    "ncclCommInitRank", "ncclCommInitRankConfig", "ncclCommInitRankScalable", "ncclCommInitAll",
    "ncclCommSplit", "ncclCommShrink", "ncclCommGrow", "ncclCommDestroy", "ncclCommAbort",
    "ncclCommRevoke",
];

/// The offsets of a schema's fields.
#[derive(Clone, Copy, Default)]
pub struct Fields {
    communicator: Option<usize>,
    parent: Option<usize>,
    bytes: Option<usize>,
    size: Option<usize>,
    member: Option<usize>,
    /// Or the root.
    peer: Option<usize>,
    device: Option<usize>,
    key: Option<usize>,
    excluded: Option<usize>,
}

/// The default has no fields, and stands for a call that NCCL does not describe.
#[derive(Clone, Copy, Default)]
pub struct Payload<'a> {
    fields: Fields,
    bytes: &'a [u8],
}

/// The GPU of the process's first communicator.
#[derive(Default)]
pub struct FirstDevice(OnceLock<Option<u32>>);

impl Fields {
    /// # Safety
    /// The entries' names are null or C strings.
    pub unsafe fn of(entries: &[nvtxPayloadSchemaEntry_t]) -> Self {
        let mut fields = Self::default();
        for entry in entries {
            // SAFETY: the caller's promise.
            let field = match unsafe { sys::bytes(entry.name) } {
                b"NCCL communicator ID" => &mut fields.communicator,
                b"Parent NCCL communicator ID" => &mut fields.parent,
                b"Message size [bytes]" => &mut fields.bytes,
                b"No. of ranks" => &mut fields.size,
                b"Rank" => &mut fields.member,
                b"Root" | b"Peer rank" => &mut fields.peer,
                b"CUDA device" => &mut fields.device,
                b"Key" => &mut fields.key,
                b"num_exclude" => &mut fields.excluded,
                _ => continue,
            };
            *field = Some(entry.offset as usize);
        }
        fields
    }

    /// # Safety
    /// The payload has the size that it states.
    pub unsafe fn of_payload(self, data: &nvtxPayloadData_t) -> Option<Payload<'_>> {
        // The schemas of other libraries need not have a size that can be trusted.
        self.communicator.or(self.member)?;
        if data.payload.is_null() || data.size > isize::MAX as usize {
            return None;
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(data.payload.cast::<u8>(), data.size) };
        Some(Payload { fields: self, bytes })
    }
}

/// The name of a range, if it is that of a call that makes or ends a communicator.
pub fn change(name: &[u8]) -> Option<&'static str> {
    name.starts_with(b"ncclComm")
        .then(|| CHANGES.into_iter().find(|known| known.as_bytes() == name))?
}

impl Payload<'_> {
    fn wide(&self, at: Option<usize>) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes.get(at?..)?.first_chunk()?))
    }

    fn int(&self, at: Option<usize>) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes.get(at?..)?.first_chunk()?))
    }

    /// Logs the call, if it is a collective, a send or a receive.
    pub fn log_exchange(&self, thread: &mut Thread, function: &[u8]) -> Option<OpenRecord> {
        EXCHANGES.iter().find(|known| known.as_bytes() == function)?;
        let Fields { communicator, bytes, peer, .. } = self.fields;
        let (id, bytes, peer) = (self.wide(communicator)?, self.wide(bytes), self.int(peer));
        let is_send = function == b"ncclSend";
        let is_pairwise = is_send || function == b"ncclRecv";
        let lane = if is_pairwise { peer.map(|peer| (peer, is_send)) } else { None };
        let communicator = Some(id);
        let call = format::Exchange { function, communicator, peer, bytes, ..Default::default() };
        exchanges::begin(thread, call, lane)
    }

    /// Logs the fields as they are. Whose size and rank they hold is for the importer to say.
    pub fn log_change(&self, tracer: &Tracer, function: &str) {
        let Fields { communicator, parent, size, member, device, key, excluded, .. } = self.fields;
        let (size, member) = (self.int(size), self.int(member));
        tracer.define(&format::Communicator {
            function: function.as_bytes(),
            id: self.wide(communicator),
            parent: self.wide(parent),
            size,
            member,
            key: self.int(key),
            excluded: self.int(excluded),
        });
        let is_root = function.starts_with("ncclCommInitRank") || function == "ncclCommGrow";
        if let Some((size, member)) = size.zip(member).filter(|&(size, _)| is_root && size > 1) {
            let device = self.int(device);
            let has_one_gpu = *tracer.ranges.first_device.0.get_or_init(|| device) == device;
            let word = if has_one_gpu {
                format::size_and_rank(size, member)
            } else {
                header::SEVERAL_RANKS
            };
            let is_larger = |known: u64| (word >> 32 > known >> 32).then_some(word);
            let order = std::sync::atomic::Ordering::Relaxed;
            _ = tracer.spool.words()[header::NCCL_RANK].fetch_update(order, order, is_larger);
        }
    }
}
