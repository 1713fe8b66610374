//! One process's part in a trial: which of the plan's changes a call gets.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::call::{Call, Transfer};
use crate::driver::{LEGACY, SUCCESS, Status};
use crate::functions::Kind;
use crate::protocol::{self, Change, Plan, Purpose, tag};
use crate::{barrier, checksums, clock, pinning, pool, sites, waits};

/// A copy and its wait are two calls, so fewer than three are no loop.
const LEAST_CALLS_OF_LOOP: u64 = 3;

pub struct TrialRun {
    pub plan: Plan,
    log: File,
    /// For each edit, its calls so far, and whether it has changed one.
    progress: Vec<(AtomicU64, AtomicBool)>,
}

/// A call at the line of an edit.
#[derive(Clone, Copy)]
pub struct EditedCall {
    edit: usize,
    pub is_last: bool,
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Captures that are under way. Nothing that is captured runs, and a wait would spoil them.
static CAPTURES: AtomicU64 = AtomicU64::new(0);

pub fn current() -> Option<&'static TrialRun> {
    static RUN: OnceLock<Option<TrialRun>> = OnceLock::new();
    let start = || {
        let folder = PathBuf::from(std::env::var_os(protocol::FOLDER)?);
        let plan = Plan::from_text(&std::fs::read_to_string(folder.join(protocol::PLAN)).ok()?)?;
        let log = folder.join(format!("{}.{}", std::process::id(), protocol::LOG_EXTENSION));
        let log = File::options().create(true).append(true).open(log).ok()?;
        Some(TrialRun {
            progress: plan.edits.iter().map(|_| Default::default()).collect(),
            plan,
            log,
        })
    };
    RUN.get_or_init(start).as_ref()
}

#[inline]
pub fn handle(call: Call) -> Status {
    let Some(run) = current() else { return call.forward() };
    if IS_INSIDE.replace(true) {
        return call.forward();
    }
    let status = match call.kind() {
        Kind::BeginCapture | Kind::EndCapture => {
            let status = call.forward();
            _ = CAPTURES.fetch_update(Relaxed, Relaxed, |open| match call.kind() {
                Kind::BeginCapture => Some(open + u64::from(status == SUCCESS)),
                _ => open.checked_sub(1),
            });
            status
        }
        _ if CAPTURES.load(Relaxed) > 0 => call.forward(),
        _ if call.submits() => clock::count(run, || run.perform(call)),
        _ => run.perform(call),
    };
    IS_INSIDE.set(false);
    status
}

impl TrialRun {
    /// A line is one write, so that threads do not mix theirs and a crash loses none.
    pub fn log(&self, tag: &str, fields: std::fmt::Arguments) {
        _ = (&self.log).write_all(format!("{tag}\t{fields}\n").as_bytes());
    }

    pub fn has(&self, change: Change) -> bool {
        self.plan.edits.iter().any(|edit| edit.change == change)
    }

    pub fn has_changed(&self, hit: EditedCall) {
        if !self.progress[hit.edit].1.swap(true, Relaxed) {
            self.log(tag::CHANGED, format_args!("{}", hit.edit));
        }
    }

    /// To be asked once for each call that the change could be made to.
    fn hit(&self, change: Change) -> Option<EditedCall> {
        if self.plan.purpose == Purpose::Survey {
            self.log(tag::CALL, format_args!("{}\t{}", sites::key(self), change as u8));
        }
        let key = self.has(change).then(|| sites::key(self))?;
        let edits = &self.plan.edits;
        let edit =
            edits.iter().position(|edit| edit.change == change && edit.stacks.contains(&key))?;
        let (number, calls) = (self.progress[edit].0.fetch_add(1, Relaxed) + 1, edits[edit].calls);
        Some(EditedCall { edit, is_last: number == calls && calls >= LEAST_CALLS_OF_LOOP })
    }

    #[inline]
    fn perform(&self, call: Call) -> Status {
        if self.plan.edits.is_empty() && self.plan.purpose == Purpose::Time {
            return call.forward();
        }
        match call.kind() {
            Kind::Allocate(location) => {
                pool::allocate(self, &call, location, self.hit(Change::KeepMemory))
            }
            Kind::Free(_) => pool::free(self, &call, self.hit(Change::KeepMemory)),
            Kind::CreateStream if self.has(Change::LiftBarrier) => barrier::create_stream(call),
            Kind::DestroyStream => {
                barrier::forget(|stream, _| Some(stream) == call.stream());
                pool::forget_stream(call.arguments[0]);
                call.forward()
            }
            Kind::EndContext => {
                let context = crate::driver::context();
                barrier::forget(|_, its| its == context);
                pool::forget_context(context);
                call.forward()
            }
            _ if call.stream() == Some(LEGACY) => {
                let hit = self.hit(Change::LiftBarrier);
                barrier::around(self, hit, || self.in_stream(&call))
            }
            _ => self.in_stream(&call),
        }
    }

    fn in_stream(&self, call: &Call) -> Status {
        if call.kind() == Kind::Wait {
            return waits::wait(self, call, self.hit(Change::PutOffWait));
        }
        if (call.submits() || call.kind() == Kind::MarkUsingMemory)
            && self.has(Change::KeepMemory)
            && let Some(stream) = call.stream()
        {
            pool::note_use(stream);
        }
        if matches!(call.kind(), Kind::CopyWithAttributes | Kind::CopyBatch) {
            return checksums::batch(self, call);
        }
        let Some(mut transfer) = call.transfer() else {
            checksums::shuffle(self, call);
            let status = call.forward();
            checksums::other(self, call, status);
            return status;
        };
        let (pin, hit) = (self.hit(Change::PinBuffer), self.hit(Change::PutOffWait));
        if pinning::prepare(self, &mut transfer, pin) && pin.is_none_or(|pin| pin.is_last) {
            // Other lines count on a copy that blocks, and so does what follows a loop.
            let blocking =
                || (call.forward().max(cuda!(c"cuStreamSynchronize", transfer.stream)), false);
            return checksums::transfer(
                self,
                Transfer { is_pinned: false, ..transfer },
                None,
                blocking,
            );
        }
        checksums::transfer(self, transfer, hit, || waits::copy(self, call, transfer, hit))
    }
}
