//! Chooses which fixes to replay, and which of them are findings.

use rayon::prelude::*;

use super::path::largest_first;
use super::rule::Depth;
use super::sites::SiteId;
use super::{Analysis, Cause, CriticalPath};
use crate::trace::Ns;

/// Each replay takes its own copy of the plan, so only so many run at once.
const AT_ONCE: usize = 2;
/// Past this many nodes memory matters more than time, and replays take turns.
const LARGE: usize = 4_000_000;
const MOST_CAUSES: usize = 8;
const MOST_SITES: usize = 4;

/// A fix, and what the replay makes of it.
#[derive(Clone, Debug)]
pub struct Trial {
    pub causes: Vec<Cause>,
    pub site: Option<SiteId>,
    pub predicted_ns: Ns,
    /// With `site`: the prediction for the same fix at every site.
    pub everywhere_ns: Option<Ns>,
    /// Other fixes that belong in the same story.
    pub related: Vec<Related>,
}

#[derive(Clone, Debug)]
pub struct Related {
    pub causes: Vec<Cause>,
    pub predicted_ns: Ns,
    /// It wins the same time in another way; otherwise it is to be made as well.
    pub is_alternative: bool,
}

pub struct Ranking<'a, 't> {
    analysis: &'a Analysis<'t>,
    path: &'a CriticalPath,
    /// What gains are measured against.
    span: Ns,
    pub replay_ns: Ns,
    pub unmodelled_ns: Ns,
    pub trials: Vec<Trial>,
}

impl<'a, 't> Ranking<'a, 't> {
    pub fn new(analysis: &'a Analysis<'t>, path: &'a CriticalPath) -> Self {
        let whole = analysis.scope().span_ns();
        // Seconds of imports must not make a loop's faults look too small to mention.
        let span = (whole - path.start_up().map_or(0, |(time, _)| time)).max(whole / 100);
        let graph = &analysis.case.graph;
        let without_stalls = || {
            let mut plan = graph.plan.clone();
            let stalled = Vec::from_iter(analysis.labels.stalls());
            stalled
                .iter()
                .for_each(|&(node, _)| plan.advance(&graph.shape, node, graph.stall(node)));
            (!stalled.is_empty()).then(|| analysis.span_of(&plan))
        };
        let (replay_ns, modelled) = rayon::join(|| analysis.span_of(&graph.plan), without_stalls);
        let unmodelled_ns = modelled.map_or(0, |modelled| (replay_ns - modelled).max(0));
        let mut ranking =
            Self { analysis, path, span, replay_ns, unmodelled_ns, trials: Vec::new() };
        // A fix gains at most about the time that its cause has on the critical path.
        let costly = path
            .causes()
            .into_iter()
            .filter(|&(c, lost)| c.has_fix() && lost >= ranking.percent(1));
        let singles = costly.take(MOST_CAUSES).map(|(cause, _)| (vec![cause], None));
        ranking.trials = ranking.run(singles.collect());
        ranking.combine();
        ranking.trials.retain(|trial| replay_ns - trial.predicted_ns >= (span / 50).max(1));
        ranking.prefer_specific_causes();
        ranking.split_by_site();
        ranking
            .trials
            .sort_by(|a, b| (a.predicted_ns, &a.causes).cmp(&(b.predicted_ns, &b.causes)));
        ranking
    }

    fn percent(&self, percent: Ns) -> Ns {
        (i128::from(self.span) * i128::from(percent) / 100) as Ns
    }

    fn gain(&self, trial: &Trial) -> Ns {
        self.replay_ns - trial.predicted_ns
    }

    fn gain_alone(&self, cause: Cause) -> Ns {
        self.trials
            .iter()
            .find(|trial| trial.causes == [cause])
            .map_or(0, |trial| self.gain(trial).max(0))
    }

    fn run(&self, fixes: Vec<(Vec<Cause>, Option<SiteId>)>) -> Vec<Trial> {
        let analysis = self.analysis;
        let trial = |(causes, site): &(Vec<Cause>, Option<SiteId>)| Trial {
            predicted_ns: analysis.span_of(&analysis.fixed(causes, *site)),
            causes: causes.clone(),
            site: *site,
            everywhere_ns: None,
            related: Vec::new(),
        };
        let is_large = analysis.case.graph.shape.node_count() > LARGE;
        fixes
            .chunks(if is_large { 1 } else { AT_ONCE })
            .flat_map(|chunk| chunk.par_iter().map(trial).collect::<Vec<_>>())
            .collect()
    }

    /// Finds the causes that hide each other: together they gain clearly more than one by one.
    fn combine(&mut self) {
        let may_hide = |cause: &Cause| {
            let is_structural = cause.rule().depth < Depth::Ordinary || *cause == Cause::OneStream;
            is_structural && cause.has_fix() && self.analysis.labels.present[*cause as usize]
        };
        let mut causes = Vec::from_iter(Cause::ALL.into_iter().filter(may_hide));
        if causes.len() < 2 || causes.iter().all(|&cause| self.path.lost(cause) < self.percent(2)) {
            return;
        }
        let alone =
            |causes: &[Cause]| causes.iter().map(|&cause| self.gain_alone(cause)).sum::<Ns>();
        let surplus = |causes: &[Cause], predicted: Ns| self.replay_ns - predicted - alone(causes);
        let mut predicted = self.analysis.whatif(&causes);
        if surplus(&causes, predicted) < self.percent(4) {
            return;
        }
        causes.sort_by_key(|&cause| -self.path.lost(cause));
        for cause in causes.clone().into_iter().rev() {
            let rest = Vec::from_iter(causes.iter().copied().filter(|&other| other != cause));
            if rest.len() >= 2 {
                let without = self.analysis.whatif(&rest);
                if surplus(&rest, without) >= surplus(&causes, predicted) - self.percent(2) {
                    (causes, predicted) = (rest, without);
                }
            }
        }
        let (surplus, alone) = (surplus(&causes, predicted), alone(&causes));
        if surplus < self.percent(4) {
            return;
        }
        // A partner that cost nothing in this run joins only if the fix is of little use without it.
        let all_cost =
            causes.iter().all(|&c| self.path.lost(c) >= self.percent(1) && c != Cause::OneStream);
        if 2 * surplus >= alone || (all_cost && 8 * surplus >= alone) {
            self.trials.retain(|trial| !causes.contains(&trial.causes[0]));
            self.trials.push(Trial {
                causes,
                site: None,
                predicted_ns: predicted,
                everywhere_ns: None,
                related: Vec::new(),
            });
        } else if let Some(best) = (self.trials.iter_mut())
            .filter(|trial| causes.contains(&trial.causes[0]))
            .min_by_key(|trial| trial.predicted_ns)
        {
            causes.retain(|cause| !best.causes.contains(cause));
            best.related.push(Related { causes, predicted_ns: predicted, is_alternative: false });
        }
    }

    /// A general cause does not outrank a specific one that wins half or more of the same time.
    fn prefer_specific_causes(&mut self) {
        let depth = |trial: &Trial| trial.causes.iter().map(|cause| cause.rule().depth).min();
        self.trials.sort_by_key(|trial| trial.predicted_ns);
        let mut index = 0;
        while let Some(general) = self.trials.get(index) {
            let is_close = |other: &Trial| {
                depth(other) < depth(general) && 2 * self.gain(other) >= self.gain(general)
            };
            let rival = (index + 1..self.trials.len()).find(|&other| is_close(&self.trials[other]));
            let overlaps = |&other: &usize| {
                let both = self
                    .analysis
                    .whatif(&[&general.causes[..], &self.trials[other].causes].concat());
                general.predicted_ns - both < self.gain(&self.trials[other]) / 2
            };
            match rival.filter(overlaps) {
                Some(specific) => {
                    let Trial { causes, predicted_ns, .. } = self.trials.remove(index);
                    self.trials[specific - 1].related.push(Related {
                        causes,
                        predicted_ns,
                        is_alternative: true,
                    });
                }
                None => index += 1,
            }
        }
    }

    /// Each call site is a finding of its own, unless the sites hide each other.
    fn split_by_site(&mut self) {
        for trial in std::mem::take(&mut self.trials) {
            let at_sites =
                self.path.by_site.iter().filter(|((cause, _), _)| trial.causes == [*cause]);
            let sites = largest_first(
                at_sites.filter_map(|((_, site), (lost, _))| Some(((*site)?, *lost))),
            );
            let sites = sites.iter().filter(|(_, lost)| *lost >= self.percent(2)).take(MOST_SITES);
            let fixes = Vec::from_iter(sites.map(|&(site, _)| (trial.causes.clone(), Some(site))));
            let is_splittable = fixes.len() > 1 && trial.causes != [Cause::LaunchBound];
            let mut parts = if is_splittable { self.run(fixes) } else { Vec::new() };
            parts.retain(|part| self.gain(part) >= self.percent(2));
            let together: Ns = parts.iter().map(|part| self.gain(part)).sum();
            if parts.len() > 1 && 10 * together >= 8 * self.gain(&trial) {
                parts.iter_mut().for_each(|part| part.everywhere_ns = Some(trial.predicted_ns));
                parts[0].related = trial.related;
                self.trials.extend(parts);
            } else {
                self.trials.push(trial);
            }
        }
    }
}
