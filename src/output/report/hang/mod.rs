//! The diagnosis of a hang, and the mistakes found in a program's CUDA calls.

mod advice;
pub mod results;
pub mod silence;
mod wording;

use wording::ChainEntry;
pub use wording::HangText;

use super::crash::Crash;
use super::{Column, Page, Section, Table};
use crate::analysis::hang::{self, Fault, FaultKind, HangKind, Stuck, status};
use crate::analysis::libraries::symbols::short_function_name;
use crate::plumbing::units;
use crate::trace::{Call, CallId, CallKind, Frame, Id, RangeKind, Scope, Trace};

const MAX_CHAINS: usize = 2;
const MAX_ROWS: usize = 12;
const MAX_FRAMES: usize = 8;

/// `None` unless the run ended, or still is, in a stall or a hang outside CUDA.
pub fn describe(trace: &Trace) -> Option<HangText> {
    let Some(found) = hang::diagnose(trace) else { return silence::hang(trace.silence()?) };
    let (first, stall) = (found.chains.first(), found.run.stall);
    let in_mpi = trace.exchanges.iter().rfind(|call| call.is_open && call.is_on_host());
    let (headline, fixes) = match (first, in_mpi) {
        (None, Some(call)) => {
            let site = call.stack.and_then(|stack| trace.stack_site(stack));
            let site = site.map_or(String::new(), |site| format!(" at {site}"));
            let headline = format!("{}{site} waits for other ranks.", call.function);
            (headline, vec![advice::FOR_COLLECTIVES.into()])
        }
        _ => (found.headline(), found.fixes()),
    };
    Some(HangText {
        stalled_for: stall.until.saturating_sub(stall.since),
        verdict: first.map_or(HangKind::Unknown, |chain| chain.verdict),
        headline,
        fixes,
        chains: found.chains.iter().map(|chain| found.entries(chain)).collect(),
        streams: found.streams(),
        doubts: found.doubts(),
        causes: found.causes,
        threads: found.threads,
    })
}

/// What went wrong in a run: a hang, a crash, and calls that failed or were misused.
pub struct Failures<'a> {
    trace: &'a Trace,
    pub hang: Option<HangText>,
    pub faults: Vec<Fault>,
    pub crash: Option<Crash>,
    /// The call that returned the crash's error.
    pub fatal: Option<CallId>,
}

impl<'a> Failures<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let crash = hang::crash::crash(trace);
        let (fatal, crash) = crash.map(|crash| (crash.call, Crash::new(trace, &crash))).unzip();
        Self { trace, hang: describe(trace), faults: hang::faults(trace), crash, fatal }
    }

    /// What a run that hung or crashed has in place of a verdict on its time, unless the user has
    /// chosen a part before that.
    pub fn verdict(&self, scope: &Scope) -> Option<String> {
        let sentence = self
            .crash
            .as_ref()
            .map(|crash| &crash.summary)
            .or(self.hang.as_ref().map(|hang| &hang.headline));
        let is_part_chosen = scope.filter.range.is_some() || scope.filter.to.is_some();
        if is_part_chosen { None } else { sentence.cloned() }
    }

    fn hang_text(&self, hang: &HangText, page: &mut Page) {
        let causes = Vec::from_iter(hang.causes.iter().map(|cause| cause.name())).join(", ");
        let stalled = format!("No progress for {}", units::duration(hang.stalled_for));
        page.heading(&if causes.is_empty() { stalled } else { format!("{stalled}: {causes}") });
        page.paragraph(&hang.headline);
        for fix in &hang.fixes {
            page.hanging(if hang.causes.is_empty() { "Next: " } else { "Fix: " }, fix);
        }
        let mut chains = hang.chains.iter().filter(|chain| chain.len() > 1).take(MAX_CHAINS);
        if let Some(chain) = chains.next() {
            page.heading("Who waits for whom");
            self.chain_text(chain, page);
        }
        for chain in chains {
            page.detail(|page| {
                page.blank();
                self.chain_text(chain, page);
            });
        }
        for stuck in hang.threads.iter().take(MAX_ROWS) {
            page.detail(|page| self.thread_text(stuck, page));
        }
        page.detail(|page| page.more_in_json(MAX_ROWS, hang.threads.len()));
        if !hang.streams.is_empty() {
            page.detail(|page| self.streams_text(hang, page));
        }
        if !hang.doubts.is_empty() {
            page.heading("Not known");
            hang.doubts.iter().for_each(|doubt| page.hanging("- ", doubt));
        }
    }

    fn streams_text(&self, hang: &HangText, page: &mut Page) {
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
        page.more_in_json(MAX_ROWS, hang.streams.len());
    }

    fn at(&self, what: &str, call: CallId) -> String {
        self.trace.call_site(call).map_or(what.into(), |site| format!("{what} ({site})"))
    }

    fn chain_text(&self, chain: &[ChainEntry], page: &mut Page) {
        for (index, entry) in chain.iter().enumerate() {
            let what = self.at(&entry.what, entry.call);
            let mark = if entry.is_inferred { " [inferred]" } else { "" };
            let text = match entry.same_as {
                Some(earlier) => {
                    format!(
                        "{} step {}, which closes the circle{mark}",
                        entry.relation,
                        earlier + 1
                    )
                }
                None => format!("{} {what}{mark}", entry.relation),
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
        for (index, frame) in shown_frames(frames).into_iter().enumerate() {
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
        if let Some(stack) = call.stack {
            return (&trace.stacks[stack].frames, false);
        }
        if trace.api(id).kind != CallKind::Launch {
            return (&[], false);
        }
        let activity = |call: &Call| (call.thread, call.api, call.stream, call.arguments);
        let earlier = trace.calls.iter().take(id.index()).rev();
        let sampled =
            earlier.filter(|other| activity(other) == activity(call)).find_map(|other| other.stack);
        sampled.map_or((&[], false), |stack| (&trace.stacks[stack].frames, true))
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
fn shown_frames(frames: &[Frame]) -> Vec<&Frame> {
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
    let [owner, user] = [owner, user].map(|context| match owner.device == user.device {
        true => format!("context {}", context.number),
        false => format!("GPU {}", trace.devices[context.device].number),
    });
    let outcome = returned.map_or("CUDA accepted it".into(), |returned| format!("it {returned}"));
    format!("used {thing} of {owner} from {user}; {outcome}")
}

impl Section for Failures<'_> {
    fn text(&self, page: &mut Page) {
        self.crash.iter().for_each(|crash| crash.text(page));
        self.hang.iter().for_each(|hang| self.hang_text(hang, page));
        if let Some(silence) = self.trace.silence() {
            silence::text(silence, page);
        }
        // An allocator tries the same call twice before it gives up.
        let activity = |call| (self.trace.call_site(call), self.trace.arguments_of(call));
        let is_fatal = |call| self.fatal.is_some_and(|fatal| activity(fatal) == activity(call));
        let faults = Vec::from_iter(self.faults.iter().filter(|fault| !is_fatal(fault.call)));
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
        page.more_in_json(MAX_ROWS, faults.len());
    }
}
