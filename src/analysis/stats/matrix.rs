//! For each pair of streams, the time in which both ran something.

use crate::trace::{IdVec, Ns, Scope, StreamId, Trace};

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub streams: Vec<StreamId>,
    /// A cell holds what its row's operations shared with those of its column that began earlier.
    cells: Vec<Ns>,
}

impl Matrix {
    /// Memory grows with the square of the number of streams.
    pub const MAX_STREAMS: usize = 2048;

    pub fn new(trace: &Trace, scope: &Scope, streams: Vec<StreamId>) -> Self {
        let size = streams.len();
        let mut rows: IdVec<StreamId, Option<usize>> = trace.streams.ids().map(|_| None).collect();
        streams.iter().enumerate().for_each(|(row, &stream)| rows[stream] = Some(row));
        let mut cells = vec![0; size * size];
        // Times are measured along the span, so that its holes take none. Each busy stream has
        // been busy without a break from before the present operation's start until `busy_until`.
        let mut busy_until = vec![0; size];
        let mut busy: Vec<usize> = Vec::new();
        for (_, op) in scope.ops(trace) {
            let Some(row) = rows[op.stream] else { continue };
            let [start, end] = [op.start, op.end].map(|time| scope.span.length_before(time));
            let fresh = start.max(busy_until[row]);
            if end <= fresh {
                continue;
            }
            busy.retain(|&other| other != row && busy_until[other] > start);
            for &other in &busy {
                cells[row * size + other] += (end.min(busy_until[other]) - fresh).max(0);
            }
            busy_until[row] = end;
            busy.push(row);
        }
        Self { streams, cells }
    }

    /// By position in `streams`; zero for a stream with itself.
    pub fn overlap_ns(&self, a: usize, b: usize) -> Ns {
        self.cells[a * self.streams.len() + b] + self.cells[b * self.streams.len() + a]
    }
}
