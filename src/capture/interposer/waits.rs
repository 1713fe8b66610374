//! Puts off waits. A line's last wait stays, for the whole device, as it would after a loop that
//! was fixed in the source.

use std::sync::Mutex;

use crate::call::{Call, Transfer};
use crate::driver::{SUCCESS, Status};
use crate::run::{EditedCall, TrialRun};
use crate::sys::{self, lock};

/// A download into pageable memory, which would have blocked.
struct LateDownload {
    wanted: Transfer,
    staged: Transfer,
    /// If the destination holds anything else by then, the program has another use for it.
    before: Vec<u8>,
}

static LATE: Mutex<Vec<LateDownload>> = Mutex::new(Vec::new());

pub fn wait(run: &TrialRun, call: &Call, hit: Option<EditedCall>) -> Status {
    match hit {
        Some(hit) if !hit.is_last => {
            run.has_changed(hit);
            SUCCESS
        }
        _ => {
            catch_up(hit.is_some());
            call.forward()
        }
    }
}

/// Also says whether the copy may still be under way.
pub fn copy(
    run: &TrialRun,
    call: &Call,
    transfer: Transfer,
    hit: Option<EditedCall>,
) -> (Status, bool) {
    let would_block = !(transfer.is_async && transfer.is_pinned);
    if let Some(hit) = hit.filter(|hit| would_block && !hit.is_last) {
        if transfer.is_pinned || transfer.is_upload && !transfer.is_async {
            run.has_changed(hit);
            return (transfer.enqueue(), transfer.is_pinned);
        }
        if let Some(staged) = transfer.is_readback().then(|| transfer.staged()).flatten() {
            run.has_changed(hit);
            // SAFETY: the program has just named it.
            let before = unsafe { transfer.content() }.to_vec();
            lock(&LATE).push(LateDownload { wanted: transfer, staged, before });
            return (staged.enqueue(), true);
        }
    }
    let is_last = hit.is_some_and(|hit| hit.is_last);
    if is_last || would_block && !transfer.is_upload {
        catch_up(is_last);
    }
    (call.forward(), !would_block)
}

fn catch_up(is_last: bool) {
    let late = std::mem::take(&mut *lock(&LATE));
    if is_last || !late.is_empty() {
        cuda!(c"cuCtxSynchronize");
    }
    // The newest first, since it stands where several went to one place.
    let mut served = std::collections::HashSet::new();
    for LateDownload { wanted, staged, before } in late.into_iter().rev() {
        // SAFETY: the staged bytes are ours. The destination is written only if it can be read
        // and is as it was, and a program that has freed it is one whose wait was needed.
        unsafe {
            if served.insert(wanted.host)
                && !is_in_dead_frame(wanted.host)
                && holds(&wanted, &before)
            {
                wanted.content().copy_from_slice(staged.content());
            }
        }
    }
}

/// A local variable of a function that has returned.
fn is_in_dead_frame(address: usize) -> bool {
    const STACK: usize = 8 << 20;
    let here = std::hint::black_box(&raw const address) as usize;
    (here.saturating_sub(STACK)..here).contains(&address)
}

/// Reads through the kernel, in case the memory is gone.
fn holds(transfer: &Transfer, bytes: &[u8]) -> bool {
    let mut found = vec![0_u8; bytes.len()];
    sys::keeping_errno(|| sys::read_checked(transfer.host, &mut found)) && found == bytes
}
