//! A call that the program makes, and what its arguments mean.

use cupti_sys::{
    CU_MEMCPY_OPERAND_TYPE_POINTER, CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_UNIFIED, CUDA_MEMCPY2D,
    CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP,
};

use crate::driver::{self, Arguments, LEGACY, Memory, PER_THREAD, Status};
use crate::functions::Kind;
use crate::hooks::Hook;

pub struct Call<'a> {
    pub hook: &'a Hook,
    pub arguments: Arguments,
}

/// The start of `CUlaunchConfig`.
#[repr(C)]
struct Configuration {
    shape: [u32; 6],
    _shared_bytes: u32,
    stream: usize,
}

/// A plain copy between the host and a device.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub host: usize,
    pub device: usize,
    pub bytes: usize,
    pub is_upload: bool,
    pub is_pinned: bool,
    pub is_async: bool,
    pub stream: usize,
}

impl Call<'_> {
    pub fn kind(&self) -> Kind {
        self.hook.function.kind
    }

    #[inline]
    pub fn forward(&self) -> Status {
        driver::invoke(self.hook.real, &self.arguments)
    }

    pub fn submits(&self) -> bool {
        use Kind::*;
        matches!(
            self.kind(),
            Launch
                | LaunchConfigured
                | LaunchGraph
                | Upload
                | Download
                | Copy
                | Copy2D
                | Copy3D
                | CopyWithAttributes
                | CopyBatch
                | CopyBox
                | CopyBoxes
                | DownloadArray
                | DeviceWork
        )
    }

    fn configuration(&self) -> Option<&Configuration> {
        let first = self.arguments[0] as *const Configuration;
        // SAFETY: that function's first argument is null or a configuration.
        if self.kind() == Kind::LaunchConfigured { unsafe { first.as_ref() } } else { None }
    }

    pub fn stream(&self) -> Option<usize> {
        let named = self.hook.function.stream.map(|at| self.arguments[at]);
        match named
            .or(self.configuration().map(|config| config.stream))
            .or(self.submits().then_some(0))?
        {
            0 => Some(if self.hook.is_per_thread { PER_THREAD } else { LEGACY }),
            stream => Some(stream),
        }
    }

    /// The kernel, and the sizes of its grid and blocks.
    pub fn launch(&self) -> Option<(usize, [u32; 6])> {
        let plain = || (self.arguments[0], std::array::from_fn(|at| self.arguments[1 + at] as u32));
        let configured = self.configuration().map(|config| (self.arguments[1], config.shape));
        configured.or((self.kind() == Kind::Launch).then(plain))
    }

    pub fn transfer(&self) -> Option<Transfer> {
        let [to, from, bytes, ..] = self.arguments;
        let is_plain = matches!(self.kind(), Kind::Upload | Kind::Download | Kind::Copy);
        if is_plain { self.part(to, from, bytes) } else { None }
    }

    /// One of the copies that it makes, if that is between the host and a device.
    pub fn part(&self, to: usize, from: usize, bytes: usize) -> Option<Transfer> {
        let is_device = |address| driver::memory(address) == Memory::Device;
        let is_upload = match self.kind() {
            Kind::Upload => true,
            Kind::Download => false,
            _ if is_device(to) != is_device(from) => is_device(to),
            _ => return None,
        };
        let (host, device) = if is_upload { (from, to) } else { (to, from) };
        let memory = driver::memory(host);
        (bytes > 0 && host != 0 && memory != Memory::Device).then_some(Transfer {
            host,
            device,
            bytes,
            is_upload,
            is_pinned: memory == Memory::Pinned,
            is_async: self.hook.function.stream.is_some(),
            stream: self.stream()?,
        })
    }

    /// Whether it copies rows, or an array, to something other than a device or an array.
    ///
    /// # Safety
    /// The driver has accepted the call.
    pub unsafe fn downloads_rows(&self) -> bool {
        let is_host = |address| driver::memory(address as usize) != Memory::Device;
        let to_host = |kind, address| {
            kind == CU_MEMORYTYPE_HOST || kind == CU_MEMORYTYPE_UNIFIED && is_host(address)
        };
        let [first, second, ..] = self.arguments;
        // SAFETY: each kind says what its arguments are, and an operand's type which form it has.
        unsafe {
            let boxes = match self.kind() {
                Kind::Copy2D => {
                    let copy = &*(first as *const CUDA_MEMCPY2D);
                    return to_host(copy.dstMemoryType, copy.dstDevice);
                }
                // That of a copy between peers has the same layout.
                Kind::Copy3D => {
                    let copy = &*(first as *const CUDA_MEMCPY3D);
                    return to_host(copy.dstMemoryType, copy.dstDevice);
                }
                Kind::CopyBox => list::<CUDA_MEMCPY3D_BATCH_OP>(first, 1),
                Kind::CopyBoxes => list(second, first),
                kind => return kind == Kind::DownloadArray,
            };
            boxes.iter().any(|CUDA_MEMCPY3D_BATCH_OP { dst, .. }| {
                dst.type_ == CU_MEMCPY_OPERAND_TYPE_POINTER && is_host(dst.op.ptr.ptr)
            })
        }
    }
}

/// # Safety
/// `first` is null, or the address of `count` items.
pub unsafe fn list<'a, T>(first: usize, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first as *const T, count) } }
}

impl Transfer {
    /// The size up to which a download counts as a value that the host asks for.
    const SMALL: usize = 64 << 10;

    pub fn is_readback(&self) -> bool {
        !self.is_upload && self.bytes <= Self::SMALL
    }

    pub fn enqueue(&self) -> Status {
        match self.is_upload {
            true => cuda!(c"cuMemcpyHtoDAsync_v2", self.device, self.host, self.bytes, self.stream),
            false => {
                cuda!(c"cuMemcpyDtoHAsync_v2", self.host, self.device, self.bytes, self.stream)
            }
        }
    }

    /// The same download, into pinned memory of the interposer's.
    pub fn staged(&self) -> Option<Self> {
        Some(Self { host: driver::pinned(self.bytes)?, is_pinned: true, ..*self })
    }

    /// # Safety
    /// The host's side must still be there.
    pub unsafe fn content<'a>(&self) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.host as *mut u8, self.bytes) }
    }
}
