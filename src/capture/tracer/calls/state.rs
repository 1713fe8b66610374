//! What a thread keeps from one callback to the next.

use super::launches::Launches;
use super::uploads;
use crate::functions::{Function, Role};
use crate::handles::Context;
use crate::parameters::Effect;
use crate::polls::{Polls, Question};
use crate::spool::Place;
use crate::thread::Log;

#[derive(Default)]
pub struct State {
    pub(super) open: Vec<Open>,
    /// A call that began the short way. No other is open then.
    pub(super) repeat: Option<Repeat>,
    pub(super) launches: Launches,
    pub(super) polls: Polls,
    pub(super) uploads: uploads::Hasher,
    /// Until when the flushes that this thread waited for have used up their share of its time.
    pub(super) flush_debt_until: u64,
}

impl State {
    /// Only this tells the last release of a primary context from the others.
    pub(super) fn note_end_of(&self, context: Context) {
        if let Some(Open { function, record: Record::Written(Some(place)), .. }) = self.open.last()
            && function.role == Role::ReleaseContext
        {
            place.set_result(context.id.into());
        }
    }
}

pub(super) struct Open {
    pub(super) function: &'static Function,
    pub(super) start: u64,
    pub(super) stack: u32,
    pub(super) record: Record,
    pub(super) lasts: bool,
    pub(super) effect: Effect,
    /// A stream that CUPTI can be asked about only once the driver has accepted it.
    pub(super) new_stream: Option<usize>,
    pub(super) question: Option<Question>,
}

impl Open {
    #[inline]
    pub(super) fn new(function: &'static Function) -> Self {
        Self {
            function,
            start: 0,
            stack: 0,
            record: Record::Skipped,
            lasts: false,
            effect: Effect::None,
            new_stream: None,
            question: None,
        }
    }
}

pub(super) enum Record {
    Written(Option<Place>),
    /// It repeats an earlier query.
    Merged,
    /// Its exit decides whether it is worth a record.
    Deferred,
    /// It lies inside a query, which has said it all.
    Skipped,
}

/// A call that began the short way and has not returned.
pub struct Repeat {
    pub(super) function: &'static Function,
    pub(super) start: u64,
    pub(super) stack: u32,
    pub(super) lasts: bool,
}

impl Repeat {
    /// Hands the call over to the long way: it failed, or another call came inside it.
    #[cold]
    pub(super) fn into_open(self, log: &mut Log) -> Open {
        let Self { function, start, stack, lasts } = self;
        let record = Record::Written(log.writer(lasts).take_unfinished());
        Open { start, stack, record, lasts, ..Open::new(function) }
    }
}
