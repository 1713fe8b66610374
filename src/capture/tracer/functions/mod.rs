//! Which CUDA functions are logged, and how. They are chosen by name from CUPTI's own list, so
//! that each version's variants are covered.
//!
//! The runtime's callbacks give the name that the user wrote. The arguments come from the driver
//! call inside it, which also serves programs that use no runtime. Launches are taken at the
//! driver alone: a second pair of callbacks would cost more than all the rest. So are waits and
//! copies once they are frequent; see `calls/runtime.rs`.

mod roles;
#[cfg(test)]
mod tests;

use cupti_sys::{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUpti_CallbackDomain};

pub use self::roles::Role;
use self::roles::role;
use crate::calls::runtime::Gate;
use crate::cupti::Cupti;
use crate::parameters::{self, ParameterReader};
use crate::tracer::Tracer;

/// The calls that loops are made of, launches apart: functions of the runtime, and those of the
/// driver of which one does all their work. None allocates or frees, and names have no version.
const FAMILIES: &[&str] = &[
    "cudaDeviceSynchronize cuCtxSynchronize",
    "cudaStreamSynchronize cuStreamSynchronize",
    "cudaEventSynchronize cuEventSynchronize",
    "cudaMemcpy cuMemcpy cuMemcpyHtoD cuMemcpyDtoH cuMemcpyDtoD",
    "cudaMemcpyAsync cuMemcpyAsync cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyDtoDAsync",
    "cudaMemset cuMemsetD8",
    "cudaMemsetAsync cuMemsetD8Async",
    "cudaEventRecord cudaEventRecordWithFlags cuEventRecord cuEventRecordWithFlags",
    "cudaStreamWaitEvent cuStreamWaitEvent",
    "cudaGraphLaunch cuGraphLaunch",
];

pub struct Function {
    /// Its callback id.
    pub id: u32,
    /// The id of its name.
    pub text: u32,
    pub role: Role,
    pub reader: Option<ParameterReader>,
    /// A null stream means the thread's own default stream.
    pub is_per_thread: bool,
    /// Once it returns, the GPU work that it names is over.
    pub ends_work: bool,
    /// Calls of its kind are where programs get stuck, so each one needs its stack.
    pub may_hang: bool,
    /// Its row in `FAMILIES`.
    pub family: Option<u8>,
    /// The runtime's members of a family have one.
    pub gate: Option<Gate>,
}

/// By callback id.
pub struct Functions {
    driver: Vec<Option<Function>>,
    runtime: Vec<Option<Function>>,
}

impl Functions {
    pub fn new(tracer: &Tracer, cupti: &Cupti) -> Self {
        const IDS: u32 = 2048;
        let of = |domain| {
            (0..IDS).map(|id| Function::new(tracer, id, cupti.callback_name(domain, id)?)).collect()
        };
        Self { driver: of(CUPTI_CB_DOMAIN_DRIVER_API), runtime: of(CUPTI_CB_DOMAIN_RUNTIME_API) }
    }

    #[inline]
    pub fn get(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&Function> {
        let table = if domain == CUPTI_CB_DOMAIN_DRIVER_API { &self.driver } else { &self.runtime };
        table.get(id as usize)?.as_ref()
    }

    pub fn ids(&self) -> impl Iterator<Item = (CUpti_CallbackDomain, u32)> {
        let domains = [CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API];
        let ids = 0..self.driver.len() as u32;
        let all =
            domains.into_iter().flat_map(move |domain| ids.clone().map(move |id| (domain, id)));
        all.filter(|&(domain, id)| self.get(domain, id).is_some())
    }
}

fn family(name: &str) -> Option<u8> {
    let stem = name.split('_').next()?;
    FAMILIES.iter().position(|row| row.split(' ').any(|member| member == stem)).map(|row| row as u8)
}

impl Function {
    fn new(tracer: &Tracer, id: u32, name: &str) -> Option<Self> {
        let (role, family) = (role(name)?, family(name));
        let plain = name.replace("_ptsz", "").replace("_ptds", "");
        let is_blocking_copy =
            name.contains("Memcpy") && !name.contains("Async") && !name.contains("Peer");
        Some(Self {
            id,
            text: tracer.text(name.as_bytes()),
            role,
            reader: parameters::reader(&plain),
            is_per_thread: plain != name,
            ends_work: role == Role::Wait || is_blocking_copy,
            may_hang: matches!(role, Role::Wait | Role::Resource | Role::ReleaseContext)
                || name.contains("Memcpy"),
            family,
            gate: (family.is_some() && name.starts_with("cuda")).then(Gate::default),
        })
    }
}
