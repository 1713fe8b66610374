//! Notes what is launched, and hashes what is copied at the moment when the GPU copies it.

use std::ffi::c_char;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::call::{Call, Transfer};
use crate::driver::{self, SUCCESS, Status};
use crate::functions::Kind;
use crate::protocol::{Purpose, tag};
use crate::run::{self, EditedCall, TrialRun};
use crate::{batches, clock, sys};

/// A provoking run holds back this many copies and as much other work, for this long each.
const MOST_HELD: u32 = 1000;
const HOLD: Duration = Duration::from_millis(1);

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Any call but a plain copy between the host and a device.
pub fn other(run: &TrialRun, call: &Call, status: Status) {
    if run.plan.purpose == Purpose::Time || status != SUCCESS {
        return;
    }
    if let Some((kernel, shape)) = call.launch() {
        // The handle is of either type, and old drivers name neither.
        let name = driver::answer(|name| cuda!(c"cuFuncGetName", name, kernel))
            .or_else(|| driver::answer(|name| cuda!(c"cuKernelGetName", name, kernel)));
        // SAFETY: the driver answers with a C string.
        let name = unsafe { sys::bytes(name.unwrap_or(0) as *const c_char) };
        run.log(tag::LAUNCH, format_args!("{}", hash((name, shape))));
    } else if call.kind() == Kind::LaunchGraph {
        run.log(tag::LAUNCH, format_args!("0"));
    // SAFETY: the call has succeeded.
    } else if unsafe { call.downloads_rows() } {
        run.log(tag::UNREAD, format_args!("0"));
    }
}

/// `copy` makes it, and says whether it may still be under way.
pub fn transfer(
    run: &TrialRun,
    transfer: Transfer,
    hit: Option<EditedCall>,
    copy: impl FnOnce() -> (Status, bool),
) -> Status {
    if run.plan.purpose == Purpose::Time {
        return copy().0;
    }
    if run.plan.purpose == Purpose::Provoke {
        provoke(run, transfer, hit);
    }
    let (status, is_under_way) = copy();
    if status == SUCCESS {
        read(run, transfer, is_under_way);
    }
    status
}

/// Copies with attributes, alone or in a batch. They are noted, and never changed.
pub fn batch(run: &TrialRun, call: &Call) -> Status {
    if run.plan.purpose == Purpose::Time {
        return call.forward();
    }
    let parts = batches::parts(call);
    if run.plan.purpose == Purpose::Provoke {
        parts.iter().for_each(|part| provoke(run, part.transfer, None));
    }
    let status = call.forward();
    if status == SUCCESS {
        parts.iter().for_each(|part| read(run, part.transfer, part.is_in_order));
    }
    status
}

fn read(run: &TrialRun, transfer: Transfer, is_under_way: bool) {
    if !is_under_way {
        return note(Box::new(transfer));
    }
    // Several streams may put values that nobody reads in one place, so each is read apart.
    let apart = transfer.is_readback().then(|| transfer.staged()).flatten();
    let read = apart.filter(|staged| staged.enqueue() == SUCCESS).unwrap_or(transfer);
    match read.is_pinned {
        true => {
            _ = cuda!(
                c"cuLaunchHostFunc",
                read.stream,
                note as *const (),
                Box::into_raw(Box::new(read))
            )
        }
        false => run.log(tag::UNREAD, format_args!("0")),
    }
}

extern "C" fn note(transfer: Box<Transfer>) {
    // SAFETY: the copy has just been made, and freeing pinned memory waits for this.
    let hash = hash(unsafe { transfer.content() });
    let tag = if transfer.is_upload { tag::UPLOAD } else { tag::DOWNLOAD };
    if let Some(run) = run::current() {
        run.log(tag, format_args!("{hash}"));
    }
}

/// A host that no longer waits then surely refills too early, or reads what is surely wrong.
fn provoke(run: &TrialRun, transfer: Transfer, hit: Option<EditedCall>) {
    static HELD: AtomicU32 = AtomicU32::new(0);
    if clock::has_window_begun(run) && HELD.fetch_add(1, Relaxed) < MOST_HELD {
        hold(transfer.stream);
    }
    if transfer.is_readback() && (transfer.is_pinned || hit.is_some()) {
        // SAFETY: the program has named it as a copy's destination, so it is about to change.
        unsafe { transfer.content() }.fill(0x7f);
    }
}

/// Holds back every second piece of work or so, for that of other streams to overtake it.
pub fn shuffle(run: &TrialRun, call: &Call) {
    const CANDIDATES: u32 = 2 * MOST_HELD;
    static SEEN: AtomicU32 = AtomicU32::new(0);
    if run.plan.purpose == Purpose::Provoke && call.submits() && clock::has_window_begun(run) {
        let number = SEEN.fetch_add(1, Relaxed);
        if let Some(stream) = call.stream()
            && number < CANDIDATES
            && hash(number) & 1 == 0
        {
            hold(stream);
        }
    }
}

fn hold(stream: usize) {
    extern "C" fn sleep(_: usize) {
        std::thread::sleep(HOLD);
    }
    cuda!(c"cuLaunchHostFunc", stream, sleep as *const (), 0);
}
