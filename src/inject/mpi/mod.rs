//! MPI's blocking calls, which come here when the library is preloaded. Each goes on to the next
//! definition of its own name, so a tool of the user's still sees it.

mod library;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use self::library::Library;
use crate::format::{self, slot};
use crate::spool::Place;
use crate::{exchanges, sys, thread, tracer};

/// Where a function has the arguments that are read.
#[derive(Clone, Copy)]
struct Shape {
    communicator: Option<usize>,
    /// A count that all ranks must agree on. Its datatype follows it.
    count: Option<usize>,
    /// Or the root.
    peer: Option<usize>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Moves,
    Reduces,
    /// Tags and wildcards decide who meets whom, so these are not numbered.
    Waits,
    FreesCommunicator,
}

const fn shape(role: Role, [communicator, count, peer]: [isize; 3]) -> Shape {
    const fn index(at: isize) -> Option<usize> {
        if at < 0 { None } else { Some(at as usize) }
    }
    Shape { communicator: index(communicator), count: index(count), peer: index(peer), role }
}

thread_local! {
    /// MPICH's Fortran functions call its C ones.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Integers, pointers and handles all travel in one word each.
macro_rules! wrapper {
    ($name:ident, $shown:ident, $shape:expr, $is_fortran:expr, $($argument:ident)*) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> c_int {
            type Real = unsafe extern "C" fn($($argument: usize),*) -> c_int;
            static NEXT: OnceLock<Option<Real>> = OnceLock::new();
            let find = || {
                let next = library::next(stringify!($name), $name as *const () as usize);
                // SAFETY: it is another definition of this very function.
                next.map(|address| unsafe { std::mem::transmute::<usize, Real>(address) })
            };
            let Some(next) = NEXT.get_or_init(|| crate::guarded(find)) else { return NO_LIBRARY };
            // SAFETY: these are the arguments that the program gave.
            unsafe {
                around(stringify!($shown), $shape, $is_fortran, &[$($argument),*], || next($($argument),*))
            }
        }
    };
}

macro_rules! functions {
    ($($c:ident $fortran:ident ($($argument:ident)*) $role:ident $places:tt)*) => {$(
        wrapper!($c, $c, shape(Role::$role, $places), false, $($argument)*);
        wrapper!($fortran, $c, shape(Role::$role, $places), true, $($argument)* error);
    )*};
}

/// `MPI_ERR_OTHER` in Open MPI.
const NO_LIBRARY: c_int = 16;

// The places of the communicator, the count and the peer.
functions! {
    MPI_Allreduce mpi_allreduce_ (a b c d e f) Reduces [5, 2, -1]
    MPI_Reduce mpi_reduce_ (a b c d e f g) Reduces [6, 2, 5]
    MPI_Reduce_scatter_block mpi_reduce_scatter_block_ (a b c d e f) Reduces [5, 2, -1]
    MPI_Reduce_scatter mpi_reduce_scatter_ (a b c d e f) Moves [5, -1, -1]
    MPI_Scan mpi_scan_ (a b c d e f) Reduces [5, 2, -1]
    MPI_Exscan mpi_exscan_ (a b c d e f) Reduces [5, 2, -1]
    MPI_Barrier mpi_barrier_ (a) Moves [0, -1, -1]
    MPI_Bcast mpi_bcast_ (a b c d e) Moves [4, 1, 3]
    MPI_Allgather mpi_allgather_ (a b c d e f g) Moves [6, 4, -1]
    MPI_Allgatherv mpi_allgatherv_ (a b c d e f g h) Moves [7, -1, -1]
    MPI_Alltoall mpi_alltoall_ (a b c d e f g) Moves [6, 4, -1]
    MPI_Alltoallv mpi_alltoallv_ (a b c d e f g h i) Moves [8, -1, -1]
    MPI_Alltoallw mpi_alltoallw_ (a b c d e f g h i) Moves [8, -1, -1]
    MPI_Gather mpi_gather_ (a b c d e f g h) Moves [7, -1, 6]
    MPI_Gatherv mpi_gatherv_ (a b c d e f g h i) Moves [8, -1, 7]
    MPI_Scatter mpi_scatter_ (a b c d e f g h) Moves [7, -1, 6]
    MPI_Scatterv mpi_scatterv_ (a b c d e f g h i) Moves [8, -1, 7]
    MPI_Send mpi_send_ (a b c d e f) Waits [5, 1, 3]
    MPI_Ssend mpi_ssend_ (a b c d e f) Waits [5, 1, 3]
    MPI_Recv mpi_recv_ (a b c d e f g) Waits [5, -1, 3]
    MPI_Sendrecv mpi_sendrecv_ (a b c d e f g h i j k l) Waits [10, 1, 8]
    MPI_Probe mpi_probe_ (a b c d) Waits [2, -1, 0]
    MPI_Wait mpi_wait_ (a b) Waits [-1, -1, -1]
    MPI_Waitall mpi_waitall_ (a b c) Waits [-1, -1, -1]
    MPI_Waitany mpi_waitany_ (a b c d) Waits [-1, -1, -1]
    MPI_Waitsome mpi_waitsome_ (a b c d e) Waits [-1, -1, -1]
    MPI_Comm_free mpi_comm_free_ (a) FreesCommunicator [-1, -1, -1]
    MPI_Comm_disconnect mpi_comm_disconnect_ (a) FreesCommunicator [-1, -1, -1]
}

/// # Safety
/// The arguments are those of a call to `function`.
unsafe fn around(
    function: &str,
    shape: Shape,
    is_fortran: bool,
    arguments: &[usize],
    call: impl FnOnce() -> c_int,
) -> c_int {
    if IS_INSIDE.replace(true) {
        return call();
    }
    // SAFETY: the caller's promise.
    let begin = || unsafe { begin(function, shape, is_fortran, arguments) };
    let place = sys::keeping_errno(|| crate::guarded(begin));
    let status = call();
    IS_INSIDE.set(false);
    if let Some((place, tracer)) = place.zip(tracer::current()) {
        let end = |thread: &mut thread::Thread| {
            let now = thread.log.now();
            place.inspect(|place| place.set_end(now));
            thread.log.mark(slot::IN_MPI, 0);
            tracer.spool.note_progress(now);
        };
        crate::guarded(|| thread::with(tracer, end));
    }
    status
}

/// # Safety
/// As for `around`.
unsafe fn begin(
    function: &str,
    shape: Shape,
    is_fortran: bool,
    arguments: &[usize],
) -> Option<Option<Place>> {
    let library = Library::get()?;
    if shape.role == Role::FreesCommunicator {
        library.forget_communicators();
        return None;
    }
    let int = |at: usize| match is_fortran {
        // SAFETY: Fortran passes integers and handles by address.
        true => unsafe { *(arguments[at] as *const c_int) },
        false => arguments[at] as c_int,
    };
    let handle = |at: usize, convert: Option<library::FromFortran>| match is_fortran {
        true => convert.map_or(int(at) as usize, |convert| convert(int(at))),
        false => arguments[at],
    };
    let communicator = shape
        .communicator
        .and_then(|at| library.communicator(handle(at, library.fortran_communicator)));
    let data = shape.count.map(|at| (int(at), handle(at + 1, library.fortran_datatype)));
    let data = data.filter(|&(count, _)| count > 0);
    let datatype = data.filter(|_| shape.role == Role::Reduces).map(|it| library.name_of(it.1));
    let peer = shape.peer.and_then(|at| u32::try_from(int(at)).ok());
    let mut call = format::Exchange {
        function: function.as_bytes(),
        bytes: data.and_then(|(count, datatype)| Some(count as u64 * library.size_of(datatype)?)),
        datatype: datatype.as_deref().unwrap_or_default(),
        ..Default::default()
    };
    // Communicators are told apart by their members alone, and only one thread keeps one order.
    let is_main = sys::thread_id() == std::process::id();
    match communicator {
        Some(it) if shape.role == Role::Waits => {
            call.peer = peer.and_then(|peer| it.members.get(peer as usize).copied());
        }
        Some(it) if is_main => {
            (call.communicator, call.member) = (Some(it.id), Some(it.member));
            (call.size, call.peer) = (Some(it.members.len() as u32), peer);
        }
        _ => {}
    }
    thread::with(tracer::obtain()?, |thread| {
        let place = exchanges::begin(thread, call, None);
        // Another thread may well listen for ever.
        thread.log.mark(slot::IN_MPI, if is_main { thread.log.now() } else { 0 });
        place
    })
}
