//! Takes the signals meant for the program while it runs, so that cuwhy outlives it.

use std::mem::zeroed;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, sigset_t};
use rustix::process::{self, Pid};

use crate::plumbing::scratch;

/// Rust ignores SIGPIPE before `main` and resets it in every child, so it is read earlier still.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
// SAFETY: the loader calls the functions in this section, and this one only reads a disposition.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        WAS_SIGPIPE_IGNORED.store(scratch::is_ignored(libc::SIGPIPE), Relaxed);
    }
    look
};

/// Has the program ignore SIGPIPE if cuwhy was started so, as systemd starts its services.
pub fn pass_on_sigpipe(command: &mut Command) {
    if WAS_SIGPIPE_IGNORED.load(Relaxed) {
        // SAFETY: the function may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            });
        }
    }
}

/// Must be made before any other thread, so that all of them inherit its mask. Masks go through
/// libc: rustix has none, and signal-hook's handlers would replace what the program should inherit.
pub struct Signals {
    taken: sigset_t,
    original: sigset_t,
    original_child_action: libc::sighandler_t,
}

pub struct Signal {
    pub number: c_int,
    /// `None` if a terminal sent it, to the program as well.
    pub sender: Option<u32>,
}

impl Signal {
    pub fn asks_to_stop(&self) -> bool {
        matches!(self.number, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
    }
}

impl Signals {
    pub fn take() -> Self {
        // SAFETY: signal sets are plain bits, and no handler of ours is installed.
        unsafe {
            let (mut taken, mut original) = (zeroed(), zeroed());
            for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
                libc::sigaddset(&mut taken, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &taken, &mut original);
            // Were it ignored, the program's exit status would be lost.
            let original_child_action = libc::signal(SIGCHLD, libc::SIG_DFL);
            Self { taken, original, original_child_action }
        }
    }

    /// The program starts with the signals that cuwhy was started with.
    pub fn restore_in(&self, command: &mut Command) {
        pass_on_sigpipe(command);
        let (mask, child_action) = (self.original, self.original_child_action);
        // SAFETY: both functions may be called between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(SIGCHLD, child_action);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
                Ok(())
            });
        }
    }

    /// Also returns early, with nothing, when a child ends.
    pub fn wait(&self, patience: Duration) -> Option<Signal> {
        // SAFETY: the structs are plain numbers, and the kernel fills `info` when it succeeds.
        unsafe {
            let (mut info, mut limit): (libc::siginfo_t, libc::timespec) = (zeroed(), zeroed());
            (limit.tv_sec, limit.tv_nsec) = (patience.as_secs() as _, patience.subsec_nanos() as _);
            let number = libc::sigtimedwait(&self.taken, &mut info, &limit);
            // A terminal that hangs up tells only the session's leader.
            let is_ours_alone = number == SIGHUP && process::getsid(None) == Ok(process::getpid());
            let is_from_terminal = info.si_code == libc::SI_KERNEL && !is_ours_alone;
            let sender = (!is_from_terminal).then(|| info.si_pid() as u32);
            (number > 0 && number != SIGCHLD).then_some(Signal { number, sender })
        }
    }

    /// Lets Ctrl-C end cuwhy itself again. Other signals stay blocked: launchers repeat theirs
    /// while they tear a job down, and the trace is still to be written.
    pub fn release(self) {
        while self.wait(Duration::ZERO).is_some() {}
        // SAFETY: as in `take`.
        unsafe {
            let mut keys = zeroed();
            libc::sigaddset(&mut keys, SIGINT);
            libc::sigaddset(&mut keys, SIGQUIT);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &keys, null_mut());
        }
    }
}

pub fn send(pid: u32, signal: c_int) {
    // Anything less would mean a group of processes, or init.
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 1).and_then(Pid::from_raw);
    if let Some((pid, signal)) = pid.zip(process::Signal::from_named_raw(signal)) {
        _ = process::kill_process(pid, signal);
    }
}

pub fn name(signal: c_int) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), String::from)
}
