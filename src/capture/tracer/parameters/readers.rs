//! Where each driver function has its arguments.

use std::ffi::c_void;

use cupti_sys::*;

use super::{Effect, ParameterReader, Parameters, Parts, Side, Size, ipc_key, product};

fn side(kind: CUmemorytype, host: *const c_void, device: u64, offset: usize) -> (Side, u64) {
    let after = |start: u64| start.saturating_add(offset as u64);
    match kind {
        CU_MEMORYTYPE_HOST => (Side::Host, after(host as u64)),
        CU_MEMORYTYPE_UNIFIED => (Side::Unified, after(device)),
        CU_MEMORYTYPE_DEVICE => (Side::Device, after(device)),
        _ => (Side::Device, 0),
    }
}

/// How far a copy's first byte lies behind `rows` whole rows.
fn offset(x: usize, y: usize, rows: usize, pitch: usize) -> usize {
    rows.saturating_add(y).saturating_mul(pitch).saturating_add(x)
}

/// A 2D or 3D copy, with the rows of the layers that each side skips.
macro_rules! described {
    ($out:ident, $copy:expr) => {
        described!($out, $copy, |c| 1, 0, 0)
    };
    ($out:ident, $copy:expr, layers) => {
        described!(
            $out,
            $copy,
            |c| c.Depth,
            c.dstZ.saturating_mul(c.dstHeight),
            c.srcZ.saturating_mul(c.srcHeight)
        )
    };
    ($out:ident, $copy:expr, |$c:ident| $depth:expr, $to_rows:expr, $from_rows:expr) => {{
        // SAFETY: the driver is about to read the same description.
        if let Some($c) = unsafe { $copy.as_ref() } {
            let to = offset($c.dstXInBytes, $c.dstY, $to_rows, $c.dstPitch);
            let from = offset($c.srcXInBytes, $c.srcY, $from_rows, $c.srcPitch);
            $out.copies(
                side($c.dstMemoryType, $c.dstHost, $c.dstDevice, to),
                side($c.srcMemoryType, $c.srcHost, $c.srcDevice, from),
                product([$c.WidthInBytes, $c.Height, $depth]),
            );
        }
        $out
    }};
}

/// A box between two operands. Its extent counts bytes only if neither is an array.
fn copy_box(out: &mut Parameters, copy: &CUDA_MEMCPY3D_BATCH_OP) {
    let sides = [&copy.dst, &copy.src].map(|operand| match operand.type_ {
        // SAFETY: the type says which form the operand has.
        CU_MEMCPY_OPERAND_TYPE_POINTER => (Side::Unified, unsafe { operand.op.ptr.ptr }),
        _ => (Side::Device, 0),
    });
    let CUextent3D { width, height, depth } = copy.extent;
    out.copies(sides[0], sides[1], product([width, height, depth]));
    if sides.iter().any(|side| side.0 == Side::Device) {
        out.arguments.bytes = None;
    }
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

pub fn reader(name: &str) -> Option<ParameterReader> {
    work(name).or_else(|| copy(name)).or_else(|| memset(name)).or_else(|| resource(name))
}

fn work(name: &str) -> Option<ParameterReader> {
    readers!(name, |p, out| {
        cuLaunchKernel_params => out.on(p.hStream);
        // SAFETY: the driver is about to read the same configuration.
        cuLaunchKernelEx_params => unsafe { p.config.as_ref() }.map(|c| out.on(c.hStream).parts = Parts::of_launch(c));
        cuLaunchGridAsync_params => out.on(p.hStream);
        cuLaunchCooperativeKernel_params => out.on(p.hStream);
        cuGraphLaunch_params => out.on(p.hStream).at(p.hGraph as u64);
        cuGraphUpload_params => out.on(p.hStream);
        cuLaunchHostFunc_v2_params => out.on(p.hStream).at(p.fn_.map_or(0, |f| f as usize as u64));
        cuLaunchHostFunc_params => out.on(p.hStream).at(p.fn_.map_or(0, |f| f as usize as u64));
        cuStreamAddCallback_params => out.on(p.hStream).at(p.callback.map_or(0, |f| f as usize as u64));
        cuStreamSynchronize_params => out.on(p.hStream);
        cuCtxSynchronize_v2_params => out.within(p.ctx);
        cuEventSynchronize_params => out.event(p.hEvent);
        // Repeated queries are merged by handle before the driver is reached.
        cuStreamQuery_params | "cudaStreamQuery_v3020" | "cudaStreamQuery_v7000" => out.on(p.hStream);
        cuEventQuery_params | "cudaEventQuery_v3020" => out.event(p.hEvent);
        cuEventRecord_params => out.on(p.hStream).event(p.hEvent);
        cuEventRecordWithFlags_params => out.on(p.hStream).event(p.hEvent).flags(p.flags);
        cuStreamWaitEvent_params => out.on(p.hStream).event(p.hEvent);
        cuCtxRecordEvent_params => out.within(p.hCtx).event(p.hEvent);
        cuCtxWaitEvent_params => out.within(p.hCtx).event(p.hEvent);
        cuGreenCtxRecordEvent_params => out.within(p.hCtx).event(p.hEvent);
        cuGreenCtxWaitEvent_params => out.within(p.hCtx).event(p.hEvent);
        cuStreamWaitValue32_v2_params | "cuStreamWaitValue32" =>
            out.on(p.stream).at(p.addr).bytes(4).value(p.value.into()).flags(p.flags);
        cuStreamWaitValue64_v2_params | "cuStreamWaitValue64" =>
            out.on(p.stream).at(p.addr).bytes(8).value(p.value).flags(p.flags);
        cuStreamWriteValue32_v2_params | "cuStreamWriteValue32" =>
            out.on(p.stream).at(p.addr).bytes(4).value(p.value.into()).flags(p.flags);
        cuStreamWriteValue64_v2_params | "cuStreamWriteValue64" =>
            out.on(p.stream).at(p.addr).bytes(8).value(p.value).flags(p.flags);
        cuStreamBatchMemOp_v2_params | "cuStreamBatchMemOp" =>
            std::mem::replace(&mut out.on(p.stream).parts, Parts::Batch(p.paramArray, p.count));
        cuStreamBeginCapture_v2_params | "cuStreamBeginCapture" => out.on(p.hStream);
        cuStreamBeginCaptureToGraph_params => out.on(p.hStream);
        cuStreamBeginRecaptureToGraph_params => out.on(p.hStream);
        cuStreamBeginCaptureToCig_params => out.on(p.hStream);
        cuStreamEndCaptureToCig_params => out.on(p.hStream);
        cuStreamEndCapture_params => out.on(p.hStream);
        cuStreamAttachMemAsync_params => out.on(p.hStream).at(p.dptr);
        cuMemPrefetchAsync_params => out.on(p.hStream).at(p.devPtr).bytes(p.count);
        cuMemPrefetchAsync_v2_params => out.on(p.hStream).at(p.devPtr).bytes(p.count);
        cuMemPrefetchBatchAsync_params => out.on(p.hStream);
        cuMemDiscardBatchAsync_params => out.on(p.hStream);
        cuMemDiscardAndPrefetchBatchAsync_params => out.on(p.hStream);
        cuMemBatchDecompressAsync_params => out.on(p.stream);
        cuMemMapArrayAsync_params => out.on(p.hStream);
        cuGraphicsMapResources_params => out.on(p.hStream);
        cuGraphicsUnmapResources_params => out.on(p.hStream);
        cuWaitExternalSemaphoresAsync_params => out.on(p.stream);
        cuSignalExternalSemaphoresAsync_params => out.on(p.stream);
    });
    None
}

fn copy(name: &str) -> Option<ParameterReader> {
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
        cuMemcpyPeer_params => out.on_default().between(p.dstContext, p.srcContext)
            .copies((Device, p.dstDevice), (Device, p.srcDevice), p.ByteCount);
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
        cuMemcpyAtoA_v2_params => out.on_default().copies((Device, 0), (Device, 0), p.ByteCount);
        cuMemcpyAtoD_v2_params => out.on_default().copies((Device, p.dstDevice), (Device, 0), p.ByteCount);
        cuMemcpyDtoA_v2_params => out.on_default().copies((Device, 0), (Device, p.srcDevice), p.ByteCount);
        cuMemcpyWithAttributesAsync_params =>
            out.on(p.hStream).copies((Unified, p.dst), (Unified, p.src), p.size);
        cuMemcpy3DWithAttributesAsync_params => {
            out.on(p.hStream);
            // SAFETY: the driver is about to read the same description.
            unsafe { p.op.as_ref() }.map(|copy| copy_box(out, copy))
        };
        cuMemcpy3DPeer_params => {
            // SAFETY: as above.
            _ = unsafe { p.pCopy.as_ref() }.map(|c| out.between(c.dstContext, c.srcContext));
            described!(out, p.pCopy, layers).on_default()
        };
        cuMemcpy2D_v2_params | "cuMemcpy2DUnaligned_v2" => described!(out, p.pCopy).on_default();
        cuMemcpy2DAsync_v2_params => described!(out, p.pCopy).on(p.hStream);
        cuMemcpy3D_v2_params => described!(out, p.pCopy, layers).on_default();
        cuMemcpy3DAsync_v2_params => described!(out, p.pCopy, layers).on(p.hStream);
        cuMemcpy3DPeerAsync_params => described!(out, p.pCopy, layers).on(p.hStream);
        cuMemcpyBatchAsync_params => out.on(p.hStream);
        cuMemcpyBatchAsync_v2_params => out.on(p.hStream);
        cuMemcpy3DBatchAsync_params => out.on(p.hStream);
        cuMemcpy3DBatchAsync_v2_params => out.on(p.hStream);
    });
    None
}

fn memset(name: &str) -> Option<ParameterReader> {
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

fn resource(name: &str) -> Option<ParameterReader> {
    const DEVICE: u32 = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    const PINNED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    const MANAGED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
    readers!(name, |p, out| {
        cuMemAlloc_v2_params => out.allocates(p.dptr, p.bytesize, DEVICE);
        cuMemAllocPitch_v2_params => out.bytes(product([p.WidthInBytes, p.Height, 1])).value(p.Height as u64)
            .obtains(p.dptr, Size::Rows { pitch: p.pPitch, count: p.Height as u64 }, DEVICE);
        cuIpcOpenMemHandle_v2_params | "cuIpcOpenMemHandle" => out.obtains(p.pdptr, Size::Untold, DEVICE);
        cuMemPoolImportPointer_params => out.obtains(p.ptr_out, Size::Untold, DEVICE);
        cuExternalMemoryGetMappedBuffer_params => out.obtains(p.devPtr, Size::Untold, DEVICE);
        cuGraphicsResourceGetMappedPointer_v2_params => out.obtains(p.pDevPtr, Size::Written(p.pSize), DEVICE);
        cuModuleGetGlobal_v2_params => out.obtains(p.dptr, Size::Written(p.bytes), DEVICE);
        cuLibraryGetGlobal_params => out.obtains(p.dptr, Size::Written(p.bytes), DEVICE);
        cuLibraryGetManaged_params => out.obtains(p.dptr, Size::Written(p.bytes), MANAGED);
        cuMemAllocManaged_params => out.allocates(p.dptr, p.bytesize, MANAGED);
        cuMemAllocHost_v2_params => out.allocates(p.pp, p.bytesize, PINNED);
        cuMemHostAlloc_params => out.allocates(p.pp, p.bytesize, PINNED);
        cuMemAllocAsync_params => out.on(p.hStream).allocates(p.dptr, p.bytesize, DEVICE);
        cuMemAllocFromPoolAsync_params => out.on(p.hStream).allocates(p.dptr, p.bytesize, DEVICE);
        cuMemHostRegister_v2_params | "cuMemHostRegister" => out.registers(p.p as u64, p.bytesize, PINNED);
        cuMemMap_params => out.registers(p.ptr, p.size, DEVICE);
        cuMemFree_v2_params => out.frees(p.dptr);
        cuIpcCloseMemHandle_params => out.frees(p.dptr);
        cuMemFreeHost_params => out.frees(p.p as u64);
        cuMemFreeAsync_params => out.on(p.hStream).frees(p.dptr);
        cuMemHostUnregister_params => out.frees(p.p as u64);
        cuMemUnmap_params => out.frees(p.ptr);
        cuStreamCreate_params => out.creates(p.phStream, p.Flags);
        cuStreamCreateWithPriority_params => out.creates(p.phStream, p.flags);
        cuGreenCtxStreamCreate_params => out.within(p.greenCtx).creates(p.phStream, p.flags);
        cuStreamDestroy_v2_params | "cuStreamDestroy" => out.causes(Effect::DestroysStream(p.hStream as usize));
        cuGreenCtxCreate_params => out.causes(Effect::CreatesGreen(p.phCtx));
        cuCtxDestroy_v2_params => out.within(p.ctx);
        cuIpcGetEventHandle_params => out.event(p.event).causes(Effect::SharesEvent(p.pHandle));
        cuIpcOpenEventHandle_params => out.value(ipc_key(&p.handle)).causes(Effect::OpensEvent(p.phEvent));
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
