//! Makes known that CUDA has started in a process that cannot write its records.

use std::fs::File;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::settings::Settings;
use crate::{format, sys, variables};

/// An empty file mostly fits on a full disk, and serves without a supervisor too.
pub fn announce() {
    static ANNOUNCED_BY: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    if ANNOUNCED_BY.swap(pid, Relaxed) == pid {
        return;
    }
    let name = format!("{}-{pid}.{}", sys::clock(sys::CLOCK_REALTIME), format::UNTRACED_EXTENSION);
    if File::create_new(Settings::from_environment().spool.join(&name)).is_err() {
        tell_supervisor(&name);
    }
}

fn tell_supervisor(message: &str) -> Option<usize> {
    let address = SocketAddr::from_abstract_name(std::env::var(variables::MAILBOX).ok()?).ok()?;
    let socket = UnixDatagram::unbound().ok()?;
    socket.set_nonblocking(true).ok()?;
    socket.send_to_addr(message.as_bytes(), &address).ok()
}
