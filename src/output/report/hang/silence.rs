//! Where every thread stood while the program was silent.

use indexmap::IndexMap;

use super::wording::HangText;
use crate::analysis::hang::HangKind;
use crate::output::report::{Page, Section, each};
use crate::plumbing::units::{capitalised, count, duration};
use crate::trace::{Awaiting, Ns, Silence, ThreadDump};

const MOST_FRAMES: usize = 12;
const LIBRARY_FRAMES: usize = 3;
const OTHERS_IN_HEADLINE: usize = 2;

pub fn verb(waits_for: Awaiting) -> &'static str {
    match waits_for {
        Awaiting::InheritedLock => "waits for a lock inherited through fork",
        Awaiting::Lock => "waits for a lock",
        Awaiting::Gil => "waits for the GIL",
        Awaiting::Thread => "waits for another thread",
        Awaiting::Process => "waits for another process",
        Awaiting::Io => "waits for input or output",
        Awaiting::Outside => "waits for a signal, a file lock or the like",
        Awaiting::Time => "sleeps, or waits with a time limit",
        Awaiting::Nothing => "runs",
        Awaiting::Unknown => "cannot be looked into",
    }
}

/// Completes "the thread …".
fn predicate(thread: &ThreadDump) -> String {
    let verb = verb(thread.waits_for);
    thread.site.as_ref().map_or(verb.into(), |site| format!("{verb} at {site}"))
}

/// Threads grouped by their wait and stack: the one that fed the GPU, then those that wait for
/// locks, then the program's own.
fn groups(silence: &Silence) -> Vec<Vec<&ThreadDump>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for thread in &silence.threads {
        groups.entry((thread.waits_for, &thread.frames)).or_default().push(thread);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    let others = groups.get_mut(1..).unwrap_or_default();
    others.sort_by_key(|group| {
        (group[0].waits_for > Awaiting::Lock, group[0].site.is_none(), group[0].waits_for)
    });
    groups
}

pub fn hang(silence: &Silence) -> Option<HangText> {
    if !silence.is_hang {
        return None;
    }
    let groups = groups(silence);
    let (feeder, others) = groups.split_first()?;
    let locked =
        others.iter().take(OTHERS_IN_HEADLINE).filter(|group| group[0].waits_for <= Awaiting::Lock);
    let also = locked.map(|group| {
        let who = match group[0] {
            thread if thread.pid == feeder[0].pid => format!("thread {}", thread.tid),
            thread => format!("process {}", thread.pid),
        };
        format!(", and {who} {}", predicate(group[0]))
    });
    let waiting = |kind| silence.threads.iter().filter(|thread| thread.waits_for == kind).count();
    let fix = match (waiting(Awaiting::InheritedLock), waiting(Awaiting::Lock)) {
        (1.., _) => {
            "A lock that one thread holds during a fork stays locked in the child for good. Start \
             workers with \"spawn\" or \"forkserver\" (a DataLoader's multiprocessing_context), or \
             before any thread."
        }
        (_, 2..) => {
            "If these threads hold each other's locks, take the locks in one order everywhere."
        }
        (_, 1) => "Find the thread below that holds this lock, or that ended without releasing it.",
        _ => "Find the thread or process below that should wake it, or that has ended.",
    };
    Some(HangText {
        stalled_for: silence.duration,
        verdict: HangKind::OutsideCuda,
        headline: format!(
            "The program hangs outside CUDA: the thread that fed the GPU {}{}.",
            predicate(feeder[0]),
            String::from_iter(also)
        ),
        causes: Vec::new(),
        fixes: vec![fix.into()],
        threads: Vec::new(),
        chains: Vec::new(),
        streams: Vec::new(),
        doubts: Vec::new(),
    })
}

/// A silence that still lasts, and is not known to be a hang.
pub struct Ongoing<'a>(pub &'a Silence);

impl Section for Ongoing<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&format!("The program has been silent for {}", duration(self.0.duration)));
        page.paragraph(
            "It makes no CUDA call and does next to nothing else. That need not be a hang: time, the \
             GPU or something outside the program may still wake it. It is left running.",
        );
        write_stacks(self.0, page);
    }
}

pub fn text(silence: &Silence, page: &mut Page) {
    if !silence.is_hang {
        let time = duration(silence.duration);
        page.heading(&format!("The program had been idle for {time} when it was ended"));
    }
    write_stacks(silence, page);
}

fn write_stacks(silence: &Silence, page: &mut Page) {
    for (title, frames) in stacks(silence) {
        page.detail(|page| {
            page.heading(&title);
            frames.iter().for_each(|frame| page.hanging("  ", frame));
        });
    }
}

/// Who waits for whom, as far as can be told, where several threads wait for locks.
pub fn lock_circle(silence: &Silence) -> Option<String> {
    let locked = silence.threads.iter().filter(|thread| thread.waits_for == Awaiting::Lock);
    let locked = Vec::from_iter(locked.map(|thread| thread.tid.to_string()));
    let (last, others @ [_, ..]) = locked.split_last()? else { return None };
    Some(format!(
        "Threads {} and {last} each wait for a lock, so most likely for each other. A lock's holder is \
         not recorded.",
        others.join(", ")
    ))
}

/// A title and some frames for each group of threads. Of a program that may only be idle, the
/// libraries' threads are left to JSON.
pub fn stacks(silence: &Silence) -> Vec<(String, &[String])> {
    let groups = groups(silence);
    let is_shown = |(at, group): &(usize, &Vec<&ThreadDump>)| {
        silence.is_hang || *at == 0 || group[0].site.is_some() || group[0].tid == group[0].pid
    };
    let stacks = groups.iter().enumerate().filter(is_shown).map(|(at, group)| {
        let first = group[0];
        let name = if first.name.is_empty() { String::new() } else { format!(" ({})", first.name) };
        let who = match first.tid == first.pid {
            true => format!("process {}{name}", first.pid),
            false => format!("thread {}{name} of process {}", first.tid, first.pid),
        };
        let role = if at == 0 { ", which fed the GPU," } else { "" };
        let alike =
            (group.len() > 1).then(|| format!("; likewise {}", count(group.len() - 1, "other")));
        let title = format!(
            "{}{role} {}{}",
            capitalised(&who),
            predicate(first),
            alike.unwrap_or_default()
        );
        let most = if first.site.is_some() || at == 0 { MOST_FRAMES } else { LIBRARY_FRAMES };
        (title, &first.frames[..most.min(first.frames.len())])
    });
    stacks.collect()
}

results! {
    pub struct Idleness(silence: &Silence) {
        duration_ns: Ns = silence.duration,
        threads: Vec<ThreadStack> = each(&silence.threads, ThreadStack::new),
    }

    pub struct ThreadStack(thread: &ThreadDump) {
        pid: u32 = thread.pid,
        thread: u32 = thread.tid,
        name: String = thread.name.clone(),
        waits_for: Awaiting = thread.waits_for,
        r#where: Option<String> = thread.site.clone(),
        frames: Vec<String> = thread.frames.clone(),
    }
}
