//! How long requests take, and what the slow ones waited for that a typical one did not.

use super::slow_steps::{COMPARED, Contrast, Extra, SLOW_PERCENT};
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::route::Route;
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
    /// That of the slowest twentieth, since p99 falls only if those behind it are quick. Where the
    /// tail is slow, also those of the requests from p99 up and of typical ones.
    pub fn routes_of_requests(
        &self,
        requests: &Requests,
    ) -> (Option<Route>, Option<Contrast<Route>>) {
        let duration = |&index: &usize| requests.all[index].1.duration();
        let mut order = Vec::from_iter(0..requests.all.len());
        order.sort_by_key(duration);
        let route = |chosen: &[usize]| {
            let mut route = Route::default();
            for &index in chosen {
                route.add(self, self.whole.outline.requests[index][1], requests.all[index].1);
            }
            (route, chosen.len())
        };
        let [p50_ns, p99_ns] = [50, 99].map(|percent| requests.percentile(percent));
        let (count, tail) = (order.len(), order.partition_point(|it| duration(it) < p99_ns));
        let contrast = (100 * p99_ns > SLOW_PERCENT * p50_ns).then(|| Contrast {
            slow: route(&order[tail..]),
            typical: route(
                &order[(count / 2).saturating_sub(COMPARED / 2).max(count / 4)..=count / 2],
            ),
        });
        (Some(route(&order[tail.min(count - count / 20)..]).0), contrast)
    }

    pub fn request_times(&self, requests: &Requests) -> RequestTimes {
        let [p50_ns, p99_ns, worst_ns] = [50, 99, 100].map(|percent| requests.percentile(percent));
        RequestTimes {
            count: requests.all.len(),
            hull: requests.hull,
            p50_ns,
            p99_ns,
            worst_ns,
            idle_ns: requests.idle_ns(),
            annotation: requests.annotation.clone(),
            come_from_outside: requests.come_from_outside,
            batching_ns: requests.timer.map(|timer| timer.length),
            extras: self.extras(),
        }
    }
}
