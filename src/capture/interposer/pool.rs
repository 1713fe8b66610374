//! Keeps freed memory, and hands it out again once the work queued before the free has ended.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex};

use crate::call::Call;
use crate::driver::{self, SUCCESS, Status};
use crate::functions::Location;
use crate::protocol::Change;
use crate::run::{EditedCall, TrialRun};
use crate::sys::{FastMap, lock};

/// Of one size, this many blocks or this many bytes may wait before an allocation does.
const LEAST_BLOCKS: usize = 8;
const LEAST_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlockKind {
    context: usize,
    location: Location,
    bytes: usize,
    flags: u32,
}

struct LiveBlock {
    shape: BlockKind,
    /// The number of uses of streams before it was allocated.
    born: u64,
    hit: Option<EditedCall>,
}

#[derive(Default)]
struct MemoryPool {
    live: FastMap<usize, LiveBlock>,
    /// Oldest first, each with the events that its last users precede.
    kept: FastMap<BlockKind, VecDeque<(usize, Vec<usize>)>>,
    /// By context and stream.
    last_uses: FastMap<(usize, usize), u64>,
    uses: u64,
    spare_events: FastMap<usize, Vec<usize>>,
}

static POOL: LazyLock<Mutex<MemoryPool>> = LazyLock::new(Mutex::default);

pub fn note_use(stream: usize) {
    let pool = &mut *lock(&POOL);
    pool.uses += 1;
    pool.last_uses.insert((driver::context(), stream), pool.uses);
}

pub fn forget_stream(stream: usize) {
    let pool = &mut *lock(&POOL);
    if pool.last_uses.remove(&(driver::context(), stream)).is_some() {
        // No event can be put behind its work any more.
        cuda!(c"cuStreamSynchronize", stream);
    }
}

pub fn forget_context(context: usize) {
    let pool = &mut *lock(&POOL);
    pool.kept.retain(|shape, _| shape.context != context);
    pool.last_uses.retain(|key, _| key.0 != context);
    pool.spare_events.remove(&context);
}

pub fn allocate(
    run: &TrialRun,
    call: &Call,
    location: Location,
    hit: Option<EditedCall>,
) -> Status {
    let [answer, bytes, flags, ..] = call.arguments;
    if !run.has(Change::KeepMemory) || answer == 0 || bytes == 0 {
        return call.forward();
    }
    let flags = if call.hook.function.name == "cuMemHostAlloc" { flags as u32 } else { 0 };
    let shape = BlockKind { context: driver::context(), location, bytes, flags };
    let (pool, answer) = (&mut *lock(&POOL), answer as *mut usize);
    let status = match pool.reuse(shape) {
        Some(address) => {
            // SAFETY: the first argument is the place for the address.
            unsafe { *answer = address };
            SUCCESS
        }
        None if call.forward() == SUCCESS => SUCCESS,
        None => {
            pool.release();
            call.forward()
        }
    };
    if status == SUCCESS {
        // SAFETY: as above.
        pool.live.insert(unsafe { *answer }, LiveBlock { shape, born: pool.uses, hit });
    }
    status
}

pub fn free(run: &TrialRun, call: &Call, hit: Option<EditedCall>) -> Status {
    let (address, mut guard) = (call.arguments[0], lock(&POOL));
    let pool = &mut *guard;
    let live = pool.live.remove(&address).filter(|block| block.shape.context == driver::context());
    let was_asked = hit.is_some();
    let Some((hit, LiveBlock { shape, born, .. })) =
        live.and_then(|block| Some((hit.or(block.hit)?, block)))
    else {
        drop(guard);
        return call.forward();
    };
    run.has_changed(hit);
    if !was_asked {
        // The edit is at the allocation's line, so this line keeps its wait.
        cuda!(c"cuCtxSynchronize");
    }
    let spare = pool.spare_events.entry(shape.context).or_default();
    let users = pool.last_uses.iter().filter(|&(key, &used)| key.0 == shape.context && used > born);
    let events = users.map(|(&(_, stream), _)| {
        let event = spare.pop().unwrap_or_else(driver::new_event);
        cuda!(c"cuEventRecord", event, stream);
        event
    });
    pool.kept.entry(shape).or_default().push_back((address, events.collect()));
    SUCCESS
}

impl MemoryPool {
    fn reuse(&mut self, shape: BlockKind) -> Option<usize> {
        let blocks = self.kept.get_mut(&shape)?;
        let is_full = blocks.len() >= LEAST_BLOCKS.max(LEAST_BYTES / shape.bytes);
        let has_passed = |&event: &usize| match is_full {
            true => cuda!(c"cuEventSynchronize", event) == SUCCESS,
            false => cuda!(c"cuEventQuery", event) == SUCCESS,
        };
        blocks.front().filter(|(_, events)| events.iter().all(has_passed))?;
        let (address, events) = blocks.pop_front()?;
        self.spare_events.entry(shape.context).or_default().extend(events);
        Some(address)
    }

    fn release(&mut self) {
        for (shape, blocks) in self.kept.drain() {
            for (address, _) in blocks {
                match shape.location {
                    Location::Device => cuda!(c"cuMemFree_v2", address),
                    Location::Host => cuda!(c"cuMemFreeHost", address),
                };
            }
        }
    }
}
