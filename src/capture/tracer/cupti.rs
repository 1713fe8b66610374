//! libcupti, loaded at run time. Every function returns CUPTI's status.

use std::ffi::{CString, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use cupti_sys::*;

use crate::sys;

macro_rules! library {
    ($($field:ident = $name:ident: $type:ident;)*) => {
        pub struct Cupti { $($field: $type),* }

        impl Cupti {
            fn resolve(library: *mut c_void) -> Self {
                // SAFETY: each type was generated from the declaration of that very function.
                unsafe { Self { $($field: sys::function(library, stringify!($name))),* } }
            }
        }
    };
}

/// Gives the time that CUPTI stamps its records with.
pub type Clock = extern "C" fn() -> u64;
/// `cuptiActivityRegisterTimestampCallback`.
type RegisterClock = Option<unsafe extern "C" fn(Clock) -> CUptiResult>;

library! {
    configure_migrations = cuptiActivityConfigureUnifiedMemoryCounter: cuptiActivityConfigureUnifiedMemoryCounter_fn;
    disable = cuptiActivityDisable: cuptiActivityDisable_fn;
    enable = cuptiActivityEnable: cuptiActivityEnable_fn;
    flush = cuptiActivityFlushAll: cuptiActivityFlushAll_fn;
    next_record = cuptiActivityGetNextRecord: cuptiActivityGetNextRecord_fn;
    dropped = cuptiActivityGetNumDroppedRecords: cuptiActivityGetNumDroppedRecords_fn;
    register = cuptiActivityRegisterCallbacks: cuptiActivityRegisterCallbacks_fn;
    register_clock = cuptiActivityRegisterTimestampCallback: RegisterClock;
    set_attribute = cuptiActivitySetAttribute: cuptiActivitySetAttribute_fn;
    enable_callback = cuptiEnableCallback: cuptiEnableCallback_fn;
    callback_name = cuptiGetCallbackName: cuptiGetCallbackName_fn;
    context_id = cuptiGetContextId: cuptiGetContextId_fn;
    device_id = cuptiGetDeviceId: cuptiGetDeviceId_fn;
    result_string = cuptiGetResultString: cuptiGetResultString_fn;
    stream_id = cuptiGetStreamIdEx: cuptiGetStreamIdEx_fn;
    timestamp = cuptiGetTimestamp: cuptiGetTimestamp_fn;
    version = cuptiGetVersion: cuptiGetVersion_fn;
    set_thread_id_type = cuptiSetThreadIdType: cuptiSetThreadIdType_fn;
    subscribe = cuptiSubscribe: cuptiSubscribe_fn;
    unsubscribe = cuptiUnsubscribe: cuptiUnsubscribe_fn;
}

pub type Status = Result<(), CUptiResult>;

/// Calls a function that this version may lack.
macro_rules! call {
    ($function:expr, $($argument:expr),*) => {
        // SAFETY: each use passes pointers to live values, and handles that CUDA gave out.
        match $function.map(|function| unsafe { function($($argument),*) }) {
            Some(CUPTI_SUCCESS) => Ok(()),
            status => Err(status.unwrap_or(CUPTI_ERROR_NOT_SUPPORTED)),
        }
    };
}

/// Calls a function whose last argument receives its answer.
macro_rules! ask {
    ($function:expr $(, $argument:expr)* => $initial:expr) => {{
        let mut answer = $initial;
        call!($function, $($argument,)* &mut answer).ok().map(|()| answer)
    }};
}

#[derive(Clone, Copy)]
pub struct Subscriber(usize);

impl Cupti {
    pub fn load(path: &Path) -> Result<Self, String> {
        let name = CString::new(path.as_os_str().as_encoded_bytes()).map_err(|e| e.to_string())?;
        // SAFETY: the name is a C string; loading libcupti is this library's purpose.
        let library = unsafe { sys::dlopen(name.as_ptr(), sys::RTLD_LAZY) };
        if library.is_null() {
            // SAFETY: the loader's message lives until its next call on this thread.
            return Err(String::from_utf8_lossy(unsafe { sys::bytes(sys::dlerror()) }).into_owned());
        }
        let cupti = Self::resolve(library);
        let is_cupti = cupti.subscribe.is_some() && cupti.next_record.is_some();
        is_cupti.then_some(cupti).ok_or_else(|| format!("{} is not libcupti", path.display()))
    }

    /// That of `cuptiSubscribe`, which tells this copy of the library from any other.
    pub fn address(&self) -> usize {
        self.subscribe.map_or(0, |function| function as usize)
    }

    pub fn describe(&self, status: CUptiResult) -> String {
        let name = ask!(self.result_string, status => null()).unwrap_or(null());
        // SAFETY: CUPTI's names are static.
        format!("error {status} {}", String::from_utf8_lossy(unsafe { sys::bytes(name) }))
    }

    pub fn subscribe(&self, callback: CUpti_CallbackFunc) -> Result<Subscriber, CUptiResult> {
        let mut handle = null_mut();
        call!(self.subscribe, &mut handle, callback, null_mut())?;
        Ok(Subscriber(handle as usize))
    }

    pub fn unsubscribe(&self, subscriber: Subscriber) -> Status {
        call!(self.unsubscribe, subscriber.0 as _)
    }

    pub fn enable_callback(&self, to: Subscriber, domain: CUpti_CallbackDomain, id: u32) -> Status {
        call!(self.enable_callback, 1, to.0 as _, domain, id)
    }

    pub fn disable_callback(
        &self,
        of: Subscriber,
        domain: CUpti_CallbackDomain,
        id: u32,
    ) -> Status {
        call!(self.enable_callback, 0, of.0 as _, domain, id)
    }

    pub fn callback_name(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&'static str> {
        let name = ask!(self.callback_name, domain, id => null())?;
        // SAFETY: CUPTI's names are static.
        std::str::from_utf8(unsafe { sys::bytes(name) }).ok()
    }

    pub fn register(
        &self,
        request: CUpti_BuffersCallbackRequestFunc,
        complete: CUpti_BuffersCallbackCompleteFunc,
    ) -> Status {
        call!(self.register, request, complete)
    }

    pub fn register_clock(&self, clock: Clock) -> Status {
        call!(self.register_clock, clock)
    }

    pub fn switch_on(&self, attribute: CUpti_ActivityAttribute) -> Status {
        call!(self.set_attribute, attribute, &mut 1, std::ptr::from_mut(&mut 1_u8).cast())
    }

    pub fn use_system_thread_ids(&self) -> Status {
        call!(self.set_thread_id_type, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)
    }

    pub fn set_enabled(&self, kind: CUpti_ActivityKind, is_on: bool) -> Status {
        call!(if is_on { self.enable } else { self.disable }, kind)
    }

    pub fn configure_migrations(&self, kinds: &[CUpti_ActivityUnifiedMemoryCounterKind]) -> Status {
        let scope = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES;
        let counter = |&kind| CUpti_ActivityUnifiedMemoryCounterConfig {
            scope,
            kind,
            deviceId: 0,
            enable: 1,
        };
        let mut counters: Vec<_> = kinds.iter().map(counter).collect();
        call!(self.configure_migrations, counters.as_mut_ptr(), counters.len() as u32)
    }

    pub fn flush(&self, is_forced: bool) -> Status {
        call!(self.flush, if is_forced { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED } else { 0 })
    }

    /// # Safety
    /// CUPTI wrote the first `valid` bytes of `buffer`, which must outlive the iterator.
    pub unsafe fn records(
        &self,
        buffer: *mut u8,
        valid: usize,
    ) -> impl Iterator<Item = *const CUpti_Activity> {
        let mut record = null_mut();
        std::iter::from_fn(move || {
            call!(self.next_record, buffer, valid, &mut record).ok().map(|()| record.cast_const())
        })
    }

    /// Reading resets the count.
    pub fn take_dropped(&self) -> u64 {
        ask!(self.dropped, null_mut(), 0 => 0).unwrap_or(0) as u64
    }

    pub fn context_id(&self, context: usize) -> Option<u32> {
        ask!(self.context_id, context as CUcontext => 0)
    }

    pub fn device_id(&self, context: usize) -> Option<u32> {
        ask!(self.device_id, context as CUcontext => 0)
    }

    /// The stream must be known to be valid.
    pub fn stream_id(&self, context: usize, stream: usize, is_per_thread: bool) -> Option<u32> {
        ask!(self.stream_id, context as CUcontext, stream as CUstream, is_per_thread.into() => 0)
    }

    pub fn timestamp(&self) -> Option<u64> {
        ask!(self.timestamp => 0)
    }

    pub fn version(&self) -> u32 {
        ask!(self.version => 0).unwrap_or(0)
    }
}
