//! Merges a thread's repeated queries into one record each, so that polling fills no disk.

use crate::format::slot;
use crate::spool::OpenRecord;
use crate::sys::FastMap;
use crate::thread::ThreadLog;

/// A few queries in a row are not yet polling, and are logged one by one.
const SEPARATE: u32 = 8;
const MOST_MERGED: usize = 4096;

/// The function's name and the handle that it asks about.
pub type Question = (u32, u64);

/// The queries since the thread's last call of any other kind.
#[derive(Default)]
pub struct Polls {
    count: u32,
    /// The first question that is still answered "no".
    unanswered: Option<Question>,
    merged: FastMap<Question, MergedQueries>,
}

struct MergedQueries {
    record: OpenRecord,
    status: u32,
    repeats: u32,
    last_start: u64,
    last_end: u64,
}

impl Polls {
    #[inline]
    pub fn end(&mut self, log: &ThreadLog) {
        if self.count > 0 {
            (self.count, self.unanswered) = (0, None);
            self.merged.clear();
            log.mark(slot::FIRST_POLL, 0);
        }
    }

    /// Opens the record of the same question again, if there is one.
    pub fn reopen(&self, question: Question, start: u64) -> bool {
        let Some(queries) = self.merged.get(&question) else { return false };
        queries.record.set_result(start);
        queries.record.set_end(0);
        true
    }

    /// Returns false if the answer has changed, and so needs a record of its own.
    pub fn repeat(&mut self, question: Question, start: u64, end: u64, status: u32) -> bool {
        let Some(queries) = self.merged.get_mut(&question) else { return false };
        let is_same = queries.status == status;
        if is_same {
            (queries.last_start, queries.last_end) = (start, end);
            queries.repeats = queries.repeats.saturating_add(1);
        }
        queries.record.set_repeats(queries.repeats);
        queries.record.set_result(queries.last_start);
        queries.record.set_end(queries.last_end);
        is_same
    }

    pub fn begin_merging(
        &mut self,
        question: Question,
        record: OpenRecord,
        start: u64,
        end: u64,
        status: u32,
    ) {
        if self.merged.len() >= MOST_MERGED {
            self.merged.clear();
        }
        if self.count >= SEPARATE {
            let queries =
                MergedQueries { record, status, repeats: 0, last_start: start, last_end: end };
            self.merged.insert(question, queries);
        }
    }

    /// Shows the watcher whether the thread is still waiting for an answer.
    pub fn answered(&mut self, log: &ThreadLog, question: Question, end: u64, status: u32) {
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
