//! Divides a cause's fix into the things that a user would change one by one.

use std::collections::{BTreeMap, BTreeSet};

use super::ranking::{Ranking, Trial};
use crate::analysis::attribution::path::largest_first;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::host::Sign;
use crate::analysis::evidence::sites::SiteId;
use crate::trace::{Ns, Work};

const MOST_PARTS: usize = 4;
/// A line that launches each of its kernels this often in a step loops over tensors.
const LOOPS: usize = 8;

impl Ranking<'_> {
    /// Each task of the host, and each call site, is a finding of its own, unless they hide each
    /// other.
    pub fn split(&mut self, chosen: impl Fn(&Trial) -> bool) {
        for trial in std::mem::take(&mut self.trials) {
            let targets = match trial.causes[..] {
                [cause] if chosen(&trial) => self.targets(cause),
                _ => Vec::new(),
            };
            let has_reason =
                |target: &Target| matches!(target, Target::Task(it) if it.reason.is_some());
            let is_known = targets.iter().any(has_reason);
            let fixes = targets.iter().map(|&target| (trial.causes.clone(), target));
            let stands_alone = is_known || trial.causes == [Cause::LaunchBound];
            let is_worth_trying = stands_alone || targets.len() > 1;
            let mut parts = self.run(fixes.filter(|_| is_worth_trying).collect());
            parts.retain(|part| self.gain(part) >= self.percent(2));
            let together: Ns = parts.iter().map(|part| self.gain(part)).sum();
            let stands = match stands_alone {
                true => 3 * together >= self.gain(&trial),
                false => parts.len() > 1 && 10 * together >= 8 * self.gain(&trial),
            };
            if stands && !parts.is_empty() {
                parts.iter_mut().for_each(|part| part.everywhere = Some(trial.outcome));
                parts[0].related = trial.related;
                self.trials.extend(parts);
            } else {
                self.trials.push(trial);
            }
        }
    }

    fn targets(&self, cause: Cause) -> Vec<Target> {
        let mut lost = BTreeMap::<Target, Ns>::new();
        for (blame, tally) in self.path.by_blame.iter().filter(|(blame, _)| blame.cause == cause) {
            let task = Some(blame.task).filter(|&task| task != Default::default());
            let target = task.map(Target::Task).or(blame.site.map(Target::Site));
            target.inspect(|&target| *lost.entry(target).or_default() += tally.time);
        }
        let mut lost = largest_first(lost.into_iter());
        lost.retain(|&(_, time)| time >= self.percent(2));
        // One graph replaces the launches of all lines, so they are one thing to change.
        let stands_out = |&(target, time): &(Target, Ns)| {
            3 * time >= self.path.lost(cause)
                && matches!(target, Target::Site(site) if self.loops_beside_model(site))
        };
        if cause == Cause::LaunchBound {
            lost.retain(stands_out);
        }
        // Without a loop, the stages of one pass are cut into chunks together or not at all.
        if cause == Cause::OneStream && !self.analysis.rounds().repeats() {
            lost.clear();
        }
        lost.into_iter().take(MOST_PARTS).map(|(target, _)| target).collect()
    }

    /// Whether the line launches a few kernels for each of many tensors, as an optimizer may, in
    /// a step that also runs a model. That has a fix of its own.
    fn loops_beside_model(&self, site: SiteId) -> bool {
        let whole = &self.analysis.whole;
        let (trace, Some(steps)) = (whole.trace, &whole.rounds.steps) else { return false };
        let launches = self.path.by_blame.iter().filter(|(it, _)| it.cause == Cause::LaunchBound);
        let (own, others): (Vec<_>, Vec<_>) = launches.partition(|(it, _)| it.site == Some(site));
        let is_model = |(_, tally): &(_, &crate::analysis::evidence::blame::Tally)| {
            2 * (tally.time_with(Sign::Model) + tally.time_with(Sign::Backward)) > tally.time
        };
        let runs_model =
            |it: &(_, &crate::analysis::evidence::blame::Tally)| it.1.time_with(Sign::Model) > 0;
        if own.iter().any(is_model) || !others.iter().any(runs_model) {
            return false;
        }
        let steady = trace
            .ops
            .iter()
            .filter(|op| (steps.hull().start..steps.hull().end).contains(&op.start));
        let here = steady.filter(|op| op.call.and_then(|call| whole.sites.of(call)) == Some(site));
        let (mut count, mut names) = (0, BTreeSet::new());
        for op in here {
            count += 1;
            names.insert(if let Work::Kernel(it) = trace.works[op.work] {
                Some(it.name)
            } else {
                None
            });
        }
        count >= LOOPS * names.len() * steps.unflagged_count
    }
}
