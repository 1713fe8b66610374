//! What each operation needs of the GPU, and where the recording shows it waiting for that.

use crate::analysis::graph::pool::{Claim, FILLING, FORGOTTEN, Pool, WHOLE};
use crate::analysis::graph::{Dependency, Graph, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{Device, DeviceId, Direction, Id, IdVec, Kernel, Ns, OpId, Trace, Work, WorkId};

/// Each device's pools.
const SMS: u8 = 0;
const UPLOADS: u8 = 1;
const DOWNLOADS: u8 = 2;
const POOLS: usize = 3;
/// A kernel with this share of the SMs can delay others, even those that the pool has room for.
const CROWDING: u8 = WHOLE / 2;
/// A copy engine may take this part of a large copy's time to turn to another stream's.
const CHANGE_OVER_DIVISOR: Ns = 8;

/// Follows the recorded operations, by start, through the pools that a replay uses.
pub struct Hardware {
    pub claims: Vec<Claim>,
    pools: Vec<Pool>,
    /// Since when each pool has had no room to spare.
    full_since: Vec<Ns>,
    /// The latest kernel that took at least half of each device, and since when such ran.
    crowding: Vec<Option<(OpId, Ns)>>,
    shares: IdVec<DeviceId, IdVec<WorkId, Option<(u8, u8)>>>,
}

/// An operation's hardware was taken from `since` until `holder` ended.
#[derive(Clone, Copy, Debug)]
pub struct Contention {
    pub holder: NodeId,
    pub kind: Dependency,
    pub since: Ns,
    /// A replay finds this wait by itself.
    pub is_pooled: bool,
}

impl Hardware {
    pub fn new(graph: &mut Graph) -> Self {
        let trace = graph.trace;
        let count = (POOLS * trace.devices.len()).min(u16::MAX.into());
        graph.shape.pool_count = count;

        Self {
            claims: vec![Claim::default(); trace.ops.len()],
            pools: vec![Pool::default(); count],
            full_since: vec![Ns::MIN; count],
            crowding: vec![None; trace.devices.len()],
            shares: trace.devices.iter().map(|_| IdVec::default()).collect(),
        }
    }

    /// Sets the operation's claim so that it could start when it did.
    pub fn admit(&mut self, graph: &Graph, id: OpId) -> Option<Contention> {
        let (trace, op) = (graph.trace, graph.trace.ops[id]);
        let device = trace.device_of(id);
        let (unit, share) = self.demand(trace, device, op.work);
        let pool = POOLS * device.index() + usize::from(unit);
        let crowded = self.crowding[device.index()].filter(|&(last, _)| {
            unit == SMS && trace.ops[last].end + Machine::PROMPT_START >= op.start
        });
        let mut contention = crowded.map(|(last, since)| Contention {
            holder: graph.op_node(last),
            kind: Dependency::Multiprocessors,
            since,
            is_pooled: false,
        });
        if unit == SMS && share >= CROWDING {
            let longer = crowded.map(|(last, _)| last).filter(|&last| trace.ops[last].end > op.end);
            let since = crowded.map_or(op.start, |(_, since)| since);
            self.crowding[device.index()] = Some((longer.unwrap_or(id), since));
        }
        if share == 0 || pool >= self.pools.len() {
            return contention;
        }
        let mut claim = Claim { pool: pool as u16, share, handover: Machine::HANDOVER as i32 };
        let mut room = None;
        self.pools[pool].admit(graph.op_node(id), claim, (op.start, op.duration()), |found| {
            room = found;
            op.start
        });
        let change_over = |holder| match graph.op(holder) {
            Some(copy) if unit != SMS => (trace.ops[copy].duration() / CHANGE_OVER_DIVISOR)
                .clamp(Machine::PROMPT_START, FORGOTTEN),
            _ => Machine::PROMPT_START,
        };
        match room.filter(|&(free, holder)| op.start - free <= change_over(holder)) {
            Some((free, holder)) => {
                claim.handover = (op.start - free).clamp(i32::MIN.into(), Machine::HANDOVER) as i32;
                let kind =
                    if unit == SMS { Dependency::Multiprocessors } else { Dependency::CopyEngine };
                let since = self.full_since[pool];
                contention = Some(Contention { holder, kind, since, is_pooled: true });
            }
            None if claim.is_large() => self.full_since[pool] = op.start,
            None => {}
        }
        self.claims[id.index()] = claim;
        contention
    }

    fn demand(&mut self, trace: &Trace, device: DeviceId, work: WorkId) -> (u8, u8) {
        let known = &mut self.shares[device];
        if known.is_empty() {
            *known = vec![None; trace.works.len()].into();
        }
        *known[work]
            .get_or_insert_with(|| demand(trace, &trace.devices[device], &trace.works[work]))
    }
}

/// Which of its device's pools the work needs, and what share of it.
fn demand(trace: &Trace, device: &Device, work: &Work) -> (u8, u8) {
    let within_gpu =
        |bytes: Option<u64>| (SMS, if bytes >= Some(Machine::BULK) { FILLING } else { 0 });
    match work {
        // It holds a few SMs, mostly while it waits for its peers.
        Work::Kernel(kernel) if trace.is_collective(kernel.name) => (SMS, 0),
        Work::Kernel(kernel) => (SMS, kernel_share(device, kernel)),
        Work::Copy(copy) => match copy.direction {
            Direction::HostToDevice => (UPLOADS, WHOLE),
            Direction::DeviceToHost => {
                (if Machine::has_one_copy_engine(device) { UPLOADS } else { DOWNLOADS }, WHOLE)
            }
            Direction::DeviceToDevice => within_gpu(copy.bytes),
            _ => (UPLOADS, 0),
        },
        Work::Memset { bytes, .. } => within_gpu(Some(*bytes)),
        Work::Graph { .. } => (SMS, 1),
    }
}

/// The kernel's blocks over the blocks that the GPU can hold. Limits that the trace lacks are
/// those of a current data-centre GPU.
fn kernel_share(device: &Device, kernel: &Kernel) -> u8 {
    const WARP: f64 = 32.0;
    let [blocks, threads] = [kernel.blocks(), kernel.threads()].map(|it| it.unwrap_or(0) as f64);
    let limit =
        |known: Option<u32>, usual: u32| f64::from(known.filter(|&n| n > 0).unwrap_or(usual));
    let threads = (threads / WARP).ceil() * WARP;
    let shared = f64::from(kernel.static_shared_bytes) + f64::from(kernel.dynamic_shared_bytes);
    let per_sm = limit(device.blocks_per_sm, 32)
        .min(limit(device.threads_per_sm, 2048) / threads)
        .min(
            limit(device.registers_per_sm, 65536)
                / (threads * f64::from(kernel.registers_per_thread)),
        )
        .min(limit(device.shared_memory_per_sm, 164 << 10) / shared);
    let filled = blocks / (per_sm.floor().max(1.0) * limit(device.sm_count, 108));
    (filled * f64::from(WHOLE)).round().clamp(1.0, FILLING.into()) as u8
}
