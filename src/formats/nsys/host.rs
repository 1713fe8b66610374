//! API calls with their backtraces, NVTX ranges and overheads.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tables::*;
use crate::analysis::libraries::frames;
use crate::formats::cuda::is_negligible;
use crate::plumbing::sqlite::NULL;
use crate::trace::*;

/// The class of rows that repeat a call only to carry its backtrace.
const BACKTRACE: i64 = 67;

/// Returns whether the program was compiled with per-thread default streams.
pub fn read_calls(export: &NsysExport, builder: &mut Builder) -> Result<bool> {
    let stacks = read_stacks(export, builder)?;
    let mut backtraces = FxHashMap::default();
    let mut apis = FxHashMap::default();
    let mut has_per_thread_streams = false;
    let columns = [
        "start",
        "end",
        "eventClass",
        "globalTid",
        "correlationId",
        "nameId",
        "returnValue",
        "callchainId",
    ];
    export.scan(
        CALLS,
        columns,
        |[start, end, class, global, correlation, name, status, chain]| {
            let stack = stacks.get(&chain).copied();
            if class == BACKTRACE {
                let call = (thread_of(builder, global), small(correlation));
                return backtraces.extend(stack.map(|stack| (call, stack)));
            }
            let api = *apis.entry(name).or_insert_with(|| {
                let name = export.strings.get(name).unwrap_or_default();
                has_per_thread_streams |= is_per_thread_variant(name);
                builder.api(name)
            });
            if is_lost(start, end) {
                return builder.trace.quality.add(Counter::ZeroTimes, 1);
            }
            if is_negligible(&builder.trace.apis[api], start, end) {
                return;
            }
            let status = Some(status as i32).filter(|&status| status != 0);
            let arguments =
                status.map(|_| builder.arguments(Arguments { status, ..Arguments::default() }));
            let thread = thread_of(builder, global);
            builder.call(Call {
                arguments,
                stack,
                ..Call::new(start, end, thread, api, small(correlation))
            });
        },
    )?;
    if !backtraces.is_empty() {
        for call in builder.trace.calls.iter_mut() {
            call.stack = call.stack.or(backtraces.get(&(call.thread, call.correlation)).copied());
        }
    }
    Ok(has_per_thread_streams)
}

fn read_stacks(export: &NsysExport, builder: &mut Builder) -> Result<FxHashMap<i64, StackId>> {
    let mut rows = Vec::new();
    let columns = ["id", "stackDepth", "symbol", "module", "unresolved", "originalIP"];
    export.scan("CUDA_CALLCHAINS", columns, |row| rows.push(row))?;
    rows.sort_unstable();
    let mut stacks = FxHashMap::default();
    for chain in rows.chunk_by(|a, b| a[0] == b[0]) {
        let frame = |&[_, _, symbol, module, unresolved, address]: &[i64; 6]| {
            let named = |id| export.strings.name(id);
            let symbol = if unresolved == 1 { None } else { named(symbol) };
            let function = symbol.map(|name| builder.text(name));
            let module = named(module).map(|name| builder.text(name));
            // The export has no load addresses, so a bare frame is told apart by its address.
            let offset = if function.is_none() { u64::try_from(address).ok() } else { None };
            Frame { function, module, offset, ..Frame::default() }
        };
        let mut frames: Vec<_> = chain.iter().map(frame).collect();
        frames::mark_user(&mut frames, |id| &builder.trace.texts[id]);
        stacks.insert(chain[0][0], builder.stack(Stack { frames }));
    }
    Ok(stacks)
}

pub fn read_ranges(export: &NsysExport, builder: &mut Builder) -> Result<()> {
    const MARK: i64 = 34;
    const THREAD_NAME: i64 = 39;
    let mut unclosed = Vec::new();
    export.database.each(
        NVTX,
        &["start", "end", "eventType", "globalTid", "textId", "text"],
        |row| {
            export.bar.advance(1);
            let [start, end, kind, global, text] = row.integers();
            if ![MARK, THREAD_NAME, PUSH_POP, START_END].contains(&kind) {
                return Ok(());
            }
            let name = row.text(5).filter(|name| !name.is_empty());
            let Some(name) = name.as_deref().or(export.strings.get(text)) else { return Ok(()) };
            let thread = thread_of(builder, global);
            if kind == THREAD_NAME {
                builder.trace.threads[thread].name = Some(name.to_owned());
                return Ok(());
            }
            let range =
                Range { start, end, thread, name: builder.text(name), kind: RangeKind::Annotation };
            match end {
                _ if kind == MARK => builder.range(Range { end: start, ..range }),
                NULL => unclosed.push(range),
                _ => builder.range(range),
            }
            Ok(())
        },
    )?;
    let trace = &builder.trace;
    let ends = trace.ops.iter().map(|op| op.end).chain(trace.calls.iter().map(|call| call.end));
    let last = ends.chain(trace.ranges.iter().map(|range| range.end)).max().unwrap_or(0);
    for range in unclosed {
        builder.range(Range { end: last.max(range.start), ..range });
    }
    Ok(())
}

pub fn read_overheads(export: &NsysExport, builder: &mut Builder) -> Result<()> {
    let pids: rustc_hash::FxHashSet<_> =
        builder.trace.processes.iter().map(|process| process.pid).collect();
    let columns = ["start", "end", "globalTid", "correlationId", "nameId", "overheadType"];
    for table in ["PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD"] {
        export.scan(table, columns, |[start, end, global, correlation, name, kind]| {
            if !pids.contains(&pid_of(global)) || is_lost(start, end) {
                return;
            }
            let kind = match kind {
                2 => OverheadKind::Compilation,
                6 => OverheadKind::ModuleLoad,
                7 => OverheadKind::FunctionLoad,
                8 => OverheadKind::CommandBufferFull,
                _ => OverheadKind::from_cupti_name(export.strings.get(name).unwrap_or("Unknown")),
            };
            let thread = Some(thread_of(builder, global));
            builder.overhead(Overhead { start, end, kind, thread, call: None }, small(correlation));
        })?;
    }
    Ok(())
}
