//! What a call does that could have been calls of their own.

use cupti_sys::*;

use super::Parameters;
use crate::format::Arguments;

/// A longer list is a mistake that the driver will refuse.
const MOST: u32 = 256;

/// The lists are the program's, and last while its call does.
#[derive(Clone, Copy, Default)]
pub enum Parts {
    #[default]
    None,
    /// Waits for values in memory, and writes.
    Batch(*const CUstreamBatchMemOpParams, u32),
    /// A launch's attributes, of which some record an event.
    Attributes(*const CUlaunchAttribute, u32),
}

impl Parts {
    #[inline]
    pub fn of_launch(config: &CUlaunchConfig) -> Self {
        // SAFETY: the driver is about to read the same attributes.
        let attributes = unsafe { list(config.attrs, config.numAttrs) };
        match attributes.iter().any(|attribute| recorded(attribute).is_some()) {
            true => Self::Attributes(config.attrs, config.numAttrs),
            false => Self::None,
        }
    }

    /// Each with the name of the function or attribute.
    pub fn calls(self) -> Vec<(&'static str, Arguments)> {
        let record = |attribute| {
            let (name, event) = recorded(attribute)?;
            Some((name, Arguments { event: Some(event as u64), ..Arguments::default() }))
        };
        // SAFETY: the driver is about to read the same lists.
        unsafe {
            match self {
                Self::None => Vec::new(),
                Self::Batch(first, count) => {
                    list(first, count).iter().filter_map(batched).collect()
                }
                Self::Attributes(first, count) => {
                    list(first, count).iter().filter_map(record).collect()
                }
            }
        }
    }
}

/// # Safety
/// `first` is null or points to `count` items.
#[inline]
unsafe fn list<'a, T>(first: *const T, count: u32) -> &'a [T] {
    if first.is_null() || count > MOST {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count as usize) }
}

#[inline]
fn recorded(attribute: &CUlaunchAttribute) -> Option<(&'static str, CUevent)> {
    let name = match attribute.id {
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT => "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT",
        CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT => {
            "CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT"
        }
        _ => return None,
    };
    // SAFETY: both values start with their event.
    let event = unsafe { attribute.value.programmaticEvent.event };
    (!event.is_null()).then_some((name, event))
}

/// One operation of a batch, as the call that would do it alone.
fn batched(operation: &CUstreamBatchMemOpParams) -> Option<(&'static str, Arguments)> {
    let mut out = Parameters::default();
    // SAFETY: every form starts with its kind, and waits and writes have the same layout.
    let (kind, op) = unsafe { (operation.operation, &operation.waitValue) };
    // SAFETY: both forms of the value are plain numbers.
    let wide = unsafe { op.__bindgen_anon_1.value64 };
    let (name, bytes, value) = match kind {
        CU_STREAM_MEM_OP_WAIT_VALUE_32 => ("cuStreamWaitValue32", 4, u64::from(wide as u32)),
        CU_STREAM_MEM_OP_WAIT_VALUE_64 => ("cuStreamWaitValue64", 8, wide),
        CU_STREAM_MEM_OP_WRITE_VALUE_32 => ("cuStreamWriteValue32", 4, u64::from(wide as u32)),
        CU_STREAM_MEM_OP_WRITE_VALUE_64 => ("cuStreamWriteValue64", 8, wide),
        _ => return None,
    };
    out.at(op.address).bytes(bytes).value(value).flags(op.flags);
    Some((name, out.arguments))
}
