//! Temporary files and folders, which are the owner's alone, and must go even if a signal ends
//! cuwhy and nothing is dropped.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// `None` in a program that uses cuwhy as a library, whose signals are its own. The names are
/// random, so one that is gone or was renamed does no harm here.
static PATHS: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

fn paths() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a temporary folder. Unlike a temporary file, it would be open to all who the umask allows.
pub fn private(prefix: &str) -> tempfile::Builder<'_, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder
}

/// For the command line alone. A write past `ulimit -f` becomes an error, and `guard` takes effect.
pub fn take_over_signals() {
    paths().get_or_insert_default();
    #[cfg(unix)]
    if !is_ignored(libc::SIGXFSZ) {
        // Unlike ignoring the signal, a handler is not passed on to the programs that cuwhy runs.
        _ = signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::new(false.into()));
    }
}

/// Has what `create` makes removed if a signal ends cuwhy.
pub fn guard<T: AsRef<Path>>(create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut paths = paths();
    #[cfg(unix)]
    if paths.as_ref().is_some_and(Vec::is_empty) {
        watch_signals()?;
    }
    let made = create()?;
    if let Some(paths) = &mut *paths {
        paths.push(made.as_ref().to_owned());
    }
    Ok(made)
}

#[cfg(unix)]
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: the struct is plain numbers, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(unix)]
fn watch_signals() -> io::Result<()> {
    use std::mem::zeroed;

    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

    /// Terminals, `kill`, `timeout` and batch systems end a program with these.
    const DEADLY: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
    /// Other threads may add to a folder while it is emptied.
    const ATTEMPTS: usize = 100;

    // What `nohup` or a shell has switched off stays off, here and in the programs that cuwhy runs.
    let deadly = DEADLY.into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(deadly)?;
    let watch = move || {
        let Some(signal) = signals.forever().next() else { return };
        // The lock is kept to the end, so that nothing new is made.
        let paths = paths();
        for path in paths.iter().flatten() {
            for _ in 0..ATTEMPTS {
                if !path.exists() {
                    break;
                }
                _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
            }
        }
        _ = signal_hook::low_level::emulate_default_handler(signal);
    };
    // The thread is born with all signals blocked, or it would take those that `run` passes on.
    // SAFETY: signal sets are plain bits, and this thread gets its own mask back.
    unsafe {
        let (mut all, mut own) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut own);
        let spawned = std::thread::Builder::new().spawn(watch);
        libc::pthread_sigmask(libc::SIG_SETMASK, &own, std::ptr::null_mut());
        spawned.map(drop)
    }
}
