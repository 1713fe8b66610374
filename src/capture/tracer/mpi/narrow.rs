//! Makes a call with large counts through the plain function, for an MPI that has only that.
//!
//! mpi4py asks the loader whether `MPI_Allreduce_c` exists, and narrows the counts itself if not.
//! Under the tracer it always exists, so the tracer must do the same.

use std::ffi::c_int;

use super::library;

/// Where a function has arguments that are 64 bits wide in its large form.
#[derive(Clone, Copy)]
pub struct Wide {
    pub counts: &'static [usize],
    /// Null, or with a count or a displacement for each member.
    pub arrays: &'static [usize],
}

/// Gives `None` if a number is too large. `is_local` is for arrays that go by the process's own
/// group, even in an intercommunicator.
///
/// # Safety
/// The arguments are those of a call whose wide ones are as `wide` says.
pub unsafe fn call<const N: usize>(
    mut arguments: [usize; N],
    wide: Wide,
    (communicator, is_local): (Option<usize>, bool),
    plain: impl FnOnce([usize; N]) -> c_int,
) -> Option<c_int> {
    let narrow = |number: i64| c_int::try_from(number).ok();
    wide.counts.iter().try_for_each(|&at| narrow(arguments[at] as i64).map(drop))?;
    let mut arrays = Vec::new();
    if !wide.arrays.is_empty() {
        let length = library::partners(arguments[communicator?], is_local)?;
        for &at in wide.arrays {
            if arguments[at] != 0 {
                // SAFETY: the caller's promise.
                let given =
                    unsafe { std::slice::from_raw_parts(arguments[at] as *const i64, length) };
                let array: Vec<_> = given.iter().copied().map(narrow).collect::<Option<_>>()?;
                arguments[at] = array.as_ptr() as usize;
                arrays.push(array);
            }
        }
    }
    Some(plain(arguments))
}
