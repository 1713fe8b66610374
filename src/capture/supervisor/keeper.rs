//! Decides what is kept of a run while it goes on: it holds the spool to its limit, and finds the
//! windows that are wanted.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use super::rhythm::Rhythm;
use super::ring::Reaper;
use super::sampler::LAG;
use crate::capture::spool::format::header;
use crate::formats::spool::headers::{self, ProcessHeader};
use crate::trace::{Interval, Ns, SECOND};

const PERIOD: Duration = Duration::from_millis(250);
const FIRST_GLANCE: Duration = Duration::from_secs(1);
/// A slow step is saved with so many others before and after it, to compare it with.
const NEIGHBOURS: (Ns, Ns) = (12, 4);
/// A verdict needs about this many steps.
const ENOUGH: usize = 20;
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
struct Keeper {
    reaper: Reaper,
    rhythm: Rhythm,
    slow: VecDeque<(Interval, Ns)>,
    has_told: [bool; 3],
}

impl Keeping<'_> {
    /// Until `stop`'s sender is dropped. Sets `is_done` once the steps have been told.
    pub fn run(&self, spool: &Path, stop: Receiver<()>, is_done: &AtomicBool) {
        let (mut keeper, mut next_glance) = (Keeper::default(), Instant::now() + FIRST_GLANCE);
        let is_asked = self.steps.is_some() || self.slow_factor.is_some();
        loop {
            let is_last = stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
            let headers = headers::read(spool).unwrap_or_default();
            if is_done.load(Ordering::Acquire) {
                dismiss(&headers);
                keeper.reaper.reap(&headers, Ns::MAX, 0);
            } else if is_last && self.slow_factor.is_some()
                || !is_last && (is_asked || self.shows_status) && Instant::now() >= next_glance
            {
                let began = Instant::now();
                is_done.store(self.glance(&mut keeper, &headers, is_last), Ordering::Release);
                // A status is worth a twentieth of a core, and what was asked for a third.
                next_glance = Instant::now()
                    + FIRST_GLANCE.max(began.elapsed() * if is_asked { 2 } else { 20 });
            }
            if is_last {
                return;
            }
            if !is_done.load(Ordering::Acquire) {
                self.bound(&mut keeper, &headers::read(spool).unwrap_or_default());
            }
        }
    }

    fn tell_once(&self, has_told: &mut bool, news: News) {
        if !std::mem::replace(has_told, true) {
            (self.tell)(news);
        }
    }

    fn bound(&self, keeper: &mut Keeper, headers: &[ProcessHeader]) {
        let bytes = headers.iter().map(ProcessHeader::bytes_on_disk).sum();
        if self.keep.is_some() || self.steps.is_some() {
            // Not from now, so that a hang keeps what led to it.
            let cutoff =
                self.keep.zip(headers::end_of_work(headers)).map(|(keep, end)| end - keep - SECOND);
            let unsaved =
                keeper.slow.front().map(|&(step, usual)| step.start - NEIGHBOURS.0 * usual);
            let cutoff = cutoff.map_or(Ns::MIN, |it| it.min(unsaved.unwrap_or(it)));
            if keeper.reaper.reap(headers, cutoff, self.limit / 4 * 3) && self.keep.is_some() {
                self.tell_once(&mut keeper.has_told[0], News::Shortened);
            }
        } else if bytes >= self.limit {
            headers
                .iter()
                .filter(|it| it.count(header::LIMIT) > 0)
                .for_each(|it| _ = it.order(header::LIMIT, 0));
        }
        if headers.iter().any(|it| it.time(header::LIMITED).is_some()) {
            self.tell_once(&mut keeper.has_told[1], News::Limited);
        }
        if self.shows_status && headers.iter().any(ProcessHeader::has_called) {
            let steps = keeper.rhythm.current.as_ref().map(|it| (it.count, it.step_ns));
            (self.tell)(News::Status(Status {
                steps,
                busy_share: keeper.rhythm.busy_share,
                bytes,
            }));
        }
    }

    /// Returns whether the recording is over.
    fn glance(&self, keeper: &mut Keeper, headers: &[ProcessHeader], is_last: bool) -> bool {
        let working = headers
            .iter()
            .filter(|it| it.has_called() && it.is_recording() && (is_last || it.may_be_running()));
        let Some(lead) = working.max_by_key(|it| it.count(header::WRITTEN).max(1).ilog2()) else {
            return false;
        };
        let wanted = self.steps.map(|count| count + SPARE_STEPS);
        let new = keeper.rhythm.glance(lead, &self.filter, wanted.unwrap_or(ENOUGH));
        let Some(it) = &keeper.rhythm.current else { return false };
        let is_slow = |step: &Interval| {
            self.slow_factor
                .is_some_and(|factor| step.duration() as f64 >= factor * it.step_ns as f64)
        };
        keeper.slow.extend(new.into_iter().filter(is_slow).map(|step| (step, it.step_ns)));
        while let Some(&(step, usual_ns)) = keeper.slow.front() {
            let window = Interval::new(
                step.start - NEIGHBOURS.0 * usual_ns,
                step.end + NEIGHBOURS.1 * usual_ns,
            );
            if window.end > it.last() && !is_last {
                break;
            }
            keeper.slow.pop_front();
            await_samples(lead, window);
            (self.tell)(News::SlowStep { headers, window, step, usual_ns });
        }
        match wanted.map(|count| it.latest(count)) {
            Some(Some(window)) => {
                dismiss(headers);
                await_samples(lead, window);
                (self.tell)(News::Steps(headers, window));
                return true;
            }
            None if self.shows_status && self.keep.is_none() && it.latest(ENOUGH).is_some() => {
                self.tell_once(&mut keeper.has_told[2], News::Enough);
            }
            _ => {}
        }
        false
    }
}

/// Without them, a pause would be put down to the line of the next call.
fn await_samples(process: &ProcessHeader, window: Interval) {
    let now =
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| process.on_clock(it.as_nanos() as Ns));
    std::thread::sleep(Duration::from_nanos((window.end + LAG - now).clamp(0, LAG) as u64));
}

fn dismiss(headers: &[ProcessHeader]) {
    let traced = headers.iter().filter(|it| it.count(header::IS_DISMISSED) == 0);
    traced.for_each(|it| _ = it.order(header::IS_DISMISSED, 1));
}
