//! Page faults on managed memory.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "managed memory is fetched page by page, on faults",
    pause: Some(pause),
    stretched: Some(stretched),
    advice,
    blind_spot,
    remedy: Remedy::None("only the program knows which memory a kernel will touch"),
    explanation: Explanation {
        rule: "Managed memory moves when it is touched. Each fault stops the kernel, or \
            the host thread, until a few pages have arrived.",
        evidence: "Runs of small migrations during a kernel or a host pause. The replay moves \
            the same bytes at a prefetch's rate, 60% of the pinned one.",
        innocent: "Prefetches, which move whole 2 MiB pages; memory that is already resident; \
            hardware-coherent systems.",
        fix: "Call cudaMemPrefetchAsync before the data is used, or cudaMemAdvise, or \
            copy explicitly.",
        before: "work<<<g, b, 0, s>>>(managed);",
        after: "cudaMemPrefetchAsync(managed, size, device, 0, s);\n\
            work<<<g, b, 0, s>>>(managed);",
    },
    ..Rule::BASE
};

/// Migrations closer than this belong to one run of faults.
const NEAR: Ns = MILLISECOND;
/// A prefetch moves its bytes at this share of the rate of a pinned copy.
const PREFETCH_RATE: f64 = 0.6;

/// The faults' migrations by start, each with its size.
#[derive(Default)]
struct PageFaults {
    to_gpu: Vec<Vec<(Interval, u64)>>,
    to_host: Vec<Vec<(Interval, u64)>>,
    /// When any migration to the host began, by process.
    returns: Vec<Vec<Ns>>,
}

fn faults<'a>(case: &'a Case) -> &'a PageFaults {
    case.whole.memos.get(Cause::UnifiedMemory, || {
        let trace = case.whole.trace;
        let mut faults = PageFaults {
            to_gpu: vec![Vec::new(); trace.devices.len()],
            to_host: vec![Vec::new(); trace.processes.len()],
            returns: vec![Vec::new(); trace.processes.len()],
        };
        for (id, op) in trace.ops.entries() {
            let Some(copy) = trace.transfer(id).filter(|copy| copy.is_migration) else {
                continue;
            };
            let context = trace.context_of(op.stream);
            if copy.direction == Direction::DeviceToHost {
                faults.returns[context.process.index()].push(op.start);
            }
            if copy.bytes >= Some(Machine::MANAGED_PAGE) {
                continue;
            }
            let list = match copy.direction {
                Direction::DeviceToHost => &mut faults.to_host[context.process.index()],
                _ => &mut faults.to_gpu[context.device.index()],
            };
            list.push((op.interval(), copy.bytes.unwrap_or(0)));
        }
        faults
    })
}

/// Managed memory moves to the host during a wait or right after it, so the host needs the results.
pub fn host_reads_after(case: &Case, wait: CallId) -> bool {
    let (returns, call) =
        (&faults(case).returns[case.trace.process_of(wait).index()], &case.trace.calls[wait]);
    let next = returns.get(returns.partition_point(|&start| start < call.start));
    next.is_some_and(|&start| start < call.end + NEAR)
}

/// The time in the window that went into faults, less what prefetching those bytes would take.
fn lost(migrations: &[(Interval, u64)], window: Interval, rate: f64) -> Ns {
    let first = migrations.partition_point(|(time, _)| time.start < window.start);
    let (mut reached, mut lost) = (window.start, 0);
    for (time, bytes) in migrations[first..].iter().take_while(|(time, _)| time.start < window.end)
    {
        let since = if time.start - reached < NEAR { reached } else { time.start };
        reached = reached.max(time.end.min(window.end));
        lost += reached - since - (*bytes as f64 * 1e9 / (PREFETCH_RATE * rate)).min(1e12) as Ns;
    }
    lost
}

fn stretched(case: &Case) -> Vec<(OpId, Ns)> {
    let (trace, to_gpu) = (case.trace, &faults(case).to_gpu);
    if to_gpu.iter().all(Vec::is_empty) {
        return Vec::new();
    }
    let kernels = case.scope.ops(trace).filter(|&(id, _)| case.trace.transfer(id).is_none());
    let excess = |(id, op): (OpId, &Op)| {
        let migrations =
            Some(&to_gpu[trace.device_of(id).index()]).filter(|list| !list.is_empty())?;
        let (rate, _) = case.machine().pinned_rate(trace.device_of(id), Direction::HostToDevice);
        Some((id, lost(migrations, op.interval(), rate)))
    };
    kernels.filter_map(excess).collect()
}

fn pause(case: &Case, pause: &Pause) -> Option<Ns> {
    let migrations = &faults(case).to_host[case.trace.threads[pause.thread].process.index()];
    migrations.first()?;
    let (rate, _) =
        case.machine().pinned_rate(case.trace.devices.ids().next()?, Direction::DeviceToHost);
    Some(lost(migrations, pause.interval, rate))
        .filter(|&lost| is_most(lost, pause.interval.duration()))
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.graph.op(loss.node) {
        Some(_) if case.gate_kind(loss.node) == Some(CallKind::Prefetch) => {
            "Pages still fault after this prefetch. Prefetch every managed buffer that the work \
            touches, in its stream."
        }
        Some(_) => "Call cudaMemPrefetchAsync in the kernel's stream before the launch.",
        None => "Prefetch the data to the host with cudaMemPrefetchAsync before the host reads it.",
    };
    Advice::new(fix, "the same bytes are prefetched, and the faults hid no other work")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    (whole.trace.origin.recorder == Recorder::Kineto).then_some("migrations are not recorded")
}
