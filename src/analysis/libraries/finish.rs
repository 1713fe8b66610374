//! The last step of reading a trace: what the libraries' names say is written into it.

use super::table::Quirk;
use super::{collectives, exchanges, frameworks, installed};
use crate::trace::{Builder, Trace};

impl Builder {
    /// The ids handed out so far stay valid.
    pub fn finish(mut self) -> Trace {
        if self.trace.origin.framework.is_none() {
            self.trace.origin.framework = frameworks::guess(&self.trace);
        }
        self.has_downloads_within_host = self.trace.has_quirk(Quirk::DownloadsWithinHost);
        let mut trace = self.build();
        installed::settle_installed(&mut trace);
        collectives::settle_peers(&mut trace);
        exchanges::settle_exchanges(&mut trace);
        trace
    }

    /// Like `finish`, but the same records in another order give an equal trace. Earlier ids become
    /// invalid.
    pub fn finish_renumbered(mut self) -> Trace {
        self.renumber();
        self.finish()
    }
}
