//! How long requests take, and what the slow ones waited for that a typical one did not.

use super::slow_steps::{COMPARED, SLOW_PERCENT};
use super::{Analysis, CriticalPath, Extra};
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

impl Analysis<'_> {
    /// Also the critical paths of the slowest twentieth: p99 falls only if those behind it are quick.
    pub(super) fn tail(&self, requests: &Requests) -> (RequestTimes, CriticalPath) {
        let mut order = Vec::from_iter(0..requests.all.len());
        order.sort_by_key(|&index| requests.all[index].1.duration());
        let times = Vec::from_iter(order.iter().map(|&index| requests.all[index].1.duration()));
        let [p50_ns, p99_ns, worst_ns] = [50, 99, 100].map(|percent| requests.percentile(percent));
        let path = |chosen: &[usize]| {
            let mut path = CriticalPath::default();
            for &index in chosen {
                self.charge(self.case.graph.requests[index][1], requests.all[index].1, &mut path);
            }
            (path, chosen.len())
        };
        let (count, tail) = (order.len(), times.partition_point(|&time| time < p99_ns));
        let extras = || {
            let typical =
                &order[(count / 2).saturating_sub(COMPARED / 2).max(count / 4)..=count / 2];
            self.extras(path(&order[tail..]), path(typical))
        };
        let times = RequestTimes {
            count,
            hull: requests.hull,
            p50_ns,
            p99_ns,
            worst_ns,
            idle_ns: requests.idle_ns(),
            annotation: requests.annotation.clone(),
            come_from_outside: requests.come_from_outside,
            batching_ns: requests.timer.map(|timer| timer.length),
            extras: if 100 * p99_ns > SLOW_PERCENT * p50_ns { extras() } else { Vec::new() },
        };
        (times, path(&order[tail.min(count - count / 20)..]).0)
    }
}
