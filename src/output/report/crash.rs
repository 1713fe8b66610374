//! The error that ended a program.

use super::Column::{Left, Name, Right};
use super::incident::cut;
use super::{Page, Table, each};
use crate::analysis::hang::crash::{self, Suspect};
use crate::analysis::hang::memory::{MemoryInUse, SiteAllocations};
use crate::analysis::hang::status;
use crate::analysis::libraries::symbols::short_function_name;
use crate::analysis::rulebook::settings::LAUNCH_BLOCKING;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, bytes, count, instant};
use crate::trace::{Framework, Ns, Trace};

const MOST_ROWS: usize = 6;
/// Kernels' names are cut to this width in a sentence.
const NAME_WIDTH: usize = 40;
/// Contexts, code and fragmentation can take the rest of a GPU's memory, but not more.
const FILLS_THE_GPU: Ratio = Ratio::percent(75);

results! {
    /// The CUDA error that the program did not get past.
    pub struct Crash(trace: &Trace, crash: &crash::Crash) {
        /// CUDA's code for it.
        pub status: i32 = crash.status,
        /// What happened, in sentences.
        pub summary: String = summary(trace, crash),
        /// What to change, or to try next.
        pub next: String = next(trace, crash),
        name: String = trace.api(crash.call).name.clone(),
        r#where: Option<String> = trace.call_site(crash.call),
        start_ns: Ns = trace.calls[crash.call].start,
        assertion: Option<String> = trace.recording.as_ref().and_then(|recording| recording.assertion.clone()),
        suspects: Vec<SuspectKernel> = each(&crash.suspects, |suspect| SuspectKernel::new(trace, suspect)),
        memory: Option<MemoryHeld> = crash.memory.as_ref().map(MemoryHeld::new),
    }

    struct SuspectKernel(trace: &Trace, suspect: &Suspect) {
        kernel: String = kernel(trace, suspect),
        r#where: Option<String> = suspect.site.map(|frame| trace.frame_site(&frame)),
        is_inferred: bool = suspect.is_inferred,
        checks_input: bool = suspect.checks_input,
        count: usize = suspect.count,
    }

    struct MemoryHeld(memory: &MemoryInUse) {
        asked_bytes: Option<u64> = memory.asked,
        held_bytes: Option<u64> = held(memory),
        growth_bytes_per_step: Option<u64> = memory.growth.map(|(_, bytes)| bytes),
        holders: Vec<HeldAt> = each(&memory.holders, HeldAt::new),
    }

    struct HeldAt(holder: &SiteAllocations) {
        r#where: Option<String> = holder.site.clone(),
        bytes: u64 = holder.bytes,
        count: usize = holder.count,
    }
}

impl Crash {
    pub(super) fn text(&self, page: &mut Page) {
        page.heading(&self.summary);
        self.assertion.iter().for_each(|message| page.hanging("  ", message));
        let mut table =
            Table::new([Left("line"), Right("launches"), Name("kernel"), Left("input")]);
        for suspect in self.suspects.iter().take(MOST_ROWS) {
            let line = suspect.r#where.as_deref().unwrap_or("?").to_owned()
                + if suspect.is_inferred { " (inferred)" } else { "" };
            let remark = if suspect.checks_input { "checked" } else { "" };
            table.row([&line, &suspect.count.to_string(), &suspect.kernel, remark]);
        }
        let holders = self.memory.as_ref().map_or(&[][..], |memory| &memory.holders);
        if !holders.is_empty() {
            table = Table::new([Right("held"), Right("allocations"), Left("line")]);
        }
        for holder in holders.iter().take(MOST_ROWS) {
            table.row([
                &bytes(holder.bytes),
                &holder.count.to_string(),
                holder.r#where.as_deref().unwrap_or("?"),
            ]);
        }
        if !table.is_empty() {
            page.table(&table);
        }
        page.more_in_json(MOST_ROWS, self.suspects.len().max(holders.len()));
        page.hanging("Next: ", &self.next);
    }
}

fn kernel(trace: &Trace, suspect: &Suspect) -> String {
    suspect.kernel.map_or(trace.api(suspect.call).name.clone(), |name| {
        short_function_name(&trace.texts[name])
    })
}

fn held(memory: &MemoryInUse) -> Option<u64> {
    memory.holders.iter().map(|holder| holder.bytes).reduce(u64::saturating_add)
}

fn summary(trace: &Trace, crash: &crash::Crash) -> String {
    let (name, error) = (&trace.api(crash.call).name, status::describe(crash.status));
    let site = trace.call_site(crash.call).map(|site| format!(" ({site})")).unwrap_or_default();
    let call = format!("{name}{site}");
    let opening =
        format!("The program failed at {} with {error}", instant(trace.calls[crash.call].start));
    if let Some(memory) = &crash.memory {
        let asked = memory.asked.map_or("more".into(), bytes);
        let kind = if memory.is_pinned { " of pinned memory" } else { "" };
        let of =
            memory.capacity.map(|all| format!(" of the GPU's {}", bytes(all))).unwrap_or_default();
        let held = held(memory).map(|held| format!(", while the process held {}{of}", bytes(held)));
        let growth = match memory.growth {
            Some((steps, 0)) => {
                format!(" That did not keep growing over {}.", count(steps, "step"))
            }
            Some((steps, each)) => {
                format!(" That grew by {} a step, over {}.", bytes(each), count(steps, "step"))
            }
            None => String::new(),
        };
        return format!(
            "{opening}: {call} asked for {asked}{kind}{}.{growth}",
            held.unwrap_or_default()
        );
    }
    let describe = |suspect: &Suspect| {
        let site = suspect.site.map(|frame| format!(" at {}", trace.frame_site(&frame)));
        format!("{}{}", cut(kernel(trace, suspect), NAME_WIDTH), site.unwrap_or_default())
    };
    let launches =
        units::count(crash.suspects.iter().map(|suspect| suspect.count).sum::<usize>(), "launch");
    match &crash.suspects[..] {
        _ if !status::is_sticky(crash.status) => format!("{opening}, which {call} returned."),
        [] => format!(
            "{opening}. {call} only reported it; no launch that can have raised it is recorded."
        ),
        [only] => format!("{opening}, raised by {}.", describe(only)),
        [first, ..] if crash.is_named => {
            format!(
                "{opening}. Its message names the kernel of {launches}, the first of them {}.",
                describe(first)
            )
        }
        [first, ..] => format!(
            "{opening}, raised by one of {launches} since the last successful wait. The first{} is {}.",
            if first.checks_input { " that checks its input" } else { "" },
            describe(first)
        ),
    }
}

fn next(trace: &Trace, crash: &crash::Crash) -> String {
    let is_pytorch = trace.origin.framework == Some(Framework::PyTorch);
    let Some(memory) = &crash.memory else {
        return match (status::is_sticky(crash.status), crash.suspects.len()) {
            (false, _) => "Check this call's arguments.".into(),
            (true, 1) => "compute-sanitizer names the line inside that kernel.".into(),
            _ => format!(
                "For certainty, run once more with {LAUNCH_BLOCKING}=1: the guilty launch then returns the error itself."
            ),
        };
    };
    let is_mostly_free =
        memory.capacity.zip(held(memory).zip(memory.asked)).is_some_and(|(all, (held, asked))| {
            !FILLS_THE_GPU.is_reached(held.saturating_add(asked), all)
        });
    let advice = match memory.growth {
        _ if is_mostly_free => {
            "This process held too little to explain that. Look for others on the GPU (nvidia-smi)."
        }
        Some((_, 1..)) if is_pytorch => {
            "Something is kept from every step, such as a loss or an output that is not detached."
        }
        Some((_, 1..)) => "Something is allocated in every step and never freed.",
        _ => "Use a smaller batch or smaller types, or free what is no longer needed.",
    };
    let caveat = " The lines are those at which PyTorch's cache grew; other tensors may use that memory by now.";
    format!("{advice}{}", if is_pytorch && !memory.holders.is_empty() { caveat } else { "" })
}
