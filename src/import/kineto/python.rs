//! Gives each call the Python frames that were open on its thread.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::json::Raw;
use crate::trace::*;

const MOST_FRAMES: usize = 64;

/// A stretch of a thread's time inside one function, or inside an operator that has a whole stack.
struct Span {
    time: Interval,
    thread: ThreadId,
    label: u32,
}

#[derive(Default)]
pub struct Python {
    spans: Vec<Span>,
    numbers: FxHashMap<Box<[u8]>, u32>,
    /// For each label: its frames, innermost first, and whether they are a whole stack.
    labels: Vec<(Vec<Frame>, bool)>,
}

impl Python {
    /// `label` is `file(line): function`. Before 2022 operators had a list of them, parted by `;`.
    pub fn add(
        &mut self,
        builder: &mut Builder,
        label: Raw,
        is_whole: bool,
        thread: ThreadId,
        time: Interval,
    ) {
        // Built-ins have no line, and a name of their own for each object.
        if label.0.starts_with(b"<built-in") && !is_whole {
            return;
        }
        let label = self.numbers.get(label.0).copied().unwrap_or_else(|| {
            let frames = label.text().split(';').filter_map(|text| frame(builder, text)).collect();
            self.labels.push((frames, is_whole));
            *self.numbers.entry(label.0.into()).or_insert(self.labels.len() as u32 - 1)
        });
        if !self.labels[label as usize].0.is_empty() {
            self.spans.push(Span { time, thread, label });
        }
    }

    pub fn attach(mut self, builder: &mut Builder) {
        if self.spans.is_empty() {
            return;
        }
        self.spans
            .sort_unstable_by_key(|span| (span.time.start, Reverse(span.time.end), span.label));
        let mut calls = std::mem::take(&mut builder.trace.calls);
        calls.sort_unstable_by_key(|call| call.start);
        let mut open: Vec<Vec<&Span>> = vec![Vec::new(); builder.trace.threads.len()];
        let mut spans = self.spans.iter().peekable();
        let (mut stacks, mut labels) = (FxHashMap::<Vec<u32>, StackId>::default(), Vec::new());
        for call in calls.iter_mut() {
            while let Some(span) = spans.next_if(|span| span.time.start <= call.start) {
                let open = &mut open[span.thread.index()];
                while open.pop_if(|outer| outer.time.end <= span.time.start).is_some() {}
                open.push(span);
            }
            let open = &mut open[call.thread.index()];
            while open.pop_if(|inner| inner.time.end <= call.start).is_some() {}
            labels.clear();
            labels.extend(open.iter().rev().take(MOST_FRAMES).map(|span| span.label));
            if !labels.is_empty() && !stacks.contains_key(&labels) {
                stacks.insert(labels.clone(), self.stack(builder, &labels));
            }
            call.stack = stacks.get(&labels).copied();
        }
        builder.trace.calls = calls;
    }

    fn stack(&self, builder: &mut Builder, labels: &[u32]) -> StackId {
        let mut frames = Vec::new();
        for (more, is_whole) in labels.iter().map(|&label| &self.labels[label as usize]) {
            frames.extend(more.iter().take(MOST_FRAMES));
            if *is_whole {
                break;
            }
        }
        frames::mark_user(&mut frames, |id| &builder.trace.texts[id]);
        builder.stack(Stack { frames })
    }
}

fn frame(builder: &mut Builder, text: &str) -> Option<Frame> {
    let (place, function) = text.trim().rsplit_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    let line = Some(line.parse().ok()?);
    let (file, function) = (builder.text(&file.replace('\\', "/")), builder.text(function));
    Some(Frame {
        function: Some(function),
        file: Some(file),
        line,
        is_python: true,
        ..Frame::default()
    })
}
