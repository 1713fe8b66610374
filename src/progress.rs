//! A progress bar on stderr, for work that turns out to take over a second.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_millis(700);
const FRAME_TIME: Duration = Duration::from_millis(100);

/// Only the outermost bar draws, so work that runs in parallel or in steps shows one line.
static IS_SHOWING: AtomicBool = AtomicBool::new(false);

/// Draws only on a terminal, and leaves nothing behind when it is dropped.
pub struct Bar {
    bar: ProgressBar,
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Bar {
    pub fn new(label: &str, total: u64) -> Self {
        Self::start(label, Some(total), "{msg} {wide_bar} {percent:>3}% {elapsed}")
    }

    /// For work of unknown length.
    pub fn spinner(label: &str) -> Self {
        Self::start(label, None, "{msg} {spinner} {elapsed}")
    }

    pub fn advance(&self, steps: u64) {
        self.bar.inc(steps);
    }

    fn start(label: &str, total: Option<u64>, template: &str) -> Self {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        if !std::io::stderr().is_terminal() || IS_SHOWING.swap(true, Ordering::Acquire) {
            return Self { bar, painter: None };
        }
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        bar.set_message(label.to_owned());
        let (done, waiting) = mpsc::channel();
        let shown = bar.clone();
        let painter = std::thread::spawn(move || {
            let lasts = |time| waiting.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if lasts(QUIET_TIME) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.tick();
                while lasts(FRAME_TIME) {
                    shown.tick();
                }
            }
            shown.finish_and_clear();
        });
        Self { bar, painter: Some((done, painter)) }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if let Some((done, painter)) = self.painter.take() {
            drop(done);
            _ = painter.join();
            IS_SHOWING.store(false, Ordering::Release);
        }
    }
}
