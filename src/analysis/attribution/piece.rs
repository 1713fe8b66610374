//! A piece of the trace with its graph and labels, and the passes that build them all.
//!
//! A long trace's pieces are built anew for each pass, as many at a time as there are cores.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use crate::analysis::causes::labelling::{self, LabelBy};
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::labels::Labels;
use crate::analysis::graph::{Contents, Cuts, RecordId};
use crate::plumbing::progress::Progress;
use crate::trace::Trace;

pub struct Piece<'t> {
    pub case: Case<'t>,
    pub labels: Labels,
}

impl<'t> Piece<'t> {
    /// `trace` has just the contents' records.
    fn new(trace: &'t Trace, contents: &Arc<Contents>, whole: &Arc<Background<'t>>) -> Self {
        let case = Case::new(trace, contents.clone(), whole.clone());
        Self { labels: labelling::label(&case, LabelBy::Fix), case }
    }

    /// Its place among the pieces.
    pub fn index(&self) -> usize {
        self.case.graph.contents.index
    }
}

/// A trace as it is cut into pieces.
pub struct TracePieces<'t> {
    pub whole: Arc<Background<'t>>,
    pub cuts: Cuts,
    /// The pieces that the span needs, in order. There is at least one.
    pub needed: Vec<usize>,
    /// A trace of one piece keeps that.
    pub only: Option<Piece<'t>>,
}

impl<'t> TracePieces<'t> {
    pub fn new(whole: Background<'t>) -> Self {
        let whole = Arc::new(whole);
        let (shared, cuts) = (&whole.shared, Cuts::new(&whole.shared));
        let touching = cuts.pieces().iter().filter(|piece| piece.touches_span);
        let last_records = (0..shared.intervals.len()).filter_map(|at| shared.last_record(at));
        let mut needed = Vec::from_iter(touching.map(|piece| piece.index));
        needed.extend(last_records.map(|record| cuts.owner(shared, record)));
        if needed.is_empty() {
            needed.push(0);
        }
        needed.sort_unstable();
        needed.dedup();
        let only = match cuts.pieces() {
            [contents] => Some(Piece::new(whole.trace, contents, &whole)),
            _ => None,
        };
        Self { whole, cuts, needed, only }
    }

    /// The place of the piece that a record belongs to.
    pub fn owner(&self, record: RecordId) -> usize {
        self.cuts.owner(&self.whole.shared, record)
    }

    pub fn in_piece<T>(&self, index: usize, visit: impl FnOnce(&Piece) -> T) -> T {
        match &self.only {
            Some(only) => visit(only),
            None => self.in_piece_of(&self.cuts.pieces()[index], visit),
        }
    }

    pub fn in_piece_of<T>(&self, contents: &Arc<Contents>, visit: impl FnOnce(&Piece) -> T) -> T {
        visit(&Piece::new(&self.extract(contents), contents, &self.whole))
    }

    /// Shows these pieces in this order, a few at a time.
    pub fn in_batches(&self, order: &[usize], mut visit: impl FnMut(&[Piece])) {
        if let Some(only) = &self.only {
            return order.iter().for_each(|_| visit(std::slice::from_ref(only)));
        }
        let bar = Progress::new("Analysing", order.len() as u64);
        for batch in order.chunks(rayon::current_num_threads()) {
            let contents = Vec::from_iter(batch.iter().map(|&index| &self.cuts.pieces()[index]));
            let traces: Vec<_> = contents.par_iter().map(|it| self.extract(it)).collect();
            let build = |(trace, contents)| Piece::new(trace, contents, &self.whole);
            visit(&traces.par_iter().zip(contents).map(build).collect::<Vec<_>>());
            bar.advance(batch.len() as u64);
        }
    }

    /// Asks each of these pieces its own question, and builds no other.
    pub fn ask_owners<Q: Send, A: Send>(
        &self,
        by_piece: BTreeMap<usize, Q>,
        ask: impl Fn(&Piece, Q) -> A + Sync,
    ) -> Vec<A> {
        let order = Vec::from_iter(by_piece.keys().copied());
        let (mut questions, mut answers) = (by_piece.into_values(), Vec::new());
        self.in_batches(&order, |pieces| {
            let own = Vec::from_iter(questions.by_ref().take(pieces.len()));
            let pairs = pieces.par_iter().zip(own);
            answers.par_extend(pairs.map(|(piece, question)| ask(piece, question)));
        });
        answers
    }

    fn extract(&self, contents: &Contents) -> Trace {
        self.whole.trace.extract(&contents.calls, &contents.ops)
    }
}
