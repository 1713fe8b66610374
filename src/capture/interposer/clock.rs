//! Times the plan's window: from an idle GPU before its first submission, to an idle GPU after
//! its last.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::Status;
use crate::protocol::{Change, Purpose, tag};
use crate::run::TrialRun;
use crate::sys;

static SUBMISSIONS: AtomicU64 = AtomicU64::new(0);
static START: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn count(run: &TrialRun, submit: impl FnOnce() -> Status) -> Status {
    let number = SUBMISSIONS.fetch_add(1, Relaxed) + 1;
    let [first, last] = if run.plan.purpose == Purpose::Time { run.plan.window } else { [0; 2] };
    if number == first {
        if run.has(Change::PutOffWait) {
            // Its first use pins memory, which takes milliseconds.
            crate::driver::pinned(0);
        }
        START.store(when_idle(), Relaxed);
    }
    if run.plan.delay > 0 && (run.plan.window[0]..=run.plan.window[1]).contains(&number) {
        delay(run.plan.delay);
    }
    let status = submit();
    if number == last {
        run.log(tag::TIME, format_args!("{}", when_idle() - START.load(Relaxed)));
    }
    if run.plan.purpose == Purpose::Survey {
        run.log(tag::SUBMISSION, format_args!("{number}"));
    }
    status
}

pub fn has_window_begun(run: &TrialRun) -> bool {
    SUBMISSIONS.load(Relaxed) >= run.plan.window[0]
}

/// Short delays are saved up, since a sleep takes far longer than it is asked to.
fn delay(nanoseconds: u64) {
    const LEAST: u64 = 200_000;
    static OWED: AtomicU64 = AtomicU64::new(0);
    if OWED.fetch_add(nanoseconds, Relaxed) + nanoseconds >= LEAST {
        std::thread::sleep(std::time::Duration::from_nanos(OWED.swap(0, Relaxed)));
    }
}

fn when_idle() -> u64 {
    cuda!(c"cuCtxSynchronize");
    sys::clock(sys::CLOCK_MONOTONIC_RAW)
}
