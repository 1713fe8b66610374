//! NVTX ranges and marks, taken straight from NVTX, so that they need neither CUPTI nor a flush.

mod nccl;
pub mod payloads;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::*;

use crate::format::{self, Outcome};
use crate::spool::OpenRecord;
use crate::sys::{self, FastMap, lock};
use crate::thread::{self, Thread};
use crate::tracer;

/// Programs that never close their ranges must not pin ever more of the spool in memory.
const MOST_OPEN: usize = 1024;
/// The same for ranges that any thread may end. At this many, all but the latest are forgotten.
const MOST_STARTED: usize = 16 * MOST_OPEN;
/// Registered strings are never freed.
const MOST_REGISTERED: usize = 1 << 20;

type Domain = *const c_void;
type Attributes = *const nvtxEventAttributes_t;

#[derive(Default)]
pub struct Ranges {
    started: Mutex<FastMap<u64, OpenRecord>>,
    last_id: AtomicU64,
    /// A handle to a string or a domain is the address of a leaked C string.
    registered: Mutex<HashSet<&'static [u8]>>,
    schemas: payloads::Schemas,
    first_device: nccl::FirstDevice,
}

/// A thread's open ranges.
#[derive(Default)]
pub struct OpenRanges(Vec<OpenRange>);

struct OpenRange {
    domain: usize,
    /// Its record, and that of the call of NCCL that it stands for.
    records: [Option<OpenRecord>; 2],
    /// A call that makes or ends a communicator, and is described only as it returns.
    change: Option<&'static str>,
}

/// The ways in which NVTX passes a text.
trait Message: Copy {
    /// # Safety
    /// The pointer is null or as NVTX's interface requires.
    unsafe fn text<'a>(self) -> Cow<'a, [u8]>;

    /// # Safety
    /// Likewise.
    unsafe fn payload<'a>(self) -> Option<&'a nvtxPayloadData_t> {
        None
    }
}

impl Message for *const c_char {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller's promise.
        unsafe { sys::bytes(self) }.into()
    }
}

impl Message for *const u32 {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller's promise; reading stops at the final zero.
        let units = (0..).map_while(|at| (!self.is_null()).then(|| unsafe { *self.add(at) }));
        let characters = units.take_while(|&unit| unit != 0).filter_map(char::from_u32);
        characters.collect::<String>().into_bytes().into()
    }
}

impl Message for Attributes {
    unsafe fn payload<'a>(self) -> Option<&'a nvtxPayloadData_t> {
        // SAFETY: the caller's promise.
        unsafe { payloads::attached(self) }
    }

    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller's promise; the type says which form the message has.
        unsafe {
            let Some(attributes) = self.as_ref() else { return Cow::default() };
            match attributes.messageType as nvtxMessageType_t {
                NVTX_MESSAGE_TYPE_ASCII | NVTX_MESSAGE_TYPE_REGISTERED => {
                    attributes.message.ascii.text()
                }
                NVTX_MESSAGE_TYPE_UNICODE => attributes.message.unicode.cast::<u32>().text(),
                _ => Cow::default(),
            }
        }
    }
}

fn with_thread<T: Default>(body: impl FnOnce(&mut Thread) -> T) -> T {
    crate::guarded(|| tracer::obtain().and_then(|tracer| thread::with(tracer, body)))
        .unwrap_or_default()
}

fn begin(thread: &mut Thread, message: impl Message, is_mark: bool) -> Option<OpenRecord> {
    // SAFETY: the program passed this to NVTX.
    begin_named(thread, &unsafe { message.text() }, is_mark)
}

fn begin_named(thread: &mut Thread, name: &[u8], is_mark: bool) -> Option<OpenRecord> {
    let log = &mut thread.log;
    let start = log.now();
    let outcome = Outcome { end: if is_mark { start } else { 0 }, ..Outcome::default() };
    log.append(&format::Range { outcome, start, name }, log.lasts(false))
}

extern "C" fn mark_in<M: Message>(_: Domain, message: M) {
    with_thread(|thread| _ = begin(thread, message, true));
}

extern "C" fn push_in<M: Message>(domain: Domain, message: M) -> c_int {
    with_thread(|thread| {
        // SAFETY: the program passed this to NVTX.
        let (name, data) = unsafe { (message.text(), message.payload()) };
        let record = begin_named(thread, &name, false);
        let payload = data.and_then(|data| payloads::of_nccl(thread, domain, data));
        let call = payload.and_then(|payload| payload.log_exchange(thread, &name));
        let mut change = nccl::change(&name);
        if let Some(payload) = payload
            && let Some(function) = change.take()
        {
            payload.log_change(thread.log.tracer, function);
        }
        let pushed = &mut thread.ranges.0;
        if pushed.len() == MOST_OPEN {
            pushed.remove(0);
        }
        let level = pushed.iter().filter(|range| range.domain == domain as usize).count();
        pushed.push(OpenRange { domain: domain as usize, records: [record, call], change });
        level as c_int
    })
}

extern "C" fn pop_in(domain: Domain) -> c_int {
    pop_with(domain, None)
}

fn pop_with(domain: Domain, data: Option<&nvtxPayloadData_t>) -> c_int {
    let level = with_thread(|thread| {
        let pushed = &mut thread.ranges.0;
        let is_in_domain = |range: &OpenRange| range.domain == domain as usize;
        let OpenRange { records, change, .. } =
            pushed.remove(pushed.iter().rposition(is_in_domain)?);
        let level = pushed.iter().filter(|range| is_in_domain(range)).count();
        records.iter().flatten().for_each(|record| record.set_end(thread.log.now()));
        if let Some(function) = change {
            let payload = data.and_then(|data| payloads::of_nccl(thread, domain, data));
            payload.unwrap_or_default().log_change(thread.log.tracer, function);
        }
        Some(level as c_int)
    });
    level.unwrap_or(-1)
}

extern "C" fn start_in<M: Message>(_: Domain, message: M) -> u64 {
    with_thread(|thread| {
        let shared = &thread.log.tracer.ranges;
        let id = shared.last_id.fetch_add(1, Relaxed) + 1;
        let record = begin(thread, message, false);
        let mut started = lock(&shared.started);
        if started.len() >= MOST_STARTED {
            started.retain(|&other, _| id.saturating_sub(other) < MOST_OPEN as u64);
        }
        started.extend(record.map(|record| (id, record)));
        id
    })
}

extern "C" fn end_in(_: Domain, id: u64) {
    with_thread(|thread| {
        let record = lock(&thread.log.tracer.ranges.started).remove(&id);
        if let Some(record) = record {
            record.set_end(thread.log.now());
        }
    });
}

extern "C" fn register_in<M: Message>(_: Domain, message: M) -> usize {
    with_thread(|thread| {
        // SAFETY: the program passed this to NVTX.
        let text = [&unsafe { message.text() }[..], &[0]].concat();
        let mut registered = lock(&thread.log.tracer.ranges.registered);
        if !registered.contains(&text[..]) && registered.len() < MOST_REGISTERED {
            registered.insert(text.clone().leak());
        }
        registered.get(&text[..]).map_or(c"".as_ptr() as usize, |text| text.as_ptr() as usize)
    })
}

extern "C" fn name_thread<M: Message>(tid: u32, message: M) {
    with_thread(|thread| {
        // SAFETY: the program passed this to NVTX.
        let name = unsafe { message.text() };
        if tid == sys::thread_id() {
            thread.log.set_name(&name);
        }
    });
}

/// The same functions in the default domain.
macro_rules! without_domain {
    ($($name:ident = $general:ident -> $result:ty;)*) => {$(
        extern "C" fn $name<M: Message>(message: M) -> $result {
            $general(std::ptr::null(), message)
        }
    )*};
}

without_domain! {
    mark = mark_in -> ();
    push = push_in -> c_int;
    start = start_in -> u64;
    create_domain = register_in -> usize;
}

extern "C" fn pop() -> c_int {
    pop_in(std::ptr::null())
}

extern "C" fn end(id: u64) {
    end_in(std::ptr::null(), id);
}

/// Points one copy of NVTX at the functions above. It turns the rest into no-ops.
pub fn hook(exports: NvtxGetExportTableFunc_t) {
    type Narrow = *const c_char;
    type Wide = *const u32;
    let core: &[(u32, *const ())] = &[
        (NVTX_CBID_CORE_MarkEx, mark::<Attributes> as _),
        (NVTX_CBID_CORE_MarkA, mark::<Narrow> as _),
        (NVTX_CBID_CORE_MarkW, mark::<Wide> as _),
        (NVTX_CBID_CORE_RangeStartEx, start::<Attributes> as _),
        (NVTX_CBID_CORE_RangeStartA, start::<Narrow> as _),
        (NVTX_CBID_CORE_RangeStartW, start::<Wide> as _),
        (NVTX_CBID_CORE_RangeEnd, end as _),
        (NVTX_CBID_CORE_RangePushEx, push::<Attributes> as _),
        (NVTX_CBID_CORE_RangePushA, push::<Narrow> as _),
        (NVTX_CBID_CORE_RangePushW, push::<Wide> as _),
        (NVTX_CBID_CORE_RangePop, pop as _),
        (NVTX_CBID_CORE_NameOsThreadA, name_thread::<Narrow> as _),
        (NVTX_CBID_CORE_NameOsThreadW, name_thread::<Wide> as _),
    ];
    let domains: &[(u32, *const ())] = &[
        (NVTX_CBID_CORE2_DomainMarkEx, mark_in::<Attributes> as _),
        (NVTX_CBID_CORE2_DomainRangeStartEx, start_in::<Attributes> as _),
        (NVTX_CBID_CORE2_DomainRangeEnd, end_in as _),
        (NVTX_CBID_CORE2_DomainRangePushEx, push_in::<Attributes> as _),
        (NVTX_CBID_CORE2_DomainRangePop, pop_in as _),
        (NVTX_CBID_CORE2_DomainRegisterStringA, register_in::<Narrow> as _),
        (NVTX_CBID_CORE2_DomainRegisterStringW, register_in::<Wide> as _),
        (NVTX_CBID_CORE2_DomainCreateA, create_domain::<Narrow> as _),
        (NVTX_CBID_CORE2_DomainCreateW, create_domain::<Wide> as _),
    ];
    for (module, hooks) in [(NVTX_CB_MODULE_CORE, core), (NVTX_CB_MODULE_CORE2, domains)] {
        // SAFETY: NVTX's interface for tools: a table of pointers to its function pointers.
        unsafe {
            let callbacks = exports.and_then(|exports| {
                exports(NVTX_ETID_CALLBACKS).cast::<NvtxExportTableCallbacks>().as_ref()
            });
            let Some(get_table) = callbacks.and_then(|c| c.GetModuleFunctionTable) else { return };
            let (mut table, mut size) = (std::ptr::null_mut(), 0);
            if get_table(module, &mut table, &mut size) == 0 || table.is_null() {
                continue;
            }
            for &(id, function) in hooks.iter().filter(|&&(id, _)| id < size) {
                if let Some(entry) = (*table.add(id as usize)).cast::<*const ()>().as_mut() {
                    *entry = function;
                }
            }
        }
    }
}
