//! Copies CUPTI's activity records into the spool. CUPTI's versions end here: every record is
//! read through its 11.8 layout, which later ones only extend.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::*;

use crate::cupti::Cupti;
use crate::format::{self, chunk, header};
use crate::spool::ChunkWriter;
use crate::sys::{self, FastMap, lock};
use crate::tracer::Tracer;

const KINDS: [CUpti_ActivityKind; 7] = [
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_OVERHEAD,
    CUPTI_ACTIVITY_KIND_STREAM,
    CUPTI_ACTIVITY_KIND_CONTEXT,
];

pub struct Decoder {
    writer: Mutex<ChunkWriter>,
    /// The spool's epoch on CUPTI's clock.
    pub epoch: u64,
    overhead_has_correlation: bool,
    knows_green_contexts: bool,
    follows_migrations: AtomicBool,
}

/// The work on one buffer.
struct Pass<'a> {
    decoder: &'a Decoder,
    tracer: &'a Tracer,
    writer: &'a mut ChunkWriter,
    names: FastMap<usize, u32>,
    last_end: u64,
}

impl Decoder {
    pub fn new(tracer: &Tracer, cupti: &Cupti) -> Self {
        const CUPTI_12_3: u32 = 21;
        const CUPTI_12_4: u32 = 22;
        const SAME_CLOCK_NS: u64 = 1_000_000_000;
        let ours = tracer.spool.get(header::EPOCH);
        let theirs = cupti.timestamp().map(|now| now.saturating_sub(tracer.spool.now()));
        Self {
            writer: Mutex::new(ChunkWriter::new(chunk::LOG)),
            epoch: theirs.filter(|theirs| theirs.abs_diff(ours) > SAME_CLOCK_NS).unwrap_or(ours),
            overhead_has_correlation: cupti.version() >= CUPTI_12_3,
            knows_green_contexts: cupti.version() >= CUPTI_12_4,
            follows_migrations: AtomicBool::new(false),
        }
    }

    pub fn set_enabled(&self, tracer: &Tracer, cupti: &Cupti, is_on: bool) {
        let statuses = KINDS.map(|kind| cupti.set_enabled(kind, is_on));
        if let ([Err(status), ..], true) = (statuses, is_on) {
            tracer.note(&format!(
                "Kernels were not recorded: CUPTI gave {}. Check that it is new enough for this \
                 GPU and driver, or name another with --cupti PATH.",
                cupti.describe(status)
            ));
        }
    }

    /// Possible only between the driver's start and the first context, and not on every platform.
    /// It stays on from then on.
    pub fn follow_migrations(&self, tracer: &Tracer, cupti: &Cupti) {
        if !tracer.settings.wants_migrations || self.follows_migrations.swap(true, Relaxed) {
            return;
        }
        let configured = cupti.configure_migrations(&[
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD,
        ]);
        _ = configured
            .and_then(|()| cupti.set_enabled(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, true));
    }

    /// # Safety
    /// CUPTI has handed `buffer` back with `valid` bytes of records.
    pub unsafe fn read_all(
        &self,
        tracer: &Tracer,
        cupti: &Cupti,
        buffer: usize,
        valid: usize,
        taken: &FastMap<usize, ()>,
    ) {
        self.pass(tracer, |pass| {
            // SAFETY: the caller's promise.
            for record in unsafe { cupti.records(buffer as _, valid) } {
                if !taken.contains_key(&(record as usize)) {
                    // SAFETY: CUPTI found a record there.
                    unsafe { pass.copy(record) };
                }
            }
        });
    }

    /// Copies the operations that have both their times, and adds them to `taken`.
    ///
    /// # Safety
    /// `buffer` has `size` bytes, which hold CUPTI's records and then zeroes.
    pub unsafe fn read_finished(
        &self,
        tracer: &Tracer,
        cupti: &Cupti,
        buffer: usize,
        size: usize,
        taken: &mut FastMap<usize, ()>,
    ) {
        /// More than any record, so that the last one is never read past the buffer's end.
        const MARGIN: usize = 1024;
        let plausible = self.epoch..=self.epoch + tracer.spool.now();
        self.pass(tracer, |pass| {
            // SAFETY: the caller's promise.
            for record in unsafe { cupti.records(buffer as _, size - MARGIN) } {
                // SAFETY: CUPTI found a record there, and fills in its times last.
                unsafe {
                    let is_finished = times(record).is_some_and(|(start, end)| {
                        plausible.contains(&start) && plausible.contains(&end) && start <= end
                    });
                    if is_finished && taken.insert(record as usize, ()).is_none() {
                        pass.copy(record);
                    }
                }
            }
        });
    }

    fn pass(&self, tracer: &Tracer, body: impl FnOnce(&mut Pass)) {
        let writer = &mut *lock(&self.writer);
        let mut pass =
            Pass { decoder: self, tracer, writer, names: FastMap::default(), last_end: 0 };
        body(&mut pass);
        let end = pass.last_end.min(tracer.spool.now());
        tracer.spool.note_progress(end);
        tracer.spool.words()[header::WORKED].fetch_max(end, Relaxed);
    }
}

/// # Safety
/// `record` points to a whole activity record.
unsafe fn times(record: *const CUpti_Activity) -> Option<(u64, u64)> {
    macro_rules! of {
        ($type:ty) => {{
            // SAFETY: the kind says that the record starts with this type.
            let record = unsafe { record.cast::<$type>().read_volatile() };
            Some((record.start, record.end))
        }};
    }
    // SAFETY: every record starts with its kind.
    match unsafe { (*record).kind } {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => of!(CUpti_ActivityKernel8),
        CUPTI_ACTIVITY_KIND_MEMCPY => of!(CUpti_ActivityMemcpy5),
        CUPTI_ACTIVITY_KIND_MEMCPY2 => of!(CUpti_ActivityMemcpyPtoP4),
        CUPTI_ACTIVITY_KIND_MEMSET => of!(CUpti_ActivityMemset4),
        CUPTI_ACTIVITY_KIND_OVERHEAD => of!(CUpti_ActivityOverhead),
        _ => None,
    }
}

/// The fields that kernels, copies and memsets share by name.
macro_rules! execution {
    ($pass:ident, $record:ident) => {
        format::Execution {
            start: $pass.time($record.start),
            end: $pass.end($record.end),
            device: $record.deviceId,
            context: $record.contextId,
            stream: $record.streamId,
            correlation: $record.correlationId,
            graph_node: $record.graphNodeId,
            channel: ($record.channelType != CUPTI_CHANNEL_TYPE_INVALID)
                .then_some($record.channelID),
        }
    };
}

macro_rules! transfer {
    ($pass:ident, $record:expr) => {{
        let copy = $record;
        let transfer = format::Transfer {
            execution: execution!($pass, copy),
            kind: copy.copyKind.into(),
            from: copy.srcKind.into(),
            to: copy.dstKind.into(),
            bytes: copy.bytes,
        };
        $pass.write(&transfer);
    }};
}

impl Pass<'_> {
    /// # Safety
    /// `record` points to a whole activity record.
    unsafe fn copy(&mut self, record: *const CUpti_Activity) {
        // SAFETY: the kind says which type the record starts with.
        unsafe {
            match (*record).kind {
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | CUPTI_ACTIVITY_KIND_KERNEL => {
                    self.kernel(&*record.cast());
                }
                CUPTI_ACTIVITY_KIND_MEMCPY => {
                    transfer!(self, &*record.cast::<CUpti_ActivityMemcpy5>())
                }
                CUPTI_ACTIVITY_KIND_MEMCPY2 => {
                    transfer!(self, &*record.cast::<CUpti_ActivityMemcpyPtoP4>());
                }
                CUPTI_ACTIVITY_KIND_MEMSET => self.memset(&*record.cast()),
                CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER => self.migration(&*record.cast()),
                CUPTI_ACTIVITY_KIND_STREAM => self.stream(&*record.cast()),
                CUPTI_ACTIVITY_KIND_CONTEXT if self.decoder.knows_green_contexts => {
                    self.context(&*record.cast());
                }
                CUPTI_ACTIVITY_KIND_OVERHEAD => {
                    let correlation = self
                        .decoder
                        .overhead_has_correlation
                        .then(|| (*record.cast::<CUpti_ActivityOverhead2>()).correlationId);
                    self.overhead(&*record.cast(), correlation.unwrap_or(0));
                }
                _ => {}
            }
        }
    }

    fn kernel(&mut self, kernel: &CUpti_ActivityKernel8) {
        let (tracer, name) = (self.tracer, kernel.name);
        // SAFETY: CUPTI keeps kernel names for good.
        let intern = || tracer.text(unsafe { sys::bytes(name) });
        let record = format::Kernel {
            execution: execution!(self, kernel),
            name: *self.names.entry(name as usize).or_insert_with(intern),
            grid: [kernel.gridX, kernel.gridY, kernel.gridZ].map(|n| n as u32),
            block: [kernel.blockX, kernel.blockY, kernel.blockZ].map(|n| n as u32),
            registers: kernel.registersPerThread.into(),
            static_shared: kernel.staticSharedMemory as u32,
            dynamic_shared: kernel.dynamicSharedMemory as u32,
            local: kernel.localMemoryPerThread,
            local_pool: kernel.localMemoryTotal_v2,
            configured_shared: kernel.sharedMemoryExecuted,
        };
        self.write(&record);
    }

    fn memset(&mut self, memset: &CUpti_ActivityMemset4) {
        let execution = execution!(self, memset);
        self.write(&format::Memset {
            execution,
            memory: memset.memoryKind.into(),
            bytes: memset.bytes,
        });
    }

    fn migration(&mut self, counter: &CUpti_ActivityUnifiedMemoryCounter2) {
        let (kind, device) = match counter.counterKind {
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD => {
                (CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, counter.dstId)
            }
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH => {
                (CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, counter.srcId)
            }
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD => {
                (CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, counter.dstId)
            }
            _ => return,
        };
        let (start, end) = (self.time(counter.start), self.end(counter.end));
        self.write(&format::Migration { start, end, kind, device, bytes: counter.value });
    }

    fn stream(&mut self, stream: &CUpti_ActivityStream) {
        let flag = stream.flag & CUPTI_ACTIVITY_STREAM_CREATE_MASK;
        self.tracer.define(&format::Stream {
            context: stream.contextId,
            id: stream.streamId,
            flag,
        });
    }

    fn context(&mut self, context: &CUpti_ActivityContext2) {
        if context.isGreenContext != 0 {
            let (id, primary) = (context.contextId, context.parentContextId);
            self.tracer.define(&format::Green { id, device: context.deviceId, primary });
        }
    }

    fn overhead(&mut self, overhead: &CUpti_ActivityOverhead, correlation: u32) {
        let (start, end) = (self.time(overhead.start), self.time(overhead.end));
        let is_thread = overhead.objectKind == CUPTI_ACTIVITY_OBJECT_THREAD;
        // SAFETY: every form of the union is plain numbers.
        let tid = if is_thread { unsafe { overhead.objectId.pt.threadId } } else { 0 };
        self.write(&format::Overhead { start, end, kind: overhead.overheadKind, tid, correlation });
    }

    fn time(&self, timestamp: u64) -> u64 {
        timestamp.saturating_sub(self.decoder.epoch)
    }

    fn end(&mut self, timestamp: u64) -> u64 {
        let end = self.time(timestamp);
        self.last_end = self.last_end.max(end);
        end
    }

    fn write(&mut self, record: &impl crate::encode::Record) {
        self.writer.append(&self.tracer.spool, record);
    }
}
