//! Reads the arguments of driver calls.

mod parts;
mod readers;

use std::ffi::{c_char, c_void};
use std::hash::{DefaultHasher, Hasher};

use cupti_sys::*;

pub use self::parts::Parts;
pub use self::readers::reader;
use crate::format::Arguments;

/// Takes CUPTI's `functionParams` for its function, as the call begins.
pub type ParameterReader = unsafe fn(*const c_void, &mut Parameters);

#[derive(Default)]
pub struct Parameters {
    pub stream: Option<usize>,
    /// The context that the call acts on, if not the current one.
    pub context: Option<usize>,
    /// The contexts of a peer copy, destination first.
    pub peers: Option<[usize; 2]>,
    pub arguments: Arguments,
    /// The kernel that is looked up.
    pub name: Option<*const c_char>,
    /// The sides of a copy, destination first, that may be host memory.
    pub sides: [Side; 2],
    pub effect: Effect,
    pub parts: Parts,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Side {
    #[default]
    Device,
    Host,
    /// The address decides.
    Unified,
}

/// What the call changes if it succeeds. Pointers are where it leaves its result.
#[derive(Clone, Copy, Default)]
pub enum Effect {
    #[default]
    None,
    Allocates {
        address: *const u64,
        size: Size,
        kind: CUpti_ActivityMemoryKind,
    },
    Registers {
        address: u64,
        bytes: u64,
        kind: CUpti_ActivityMemoryKind,
    },
    Frees(u64),
    CreatesStream {
        stream: *const CUstream,
        flags: u32,
    },
    DestroysStream(usize),
    CreatesGreen(*const CUgreenCtx),
    SharesEvent(*const CUipcEventHandle),
    OpensEvent(*const CUevent),
}

/// How the size of an allocation becomes known.
#[derive(Clone, Copy)]
pub enum Size {
    Given(u64),
    Written(*const usize),
    Rows {
        pitch: *const usize,
        count: u64,
    },
    /// The driver has to be asked.
    Untold,
}

/// The same in every process that shares the event.
pub fn ipc_key(handle: &CUipcEventHandle) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&handle.reserved.map(|byte| byte.to_ne_bytes()[0]));
    hasher.finish()
}

impl Parameters {
    fn on(&mut self, stream: CUstream) -> &mut Self {
        self.stream = Some(stream as usize);
        self
    }

    /// For the calls that take no stream, and so use the default one.
    fn on_default(&mut self) -> &mut Self {
        self.on(std::ptr::null_mut())
    }

    fn within<T>(&mut self, context: *mut T) -> &mut Self {
        self.context = (!context.is_null()).then_some(context as usize);
        self
    }

    fn between(&mut self, to: CUcontext, from: CUcontext) -> &mut Self {
        self.peers = Some([to as usize, from as usize]);
        self
    }

    fn causes(&mut self, effect: Effect) -> &mut Self {
        self.effect = effect;
        self
    }

    fn event(&mut self, event: CUevent) -> &mut Self {
        self.arguments.event = Some(event as u64);
        self
    }

    fn at(&mut self, address: u64) -> &mut Self {
        self.arguments.address = Some(address);
        self
    }

    fn bytes(&mut self, bytes: usize) -> &mut Self {
        self.arguments.bytes = Some(bytes as u64);
        self
    }

    fn value(&mut self, value: u64) -> &mut Self {
        self.arguments.value = Some(value);
        self
    }

    fn flags(&mut self, flags: u32) -> &mut Self {
        self.arguments.flags = Some(flags);
        self
    }

    fn copies(&mut self, to: (Side, u64), from: (Side, u64), bytes: usize) -> &mut Self {
        (self.sides, self.arguments.source) = ([to.0, from.0], Some(from.1));
        self.at(to.1).bytes(bytes)
    }

    fn sets(&mut self, address: u64, counts: [usize; 3]) -> &mut Self {
        self.at(address).bytes(product(counts))
    }

    fn allocates<T>(&mut self, address: *mut T, bytes: usize, kind: u32) -> &mut Self {
        self.obtains(address, Size::Given(bytes as u64), kind).bytes(bytes)
    }

    fn obtains<T>(&mut self, address: *mut T, size: Size, kind: u32) -> &mut Self {
        self.causes(Effect::Allocates { address: address.cast(), size, kind })
    }

    fn registers(&mut self, address: u64, bytes: usize, kind: u32) -> &mut Self {
        self.effect = Effect::Registers { address, bytes: bytes as u64, kind };
        self.at(address).bytes(bytes)
    }

    fn frees(&mut self, address: u64) -> &mut Self {
        self.effect = Effect::Frees(address);
        self.at(address)
    }

    fn creates(&mut self, stream: *mut CUstream, flags: u32) -> &mut Self {
        self.effect = Effect::CreatesStream { stream, flags };
        self.flags(flags)
    }
}

fn product(counts: [usize; 3]) -> usize {
    counts.into_iter().fold(1, usize::saturating_mul)
}
