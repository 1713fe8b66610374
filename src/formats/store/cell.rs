//! How one field of the model becomes one SQLite value, and comes back checked.

use rusqlite::types::ValueRef;

use crate::trace::*;

pub trait Cell: Sized {
    const TYPE: &'static str;

    fn store(&self) -> ValueRef<'_>;

    /// `None` if the value cannot be right. `trace` holds the tables that an id may point into.
    fn load(value: ValueRef, trace: &Trace) -> Option<Self>;
}

impl<T: Cell> Cell for Option<T> {
    const TYPE: &'static str = T::TYPE;

    fn store(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::store)
    }

    fn load(value: ValueRef, trace: &Trace) -> Option<Self> {
        match value {
            ValueRef::Null => Some(None),
            _ => T::load(value, trace).map(Some),
        }
    }
}

impl Cell for String {
    const TYPE: &'static str = "TEXT";

    fn store(&self) -> ValueRef<'_> {
        self.as_str().into()
    }

    fn load(value: ValueRef, _: &Trace) -> Option<Self> {
        value.as_str().ok().map(Into::into)
    }
}

macro_rules! integer {
    ($type:ty, $store:expr, $load:expr) => {
        impl Cell for $type {
            const TYPE: &'static str = "INTEGER";

            fn store(&self) -> ValueRef<'_> {
                let store: fn(Self) -> i64 = $store;
                ValueRef::Integer(store(*self))
            }

            fn load(value: ValueRef, trace: &Trace) -> Option<Self> {
                let load: fn(i64, &Trace) -> Option<Self> = $load;
                load(value.as_i64().ok()?, trace)
            }
        }
    };
}

integer!(i64, |value| value, |value, _| Some(value));
integer!(i32, i64::from, |value, _| value.try_into().ok());
integer!(u32, i64::from, |value, _| value.try_into().ok());
integer!(u16, i64::from, |value, _| value.try_into().ok());
integer!(bool, i64::from, |value, _| Some(value != 0));
integer!(Columns, |Columns { start, end }| i64::from(start) << 16 | i64::from(end), |value, _| {
    Columns::new(u16::try_from(value >> 16).ok()?, value as u16)
});
// SQLite has no unsigned integers, so the bits are kept.
integer!(u64, u64::cast_signed, |value, _| Some(value.cast_unsigned()));

/// An id is stored as its row's number, counted from 1.
macro_rules! ids {
    ($($id:ty => $table:ident),*) => {$(
        integer!($id, |id| id.index() as i64 + 1, |number, trace| {
            (1..=trace.$table.len() as i64).contains(&number).then(|| Self::new(number as usize - 1))
        });
    )*};
}

ids! {
    TextId => texts, ProcessId => processes, ThreadId => threads, DeviceId => devices,
    ContextId => contexts, StreamId => streams, EventId => events, WorkId => works, ApiId => apis,
    CallId => calls, OpId => ops, ArgumentsId => arguments, StackId => stacks
}

/// These names are in files on users' disks, so they never change.
macro_rules! names {
    ($($type:ty { $($variant:ident = $name:literal),* })*) => {$(
        impl Cell for $type {
            const TYPE: &'static str = "TEXT";

            fn store(&self) -> ValueRef<'_> {
                match self { $(Self::$variant => $name.into()),* }
            }

            fn load(value: ValueRef, _: &Trace) -> Option<Self> {
                match value.as_str().ok()? {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

names! {
    Recorder { Cuwhy = "cuwhy", Nsys = "nsys", Kineto = "kineto", Xla = "xla" }
    Platform { Unknown = "unknown", Linux = "linux", Windows = "windows", Wsl = "wsl" }
    Framework { PyTorch = "pytorch", Jax = "jax", CuPy = "cupy" }
    StreamKind {
        Legacy = "legacy", Blocking = "blocking", NonBlocking = "non-blocking",
        Unknown = "unknown", Migrations = "migrations"
    }
    Direction {
        HostToDevice = "HtoD", DeviceToHost = "DtoH", DeviceToDevice = "DtoD", HostToHost = "HtoH",
        Peer = "PtoP", Unknown = "unknown"
    }
    Memory {
        Pageable = "pageable", Pinned = "pinned", Device = "device", Array = "array",
        Managed = "managed", Unknown = "unknown"
    }
    RangeKind { Annotation = "annotation", Operator = "operator" }
    ThreadState {
        Running = "running", Tracing = "tracing", Collecting = "collecting", Starved = "starved",
        Gil = "gil", Io = "io", Sleeping = "sleeping", Waiting = "waiting"
    }
    OverheadKind {
        ModuleLoad = "module-load", FunctionLoad = "function-load", Compilation = "compilation",
        CommandBufferFull = "command-buffer-full", HostNode = "host-node", Profiler = "profiler",
        Other = "other"
    }
}
