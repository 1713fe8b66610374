//! Decides what is kept of a run while it goes on: it holds the spool to its limit, and finds the
//! windows that are wanted.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::steps::StepTracker;
use crate::capture::spool::format::header;
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::capture::supervisor::{Keeper, Reaper, SAMPLE_LAG};
use crate::plumbing::units::unix_now;
use crate::trace::{Interval, Ns, SECOND};

const PERIOD: Duration = Duration::from_millis(250);
/// Between two searches for steps.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is also this many times as long as the last search: a status line is worth a
/// twentieth of a core, and steps that were asked for are worth a third.
const PAUSE_FOR_STATUS: u32 = 20;
const PAUSE_WHEN_ASKED: u32 = 2;
/// A slow step is saved with so many others before and after it, to compare it with.
const STEPS_BEFORE: Ns = 12;
const STEPS_AFTER: Ns = 4;
/// A verdict needs about this many steps.
pub const ENOUGH: usize = 20;
/// The search for steps takes the first and the last for incomplete.
const SPARE_STEPS: usize = 2;

pub struct Keeping<'a> {
    /// In bytes, for all processes together.
    pub limit: u64,
    pub keep: Option<Ns>,
    pub steps: Option<usize>,
    /// Says what a step is, if the user has.
    pub filter: crate::trace::Filter,
    pub slow_factor: Option<f64>,
    pub shows_status: bool,
    /// Called on the keeper's thread. Nothing is removed meanwhile.
    pub tell: &'a (dyn Fn(News) + Sync),
}

pub enum News<'a> {
    Status(Status),
    /// A verdict can be had.
    Enough,
    Limited,
    /// The ring holds less time than was asked for.
    Shortened,
    /// The steps that were asked for. The program is no longer traced.
    Steps(&'a [ProcessHeader], Interval),
    SlowStep {
        headers: &'a [ProcessHeader],
        window: Interval,
        step: Interval,
        usual_ns: Ns,
    },
}

pub struct Status {
    /// How many, and the median.
    pub steps: Option<(usize, Ns)>,
    pub busy_share: f64,
    pub bytes: u64,
}

#[derive(Default)]
struct KeeperState {
    reaper: Reaper,
    steps: StepTracker,
    slow: VecDeque<(Interval, Ns)>,
    has_told_shortened: bool,
    has_told_limited: bool,
    has_told_enough: bool,
}

impl Keeper for Keeping<'_> {
    fn run(&self, spool: &Path, stop: Receiver<()>, is_done: &AtomicBool) {
        let Some(mut reaper) = self.follow(spool, &stop) else { return };
        is_done.store(true, Ordering::Release);
        // The program runs on, and may start more processes.
        loop {
            let is_last = stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
            let headers = headers::read(spool).unwrap_or_default();
            dismiss(&headers);
            reaper.reap(&headers, Ns::MAX, 0);
            if is_last {
                return;
            }
        }
    }
}

impl Keeping<'_> {
    /// Runs until `stop`'s sender is dropped, and gives `None`, or until the steps that were asked
    /// for have been told. Those are still in the spool then.
    pub fn follow(&self, spool: &Path, stop: &Receiver<()>) -> Option<Reaper> {
        let (mut state, mut next_search) =
            (KeeperState::default(), Instant::now() + SHORTEST_PAUSE);
        let is_asked = self.steps.is_some() || self.slow_factor.is_some();
        loop {
            let is_last = stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
            let headers = headers::read(spool).unwrap_or_default();
            if is_last && self.slow_factor.is_some()
                || !is_last && (is_asked || self.shows_status) && Instant::now() >= next_search
            {
                let began = Instant::now();
                if self.follow_steps(&mut state, &headers, is_last) {
                    return Some(state.reaper);
                }
                let factor = if is_asked { PAUSE_WHEN_ASKED } else { PAUSE_FOR_STATUS };
                next_search = Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * factor);
            }
            if is_last {
                return None;
            }
            self.hold_to_limit(&mut state, &headers::read(spool).unwrap_or_default());
        }
    }

    fn tell_once(&self, has_told: &mut bool, news: News) {
        if !std::mem::replace(has_told, true) {
            (self.tell)(news);
        }
    }

    fn hold_to_limit(&self, state: &mut KeeperState, headers: &[ProcessHeader]) {
        let bytes = headers.iter().map(ProcessHeader::bytes_on_disk).sum();
        if self.keep.is_some() || self.steps.is_some() {
            // Not from now, so that a hang keeps what led to it.
            let cutoff =
                self.keep.zip(headers::end_of_work(headers)).map(|(keep, end)| end - keep - SECOND);
            let unsaved =
                state.slow.front().map(|&(step, usual)| step.start - STEPS_BEFORE * usual);
            let cutoff = cutoff.map_or(Ns::MIN, |cutoff| cutoff.min(unsaved.unwrap_or(cutoff)));
            // The last quarter is room for what is written until the next turn.
            let most_bytes = self.limit / 4 * 3;
            if state.reaper.reap(headers, cutoff, most_bytes) && self.keep.is_some() {
                self.tell_once(&mut state.has_told_shortened, News::Shortened);
            }
        } else if bytes >= self.limit {
            headers
                .iter()
                .filter(|process| process.count(header::LIMIT) > 0)
                .for_each(|process| _ = process.order(header::LIMIT, 0));
        }
        if headers.iter().any(|process| process.time(header::LIMITED).is_some()) {
            self.tell_once(&mut state.has_told_limited, News::Limited);
        }
        if self.shows_status && headers.iter().any(ProcessHeader::has_called) {
            let steps =
                state.steps.current.as_ref().map(|current| (current.count, current.step_ns));
            (self.tell)(News::Status(Status { steps, busy_share: state.steps.busy_share, bytes }));
        }
    }

    /// Returns whether the recording is over.
    fn follow_steps(
        &self,
        state: &mut KeeperState,
        headers: &[ProcessHeader],
        is_last: bool,
    ) -> bool {
        let working = headers.iter().filter(|process| {
            process.has_called() && process.is_recording() && (is_last || process.may_be_running())
        });
        let Some(lead) =
            working.max_by_key(|process| process.count(header::WRITTEN).max(1).ilog2())
        else {
            return false;
        };
        let wanted = self.steps.map(|count| count + SPARE_STEPS);
        let new = state.steps.update(lead, &self.filter, wanted.unwrap_or(ENOUGH));
        let Some(current) = &state.steps.current else { return false };
        let is_slow = |step: &Interval| {
            self.slow_factor
                .is_some_and(|factor| step.duration() as f64 >= factor * current.step_ns as f64)
        };
        state.slow.extend(new.into_iter().filter(is_slow).map(|step| (step, current.step_ns)));
        while let Some(&(step, usual_ns)) = state.slow.front() {
            let window = Interval::new(
                step.start - STEPS_BEFORE * usual_ns,
                step.end + STEPS_AFTER * usual_ns,
            );
            if window.end > current.last() && !is_last {
                break;
            }
            state.slow.pop_front();
            await_samples(lead, window);
            (self.tell)(News::SlowStep { headers, window, step, usual_ns });
        }
        match wanted.map(|count| current.latest(count)) {
            Some(Some(window)) => {
                dismiss(headers);
                await_samples(lead, window);
                (self.tell)(News::Steps(headers, window));
                return true;
            }
            None if self.shows_status
                && self.keep.is_none()
                && current.latest(ENOUGH).is_some() =>
            {
                self.tell_once(&mut state.has_told_enough, News::Enough);
            }
            _ => {}
        }
        false
    }
}

/// Without them, a pause would be put down to the line of the next call.
fn await_samples(process: &ProcessHeader, window: Interval) {
    let now = process.on_clock(unix_now());
    std::thread::sleep(Duration::from_nanos(
        (window.end + SAMPLE_LAG - now).clamp(0, SAMPLE_LAG) as u64
    ));
}

fn dismiss(headers: &[ProcessHeader]) {
    let traced = headers.iter().filter(|process| process.count(header::IS_DISMISSED) == 0);
    traced.for_each(|process| _ = process.order(header::IS_DISMISSED, 1));
}
