//! Merges a thread's repeated queries into one record each, so that polling fills no disk.

use crate::format::slot;
use crate::spool::Place;
use crate::sys::FastMap;
use crate::thread::Log;

/// A few queries in a row are not yet polling, and are logged one by one.
const SEPARATE: u32 = 8;
const MOST_RUNS: usize = 4096;

/// The function's name and the handle that it asks about.
pub type Question = (u32, u64);

/// The queries since the thread's last call of any other kind.
#[derive(Default)]
pub struct Polls {
    count: u32,
    /// The first question that is still answered "no".
    unanswered: Option<Question>,
    runs: FastMap<Question, Run>,
}

struct Run {
    place: Place,
    status: u32,
    repeats: u32,
    last_start: u64,
    last_end: u64,
}

impl Polls {
    #[inline]
    pub fn end(&mut self, log: &Log) {
        if self.count > 0 {
            (self.count, self.unanswered) = (0, None);
            self.runs.clear();
            log.mark(slot::FIRST_POLL, 0);
        }
    }

    /// Opens the record of the same question again, if there is one.
    pub fn reopen(&self, question: Question, start: u64) -> bool {
        let run = self.runs.get(&question).inspect(|run| {
            run.place.set_result(start);
            run.place.set_end(0);
        });
        run.is_some()
    }

    /// Returns false if the answer has changed, and so needs a record of its own.
    pub fn repeat(&mut self, question: Question, start: u64, end: u64, status: u32) -> bool {
        let Some(run) = self.runs.get_mut(&question) else { return false };
        let is_same = run.status == status;
        if is_same {
            (run.last_start, run.last_end) = (start, end);
            run.repeats = run.repeats.saturating_add(1);
        }
        run.place.set_repeats(run.repeats);
        run.place.set_result(run.last_start);
        run.place.set_end(run.last_end);
        is_same
    }

    pub fn begin_run(
        &mut self,
        question: Question,
        place: Place,
        start: u64,
        end: u64,
        status: u32,
    ) {
        if self.runs.len() >= MOST_RUNS {
            self.runs.clear();
        }
        if self.count >= SEPARATE {
            let run = Run { place, status, repeats: 0, last_start: start, last_end: end };
            self.runs.insert(question, run);
        }
    }

    /// Shows the watcher whether the thread is still waiting for an answer.
    pub fn answered(&mut self, log: &Log, question: Question, end: u64, status: u32) {
        self.count = self.count.saturating_add(1);
        if status != 0 {
            if self.unanswered.is_none() {
                self.unanswered = Some(question);
                log.mark(slot::FIRST_POLL, end);
            }
            log.mark(slot::LAST_POLL, end);
        } else if self.unanswered == Some(question) {
            self.unanswered = None;
            log.mark(slot::FIRST_POLL, 0);
            log.mark(slot::RETURNED, end);
        }
    }
}
