//! A trace in pieces, against the same trace in one.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::programs::{Statement, programs, simulate_with_queue, trace};
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::trace::{Cutting, Filter, MICROSECOND, Ns, Scope, Trace};

/// By which any figure may be off, as a share of the span. docs/model.md states it.
const BOUND: f64 = 0.001;
/// A launch queue and a margin, both a thirty-second of their real sizes.
const QUEUE: usize = 32;
const MARGIN: usize = 256;
const FIXES: [&[Cause]; 5] = [
    &[],
    &[Cause::ExplicitSync],
    &[Cause::HostWork],
    &[Cause::LegacyStream],
    &[Cause::ExplicitSync, Cause::AllocFree, Cause::PageableCopy, Cause::SmallReadback],
];

fn cut(trace: &Trace, cutting: Cutting) -> Scope {
    Scope::new(trace, &Filter { cutting, ..Filter::default() }).unwrap()
}

/// The span with each fix, the critical path's length, and each cause's time in the GPU's gaps.
///
/// Lost time on the path is left out. These programs' waits end in exact ties, which pieces this
/// short may break otherwise, since each learns its own latencies.
fn figures(analysis: &Analysis) -> Vec<Ns> {
    let spans = FIXES.map(|causes| analysis.span_without(causes));
    let (path, idle) =
        (analysis.attribution.overview().paths.span.length(), analysis.idle_by_cause());
    let idle_for = |cause| idle.iter().find(|it| it.0 == cause).map_or(0, |it| it.1);
    spans.into_iter().chain([path]).chain(Cause::ALL.map(idle_for)).collect()
}

/// The largest difference in any figure, as a share of the span.
fn error_of_cutting(program: &[Statement], pieces: usize) -> f64 {
    let trace = trace(&simulate_with_queue(program, QUEUE), 0..program.len(), 0);
    let scopes = [Cutting::NEVER, Cutting { margin: MARGIN, ..Cutting::into_about(pieces) }]
        .map(|it| cut(&trace, it));
    let [whole, in_pieces] = scopes.each_ref().map(|scope| Analysis::new(&trace, scope));
    assert!(in_pieces.attribution.pieces.cuts.pieces().len() > 2);
    let errors = figures(&whole).into_iter().zip(figures(&in_pieces)).map(|(a, b)| (a - b).abs());
    errors.max().unwrap() as f64 / scopes[0].span_ns() as f64
}

fn long_programs() -> impl Strategy<Value = Vec<Statement>> {
    prop::collection::vec(programs(), 30).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(Config { cases: 24, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn pieces_add_up_to_the_whole(program in long_programs(), pieces in 4..16usize) {
        let error = error_of_cutting(&program, pieces);
        prop_assert!(error < BOUND, "{error}");
    }

    /// The queue is always full, so there is no good cut.
    #[test]
    fn forced_cuts_stay_within_the_bound(program in long_programs(), pieces in 4..16usize) {
        use Statement::*;
        let never_waits = |it: &Statement| matches!(it, Kernel { .. } | Record { .. } | WaitEvent { .. } | Download { is_pinned: true, .. });
        let first = Kernel { stream: 0, length: 5000 * MICROSECOND };
        let program = Vec::from_iter([first].into_iter().chain(program.into_iter().filter(never_waits)).chain([SyncDevice]));
        let error = error_of_cutting(&program, pieces);
        prop_assert!(error < BOUND, "{error}");
    }
}
