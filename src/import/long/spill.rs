//! All of a long trace's operations, in sorted runs in a temporary file.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use crate::trace::{CallId, Id, Ns, Op, StreamId, WorkId};

const RUN: usize = 1 << 17;
/// What is in memory of each run while the runs are merged.
const BLOCK: usize = 1 << 10;

/// The start is from that of the operation before, and the end from the start.
type Packed = (Ns, Ns, u32, u32, Option<u32>, u32, u32, Option<u16>);

#[derive(Debug)]
pub struct Spill {
    file: Mutex<File>,
    unsorted: Vec<Op>,
    /// The offset and the length of each block.
    runs: Vec<Vec<(u64, usize)>>,
    pub count: usize,
}

impl Spill {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile()?.into(),
            unsorted: Vec::new(),
            runs: Vec::new(),
            count: 0,
        })
    }

    pub fn push(&mut self, op: Op) -> io::Result<()> {
        self.unsorted.push(op);
        self.count += 1;
        if self.unsorted.len() == RUN { self.end_run() } else { Ok(()) }
    }

    pub fn end_run(&mut self) -> io::Result<()> {
        self.unsorted.sort_by_key(|op| op.start);
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (offset, mut bytes, mut blocks) =
            (file.seek(SeekFrom::End(0))?, Vec::new(), Vec::new());
        for block in self.unsorted.chunks(BLOCK) {
            let (before, mut last) = (bytes.len(), 0);
            let pack = |op: &Op| -> Packed {
                let (since, call) = (
                    op.start - std::mem::replace(&mut last, op.start),
                    op.call.map(|it| it.index() as u32),
                );
                (
                    since,
                    op.duration(),
                    op.stream.index() as u32,
                    op.work.index() as u32,
                    call,
                    op.correlation,
                    op.graph_node,
                    op.channel,
                )
            };
            bytes = postcard::to_extend(&Vec::from_iter(block.iter().map(pack)), bytes)
                .map_err(io::Error::other)?;
            blocks.push((offset + before as u64, bytes.len() - before));
        }
        self.unsorted.clear();
        self.runs.push(blocks);
        file.write_all(&bytes)
    }

    fn block(&self, (offset, length): (u64, usize)) -> impl Iterator<Item = Op> + use<> {
        let (mut bytes, mut file) =
            (vec![0; length], self.file.lock().unwrap_or_else(PoisonError::into_inner));
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes));
        drop(file);
        read.expect("the file has no name, so it is as it was written");
        let packed: Vec<Packed> = postcard::from_bytes(&bytes).expect("it was packed so");
        packed.into_iter().scan(
            0,
            |start, (since, duration, stream, work, call, correlation, graph_node, channel)| {
                *start += since;
                let (stream, work) = (StreamId::new(stream as usize), WorkId::new(work as usize));
                let call = call.map(|it| CallId::new(it as usize));
                Some(Op {
                    start: *start,
                    end: *start + duration,
                    stream,
                    work,
                    call,
                    correlation,
                    graph_node,
                    channel,
                })
            },
        )
    }

    /// By start.
    pub fn ops(&self) -> impl Iterator<Item = Op> {
        let mut runs = Vec::from_iter(
            self.runs.iter().map(|blocks| blocks.iter().flat_map(|&it| self.block(it)).peekable()),
        );
        let firsts = runs
            .iter_mut()
            .enumerate()
            .filter_map(|(run, ops)| Some(Reverse((ops.peek()?.start, run))));
        let mut heads = BinaryHeap::from_iter(firsts);
        std::iter::from_fn(move || {
            let mut head = heads.peek_mut()?;
            let ops = &mut runs[head.0.1];
            let op = ops.next();
            match ops.peek() {
                Some(next) => head.0.0 = next.start,
                None => _ = PeekMut::pop(head),
            }
            op
        })
    }
}
