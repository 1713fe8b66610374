//! One look at every thread of a program, also those that have never called CUDA.

use std::path::PathBuf;

use super::interpreter::Interpreter;
use super::locks::{self, AwaitedLock};
use super::log::SampleLog;
use super::memory::{Pages, RemoteMemory};
use super::modules::ElfFiles;
use super::perf::Snapshot;
use super::procfs::{Blocked, ThreadFiles, ThreadStatus};
use super::registers::Registers;
use super::unwind::{NativeStacks, PlacedFrame, Unwinding};
use super::waits::Waker;
use crate::analysis::libraries::frames;
use crate::capture::cpython::Memory;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples::{Batch, chain, numbered};
use crate::capture::supervisor::maps::{self, Region};
use crate::capture::supervisor::processes;
use crate::capture::symbols::{self, Mapping, Symbolizer};
use crate::trace::{Awaiting, Builder, Frame, ThreadDump, ThreadState, Trace, file_name};

/// Keeps the files that it has read, so that a later look is quick.
#[derive(Default)]
pub struct Dumper {
    pub files: ElfFiles,
    symbolizer: Symbolizer,
    names: Builder,
}

pub struct DumpedThread {
    pub thread: ThreadDump,
    pub owner: ThreadOwner,
    /// `None` for a thread that runs, or cannot be looked into.
    pub waker: Option<Waker>,
    /// It waits for a lock, in a circle of threads that hold each other's.
    pub is_deadlocked: bool,
    /// It waits for a connection.
    pub listens: bool,
    /// The call of CUDA, NCCL or MPI that its stack shows.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub call: Option<OpenCall>,
}

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct OpenCall {
    /// The function that the program called, or else the library's file.
    pub name: String,
    /// The stack pointer and the return address of each frame outside it, innermost first.
    pub callers: Vec<(u64, u64)>,
}

/// Gets the registers and the stack of the running thread with this id.
pub type Glance<'a> = &'a dyn Fn(u32) -> Option<Snapshot>;

/// Whose code a thread runs.
#[derive(Clone, Copy, PartialEq)]
pub enum ThreadOwner {
    /// It is a process's first, or has a line of the user's, or runs Python.
    Program,
    /// The driver's and CUPTI's threads always poll, and wake others only for the GPU's work.
    Cuda,
    Library,
}

impl Dumper {
    /// For a traced program. Threads that run get no native frames.
    pub fn dump(&mut self, pid: u32, headers: &[ProcessHeader]) -> Vec<DumpedThread> {
        self.dump_with(pid, headers.iter().find_map(|header| interpreter(pid, header)), &|_| None)
    }

    pub fn dump_with(
        &mut self,
        pid: u32,
        mut python: Option<Interpreter>,
        glance: Glance,
    ) -> Vec<DumpedThread> {
        let (memory, mut log, mut stacks) =
            (RemoteMemory { pid }, SampleLog::new(PathBuf::new(), None), NativeStacks::new(pid));
        let look = |tid: u32| {
            let procfs = ThreadFiles::open(pid, tid).ok()?;
            let snapshot =
                (procfs.status().ok()? == ThreadStatus::Runnable).then(|| glance(tid)).flatten();
            let status =
                if snapshot.is_some() { ThreadStatus::Runnable } else { procfs.status().ok()? };
            let call = if let ThreadStatus::Blocked(call) = &status { Some(call) } else { None };
            let blocked =
                call.map(|call| Registers::of_blocked(call.instruction, call.stack_pointer));
            let registers = blocked.or(snapshot.as_ref().map(|snapshot| snapshot.registers));
            let state = python.as_ref().and_then(|python| {
                let by_stack = || python.thread_with_stack(registers?.stack);
                python.thread(tid.into()).or_else(by_stack).or(if tid == pid {
                    python.oldest_thread()
                } else {
                    None
                })
            });
            let scripted = python
                .as_mut()
                .zip(state)
                .and_then(|(python, state)| python.frames.stack(state, &mut log));
            let placed = registers.map_or_else(Vec::new, |registers| {
                let (pages, has_python) = (Pages::new(memory), scripted.unwrap_or(0) != 0);
                let read = &mut |address| {
                    snapshot
                        .as_ref()
                        .and_then(|it| it.word(address))
                        .or_else(|| pages.word(address))
                };
                let files = &mut self.files;
                stacks.walk(registers, &mut Unwinding { files, log: &mut log, read, has_python })
            });
            let native = log.native(&Vec::from_iter(placed.iter().map(|&(frame, _)| frame)));
            let frames = self.resolve(log.batch(), scripted.unwrap_or(0), native)?;
            let names = &self.names.trace;
            let waker = call.map(|call| Waker::of(pid, call));
            let (waits_for, waker) = match call.zip(waker) {
                // Its time limit only makes it ask again.
                Some((call, _))
                    if python
                        .as_ref()
                        .zip(call.futex)
                        .is_some_and(|(python, at)| python.is_gil(at)) =>
                {
                    (Awaiting::Gil, Some(Waker::Thread))
                }
                Some((call, waker)) => (awaiting(names, call, &waker, &frames), Some(waker)),
                None if status == ThreadStatus::Runnable => (Awaiting::Nothing, None),
                None => (Awaiting::Unknown, None),
            };
            // A Python package's native workers, such as OpenBLAS's, have no line of the user's.
            let is_installed = |frame: &Frame| {
                let module = frame.module.map(|module| &*names.texts[module]);
                python.is_some() && module.and_then(frames::inside_package).is_some()
            };
            let is_own = |frame: &&Frame| {
                frame.is_user && frame.is_python == has_python(&frames) && !is_installed(frame)
            };
            let thread = ThreadDump {
                pid,
                tid,
                name: processes::thread_name(pid, tid),
                waits_for,
                site: frames.iter().find(is_own).map(|frame| names.frame_site(frame)),
                frames: frames_worth_showing(&frames)
                    .map(|frame| names.frame_label(frame))
                    .collect(),
            };
            let in_cuda = |frame: &Frame| {
                let module = frame.module.map_or("", |module| file_name(&names.texts[module]));
                ["libcuda.", "libcupti"].iter().any(|start| module.starts_with(start))
            };
            let owner = if tid == pid || thread.site.is_some() || has_python(&frames) {
                ThreadOwner::Program
            } else if frames.iter().any(in_cuda) || thread.name.starts_with("cuda") {
                ThreadOwner::Cuda
            } else {
                ThreadOwner::Library
            };
            let awaits = match call {
                Some(&Blocked { futex: Some(futex), stack_pointer, .. })
                    if waits_for == Awaiting::Lock =>
                {
                    Some(AwaitedLock::new(
                        memory,
                        futex,
                        stack_pointer,
                        waits_in_python(names, &frames),
                    ))
                }
                _ => None,
            };
            let listens = calls(names, &frames, &["accept", "epoll_", "_forever"]);
            let call = open_call(names, &frames, &placed, log.batch());
            Some((
                DumpedThread { thread, owner, waker, is_deadlocked: false, listens, call },
                state,
                awaits,
            ))
        };
        let is_programs = |&tid: &u32| !processes::is_tracers_thread(pid, tid);
        let seen = Vec::from_iter(processes::threads(pid).filter(is_programs).filter_map(look));

        let has_waiters = seen.iter().any(|(_, _, awaits)| awaits.is_some());
        let threads = Vec::from_iter(seen.iter().map(|&(ref look, state, awaits)| {
            let held = match (&mut python, state) {
                (Some(python), Some(state)) if has_waiters => python.frames.held_objects(state),
                _ => Vec::new(),
            };
            locks::LockUser { tid: look.thread.tid, awaits, held }
        }));
        let header = python.map_or(0, |python| python.frames.python.layout.header as u64);
        let judged = seen.into_iter().zip(locks::deadlocked(&threads, memory, header));
        judged.map(|((look, ..), is_deadlocked)| DumpedThread { is_deadlocked, ..look }).collect()
    }

    /// Innermost first, so the native frames lead. `None` for the tracer's own threads.
    fn resolve(&mut self, batch: &Batch, python: u32, native: u32) -> Option<Vec<Frame>> {
        let python = symbols::python_frames(batch, python);
        let mappings = Vec::from_iter(batch.modules.iter().map(Mapping::from));
        let native = Vec::from_iter(chain(&batch.native, native, |frame| frame.caller));
        let mut owners = native.iter().filter_map(|frame| numbered(&mappings, frame.module));
        if python.is_empty() && owners.any(symbols::is_the_profilers) {
            return None;
        }
        let returns = Vec::from_iter(native.iter().map(|frame| frame.address));
        let intern = &mut |text: &str| self.names.text(text);
        let mut frames = self.symbolizer.stack(&mappings, &returns, &python, intern).frames;
        frames.rotate_left(python.len());
        frames.iter_mut().for_each(|frame| frame.offset = None);
        frames.dedup();
        // A forked worker's outer frames are its parent's.
        let forks = |frame: &Frame| is_in(&self.names.trace, frame, &["/popen_fork.py"]);
        let inherited = frames.windows(2).position(|pair| {
            forks(&pair[1]) && is_in(&self.names.trace, &pair[0], &["/process.py"])
        });
        frames.truncate(inherited.map_or(usize::MAX, |at| at + 1));
        Some(frames)
    }
}

/// A child that runs the same Python has it at another address, unless it was forked.
pub(super) fn interpreter(pid: u32, traced: &ProcessHeader) -> Option<Interpreter> {
    let (mut addresses, [theirs, own]) = (traced.python()?, [traced.pid(), pid].map(maps::read));
    let [_, _, code_type, ..] = addresses;
    let mut files = theirs.iter().filter(|region| region.path.is_absolute());
    let file = &files.rfind(|region| region.addresses.start <= code_type)?.path;
    let base = |regions: &[Region]| {
        Some(regions.iter().find(|region| region.path == *file)?.addresses.start)
    };
    let shift = base(&own)?.wrapping_sub(base(&theirs)?);
    addresses[1..].iter_mut().for_each(|address| *address = address.wrapping_add(shift));
    Interpreter::find_running(RemoteMemory { pid }, addresses)
}

/// Only the libraries in which a thread waits for a GPU or for another rank count.
fn open_call(
    names: &Trace,
    frames: &[Frame],
    placed: &[PlacedFrame],
    batch: &Batch,
) -> Option<OpenCall> {
    const LIBRARIES: [&str; 4] = ["libcuda.", "libcudart", "libnccl", "libmpi"];
    let library = |(frame, _): &PlacedFrame| {
        let path = String::from_utf8_lossy(&numbered(&batch.modules, frame.module)?.path);
        let name = file_name(&path);
        LIBRARIES.iter().any(|start| name.starts_with(start)).then(|| name.to_owned())
    };
    let outermost = placed.iter().rposition(|frame| library(frame).is_some())?;
    let functions = frames.iter().filter(|frame| !frame.is_python && !frame.is_user);
    let mut functions = functions.filter_map(|frame| Some(&*names.texts[frame.function?]));
    let entry = functions.rfind(|name| frames::is_entry_point(name) || name.contains("MPI_"));
    Some(OpenCall {
        name: entry.map(String::from).or_else(|| library(&placed[outermost]))?,
        callers: Vec::from_iter(placed[outermost + 1..].iter().map(|(it, at)| (*at, it.address))),
    })
}

fn has_python(frames: &[Frame]) -> bool {
    frames.last().is_some_and(|frame| frame.is_python)
}

/// Of a library's many frames, the innermost say what it waits for.
fn frames_worth_showing(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    const INNERMOST: usize = 4;
    let first_python = frames.iter().position(|frame| frame.is_python).unwrap_or(0);
    let is_kept = move |(at, frame): &(usize, &Frame)| {
        let is_inner = *at < INNERMOST || (first_python..first_python + INNERMOST).contains(at);
        let is_called = frames.get(at + 1).is_some_and(|caller| caller.is_user);
        frame.is_user || (is_inner || is_called) && (frame.function.is_some() || *at == 0)
    };
    frames.iter().enumerate().filter(is_kept).map(|(_, frame)| frame)
}

fn is_in(names: &Trace, frame: &Frame, paths: &[&str]) -> bool {
    frame.file.is_some_and(|file| paths.iter().any(|part| names.texts[file].contains(part)))
}

fn calls(names: &Trace, frames: &[Frame], words: &[&str]) -> bool {
    let mut functions =
        frames.iter().filter(|frame| !frame.is_user).filter_map(|frame| frame.function);
    functions.any(|name| words.iter().any(|word| names.texts[name].contains(word)))
}

/// The wait is the interpreter's own, and no extension's.
fn waits_in_python(names: &Trace, frames: &[Frame]) -> bool {
    let is_pythons = |frame: &Frame| {
        let module = frame.module.map_or("", |module| &*names.texts[module]);
        ["libc.", "libc-", "libpthread", "python", "libpython"]
            .iter()
            .any(|start| file_name(module).starts_with(start))
            || frames::is_tracer_module(module)
    };
    has_python(frames) && frames.iter().take_while(|frame| !frame.is_python).all(is_pythons)
}

fn awaiting(names: &Trace, call: &Blocked, waker: &Waker, frames: &[Frame]) -> Awaiting {
    /// The frames further out only started the wait.
    const LIBRARY_FRAMES: usize = 3;
    const BETWEEN_PROCESSES: [&str; 2] = ["/multiprocessing/", "/subprocess.py"];
    const BETWEEN_THREADS: [&str; 3] = ["/threading.py", "/queue.py", "/concurrent/futures/"];
    let (native, python) =
        frames.split_at(frames.iter().take_while(|frame| !frame.is_python).count());
    // A worker's own code runs under the frames that started its process.
    let mut inner = python.iter().take_while(|frame| !frame.is_user).take(LIBRARY_FRAMES);
    let takes_lock = match waits_in_python(names, frames) {
        true => {
            !is_in(names, &python[0], &BETWEEN_THREADS) && !calls(names, native, &["SimpleQueue"])
        }
        false => calls(names, native, &["mutex_lock", "pthread_rwlock_", "lll_lock_wait"]),
    };
    match waker {
        Waker::Clock => Awaiting::Time,
        Waker::Relative => Awaiting::Process,
        _ if inner.any(|frame| is_in(names, frame, &BETWEEN_PROCESSES)) => Awaiting::Process,
        _ if call.state == ThreadState::Io => Awaiting::Io,
        Waker::Deadline => Awaiting::Time,
        Waker::Thread if takes_lock => Awaiting::Lock,
        Waker::Thread => Awaiting::Thread,
        Waker::Pipes(_) | Waker::Terminal | Waker::Outside => Awaiting::Outside,
    }
}
