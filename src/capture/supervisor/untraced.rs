//! Hears from the processes that start CUDA but can write nothing, as when the disk is full or
//! they have dropped their privileges. An abstract socket needs neither room nor permission.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub struct Mailbox {
    pub name: String,
    socket: UnixDatagram,
}

impl Mailbox {
    pub fn open() -> io::Result<Self> {
        let name = format!("cuwhy-{:016x}", RandomState::new().hash_one(std::process::id()));
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { name, socket })
    }

    /// Each message is a name for its process.
    pub fn empty_into(&self, names: &mut BTreeSet<String>) {
        const MOST: usize = 4096;
        let mut message = [0; 64];
        while names.len() < MOST
            && let Ok(length) = self.socket.recv(&mut message)
            && names.insert(String::from_utf8_lossy(&message[..length]).into_owned())
        {}
    }
}
