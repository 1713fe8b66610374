//! What XLA says of an operation or a call, in its name and in words such as `grid:32,1,1`.

use crate::formats::chrome::{Event, Raw};
use crate::formats::kineto::memory;
use crate::trace::*;

struct Details<'a>(Raw<'a>);

impl<'a> Details<'a> {
    fn get(&self, key: &str) -> Raw<'a> {
        let value = |word: &'a [u8]| word.strip_prefix(key.as_bytes())?.strip_prefix(b":");
        Raw(self.0.0.split(|&byte| byte == b' ').find_map(value).unwrap_or_default())
    }

    fn bytes(&self) -> Option<u64> {
        self.get("size").integer().or_else(|| self.get("num_bytes").integer())?.try_into().ok()
    }
}

pub fn leading_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// `None` for what lies in a stream's lane but is no work.
pub fn work(event: &Event, builder: &mut Builder) -> Option<Work> {
    let (name, details) = (event.name.text(), Details(event.details));
    let copy = |direction, is_migration| {
        let [from, to] = ["kind_src", "kind_dst"].map(|key| memory(&details.get(key).text()));
        Some(Work::Copy(Transfer { direction, bytes: details.bytes(), from, to, is_migration }))
    };
    let (word, rest) = name.split_once([' ', ':']).unwrap_or((&name, ""));
    match word {
        "MemcpyH2D" => copy(Direction::HostToDevice, false),
        "MemcpyD2H" => copy(Direction::DeviceToHost, false),
        "MemcpyD2D" => copy(Direction::DeviceToDevice, false),
        "MemcpyP2P" => copy(Direction::Peer, false),
        "MemcpyOther" => copy(Direction::Unknown, false),
        "UM_BYTES_TRANSFER_HTOD" => copy(Direction::HostToDevice, true),
        "UM_BYTES_TRANSFER_DTOH" => copy(Direction::DeviceToHost, true),
        "UM_BYTES_TRANSFER_DTOD" => copy(Direction::Peer, true),
        "Memset" => {
            Some(Work::Memset { bytes: details.bytes().unwrap_or(0), memory: memory(rest) })
        }
        "CudaGraphExec" => Some(Work::Graph { id: leading_number(rest).unwrap_or(0) }),
        // The lifetime of an allocation, and page faults.
        _ if word == "Memory" || word.starts_with("UM_") => None,
        _ => Some(Work::Kernel(Kernel {
            grid: details.get("grid").triple(),
            block: details.get("block").triple(),
            registers_per_thread: details.get("regs").id().unwrap_or(0),
            static_shared_bytes: details.get("static_shared").id().unwrap_or(0),
            dynamic_shared_bytes: details.get("dynamic_shared").id().unwrap_or(0),
            ..Kernel::named(builder.kernel_name(&name))
        })),
    }
}

/// The driver's function. XLA names a launch after its kernel, and some calls after their kind.
pub fn function<'a>(event: &Event, name: &'a str) -> &'a str {
    let is_blocking = Details(event.details).get("async").0 == b"0";
    let word = name.split(' ').next().unwrap_or_default();
    let is_function = ["cuda", "cu", "hip"].iter().any(|prefix| {
        word.strip_prefix(prefix).is_some_and(|verb| verb.starts_with(char::is_uppercase))
    });
    match word {
        _ if is_function => word,
        "Memcpy" | "MemcpyH2D" | "MemcpyD2H" | "MemcpyD2D" | "MemcpyP2P" | "MemcpyOther" => {
            if is_blocking {
                "cuMemcpy"
            } else {
                "cuMemcpyAsync"
            }
        }
        "Memset" if is_blocking => "cuMemsetD8",
        "Memset" => "cuMemsetD8Async",
        "MemoryAlloc" => "cuMemAlloc",
        "MemoryFree" => "cuMemFree",
        "HostRegister" => "cuMemHostRegister",
        "HostUnregister" => "cuMemHostUnregister",
        _ => "cuLaunchKernel",
    }
}
