//! The full report on one trace: which sections it has, and in which order.

use std::io::{self, Write};

use super::accounts::{CauseIdle, IdleByCause, KindTime, ModelFit, NotChecked, PathByKind};
use super::crash::Crash;
use super::finding::{Finding, PlanStage, Units};
use super::findings::{DEFAULT_TOLD, Findings};
use super::gaps::{GapList, GapRow};
use super::hang::Failures;
use super::hang::results::{Fault, Hang};
use super::hang::silence::Idleness;
use super::headroom::Headroom;
use super::steps::{Requests, StepSpread, Steps};
use super::timeline::Timeline;
use super::usage::{Span, UsageResult};
use super::waits::{ReadbackTable, SerializationTable, Waits};
use super::work::{TopWork, WorkTables};
use super::{DataQuality, Headline, Page, Quality, Section, UsageTables, each, verdict};
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::ranks::summary::Provenance;
use crate::analysis::ranks::{REPORT_FORMAT, VERSION};
use crate::analysis::stats::{self, HostIndex, Usage};
use crate::analysis::{Analysis, ledger};
use crate::formats::Capture;
use crate::plumbing::progress::Progress;
use crate::plumbing::units;
use crate::trace::{self, Ns, Scope, Trace};

/// Rows of each table, unless the user chooses.
pub const DEFAULT_TOP: usize = 5;
const DEFAULT_STREAMS: usize = 12;

pub struct FullReport<'a> {
    head: Headline<'a>,
    top: Option<usize>,
    trouble: Failures<'a>,
    diagnosis: Diagnosis,
    waits: (ReadbackTable<'a>, SerializationTable<'a>),
    idle: IdleByCause,
    work: WorkTables<'a>,
    gaps: GapList<'a>,
    analysis: &'a Analysis<'a>,
}

pub fn write(
    out: &mut dyn Write,
    page: Page,
    trace: &Trace,
    scope: &Scope,
    top: Option<usize>,
) -> io::Result<()> {
    with_analysis(trace, scope, top, |report| super::write_text(out, page, &[report]))
}

pub fn with_analysis<T>(
    trace: &Trace,
    scope: &Scope,
    top: Option<usize>,
    consume: impl FnOnce(&FullReport) -> T,
) -> T {
    let (streams, rows) = (top.unwrap_or(DEFAULT_STREAMS), top.unwrap_or(DEFAULT_TOP));
    let bar = Progress::new("Analysing", None);
    let measure = || {
        let work = WorkTables::new(trace, stats::work_totals(trace, scope), rows);
        (Usage::new(trace, scope), work)
    };
    let (analysis, (usage, work)) = rayon::join(|| Analysis::new(trace, scope), measure);
    let (idle, host) = rayon::join(|| analysis.idle_by_cause(), || HostIndex::new(trace));
    let waits = (ReadbackTable::new(&analysis, streams), SerializationTable::new(&analysis, rows));
    let (diagnosis, gaps) =
        rayon::join(|| analysis.diagnosis(), || GapList::new(&analysis, &host, false, rows));
    drop(bar);
    let (head, trouble, idle) =
        (Headline { trace, scope, usage: &usage }, Failures::new(trace), IdleByCause(idle));
    consume(&FullReport {
        head,
        top,
        trouble,
        diagnosis,
        waits,
        idle,
        work,
        gaps,
        analysis: &analysis,
    })
}

impl Section for FullReport<'_> {
    fn text(&self, page: &mut Page) {
        let Self { head: Headline { trace, scope, usage }, diagnosis, .. } = self;
        let (span_ns, top) = (scope.span_ns(), self.top.unwrap_or(DEFAULT_STREAMS));
        let quality = DataQuality::new(trace, scope);
        self.head.text(page);
        self.trouble.text(page);
        if self.trouble.verdict(scope).is_some() {
            return quality.text(page);
        }
        let sections: [&dyn Section; 12] = [
            &Findings { trace, span_ns, diagnosis, told: self.top.unwrap_or(DEFAULT_TOLD) },
            &quality,
            &StepSpread { trace, diagnosis },
            &Timeline { trace, scope, usage, top, title: "Timeline" },
            &UsageTables { trace, usage, span_ns, top },
            &self.waits.0,
            &self.waits.1,
            &PathByKind(diagnosis),
            &self.idle,
            &self.work,
            &self.gaps,
            &ModelFit { diagnosis, span_ns },
        ];
        sections.iter().for_each(|section| section.text(page));
        if let time @ 1.. = scope.startup_ns(trace) {
            page.blank();
            let time = units::duration(time);
            page.paragraph(&format!(
                "Not in the span: {time} from the first CUDA call to the first submission."
            ));
        }
    }
}

results! {
    /// Where a run loses time. It serializes to what `cuwhy report --json` prints, which has more
    /// fields than these.
    pub struct Report(full: &FullReport, capture: &Capture)
    with FullReport { head: Headline { trace, scope, usage }, trouble, diagnosis, .. } = full;
    {
        format: &'static str = REPORT_FORMAT,
        version: u32 = VERSION,
        origin: Origin = Origin::new(&trace.origin),
        #[serde(flatten)]
        span: Span = Span::new(scope),
        /// Present if the run hung. The other fields are then about the time before that.
        pub hang: Option<Hang> = trouble.hang.as_ref().map(|hang| Hang::new(trouble, hang)),
        /// Present if a CUDA error ended it. Likewise.
        pub crash: Option<Crash> = trouble.crash.clone(),
        silence: Option<Idleness> = trace.silence().map(Idleness::new),
        faults: Vec<Fault> = each(&trouble.faults, |fault| Fault::new(trace, fault)),
        /// The opening sentence: of the crash or the hang, if there is one.
        pub verdict: String = trouble.verdict(scope).unwrap_or_else(|| verdict::sentence(trace, diagnosis)),
        /// Best first: by their gain in each step or at p99, where there are steps or requests.
        pub findings: Vec<Finding> =
            each(&diagnosis.findings, |it| Finding::new(trace, it, &Units { diagnosis, span_ns: scope.span_ns() })),
        /// What faster kernels would gain, the best first.
        pub headroom: Vec<Headroom> = each(&diagnosis.hints, |hint| Headroom::new(trace, hint)),
        plan: Vec<PlanStage> = each(&diagnosis.plan, |stage| PlanStage::new(trace, diagnosis, stage)),
        limit: Option<String> = verdict::limit(diagnosis),
        steady_from_ns: Option<Ns> = diagnosis.steady_from,
        steady_ns: Ns = scope.clip(full.analysis.rounds().steady),
        graph_breaks: Vec<String> = each(&diagnosis.graph_breaks, |frame| trace.frame_site(frame)),
        start_up: Vec<KindTime> = each(&diagnosis.start_up, |&(it, ns)| KindTime::new(it.names().0, ns)),
        /// Always null: every record is analysed.
        excerpt: () = (),
        /// What the trace lacks.
        pub quality: Quality = Quality::new(trace, scope),
        /// Absent where nothing repeats.
        pub steps: Option<Steps> = diagnosis.steps.as_ref().map(|steps| Steps::new(trace, steps)),
        /// Absent unless the program waits for work to arrive.
        pub requests: Option<Requests> = diagnosis.requests.as_ref().map(|it| Requests::new(trace, it)),
        #[serde(flatten)]
        usage: UsageResult = UsageResult::new(trace, usage),
        #[serde(flatten)]
        waits: Waits = Waits::new((&full.waits.0, &full.waits.1)),
        critical_path: Vec<KindTime> =
            each(diagnosis.path.activities(), |(it, ns)| KindTime::new(it.names().0, ns)),
        idle_by_cause: Vec<CauseIdle> = each(&full.idle.0, CauseIdle::new),
        #[serde(flatten)]
        work: TopWork = TopWork::new(&full.work),
        largest_gaps: Vec<GapRow> = full.gaps.rows().collect(),
        replay_ns: Ns = diagnosis.replay_ns,
        unmodelled_ns: Ns = diagnosis.unmodelled_ns,
        not_checked: Vec<NotChecked> = each(&diagnosis.not_checked, NotChecked::new),
        startup_ns: Ns = scope.startup_ns(trace),
        trace: Option<String> = super::ranks::trace_name(capture),
        capture: Provenance = Provenance::of(capture),
        /// Where the trace holds several ranks: what `report` says of several traces.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) job: Option<super::ranks::Ranks> = None,
        /// The rank's collectives, for `cuwhy report` to merge with those of others. It is opaque.
        #[serde(skip_serializing_if = "Option::is_none")]
        ledger: Option<String> =
            ledger::build(full.analysis, Provenance::of(capture).zero_ns, trouble.fatal).map(ledger::encode),
    }

    struct Origin(origin: &trace::Origin) {
        recorder: &'static str = origin.recorder.name(),
        recorder_version: Option<String> = origin.recorder_version.clone(),
        os: Option<String> = origin.os.clone(),
        driver_version: Option<String> = origin.driver_version.clone(),
        cuda_version: Option<String> = origin.cuda_version.clone(),
        rank: Option<u32> = origin.rank,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::sketch::Sketch;
    use crate::trace::{Interval, Scope};

    #[test]
    fn missing_records_show_as_unknown_and_not_as_idle() {
        let mut sketch = Sketch::new();
        sketch.kernel("a", 13, 1_000..1_005, 1_000..3_000);
        sketch.kernel("b", 13, 8_990..8_995, 9_000..11_000);
        sketch.builder.trace.blind.push(Interval::new(3_000, 9_000));
        let (trace, mut text) = (sketch.finish(), Vec::new());
        write(&mut text, Page::default(), &trace, &Scope::whole(&trace), None).unwrap();
        let text = String::from_utf8(text).unwrap();
        for expected in ["busy 100% where known", "missing for 6.00 µs", "????", "0 ns (0%)"] {
            assert!(text.contains(expected), "{expected}\n{text}");
        }
        assert!(!text.contains("Longest gaps"), "{text}");
    }
}
