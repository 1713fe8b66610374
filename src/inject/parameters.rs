//! Reads the arguments of driver calls.

use std::ffi::{c_char, c_void};

use cupti_sys::*;

use crate::format::Arguments;

/// Takes CUPTI's `functionParams` for its function, as the call begins.
pub type Reader = unsafe fn(*const c_void, &mut Parameters);

#[derive(Default)]
pub struct Parameters {
    pub stream: Option<usize>,
    pub arguments: Arguments,
    /// The kernel that is looked up.
    pub name: Option<*const c_char>,
    /// The sides of a copy, destination first, that may be host memory.
    pub sides: [Side; 2],
    pub effect: Effect,
    /// The memory operations of a batch.
    pub batch: Option<(*const CUstreamBatchMemOpParams, usize)>,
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
        bytes: u64,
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
        self.effect = Effect::Allocates { address: address.cast(), bytes: bytes as u64, kind };
        self.bytes(bytes)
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

fn side(kind: CUmemorytype, host: *const c_void, device: u64) -> (Side, u64) {
    match kind {
        CU_MEMORYTYPE_HOST => (Side::Host, host as u64),
        CU_MEMORYTYPE_UNIFIED => (Side::Unified, device),
        CU_MEMORYTYPE_DEVICE => (Side::Device, device),
        _ => (Side::Device, 0),
    }
}

/// A 2D or 3D copy.
macro_rules! described {
    ($out:ident, $description:expr, |$copy:ident| $depth:expr) => {{
        // SAFETY: the driver is about to read the same description.
        if let Some($copy) = unsafe { $description.as_ref() } {
            let to = side($copy.dstMemoryType, $copy.dstHost, $copy.dstDevice);
            let from = side($copy.srcMemoryType, $copy.srcHost, $copy.srcDevice);
            $out.copies(to, from, product([$copy.WidthInBytes, $copy.Height, $depth]));
        }
        $out
    }};
}

/// Each row names a function's parameter struct, and any other functions that share its layout.
macro_rules! readers {
    ($name:ident, |$p:ident, $out:ident| { $($type:ident $(| $alias:literal)* => $body:expr;)* }) => {
        $(if Some($name) == stringify!($type).strip_suffix("_params") $(|| $name == $alias)* {
            return Some(|parameters, $out| {
                // SAFETY: CUPTI passes this struct for this function.
                if let Some($p) = unsafe { parameters.cast::<$type>().as_ref() } {
                    _ = $body;
                }
            });
        })*
    };
}

pub fn reader(name: &str) -> Option<Reader> {
    work(name).or_else(|| copy(name)).or_else(|| memset(name)).or_else(|| resource(name))
}

fn work(name: &str) -> Option<Reader> {
    readers!(name, |p, out| {
        cuLaunchKernel_params => out.on(p.hStream);
        // SAFETY: the driver is about to read the same configuration.
        cuLaunchKernelEx_params => unsafe { p.config.as_ref() }.map(|c| out.on(c.hStream));
        cuLaunchCooperativeKernel_params => out.on(p.hStream);
        cuGraphLaunch_params => out.on(p.hStream).at(p.hGraph as u64);
        cuGraphUpload_params => out.on(p.hStream);
        cuLaunchHostFunc_params => out.on(p.hStream).at(p.fn_.map_or(0, |f| f as usize as u64));
        cuStreamAddCallback_params => out.on(p.hStream).at(p.callback.map_or(0, |f| f as usize as u64));
        cuStreamSynchronize_params => out.on(p.hStream);
        cuEventSynchronize_params => out.event(p.hEvent);
        // Repeated queries are merged by handle before the driver is reached.
        cuStreamQuery_params | "cudaStreamQuery_v3020" | "cudaStreamQuery_v7000" => out.on(p.hStream);
        cuEventQuery_params | "cudaEventQuery_v3020" => out.event(p.hEvent);
        cuEventRecord_params => out.on(p.hStream).event(p.hEvent);
        cuEventRecordWithFlags_params => out.on(p.hStream).event(p.hEvent).flags(p.flags);
        cuStreamWaitEvent_params => out.on(p.hStream).event(p.hEvent);
        cuStreamWaitValue32_v2_params | "cuStreamWaitValue32" =>
            out.on(p.stream).at(p.addr).bytes(4).value(p.value.into()).flags(p.flags);
        cuStreamWaitValue64_v2_params | "cuStreamWaitValue64" =>
            out.on(p.stream).at(p.addr).bytes(8).value(p.value).flags(p.flags);
        cuStreamWriteValue32_v2_params | "cuStreamWriteValue32" =>
            out.on(p.stream).at(p.addr).bytes(4).value(p.value.into()).flags(p.flags);
        cuStreamWriteValue64_v2_params | "cuStreamWriteValue64" =>
            out.on(p.stream).at(p.addr).bytes(8).value(p.value).flags(p.flags);
        cuStreamBatchMemOp_v2_params | "cuStreamBatchMemOp" =>
            out.on(p.stream).batch.insert((p.paramArray, p.count as usize));
        cuStreamBeginCapture_v2_params | "cuStreamBeginCapture" => out.on(p.hStream);
        cuStreamBeginCaptureToGraph_params => out.on(p.hStream);
        cuStreamEndCapture_params => out.on(p.hStream);
        cuStreamAttachMemAsync_params => out.on(p.hStream).at(p.dptr);
        cuMemPrefetchAsync_params => out.on(p.hStream).at(p.devPtr).bytes(p.count);
        cuMemPrefetchAsync_v2_params => out.on(p.hStream).at(p.devPtr).bytes(p.count);
        cuWaitExternalSemaphoresAsync_params => out.on(p.stream);
        cuSignalExternalSemaphoresAsync_params => out.on(p.stream);
    });
    None
}

fn copy(name: &str) -> Option<Reader> {
    use Side::{Device, Host, Unified};
    readers!(name, |p, out| {
        cuMemcpy_params => out.on_default().copies((Unified, p.dst), (Unified, p.src), p.ByteCount);
        cuMemcpyAsync_params => out.on(p.hStream).copies((Unified, p.dst), (Unified, p.src), p.ByteCount);
        cuMemcpyHtoD_v2_params =>
            out.on_default().copies((Device, p.dstDevice), (Host, p.srcHost as u64), p.ByteCount);
        cuMemcpyHtoDAsync_v2_params =>
            out.on(p.hStream).copies((Device, p.dstDevice), (Host, p.srcHost as u64), p.ByteCount);
        cuMemcpyDtoH_v2_params =>
            out.on_default().copies((Host, p.dstHost as u64), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyDtoHAsync_v2_params =>
            out.on(p.hStream).copies((Host, p.dstHost as u64), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyDtoD_v2_params =>
            out.on_default().copies((Device, p.dstDevice), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyDtoDAsync_v2_params =>
            out.on(p.hStream).copies((Device, p.dstDevice), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyPeer_params =>
            out.on_default().copies((Device, p.dstDevice), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyPeerAsync_params =>
            out.on(p.hStream).copies((Device, p.dstDevice), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyHtoA_v2_params =>
            out.on_default().copies((Device, 0), (Host, p.srcHost as u64), p.ByteCount);
        cuMemcpyHtoAAsync_v2_params =>
            out.on(p.hStream).copies((Device, 0), (Host, p.srcHost as u64), p.ByteCount);
        cuMemcpyAtoH_v2_params =>
            out.on_default().copies((Host, p.dstHost as u64), (Device, 0), p.ByteCount);
        cuMemcpyAtoHAsync_v2_params =>
            out.on(p.hStream).copies((Host, p.dstHost as u64), (Device, 0), p.ByteCount);
        cuMemcpy2D_v2_params | "cuMemcpy2DUnaligned_v2" => described!(out, p.pCopy, |c| 1).on_default();
        cuMemcpy2DAsync_v2_params => described!(out, p.pCopy, |c| 1).on(p.hStream);
        cuMemcpy3D_v2_params => described!(out, p.pCopy, |c| c.Depth).on_default();
        cuMemcpy3DAsync_v2_params => described!(out, p.pCopy, |c| c.Depth).on(p.hStream);
        cuMemcpy3DPeerAsync_params => described!(out, p.pCopy, |c| c.Depth).on(p.hStream);
        cuMemcpyBatchAsync_params => out.on(p.hStream);
        cuMemcpyBatchAsync_v2_params => out.on(p.hStream);
        cuMemcpy3DBatchAsync_params => out.on(p.hStream);
        cuMemcpy3DBatchAsync_v2_params => out.on(p.hStream);
    });
    None
}

fn memset(name: &str) -> Option<Reader> {
    readers!(name, |p, out| {
        cuMemsetD8_v2_params => out.on_default().sets(p.dstDevice, [1, p.N, 1]).value(p.uc.into());
        cuMemsetD16_v2_params => out.on_default().sets(p.dstDevice, [2, p.N, 1]).value(p.us.into());
        cuMemsetD32_v2_params => out.on_default().sets(p.dstDevice, [4, p.N, 1]).value(p.ui.into());
        cuMemsetD8Async_params => out.on(p.hStream).sets(p.dstDevice, [1, p.N, 1]).value(p.uc.into());
        cuMemsetD16Async_params => out.on(p.hStream).sets(p.dstDevice, [2, p.N, 1]).value(p.us.into());
        cuMemsetD32Async_params => out.on(p.hStream).sets(p.dstDevice, [4, p.N, 1]).value(p.ui.into());
        cuMemsetD2D8_v2_params => out.on_default().sets(p.dstDevice, [1, p.Width, p.Height]);
        cuMemsetD2D16_v2_params => out.on_default().sets(p.dstDevice, [2, p.Width, p.Height]);
        cuMemsetD2D32_v2_params => out.on_default().sets(p.dstDevice, [4, p.Width, p.Height]);
        cuMemsetD2D8Async_params => out.on(p.hStream).sets(p.dstDevice, [1, p.Width, p.Height]);
        cuMemsetD2D16Async_params => out.on(p.hStream).sets(p.dstDevice, [2, p.Width, p.Height]);
        cuMemsetD2D32Async_params => out.on(p.hStream).sets(p.dstDevice, [4, p.Width, p.Height]);
    });
    None
}

fn resource(name: &str) -> Option<Reader> {
    const DEVICE: u32 = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    const PINNED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    const MANAGED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
    readers!(name, |p, out| {
        cuMemAlloc_v2_params => out.allocates(p.dptr, p.bytesize, DEVICE);
        cuMemAllocPitch_v2_params => out.allocates(p.dptr, product([p.WidthInBytes, p.Height, 1]), DEVICE);
        cuMemAllocManaged_params => out.allocates(p.dptr, p.bytesize, MANAGED);
        cuMemAllocHost_v2_params => out.allocates(p.pp, p.bytesize, PINNED);
        cuMemHostAlloc_params => out.allocates(p.pp, p.bytesize, PINNED);
        cuMemAllocAsync_params => out.on(p.hStream).allocates(p.dptr, p.bytesize, DEVICE);
        cuMemAllocFromPoolAsync_params => out.on(p.hStream).allocates(p.dptr, p.bytesize, DEVICE);
        cuMemHostRegister_v2_params | "cuMemHostRegister" => out.registers(p.p as u64, p.bytesize, PINNED);
        cuMemMap_params => out.registers(p.ptr, p.size, DEVICE);
        cuMemFree_v2_params => out.frees(p.dptr);
        cuMemFreeHost_params => out.frees(p.p as u64);
        cuMemFreeAsync_params => out.on(p.hStream).frees(p.dptr);
        cuMemHostUnregister_params => out.frees(p.p as u64);
        cuMemUnmap_params => out.frees(p.ptr);
        cuStreamCreate_params => out.creates(p.phStream, p.Flags);
        cuStreamCreateWithPriority_params => out.creates(p.phStream, p.flags);
        cuGreenCtxStreamCreate_params => out.creates(p.phStream, p.flags);
        cuStreamDestroy_v2_params =>
            std::mem::replace(&mut out.effect, Effect::DestroysStream(p.hStream as usize));
        cuLibraryGetKernel_params => out.name.insert(p.name);
        cuModuleGetFunction_params => out.name.insert(p.name);
        cuCtxSetLimit_params => out.flags(p.limit).value(p.value as u64);
        cuCtxSetCacheConfig_params => out.value(p.config.into());
        cuFuncSetCacheConfig_params => out.value(p.config.into());
        cuKernelSetCacheConfig_params => out.value(p.config.into());
        cuFuncSetAttribute_params => out.flags(p.attrib).value(p.value as u64);
        cuKernelSetAttribute_params => out.flags(p.attrib).value(p.val as u64);
    });
    None
}

/// One operation of a batch, as the call that would do it alone.
pub fn batched(operation: &CUstreamBatchMemOpParams) -> Option<(&'static str, Arguments)> {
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
