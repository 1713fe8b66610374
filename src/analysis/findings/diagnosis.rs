//! The diagnosis of a run: a verdict, and findings with all that a reader needs to act on them.

use super::candidates::{Candidates, ReplayedFix, WORTH_FIXING};
use super::finding::Finding;
use super::hints::{self, Hint};
use super::part::Part;
use super::plan::{self, Change, Stage};
use super::ranking;
use super::slow_steps::{self, StepTimes};
use super::tail::RequestTimes;
use super::verdict::{EngineLimit, Verdict};
use crate::analysis::attribution::overview::{Attribution, Overview};
use crate::analysis::attribution::path::{CriticalPath, is_mostly};
use crate::analysis::attribution::start_up::StartUpCost;
use crate::analysis::cause::Cause;
use crate::analysis::causes::rule::Depth;
use crate::analysis::evidence::background::{Background, SLICES};
use crate::analysis::evidence::blame::{Blame, Target};
use crate::analysis::libraries::tags::Sign;
use crate::analysis::prediction::gain::GainBaseline;
use crate::analysis::prediction::replays::{ReplayCache, Replays};
use crate::analysis::prediction::scenario::Scenario;
use crate::analysis::reason::Reason;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallKind, Counter, Direction, Frame, Interval, Ns};

/// A fix that takes so many percent off p99 leads a server's report. Otherwise the time between
/// requests does, where nothing excuses that.
const LARGE_TAIL_GAIN: Ns = 30;
/// With fewer steps, a cost that comes back cannot be told from one that does not.
const FEWEST_STEPS: usize = 4;
/// The rest of a cause that strikes once is the ordinary time of the same calls.
const IN_ONE_BURST: Ratio = Ratio::percent(90);
/// In a step: the inputs, masks and labels of a few micro-batches.
const FEW_UPLOADS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub verdict: Verdict,
    /// The length of the critical path that the verdict is about.
    pub leading_ns: Ns,
    /// The replay with nothing fixed.
    pub replay_ns: Ns,
    /// How much of that comes from recorded stalls, not from the model.
    pub unmodelled_ns: Ns,
    /// Best first, by the gain that reports print, but a graph comes after the waits that forbid it.
    /// Costs that are paid once come last.
    pub findings: Vec<Finding>,
    /// What faster kernels would gain, the best first.
    pub hints: Vec<Hint>,
    /// Those that only the plan has. They gain nothing by themselves.
    pub later_hints: Vec<Hint>,
    pub plan: Vec<Stage>,
    pub path: CriticalPath,
    pub steps: Option<StepTimes>,
    pub requests: Option<RequestTimes>,
    /// The time before the steady state, most first.
    pub start_up: Vec<(StartUpCost, Ns)>,
    /// The lines at which `torch.compile` had to end a graph.
    pub graph_breaks: Vec<Frame>,
    /// What keeps streams from overlapping, where no fix can change it.
    pub limit: Option<EngineLimit>,
    /// Where the steady state begins, if start-up takes most of the span.
    pub steady_from: Option<Ns>,
    /// The causes that this trace cannot show in full, and why.
    pub not_checked: Vec<(Cause, &'static str)>,
}

impl Diagnosis {
    pub fn new(attribution: &Attribution, cache: &ReplayCache) -> Self {
        let Background { trace, scope, .. } = attribution.whole();
        let has_counters = trace.quality.count(Counter::CountersOn) > 0;
        Replays::run(attribution, cache, |replays| {
            let queued = Verdict::of_queued_work(replays.whole());
            if has_counters || scope.ops(trace).next().is_none() {
                let verdict = if has_counters {
                    Verdict::CountersOn
                } else {
                    queued.unwrap_or(Verdict::NoWork)
                };
                return Self { verdict, replay_ns: replays.fixed(&[]).span_ns, ..Self::default() };
            }
            Self::of_work(replays, queued)
        })
    }

    /// With a `refusal`, it has times and no advice.
    fn of_work(replays: &Replays, refusal: Option<Verdict>) -> Self {
        let whole @ Background { scope, rounds, .. } = replays.whole();
        let Overview { paths, totals, start_up, .. } = replays.overview();
        let leading = paths.leading.as_ref().unwrap_or(&paths.span);
        let baseline = &GainBaseline::new(replays);
        let replay_ns = baseline.unfixed.span_ns;
        let modelled_ns = if totals.has_stalls {
            replays.one(Scenario::WithoutStalls).span_ns
        } else {
            replay_ns
        };
        let ((findings, plan), hints) = match refusal {
            None => (findings(baseline, leading), hints::find(baseline)),
            Some(_) => Default::default(),
        };
        if replays.has_guessed() {
            return Self::default();
        }
        let before = Interval::new(scope.span.hull().start, rounds.steady.start);
        let is_mostly_start_up = Ratio::HALF.is_exceeded(scope.clip(before), scope.span_ns());
        let blind_spot = |cause: Cause| Some((cause, (cause.rule().blind_spot)(whole)?));
        let extras = || slow_steps::extras(whole, paths);
        Self {
            verdict: refusal.unwrap_or_else(|| Verdict::new(&findings, &hints, leading, baseline)),
            leading_ns: leading.length(),
            limit: EngineLimit::find(whole.trace, &findings, leading),
            replay_ns,
            unmodelled_ns: (replay_ns - modelled_ns).max(0),
            findings,
            later_hints: hints::of_later_stages(whole, &plan, &hints),
            hints,
            plan,
            steps: rounds.steps.as_ref().map(|steps| StepTimes::new(steps, baseline, extras())),
            requests: rounds
                .requests
                .as_ref()
                .map(|requests| RequestTimes::new(requests, extras())),
            start_up: start_up.clone(),
            graph_breaks: whole.habits().graph_breaks.clone(),
            steady_from: is_mostly_start_up.then_some(before.end),
            not_checked: Cause::ALL.into_iter().filter_map(blind_spot).collect(),
            path: paths.span.clone(),
        }
    }

    /// The place among the findings of a stage's own, if it has one.
    pub fn finding_of(&self, stage: &Stage) -> Option<usize> {
        let Change::Fix(causes, target) = &stage.change else { return None };
        let is_its = |finding: &Finding| finding.causes == *causes && finding.target == *target;
        self.findings.iter().position(is_its)
    }

    /// The hint of a stage, with its place among those that gain by themselves and then the later ones.
    pub fn hint_of(&self, stage: &Stage) -> Option<(usize, &Hint)> {
        self.all_hints().enumerate().find(|(_, hint)| stage.change == Change::Kernels(hint.waste))
    }

    pub fn all_hints(&self) -> impl Iterator<Item = &Hint> {
        self.hints.iter().chain(&self.later_hints)
    }

    /// The places of the finding and of its part. Advice for one reason or for some lines is not
    /// given for others.
    pub fn finding_for(&self, whole: &Background, blame: Blame, at: Ns) -> Option<(usize, usize)> {
        let is_steady = match &whole.rounds.requests {
            Some(requests) => requests.any_at(at),
            None => (whole.rounds.steady.start..whole.rounds.steady.end).contains(&at),
        };
        let line = blame.site.map(|site| whole.sites.frame(site));
        let fits = |finding: &Finding, part: &Part| {
            let is_anywhere = matches!(finding.target, Target::Everywhere | Target::Once);
            // A graph takes in all of a step's launches, but advice on copies is for their lines.
            let is_for_graph = matches!(part.cause, Cause::LaunchBound | Cause::Dispatch)
                && is_steady
                && part
                    .instance
                    .call
                    .is_some_and(|call| whole.trace.api(call).kind == CallKind::Launch);
            let is_about_lines =
                is_anywhere && !is_for_graph && !part.reason.is_some_and(Reason::is_global);
            part.cause == blame.cause
                && blame.is_at(finding.target)
                && !(is_steady && finding.target == Target::Once)
                && (part.cause != Cause::HostWork || part.reason == blame.task.reason)
                && (!is_about_lines
                    || line.map_or(is_steady != finding.gain.is_once, |line| {
                        part.sites.contains(line)
                    }))
        };
        let found = self.findings.iter().enumerate().filter_map(|(index, finding)| {
            Some((index, finding.parts.iter().position(|part| fits(finding, part))?))
        });
        found.min_by_key(|&(index, _)| self.findings[index].target != Target::Once)
    }

    pub fn repeats(&self) -> bool {
        self.steps.is_some() || self.requests.is_some()
    }
}

fn findings(baseline: &GainBaseline, leading: &CriticalPath) -> (Vec<Finding>, Vec<Stage>) {
    let (whole, paths) = (baseline.replays.whole(), &baseline.replays.overview().paths);
    let is_server = whole.rounds.requests.is_some();
    let outside = if is_server { &paths.span } else { &paths.outside };
    let mut candidates = Candidates::new(baseline.replays, leading, baseline.unfixed);
    ranking::choose(&mut candidates);
    candidates.fixes.retain(|fix| !is_loaders_least_work(whole, fix, leading));
    let paid_once = ranking::paid_once(&candidates, outside).into_iter();
    let paid_once = paid_once.map(|fix| Finding::new(baseline, fix, true, outside, outside));
    let recurring = candidates
        .fixes
        .iter()
        .filter(|fix| fix.causes[0].has_fix() && recurs(whole, fix, leading));
    let plan = plan::stages(baseline, recurring.collect());
    let steady = candidates.fixes.into_iter().map(|fix| {
        let is_once = fix.causes[0].has_fix() && !recurs(whole, &fix, leading);
        Finding::new(baseline, fix, is_once, leading, &paths.span)
    });
    let mut findings = Vec::from_iter(steady.chain(paid_once).flatten());
    findings.sort_by_key(|Finding { gain, .. }| (gain.is_once, -gain.shown_ns, -gain.recorded_ns));
    if is_server && findings.first().is_some_and(|best| !best.gain.is_at_least(LARGE_TAIL_GAIN)) {
        findings.sort_by_key(|finding| !finding.gain.is_once);
    }
    let is_worthwhile_wait = |finding: &Finding| {
        !finding.gain.is_once
            && finding.gain.is_at_least(WORTH_FIXING)
            && finding.causes.iter().any(|cause| cause.rule().depth == Depth::Wait)
    };
    let graph = findings.iter().position(|finding| plan::is_graph(&finding.causes, finding.target));
    if let Some((graph, wait)) = graph.zip(findings.iter().position(is_worthwhile_wait))
        && graph < wait
        && whole.obstacles().is_some_and(|obstacles| obstacles.forbid_graph)
    {
        findings[graph..=wait].rotate_right(1);
    }
    (findings, plan)
}

/// A loader's own thread holds the GIL while it takes each tensor in. If a batch has only a few,
/// nothing is left to save there.
fn is_loaders_least_work(whole: &Background, fix: &ReplayedFix, path: &CriticalPath) -> bool {
    let is_pinning = fix.causes == [Cause::HostWork]
        && is_mostly(&path.blames(Cause::HostWork, fix.target), Sign::PinsBatches);
    let is_upload =
        |id| whole.trace.transfer(id).is_some_and(|copy| copy.direction == Direction::HostToDevice);
    is_pinning
        && whole.rounds.steps.as_ref().is_some_and(|steps| {
            let steady = whole.scope.within(steps.hull());
            let uploads = steady.ops(whole.trace).filter(|&(id, _)| is_upload(id)).count();
            uploads <= FEW_UPLOADS * steps.count()
        })
}

/// An import is paid once. So is a loss that nearly all falls into one small part of a loop, unless
/// it is a file's reading or writing, which a longer run would repeat.
fn recurs(whole: &Background, fix: &ReplayedFix, path: &CriticalPath) -> bool {
    let blames =
        Vec::from_iter(fix.causes.iter().flat_map(|&cause| path.blames(cause, fix.target)));
    let Some((blame, first)) = blames.first() else { return true };
    if whole.rounds.steps.is_some() && is_mostly(&blames, Sign::Import) {
        return false;
    }
    // Two slices, since one burst may lie across a cut.
    let in_pair =
        |slice| blames.iter().flat_map(|(_, blamed)| &blamed.by_slice[slice..slice + 2]).sum();
    let peak: Ns = (0..SLICES - 1).map(in_pair).max().unwrap_or(0);
    let all: Ns = blames.iter().map(|(_, blamed)| blamed.time).sum();
    let is_wait =
        blame.cause.rule().holds.is_some() && !Ratio::HALF.is_reached(first.own, first.time);
    whole.rounds.steps.as_ref().is_none_or(|steps| steps.unflagged_count < FEWEST_STEPS)
        || !IN_ONE_BURST.is_reached(peak, all)
        || is_wait
        || blame.task.reason == Some(Reason::Io)
}
