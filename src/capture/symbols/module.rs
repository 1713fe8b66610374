//! The symbols and debug info of one module.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use memchr::memmem;
use object::read::elf::Sym;
use object::{Object, ObjectSection, elf};
use rustc_hash::FxHashMap;

use super::mapping::Mapping;
use super::{debug_file, tail_call};
use crate::analysis::libraries::frames;
use crate::analysis::libraries::symbols::short_function_name;

/// One function at an address; inlining puts several there.
#[derive(Default)]
pub struct SourceLocation {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub offset: Option<u64>,
    /// It is the host function that nvcc writes for a kernel.
    pub is_launcher: bool,
}

#[derive(Default)]
pub struct ModuleSymbols {
    symbols: Symbols,
    debug_info: Option<Loader>,
    resolved: FxHashMap<u64, Vec<SourceLocation>>,
    /// The file, if it is the user's and its code can be trusted.
    code: Option<PathBuf>,
    tail_calls: FxHashMap<(u64, u64), Option<u64>>,
}

impl ModuleSymbols {
    /// A file that is gone or has changed gives only offsets.
    pub fn open(mapping: &Mapping) -> Self {
        let is_unchanged = debug_file::is_unchanged(mapping);
        let own = is_unchanged.then_some(mapping.path.as_path());
        // Exported names do for a framework, whose full tables take far longer to read.
        if frames::is_foreign_module(&mapping.path.to_string_lossy()) {
            let symbols = own.and_then(|path| Symbols::read(path, SymbolTable::Exported));
            return Self { symbols: symbols.unwrap_or_default(), ..Self::default() };
        }
        let separate = debug_file::separate(mapping, is_unchanged);
        let files = || own.into_iter().chain(separate.as_deref());
        let symbols = (files().find_map(|path| Symbols::read(path, SymbolTable::Full)))
            .or_else(|| Symbols::read(own?, SymbolTable::Exported));
        let debug_info = files().find_map(|path| {
            debug_file::inspect(path, |elf| elf.has_debug_symbols().then_some(()))?;
            Loader::new_with_sup(path, debug_file::supplement(path)).ok()
        });
        let code = own.map(Path::to_owned);
        Self { symbols: symbols.unwrap_or_default(), debug_info, code, ..Self::default() }
    }

    /// A function that ends in a CUDA call or a launch jumps there, and so is missing between the
    /// two return addresses. This gives the address that it would have left, if only one fits.
    pub fn tail_call(&mut self, callee: u64, caller: u64) -> Option<u64> {
        *self.tail_calls.entry((callee, caller)).or_insert_with(|| {
            let (name, entry) = self.symbols.at(callee.wrapping_sub(1))?;
            let is_cudas = frames::is_entry_point(&name)
                || name.contains(frames::LAUNCH_STUB)
                || self.symbols.has_stub_for(&name);
            if !is_cudas {
                return None;
            }
            let path = self.code.as_deref()?;
            let function = |address| self.symbols.at(address).map(|(_, range)| range);
            let is_users = |address| {
                self.symbols.at(address).is_some_and(|(name, _)| {
                    !self.symbols.has_stub_for(&name)
                        && frames::is_user_native(Some(&demangle(&name)), None, None)
                })
            };
            let jumps = tail_call::jumps(path, caller, entry.start, function)?;
            let mut jumps = jumps.into_iter().filter(|&after| is_users(after - 1));
            match (jumps.next(), jumps.next()) {
                (only, None) => only,
                _ => None,
            }
        })
    }

    /// The functions that a return address lies in, innermost first; never none.
    pub fn locations(&mut self, address: u64) -> &[SourceLocation] {
        self.resolved.entry(address).or_insert_with(|| {
            // The address after a call may already belong to the next line or function.
            let call = address.wrapping_sub(1);
            let symbol = self.symbols.at(call);
            let name = symbol.as_ref().map(|(name, _)| demangle(name));
            let debug_info = self.debug_info.as_ref();
            let mut locations = debug_info.map_or_else(Vec::new, |info| inlined_at(info, call));
            let mut lambdas =
                locations.iter_mut().rev().filter(|location| is_unnamed_lambda(location));
            let lambda_name = name.as_deref().and_then(lambda_name);
            if let Some(outermost) = lambdas.next() {
                outermost.function = lambda_name.clone().or(Some("lambda".into()));
            }
            lambdas.for_each(|inner| inner.function = Some("lambda".into()));

            let mut physical = locations.pop().unwrap_or_default();
            if physical.function.is_none() {
                physical.function = lambda_name.or(name);
            }
            physical.offset = Some(address - symbol.as_ref().map_or(0, |(_, range)| range.start));
            physical.is_launcher = physical.file.is_none()
                && symbol.is_some_and(|(name, _)| self.symbols.has_stub_for(&name));
            locations.push(physical);
            locations
        })
    }
}

fn inlined_at(debug_info: &Loader, address: u64) -> Vec<SourceLocation> {
    let mut locations = Vec::new();
    let Ok(mut frames) = debug_info.find_frames(address) else { return locations };
    while let Ok(Some(frame)) = frames.next() {
        let location = frame.location.as_ref();
        locations.push(SourceLocation {
            function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
            file: location.and_then(|location| location.file).map(String::from),
            line: location.and_then(|location| location.line),
            ..SourceLocation::default()
        });
    }
    locations
}

fn demangle(name: &str) -> String {
    addr2line::demangle_auto(Cow::Borrowed(name), None).into_owned()
}

fn is_unnamed_lambda(location: &SourceLocation) -> bool {
    let name = location.function.as_deref().unwrap_or("");
    (name == "operator()" || name.contains("}::operator()"))
        && frames::is_user_native(Some(name), location.file.as_deref(), None)
}

/// `lambda in feed`, for the symbol of a lambda or of the standard wrapper that it was inlined in.
fn lambda_name(symbol: &str) -> Option<String> {
    let before = &symbol[..symbol.find("::{lambda")?];
    let mut depth = 0_usize;
    let argument_start = before.rfind(|character| {
        let is_start = depth == 0 && "<(,".contains(character);
        match character {
            '>' | ')' => depth += 1,
            '<' | '(' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_start
    });
    let is_wrapper =
        ["std::_Function_handler<", "std::thread::"].iter().any(|s| symbol.starts_with(s));
    let owner = match argument_start {
        Some(start) => is_wrapper.then(|| &before[start + 1..])?,
        None => before,
    };
    frames::is_user_native(Some(owner.trim()), None, None)
        .then(|| format!("lambda in {}", short_function_name(owner.trim())))
}

#[derive(Clone, Copy)]
enum SymbolTable {
    Full,
    Exported,
}

#[derive(Default)]
struct Symbols {
    /// Sorted by start.
    functions: Vec<FunctionSymbol>,
    names: Vec<u8>,
    /// Where among the names a launch stub spells out its kernel's.
    stubs: Vec<usize>,
}

struct FunctionSymbol {
    start: u64,
    size: u64,
    name: u32,
}

impl Symbols {
    fn read(path: &Path, table: SymbolTable) -> Option<Self> {
        debug_file::inspect(path, |file| {
            let object::File::Elf64(file) = file else { return None };
            let table = match table {
                SymbolTable::Full => file.elf_symbol_table(),
                SymbolTable::Exported => file.elf_dynamic_symbol_table(),
            };
            let endian = file.endian();
            let mut functions: Vec<_> = (table.iter())
                .filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(endian))
                .map(|symbol| FunctionSymbol {
                    start: symbol.st_value(endian),
                    size: symbol.st_size(endian),
                    name: symbol.st_name(endian),
                })
                .collect();
            functions.sort_unstable_by_key(|function| (function.start, function.size));
            let names = file.section_by_index(table.string_section()).ok()?.data().ok()?.to_vec();
            let stub = frames::LAUNCH_STUB;
            let stubs = memmem::find_iter(&names, stub).map(|at| at + stub.len()).collect();
            (!functions.is_empty()).then_some(Self { functions, names, stubs })
        })
    }

    /// The name and extent of the function that covers an address. The nearest one before it will
    /// not do: in a stripped library that is some other function.
    fn at(&self, address: u64) -> Option<(Cow<'_, str>, Range<u64>)> {
        let after = self.functions.partition_point(|function| function.start <= address);
        let function = self.functions[..after].last().filter(|f| address - f.start < f.size)?;
        let name = self.names.get(function.name as usize..)?;
        Some((
            String::from_utf8_lossy(&name[..memchr::memchr(0, name)?]),
            function.start..function.start.saturating_add(function.size),
        ))
    }

    fn has_stub_for(&self, symbol: &str) -> bool {
        let names_it = |&at: &usize| self.names[at..].starts_with(symbol.as_bytes());
        symbol.starts_with("_Z") && self.stubs.iter().any(names_it)
    }
}
