//! Stacks as a tree. Sampled stacks are deep and differ only near their innermost frame, so each
//! frame is stored once, and so is each way of getting to it.

use rustc_hash::FxHashMap;

use super::tables::{FirstStackRow, PathRow, StackRow};
use crate::trace::{Frame, Stack, Trace};

/// Far above any real trace. A small tree can stand for more frames than fit in memory.
const MOST_FRAMES: usize = 50_000_000;

#[derive(Default)]
pub struct Tree {
    pub frames: Vec<Frame>,
    pub paths: Vec<PathRow>,
    pub stacks: Vec<StackRow>,
}

impl Tree {
    pub fn of(trace: &Trace) -> Self {
        let mut tree = Self::default();
        let (mut frames, mut paths) = (FxHashMap::default(), FxHashMap::default());
        for (id, stack) in trace.stacks.entries() {
            let mut caller = None;
            for &frame in stack.frames.iter().rev() {
                let frame = *frames.entry(frame).or_insert_with(|| add(&mut tree.frames, frame));
                let path = paths.entry((frame, caller));
                caller =
                    Some(*path.or_insert_with(|| add(&mut tree.paths, PathRow { frame, caller })));
            }
            tree.stacks.push(StackRow { path: caller, site: trace.stack_site(id) });
        }
        tree
    }

    /// Format 1 gave each stack a run of frames of its own, innermost first.
    pub fn from_format_1(frames: Vec<Frame>, stacks: Vec<FirstStackRow>) -> Option<Self> {
        let mut tree = Self { frames, ..Self::default() };
        for FirstStackRow { frames: count } in stacks {
            let first = tree.paths.len() as u32 + 1;
            let end = first.checked_add(count).filter(|&end| end as usize <= tree.frames.len() + 1);
            let mut caller = None;
            for frame in (first..end?).rev() {
                caller = Some(add(&mut tree.paths, PathRow { frame, caller }));
            }
            tree.stacks.push(StackRow { path: caller, site: None });
        }
        Some(tree)
    }

    /// `None` if a row points nowhere or in a circle.
    pub fn stacks(&self) -> Option<Vec<Stack>> {
        let mut room = MOST_FRAMES;
        let mut frames = Vec::new();
        let expand = |stack: &StackRow| {
            frames.clear();
            let mut next = stack.path;
            while let Some(number) = next {
                let path = row(&self.paths, number)?;
                frames.push(*row(&self.frames, path.frame)?);
                if path.caller >= next {
                    return None;
                }
                room = room.checked_sub(1)?;
                next = path.caller;
            }
            Some(Stack { frames: frames.clone() })
        };
        self.stacks.iter().map(expand).collect()
    }
}

/// The new row's number, counted from 1.
fn add<T>(rows: &mut Vec<T>, row: T) -> u32 {
    rows.push(row);
    rows.len() as u32
}

fn row<T>(rows: &[T], number: u32) -> Option<&T> {
    rows.get((number as usize).checked_sub(1)?)
}
