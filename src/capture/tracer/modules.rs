//! The loaded modules, as far as stacks point into them, for the CLI to find symbols in.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::sys;

const LOAD: u32 = 1;
const NOTE: u32 = 4;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct Info {
    bias: u64,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    _flags: u32,
    _offset: u64,
    address: u64,
    _physical_address: u64,
    _file_size: u64,
    size: u64,
    alignment: u64,
}

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Info, usize, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
}

#[derive(PartialEq)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    pub bias: u64,
    name: Vec<u8>,
    pub build_id: Vec<u8>,
}

struct Search<'a> {
    addresses: &'a [u64],
    found: Vec<Module>,
}

/// The modules that hold any of the addresses.
pub fn holding(addresses: &[u64]) -> Vec<Module> {
    extern "C" fn visit(info: &Info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: `search` is the value below, and the loader keeps the module in place meanwhile.
        unsafe {
            let search = &mut *search.cast::<Search>();
            search.found.extend(crate::guarded(|| Module::read(info, search.addresses)));
        }
        0
    }
    let mut search = Search { addresses, found: Vec::new() };
    // SAFETY: `visit` expects exactly this state.
    unsafe { dl_iterate_phdr(visit, (&raw mut search).cast()) };
    search.found
}

pub fn own_path() -> Option<PathBuf> {
    let path = holding(&[own_path as *const () as u64]).first()?.path();
    std::path::absolute(path).ok()
}

impl Module {
    /// # Safety
    /// `info` describes a module that is loaded.
    unsafe fn read(info: &Info, addresses: &[u64]) -> Option<Self> {
        // SAFETY: the caller's promise.
        let segments =
            unsafe { std::slice::from_raw_parts(info.segments, info.segment_count.into()) };
        let of_kind = |kind| segments.iter().filter(move |segment| segment.kind == kind);
        let start = info.bias.wrapping_add(of_kind(LOAD).map(|load| load.address).min()?);
        let end = info.bias.wrapping_add(of_kind(LOAD).map(|load| load.address + load.size).max()?);
        addresses.iter().find(|address| (start..end).contains(address))?;
        let is_loaded = |note: &&Segment| {
            of_kind(LOAD).any(|load| {
                load.address <= note.address && note.address + note.size <= load.address + load.size
            })
        };
        let build_id = of_kind(NOTE).filter(is_loaded).find_map(|note| {
            let at = info.bias.wrapping_add(note.address) as *const u8;
            // SAFETY: the note lies inside a loaded segment.
            let notes = unsafe { std::slice::from_raw_parts(at, note.size as usize) };
            find_build_id(notes, if note.alignment == 8 { 8 } else { 4 })
        });
        // SAFETY: the caller's promise.
        let name = unsafe { sys::bytes(info.name) }.to_vec();
        Some(Self { start, end, bias: info.bias, name, build_id: build_id.unwrap_or(&[]).to_vec() })
    }

    /// The loader gives the program itself no name.
    pub fn path(&self) -> PathBuf {
        match self.name.as_slice() {
            [] => std::env::current_exe().unwrap_or_default(),
            name => OsStr::from_bytes(name).into(),
        }
    }

    /// Its real path, its size and when it was modified, which tell whether it is still the same.
    pub fn file(&self) -> (PathBuf, u64, u64) {
        let path = self.path();
        let path = path.canonicalize().unwrap_or(path);
        let (size, modified) = path
            .metadata()
            .map_or((0, 0), |file| (file.size(), file.mtime() * 1_000_000_000 + file.mtime_nsec()));
        (path, size, modified as u64)
    }
}

fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name_size, size, kind) = (word(0)?, word(4)?, word(8)?);
        let content = (12 + name_size).next_multiple_of(alignment);
        if kind == GNU_BUILD_ID && notes.get(12..12 + name_size)? == b"GNU\0" {
            return notes.get(content..content + size);
        }
        notes = notes.get((content + size).next_multiple_of(alignment)..)?;
    }
}
