//! What `cuwhy attach` saw from outside, and the processes that it could attach to.

use indexmap::IndexMap;

use super::hang::silence::{self, ThreadStack, verb};
use super::{Column, Page, Section, Table, each};
use crate::capture::supervisor::attach::{GpuProcess, Look, SeenThread, Verdict};
use crate::plumbing::units::{capitalised, count, duration, percent};
use crate::trace::{Api, Awaiting, Ns, Silence};

const MOST_FRAMES: usize = 24;
/// Of a library's own thread.
const LIBRARY_FRAMES: usize = 4;
const MOST_PLACES: usize = 20;

impl Section for Look {
    fn text(&self, page: &mut Page) {
        if self.verdict == Verdict::Moving {
            return write_samples(self, page);
        }
        page.heading(&format!("Nothing moved for {}", duration(self.duration)));
        page.paragraph(&diagnosis(self));
        if let Some(ranks) = ranks(self) {
            page.paragraph(&ranks);
        }
        page.hanging("Next: ", &next_step(self));
        write_stacks(self, page);
    }
}

fn who(seen: &SeenThread) -> String {
    let (pid, tid) = (seen.thread.pid, seen.thread.tid);
    let process =
        seen.rank.map_or(format!("process {pid}"), |rank| format!("rank {rank} (process {pid})"));
    if tid == pid { process } else { format!("thread {tid} ({}) of {process}", seen.thread.name) }
}

fn activity(seen: &SeenThread) -> String {
    seen.call.as_ref().map_or(verb(seen.thread.waits_for).into(), |call| format!("is in {call}"))
}

/// Completes "the thread …".
fn predicate(seen: &SeenThread) -> String {
    let activity = activity(seen);
    seen.thread.site.as_ref().map_or(activity.clone(), |site| format!("{activity} at {site}"))
}

fn diagnosis(look: &Look) -> String {
    const NAMED: usize = 3;
    let list = |is_party: fn(&&SeenThread) -> bool| {
        let parties = look.threads.iter().filter(is_party).take(NAMED);
        Vec::from_iter(parties.map(|seen| format!("{} {}", who(seen), predicate(seen))))
            .join(", and ")
    };
    let waiting = look.threads.iter().find(|seen| seen.is_programs && seen.call.is_some());
    match (look.verdict, waiting) {
        (Verdict::Deadlock, _) => format!("Deadlock: {}.", list(|seen| seen.is_deadlocked)),
        (Verdict::Stopped, _) => "A signal or a debugger has stopped the job.".into(),
        (_, Some(seen)) => {
            format!(
                "{} {}. {}",
                capitalised(&who(seen)),
                predicate(seen),
                meaning(seen.call.as_deref().unwrap_or(""))
            )
        }
        _ => {
            "No stack shows a call of CUDA, NCCL or MPI. That need not be a hang: time, the GPU or \
              something outside the job may still wake it."
                .into()
        }
    }
}

/// What can be told from the name of a call that does not return.
fn meaning(call: &str) -> &'static str {
    let is_between_ranks = ["nccl", "MPI_", "libmpi"].iter().any(|part| call.contains(part));
    if is_between_ranks {
        "Such a call most often waits for another rank."
    } else if Api::named(call).kind.is_wait() || call.starts_with("lib") {
        "It waits for the GPU or the driver. From outside, a long kernel, a collective that lacks a \
         rank and a stream that nothing releases look alike."
    } else {
        "Such a call is held up by earlier work on the GPU, or by another thread's call. If this \
         thread was going to release that work, it is a deadlock."
    }
}

/// Where each rank stands, if they differ: its thread in a call, or else its main thread.
fn ranks(look: &Look) -> Option<String> {
    let mut leads = IndexMap::<u32, &SeenThread>::new();
    for seen in look.threads.iter().filter(|seen| seen.is_programs) {
        let Some(rank) = seen.rank else { continue };
        let lead = leads.entry(rank).or_insert(seen);
        if lead.call.is_none() && seen.call.is_some() {
            *lead = seen;
        }
    }
    leads.sort_keys();
    let mut places = IndexMap::<String, Vec<String>>::new();
    leads
        .iter()
        .for_each(|(rank, lead)| places.entry(predicate(lead)).or_default().push(rank.to_string()));
    let sentences = places.iter().map(|(place, ranks)| match &ranks[..] {
        [rank] => format!("Rank {rank} {place}."),
        _ => format!("Each of ranks {} {place}.", ranks.join(", ")),
    });
    let absent = Vec::from_iter(
        leads.iter().filter(|(_, lead)| lead.call.is_none()).map(|(rank, _)| rank.to_string()),
    );
    let hint = (!absent.is_empty() && absent.len() < leads.len()).then(|| {
        format!("If the others wait in a collective, it lacks rank {}.", absent.join(", "))
    });
    (leads.len() > 1).then(|| Vec::from_iter(sentences.chain(hint)).join(" "))
}

fn next_step(look: &Look) -> String {
    let fix = || {
        let threads = Vec::from_iter(look.threads.iter().map(|seen| seen.thread.clone()));
        silence::hang(&Silence { duration: look.duration, is_hang: true, threads })?.fixes.pop()
    };
    match look.verdict {
        Verdict::Deadlock => fix().unwrap_or_default(),
        Verdict::Stopped => "Let it go on with `kill -CONT`, or end the debugger.".into(),
        Verdict::InCall => {
            "If one wait can take this long, look for longer with --hang-after. Under \
                            `cuwhy run`, a hang is traced to the work that it waits for."
                .into()
        }
        _ => "If it only pauses, look for longer with --hang-after.".into(),
    }
}

/// Threads that stand at the same place are shown once: those that wait, then the program's others.
fn write_stacks(look: &Look, page: &mut Page) {
    let mut groups = IndexMap::<_, Vec<&SeenThread>>::new();
    for seen in &look.threads {
        groups.entry((seen.thread.waits_for, &seen.thread.frames)).or_default().push(seen);
    }
    groups.sort_by_key(|_, group| {
        (!group[0].is_programs, !group[0].is_deadlocked, group[0].call.is_none())
    });
    for group in groups.values() {
        let first = group[0];
        let alike =
            (group.len() > 1).then(|| format!("; likewise {}", count(group.len() - 1, "other")));
        page.heading(&format!(
            "{} {}{}",
            capitalised(&who(first)),
            predicate(first),
            alike.unwrap_or_default()
        ));
        let most = if first.is_programs { MOST_FRAMES } else { LIBRARY_FRAMES };
        first.thread.frames.iter().take(most).for_each(|frame| page.hanging("  ", frame));
    }
}

fn write_samples(look: &Look, page: &mut Page) {
    page.heading(&format!(
        "The job moves · {} of each thread in {}",
        count(look.samples, "sample"),
        duration(look.duration)
    ));
    let mut table = Table::new([
        Column::Right("share"),
        Column::Right("thread"),
        Column::Prose("what it does"),
        Column::Prose("where"),
    ]);
    // A library's helper threads count only while they run.
    let is_shown = |SeenThread { thread, call, .. }: &&SeenThread| {
        thread.site.is_some()
            || call.is_some()
            || thread.tid == thread.pid
            || thread.waits_for == Awaiting::Nothing
    };
    let mut places = Vec::from_iter(look.threads.iter().filter(is_shown));
    places.sort_by_key(|seen| seen.thread.site.is_none());
    for seen in places.iter().take(MOST_PLACES) {
        let place =
            seen.thread.site.as_ref().or(seen.thread.frames.first()).cloned().unwrap_or_default();
        table.row([
            percent(seen.samples as Ns, look.samples as Ns),
            seen.thread.tid.to_string(),
            activity(seen),
            place,
        ]);
    }
    page.table(&table);
    page.more_in_json(MOST_PLACES, places.len());
}

pub struct Candidates<'a>(pub &'a [GpuProcess]);

impl Section for Candidates<'_> {
    fn text(&self, page: &mut Page) {
        if self.0.is_empty() {
            return page.paragraph("None of your processes on this host uses a GPU.");
        }
        let mut table =
            Table::new([Column::Right("pid"), Column::Right("rank"), Column::Name("command")]);
        for GpuProcess { pid, rank, command } in self.0 {
            table.row([
                pid.to_string(),
                rank.map_or(String::new(), |it| it.to_string()),
                command.join(" "),
            ]);
        }
        page.table(&table);
    }
}

results! {
    pub struct FromOutside(look: &Look) {
        verdict: &'static str = match look.verdict {
            Verdict::Moving => "moving",
            Verdict::Deadlock => "deadlock",
            Verdict::InCall => "in-call",
            Verdict::Stopped => "stopped",
            Verdict::Idle => "idle",
        },
        duration_ns: Ns = look.duration,
        samples: usize = look.samples,
        threads: Vec<Place> = each(&look.threads, Place::new),
    }

    struct Place(seen: &SeenThread) {
        #[serde(flatten)]
        stack: ThreadStack = ThreadStack::new(&seen.thread),
        rank: Option<u32> = seen.rank,
        call: Option<String> = seen.call.clone(),
        samples: usize = seen.samples,
    }

    pub struct GpuProcesses(all: &[GpuProcess]) {
        processes: Vec<Candidate> = each(all, Candidate::new),
    }

    struct Candidate(process: &GpuProcess) {
        pid: u32 = process.pid,
        rank: Option<u32> = process.rank,
        command: Vec<String> = process.command.clone(),
    }
}
