//! Gives each kernel, range, function, file and module a name that says what the analysis read in
//! the real one, and nothing else.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::libraries::backward::Autograd;
use crate::analysis::libraries::names::{self, FileName, KernelName, Meaning, RangeName};
use crate::analysis::libraries::signs::Signs;
use crate::analysis::rounds::{as_line, is_named};
use crate::trace::*;

/// One text in one role. Aliases are numbered in the order of the real names, which breaks ties.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Alias {
    real: TextId,
    role: String,
    tags: Vec<String>,
}

/// Ranges that the analysis takes for one: those of one stem, or all that a flag names as the unit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RangeGroup {
    is_chosen: bool,
    /// `None` for the unit.
    stem: Option<String>,
}

#[derive(Default)]
struct Aliases {
    /// Each with the order in which it was met.
    all: BTreeMap<Alias, usize>,
}

impl Aliases {
    /// The id is provisional until `finish`.
    fn id(&mut self, real: TextId, role: &str, tags: Vec<String>) -> TextId {
        let next = self.all.len();
        TextId::new(*self.all.entry(Alias { real, role: role.into(), tags }).or_insert(next))
    }

    /// The new texts, and where each provisional id is among them.
    fn finish(self) -> (Vec<Box<str>>, Vec<TextId>) {
        let (mut texts, mut final_ids) = (Vec::new(), vec![TextId::new(0); self.all.len()]);
        let mut counts = FxHashMap::<String, usize>::default();
        for (Alias { role, tags, .. }, met) in self.all {
            let count = counts.entry(role.clone()).and_modify(|count| *count += 1).or_insert(1);
            final_ids[met] = TextId::new(texts.len());
            texts.push(hidden::tagged(format!("{role}_{count}"), &tags).into());
        }
        (texts, final_ids)
    }
}

/// Rewrites the filter too, so that it chooses the same records under their new names.
pub fn replace_names(trace: &mut Trace, filter: &mut Filter) {
    let real = Trace { texts: trace.texts.clone(), has_peers: trace.has_peers, ..Trace::default() };
    let (autograd, roles) = (Autograd::new(trace), range_roles(trace, filter));
    let unit = filter.step.as_ref().or(filter.requests.as_ref());
    let is_unit = |range: &Range| unit.is_some_and(|unit| is_named(&trace.texts[range.name], unit));
    let unit_role =
        trace.ranges.iter().find(|range| is_unit(range)).map(|range| roles[&range.name].clone());
    let line = filter.step.as_deref().and_then(as_line).and_then(|(file, line)| {
        let frames = trace.stacks.iter().flat_map(|stack| &stack.frames);
        let is_there = |frame: &&Frame| {
            frame.file.is_some_and(|path| file_name(&trace.texts[path]) == file_name(file))
        };
        Some((frames.filter(is_there).max_by_key(|frame| frame.is_user)?.file?, line))
    });

    let mut aliases = Aliases::default();
    let mut kernels = FxHashMap::default();
    for name in kernel_names(&mut trace.works, &mut trace.arguments) {
        *name = *kernels.entry(*name).or_insert_with(|| {
            let role = if real.is_collective(*name) { "nccl_kernel" } else { "kernel" };
            aliases.id(*name, role, KernelName::tags(&real.texts[*name]))
        });
    }
    let ranges = roles
        .iter()
        .map(|(&name, role)| (name, aliases.id(name, role, RangeName::tags(&real.texts[name]))));
    let ranges = FxHashMap::from_iter(ranges);
    trace.ranges.iter_mut().for_each(|range| range.name = ranges[&range.name]);
    let mut known = FxHashMap::default();
    for frame in trace.stacks.iter_mut().flat_map(|stack| &mut stack.frames) {
        let hide = |frame: &Frame| hide(&real, frame, autograd.as_ref(), &mut aliases);
        *frame = *known.entry(*frame).or_insert_with_key(hide);
    }
    let line = line
        .map(|(file, line)| (aliases.id(file, "file", FileName::tags(&real.texts[file])), line));

    let (texts, final_ids) = aliases.finish();
    let frames = trace.stacks.iter_mut().flat_map(|stack| &mut stack.frames);
    let of_frames = frames
        .flat_map(|frame| [&mut frame.function, &mut frame.file, &mut frame.module])
        .flatten();
    let of_ranges = trace.ranges.iter_mut().map(|range| &mut range.name);
    let of_kernels = kernel_names(&mut trace.works, &mut trace.arguments);
    of_kernels.chain(of_ranges).chain(of_frames).for_each(|id| *id = final_ids[id.index()]);
    let line =
        line.map(|(file, line)| format!("{}:{line}", texts[final_ids[file.index()].index()]));
    trace.texts = texts.into();
    filter.range = filter.range.take().map(|_| "chosen_*".into());
    filter.step = filter.step.take().and(unit_role.clone().or(line));
    filter.requests = filter.requests.take().and(unit_role);
}

fn kernel_names<'a>(
    works: &'a mut IdVec<WorkId, Work>,
    arguments: &'a mut IdVec<ArgumentsId, Arguments>,
) -> impl Iterator<Item = &'a mut TextId> {
    let of_works = works.iter_mut().filter_map(|work| match work {
        Work::Kernel(kernel) => Some(&mut kernel.name),
        _ => None,
    });
    of_works.chain(arguments.iter_mut().filter_map(|row| row.kernel.as_mut()))
}

fn hide(real: &Trace, frame: &Frame, autograd: Option<&Autograd>, aliases: &mut Aliases) -> Frame {
    // The frame's signs go on its function, or else on its file, or else on its module.
    let mut signs = Vec::from_iter(Signs::of_frame(real, frame).tags().map(String::from));
    let function = frame.function.map(|name| {
        let resumed = names::resumed_line(&real.texts[name]);
        let resumed = resumed.map(|line| format!("{}={line}", names::RESUMES));
        let role = autograd.and_then(|autograd| autograd.tag(name));
        aliases.id(name, "function", signs.drain(..).chain(resumed).chain(role).collect())
    });
    let file = frame.file.map(|path| {
        aliases.id(path, "file", signs.drain(..).chain(FileName::tags(&real.texts[path])).collect())
    });
    let module = frame.module.map(|path| aliases.id(path, "module", signs));
    Frame { function, file, module, columns: None, ..*frame }
}

/// A stem has no digits, so groups are told apart by letters: `range_b`, `step_c`, `chosen`.
fn range_roles(trace: &Trace, filter: &Filter) -> FxHashMap<TextId, String> {
    let unit = filter.step.as_ref().or(filter.requests.as_ref());
    let mut groups = BTreeMap::<RangeGroup, Vec<TextId>>::new();
    for name in std::collections::BTreeSet::from_iter(trace.ranges.iter().map(|range| range.name)) {
        let text = &trace.texts[name];
        let stem = (!unit.is_some_and(|unit| is_named(text, unit))).then(|| names::stem(text));
        groups
            .entry(RangeGroup { is_chosen: filter.chooses_range(text), stem })
            .or_default()
            .push(name);
    }
    let is_one_chosen = groups.keys().filter(|group| group.is_chosen).count() == 1;
    let roles = groups.iter().enumerate().flat_map(|(number, (group, members))| {
        let is_step = names::names_step(&names::stem(&trace.texts[members[0]]));
        let role = match (group.is_chosen, is_step) {
            (true, true) => "chosen_step",
            (true, false) => "chosen",
            (false, true) => "step",
            (false, false) => "range",
        };
        let role = match group.is_chosen && is_one_chosen {
            true => role.to_owned(),
            false => format!("{role}_{}", letters(number, groups.len())),
        };
        members.iter().map(move |&name| (name, role.clone()))
    });
    roles.collect()
}

/// They sort as their numbers do, and without vowels they spell no word.
fn letters(number: usize, count: usize) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz";
    let digits = (0..=count.ilog(LETTERS.len())).rev();
    digits
        .map(|place| char::from(LETTERS[number / LETTERS.len().pow(place) % LETTERS.len()]))
        .collect()
}
