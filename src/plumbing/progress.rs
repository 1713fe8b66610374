//! Long work says how far it has come. Nothing is shown unless a command line listens.

use std::sync::OnceLock;

/// Is told of each advance, and dropped when the work is done.
pub type Listener = Box<dyn Fn(u64) + Send + Sync>;

/// Is given the label of each piece of work, and its length if that is known.
type Start = fn(&str, Option<u64>) -> Option<Listener>;

pub static ON_START: OnceLock<Start> = OnceLock::new();

pub struct Progress(Option<Listener>);

impl Progress {
    pub fn new(label: &str, total: impl Into<Option<u64>>) -> Self {
        Self(ON_START.get().and_then(|start| start(label, total.into())))
    }

    pub fn advance(&self, steps: u64) {
        if let Some(listener) = &self.0 {
            listener(steps);
        }
    }
}
