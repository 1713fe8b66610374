//! How long requests take, and what the slow ones waited for that a typical one did not.

use super::slow_steps::Extra;
use crate::analysis::rounds::Requests;
use crate::trace::{Interval, Ns};

#[derive(Clone, Debug)]
pub struct RequestTimes {
    pub count: usize,
    pub hull: Interval,
    pub p50_ns: Ns,
    pub p99_ns: Ns,
    pub worst_ns: Ns,
    /// The time in which no request was being served.
    pub idle_ns: Ns,
    pub annotation: Option<String>,
    pub come_from_outside: bool,
    pub batching_ns: Option<Ns>,
    /// What those from p99 up spend more time on than a typical one, most first.
    pub extras: Vec<(Extra, Ns)>,
}

impl RequestTimes {
    pub fn new(requests: &Requests, extras: Vec<(Extra, Ns)>) -> Self {
        let [p50_ns, p99_ns, worst_ns] = [50, 99, 100].map(|percent| requests.percentile(percent));
        Self {
            count: requests.all.len(),
            hull: requests.hull,
            p50_ns,
            p99_ns,
            worst_ns,
            idle_ns: requests.idle_ns(),
            annotation: requests.annotation.clone(),
            come_from_outside: requests.come_from_outside,
            batching_ns: requests.timer.map(|timer| timer.length),
            extras,
        }
    }
}
