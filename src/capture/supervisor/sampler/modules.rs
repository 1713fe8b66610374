//! The code that a process has mapped. A module's file is read when a stack first leads into it.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Unwinder, UnwinderNative};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::log::SampleLog;
use crate::analysis::libraries::frames;
use crate::capture::spool::samples;
use crate::capture::supervisor::maps::{self, Region};
use crate::capture::symbols::{debug_file, modified_ns};

/// The files that have been read, for all processes, by path and inode.
#[derive(Default)]
pub struct ElfFiles(FxHashMap<(PathBuf, u64), Option<Arc<ElfFile>>>);

/// Copied and not mapped, since a mapped file that is overwritten would kill the supervisor.
struct ElfFile {
    /// Each segment's bytes in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    tables: ExplicitModuleSectionInfo<Arc<[u8]>>,
    build_id: Vec<u8>,
    /// The function that runs Python's frames.
    evaluator: Option<Range<u64>>,
}

#[derive(Clone, Default)]
pub struct Module {
    /// In the log; zero for code that was generated.
    pub number: u32,
    /// It is Python itself, and not a program that has Python linked in.
    pub is_interpreter: bool,
    pub evaluator: Range<u64>,
}

pub struct Modules {
    pid: u32,
    /// The executable ones, in the order of their addresses.
    regions: Vec<(Region, Option<Module>)>,
    next_reading: Instant,
    pub unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
}

impl Modules {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            regions: Vec::new(),
            next_reading: Instant::now(),
            unwinder: Default::default(),
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.index(address).is_some()
    }

    pub fn at(
        &mut self,
        address: u64,
        files: &mut ElfFiles,
        log: &mut SampleLog,
    ) -> Option<Module> {
        let index = self.index(address).or_else(|| {
            self.read_regions();
            self.index(address)
        })?;
        let (region, module) = &mut self.regions[index];
        let module = module.get_or_insert_with(|| {
            if region.path.as_os_str().is_empty() {
                return Module::default();
            }
            let (file, Range { start, end }) = (files.get(region), region.addresses.clone());
            let bias = file.as_ref().and_then(|file| file.bias(region)).unwrap_or(start);
            if let Some(file) = &file {
                let tables = file.tables.clone();
                self.unwinder.add_module(framehop::Module::new(
                    String::new(),
                    start..end,
                    bias,
                    tables,
                ));
            }
            let status = if file.is_some() { region.path.metadata().ok() } else { None };
            let number = log.module(samples::Module {
                start,
                end,
                bias,
                path: region.path.as_os_str().as_bytes().to_vec(),
                build_id: file.as_ref().map(|file| file.build_id.clone()).unwrap_or_default(),
                size: status.as_ref().map_or(0, MetadataExt::size),
                modified: status.as_ref().map_or(0, modified_ns),
            });
            let evaluator = file.and_then(|file| file.evaluator.clone());
            let is_interpreter =
                evaluator.is_some() && frames::is_foreign_module(&region.path.to_string_lossy());
            let evaluator =
                evaluator.map(|range| range.start.wrapping_add(bias)..range.end.wrapping_add(bias));
            Module { number, is_interpreter, evaluator: evaluator.unwrap_or_default() }
        });
        Some(module.clone())
    }

    fn index(&self, address: u64) -> Option<usize> {
        let index = self.regions.partition_point(|(region, _)| region.addresses.end <= address);
        self.regions.get(index)?.0.addresses.contains(&address).then_some(index)
    }

    /// The process cannot change its mappings meanwhile, so this is kept rare.
    fn read_regions(&mut self) {
        const PAUSE_FACTOR: u32 = 100;
        const LONGEST_PAUSE: Duration = Duration::from_secs(1);
        let began = Instant::now();
        if began < self.next_reading {
            return;
        }
        let old = self.regions.drain(..).map(|entry| (entry.0.addresses.start, entry));
        let mut old: FxHashMap<_, _> = old.collect();
        for region in maps::read(self.pid).into_iter().filter(|region| region.is_executable) {
            let start = region.addresses.start;
            let is_same = old.get(&start).is_some_and(|(known, _)| *known == region);
            let known = is_same.then(|| old.remove(&start)).flatten();
            self.regions.push(known.unwrap_or((region, None)));
        }
        old.into_keys().for_each(|start| self.unwinder.remove_module(start));
        self.next_reading = began + (PAUSE_FACTOR * began.elapsed()).min(LONGEST_PAUSE);
    }
}

impl ElfFiles {
    fn get(&mut self, region: &Region) -> Option<Arc<ElfFile>> {
        let read = || region.path.is_absolute().then(|| ElfFile::read(&region.path))?.map(Arc::new);
        self.0.entry((region.path.clone(), region.inode)).or_insert_with(read).clone()
    }
}

impl ElfFile {
    fn read(path: &Path) -> Option<Self> {
        debug_file::inspect(path, |elf| {
            let extent = |start: u64, size| start..start.saturating_add(size);
            let addresses_of = |name| {
                elf.section_by_name(name).map(|section| extent(section.address(), section.size()))
            };
            let data = |name| Some(Arc::from(elf.section_by_name(name)?.data().ok()?));
            let is_code = |segment: &object::Segment<_>| segment.permissions().executable();
            let segments = elf.segments().filter(is_code).map(|segment| {
                let (offset, size) = segment.file_range();
                (extent(offset, size), segment.address())
            });
            // Going through a framework's symbols would take too long.
            let is_python = elf.section_by_name(".PyRuntime").is_some()
                || crate::trace::file_name(&path.to_string_lossy()).contains("python3");
            let mut symbols = is_python.then(|| elf.dynamic_symbols()).into_iter().flatten();
            let evaluator = symbols.find(|symbol| {
                symbol.is_definition() && symbol.name() == Ok("_PyEval_EvalFrameDefault")
            });
            Some(Self {
                segments: segments.collect(),
                tables: ExplicitModuleSectionInfo {
                    text_svma: addresses_of(".text"),
                    got_svma: addresses_of(".got"),
                    eh_frame_svma: addresses_of(".eh_frame"),
                    eh_frame: data(".eh_frame"),
                    eh_frame_hdr_svma: addresses_of(".eh_frame_hdr"),
                    eh_frame_hdr: data(".eh_frame_hdr"),
                    ..Default::default()
                },
                build_id: elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
                evaluator: evaluator.map(|symbol| extent(symbol.address(), symbol.size())),
            })
        })
    }

    /// What the loader added to the file's own addresses.
    fn bias(&self, region: &Region) -> Option<u64> {
        let (bytes, address) = self.segments.iter().find(|(bytes, _)| region.offset < bytes.end)?;
        let file_start = region.addresses.start.wrapping_sub(region.offset);
        Some(file_start.wrapping_add(bytes.start).wrapping_sub(*address))
    }
}
