//! A job's report as `--json` prints it.

use super::{JobReport, discord};
use crate::analysis::ranks::discord::Discord;
use crate::analysis::ranks::stragglers::{self, Why};
use crate::analysis::ranks::verdict::Verdict;
use crate::analysis::ranks::{Job, MERGED_FORMAT, Measure, Rank, SharedCause, VERSION, traffic};
use crate::output::report::each;
use crate::trace::Ns;

results! {
    pub struct Ranks(report: &JobReport)
    with (job, verdict) = (report.job, report.job.verdict());
    with pace = verdict.and_then(|it| it.pace.as_ref());
    with discord = verdict.and_then(|it| Some((it, it.discord.as_ref()?)));
    {
        format: &'static str = MERGED_FORMAT,
        version: u32 = VERSION,
        /// How many runs the traces are of, by their clocks.
        runs: usize = job.runs,
        median_span_ns: Ns = job.median_span_ns(),
        verdict: String = report.verdict().join(" "),
        /// The whole steady state where nothing repeats. Absent unless collectives were matched.
        step_ns: Option<Ns> = pace.map(|it| it.step_ns),
        predicted_step_ns: Option<Ns> = pace.map(|it| it.predicted_step_ns()),
        stragglers: Vec<Straggler> = each(job.stragglers(), |(rank, _)| Straggler::new(rank, job.delay_of(rank))),
        /// Present if the rank that is late changes from step to step.
        rotating: Option<Rotating> = pace.and_then(|it| it.delays.rotation.as_ref()).map(Rotating::new),
        slow_link: Option<SlowLink> = verdict.and_then(|it| Some(SlowLink::new(job, it, it.pace.as_ref()?.slow_link.as_ref()?))),
        hang: Option<Stoppage> = job.is_hung().then(|| Stoppage::new(report, discord)),
        /// Present if ranks made different calls, whether or not the job hung.
        mismatch: Option<Stoppage> = discord.filter(|it| it.1.kind.is_mismatch()).map(|it| Stoppage::new(report, Some(it))),
        /// Present if a rank died and left others waiting, in a job that did not hang.
        death: Option<Stoppage> =
            discord.filter(|it| !it.1.kind.is_mismatch() && !job.is_hung()).map(|it| Stoppage::new(report, Some(it))),
        collectives: Vec<Traffic> = each(pace.iter().flat_map(|it| &it.traffic), Traffic::new),
        /// Collectives were matched by their order, or known only by their kernels' names.
        inferred: bool = pace.is_some_and(|it| it.is_inferred) || discord.is_some_and(|it| it.1.is_inferred),
        causes: Vec<JobCause> = each(job.causes(), |cause| JobCause::new(job, cause)),
        warnings: Vec<String> = report.warnings(),
        unreadable: Vec<String> = report.unreadable.into(),
        ranks: Vec<RankRow> = each(&job.ranks, RankRow::new),
    }

    struct RankName(rank: &Rank) { rank: Option<u32> = rank.number(), path: String = rank.path.clone() }

    struct Straggler(rank: &Rank, delay: Option<&stragglers::Straggler>)
    with (why, finding) = (delay.map(|it| &it.why), rank.summary.findings.first().filter(|it| it.gain_ns > 0));
    with has_more_work = rank.lag.is_some_and(|it| it.measure == Measure::GpuWork);
    {
        rank: Option<u32> = rank.number(),
        path: String = rank.path.clone(),
        kind: Option<&'static str> = why.map(|it| it.kind.name()),
        causes: Vec<String> = why.map(causes).or(finding.filter(|_| !has_more_work).map(|it| it.causes.clone())).unwrap_or_default(),
        reason: Option<String> = why.and_then(reason),
        site: Option<String> = why.map_or_else(|| finding.filter(|_| !has_more_work)?.site.clone(), site),
        collectives: Option<usize> = delay.map(|it| it.meetings),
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

    struct SlowLink(job: &Job, verdict: &Verdict, link: &traffic::SlowLink) {
        ranks: Vec<u32> = numbers(job, verdict, &link.ranks),
        call: String = link.function.clone(),
        transfer_ns: Ns = link.transfer_ns,
        usual_ns: Ns = link.usual_ns,
    }

    struct Stoppage(report: &JobReport, found: Option<(&Verdict, &Discord)>) {
        causes: Vec<String> = match found {
            Some((_, it)) => each(it.kind.cause(), |cause| cause.name().into()),
            None => discord::first_hung(report.job).map(|(_, it)| it.causes.clone()).unwrap_or_default(),
        },
        summary: String = report.verdict().join(" "),
        /// The open collective, and how many came before it in its communicator.
        call: Option<String> = found.map(|(_, it)| it.call.function.clone()),
        sequence: Option<u64> = found.map(|(_, it)| it.sequence),
        site: Option<String> = found.and_then(|(_, it)| it.call.site.clone()),
        culprits: Vec<Culprit> = found.map(|(verdict, it)| culprits(report.job, verdict, it)).unwrap_or_default(),
        waiting: Vec<u32> = found.map(|(verdict, it)| numbers(report.job, verdict, &it.waiting)).unwrap_or_default(),
    }

    struct Culprit(rank: Option<u32>, site: Option<String>, call: Option<String>) {
        rank: Option<u32> = rank,
        site: Option<String> = site,
        /// What it is in instead.
        call: Option<String> = call,
    }

    /// One kind of collective, in the steady state of the mean member.
    struct Traffic(it: &traffic::Traffic) {
        call: String = it.function.clone(),
        ranks: usize = it.members,
        count: usize = it.count,
        bytes: Option<u64> = it.bytes,
        wait_ns: Ns = it.wait_ns,
        transfer_ns: Ns = it.transfer_ns,
        exposed_ns: Ns = it.exposed_ns,
        bus_bytes_per_second: Option<f64> = it.bus_bandwidth,
    }

    struct JobCause(job: &Job, cause: SharedCause) {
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

fn causes(why: &Why) -> Vec<String> {
    let named =
        indexmap::IndexSet::<_>::from_iter(why.burdens.iter().filter_map(|it| it.cause.clone()));
    if named.is_empty() { vec![why.kind.name().into()] } else { named.into_iter().collect() }
}

fn reason(why: &Why) -> Option<String> {
    why.burdens.first().filter(|it| it.cause.is_some())?.detail.clone()
}

fn site(why: &Why) -> Option<String> {
    why.burdens.first()?.site.clone()
}

fn numbers(job: &Job, verdict: &Verdict, ranks: &[usize]) -> Vec<u32> {
    ranks.iter().filter_map(|&rank| job.member(verdict, rank).number()).collect()
}

fn culprits(job: &Job, verdict: &Verdict, discord: &Discord) -> Vec<Culprit> {
    let seen = discord.culprits.iter().map(|it| {
        let rank = job.member(verdict, it.rank);
        let instead = it.call.as_ref().map(|call| (call.site.clone(), Some(call.function.clone())));
        let fate =
            rank.summary.ledger.as_ref().map(|it| (it.fate.site.clone(), it.fate.call.clone()));
        let (site, call) = instead.or(fate).unwrap_or_default();
        Culprit::new(rank.number(), site, call)
    });
    seen.chain(job.unseen(discord).into_iter().map(|rank| Culprit::new(Some(rank), None, None)))
        .collect()
}
