//! A piece of the trace with its graph and labels, and the passes that build them all.
//!
//! A long trace's pieces are built anew for each pass, as many at a time as there are cores.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::analysis::Analysis;
use crate::analysis::causes::labelling::{self, Naming};
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::labels::Labels;
use crate::analysis::graph::Contents;
use crate::plumbing::progress::Task;
use crate::trace::Trace;

pub struct Piece<'t> {
    pub case: Case<'t>,
    pub labels: Labels,
}

impl<'t> Piece<'t> {
    /// `trace` has just the contents' records.
    pub fn new(trace: &'t Trace, contents: &Arc<Contents>, whole: &Arc<Background<'t>>) -> Self {
        let case = Case::new(trace, contents.clone(), whole.clone());
        Self { labels: labelling::label(&case, Naming::ByFix), case }
    }

    /// Its place among the pieces.
    pub fn index(&self) -> usize {
        self.case.graph.contents.index
    }
}

impl Analysis<'_> {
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
        let bar = Task::new("Analysing", order.len() as u64);
        for batch in order.chunks(rayon::current_num_threads()) {
            let contents = Vec::from_iter(batch.iter().map(|&index| &self.cuts.pieces()[index]));
            let traces: Vec<_> = contents.par_iter().map(|it| self.extract(it)).collect();
            let built =
                traces.par_iter().zip(contents).map(|it| Piece::new(it.0, it.1, &self.whole));
            visit(&built.collect::<Vec<_>>());
            bar.advance(batch.len() as u64);
        }
    }

    /// Asks each piece about the things that it has, and builds no other.
    pub fn ask_owners<Q: Send, A: Send>(
        &self,
        by_piece: BTreeMap<usize, Q>,
        ask: impl Fn(&Piece, Q) -> A + Sync,
    ) -> Vec<A> {
        let (order, mut questions) =
            (Vec::from_iter(by_piece.keys().copied()), by_piece.into_values());
        let mut answers = Vec::new();
        self.in_batches(&order, |pieces| {
            let own = Vec::from_iter(questions.by_ref().take(pieces.len()));
            answers.par_extend(pieces.par_iter().zip(own).map(|(piece, it)| ask(piece, it)));
        });
        answers
    }

    fn extract(&self, contents: &Contents) -> Trace {
        self.trace().extract(&contents.calls, &contents.ops)
    }
}
