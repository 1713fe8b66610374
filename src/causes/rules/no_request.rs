//! A server waits for work to arrive.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the program waits for work to arrive",
    pause: Some(pause),
    edit: None,
    remedy: Remedy::None("the program has no work then"),
    explanation: Explanation {
        rule: "A server's threads have answered their requests, and no other has come.",
        evidence: "A pause outside every request of its thread, in a program that serves requests.",
        innocent: "This time is no loss, so it is never a finding and no fix gains it.",
        fix: "None is needed. To use the GPU better, send the server more requests, or share the \
            GPU between servers.",
        before: "for request in queue: answer(request)",
        after: "for request in queue: answer(request)",
    },
    ..Rule::BASE
};

fn pause(case: &Case, &Pause { thread, interval }: &Pause) -> Option<Ns> {
    let requests = case.requests.as_ref()?;
    let is_idle =
        interval.start >= requests.hull.start && !requests.is_serving(thread, interval.start);
    is_idle.then_some(interval.duration())
}
