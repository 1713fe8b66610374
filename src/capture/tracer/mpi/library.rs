//! The program's MPI library, which is only asked what it knows without communicating.

use std::ffi::{CString, c_char, c_int, c_void};
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use crate::sys::{self, FastHasher, FastMap, lock};
use crate::{locate, modules};

/// A pointer in Open MPI and in the standard ABI of MPI 5, and an `int` in MPICH and its kin.
type Handle = usize;
type Query<T> = extern "C" fn(Handle, &mut T) -> c_int;
pub type FromFortran = extern "C" fn(c_int) -> Handle;

const MPICH_WORLD: Handle = 0x4400_0000;
const STANDARD_WORLD: Handle = 0x101;

pub struct Library {
    world: Handle,
    /// The bits of a word that belong to a handle.
    mask: Handle,
    pub fortran_communicator: Option<FromFortran>,
    pub fortran_datatype: Option<FromFortran>,
    is_initialized: extern "C" fn(&mut c_int) -> c_int,
    is_inter: Query<c_int>,
    rank: Query<c_int>,
    size: Query<c_int>,
    group: Query<Handle>,
    free_group: extern "C" fn(&mut Handle) -> c_int,
    translate: extern "C" fn(Handle, c_int, *const u32, Handle, *mut u32) -> c_int,
    type_size: Query<c_int>,
    type_name: extern "C" fn(Handle, *mut c_char, &mut c_int) -> c_int,
    communicators: Mutex<FastMap<Handle, Option<Arc<Communicator>>>>,
}

pub struct Communicator {
    /// A hash of its members, on which they agree without a word.
    pub id: u64,
    pub member: u32,
    /// Their ranks in the world.
    pub members: Vec<u32>,
}

/// The definition that the program would use, were it not for the one at `own`. Python loads MPI
/// where no general search finds it.
pub fn next(name: &str, own: usize) -> Option<usize> {
    const RTLD_DEFAULT: isize = 0;
    const RTLD_NEXT: isize = -1;
    // SAFETY: only an address is asked for, in a scope that the loader knows.
    let look = |scope: *mut c_void| {
        Some(unsafe { sys::function::<usize>(scope, name) }).filter(|&at| at != 0 && at != own)
    };
    let loaded = || {
        let is_library = |path: &&PathBuf| path.to_string_lossy().contains(".so");
        locate::mapped_files().iter().filter(is_library).find_map(|path| {
            let path = CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
            sys::loaded_library(&path).and_then(look)
        })
    };
    let found =
        look(if own == 0 { RTLD_DEFAULT } else { RTLD_NEXT } as *mut c_void).or_else(loaded);
    sys::dlerror();
    found
}

/// # Safety
/// `F` is the type of the function.
unsafe fn function<F>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    next(name, 0).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// How many processes a collective's arrays speak of. It needs no knowledge of the handles.
pub fn partners(communicator: Handle, is_local: bool) -> Option<usize> {
    static QUERIES: OnceLock<[Option<Query<c_int>>; 3]> = OnceLock::new();
    let names = ["PMPI_Comm_test_inter", "PMPI_Comm_size", "PMPI_Comm_remote_size"];
    // SAFETY: the types are those of the standard.
    let [is_inter, local, remote] =
        *QUERIES.get_or_init(|| names.map(|name| unsafe { function(name) }));
    let size = if is_local || ask(is_inter?, communicator)? == 0 { local } else { remote };
    ask(size?, communicator)?.try_into().ok()
}

/// The binary interfaces whose handles are known.
#[derive(Clone, Copy, PartialEq)]
enum Abi {
    Standard,
    OpenMpi,
    Mpich,
}

impl Abi {
    /// Of the library that the program's calls reach. One that translates them for another, as
    /// MPItrampoline does, has handles of its own, whatever else is loaded.
    fn find() -> Option<Self> {
        let holder = |name| Some(modules::holding(&[next(name, 0)? as u64]).first()?.start);
        let library = holder("PMPI_Comm_rank")?;
        let has = |name| holder(name) == Some(library);
        let (mut major, mut minor) = (0, 0);
        if has("PMPI_Abi_get_version") {
            type Version = extern "C" fn(&mut c_int, &mut c_int) -> c_int;
            // SAFETY: the type is that of the standard. It gives -1 in a library with its own ABI.
            let version = unsafe { function::<Version>("PMPI_Abi_get_version") }?;
            version(&mut major, &mut minor);
        }
        match major {
            1 => Some(Self::Standard),
            2.. => None,
            // The two ways to spell `MPI_COMM_DUP_FN`, which every library of those ABIs exports.
            _ if has("OMPI_C_MPI_COMM_DUP_FN") => Some(Self::OpenMpi),
            _ => has("MPIR_Dup_fn").then_some(Self::Mpich),
        }
    }
}

impl Library {
    /// `None` for one whose handles are not known, and for a program that uses only sessions: it
    /// has no `MPI_COMM_WORLD`, and asking about that would end it.
    pub fn get() -> Option<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        // SAFETY: the types are those of the standard.
        let library = LIBRARY.get_or_init(|| unsafe { Self::find() }).as_ref()?;
        let mut has_world = 0;
        (library.is_initialized)(&mut has_world);
        (has_world != 0).then_some(library)
    }

    unsafe fn find() -> Option<Self> {
        let abi = Abi::find()?;
        let (world, from_fortran) = match abi {
            Abi::Standard => (STANDARD_WORLD, Some("fromint")),
            Abi::OpenMpi => (next("ompi_mpi_comm_world", 0)?, Some("f2c")),
            Abi::Mpich => (MPICH_WORLD, None),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let converter = |kind: &str| function(&format!("PMPI_{kind}_{}", from_fortran?));
            Some(Self {
                world,
                mask: if abi == Abi::Mpich { u32::MAX as Handle } else { Handle::MAX },
                fortran_communicator: converter("Comm"),
                fortran_datatype: converter("Type"),
                is_initialized: function("PMPI_Initialized")?,
                is_inter: function("PMPI_Comm_test_inter")?,
                rank: function("PMPI_Comm_rank")?,
                size: function("PMPI_Comm_size")?,
                group: function("PMPI_Comm_group")?,
                free_group: function("PMPI_Group_free")?,
                translate: function("PMPI_Group_translate_ranks")?,
                type_size: function("PMPI_Type_size")?,
                type_name: function("PMPI_Type_get_name")?,
                communicators: Mutex::default(),
            })
        }
    }

    /// The size of `MPI_COMM_WORLD`, and the process's rank in it.
    pub fn size_and_rank(&self) -> Option<(u32, u32)> {
        Some((ask(self.size, self.world)? as u32, ask(self.rank, self.world)? as u32))
    }

    /// `None` for an intercommunicator.
    pub fn communicator(&self, handle: Handle) -> Option<Arc<Communicator>> {
        let mut known = lock(&self.communicators);
        known
            .entry(handle & self.mask)
            .or_insert_with(|| self.describe(handle).map(Arc::new))
            .clone()
    }

    /// A handle that was freed can be given out again.
    pub fn forget_communicators(&self) {
        lock(&self.communicators).retain(|&handle, _| handle == self.world);
    }

    fn describe(&self, handle: Handle) -> Option<Communicator> {
        (ask(self.is_inter, handle)? == 0).then_some(())?;
        let (member, size) = (ask(self.rank, handle)? as u32, ask(self.size, handle)?);
        let mut groups = [ask(self.group, handle)?, ask(self.group, self.world)?];
        let own = Vec::from_iter(0..size as u32);
        let mut members = own.clone();
        let status =
            (self.translate)(groups[0], size, own.as_ptr(), groups[1], members.as_mut_ptr());
        groups.iter_mut().for_each(|group| _ = (self.free_group)(group));
        let mut hasher = FastHasher::default();
        members.hash(&mut hasher);
        (status == 0).then(|| Communicator { id: hasher.finish(), member, members })
    }

    pub fn size_of(&self, datatype: Handle) -> Option<u64> {
        ask(self.type_size, datatype)?.try_into().ok()
    }

    pub fn name_of(&self, datatype: Handle) -> Vec<u8> {
        // Twice the longest `MPI_MAX_OBJECT_NAME`.
        let (mut name, mut length) = (vec![0_u8; 256], 0);
        (self.type_name)(datatype, name.as_mut_ptr().cast(), &mut length);
        name.truncate(length as usize);
        name
    }
}

fn ask<T: Default>(query: Query<T>, handle: Handle) -> Option<T> {
    let mut answer = T::default();
    (query(handle, &mut answer) == 0).then_some(answer)
}
