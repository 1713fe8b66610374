//! A server waits for work to arrive.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the program waits for work to arrive",
    pause: Some(pause),
    edit: None,
    remedy: Remedy::None("the program has no work then"),
    explanation: Explanation {
        rule: "A server's threads have answered their requests, and no other has come.",
        evidence: "A pause outside every request of its thread, where samples show a wait for work \
            from outside (a socket, epoll, or a queue beside a listening thread), or --requests \
            names the requests.",
        innocent: "This time is no loss, so it is never a finding and no fix gains it.",
        fix: "None is needed. To use the GPU better, send the server more requests, or share the \
            GPU between servers.",
        before: "for request in queue: answer(request)",
        after: "for request in queue: answer(request)",
    },
    ..Rule::BASE
};

fn pause(case: &Case, &Pause { thread, interval }: &Pause) -> Option<Ns> {
    let requests =
        case.whole.rounds.requests.as_ref().filter(|requests| requests.come_from_outside)?;
    let is_idle =
        interval.start >= requests.hull.start && requests.at(thread, interval.start).is_none();
    is_idle.then_some(interval.duration())
}
