//! The one conclusion that a report opens with.

use super::blame::Target;
use super::path::largest_first;
use super::{Activity, Analysis, Cause, CriticalPath, Finding, RequestTimes, StepTimes};
use crate::rulebook::Machine;
use crate::trace::{Direction, Ns, WorkId};

/// A gain under this part of the time is no reason to change a program.
pub const WORTH_FIXING: Ns = 20;
/// Below this size a copy's set-up takes longer than its bytes.
const SMALL_COPY: u64 = 64 << 10;

/// Times are those of the steps' critical path where there are steps, of the slowest requests' where
/// there are requests, and else of the span's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    NoWork,
    CountersOn,
    /// The first finding's fix, made at so many call sites, takes `gain` off a step or the span.
    Fix {
        time: Ns,
        gain: Ns,
        sites: usize,
    },
    Blind(Ns),
    Unexplained(Ns),
    NoPath,
    Communication(Ns),
    /// `most` is the busier direction, which `is_alone` if the other hardly counts.
    Link {
        time: Ns,
        most: Activity,
        is_alone: bool,
        rate: Option<f64>,
        are_small: bool,
    },
    /// `first` is the first finding's gain, and the time that it is taken off.
    Bound {
        by: Activity,
        time: Ns,
        detail: Detail,
        fills_gpu: bool,
        first: Option<(Ns, Ns)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    None,
    /// Threads that wait for each other put host code on the path of a GPU that never rests.
    GpuIsBusy,
    ChiefKernel(WorkId),
}

/// Streams that only take turns on a copy engine look like a fault, and no finding speaks of it.
#[derive(Clone, Copy, Debug)]
pub struct EngineLimit {
    pub time: Ns,
    pub is_only_engine: bool,
}

impl Analysis<'_> {
    pub(super) fn verdict(
        &self,
        findings: &[Finding],
        path: &CriticalPath,
        steps: Option<&StepTimes>,
        requests: Option<&RequestTimes>,
    ) -> Verdict {
        let unit = steps.map(|steps| steps.untraced_ns).or(requests.map(|it| it.p99_ns));
        let time = unit.unwrap_or(self.scope().span_ns());
        let counts = |finding: &&Finding| finding.step.is_some() == unit.is_some();
        let best = findings.first().filter(|finding| finding.predicted_ns.is_some()).filter(counts);
        let Some(best) = best else { return self.bound(path, steps, None) };
        // Call sites of one fault are one story, where the host's tasks are each their own.
        let is_one_of_many = |it: &&Finding| {
            it.causes == best.causes
                && counts(it)
                && it.reason().is_none()
                && it.target != Target::Everywhere
                && it.causes != [Cause::LaunchBound]
        };
        let sites =
            findings.iter().filter(is_one_of_many).count() * usize::from(is_one_of_many(&best));
        let everywhere =
            best.step.map_or(best.everywhere_ns.map(|ns| time - ns), |it| it.everywhere_ns);
        let own = best.step.map_or(best.gain_ns, |step| step.untraced_ns);
        match everywhere.filter(|_| sites > 1).unwrap_or(own) {
            gain if gain < time / WORTH_FIXING => self.bound(path, steps, Some((gain, time))),
            gain => Verdict::Fix { time, gain, sites },
        }
    }

    fn bound(
        &self,
        path: &CriticalPath,
        steps: Option<&StepTimes>,
        first: Option<(Ns, Ns)>,
    ) -> Verdict {
        let (trace, span) = (self.trace(), path.length());
        let window = steps.map_or(self.scope().span.hull(), |steps| steps.hull);
        match (self.scope().within(window).blind_ns(trace), path.lost(Cause::Unexplained)) {
            (blind, _) if blind > self.scope().clip(window) / 10 => return Verdict::Blind(blind),
            (_, unexplained) if unexplained >= span / 10 => {
                return Verdict::Unexplained(unexplained);
            }
            _ => {}
        }
        let Some(&(by, time)) = path.activities().first() else { return Verdict::NoPath };
        let idle = || {
            let mut idle = 0;
            self.idle(|slice| idle += slice.interval.intersection(window).duration());
            idle
        };
        let chief = || {
            let mut by_label = std::collections::BTreeMap::<String, (Ns, WorkId)>::new();
            let works = largest_first(path.by_work.iter().map(|(&work, &time)| (work, time)));
            for (work, time) in works.into_iter().take(256) {
                by_label.entry(trace.work_label(&trace.works[work])).or_insert((0, work)).0 += time;
            }
            by_label.into_values().max_by_key(|(time, _)| *time).map(|(_, work)| work)
        };
        self.bound_by_transfers(path).unwrap_or_else(|| {
            let detail = match by {
                _ if self.case.requests.is_none() && 4 * time < 3 * span && idle() < span / 10 => {
                    Detail::GpuIsBusy
                }
                Activity::Kernels => chief().map_or(Detail::None, Detail::ChiefKernel),
                _ => Detail::None,
            };
            Verdict::Bound {
                by,
                time,
                detail,
                fills_gpu: path.lost(Cause::GpuFull) >= span / 2,
                first,
            }
        })
    }

    /// Moving data is no fault of the order of things, but it is what to change.
    fn bound_by_transfers(&self, path: &CriticalPath) -> Option<Verdict> {
        let (trace, span, activities) = (self.trace(), path.length(), path.activities());
        let crosses_link =
            |(it, _): &&(Activity, Ns)| matches!(it, Activity::Uploads | Activity::Downloads);
        let time: Ns = activities.iter().filter(crosses_link).map(|(_, time)| time).sum();
        let exchanging = activities.iter().find(|(it, _)| *it == Activity::Collectives);
        if let Some(&(_, own)) = exchanging.filter(|(_, own)| 3 * own >= span && *own > time) {
            return Some(Verdict::Communication(own));
        }
        let &(most, own) = activities.iter().find(crosses_link).filter(|_| 2 * time >= span)?;
        let direction = if most == Activity::Uploads {
            Direction::HostToDevice
        } else {
            Direction::DeviceToHost
        };
        let copies = self.scope().ops(trace).filter_map(|(id, op)| {
            let copy = trace.transfer(id).filter(|copy| copy.direction == direction)?;
            Some((copy.bytes?, op.duration()))
        });
        let (count, bytes, busy) = copies
            .fold((0, 0_u64, 0), |(count, all, busy), (bytes, time)| {
                (count + 1, all.saturating_add(bytes), busy + time)
            });
        let rate = (bytes > 0 && busy > 0).then(|| bytes as f64 * 1e9 / busy as f64);
        let (is_alone, are_small) = (5 * own >= 4 * time, bytes < count * SMALL_COPY);
        Some(Verdict::Link { time, most, is_alone, rate, are_small })
    }

    pub(super) fn limit(&self, findings: &[Finding], path: &CriticalPath) -> Option<EngineLimit> {
        let (time, mut named) =
            (path.lost(Cause::CopyEngine), findings.iter().flat_map(|it| &it.causes));
        let is_named = named.any(|cause| matches!(cause, Cause::CopyEngine | Cause::OneStream));
        let is_only_engine = self.trace().devices.iter().all(Machine::has_one_copy_engine);
        (time > path.length() / 3 && !is_named).then_some(EngineLimit { time, is_only_engine })
    }
}
