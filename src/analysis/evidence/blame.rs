//! Puts lost time down to a cause, a line and, for the host's work, a task.

use std::collections::BTreeMap;

use strum::IntoStaticStr;

use super::activity::{HostTask, ThreadActivity};
use super::case::Case;
use super::loss::Loss;
use super::sites::SiteId;
use crate::analysis::cause::Cause;
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::reason::Reason;
use crate::plumbing::ratio::Ratio;
use crate::trace::{ApiId, Ns};

/// Where a cause is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Everywhere,
    Site(SiteId),
    /// One thing that the host does, whichever calls follow it.
    Task(HostTask),
    /// All that the host does for one reason, at one line if that is given.
    Reason(Reason, Option<SiteId>),
    /// The launches of one phase of a training step, whichever lines make them.
    Phase(Phase),
    /// Before and after the steady state, and between requests.
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Forward,
    Backward,
    Optimizer,
}

impl Phase {
    /// An optimizer may call the model, and a backward pass may compute its layers again.
    pub fn of(signs: Signs) -> Option<Self> {
        let phases = [
            (Sign::Backward, Self::Backward),
            (Sign::Model, Self::Forward),
            (Sign::Optimizer, Self::Optimizer),
        ];
        phases.into_iter().find(|&(sign, _)| signs.has(sign)).map(|(_, phase)| phase)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blame {
    pub cause: Cause,
    pub task: HostTask,
    pub site: Option<SiteId>,
    /// Only launches are divided by it.
    pub phase: Option<Phase>,
}

impl Blame {
    /// Where no line or task is known.
    pub fn of(cause: Cause) -> Self {
        Self { cause, task: HostTask::default(), site: None, phase: None }
    }

    pub fn is_at(&self, target: Target) -> bool {
        match target {
            Target::Everywhere | Target::Once => true,
            Target::Site(site) => self.site == Some(site),
            Target::Phase(phase) => self.phase == Some(phase),
            Target::Task(task) => self.task == task,
            Target::Reason(reason, site) => {
                self.task.reason == Some(reason) && site.is_none_or(|site| self.site == Some(site))
            }
        }
    }
}

/// The part of a loss that goes to one line or task.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub activity: ThreadActivity,
    pub time: Ns,
    /// Its line is taken from a neighbouring call's stack.
    pub is_borrowed: bool,
}

impl Share {
    pub fn blame(&self, cause: Cause) -> Blame {
        let ThreadActivity { task, site, signs, .. } = self.activity;
        Blame { cause, task, site, phase: Phase::of(signs).filter(|_| cause == Cause::LaunchBound) }
    }
}

impl Case<'_> {
    /// The function of the call to blame.
    pub fn api_of(&self, loss: &Loss) -> Option<ApiId> {
        self.culprit_of(loss).map(|call| self.trace.calls[call].api)
    }

    /// The one that most of these losses' time goes to.
    pub fn main_blame(&self, losses: impl Iterator<Item = (Loss, Ns)>) -> Option<Blame> {
        let mut times = BTreeMap::<Blame, Ns>::new();
        for (loss, time) in losses {
            self.share_out(&loss, time, |share| {
                *times.entry(share.blame(loss.cause)).or_default() += share.time
            });
        }
        times.into_iter().max_by_key(|&(_, time)| time).map(|(blame, _)| blame)
    }

    /// Divides `time` of a loss. Only the host's work has more than one share.
    pub fn share_out(&self, loss: &Loss, time: Ns, mut visit: impl FnMut(Share)) {
        let call = self.culprit_of(loss);
        let (site, stack) =
            (self.site_of(loss.node, loss.kind), self.stack_of(loss.node, loss.kind));
        let is_borrowed =
            call.is_some_and(|call| self.whole.sites.is_borrowed(self.graph.whole_call(call)));
        let signs = stack.map(|stack| self.whole.host.readings[stack].signs).unwrap_or_default();
        let plain = ThreadActivity { site, stack, signs, ..ThreadActivity::default() };
        if loss.cause != Cause::HostWork {
            return visit(Share { activity: plain, time, is_borrowed });
        }
        let pause = self.pause_in(loss);
        let mut activities = Vec::new();
        match (pause, call.map(|call| &self.trace.calls[call])) {
            (Some(pause), _) => self
                .whole
                .host
                .divide(&self.graph, &pause, |activity, ns| activities.push((activity, ns))),
            (None, Some(call)) => {
                let starved = self.whole.host.starved_time(call.thread, call.interval());
                let task = HostTask { reason: Some(Reason::CpuStarved), place: None };
                let is_starved = Ratio::HALF.is_exceeded(starved, call.duration());
                let starved = is_starved.then_some(ThreadActivity { task, ..plain });
                let activity = self.whole.host.episode_at(call.thread, call.start).or(starved);
                activities.extend(activity.map(|activity| (activity, 1)));
            }
            (None, None) => {}
        }
        if activities.is_empty() {
            activities.push((if pause.is_some() { ThreadActivity::default() } else { plain }, 1));
        }
        let whole: Ns = activities.iter().map(|(_, ns)| ns).sum();
        let (mut divided, mut given) = (0, 0);
        for (mut activity, ns) in activities {
            divided += ns;
            let until = (i128::from(time) * i128::from(divided) / i128::from(whole.max(1))) as Ns;
            let is_borrowed = activity.site.is_none() && site.is_some();
            activity.site = activity.site.or(site);
            if activity.task.reason.is_none() {
                activity.task.place = site;
            }
            visit(Share {
                activity,
                time: until - std::mem::replace(&mut given, until),
                is_borrowed,
            });
        }
    }
}
