//! A timer on a thread's CPU time, at which the kernel copies its registers and the top of its stack.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};
use rustix::event::{PollFd, PollFlags, poll};

use super::registers::Registers;
use crate::trace::Ns;

/// The program's thread pays for the copy. This reaches from the driver through PyTorch to Python.
pub const STACK_BYTES: u32 = 16 << 10;
const BUFFER_BYTES: usize = 64 << 10;
/// The frame pointer, the stack pointer and the instruction; on Arm, the link register is second.
const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 0b1111 << 29 };

pub struct Timer {
    events: perf_event::Sampler,
    pub period: Ns,
}

pub struct Snapshot {
    pub time: Ns,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

impl Snapshot {
    /// `None` beyond the copy.
    pub fn word(&self, address: u64) -> Option<u64> {
        super::memory::word(&self.stack, address.checked_sub(self.registers.stack)? as usize)
    }
}

impl Timer {
    pub fn start(tid: u32, period: Ns, clock: libc::clockid_t) -> io::Result<Self> {
        let mut builder = Builder::new(Software::TASK_CLOCK);
        builder.observe_pid(tid as _).any_cpu().enabled(true).clockid(Clock::new(clock));
        builder.sample(SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
        builder.sample_regs_user(REGISTERS).sample_stack_user(STACK_BYTES);
        builder.sample_period(period as u64).wakeup_events(1);
        // Without the right to it, the timer is silent while the thread is in the kernel.
        let counter = builder.include_kernel().build();
        let counter = counter.or_else(|_| builder.exclude_kernel(true).build())?;
        Ok(Self { events: counter.sampled(BUFFER_BYTES)?, period })
    }

    pub fn next(&mut self) -> Option<Snapshot> {
        loop {
            let record = self.events.next_record()?;
            let Ok(Record::Sample(sample)) = record.parse_record() else { continue };
            let registers = match sample.regs_user().map(|registers| &*registers.regs) {
                Some(&[frame, stack, instruction]) => {
                    Registers { instruction, stack, frame, link: 0 }
                }
                Some(&[frame, link, stack, instruction]) => {
                    Registers { instruction, stack, frame, link }
                }
                _ => continue,
            };
            let stack = sample.stack_user().unwrap_or_default().to_vec();
            return Some(Snapshot { time: sample.time()? as Ns, registers, stack });
        }
    }
}

/// Returns when one of the timers has fired, or at the deadline.
pub fn wait<'a>(timers: impl Iterator<Item = &'a Timer>, deadline: Instant) {
    // SAFETY: the timers keep their descriptors open while they are borrowed.
    let events = |timer: &'a Timer| unsafe { BorrowedFd::borrow_raw(timer.events.as_raw_fd()) };
    let mut entries =
        Vec::from_iter(timers.map(|timer| PollFd::from_borrowed_fd(events(timer), PollFlags::IN)));
    let left = deadline.saturating_duration_since(Instant::now()).try_into().unwrap_or_default();
    let polled = poll(&mut entries, Some(&left));
    // The timer of a thread that has ended is always ready.
    if polled.is_err() || entries.iter().any(|entry| !PollFlags::IN.contains(entry.revents())) {
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
}
