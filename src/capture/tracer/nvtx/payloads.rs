//! NVTX's payload extension, whose pushes and pops share one stack with the plain ones. NCCL ends
//! some of its ranges through it. Of a payload only the message and NCCL's fields are read.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;

use cupti_sys::*;

use super::{
    Attributes, Domain, Message, end_in, mark_in, nccl, pop_with, push_in, start_in, with_thread,
};
use crate::sys::{self, FastMap, lock};
use crate::thread::Thread;
use crate::tracer::{self, TABLE_LIMIT};

/// Ids below this one are the program's to choose.
const FIRST_DYNAMIC_ID: u64 = 1 << 32;
/// The `payloadType` of attributes that point to payloads, and hold their number in `reserved0`.
const EXTENDED_PAYLOAD: i32 = 0xDFBD_0009_u32.cast_signed();
/// NCCL's. It differs from the current one in its entries' flags and types, which mark a message.
const EARLIER_VERSION: u32 = 0x0103;

#[derive(Default)]
pub struct Schemas(Mutex<FastMap<(usize, u64), Schema>>);

#[derive(Clone, Copy)]
struct Schema {
    message: Option<Field>,
    nccl: nccl::Fields,
}

/// Where a payload has its message.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    /// The most bytes of a text that lies in the payload; `None` for a pointer to a text.
    inline: Option<usize>,
}

/// A name that was read from payloads.
struct Name(*const [u8]);

impl Message for &Name {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the text lasts while the program's call does.
        unsafe { &*self.0 }.into()
    }
}

impl Field {
    fn of(entries: &[nvtxPayloadSchemaEntry_t]) -> Option<Self> {
        let has = |entry: &nvtxPayloadSchemaEntry_t, flag: u32| entry.flags & u64::from(flag) != 0;
        let is_message = |entry| has(entry, NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE);
        let (index, entry) = entries.iter().enumerate().rfind(|(_, entry)| is_message(entry))?;
        // After the first entry, zero leaves the offset to the sizes of all types before it.
        let offset = Some(entry.offset as usize).filter(|&offset| offset != 0 || index == 0)?;
        let array = entry.flags as u32 & 0xf0;
        let inline = match (u32::try_from(entry.type_).ok()?, array) {
            (NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE, 0) => None,
            (NVTX_PAYLOAD_ENTRY_TYPE_CSTRING | NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8, _) => {
                match (has(entry, NVTX_PAYLOAD_ENTRY_FLAG_POINTER), array, entry.arrayOrUnionDetail)
                {
                    (false, NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED, _) => Some(usize::MAX),
                    (false, 0 | NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, length @ 1..) => {
                        Some(length as usize)
                    }
                    (true, 0 | NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED, 0) => None,
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Self { offset, inline })
    }

    /// # Safety
    /// The payload is as its schema says.
    unsafe fn read<'a>(self, data: &nvtxPayloadData_t) -> Option<&'a [u8]> {
        if data.payload.is_null() {
            return None;
        }
        let room = data.size.checked_sub(self.offset)?;
        // SAFETY: the caller's promise; reading stops at the payload's end and at a zero.
        unsafe {
            let at = data.payload.cast::<u8>().add(self.offset);
            let Some(most) = self.inline else {
                let fits = room >= size_of::<usize>();
                return fits.then(|| sys::bytes(at.cast::<*const c_char>().read_unaligned()));
            };
            let length = (0..most.min(room)).take_while(|&index| *at.add(index) != 0).count();
            Some(std::slice::from_raw_parts(at, length))
        }
    }
}

extern "C" fn register<const IS_CURRENT: bool>(
    domain: Domain,
    schema: Option<&nvtxPayloadSchemaAttr_t>,
) -> u64 {
    with_thread(|thread| {
        let schema = schema.filter(|schema| !schema.entries.is_null())?;
        // SAFETY: the program passed these to NVTX.
        let entries = unsafe { std::slice::from_raw_parts(schema.entries, schema.numEntries) };
        let mut schemas = lock(&thread.log.tracer.ranges.schemas.0);
        let id = match schema.fieldMask & u64::from(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID) {
            0 => FIRST_DYNAMIC_ID + schemas.len() as u64,
            _ => schema.schemaId,
        };
        if schemas.len() < TABLE_LIMIT {
            // SAFETY: as above.
            let nccl = unsafe { nccl::Fields::of(entries) };
            let message = if IS_CURRENT { Field::of(entries) } else { None };
            schemas.insert((domain as usize, id), Schema { message, nccl });
        }
        Some(id)
    })
    .unwrap_or(0)
}

/// The last message of the payloads, or no text.
fn name(domain: Domain, first: *const nvtxPayloadData_t, count: usize) -> Name {
    let text = crate::guarded(|| {
        let tracer = tracer::obtain()?;
        if first.is_null() {
            return None;
        }
        let schemas = lock(&tracer.ranges.schemas.0);
        // SAFETY: the program passed these to NVTX.
        unsafe { std::slice::from_raw_parts(first, count) }.iter().rev().find_map(|data| {
            let field = schemas.get(&(domain as usize, data.schemaId))?.message?;
            // SAFETY: as above.
            unsafe { field.read(data) }
        })
    });
    Name(text.unwrap_or_default())
}

/// The first of the payloads that the attributes point to.
///
/// # Safety
/// The program passed the attributes to NVTX, in the call that is in progress.
pub unsafe fn attached<'a>(attributes: Attributes) -> Option<&'a nvtxPayloadData_t> {
    // SAFETY: the caller's promise; the type says what the payload is.
    unsafe {
        let attributes = attributes.as_ref()?;
        (attributes.payloadType == EXTENDED_PAYLOAD && attributes.reserved0 > 0).then_some(())?;
        (attributes.payload.ullValue as *const nvtxPayloadData_t).as_ref()
    }
}

/// The payload, if its schema has NCCL's fields.
pub fn of_nccl<'a>(
    thread: &Thread,
    domain: Domain,
    data: &'a nvtxPayloadData_t,
) -> Option<nccl::Payload<'a>> {
    let schema =
        *lock(&thread.log.tracer.ranges.schemas.0).get(&(domain as usize, data.schemaId))?;
    // SAFETY: the program passed this to NVTX.
    unsafe { schema.nccl.of_payload(data) }
}

extern "C" fn mark(domain: Domain, payloads: *const nvtxPayloadData_t, count: usize) {
    mark_in(domain, &name(domain, payloads, count));
}

extern "C" fn push(domain: Domain, payloads: *const nvtxPayloadData_t, count: usize) -> c_int {
    push_in(domain, &name(domain, payloads, count))
}

extern "C" fn start(domain: Domain, payloads: *const nvtxPayloadData_t, count: usize) -> u64 {
    start_in(domain, &name(domain, payloads, count))
}

extern "C" fn pop(domain: Domain, first: Option<&nvtxPayloadData_t>, count: usize) -> c_int {
    pop_with(domain, if count > 0 { first } else { None })
}

extern "C" fn end(domain: Domain, id: u64, _: *const nvtxPayloadData_t, _: usize) {
    end_in(domain, id);
}

extern "C" fn is_enabled(_: Domain) -> u8 {
    1
}

/// Points one copy of the extension at the functions above. NVTX turns the rest, and other
/// extensions, into no-ops.
pub fn hook(extension: &nvtxExtModuleInfo_t) {
    let version = u32::from(extension.compatId);
    if u32::from(extension.moduleId) != NVTX_EXT_PAYLOAD_MODULEID
        || ![EARLIER_VERSION, NVTX_EXT_PAYLOAD_COMPATID].contains(&version)
        || extension.segmentsCount == 0
    {
        return;
    }
    let register = if version == EARLIER_VERSION { register::<false> } else { register::<true> };
    let hooks: [(u32, *const ()); 7] = [
        (NVTX3EXT_CBID_nvtxPayloadSchemaRegister, register as _),
        (NVTX3EXT_CBID_nvtxMarkPayload, mark as _),
        (NVTX3EXT_CBID_nvtxRangePushPayload, push as _),
        (NVTX3EXT_CBID_nvtxRangePopPayload, pop as _),
        (NVTX3EXT_CBID_nvtxRangeStartPayload, start as _),
        (NVTX3EXT_CBID_nvtxRangeEndPayload, end as _),
        (NVTX3EXT_CBID_nvtxDomainIsEnabled, is_enabled as _),
    ];
    // SAFETY: NVTX's interface for tools: a segment with a slot for each function.
    unsafe {
        let Some(segment) = extension.segments.as_ref() else { return };
        for (slot, function) in hooks {
            if (slot as usize) < segment.slotCount {
                *segment.functionSlots.add(slot as usize) = function as isize;
            }
        }
    }
}
