//! The functions that are logged. build.rs reads this too, to choose those that `try` wraps.

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Launch,
    /// Blocks until GPU work ends.
    Wait,
    Query,
    /// Any other call that submits or orders work, and frequent ones that may load a kernel.
    Work,
    /// Allocates, frees, loads or configures, and so is rare in most programs.
    Resource,
    /// Orders nothing and is frequent, so it is logged only when it fails or takes long.
    Minor,
    CreateContext,
    DestroyContext,
    /// Ends the context only if nothing else holds it.
    ReleaseContext,
    StartProfiler,
    StopProfiler,
}

/// The first row with a name that the function's name starts with decides.
const ROLES: &[(Option<Role>, &str)] = &[
    (
        None,
        "cuMemcpy_v2 cuMemPoolGet cuMemHostGet cuGraphMem cuModuleGetLoadingMode \
         cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount \
         cuEventCreateFrom",
    ),
    (Some(Role::Launch), "cuLaunchKernel cuLaunchCooperativeKernel cuLaunchGrid"),
    (
        Some(Role::Wait),
        "cuStreamSynchronize cuEventSynchronize cuCtxSynchronize cudaStreamSynchronize \
         cudaEventSynchronize cudaDeviceSynchronize cudaThreadSynchronize \
         cudaExecutionCtxSynchronize",
    ),
    (Some(Role::Query), "cuStreamQuery cuEventQuery cudaStreamQuery cudaEventQuery"),
    (
        Some(Role::Work),
        "cuMemcpy cuMemset cuMemPrefetch cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync \
         cuGraphLaunch cuGraphUpload cuLaunchHostFunc cuStreamAddCallback cuEventRecord \
         cuStreamWait cuStreamWriteValue cuStreamBatchMemOp cuStreamBeginCapture \
         cuStreamEndCapture cuStreamAttachMem cuWaitExternal cuSignalExternal cuCtxRecordEvent \
         cuCtxWaitEvent cudaMemcpy cudaMemset cudaMemPrefetch cudaMallocAsync \
         cudaMallocFromPoolAsync cudaFreeAsync cudaGraphLaunch cudaGraphUpload cudaLaunchHostFunc \
         cudaStreamAddCallback cudaEventRecord cudaStreamWaitEvent cudaStreamBeginCapture \
         cudaStreamEndCapture cudaStreamAttachMem cudaWaitExternal cudaSignalExternal \
         cuKernelGetFunction cuFuncSet cuKernelSet cudaFuncSet cudaKernelSet \
         cuKernelGetAttribute cuFuncGetAttribute cuOccupancyMax cuGreenCtxRecordEvent \
         cuGreenCtxWaitEvent cudaExecutionCtxRecordEvent cudaExecutionCtxWaitEvent \
         cuStreamBeginRecapture cudaStreamBeginRecapture cuMemDiscard cudaMemDiscard \
         cuMemBatchDecompress cuGraphicsMapResources cuGraphicsUnmapResources \
         cudaGraphicsMapResources cudaGraphicsUnmapResources",
    ),
    (
        Some(Role::Resource),
        "cuMemAlloc cuMemFree cuMemHost cuMemCreate cuMemRelease cuMemMap cuMemUnmap \
         cuMemSetAccess cuMemPoolTrimTo cuMemPoolDestroy cuArrayCreate cuArray3DCreate \
         cuArrayDestroy cuIpcOpenMem cuIpcCloseMem cuModuleLoad cuModuleUnload cuModuleGetFunction \
         cuModuleGetGlobal cuLibraryLoad cuLibraryUnload cuLibraryGetKernel cuLibraryGetModule \
         cuLibraryGetGlobal cuFuncLoad cuLinkAdd cuLinkComplete cuCtxSetLimit cuCtxSetCacheConfig \
         cuCtxSetSharedMemConfig cuCtxEnablePeerAccess cuStreamCreate cuGreenCtxStreamCreate \
         cuStreamDestroy cuGraphInstantiate cuGraphExecUpdate cuGraphExecDestroy \
         cuDeviceGraphMemTrim cudaMalloc cudaFree cudaHostAlloc cudaHostRegister \
         cudaHostUnregister cudaMemPoolTrimTo cudaMemPoolDestroy cudaIpcOpenMem cudaIpcCloseMem \
         cudaLibraryLoad cudaLibraryUnload cudaDeviceSetLimit cudaDeviceSetCacheConfig \
         cudaDeviceSetSharedMemConfig cudaDeviceEnablePeerAccess cudaStreamCreate \
         cudaStreamDestroy cudaGraphInstantiate cudaGraphExecUpdate cudaGraphExecDestroy \
         cudaDeviceGraphMemTrim cudaFuncGetAttributes cuIpcGetEvent cuIpcOpenEvent \
         cudaIpcGetEvent cudaIpcOpenEvent cuMemPoolImportPointer cuExternalMemoryGetMappedBuffer \
         cuGraphicsResourceGetMappedPointer cuLibraryGetManaged cuGreenCtxCreate \
         cuGreenCtxDestroy cuGraphAddHostNode cuGraphConditionalHandleCreate",
    ),
    (Some(Role::Minor), "cudaSetDevice cudaEventElapsedTime"),
    (Some(Role::CreateContext), "cuCtxCreate cuDevicePrimaryCtxRetain"),
    (Some(Role::DestroyContext), "cuCtxDestroy cuDevicePrimaryCtxReset cudaDeviceReset"),
    (Some(Role::ReleaseContext), "cuDevicePrimaryCtxRelease"),
    (Some(Role::StartProfiler), "cuProfilerStart cudaProfilerStart"),
    (Some(Role::StopProfiler), "cuProfilerStop cudaProfilerStop"),
];

pub fn role(name: &str) -> Option<Role> {
    let is_named = |starts: &str| starts.split(' ').any(|start| name.starts_with(start));
    ROLES.iter().find(|(_, starts)| is_named(starts))?.0
}
