//! Python's frames: for each call those that were open on its thread, and as samples what each
//! thread was in at each time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::backward::{self, Flows};
use crate::analysis::libraries::frames;
use crate::formats::blocking;
use crate::formats::chrome::Raw;
use crate::trace::*;

pub const COLLECTION: &[u8] = b"Python GC";

const MOST_FRAMES: usize = 256;
/// Beyond about as many, times are rounded to a grid, as if a sampler had looked at each line.
const MOST_SAMPLES: usize = 100_000;
/// A span's start begins one sample, and its end another.
const SAMPLES_PER_SPAN: usize = 2;
/// A quicker built-in is left to its caller. They are nearly half of all spans.
const SHORTEST_BUILT_IN: Ns = 10 * MICROSECOND;

/// A stretch of a thread's time inside one function, or inside an operator that has a whole stack.
struct PythonSpan {
    time: Interval,
    thread: ThreadId,
    label: u32,
}

struct Label {
    /// Innermost first.
    frames: Vec<Frame>,
    kind: LabelKind,
}

#[derive(Clone, Copy, PartialEq)]
enum LabelKind {
    Function,
    WholeStack,
    BuiltIn(ThreadState),
    /// The built-in that hands the backward pass to other threads, if there are any.
    Backward,
}

#[derive(Default)]
pub struct Python {
    spans: Vec<PythonSpan>,
    numbers: FxHashMap<Box<[u8]>, u32>,
    labels: Vec<Label>,
}

impl Python {
    /// `label` is `file(line): function`. Before 2022 operators had a list of them, parted by `;`.
    pub fn add(
        &mut self,
        builder: &mut Builder,
        mut label: Raw,
        is_whole: bool,
        thread: ThreadId,
        time: Interval,
    ) {
        let is_built_in = label.0.starts_with(b"<built-in") && !is_whole;
        if !time.is_possible() || is_built_in && time.duration() < SHORTEST_BUILT_IN {
            return;
        }
        if is_built_in {
            // A method's label has the address of its object.
            label.0 = &label.0[..memchr::memmem::rfind(label.0, b" at 0").unwrap_or(label.0.len())];
        }
        let number = self.numbers.get(label.0).copied().unwrap_or_else(|| {
            let text = label.text();
            self.labels.push(match label.0 {
                COLLECTION => {
                    Label { frames: vec![], kind: LabelKind::BuiltIn(ThreadState::Collecting) }
                }
                _ if is_built_in => built_in(builder, &text),
                _ => Label {
                    frames: text.split(';').filter_map(|text| frame(builder, text)).collect(),
                    kind: if is_whole { LabelKind::WholeStack } else { LabelKind::Function },
                },
            });
            *self.numbers.entry(label.0.into()).or_insert(self.labels.len() as u32 - 1)
        });
        if !self.labels[number as usize].frames.is_empty() || label.0 == COLLECTION {
            self.spans.push(PythonSpan { time, thread, label: number });
        }
    }

    pub fn attach(mut self, builder: &mut Builder, flows: Flows) {
        if self.spans.is_empty() {
            return;
        }
        self.spans.sort_unstable_by_key(|span| {
            (span.thread, span.time.start, Reverse(span.time.end), span.label)
        });
        let mut stacks =
            SpanStacks { labels: &self.labels, known: FxHashMap::default(), key: vec![] };
        let mut calls = std::mem::take(&mut builder.trace.calls);
        calls.sort_unstable_by_key(|call| (call.thread, call.start));

        let mut links = flows.links(&builder.trace);
        links.sort_unstable_by_key(|link| link.forward);
        let mut open = OpenSpans { rest: &self.spans, spans: Vec::new() };
        let forward = links.iter().filter_map(|link| {
            Some((link, stacks.of_call(open.at(link.forward.0, link.forward.1), builder)?))
        });
        let forward = Vec::from_iter(forward);

        let mut open = OpenSpans { rest: &self.spans, spans: Vec::new() };
        for call in calls.iter_mut() {
            call.stack = stacks.of_call(open.at(call.thread, call.start), builder);
        }
        backward::copy_forward_stacks(&forward, &mut calls, builder);

        let mut callers =
            Vec::from_iter(calls.chunk_by(|a, b| a.thread == b.thread).map(|c| c[0].thread));
        builder.trace.calls = calls;
        let has_helpers = callers.len() > 1;
        let trace = &builder.trace;
        let is_main =
            |thread: &Thread| thread.tid == u64::from(trace.processes[thread.process].pid);
        callers.extend(trace.threads.entries().filter(|(_, t)| is_main(t)).map(|(id, _)| id));
        let threads = self.spans.chunk_by(|a, b| a.thread == b.thread);
        let threads = Vec::from_iter(threads.filter(|spans| callers.contains(&spans[0].thread)));
        let grain = grain(&threads);
        for spans in threads {
            stacks.sample(spans, grain, has_helpers, builder);
        }
    }
}

/// The step of the grid that keeps the samples of these threads' spans few enough.
fn grain(threads: &[&[PythonSpan]]) -> Ns {
    let spans = || threads.iter().copied().flatten();
    if SAMPLES_PER_SPAN * spans().count() <= MOST_SAMPLES {
        return 1;
    }
    // Percentiles, since one wild time must not blur the rest.
    let length = |spans: &&[PythonSpan]| {
        let margin = spans.len() / 100;
        spans[spans.len() - 1 - margin].time.start - spans[margin].time.start
    };
    (threads.iter().map(length).fold(0, Ns::saturating_add) / MOST_SAMPLES as Ns).max(1)
}

/// The first line of the grid from `time` on. Each lies anywhere in its step, or the grid could
/// fall in with a loop and always find it in the same function.
fn next_line(time: Ns, grain: Ns) -> Ns {
    let line = |step: Ns| {
        let mixed = step.cast_unsigned().wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16;
        step * grain + mixed.cast_signed() % grain
    };
    let step = time.div_euclid(grain);
    Some(line(step)).filter(|&line| line >= time).unwrap_or_else(|| line(step + 1))
}

/// The spans that are open at a time, outermost first. Threads and times must not go back.
struct OpenSpans<'a> {
    rest: &'a [PythonSpan],
    spans: Vec<&'a PythonSpan>,
}

impl<'a> OpenSpans<'a> {
    fn at(&mut self, thread: ThreadId, time: Ns) -> &[&'a PythonSpan] {
        while let [next, rest @ ..] = self.rest
            && (next.thread, next.time.start) <= (thread, time)
        {
            self.close(next.thread, next.time.start);
            self.spans.push(next);
            self.rest = rest;
        }
        self.close(thread, time);
        &self.spans
    }

    fn close(&mut self, thread: ThreadId, time: Ns) {
        while self.spans.pop_if(|span| (span.thread, span.time.end) <= (thread, time)).is_some() {}
    }

    fn next_change(&self) -> Option<Ns> {
        let end = self.spans.last().map(|span| span.time.end);
        end.into_iter().chain(self.rest.first().map(|span| span.time.start)).min()
    }
}

struct SpanStacks<'a> {
    labels: &'a [Label],
    /// By labels, innermost first.
    known: FxHashMap<Vec<u32>, Option<StackId>>,
    key: Vec<u32>,
}

impl SpanStacks<'_> {
    fn kind(&self, span: &PythonSpan) -> LabelKind {
        self.labels[span.label as usize].kind
    }

    /// `spans` are one thread's.
    fn sample(
        &mut self,
        spans: &[PythonSpan],
        grain: Ns,
        has_helpers: bool,
        builder: &mut Builder,
    ) {
        let (thread, mut open) = (spans[0].thread, OpenSpans { rest: spans, spans: Vec::new() });
        let on_grid = |time| next_line(time, grain);
        let mut next = open.next_change().map(on_grid);
        while let Some(start) = next {
            open.at(thread, start);
            next = open.next_change().map(on_grid);
            let Some((&innermost, end)) = open.spans.last().zip(next) else { continue };
            let collecting = LabelKind::BuiltIn(ThreadState::Collecting);
            let mut around = open.spans.iter().rev().take(MOST_FRAMES);
            let state = match self.kind(innermost) {
                // A collection runs finalizers.
                _ if around.any(|span| self.kind(span) == collecting) => ThreadState::Collecting,
                LabelKind::BuiltIn(state) => state,
                LabelKind::Backward if has_helpers => ThreadState::Waiting,
                LabelKind::Backward | LabelKind::Function | LabelKind::WholeStack => {
                    ThreadState::Running
                }
            };
            let stack = self.of(&open.spans, true, builder);
            builder.sample(Sample { start, end, thread, state, stack, holder: None });
        }
    }

    fn of_call(&mut self, open: &[&PythonSpan], builder: &mut Builder) -> Option<StackId> {
        self.of(open, false, builder)
    }

    fn of(
        &mut self,
        open: &[&PythonSpan],
        with_built_in: bool,
        builder: &mut Builder,
    ) -> Option<StackId> {
        self.key.clear();
        for (depth, span) in open.iter().rev().take(MOST_FRAMES).enumerate() {
            let kind = self.kind(span);
            if matches!(kind, LabelKind::Function | LabelKind::WholeStack)
                || with_built_in && depth == 0
            {
                self.key.push(span.label);
            }
            if kind == LabelKind::WholeStack {
                break;
            }
        }
        if let Some(&stack) = self.known.get(&self.key) {
            return stack;
        }
        let frames = self.key.iter().flat_map(|&label| &self.labels[label as usize].frames);
        let frames = Vec::from_iter(frames.copied().take(MOST_FRAMES));
        let stack = (!frames.is_empty()).then(|| builder.stack(Stack { frames }));
        self.known.insert(self.key.clone(), stack);
        stack
    }
}

fn frame(builder: &mut Builder, text: &str) -> Option<Frame> {
    let (location, function) = text.trim().rsplit_once("): ")?;
    let (file, line) = location.rsplit_once('(')?;
    let line = Some(line.parse().ok()?);
    Some(python_frame(builder, function, &file.replace('\\', "/"), line))
}

/// `<built-in function sleep>`, or `<built-in method acquire of _thread.lock object`.
fn built_in(builder: &mut Builder, text: &str) -> Label {
    let words = Vec::from_iter(text.trim_end_matches('>').split(' '));
    let name = words.get(2).copied().unwrap_or("");
    let class = words.get(4).and_then(|class| class.rsplit('.').next());
    let kind = match class {
        _ if name == "run_backward" => LabelKind::Backward,
        Some(class) => LabelKind::BuiltIn(blocking::in_method(class, name)),
        None if name == "collect" => LabelKind::BuiltIn(ThreadState::Collecting),
        None => LabelKind::BuiltIn(blocking::in_function(name)),
    };
    // Extensions hang their plain functions on objects of these classes.
    let is_holder =
        |class: &&str| ["type", "PyCapsule"].contains(class) || class.contains("pybind");
    let function = match class.filter(|class| !is_holder(class)) {
        Some(class) => format!("{class}.{name}"),
        None => name.to_owned(),
    };
    let frame = (!name.is_empty()).then(|| python_frame(builder, &function, "<built-in>", None));
    Label { frames: Vec::from_iter(frame), kind }
}

fn python_frame(builder: &mut Builder, function: &str, file: &str, line: Option<u32>) -> Frame {
    let (file, function) = (Some(builder.text(file)), Some(builder.text(function)));
    let mut frames = [Frame { function, file, line, is_python: true, ..Frame::default() }];
    frames::mark_user(&mut frames, |id| &builder.trace.texts[id]);
    frames[0]
}
