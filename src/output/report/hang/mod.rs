//! The diagnosis of a hang, and the mistakes found in a program's CUDA calls.

mod advice;
pub mod results;
pub mod silence;
mod wording;

use wording::Step;
pub use wording::{Hang, tell};

use super::crash::Crash;
use super::{Column, Page, Section, Table};
use crate::analysis::hang::{self, Fault, FaultKind, Stuck, status};
use crate::plumbing::units;
use crate::trace::{
    Call, CallId, CallKind, Frame, Id, RangeKind, Scope, Trace, short_function_name,
};

const MAX_CHAINS: usize = 2;
const MAX_ROWS: usize = 12;
const MAX_FRAMES: usize = 8;

pub struct Trouble<'a> {
    trace: &'a Trace,
    pub hang: Option<Hang>,
    pub faults: Vec<Fault>,
    pub crash: Option<Crash>,
    /// The call that returned the crash's error.
    pub fatal: Option<CallId>,
}

impl<'a> Trouble<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let crash = hang::crash::crash(trace);
        let (fatal, crash) = crash.map(|it| (it.call, Crash::new(trace, &it))).unzip();
        Self { trace, hang: tell(trace), faults: hang::faults(trace), crash, fatal }
    }

    /// What a run that hung or crashed has in place of a verdict on its time, unless the user has
    /// chosen a part before that.
    pub fn verdict(&self, scope: &Scope) -> Option<String> {
        let sentence =
            self.crash.as_ref().map(|it| &it.summary).or(self.hang.as_ref().map(|it| &it.headline));
        sentence.filter(|_| scope.filter.range.is_none() && scope.filter.to.is_none()).cloned()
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

        let arguments = wording::arguments(trace, stuck.call);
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
        let activity = |call: &Call| (call.thread, call.api, call.stream, call.arguments);
        let earlier =
            trace.calls.iter().take(id.index()).rev().filter(|it| activity(it) == activity(call));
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

/// Follows the call's name: `returned error 2 (out of memory)`.
pub fn mistake(trace: &Trace, fault: &Fault) -> String {
    let returned = fault.status.map(|status| format!("returned {}", status::describe(status)));
    let (thing, owner, user) = match fault.kind {
        FaultKind::ForeignStream { stream, user } => {
            let stream = &trace.streams[stream];
            (format!("stream {}", stream.number), stream.context, user)
        }
        FaultKind::ForeignPointer { address, owner, user } => {
            (format!("memory at {address:#x}"), owner, user)
        }
        FaultKind::FirstError => {
            let is_launch = trace.api(fault.call).kind == CallKind::Launch;
            return returned.unwrap_or_default()
                + &match trace.arguments_of(fault.call).kernel {
                    _ if fault.status.is_some_and(status::is_sticky) => {
                        ", which earlier GPU work caused".into()
                    }
                    Some(name) if is_launch => {
                        format!(" for kernel {}", short_function_name(&trace.texts[name]))
                    }
                    _ => String::new(),
                };
        }
    };
    let [owner, user] = [owner, user].map(|context| &trace.contexts[context]);
    let [owner, user] = [owner, user].map(|it| match owner.device == user.device {
        true => format!("context {}", it.number),
        false => format!("GPU {}", trace.devices[it.device].number),
    });
    let outcome = returned.map_or("CUDA accepted it".into(), |it| format!("it {it}"));
    format!("used {thing} of {owner} from {user}; {outcome}")
}

pub(super) fn left_out(page: &mut Page, total: usize, shown: usize) {
    if total > shown {
        page.line(&format!("… and {} more (see --json)", total - shown));
    }
}

impl Section for Trouble<'_> {
    fn text(&self, page: &mut Page) {
        self.crash.iter().for_each(|crash| crash.text(page));
        self.hang.iter().for_each(|hang| self.hang_text(hang, page));
        self.trace.silence().inspect(|it| silence::text(it, page));
        // An allocator tries the same call twice before it gives up.
        let activity = |call| (self.trace.call_site(call), self.trace.arguments_of(call));
        let is_fatal = |call| self.fatal.is_some_and(|fatal| activity(fatal) == activity(call));
        let faults = Vec::from_iter(self.faults.iter().filter(|it| !is_fatal(it.call)));
        if !faults.is_empty() {
            page.heading("CUDA errors and misuse");
        }
        for fault in faults.iter().take(MAX_ROWS) {
            let call = self.at(&self.trace.api(fault.call).name, fault.call);
            let when = units::instant(self.trace.calls[fault.call].start);
            let more = match (fault.count, fault.kind) {
                (_, FaultKind::FirstError) if self.fatal.is_some() => {
                    " The program went on.".into()
                }
                (1, _) => String::new(),
                (_, FaultKind::FirstError) => " Later calls failed too.".into(),
                (count, _) => format!(" So did {}.", units::count(count - 1, "later call")),
            };
            page.hanging("- ", &format!("At {when}, {call} {}.{more}", mistake(self.trace, fault)));
        }
        left_out(page, faults.len(), MAX_ROWS);
    }
}
