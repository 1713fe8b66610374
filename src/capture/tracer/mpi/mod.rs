//! MPI's blocking calls, which come here when the library is preloaded. Each goes on to the next
//! definition of its own name, so a tool of the user's still sees it.

mod library;
mod narrow;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use self::library::Library;
use crate::format::{self, header, slot};
use crate::spool::OpenRecord;
use crate::{exchanges, sys, thread, tracer};

/// Where a function has the arguments that are read.
#[derive(Clone, Copy)]
struct Signature {
    communicator: Option<usize>,
    /// A count that all ranks must agree on. Its datatype follows it.
    count: Option<usize>,
    /// Or the root.
    peer: Option<usize>,
    role: MpiRole,
}

#[derive(Clone, Copy, PartialEq)]
enum MpiRole {
    Moves,
    Reduces,
    /// Tags and wildcards decide who meets whom, so these are not numbered.
    Waits,
    FreesCommunicator,
}

const fn signature(role: MpiRole, [communicator, count, peer]: [isize; 3]) -> Signature {
    const fn index(at: isize) -> Option<usize> {
        if at < 0 { None } else { Some(at as usize) }
    }
    Signature { communicator: index(communicator), count: index(count), peer: index(peer), role }
}

/// The ways in which one function takes its arguments.
#[derive(Clone, Copy, PartialEq)]
enum Binding {
    C,
    /// MPI 4's form with counts of 64 bits, which mpi4py calls wherever it exists.
    LargeCounts,
    Fortran,
}

thread_local! {
    /// MPICH's Fortran functions call its C ones.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Defines `$name`. Integers, pointers and handles all travel in one word each. `$otherwise` is
/// given them if there is no other definition.
macro_rules! wrapper {
    ($name:ident, $shown:ident, $signature:expr, $binding:ident, ($($argument:ident)*), $otherwise:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> c_int {
            type Real = unsafe extern "C" fn($($argument: usize),*) -> c_int;
            static NEXT: OnceLock<Option<Real>> = OnceLock::new();
            let find = || {
                let next = library::next(stringify!($name), $name as *const () as usize);
                // SAFETY: it is another definition of this very function.
                next.map(|address| unsafe { std::mem::transmute::<usize, Real>(address) })
            };
            let arguments = [$($argument),*];
            let Some(next) = NEXT.get_or_init(|| crate::guarded(find)) else {
                return $otherwise(arguments);
            };
            // SAFETY: these are the arguments that the program gave.
            unsafe {
                around(stringify!($shown), $signature, Binding::$binding, &arguments, || next($($argument),*))
            }
        }
    };
}

macro_rules! large_form {
    ($c:ident ($($argument:ident)*) $signature:expr, $large:ident $counts:tt $arrays:tt) => {
        wrapper!($large, $c, $signature, LargeCounts, ($($argument)*), |arguments| {
            let wide = narrow::Wide { counts: &$counts, arrays: &$arrays };
            let group = ($signature.communicator, stringify!($c) == "MPI_Reduce_scatter");
            // SAFETY: the program's arguments, with their counts as the plain function takes them.
            let plain = |[$($argument),*]: [usize; [$(stringify!($argument)),*].len()]| unsafe { $c($($argument),*) };
            // SAFETY: these are the arguments that the program gave.
            unsafe { narrow::call(arguments, wide, group, plain) }.unwrap_or(FAILED)
        });
    };
}

macro_rules! functions {
    ($($c:ident $f77:ident $f08:ident $arguments:tt $role:ident $positions:tt $(+ $large:ident $counts:tt $arrays:tt)?)*) => {$(
        functions!(@plain $c $f77 $f08 $arguments signature(MpiRole::$role, $positions));
        $(large_form!($c $arguments signature(MpiRole::$role, $positions), $large $counts $arrays);)?
    )*};
    (@plain $c:ident $f77:ident $f08:ident ($($argument:ident)*) $signature:expr) => {
        wrapper!($c, $c, $signature, C, ($($argument)*), |_| FAILED);
        wrapper!($f77, $c, $signature, Fortran, ($($argument)* error), |_| FAILED);
        wrapper!($f08, $c, $signature, Fortran, ($($argument)* error), |_| FAILED);
    };
}

/// `MPI_ERR_OTHER` in Open MPI and in the standard ABI.
const FAILED: c_int = 16;

// After the arguments come the places of the communicator, the count and the peer. The large form
// has the places of its wide counts, and of its arrays of them.
functions! {
    MPI_Allreduce mpi_allreduce_ mpi_allreduce_f08_
        (a b c d e f) Reduces [5, 2, -1] + MPI_Allreduce_c [2] []
    MPI_Reduce mpi_reduce_ mpi_reduce_f08_
        (a b c d e f g) Reduces [6, 2, 5] + MPI_Reduce_c [2] []
    MPI_Reduce_scatter_block mpi_reduce_scatter_block_ mpi_reduce_scatter_block_f08_
        (a b c d e f) Reduces [5, 2, -1] + MPI_Reduce_scatter_block_c [2] []
    MPI_Reduce_scatter mpi_reduce_scatter_ mpi_reduce_scatter_f08_
        (a b c d e f) Moves [5, -1, -1] + MPI_Reduce_scatter_c [] [2]
    MPI_Scan mpi_scan_ mpi_scan_f08_
        (a b c d e f) Reduces [5, 2, -1] + MPI_Scan_c [2] []
    MPI_Exscan mpi_exscan_ mpi_exscan_f08_
        (a b c d e f) Reduces [5, 2, -1] + MPI_Exscan_c [2] []
    MPI_Barrier mpi_barrier_ mpi_barrier_f08_ (a) Moves [0, -1, -1]
    MPI_Bcast mpi_bcast_ mpi_bcast_f08_
        (a b c d e) Moves [4, 1, 3] + MPI_Bcast_c [1] []
    MPI_Allgather mpi_allgather_ mpi_allgather_f08_
        (a b c d e f g) Moves [6, 4, -1] + MPI_Allgather_c [1, 4] []
    MPI_Allgatherv mpi_allgatherv_ mpi_allgatherv_f08_
        (a b c d e f g h) Moves [7, -1, -1] + MPI_Allgatherv_c [1] [4, 5]
    MPI_Alltoall mpi_alltoall_ mpi_alltoall_f08_
        (a b c d e f g) Moves [6, 4, -1] + MPI_Alltoall_c [1, 4] []
    MPI_Alltoallv mpi_alltoallv_ mpi_alltoallv_f08_
        (a b c d e f g h i) Moves [8, -1, -1] + MPI_Alltoallv_c [] [1, 2, 5, 6]
    MPI_Alltoallw mpi_alltoallw_ mpi_alltoallw_f08_
        (a b c d e f g h i) Moves [8, -1, -1] + MPI_Alltoallw_c [] [1, 2, 5, 6]
    MPI_Gather mpi_gather_ mpi_gather_f08_
        (a b c d e f g h) Moves [7, -1, 6] + MPI_Gather_c [1, 4] []
    MPI_Gatherv mpi_gatherv_ mpi_gatherv_f08_
        (a b c d e f g h i) Moves [8, -1, 7] + MPI_Gatherv_c [1] [4, 5]
    MPI_Scatter mpi_scatter_ mpi_scatter_f08_
        (a b c d e f g h) Moves [7, -1, 6] + MPI_Scatter_c [1, 4] []
    MPI_Scatterv mpi_scatterv_ mpi_scatterv_f08_
        (a b c d e f g h i) Moves [8, -1, 7] + MPI_Scatterv_c [5] [1, 2]
    MPI_Send mpi_send_ mpi_send_f08_
        (a b c d e f) Waits [5, 1, 3] + MPI_Send_c [1] []
    MPI_Ssend mpi_ssend_ mpi_ssend_f08_
        (a b c d e f) Waits [5, 1, 3] + MPI_Ssend_c [1] []
    MPI_Rsend mpi_rsend_ mpi_rsend_f08_
        (a b c d e f) Waits [5, 1, 3] + MPI_Rsend_c [1] []
    MPI_Recv mpi_recv_ mpi_recv_f08_
        (a b c d e f g) Waits [5, -1, 3] + MPI_Recv_c [1] []
    MPI_Mrecv mpi_mrecv_ mpi_mrecv_f08_
        (a b c d e) Waits [-1, -1, -1] + MPI_Mrecv_c [1] []
    MPI_Sendrecv mpi_sendrecv_ mpi_sendrecv_f08_
        (a b c d e f g h i j k l) Waits [10, 1, 8] + MPI_Sendrecv_c [1, 6] []
    MPI_Sendrecv_replace mpi_sendrecv_replace_ mpi_sendrecv_replace_f08_
        (a b c d e f g h i) Waits [7, 1, 5] + MPI_Sendrecv_replace_c [1] []
    MPI_Probe mpi_probe_ mpi_probe_f08_ (a b c d) Waits [2, -1, 0]
    MPI_Mprobe mpi_mprobe_ mpi_mprobe_f08_ (a b c d e) Waits [2, -1, 0]
    MPI_Wait mpi_wait_ mpi_wait_f08_ (a b) Waits [-1, -1, -1]
    MPI_Waitall mpi_waitall_ mpi_waitall_f08_ (a b c) Waits [-1, -1, -1]
    MPI_Waitany mpi_waitany_ mpi_waitany_f08_ (a b c d) Waits [-1, -1, -1]
    MPI_Waitsome mpi_waitsome_ mpi_waitsome_f08_ (a b c d e) Waits [-1, -1, -1]
    MPI_Comm_free mpi_comm_free_ mpi_comm_free_f08_ (a) FreesCommunicator [-1, -1, -1]
    MPI_Comm_disconnect mpi_comm_disconnect_ mpi_comm_disconnect_f08_
        (a) FreesCommunicator [-1, -1, -1]
}

/// # Safety
/// The arguments are those of a call to `function`.
unsafe fn around(
    function: &str,
    signature: Signature,
    binding: Binding,
    arguments: &[usize],
    call: impl FnOnce() -> c_int,
) -> c_int {
    if IS_INSIDE.replace(true) {
        return call();
    }
    // SAFETY: the caller's promise.
    let begin = || unsafe { begin(function, signature, binding, arguments) };
    let record = sys::keeping_errno(|| crate::guarded(begin));
    let status = call();
    IS_INSIDE.set(false);
    if let Some((record, tracer)) = record.zip(tracer::current()) {
        let end = |thread: &mut thread::Thread| {
            let now = thread.log.now();
            if let Some(record) = record {
                record.set_end(now);
            }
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
    signature: Signature,
    binding: Binding,
    arguments: &[usize],
) -> Option<Option<OpenRecord>> {
    let tracer = tracer::obtain()?;
    let Some(library) = Library::get() else {
        tracer.spool.set(header::HAS_UNKNOWN_MPI, 1);
        return None;
    };
    if signature.role == MpiRole::FreesCommunicator {
        library.forget_communicators();
        return None;
    }
    if tracer.spool.get(header::MPI_RANK) == 0 {
        let (size, rank) = library.size_and_rank()?;
        tracer.spool.set(header::MPI_RANK, format::size_and_rank(size, rank));
    }
    let is_fortran = binding == Binding::Fortran;
    let int = |at: usize| match is_fortran {
        // SAFETY: Fortran passes integers and handles by address.
        true => unsafe { *(arguments[at] as *const c_int) },
        false => arguments[at] as c_int,
    };
    let handle = |at: usize, convert: Option<library::FromFortran>| match is_fortran {
        true => convert.map_or(int(at) as usize, |convert| convert(int(at))),
        false => arguments[at],
    };
    let communicator = signature
        .communicator
        .and_then(|at| library.communicator(handle(at, library.fortran_communicator)));
    let count = |at: usize| match binding {
        Binding::LargeCounts => arguments[at] as i64,
        _ => int(at).into(),
    };
    let data = signature.count.map(|at| (count(at), handle(at + 1, library.fortran_datatype)));
    let data = data.filter(|&(count, _)| count > 0);
    let datatype = match data {
        Some((_, datatype)) if signature.role == MpiRole::Reduces => {
            Some(library.name_of(datatype))
        }
        _ => None,
    };
    let peer = signature.peer.and_then(|at| u32::try_from(int(at)).ok());
    let mut call = format::Exchange {
        function: function.as_bytes(),
        bytes: data
            .and_then(|(count, datatype)| library.size_of(datatype)?.checked_mul(count as u64)),
        datatype: datatype.as_deref().unwrap_or_default(),
        ..Default::default()
    };
    // Communicators are told apart by their members alone, and only one thread keeps one order.
    let is_main = sys::thread_id() == std::process::id();
    match communicator {
        Some(group) if signature.role == MpiRole::Waits => {
            call.peer = peer.and_then(|peer| group.members.get(peer as usize).copied());
        }
        Some(group) if is_main => {
            (call.communicator, call.member) = (Some(group.id), Some(group.member));
            (call.size, call.peer) = (Some(group.members.len() as u32), peer);
        }
        _ => {}
    }
    thread::with(tracer, |thread| {
        let record = exchanges::begin(thread, call, None);
        // Another thread may well listen for ever.
        thread.log.mark(slot::IN_MPI, if is_main { thread.log.now() } else { 0 });
        record
    })
}
