//! The buffers that CUPTI fills with activity records.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::CUcontext;

use crate::format::header;
use crate::kineto;
use crate::session::{self, Session};
use crate::sys::{self, FastMap, lock};
use crate::tracer::Tracer;

const SIZE: usize = 1 << 20;
/// Enough for the launches of one flush period at full speed.
const MOST_SPARE: usize = 12;
/// The rest of the room is for the buffers that CUPTI hands back.
const PREPARED: usize = MOST_SPARE / 2;
const MOST_LENT: usize = 512;

#[derive(Default)]
pub struct BufferPool {
    /// Zeroed, with their pages in memory.
    spare: Mutex<Vec<usize>>,
    /// What CUPTI holds, with a serial number each.
    lent: Mutex<FastMap<usize, u64>>,
    /// The records already taken from buffers that CUPTI still holds, by address.
    taken: Mutex<FastMap<usize, FastMap<usize, ()>>>,
    requests: AtomicU64,
}

fn allocate() -> Option<usize> {
    sys::map(SIZE, sys::MAP_PRIVATE_ANONYMOUS, -1, 0).map(|buffer| buffer.as_ptr() as usize)
}

impl BufferPool {
    /// Takes page faults off the program's threads. For a background thread.
    pub fn prepare(&self) {
        while lock(&self.spare).len() < PREPARED {
            let Some(buffer) = allocate() else { return };
            self.recycle(buffer, SIZE);
        }
    }

    /// For when CUPTI asks for no more.
    pub fn release(&self) {
        for buffer in lock(&self.spare).drain(..) {
            // SAFETY: `allocate` mapped it, and CUPTI does not have it.
            unsafe { sys::munmap(buffer as _, SIZE) };
        }
    }

    /// A forced flush then costs the operations still running, but keeps memory bounded.
    pub fn holds_too_many(&self) -> bool {
        lock(&self.lent).len() > MOST_LENT
    }

    pub fn held(&self) -> FastMap<usize, u64> {
        lock(&self.lent).clone()
    }

    /// A plain flush withholds a whole buffer for one unfinished operation in it. This reads the
    /// finished ones in place, from the buffers that were `held` before the flush and still are.
    pub fn read_withheld(&self, tracer: &Tracer, session: &Session, held: &FastMap<usize, u64>) {
        for (&buffer, serial) in held {
            // While this is locked, the buffer cannot be recycled.
            let mut taken = lock(&self.taken);
            if lock(&self.lent).get(&buffer) == Some(serial) {
                let taken = taken.entry(buffer).or_default();
                // SAFETY: the buffer is mapped, and zero past CUPTI's last record.
                unsafe {
                    session.activity.read_finished(tracer, &session.cupti, buffer, SIZE, taken)
                };
            }
        }
    }

    fn recycle(&self, buffer: usize, used: usize) {
        if lock(&self.spare).len() >= MOST_SPARE {
            // SAFETY: `allocate` mapped it, and CUPTI is done with it.
            unsafe { sys::munmap(buffer as _, SIZE) };
            return;
        }
        // SAFETY: as above.
        unsafe { (buffer as *mut u8).write_bytes(0, used.min(SIZE)) };
        lock(&self.spare).push(buffer);
    }
}

/// Always supplies a buffer: refusing crashes CUPTI before 12.9.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, size: *mut usize, records: *mut usize) {
    if kineto::has_records() {
        // SAFETY: the arguments are CUPTI's.
        return unsafe { kineto::request_buffer(buffer, size, records) };
    }
    let address = crate::guarded(|| {
        let Some((_, session)) = session::current() else { return allocate() };
        let pool = &session.buffers;
        let spare = lock(&pool.spare).pop();
        let address = spare.or_else(allocate)?;
        lock(&pool.lent).insert(address, pool.requests.fetch_add(1, Relaxed));
        Some(address)
    });
    // SAFETY: CUPTI passes places for the three answers.
    unsafe {
        (*buffer, *size) = address.map_or((std::ptr::null_mut(), 0), |at| (at as *mut u8, SIZE));
        *records = 0;
    }
}

pub unsafe extern "C" fn on_complete(
    context: CUcontext,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    valid: usize,
) {
    // SAFETY: the arguments are CUPTI's.
    if unsafe { kineto::return_buffer(context, stream, buffer, size, valid) } {
        return;
    }
    crate::guarded(|| {
        let Some((tracer, session)) = session::current() else { return };
        let (pool, buffer) = (&session.buffers, buffer as usize);
        let (is_ours, taken) = {
            let mut taken = lock(&pool.taken);
            (lock(&pool.lent).remove(&buffer).is_some(), taken.remove(&buffer).unwrap_or_default())
        };
        if is_ours {
            // SAFETY: CUPTI has just filled this much of it.
            unsafe { session.activity.read_all(tracer, &session.cupti, buffer, valid, &taken) };
            tracer.spool.add(header::DROPPED, session.cupti.take_dropped());
            pool.recycle(buffer, valid);
        }
    });
}
