//! Chrome's trace format, which the profilers of PyTorch and XLA write. It is read as a stream.

mod document;
mod event;
mod json;
mod window;

pub use self::document::{Sink, documents};
pub use self::event::Event;
pub use self::json::{Raw, starts_as_json};
