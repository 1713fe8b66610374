//! CUDA's status codes. The runtime and the driver number them alike.

pub use crate::trace::is_sticky;

pub const OUT_OF_MEMORY: i32 = 2;
pub const ASSERTION: i32 = 710;
const NOT_INITIALIZED: i32 = 3;
const INVALID_CONTEXT: i32 = 201;
const NOT_READY: i32 = 600;
const CONTEXT_DESTROYED: i32 = 709;
/// Calls from exit handlers get this once CUDA has been torn down.
const UNLOADING: i32 = 4;

pub fn is_error(status: i32) -> bool {
    !matches!(status, 0 | NOT_READY | UNLOADING)
}

/// The calling thread has no context, or CUDA is not running.
pub fn lacks_context(status: i32) -> bool {
    matches!(status, NOT_INITIALIZED | INVALID_CONTEXT | CONTEXT_DESTROYED)
}

/// `error 700 (illegal address)`.
pub fn describe(status: i32) -> String {
    let meaning = match status {
        1 => "invalid value",
        2 => "out of memory",
        3 => "not initialized",
        9 => "invalid launch configuration",
        12 => "invalid pitch",
        13 => "invalid symbol",
        21 => "invalid copy direction",
        35 => "driver too old for the runtime",
        46 => "device unavailable",
        98 => "invalid device function",
        100 => "no device",
        101 => "invalid device",
        200 => "invalid kernel image",
        201 => "invalid context",
        209 => "no kernel image for this GPU",
        214 => "uncorrectable ECC error",
        217 => "peer access unsupported",
        218 => "invalid PTX",
        220 => "uncorrectable NVLink error",
        222 => "unsupported PTX version",
        226 => "contained GPU error",
        304 => "operating system call failed",
        400 => "invalid handle",
        401 => "illegal state",
        500 => "symbol not found",
        700 => "illegal address",
        701 => "too many resources for the launch",
        702 => "launch timed out",
        704 => "peer access already enabled",
        705 => "peer access not enabled",
        709 => "context destroyed",
        710 => "device-side assertion",
        712 => "host memory already registered",
        713 => "host memory not registered",
        714 => "hardware stack error",
        715 => "illegal instruction",
        716 => "misaligned address",
        717 => "invalid address space",
        718 => "invalid program counter",
        719 => "launch failure",
        720 => "cooperative launch too large",
        721 => "tensor memory not freed",
        800 => "not permitted",
        801 => "not supported",
        810 => "ended by the MPS server",
        900 => "not allowed during stream capture",
        901 => "stream capture invalidated",
        906 => "legacy stream used during capture",
        911 => "external device failed",
        999 => "unknown",
        _ => return format!("error {status}"),
    };
    format!("error {status} ({meaning})")
}
