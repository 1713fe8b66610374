//! The diagnosis of a hang, and the mistakes found in a program's CUDA calls.

use serde_json::{Value, json};

use super::{Column, Page, Section, Table};
use crate::hang::{self, Fault, Hang, Step, Stuck};
use crate::trace::{Call, CallId, CallKind, Frame, Id, RangeKind, Trace};
use crate::units;

const MAX_CHAINS: usize = 2;
const MAX_ROWS: usize = 12;
const MAX_FRAMES: usize = 8;

pub struct Trouble<'a> {
    trace: &'a Trace,
    hang: Option<Hang>,
    faults: Vec<Fault>,
}

impl<'a> Trouble<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, hang: hang::diagnose(trace), faults: hang::faults(trace) }
    }

    fn hang_text(&self, hang: &Hang, page: &mut Page) {
        let causes = Vec::from_iter(hang.causes.iter().map(|cause| cause.name())).join(", ");
        let stalled = format!("No progress for {}", units::duration(hang.stalled_for));
        page.heading(&if causes.is_empty() { stalled } else { format!("{stalled}: {causes}") });
        page.paragraph(&hang.headline);
        for fix in &hang.fixes {
            page.hanging(if hang.causes.is_empty() { "Next: " } else { "Fix: " }, fix);
        }
        let chains = hang.chains.iter().filter(|chain| chain.len() > 1).take(MAX_CHAINS);
        for (index, chain) in chains.enumerate() {
            if index == 0 {
                page.heading("Who waits for whom")
            } else {
                page.blank()
            }
            self.chain_text(chain, page);
        }
        for stuck in hang.threads.iter().take(MAX_ROWS) {
            self.thread_text(stuck, page);
        }
        left_out(page, hang.threads.len(), MAX_ROWS);
        if !hang.streams.is_empty() {
            page.heading("Unfinished work");
            let mut table = Table::new([
                Column::Left("stream"),
                Column::Right("items"),
                Column::Prose("oldest"),
                Column::Prose("waits for"),
            ]);
            for row in hang.streams.iter().take(MAX_ROWS) {
                let (stream, oldest) =
                    (self.trace.stream_tag(row.stream), self.at(&row.what, row.oldest));
                table.row([&stream, &row.unfinished.to_string(), &oldest, &row.waits_for]);
            }
            page.table(&table);
            left_out(page, hang.streams.len(), MAX_ROWS);
        }
        if !hang.doubts.is_empty() {
            page.heading("Not known");
            hang.doubts.iter().for_each(|doubt| page.hanging("- ", doubt));
        }
    }

    fn at(&self, what: &str, call: CallId) -> String {
        self.trace.call_site(call).map_or(what.into(), |site| format!("{what} ({site})"))
    }

    fn chain_text(&self, chain: &[Step], page: &mut Page) {
        for (index, step) in chain.iter().enumerate() {
            let what = self.at(&step.what, step.call);
            let mark = if step.is_inferred { " [inferred]" } else { "" };
            let text = match step.same_as {
                Some(earlier) => {
                    format!("{} step {}, which closes the circle{mark}", step.relation, earlier + 1)
                }
                None => format!("{} {what}{mark}", step.relation),
            };
            page.hanging(&format!("{:2}  ", index + 1), text.trim_start());
        }
    }

    fn thread_text(&self, stuck: &Stuck, page: &mut Page) {
        let trace = self.trace;
        let id = trace.calls[stuck.call].thread;
        let pid = trace.processes[trace.threads[id].process].pid;
        let process =
            if trace.processes.len() > 1 { format!(" of process {pid}") } else { String::new() };
        let verb = if stuck.is_polling { "has polled" } else { "has been in" };
        let (name, waited) = (&trace.api(stuck.call).name, units::duration(stuck.waited));
        let thread = units::capitalised(&trace.thread_label(id));
        page.heading(&format!("{thread}{process} {verb} {name} for {waited}"));

        let arguments = hang::arguments(trace, stuck.call);
        let arguments =
            arguments.iter().map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
        let inner = stuck.inner.iter().map(|&call| trace.api(call).name.clone());
        for (label, parts) in [
            ("  with   ", Vec::from_iter(arguments).join(", ")),
            ("  now in ", Vec::from_iter(inner).join(" > ")),
            ("  range  ", self.ranges(stuck.call).join(" > ")),
        ] {
            if !parts.is_empty() {
                page.hanging(label, &parts);
            }
        }
        let (frames, is_sampled) = self.frames(stuck.call);
        for (index, frame) in telling(frames).into_iter().enumerate() {
            page.hanging(
                if index == 0 { "  stack  " } else { "         " },
                &trace.frame_label(frame),
            );
        }
        if is_sampled {
            page.hanging("         ", "[inferred from an earlier launch of this kernel]");
        }
    }

    /// A call's frames, and whether they are an earlier launch's: only some launches get a stack.
    fn frames(&self, id: CallId) -> (&[Frame], bool) {
        let (trace, call) = (self.trace, &self.trace.calls[id]);
        let deed = |call: &Call| (call.thread, call.api, call.stream, call.arguments);
        let earlier = trace.calls.iter().take(id.index()).rev().filter(|it| deed(it) == deed(call));
        let sampled = || {
            earlier.take_while(|_| trace.api(id).kind == CallKind::Launch).find_map(|it| it.stack)
        };
        match call.stack.or_else(sampled) {
            Some(stack) => (&trace.stacks[stack].frames, call.stack.is_none()),
            None => (&[], false),
        }
    }

    /// The NVTX ranges around a call, outermost first.
    fn ranges(&self, id: CallId) -> Vec<&str> {
        let call = &self.trace.calls[id];
        let begun = self.trace.ranges.iter().take_while(|range| range.start <= call.start);
        let around = begun.filter(|range| {
            range.thread == call.thread
                && range.kind == RangeKind::Annotation
                && range.end > call.start
        });
        around.map(|range| &*self.trace.texts[range.name]).collect()
    }

    fn call_json(&self, stuck: &Stuck, id: CallId) -> Value {
        let trace = self.trace;
        let thread = &trace.threads[trace.calls[id].thread];
        let (frames, is_sampled) = self.frames(stuck.call);
        let frames = frames.iter().map(|frame| {
            let text = |id: Option<_>| id.map(|id| &*trace.texts[id]);
            json!({
                "function": text(frame.function),
                "file": text(frame.file),
                "line": frame.line,
                "module": text(frame.module),
                "offset": frame.offset,
                "is_user": frame.is_user,
            })
        });
        let later_by = trace.calls[id].start - trace.calls[stuck.call].start;
        json!({
            "name": trace.api(id).name,
            "thread": thread.tid,
            "pid": trace.processes[thread.process].pid,
            "inside": (id != stuck.call).then(|| &trace.api(stuck.call).name),
            "is_polled": stuck.is_polling,
            "waited_ns": stuck.waited - later_by,
            "arguments": Value::from_iter(hang::arguments(trace, id)),
            "where": trace.call_site(stuck.call),
            "ranges": self.ranges(stuck.call),
            "stack": Value::from_iter(frames),
            "stack_is_inferred": is_sampled,
        })
    }

    fn hang_json(&self, hang: &Hang) -> Value {
        let trace = self.trace;
        // The driver's twin of a runtime call adds nothing; a load inside some other call does.
        let open_calls = hang.threads.iter().flat_map(|stuck| {
            let differs = |&&call: &&CallId| trace.api(call).kind != trace.api(stuck.call).kind;
            let inner = stuck.inner.iter().filter(move |call| differs(call));
            [&stuck.call]
                .into_iter()
                .chain(inner)
                .map(|&call| self.call_json(stuck, call))
                .collect::<Vec<_>>()
        });
        let chains = hang.chains.iter().map(|chain| {
            Value::from_iter(chain.iter().map(|step| {
                json!({
                    "relation": step.relation,
                    "what": step.what,
                    "where": trace.call_site(step.call),
                    "is_inferred": step.is_inferred,
                })
            }))
        });
        let streams = hang.streams.iter().map(|row| {
            json!({
                "stream": trace.streams[row.stream].number,
                "pid": trace.processes[trace.context_of(row.stream).process].pid,
                "unfinished": row.unfinished,
                "oldest": row.what,
                "where": trace.call_site(row.oldest),
                "waits_for": row.waits_for,
            })
        });
        json!({
            "verdict": hang.verdict.name(),
            "causes": Value::from_iter(hang.causes.iter().map(|cause| cause.name())),
            "summary": hang.headline,
            "fixes": hang.fixes,
            "stalled_ns": hang.stalled_for,
            "open_calls": Value::from_iter(open_calls),
            "chains": Value::from_iter(chains),
            "streams": Value::from_iter(streams),
            "not_known": hang.doubts,
        })
    }
}

/// The user's frames, after the library function that the user called.
fn telling(frames: &[Frame]) -> Vec<&Frame> {
    let Some(first) = frames.iter().position(|frame| frame.is_user) else {
        return frames.iter().filter(|frame| frame.function.is_some()).take(MAX_FRAMES).collect();
    };
    let called = frames[..first].last().filter(|frame| {
        frame.function.is_some() && (frame.is_python || frame.module != frames[first].module)
    });
    let own = frames[first..].iter().filter(|frame| frame.is_user);
    called.into_iter().chain(own).take(MAX_FRAMES).collect()
}

fn left_out(page: &mut Page, total: usize, shown: usize) {
    if total > shown {
        page.line(&format!("… and {} more (see --json)", total - shown));
    }
}

impl Section for Trouble<'_> {
    fn text(&self, page: &mut Page) {
        if let Some(hang) = &self.hang {
            self.hang_text(hang, page);
        }
        if !self.faults.is_empty() {
            page.heading("CUDA errors and misuse");
        }
        for fault in self.faults.iter().take(MAX_ROWS) {
            let call = self.at(&self.trace.api(fault.call).name, fault.call);
            let when = units::instant(self.trace.calls[fault.call].start);
            let more = match (fault.count, fault.kind) {
                (1, _) => String::new(),
                (_, hang::FaultKind::FirstError) => " Later calls failed too.".into(),
                (count, _) => format!(" So did {}.", units::count(count - 1, "later call")),
            };
            page.hanging("- ", &format!("At {when}, {call} {}.{more}", fault.what));
        }
        left_out(page, self.faults.len(), MAX_ROWS);
    }

    fn json(&self) -> Value {
        let trace = self.trace;
        let faults = self.faults.iter().map(|fault| {
            let call = &trace.calls[fault.call];
            json!({
                "kind": fault.kind.name(),
                "name": trace.api(fault.call).name,
                "thread": trace.threads[call.thread].tid,
                "start_ns": call.start,
                "status": fault.status,
                "count": fault.count,
                "where": trace.call_site(fault.call),
                "summary": format!("{} {}", trace.api(fault.call).name, fault.what),
            })
        });
        json!({
            "hang": self.hang.as_ref().map(|hang| self.hang_json(hang)),
            "faults": Value::from_iter(faults),
        })
    }
}
