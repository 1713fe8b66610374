//! Reads the arguments of copies that have attributes, alone or in a batch.

use cupti_sys::{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, CUmemcpyAttributes};

use crate::call::{Call, Transfer, list};
use crate::functions::Kind;

pub struct BatchedCopy {
    pub transfer: Transfer,
    /// The host's memory is used when the stream comes to the copy. Otherwise it is a source that
    /// is ready at the call, and may be gone after it.
    pub is_in_order: bool,
}

/// Those between the host and a device.
pub fn parts(call: &Call) -> Vec<BatchedCopy> {
    let part = |to, from, bytes, attributes: Option<&CUmemcpyAttributes>| {
        let transfer = call.part(to, from, bytes)?;
        let is_in_order =
            !transfer.is_upload || attributes?.srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
        Some(BatchedCopy { transfer, is_in_order })
    };
    // SAFETY: the driver is about to read the same lists.
    unsafe {
        if call.kind() == Kind::CopyWithAttributes {
            let [to, from, bytes, attributes, ..] = call.arguments;
            return Vec::from_iter(part(to, from, bytes, list(attributes, 1).first()));
        }
        let [to, from, sizes, count, attributes, firsts, groups, ..] = call.arguments;
        // Each set of attributes holds from its first copy to the next set's.
        let (attributes, firsts) = (list(attributes, groups), list::<usize>(firsts, groups));
        let of = |at| attributes.get(firsts.partition_point(|&first| first <= at).checked_sub(1)?);
        let copies = list(to, count).iter().zip(list(from, count)).zip(list(sizes, count));
        let copies = copies.enumerate();
        copies.filter_map(|(at, ((&to, &from), &bytes))| part(to, from, bytes, of(at))).collect()
    }
}
