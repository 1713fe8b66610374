//! A job's report as `--json` prints it.

use super::{JobReport, desync};
use crate::analysis::ranks::desync::Desync;
use crate::analysis::ranks::stragglers::{self, Slowness};
use crate::analysis::ranks::{Job, MERGED_FORMAT, Measure, Rank, SharedCause, VERSION, traffic};
use crate::output::report::each;
use crate::trace::Ns;

results! {
    pub struct Ranks(report: &JobReport)
    with (job, timing, desync) = (report.job, report.job.timing(), report.job.desync());
    with stoppage = || Stoppage::new(report, desync);
    {
        format: &'static str = MERGED_FORMAT,
        version: u32 = VERSION,
        /// How many runs the traces are of, by their clocks.
        runs: usize = job.runs,
        median_span_ns: Ns = job.median_span_ns(),
        verdict: String = report.verdict().join(" "),
        /// The whole steady state where nothing repeats. Absent unless collectives were matched.
        step_ns: Option<Ns> = timing.map(|it| it.step_ns),
        predicted_step_ns: Option<Ns> = timing.map(|it| it.predicted_step_ns()),
        stragglers: Vec<Straggler> = each(job.stragglers(), |(rank, _)| Straggler::new(rank, job.delay_of(rank))),
        /// Present if the rank that is late changes from step to step.
        rotating: Option<Rotating> = timing.and_then(|it| it.delays.rotation.as_ref()).map(Rotating::new),
        slow_link: Option<SlowLink> = timing.and_then(|it| Some(SlowLink::new(job, it.slow_link.as_ref()?))),
        hang: Option<Stoppage> = job.is_hung().then(stoppage),
        /// Present if ranks made different calls, whether or not the job hung.
        mismatch: Option<Stoppage> = desync.is_some_and(|it| it.kind.is_mismatch()).then(stoppage),
        /// Present if a rank died and left others waiting, in a job that did not hang.
        death: Option<Stoppage> = desync.is_some_and(|it| !it.kind.is_mismatch() && !job.is_hung()).then(stoppage),
        collectives: Vec<Traffic> = each(timing.iter().flat_map(|it| &it.traffic), Traffic::new),
        /// Collectives were matched by their order, or known only by their kernels' names.
        inferred: bool = timing.is_some_and(|it| it.is_inferred) || desync.is_some_and(|it| it.is_inferred),
        causes: Vec<SharedFinding> = each(job.causes(), |cause| SharedFinding::new(job, cause)),
        warnings: Vec<String> = report.warnings(),
        unreadable: Vec<String> = report.unreadable.into(),
        ranks: Vec<RankRow> = each(&job.ranks, RankRow::new),
    }

    struct RankName(rank: &Rank) { rank: Option<u32> = rank.number(), path: String = rank.path.clone() }

    struct Straggler(rank: &Rank, delay: Option<&stragglers::Straggler>)
    with why = delay.map(|delay| &delay.why);
    with has_more_work = rank.lag.is_some_and(|lag| lag.measure == Measure::GpuWork);
    with finding = if has_more_work { None } else { rank.summary.findings.first().filter(|it| it.gain_ns > 0) };
    {
        rank: Option<u32> = rank.number(),
        path: String = rank.path.clone(),
        kind: Option<&'static str> = why.map(|it| it.kind.name()),
        causes: Vec<String> = why.map(causes).or(finding.map(|it| it.causes.clone())).unwrap_or_default(),
        reason: Option<String> = why.and_then(reason),
        site: Option<String> = why.map_or_else(|| finding?.site.clone(), site),
        collectives: Option<usize> = delay.map(|it| it.collectives),
        times_last: Option<usize> = delay.map(|it| it.times_last),
        late_by_ns: Option<Ns> = delay.map(|it| it.late_by_ns),
    }

    struct Rotating(rotation: &stragglers::Rotation) {
        ranks: usize = rotation.ranks,
        kind: &'static str = rotation.why.kind.name(),
        causes: Vec<String> = causes(&rotation.why),
        reason: Option<String> = reason(&rotation.why),
        site: Option<String> = site(&rotation.why),
    }

    struct SlowLink(job: &Job, link: &traffic::SlowLink) {
        ranks: Vec<u32> = numbers(job, &link.ranks),
        call: String = link.function.clone(),
        transfer_ns: Ns = link.transfer_ns,
        usual_ns: Ns = link.usual_ns,
    }

    struct Stoppage(report: &JobReport, desync: Option<&Desync>) {
        causes: Vec<String> = match desync {
            Some(desync) => each(desync::topic(desync), |topic| topic.name.into()),
            None => desync::first_hung(report.job).map(|(_, hang)| hang.causes.clone()).unwrap_or_default(),
        },
        summary: String = report.verdict().join(" "),
        /// The open collective, and how many came before it in its communicator.
        call: Option<String> = desync.map(|it| it.call.function.clone()),
        sequence: Option<u64> = desync.map(|it| it.sequence),
        site: Option<String> = desync.and_then(|it| it.call.site.clone()),
        culprits: Vec<Culprit> = desync.map(|it| culprits(report.job, it)).unwrap_or_default(),
        waiting: Vec<u32> = desync.map(|it| numbers(report.job, &it.waiting)).unwrap_or_default(),
    }

    struct Culprit(rank: Option<u32>, site: Option<String>, call: Option<String>) {
        rank: Option<u32> = rank,
        site: Option<String> = site,
        /// What it is in instead.
        call: Option<String> = call,
    }

    /// One kind of collective, in the steady state of the mean member.
    struct Traffic(kind: &traffic::Traffic) {
        call: String = kind.function.clone(),
        ranks: usize = kind.members,
        count: usize = kind.count,
        bytes: Option<u64> = kind.bytes,
        wait_ns: Ns = kind.wait_ns,
        transfer_ns: Ns = kind.transfer_ns,
        exposed_ns: Ns = kind.exposed_ns,
        bus_bytes_per_second: Option<f64> = kind.bus_bandwidth,
    }

    #[cfg_attr(test, schemars(rename = "JobCause"))]
    struct SharedFinding(job: &Job, cause: SharedCause) {
        causes: Vec<String> = cause.causes,
        ranks: usize = cause.ranks,
        median_gain_ns: Ns = cause.median_gain_ns,
        max_gain_ns: Ns = cause.max_gain_ns,
        worst: RankName = RankName::new(&job.ranks[cause.worst]),
        site: Option<String> = cause.site,
    }
}

row! {
    pub struct RankRow(rank: &Rank)
    with (summary, finding) = (&rank.summary, rank.summary.findings.first());
    {
        rank: Option<u32> = rank.number(),
        path: String = rank.path.clone(),
        span_ns: Ns = summary.span_ns,
        busy_ns: Ns = summary.per_gpu(|gpu| gpu.busy_ns),
        idle_ns: Ns = summary.per_gpu(|gpu| gpu.idle_ns),
        collective_only_ns: Ns = summary.per_gpu(|gpu| gpu.collective_only_ns),
        lag_ns: Option<Ns> = rank.lag.map(|lag| lag.ns),
        lag_measure: Option<&'static str> = rank.lag.map(|lag| lag.measure.name()),
        first_finding: Option<String> = finding.map(|finding| finding.causes.join(",")),
        gain_ns: Option<Ns> = finding.map(|finding| finding.gain_ns),
        site: Option<String> = finding.and_then(|finding| finding.site.clone()),
        trouble: Option<&'static str> = rank.trouble(),
        window: usize = rank.window + 1,
    }
}

fn causes(why: &Slowness) -> Vec<String> {
    let named =
        indexmap::IndexSet::<_>::from_iter(why.costs.iter().filter_map(|it| it.cause.clone()));
    if named.is_empty() { vec![why.kind.name().into()] } else { named.into_iter().collect() }
}

fn reason(why: &Slowness) -> Option<String> {
    why.costs.first().filter(|it| it.cause.is_some())?.detail.clone()
}

fn site(why: &Slowness) -> Option<String> {
    why.costs.first()?.site.clone()
}

fn numbers(job: &Job, ranks: &[usize]) -> Vec<u32> {
    ranks.iter().filter_map(|&rank| job.member(rank).number()).collect()
}

fn culprits(job: &Job, desync: &Desync) -> Vec<Culprit> {
    let seen = desync.culprits.iter().map(|culprit| {
        let rank = job.member(culprit.rank);
        let (site, call) =
            match (&culprit.call, rank.summary.ledger.as_ref().map(|it| &it.final_state)) {
                (Some(instead), _) => (instead.site.clone(), Some(instead.function.clone())),
                (None, Some(state)) => (state.site.clone(), state.call.clone()),
                (None, None) => (None, None),
            };
        Culprit::new(rank.number(), site, call)
    });
    seen.chain(job.unseen(desync).into_iter().map(|rank| Culprit::new(Some(rank), None, None)))
        .collect()
}
