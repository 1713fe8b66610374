//! The few driver calls that the doctor makes, behind a safe interface.
//!
//! They run in a short-lived child process, whose exit frees everything, so nothing here does.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{DriverError, result};

use super::checkup::Gpu;
use crate::trace::Ns;

pub type Result<T> = std::result::Result<T, DriverError>;

pub const STREAMS: usize = 32;
/// How many kernels can leave their start and end times at once.
pub const SLOTS: usize = 2 * STREAMS;
/// The size of each buffer: room for two of the largest copies.
pub const BUFFER_BYTES: usize = 128 << 20;

/// Proof that the driver's library is loaded; without it, cudarc panics on every call.
pub struct Driver(());

impl Driver {
    pub fn load() -> Option<Self> {
        // SAFETY: this only tries to load NVIDIA's library by its usual names.
        unsafe { sys::is_culib_present() }.then_some(Self(()))
    }

    pub fn cuda_version(&self) -> Option<String> {
        let mut version = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().ok()?;
        Some(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    pub fn count_gpus(&self) -> Result<u32> {
        result::init()?;
        Ok(result::device::get_count()? as u32)
    }

    pub fn describe(&self, number: u32) -> Result<Gpu> {
        let device = result::device::get(number as c_int)?;
        // SAFETY: the driver has just returned `device`.
        let get = |what| unsafe { result::device::get_attribute(device, what) }.map(|n| n as u32);
        let name = result::device::get_name(device)?;
        let is_tcc = get(Attribute::CU_DEVICE_ATTRIBUTE_TCC_DRIVER)? != 0;
        Ok(Gpu {
            number,
            pci_bus_id: pci_bus_id(device),
            compute_capability: (
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            sm_count: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            copy_engines: get(Attribute::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?,
            is_integrated: get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            driver_model: cfg!(windows).then(|| if is_tcc { "TCC" } else { "WDDM" }.to_owned()),
            uses_mig: name.contains("MIG"),
            uses_mps: uses_mps(device),
            name,
        })
    }

    pub fn open(&self, number: u32) -> Result<TestContext> {
        let device = result::device::get(number as c_int)?;
        let ptx = CString::new(include_str!("hold.ptx")).unwrap_or_default();
        let stamp_bytes = SLOTS * size_of::<[u64; 2]>();
        // SAFETY: each handle comes from the call before it, `ptx` ends in a zero byte, and each
        // buffer is written within the size that it was allocated with.
        unsafe {
            result::ctx::set_current(result::primary_ctx::retain(device)?)?;
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            let stamps = result::malloc_host(stamp_bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            stamps.write_bytes(0, stamp_bytes);
            let mut stamps_on_gpu = 0;
            sys::cuMemHostGetDevicePointer_v2(&mut stamps_on_gpu, stamps, 0).result()?;
            Ok(TestContext {
                hold: result::module::get_function(module, c"hold".to_owned())?,
                streams: (0..STREAMS)
                    .map(|_| result::stream::create(result::stream::StreamKind::NonBlocking))
                    .collect::<Result<_>>()?,
                stamps: stamps.cast(),
                stamps_on_gpu,
            })
        }
    }
}

fn pci_bus_id(device: sys::CUdevice) -> Option<String> {
    let mut text = [0u8; 32];
    // SAFETY: the driver writes at most the given number of bytes.
    unsafe { sys::cuDeviceGetPCIBusId(text.as_mut_ptr().cast::<c_char>(), 32, device) }
        .result()
        .ok()?;
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
}

/// The attribute is newer than the bindings, which are kept old so that old drivers work.
fn uses_mps(device: sys::CUdevice) -> Option<bool> {
    const MPS_ENABLED: c_int = 133;
    type GetAttribute = unsafe extern "C" fn(*mut c_int, c_int, sys::CUdevice) -> c_int;
    let mut value = 0;
    // SAFETY: that is the function's signature, and it rejects an attribute that it does not know.
    let status = unsafe {
        let get = sys::culib().get::<GetAttribute>(b"cuDeviceGetAttribute").ok()?;
        get(&mut value, MPS_ENABLED, device)
    };
    (status == 0).then_some(value != 0)
}

/// A context with streams and a kernel that takes as long as it is told to.
pub struct TestContext {
    hold: sys::CUfunction,
    streams: Vec<sys::CUstream>,
    /// `SLOTS` pairs of GPU clock readings, in host memory that kernels write to.
    stamps: *mut [u64; 2],
    stamps_on_gpu: sys::CUdeviceptr,
}

/// `BUFFER_BYTES` on the GPU and as many on the host. Only the driver ever touches them.
#[derive(Clone, Copy)]
pub struct Buffers {
    host: *mut u8,
    gpu: sys::CUdeviceptr,
}

impl TestContext {
    /// Pinned and pageable host memory, with the same memory on the GPU.
    pub fn allocate(&self) -> Result<(Buffers, Buffers)> {
        // SAFETY: the context is current, and the memory is never read as a Rust value.
        let (gpu, pinned) =
            unsafe { (result::malloc_sync(BUFFER_BYTES)?, result::malloc_host(BUFFER_BYTES, 0)?) };
        let pageable = vec![1u8; BUFFER_BYTES].leak().as_mut_ptr();
        Ok((Buffers { host: pinned.cast(), gpu }, Buffers { host: pageable, gpu }))
    }

    pub fn launch(&self, stream: usize, slot: usize, duration: Ns) -> Result<()> {
        assert!(slot < SLOTS);
        let mut duration = duration as u64;
        let mut stamps = self.stamps_on_gpu + (slot * size_of::<[u64; 2]>()) as u64;
        let mut arguments: [*mut c_void; 2] =
            [(&raw mut duration).cast(), (&raw mut stamps).cast()];
        let one = (1, 1, 1);
        // SAFETY: the arguments match the kernel's two parameters, and the slot exists.
        unsafe {
            result::launch_kernel(self.hold, one, one, 0, self.streams[stream], &mut arguments)
        }
    }

    /// Copies the buffers' `part`th stretch of `bytes` to the GPU.
    pub fn upload(&self, stream: usize, buffers: Buffers, part: usize, bytes: usize) -> Result<()> {
        let (host, gpu) = buffers.part(part, bytes);
        // SAFETY: `part` checked the bounds, and the buffers live until the process ends.
        unsafe { sys::cuMemcpyHtoDAsync_v2(gpu, host, bytes, self.streams[stream]) }.result()
    }

    /// Copies the buffers' `part`th stretch of `bytes` to the host.
    pub fn download(
        &self,
        stream: usize,
        buffers: Buffers,
        part: usize,
        bytes: usize,
    ) -> Result<()> {
        let (host, gpu) = buffers.part(part, bytes);
        // SAFETY: `part` checked the bounds, and the buffers live until the process ends.
        unsafe { sys::cuMemcpyDtoHAsync_v2(host, gpu, bytes, self.streams[stream]) }.result()
    }

    pub fn wait_for(&self, stream: usize) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { result::stream::synchronize(self.streams[stream]) }
    }

    pub fn wait_for_all(&self) -> Result<()> {
        result::ctx::synchronize()
    }

    /// The GPU's clock at the start and at the end of the latest kernel that used the slot.
    pub fn stamps(&self, slot: usize) -> [u64; 2] {
        assert!(slot < SLOTS);
        // SAFETY: the slot exists; the read is volatile because the GPU writes there.
        unsafe { self.stamps.add(slot).read_volatile() }
    }
}

impl Buffers {
    fn part(self, part: usize, bytes: usize) -> (*mut c_void, sys::CUdeviceptr) {
        let offset = part * bytes;
        assert!(offset + bytes <= BUFFER_BYTES);
        (self.host.wrapping_add(offset).cast(), self.gpu + offset as u64)
    }
}
