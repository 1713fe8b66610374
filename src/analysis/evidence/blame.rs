//! Puts lost time down to a cause, a line and, for the host's work, a task.

use rustc_hash::FxHashMap;

use super::background::SLICES;
use super::case::Case;
use super::host::{HostActivity, Sign, Signs, Task};
use super::loss::{Loss, LossKind};
use super::sites::SiteId;
use crate::analysis::attribution::census::Witness;
use crate::analysis::cause::Cause;
use crate::analysis::reason::Reason;
use crate::trace::{Ns, StackId};

/// Where a cause is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Everywhere,
    Site(SiteId),
    /// One thing that the host does, whichever calls follow it.
    Task(Task),
    /// All that the host does for one reason, at one line if that is given.
    Reason(Reason, Option<SiteId>),
    /// Before and after the steady state, and between requests.
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blame {
    pub cause: Cause,
    pub task: Task,
    pub site: Option<SiteId>,
}

impl Blame {
    pub fn is_at(&self, target: Target) -> bool {
        match target {
            Target::Everywhere | Target::Once => true,
            Target::Site(site) => self.site == Some(site),
            Target::Task(task) => self.task == task,
            Target::Reason(reason, site) => {
                self.task.reason == Some(reason) && site.is_none_or(|site| self.site == Some(site))
            }
        }
    }
}

/// The time that one blame has on a path.
#[derive(Clone, Debug)]
pub struct Tally {
    pub time: Ns,
    /// The same, without the work that ran while it held the path back.
    pub own: Ns,
    pub worst: Witness,
    pub by_stack: FxHashMap<StackId, Ns>,
    /// The time in which each set of signs was seen.
    by_signs: FxHashMap<Signs, Ns>,
    /// The time whose line a neighbouring call lent.
    pub borrowed: Ns,
    /// Its time in each slice of the steady state.
    pub by_slice: [Ns; SLICES],
    worst_share: Ns,
}

impl Tally {
    pub fn new(worst: Witness) -> Self {
        let (by_stack, by_signs, by_slice) = Default::default();
        Self { time: 0, own: 0, worst, by_stack, by_signs, borrowed: 0, by_slice, worst_share: 0 }
    }

    pub fn time_with(&self, sign: Sign) -> Ns {
        self.by_signs.iter().filter(|(signs, _)| signs.has(sign)).map(|(_, time)| time).sum()
    }

    /// `slices` are those that the loss lasts through, while other work goes on.
    pub fn add(
        &mut self,
        loss: Loss,
        witness: impl FnOnce() -> Witness,
        share: &Share,
        slices: std::ops::Range<usize>,
    ) {
        self.time += share.time;
        self.own += if matches!(loss.kind, LossKind::Held(_)) { 0 } else { share.time };
        let size =
            if loss.cause == Cause::HostWork { share.time } else { loss.interval.duration() };
        if size >= self.worst_share {
            (self.worst, self.worst_share) = (witness(), size);
        }
        if let Some(stack) = share.activity.stack {
            *self.by_stack.entry(stack).or_default() += share.time;
        }
        if share.activity.signs != Signs::default() {
            *self.by_signs.entry(share.activity.signs).or_default() += share.time;
        }
        self.borrowed += if share.is_borrowed { share.time } else { 0 };
        let each = share.time / slices.len() as Ns;
        self.by_slice[slices].iter_mut().for_each(|time| *time += each);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub activity: HostActivity,
    pub time: Ns,
    pub is_borrowed: bool,
}

impl Share {
    pub fn blame(&self, cause: Cause) -> Blame {
        Blame { cause, task: self.activity.task, site: self.activity.site }
    }
}

impl Case<'_> {
    /// Divides `time` of a loss. Only the host's work has more than one share.
    pub fn share_out(&self, loss: &Loss, time: Ns, mut visit: impl FnMut(Share)) {
        let call = self.culprit_of(loss);
        let (site, stack) =
            (self.site_of(loss.node, loss.kind), self.stack_of(loss.node, loss.kind));
        let is_lent =
            call.is_some_and(|call| self.whole.sites.is_borrowed(self.graph.whole_call(call)));
        let signs = stack.map(|stack| self.whole.host.readings[stack].signs).unwrap_or_default();
        let plain = HostActivity { site, stack, signs, ..HostActivity::default() };
        if loss.cause != Cause::HostWork {
            return visit(Share { activity: plain, time, is_borrowed: is_lent });
        }
        let pause = self.pause_in(loss);
        let mut activities = Vec::new();
        match (pause, call.map(|call| &self.trace.calls[call])) {
            (Some(pause), _) => {
                self.whole.host.divide(&self.graph, &pause, |it, ns| activities.push((it, ns)))
            }
            (None, Some(call)) => {
                let starved = self.whole.host.starved_time(call.thread, call.interval());
                let task = Task { reason: Some(Reason::CpuStarved), place: None };
                let starved =
                    (2 * starved > call.duration()).then_some(HostActivity { task, ..plain });
                let activity = self.whole.host.episode_at(call.thread, call.start).or(starved);
                activities.extend(activity.map(|activity| (activity, 1)));
            }
            (None, None) => {}
        }
        if activities.is_empty() {
            activities.push((if pause.is_some() { HostActivity::default() } else { plain }, 1));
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
