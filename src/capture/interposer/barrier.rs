//! Makes streams non-blocking, and rebuilds the legacy stream's barrier with events at every line
//! but those of the edits.

use std::sync::Mutex;

use crate::call::Call;
use crate::driver::{self, LEGACY, SUCCESS, Status};
use crate::run::{EditedCall, TrialRun};
use crate::sys::lock;

/// A stream that the program asked to be blocking.
struct Stream {
    handle: usize,
    context: usize,
    event: usize,
}

static STREAMS: Mutex<Vec<Stream>> = Mutex::new(Vec::new());

pub fn create_stream(mut call: Call) -> Status {
    const NON_BLOCKING: usize = 1;
    let is_blocking = call.arguments[1] & NON_BLOCKING == 0;
    call.arguments[1] |= NON_BLOCKING;
    let status = call.forward();
    if status == SUCCESS && is_blocking {
        // SAFETY: the driver has just written the handle there.
        let handle = unsafe { *(call.arguments[0] as *const usize) };
        let stream = Stream { handle, context: driver::context(), event: driver::new_event() };
        stream.order(LEGACY, handle);
        lock(&STREAMS).push(stream);
    }
    status
}

/// `is_gone` is given each stream and its context.
pub fn forget(is_gone: impl Fn(usize, usize) -> bool) {
    lock(&STREAMS).retain(|stream| !is_gone(stream.handle, stream.context));
}

/// `work` is a call in the legacy stream.
pub fn around(run: &TrialRun, hit: Option<EditedCall>, work: impl FnOnce() -> Status) -> Status {
    let each = |visit: &dyn Fn(&Stream)| {
        lock(&STREAMS).iter().filter(|stream| stream.context == driver::context()).for_each(visit);
    };
    if let Some(hit) = hit {
        each(&|_| run.has_changed(hit));
        return work();
    }
    each(&|stream| stream.order(stream.handle, LEGACY));
    let status = work();
    each(&|stream| stream.order(LEGACY, stream.handle));
    status
}

impl Stream {
    fn order(&self, first: usize, then: usize) {
        cuda!(c"cuEventRecord", self.event, first);
        cuda!(c"cuStreamWaitEvent", then, self.event, 0);
    }
}
