//! What a thread keeps from one callback to the next.

use super::launches::Launches;
use super::uploads;
use crate::functions::{Function, Role};
use crate::handles::Context;
use crate::parameters::Effect;
use crate::polls::{Polls, Question};
use crate::spool::OpenRecord;
use crate::thread::ThreadLog;

#[derive(Default)]
pub struct ThreadCalls {
    pub(super) open: Vec<OpenCall>,
    /// A call that began the short way. No other is open then.
    pub(super) repeat: Option<RepeatedCall>,
    pub(super) launches: Launches,
    pub(super) polls: Polls,
    pub(super) uploads: uploads::UploadHasher,
    /// Until when the flushes that this thread waited for have used up their share of its time.
    pub(super) flush_debt_until: u64,
}

impl ThreadCalls {
    #[inline(always)]
    pub(super) fn leave_short_way(&mut self, log: &mut ThreadLog) {
        if let Some(repeat) = self.repeat.take() {
            self.open.push(repeat.into_open(log));
        }
    }

    /// Only this tells the last release of a primary context from the others.
    pub(super) fn note_end_of(&self, context: Context) {
        if let Some(OpenCall { function, record: Logging::Written(Some(record)), .. }) =
            self.open.last()
            && function.role == Role::ReleaseContext
        {
            record.set_result(context.id.into());
        }
    }
}

pub(super) struct OpenCall {
    pub(super) function: &'static Function,
    pub(super) start: u64,
    pub(super) stack: u32,
    pub(super) record: Logging,
    pub(super) lasts: bool,
    pub(super) effect: Effect,
    /// A stream that CUPTI can be asked about only once the driver has accepted it.
    pub(super) new_stream: Option<usize>,
    pub(super) question: Option<Question>,
}

impl OpenCall {
    #[inline]
    pub(super) fn new(function: &'static Function) -> Self {
        Self {
            function,
            start: 0,
            stack: 0,
            record: Logging::Skipped,
            lasts: false,
            effect: Effect::None,
            new_stream: None,
            question: None,
        }
    }
}

pub(super) enum Logging {
    Written(Option<OpenRecord>),
    /// It repeats an earlier query.
    Merged,
    /// Its exit decides whether it is worth a record.
    Deferred,
    /// It lies inside a query, which has said it all.
    Skipped,
}

/// A call that began the short way and has not returned.
pub struct RepeatedCall {
    pub(super) function: &'static Function,
    pub(super) start: u64,
    pub(super) stack: u32,
    pub(super) lasts: bool,
}

impl RepeatedCall {
    /// Hands the call over to the long way: it failed, or another call came inside it.
    #[cold]
    fn into_open(self, log: &mut ThreadLog) -> OpenCall {
        let Self { function, start, stack, lasts } = self;
        let record = Logging::Written(log.writer(lasts).take_unfinished());
        OpenCall { start, stack, record, lasts, ..OpenCall::new(function) }
    }
}
