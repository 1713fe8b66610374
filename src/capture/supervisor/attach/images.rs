//! The executable and the libraries of a running process: where their symbols are, and their
//! spare room.

use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;

use object::read::elf::Sym;
use object::{Object, ObjectSection, ObjectSegment};

use crate::capture::cpython::Memory;
use crate::capture::supervisor::maps::Region;
use crate::capture::supervisor::sampler::memory::RemoteMemory;
use crate::capture::symbols::debug_file;
use crate::trace::file_name;

const PAGE: u64 = 4096;
/// So much of a file's start holds its program headers and its build id.
const HEADER_BYTES: u64 = 1024;

pub struct Image {
    pub path: PathBuf,
    pub code: Range<u64>,
    /// The rest of the code's last page. It can be executed, and belongs to nothing.
    pub padding: Range<u64>,
    /// Where it starts in memory, and what is there.
    header: (u64, Vec<u8>),
    /// Those that were asked for and that it defines, in each of their versions.
    symbols: Vec<(&'static str, Range<u64>)>,
}

impl Image {
    /// `None` unless the region is code from a file that is still the same.
    pub fn read(memory: RemoteMemory, region: &Region, wanted: &[&'static str]) -> Option<Self> {
        (region.is_executable && region.path.is_absolute()).then_some(())?;
        let image = debug_file::inspect(&region.path, |elf| {
            let code = elf.segments().find(|segment| {
                let (offset, size) = segment.file_range();
                segment.permissions().executable() && region.offset < offset + size
            })?;
            let file_start = region.addresses.start.wrapping_sub(region.offset);
            let bias = file_start.wrapping_add(code.file_range().0).wrapping_sub(code.address());
            let place = |address: u64, size| {
                bias.wrapping_add(address)..bias.wrapping_add(address).wrapping_add(size)
            };
            let end = place(code.address(), code.size()).end;
            let later =
                elf.segments().map(|it| place(it.address(), 0).start).filter(|&start| start >= end);
            let padding =
                end..later.fold(end.next_multiple_of(PAGE).min(region.addresses.end), u64::min);

            let object::File::Elf64(file) = elf else { return None };
            // A framework has too many names to read them from the file one by one.
            let (names, endian) = (elf.section_by_name(".dynstr")?.data().ok()?, file.endian());
            let defined =
                file.elf_dynamic_symbol_table().iter().filter(|it| !it.is_undefined(endian));
            let symbols = defined.filter_map(|symbol| {
                let name = std::ffi::CStr::from_bytes_until_nul(
                    names.get(symbol.st_name(endian) as usize..)?,
                )
                .ok()?;
                let name = wanted.iter().find(|wanted| wanted.as_bytes() == name.to_bytes())?;
                Some((*name, place(symbol.st_value(endian), symbol.st_size(endian))))
            });
            let first = elf.segments().find(|segment| segment.file_range().0 == 0)?;
            let mut header = Vec::new();
            std::fs::File::open(&region.path)
                .ok()?
                .take(HEADER_BYTES.min(first.size()))
                .read_to_end(&mut header)
                .ok()?;
            Some(Self {
                path: region.path.clone(),
                code: region.addresses.clone(),
                padding,
                header: (place(first.address(), 0).start, header),
                symbols: symbols.collect(),
            })
        })?;
        image.is_loaded(memory).then_some(image)
    }

    pub fn is_loaded(&self, memory: RemoteMemory) -> bool {
        let (address, bytes) = &self.header;
        memory.bytes(*address, bytes.len()).is_some_and(|found| *found == **bytes)
    }

    pub fn is_named(&self, starts: &[&str]) -> bool {
        let path = self.path.to_string_lossy();
        starts.iter().any(|start| file_name(&path).starts_with(start))
    }

    /// Before glibc 2.34, threads and `dlopen` had libraries of their own.
    pub fn is_libc(&self) -> bool {
        self.is_named(&[
            "libc.so.6",
            "libc-2.",
            "libpthread.so",
            "libpthread-2.",
            "libdl.so",
            "libdl-2.",
        ])
    }

    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find(|(own, _)| *own == name).map(|(_, place)| place.start)
    }

    pub fn is_inside_one_of(&self, functions: &[&str], address: u64) -> bool {
        self.symbols
            .iter()
            .any(|(name, place)| place.contains(&address) && functions.contains(name))
    }
}
