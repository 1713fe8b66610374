//! Rewrites `src/bindings.rs` from the headers in the folders given as arguments.

use std::error::Error;

const FUNCTIONS: &str = "
    cuptiActivityConfigureUnifiedMemoryCounter cuptiActivityDisable cuptiActivityEnable
    cuptiActivityFlushAll cuptiActivityGetNextRecord cuptiActivityGetNumDroppedRecords
    cuptiActivityRegisterCallbacks cuptiActivitySetAttribute cuptiEnableCallback
    cuptiGetCallbackName cuptiGetContextId cuptiGetDeviceId cuptiGetResultString
    cuptiGetStreamIdEx cuptiGetTimestamp cuptiGetVersion cuptiSetThreadIdType cuptiSubscribe
    cuptiUnsubscribe
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceGetUuid_v2
    cuDeviceTotalMem_v2 cuDriverGetVersion";

const TYPES: &str = "
    CUpti_Activity(Kernel8|Memcpy5|MemcpyPtoP4|Memset4|Overhead|Overhead2|Stream)
    CUpti_Activity(UnifiedMemoryCounter2|MemcpyKind|MemoryKind|Flag)
    CUpti_(CallbackData|CallbackIdResource|CallbackIdState|StateData) CUstream_flags
    Nvtx(ExportTableCallbacks|ExportTableID|CallbackIdCore|CallbackIdCore2|GetExportTableFunc_t)
    nvtx(EventAttributes_t|MessageType_t)";

/// The driver functions whose arguments are read.
const PARAMETERS: &str = "
    cuLaunch(Kernel|KernelEx|CooperativeKernel|HostFunc) cuGraph(Launch|Upload)
    cuMemcpy(Peer)?(Async)? cuMemcpy(HtoD|DtoH|DtoD|HtoA|AtoH|2D|3D)(Async)?_v2
    cuMemcpy3DPeerAsync cuMemcpy(3D)?BatchAsync(_v2)? cuMemsetD(2D)?(8|16|32)(_v2|Async)
    cuMemPrefetchAsync(_v2)? cuEvent(Synchronize|Query|Record|RecordWithFlags)
    cuStream(Synchronize|Query|WaitEvent|AddCallback|Create|CreateWithPriority|Destroy_v2)
    cuStream(WaitValue32|WaitValue64|WriteValue32|WriteValue64|BatchMemOp|BeginCapture)_v2
    cuStream(BeginCaptureToGraph|EndCapture|AttachMemAsync) cuGreenCtxStreamCreate
    cu(Wait|Signal)ExternalSemaphoresAsync
    cuMem(Alloc|AllocPitch|AllocHost|HostRegister|Free)_v2
    cuMem(AllocManaged|HostAlloc|HostUnregister|FreeHost|Map|Unmap)
    cuMem(Alloc|AllocFromPool|Free)Async cuLibraryGetKernel cuModuleGetFunction
    cuCtxSet(Limit|CacheConfig) cu(Func|Kernel)Set(Attribute|CacheConfig)";

fn main() -> Result<(), Box<dyn Error>> {
    let mut header = String::from("#include <cupti.h>\n#include <nvtx3/nvToolsExt.h>\n");
    let mut builder = bindgen::builder();
    for function in FUNCTIONS.split_whitespace() {
        header += &format!("typedef __typeof__({function}) *{function}_fn;\n");
        builder = builder.allowlist_type(format!("{function}_fn"));
    }
    let parameters = PARAMETERS.split_whitespace().map(|function| format!("{function}_params"));
    for pattern in TYPES.split_whitespace().map(String::from).chain(parameters) {
        builder = builder.allowlist_type(pattern);
    }
    builder
        .header_contents("wanted.h", &header)
        .clang_args(std::env::args().skip(1).map(|folder| format!("-I{folder}")))
        .opaque_type("CUlaunchAttribute(_st)?|CUDA_EXTERNAL_SEMAPHORE_.*|CUDA_MEMCPY3D_BATCH_OP.*")
        .use_core()
        .generate_comments(false)
        .prepend_enum_name(false)
        .layout_tests(false)
        .derive_debug(false)
        .generate()?
        .write_to_file(concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs"))?;
    Ok(())
}
