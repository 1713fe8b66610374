//! A progress bar on stderr, for work that turns out to take over a second.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::plumbing::progress::Listener;

const QUIET_TIME: Duration = Duration::from_millis(700);
const FRAME_TIME: Duration = Duration::from_millis(100);

/// Only the outermost bar draws, so work that runs in parallel or in steps shows one line.
static IS_SHOWING: AtomicBool = AtomicBool::new(false);

/// Leaves nothing behind when it is dropped.
struct Painter(Option<(Sender<()>, JoinHandle<()>)>);

/// Draws only on a terminal.
pub fn start(label: &str, total: Option<u64>) -> Option<Listener> {
    let template =
        total.map_or("{msg} {spinner} {elapsed}", |_| "{msg} {wide_bar} {percent:>3}% {elapsed}");
    let style = ProgressStyle::with_template(template).ok()?;
    if !std::io::stderr().is_terminal() || IS_SHOWING.swap(true, Ordering::Acquire) {
        return None;
    }
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
    let bar = bar.with_style(style).with_message(label.to_owned());
    let ((done, waiting), shown) = (mpsc::channel(), bar.clone());
    let thread = std::thread::spawn(move || {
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
    let painter = Painter(Some((done, thread)));
    Some(Box::new(move |steps| {
        let _lives_as_long = &painter;
        bar.inc(steps);
    }))
}

impl Drop for Painter {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            _ = thread.join();
            IS_SHOWING.store(false, Ordering::Release);
        }
    }
}
