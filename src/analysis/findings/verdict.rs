//! The one conclusion that a report opens with.

use super::diagnosis::Finding;
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::{Activity, CriticalPath, largest_first};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::loss::LossKind;
use crate::analysis::prediction::gain::{Gain, Meter};
use crate::analysis::rulebook::Machine;
use crate::analysis::stats;
use crate::trace::{ApiId, Direction, Id, Interval, IntervalSet, Ns, Work, WorkId};

/// A gain under so many percent is no reason to change a program.
pub const WORTH_FIXING: Ns = 5;
/// Below this size a copy's set-up takes longer than its bytes.
const SMALL_COPY: u64 = 64 << 10;
/// Memsets, device copies and gaps compute nothing. From this part of the time on they are worth
/// changing, although no replay says what the change would gain.
const WORTH_NAMING: Ns = 8;

/// Times are those of the steps' critical path where there are steps, of the slowest requests' where
/// there are requests, and else of the span's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    NoWork,
    CountersOn,
    /// The first finding's fix, made at so many call sites.
    Fix {
        gain: Gain,
        sites: usize,
    },
    Blind(Ns),
    /// The replay is off by this share, which is more than any fix gains in it.
    Misfit(f64),
    /// `function` is set if its calls take most of that time.
    Unexplained {
        time: Ns,
        function: Option<ApiId>,
    },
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
    /// So many GPUs share the work, and more than one is busy only for `together`.
    Turns {
        gpus: usize,
        together: Ns,
    },
    /// Memsets and copies among GPU buffers, of which `most` takes longest.
    DeviceCopies {
        time: Ns,
        most: WorkId,
    },
    /// The GPU rests between queued operations, mostly next to a memset or a copy or else not.
    Gaps {
        time: Ns,
        are_around_copies: bool,
    },
    Bound {
        by: Activity,
        time: Ns,
        detail: Detail,
        fills_gpu: bool,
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

/// `findings` are ranked. `bound` says what limits a program that has nothing to fix.
pub fn of(
    findings: &[Finding],
    is_server: bool,
    path: &CriticalPath,
    bound: impl FnOnce() -> Verdict,
) -> Verdict {
    let counts = |it: &&Finding| it.has_fix() && (is_server || !it.gain.is_once);
    let Some(best) = findings.first().filter(counts) else { return bound() };
    // Call sites of one fault are one story, where the host's tasks are each their own.
    let is_one_of_many = |it: &&Finding| {
        it.causes == best.causes
            && !it.gain.is_once
            && it.reason().is_none()
            && it.target != Target::Everywhere
            && it.causes != [Cause::LaunchBound]
    };
    let sites =
        if is_one_of_many(&best) { findings.iter().filter(is_one_of_many).count() } else { 0 };
    let gain = best.everywhere.filter(|_| sites > 1).unwrap_or(best.gain);
    // Where most of the time is unexplained and the best fix leaves most of it, that time is the news.
    let is_outweighed = 2 * path.lost(Cause::Unexplained) > path.length() && !gain.is_at_least(50);
    if gain.is_at_least(WORTH_FIXING) && !is_outweighed {
        Verdict::Fix { gain, sites }
    } else {
        bound()
    }
}

impl Analysis<'_> {
    pub fn bound(&self, path: &CriticalPath, meter: &Meter) -> Verdict {
        let (trace, span) = (self.trace(), path.length());
        let window = self.rounds().steady;
        match (self.scope().within(window).blind_ns(trace), path.lost(Cause::Unexplained)) {
            (blind, _) if blind > self.scope().clip(window) / 10 => return Verdict::Blind(blind),
            (_, time) if time >= span / 10 => {
                let function = self.slow_function(path);
                return Verdict::Unexplained { time, function };
            }
            _ if meter.misfit_ns() >= meter.baseline.steady_ns / 10 => {
                return Verdict::Misfit(
                    meter.misfit_ns() as f64 / meter.baseline.steady_ns.max(1) as f64,
                );
            }
            _ => {}
        }
        let Some(&(by, time)) = path.activities().first() else { return Verdict::NoPath };
        let idle = || {
            let gaps = stats::gaps(trace, self.scope(), &self.whole.observed, false);
            gaps.map(|gap| gap.time.intersection(window).duration()).sum::<Ns>()
        };
        let chief = || {
            let mut by_label = std::collections::BTreeMap::<String, (Ns, WorkId)>::new();
            let works = largest_first(path.by_work.iter().map(|(&work, &time)| (work, time)));
            for (work, time) in works.into_iter().take(256) {
                by_label.entry(trace.work_label(&trace.works[work])).or_insert((0, work)).0 += time;
            }
            by_label.into_values().max_by_key(|(time, _)| *time).map(|(_, work)| work)
        };
        let named = (self.bound_by_transfers(path))
            .or_else(|| self.bound_by_turns(path, window))
            .or_else(|| self.bound_within_gpu(path));
        named.unwrap_or_else(|| {
            let detail = match by {
                _ if self.rounds().requests.is_none()
                    && 4 * time < 3 * span
                    && idle() < span / 10 =>
                {
                    Detail::GpuIsBusy
                }
                Activity::Kernels => chief().map_or(Detail::None, Detail::ChiefKernel),
                _ => Detail::None,
            };
            Verdict::Bound { by, time, detail, fills_gpu: path.lost(Cause::GpuFull) >= span / 2 }
        })
    }

    /// The function whose calls take most of the path's unexplained time.
    fn slow_function(&self, path: &CriticalPath) -> Option<ApiId> {
        let (_, costliest) = *path.tallies(Cause::Unexplained, Target::Everywhere).first()?;
        let slowest =
            costliest.worst.api.filter(|_| costliest.worst.loss.kind == LossKind::Cost)?;
        let time = self.survey().census.unexplained.get(&slowest)?;
        (2 * time > path.lost(Cause::Unexplained)).then_some(slowest)
    }

    /// GPUs that hand their results on keep the critical path busy, while each is mostly idle.
    fn bound_by_turns(&self, path: &CriticalPath, window: Interval) -> Option<Verdict> {
        let (trace, scope) = (self.trace(), self.scope().within(window));
        // A server's GPUs are idle for lack of requests.
        if trace.devices.len() < 2 || self.rounds().requests.is_some() {
            return None;
        }
        let (mut each, mut any) =
            (vec![IntervalSet::default(); trace.devices.len()], IntervalSet::default());
        for (id, op) in scope.ops(trace) {
            each[trace.device_of(id).index()].push(op.interval());
            any.push(op.interval());
        }
        let length = |set: &IntervalSet| set.intersect(&scope.span).length();
        let (each, any) = (Vec::from_iter(each.iter().map(length)), length(&any));
        // A GPU with under a quarter of the busiest one's work is no partner of it.
        let most = each.iter().copied().max()?;
        let gpus = each.iter().filter(|&&busy| 4 * busy >= most).count();
        let together = each.iter().sum::<Ns>() - any;
        (gpus > 1 && 2 * any > path.length() && together < any / WORTH_NAMING)
            .then_some(Verdict::Turns { gpus, together })
    }

    /// Time on the GPU that goes into no kernel.
    fn bound_within_gpu(&self, path: &CriticalPath) -> Option<Verdict> {
        let (trace, activities) = (self.trace(), path.activities());
        let time_in = |activity| activities.iter().find(|it| it.0 == activity).map_or(0, |it| it.1);
        let (copying, gaps) = (time_in(Activity::OtherCopies), path.lost(Cause::Dispatch));
        let on_host = time_in(Activity::HostCode) + time_in(Activity::Calls);
        if copying.max(gaps) < (path.length() / WORTH_NAMING).max(on_host) {
            return None;
        }
        if copying > gaps {
            let stays_on_gpus = |work: WorkId| match &trace.works[work] {
                Work::Copy(copy) => {
                    !matches!(copy.direction, Direction::HostToDevice | Direction::DeviceToHost)
                }
                work => matches!(work, Work::Memset { .. }),
            };
            let works = largest_first(path.by_work.iter().map(|(&work, &time)| (work, time)));
            let (most, _) = works.into_iter().find(|&(work, _)| stays_on_gpus(work))?;
            return Some(Verdict::DeviceCopies { time: copying, most });
        }
        let census = &self.survey().census;
        let are_around_copies = 2 * census.gaps_around_copies_ns > census.gaps_ns;
        Some(Verdict::Gaps { time: gaps, are_around_copies })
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

    pub fn limit(&self, findings: &[Finding], path: &CriticalPath) -> Option<EngineLimit> {
        let (time, mut named) =
            (path.lost(Cause::CopyEngine), findings.iter().flat_map(|it| &it.causes));
        let is_named = named.any(|cause| matches!(cause, Cause::CopyEngine | Cause::OneStream));
        let is_only_engine = self.trace().devices.iter().all(Machine::has_one_copy_engine);
        (time > path.length() / 3 && !is_named).then_some(EngineLimit { time, is_only_engine })
    }
}
