//! A line at the foot of the terminal. The program's own output scrolls above it.

use std::io::{IsTerminal, Write, stderr};
use std::sync::{Mutex, PoisonError};

use super::keeper::Status;
use crate::output::report::truncate;
use crate::plumbing::units::{bytes, count, duration};

/// The status takes one, and a region that scrolls needs two.
const LEAST_ROWS: u16 = 3;

/// The terminal's height when its last row was set aside.
#[derive(Default)]
pub struct StatusLine(Mutex<Option<u16>>);

impl StatusLine {
    pub fn is_possible() -> bool {
        stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
    }

    pub fn show(&self, status: &Status) {
        let is_in_front = rustix::termios::tcgetpgrp(stderr()) == Ok(rustix::process::getpgrp());
        let (rows, columns) = match rustix::termios::tcgetwinsize(stderr()) {
            Ok(size) if is_in_front && size.ws_row >= LEAST_ROWS => (size.ws_row, size.ws_col),
            _ => return,
        };
        let pace = status.steps.map_or("no steps yet".into(), |(steps, ns)| {
            format!(
                "{} · {} each · busy {:.0}%",
                count(steps, "step"),
                duration(ns),
                100.0 * status.busy_share
            )
        });
        let text = format!("cuwhy: {pace} · {} recorded", bytes(status.bytes));
        let mut reserved = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let room = match reserved.replace(rows) == Some(rows) {
            true => String::new(),
            false => format!("\x1bD\x1b7\x1b[1;{}r\x1b8\x1b[A", rows - 1),
        };
        let text = truncate(&text, usize::from(columns).saturating_sub(1));
        _ = stderr().write_all(format!("{room}\x1b7\x1b[{rows};1H\x1b[2K{text}\x1b8").as_bytes());
    }

    pub fn clear(&self) {
        if let Some(rows) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            _ = stderr().write_all(format!("\x1b7\x1b[r\x1b[{rows};1H\x1b[2K\x1b8").as_bytes());
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
