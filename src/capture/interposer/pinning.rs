//! Pins a pageable buffer when it is copied for the second time.

use std::collections::BTreeMap;
use std::sync::{Mutex, Once};

use crate::call::Transfer;
use crate::driver::SUCCESS;
use crate::protocol::Change;
use crate::run::{EditedCall, TrialRun};
use crate::sys::lock;

/// By start: the end, and whether it is pinned yet.
static BUFFERS: Mutex<BTreeMap<usize, (usize, bool)>> = Mutex::new(BTreeMap::new());

/// Whether the copy's memory is pinned although the program did not ask for that.
pub fn prepare(run: &TrialRun, copy: &mut Transfer, hit: Option<EditedCall>) -> bool {
    if !run.has(Change::PinBuffer) {
        return false;
    }
    keep_heap_mapped();
    let (start, end, buffers) = (copy.host, copy.host + copy.bytes, &mut *lock(&BUFFERS));
    let touched = buffers.range(..end).rev().take_while(|(_, buffer)| buffer.0 > start);
    let touched = Vec::from_iter(touched.map(|(&at, &buffer)| (at, buffer)));
    match touched[..] {
        [(at, (until, true))] if at <= start && end <= until => return true,
        [(at, (until, false))] if (at, until) == (start, end) && !copy.is_pinned => {
            let Some(hit) = hit else { return false };
            copy.is_pinned = cuda!(c"cuMemHostRegister_v2", start, copy.bytes, 0) == SUCCESS;
            if copy.is_pinned {
                run.has_changed(hit);
                buffers.insert(start, (end, true));
            }
            return copy.is_pinned;
        }
        _ => {}
    }
    // The driver refuses a copy that is pinned in part.
    for (at, (_, was_pinned)) in touched {
        buffers.remove(&at);
        if was_pinned {
            cuda!(c"cuCtxSynchronize");
            cuda!(c"cuMemHostUnregister", at);
            copy.is_pinned = false;
        }
    }
    if hit.is_some() && !copy.is_pinned {
        buffers.insert(start, (end, false));
    }
    false
}

/// Were a pinned buffer unmapped and its address used again, the GPU would copy the old pages.
fn keep_heap_mapped() {
    unsafe extern "C" {
        safe fn mallopt(setting: i32, value: i32) -> i32;
    }
    const TRIM_THRESHOLD: i32 = -1;
    const MMAP_MAX: i32 = -4;
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = (mallopt(TRIM_THRESHOLD, i32::MAX), mallopt(MMAP_MAX, 0)));
}
