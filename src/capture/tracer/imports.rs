//! Makes one loaded library call other functions than those it was linked to. A library calls what
//! it imports through a table of addresses, and its relocations say which slot is whose.

use std::ffi::{CStr, c_char, c_void};
use std::os::unix::fs::FileExt;

use crate::sys;

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill a slot with a function's address.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") {
    [1025, 1026]
} else if cfg!(target_arch = "x86_64") {
    [6, 7]
} else {
    [u32::MAX; 2]
};

/// The start of `struct link_map`, which is what glibc's `dlopen` returns.
#[repr(C)]
struct LinkMap {
    bias: u64,
    _name: *const c_char,
    /// Tags and their values, up to a zero tag.
    dynamic: *const [u64; 2],
}

/// `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct Relocation {
    offset: u64,
    kind: u32,
    symbol: u32,
    _addend: i64,
}

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    _rest: [u32; 5],
}

/// A library that the program has loaded. It stays loaded from here on.
pub struct Library(*mut c_void);

impl Library {
    pub fn loaded(name: &CStr) -> Option<Self> {
        let handle = sys::loaded_library(name);
        // The program must not read a failure's message as its own.
        sys::dlerror();
        handle.map(Self)
    }

    /// The address of a function that it, or a library that it needs, defines. Zero if none does.
    pub fn address_of(&self, function: &str) -> usize {
        // SAFETY: the handle came from `dlopen`, and the address is not called.
        let address = unsafe { sys::function(self.0, function) };
        sys::dlerror();
        address
    }

    /// # Safety
    /// Each address that `replacement` gives is that of a function with the named one's signature.
    pub unsafe fn redirect(&self, replacement: impl Fn(&[u8]) -> Option<*const ()>) -> Option<()> {
        // The table may be read-only by now. The kernel writes there anyway, and cannot fault.
        let memory = std::fs::File::options().write(true).open("/proc/self/mem").ok()?;
        // SAFETY: the handle is a link map, and glibc has made the addresses in its dynamic section
        // absolute. The tables that they lead to are those by which it linked the library.
        unsafe {
            let map = &*self.0.cast::<LinkMap>();
            let entries =
                (0..).map(|index| *map.dynamic.add(index)).take_while(|&[tag, _]| tag != 0);
            let value =
                |wanted| entries.clone().find(|&[tag, _]| tag == wanted).map(|[_, value]| value);
            let (symbols, names) =
                (value(DT_SYMTAB)? as *const Symbol, value(DT_STRTAB)? as *const c_char);
            let table = |(start, size)| {
                let count = value(size)? as usize / size_of::<Relocation>();
                Some(std::slice::from_raw_parts(value(start)? as *const Relocation, count))
            };
            let tables =
                [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(table);
            for slot in tables.flatten().filter(|slot| SLOT_KINDS.contains(&slot.kind)) {
                let name = names.add((*symbols.add(slot.symbol as usize)).name as usize);
                if let Some(function) = replacement(sys::bytes(name)) {
                    let address = (function as usize).to_ne_bytes();
                    memory.write_all_at(&address, map.bias.wrapping_add(slot.offset)).ok()?;
                }
            }
        }
        Some(())
    }
}
