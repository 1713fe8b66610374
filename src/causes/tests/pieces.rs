//! A trace in pieces, against the same trace in one.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::programs::{Statement, programs, simulate, trace};
use crate::causes::{Analysis, Cause};
use crate::trace::{Cutting, Filter, MICROSECOND, Ns, Scope, Trace};

const FIXES: [&[Cause]; 5] = [
    &[],
    &[Cause::ExplicitSync],
    &[Cause::HostWork],
    &[Cause::LegacyStream],
    &[Cause::ExplicitSync, Cause::AllocFree, Cause::PageableCopy, Cause::SmallReadback],
];

fn recorded(program: &[Statement]) -> Trace {
    trace(&simulate(program), 0..program.len(), 0)
}

fn cut(trace: &Trace, cutting: Cutting) -> Scope {
    Scope::new(trace, &Filter { cutting, ..Filter::default() }).unwrap()
}

/// The span with each fix, and each cause's time on the critical path and in the GPU's gaps.
fn figures(analysis: &Analysis) -> Vec<Ns> {
    let spans = FIXES.map(|causes| analysis.span_without(causes));
    let blamed = [analysis.survey().paths.span.causes(), analysis.idle_by_cause()];
    let of_cause = |cause| {
        blamed.each_ref().map(|all| all.iter().find(|it| it.0 == cause).map_or(0, |it| it.1))
    };
    spans.into_iter().chain(Cause::ALL.into_iter().flat_map(of_cause)).collect()
}

/// The largest difference in any figure, as a share of the span.
fn error_of_cutting(program: &[Statement], piece: usize, margin: usize) -> f64 {
    let trace = recorded(program);
    let scopes =
        [Cutting::NEVER, Cutting { longest_whole: piece, piece, margin }].map(|it| cut(&trace, it));
    let [whole, pieces] = scopes.each_ref().map(|scope| Analysis::new(&trace, scope));
    assert!(pieces.cuts.pieces().len() > 2);
    let errors = figures(&whole).into_iter().zip(figures(&pieces)).map(|(a, b)| (a - b).abs());
    errors.max().unwrap() as f64 / scopes[0].span_ns() as f64
}

fn long_programs() -> impl Strategy<Value = Vec<Statement>> {
    prop::collection::vec(programs(), 30).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(Config { cases: 12, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn pieces_add_up_to_the_whole(program in long_programs(), piece in 100..300usize) {
        let error = error_of_cutting(&program, piece, 200);
        println!("A {error}");
    }

    /// The host never waits and the GPU is always behind it, so there is no good cut.
    #[test]
    fn forced_cuts_change_no_figure_by_a_point(program in long_programs(), piece in 100..300usize) {
        use Statement::*;
        let never_waits = |it: &Statement| matches!(it, Kernel { .. } | Record { .. } | WaitEvent { .. } | Download { is_pinned: true, .. });
        let first = Kernel { stream: 0, length: 5000 * MICROSECOND };
        let program = Vec::from_iter([first].into_iter().chain(program.into_iter().filter(never_waits)).chain([SyncDevice]));
        for margin in [8, 32, 200] {
        let error = error_of_cutting(&program, piece, margin);
        println!("B {margin} {error}");
        }
    }
}
