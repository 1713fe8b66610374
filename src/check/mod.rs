//! Rules that a trace must keep.

mod completeness;
mod config;
mod exceptions;
mod places;
mod rules;

pub use config::{Exception, FILE_NAME, Limit, Rules};
pub use places::Place;
pub use rules::judge;

/// Ordered so that the greatest of several is the status of them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    /// The trace lacks what it would take to tell.
    Undecided,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Undecided => "undecided",
            Self::Failed => "failed",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Undecided => 2,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    /// As its flag is written, without the dashes and limits: `deny legacy-stream`, `max-idle`.
    pub rule: String,
    pub status: Status,
    pub message: String,
    /// The most time first.
    pub places: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub rulings: Vec<Ruling>,
    /// What the trace lacks, and exceptions that excused nothing.
    pub notes: Vec<String>,
}

impl Judgement {
    /// One name and judgement for those of several traces, each ruling marked with its trace.
    pub fn combine(mut named: Vec<(String, Self)>) -> (String, Self) {
        if named.len() == 1 {
            return named.remove(0);
        }
        let (count, mut all) = (named.len(), Self { rulings: Vec::new(), notes: Vec::new() });
        for (name, Self { rulings, notes }) in named {
            let marked =
                |ruling: Ruling| Ruling { rule: format!("{name}: {}", ruling.rule), ..ruling };
            all.rulings.extend(rulings.into_iter().map(marked));
            all.notes.extend(notes.iter().map(|note| format!("{name}: {note}")));
        }
        (format!("{count} traces"), all)
    }

    pub fn status(&self) -> Status {
        self.rulings.iter().map(|ruling| ruling.status).max().unwrap_or(Status::Undecided)
    }

    pub fn count(&self, status: Status) -> usize {
        self.rulings.iter().filter(|ruling| ruling.status == status).count()
    }
}
