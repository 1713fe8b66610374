//! Keeps freed memory, and hands it out again once the work queued before the free has ended.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex};

use crate::call::Call;
use crate::driver::{self, SUCCESS, Status};
use crate::functions::Place;
use crate::protocol::Change;
use crate::run::{Hit, Run};
use crate::sys::{FastMap, lock};

/// Of one size, this many blocks or this many bytes may wait before an allocation does.
const LEAST_BLOCKS: usize = 8;
const LEAST_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    context: usize,
    place: Place,
    bytes: usize,
    flags: u32,
}

struct Live {
    shape: Shape,
    /// The number of uses of streams before it was allocated.
    born: u64,
    hit: Option<Hit>,
}

#[derive(Default)]
struct Pool {
    live: FastMap<usize, Live>,
    /// Oldest first, each with the events that its last users precede.
    kept: FastMap<Shape, VecDeque<(usize, Vec<usize>)>>,
    /// By context and stream.
    last_uses: FastMap<(usize, usize), u64>,
    uses: u64,
    spare_events: FastMap<usize, Vec<usize>>,
}

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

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
    pool.last_uses.retain(|it, _| it.0 != context);
    pool.spare_events.remove(&context);
}

pub fn allocate(run: &Run, call: &Call, place: Place, hit: Option<Hit>) -> Status {
    let [answer, bytes, flags, ..] = call.arguments;
    if !run.has(Change::KeepMemory) || answer == 0 || bytes == 0 {
        return call.forward();
    }
    let flags = if call.hook.function.name == "cuMemHostAlloc" { flags as u32 } else { 0 };
    let shape = Shape { context: driver::context(), place, bytes, flags };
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
        pool.live.insert(unsafe { *answer }, Live { shape, born: pool.uses, hit });
    }
    status
}

pub fn free(run: &Run, call: &Call, hit: Option<Hit>) -> Status {
    let (address, mut guard) = (call.arguments[0], lock(&POOL));
    let pool = &mut *guard;
    let live = pool.live.remove(&address).filter(|it| it.shape.context == driver::context());
    let was_asked = hit.is_some();
    let Some((hit, Live { shape, born, .. })) = live.and_then(|it| Some((hit.or(it.hit)?, it)))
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
    let users = pool.last_uses.iter().filter(|&(it, &used)| it.0 == shape.context && used > born);
    let events = users.map(|(&(_, stream), _)| {
        let event = spare.pop().unwrap_or_else(driver::new_event);
        cuda!(c"cuEventRecord", event, stream);
        event
    });
    pool.kept.entry(shape).or_default().push_back((address, events.collect()));
    SUCCESS
}

impl Pool {
    fn reuse(&mut self, shape: Shape) -> Option<usize> {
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
                match shape.place {
                    Place::Device => cuda!(c"cuMemFree_v2", address),
                    Place::Host => cuda!(c"cuMemFreeHost", address),
                };
            }
        }
    }
}
