//! CUPTI's callbacks. A call is logged as it begins and completed in place as it returns, so one
//! that never returns is in the spool with its arguments and its stack.

mod callback;
mod launches;
mod repeats;
pub mod runtime;
mod state;
mod uploads;

use std::ffi::c_void;

use cupti_sys::*;

use self::callback::Callback;
pub use self::state::ThreadCalls;
use crate::session::{self, Session};
use crate::thread::{self, Thread};
use crate::tracer::Tracer;
use crate::{contexts, format, sys};

pub unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    crate::guarded(|| {
        let Some((tracer, session)) = session::current() else { return };
        if domain > CUPTI_CB_DOMAIN_RUNTIME_API {
            return on_notice(tracer, session, domain, id, data);
        }
        let Some(function) = session.functions.get(domain, id) else { return };
        // SAFETY: this is what CUPTI passes for runtime and driver functions.
        let data = unsafe { &*data.cast::<CUpti_CallbackData>() };
        let callback = Callback { tracer, session, function, data };
        thread::with(tracer, |thread| match data.callbackSite {
            CUPTI_API_ENTER => {
                callback.enter_repeat(thread).unwrap_or_else(|| callback.enter(thread))
            }
            _ => callback.exit_repeat(thread).unwrap_or_else(|| callback.exit(thread)),
        });
    });
}

#[cold]
fn on_notice(
    tracer: &'static Tracer,
    session: &Session,
    domain: u32,
    id: u32,
    data: *const c_void,
) {
    match (domain, id) {
        (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED) => {
            session.activity.follow_migrations(tracer, &session.cupti);
        }
        (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED) => {
            thread::with(tracer, |Thread { log, .. }| {
                log.append(&format::Loaded { time: log.now() }, log.lasts(true));
            });
        }
        (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) => {
            session.handles.invalidate();
            // SAFETY: this is what CUPTI passes for resources.
            let handle = unsafe { (*data.cast::<CUpti_ResourceData>()).context } as usize;
            contexts::note_ending(handle);
            let Some(context) = session.handles.context(handle) else { return };
            thread::with(tracer, |thread| thread.calls.note_end_of(context));
        }
        (CUPTI_CB_DOMAIN_RESOURCE, _) => session.handles.invalidate(),
        _ => {
            // SAFETY: the only other domain in use is that of CUPTI's state, which passes this.
            let message = unsafe {
                sys::bytes((*data.cast::<CUpti_StateData>()).__bindgen_anon_1.notification.message)
            };
            let message = String::from_utf8_lossy(message);
            tracer.note(&format!("CUPTI stopped after an error of its own: {message}"));
        }
    }
}
