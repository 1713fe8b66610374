//! The lines that come round, from the stacks of calls and samples.
//!
//! All stacks form a tree, with a node for each line as reached through one chain of callers. A
//! thread *enters* a node when it is seen there after it was seen elsewhere.

use rustc_hash::FxHashMap;

use super::counting::{MIN_ROUNDS, MOSTLY, NEARLY_ALL, count_within};
use super::sequence::{Sequence, submitted};
use crate::analysis::libraries::names::{FileName, Meaning};
use crate::analysis::libraries::signs::{Sign, SignCache, Signs};
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// A shorter sample may be placed on the wrong side of a call.
const LONG_SAMPLE: Ns = 3 * MILLISECOND;
/// The tracer takes the stacks of each kernel's first launches, so about this many rounds are seen
/// in full however long the loop is.
const WELL_SEEN: usize = 64;
/// A line of the loop shows in at least one of so many well seen rounds.
const ROUNDS_PER_SIGHTING: usize = 4;
/// A line that comes once in a round may still seem to come twice this often, where samples are
/// off.
const SEEMINGLY_TWICE: Ratio = Ratio::percent(25);
/// What these do is part of a step or of start-up. Their own loops are not the program's.
const ROUTINES: [Sign; 5] =
    [Sign::Compiler, Sign::Tuner, Sign::Checkpoint, Sign::Loader, Sign::Import];

#[derive(Default)]
pub struct Line {
    pub frame: Frame,
    caller: Option<usize>,
    depth: usize,
    pub is_in_model: bool,
    /// The position of the next submission at each entry.
    pub entries: Vec<usize>,
    /// The entries that could not have gone unseen. Only some launches have a stack and only
    /// long stays a sample, but all other calls have one.
    sure: usize,
    is_last_sure: bool,
}

pub struct Lines {
    all: Vec<Line>,
    /// By stack: its nodes, outermost first, and what its library frames give away.
    paths: IdVec<StackId, (Vec<usize>, Signs)>,
}

impl Lines {
    pub fn new(sequence: &Sequence) -> Self {
        let (trace, mut lines) = (sequence.trace, Self::tree(sequence.trace));
        let mut before = vec![&[][..]; trace.threads.len()];
        let (mut next, mut position) = (sequence.items.iter().peekable(), 0);
        for (time, thread, stack, is_sure) in sightings(trace, sequence.process) {
            while next.next_if(|item| submitted(trace, item.op) < time).is_some() {
                position += 1;
            }
            let (path, before) = (&lines.paths[stack].0[..], &mut before[thread.index()]);
            let kept = path.iter().zip(*before).take_while(|(a, b)| a == b).count();
            for (depth, &node) in path.iter().enumerate() {
                let line = &mut lines.all[node];
                if depth >= kept && line.entries.last() != Some(&position) {
                    line.entries.push(position);
                    line.is_last_sure = false;
                }
                line.sure += usize::from(is_sure && !line.is_last_sure);
                line.is_last_sure |= is_sure;
            }
            // A stack that was cut short says nothing of the frames that it lacks.
            if kept < path.len() {
                *before = path;
            }
        }
        lines
    }

    fn tree(trace: &Trace) -> Self {
        let (mut reader, mut ids) = (SignCache::new(trace), FxHashMap::default());
        let mut all = Vec::<Line>::new();
        let paths = trace.stacks.iter().map(|stack| {
            let has_python = stack.frames.first().is_some_and(|frame| frame.is_python);
            let (mut path, mut seen) = (Vec::new(), Signs::default());
            for (frame, signs) in reader.read(stack).into_iter().rev() {
                seen = seen.with(signs);
                // An installed package may hold the loop, as a trainer does. A framework does not.
                let is_installed =
                    frame.file.is_some_and(|file| FileName::Package.is_in(&trace.texts[file]));
                let is_wanted =
                    frame.is_python == has_python && (frame.is_user || has_python && is_installed);
                if is_wanted
                    && !signs.has(Sign::Framework)
                    && !ROUTINES.iter().any(|&sign| seen.has(sign))
                {
                    let frame = frame.site();
                    let (caller, depth) = (path.last().copied(), path.len());
                    path.push(*ids.entry((caller, frame)).or_insert_with(|| {
                        let is_in_model = seen.has(Sign::Model);
                        all.push(Line { frame, caller, depth, is_in_model, ..Line::default() });
                        all.len() - 1
                    }));
                }
            }
            (path, seen)
        });
        Self { paths: paths.collect(), all }
    }

    pub fn signs(&self, stack: StackId) -> Signs {
        self.paths[stack].1
    }

    pub fn is_routine(&self, stack: StackId) -> bool {
        let has = |sign| self.signs(stack).has(sign);
        has(Sign::Compiler) || has(Sign::Tuner) || has(Sign::Checkpoint)
    }

    /// The lines whose entries are all known, so that they can mark rounds. Outermost first.
    pub fn complete(&self) -> Vec<&Line> {
        let mut lines = Vec::from_iter(
            self.all.iter().filter(|line| line.entries.len() >= MIN_ROUNDS && line.is_complete()),
        );
        lines.sort_by_key(|line| (line.entries.len(), line.entries[0], line.depth));
        lines.dedup_by_key(|line| (line.entries.len(), line.entries[0]));
        lines.sort_by_key(|line| line.depth);
        lines
    }

    /// The first line of the loop whose rounds lie between `marks`, or of a loop inside it.
    pub fn loop_of(&self, marks: &[usize]) -> Option<&Line> {
        self.body_of(marks).first().map(|&(line, _)| line)
    }

    /// The lines that come round in that loop, in order, and whether each does so once in a round.
    /// Its function is the outermost that has such a line.
    pub fn body_of(&self, marks: &[usize]) -> Vec<(&Line, bool)> {
        let least = (marks.len().min(WELL_SEEN) / ROUNDS_PER_SIGHTING).max(1);
        let recurring =
            self.all.iter().filter(|line| line.entries.len() > least).filter_map(|line| {
                let rounds =
                    line.entries.iter().map(|&at| marks.partition_point(|&mark| mark <= at));
                let rounds =
                    Vec::from_iter(rounds.filter(|&round| 0 < round && round < marks.len()));
                // How often two entries in a row fall into the same round, and into neighbouring
                // ones.
                let [same, next] = [0, 1]
                    .map(|step| rounds.windows(2).filter(|pair| pair[1] - pair[0] == step).count());
                let is_once = next >= least && !SEEMINGLY_TWICE.is_exceeded(same, next);
                (same + next >= least).then_some((line, is_once))
            });
        let mut body = Vec::from_iter(recurring);
        let found = body
            .iter()
            .filter_map(|&(line, is_once)| is_once.then_some(line))
            .min_by_key(|line| line.depth);
        body.retain(|(line, _)| found.is_some_and(|found| line.is_beside(found)));
        body.sort_by_key(|(line, _)| (line.frame.line, line.frame.offset));
        body
    }

    /// Whether one line calls the function that the other is in.
    pub fn calls(&self, caller: &Frame, called: &Frame) -> bool {
        let mut nodes = self.all.iter().filter(|line| line.frame == *called);
        nodes.any(|line| self.callers(line).next().is_some_and(|own| own.frame == *caller))
    }

    /// The line's callers, innermost first.
    fn callers(&self, line: &Line) -> impl Iterator<Item = &Line> {
        std::iter::successors(line.caller, |&id| self.all[id].caller).map(|id| &self.all[id])
    }

    /// Whether the line runs in one part of a model that has other parts too, and that part is not
    /// entered anew during these submissions.
    pub fn is_in_one_call(&self, line: &Line, during: std::ops::Range<usize>) -> bool {
        let parts = || self.callers(line).filter(|caller| caller.is_in_model);
        // PyTorch's profiler gives a function one line for all its parts, so there they show as
        // work that the line did before the loop.
        let has_others = |line: &Line| {
            self.all.iter().filter(|other| other.is_beside(line)).count() > 1
                || line.entries.first().is_some_and(|&entry| entry + 1 < during.start)
        };
        parts().any(has_others) && parts().all(|line| count_within(&line.entries, &during) == 0)
    }

    /// A model's own lines come round with each call of it, but the loop is where it is called.
    pub fn outside_model(&self, line: &Line) -> Frame {
        let outer = self.callers(line).find(|caller| line.is_in_model && !caller.is_in_model);
        outer.unwrap_or(line).frame
    }

    /// The innermost of the user's lines under which most of these stacks lie, or the first line
    /// that comes round in the function that it calls.
    pub fn around(&self, stacks: impl Iterator<Item = StackId>) -> Option<Frame> {
        let (mut counts, mut total) = (vec![0_usize; self.all.len()], 0);
        for (path, _) in stacks.map(|stack| &self.paths[stack]).filter(|(path, _)| !path.is_empty())
        {
            path.iter().for_each(|&node| counts[node] += 1);
            total += 1;
        }
        let own = || {
            self.all.iter().enumerate().filter(|(_, line)| line.frame.is_user && !line.is_in_model)
        };
        let (id, common) = own()
            .filter(|&(id, _)| MOSTLY.is_exceeded(counts[id], total))
            .max_by_key(|(_, line)| line.depth)?;
        let called =
            own().filter(|(_, line)| line.caller == Some(id) && line.entries.len() >= MIN_ROUNDS);
        Some(
            called
                .map(|(_, line)| line.frame)
                .min_by_key(|frame| frame.line)
                .unwrap_or(common.frame),
        )
    }

    /// The lines of a file that stacks show, from this one on and as far as a loop's heading may
    /// reach. Each has its entries, whoever calls its function.
    pub fn starting_at(&self, trace: &Trace, file: &str, number: u32) -> Vec<Line> {
        const LONGEST_HEADING: u32 = 20;
        let in_file = |line: &&Line| {
            line.frame.file.is_some_and(|own| file_name(&trace.texts[own]) == file_name(file))
        };
        let merged = |number| {
            let lines =
                self.all.iter().filter(in_file).filter(|line| line.frame.line == Some(number));
            let mut entries = Vec::from_iter(lines.clone().flat_map(|line| &line.entries).copied());
            entries.sort_unstable();
            let (frame, sure) = (lines.clone().next()?.frame, lines.map(|line| line.sure).sum());
            Some(Line { frame, entries, sure, ..Line::default() })
        };
        (number..number.saturating_add(LONGEST_HEADING)).filter_map(merged).collect()
    }
}

impl Line {
    /// Whether its entries are all known, so that they can mark rounds.
    pub fn is_complete(&self) -> bool {
        NEARLY_ALL.is_reached(self.sure, self.entries.len())
    }

    /// In the same function, reached through the same callers.
    fn is_beside(&self, other: &Self) -> bool {
        (self.caller, self.frame.function) == (other.caller, other.frame.function)
    }
}

/// When each thread was seen with which stack, in order, and whether it could not have gone unseen.
fn sightings(trace: &Trace, process: ProcessId) -> Vec<(Ns, ThreadId, StackId, bool)> {
    let is_own = |call: &&Call| !call.is_nested && trace.threads[call.thread].process == process;
    let (mut seen, mut returned) = (Vec::new(), vec![None; trace.threads.len()]);
    for call in trace.calls.iter().filter(is_own) {
        let since = returned[call.thread.index()].replace(call.end).unwrap_or(call.start);
        let pause = Interval::new(since, call.start);
        if pause.duration() >= LONG_SAMPLE {
            // A sample may last through several pauses, if none caught the calls between them.
            seen.extend(trace.samples_during(call.thread, pause).iter().filter_map(|sample| {
                let sampled = sample.interval().intersection(pause);
                let sighting =
                    (sampled.start.midpoint(sampled.end), call.thread, sample.stack?, false);
                (sampled.duration() >= LONG_SAMPLE).then_some(sighting)
            }));
        }
        let is_sure = trace.apis[call.api].kind != CallKind::Launch;
        seen.extend(call.stack.map(|stack| (call.start, call.thread, stack, is_sure)));
    }
    seen.sort_by_key(|&(time, ..)| time);
    seen
}
