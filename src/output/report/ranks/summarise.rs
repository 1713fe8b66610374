//! Makes a rank's summary from its trace. It is here because a summary carries the report's words.

use anyhow::Result;

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::findings::finding::Finding;
use crate::analysis::findings::part::Part;
use crate::analysis::ledger::{self, Ledger};
use crate::analysis::ranks::summary::{
    Completeness, GpuTimes, HangOrCrash, Provenance, RankFinding, RankFix, RankOrigin, Summary,
};
use crate::analysis::stats::{DeviceUsage, Usage};
use crate::formats::Capture;
use crate::output::report::hang::Failures;
use crate::output::report::{Quality, each};
use crate::plumbing::progress::Progress;
use crate::trace::{Scope, Trace};

/// The same as `Summary::read` gives for the output of `report --json`.
pub fn summarise(capture: &Capture, scope: &Scope) -> Result<Summary> {
    let (_bar, trace) = (Progress::new("Analysing", None), &capture.trace);
    let (analysis, usage) =
        rayon::join(|| Analysis::new(trace, scope), || Usage::new(trace, scope));
    let Failures { hang, crash, fatal, .. } = Failures::new(trace);
    let provenance = Provenance::of(capture);
    let (diagnosis, ledger) = rayon::join(
        || analysis.diagnosis(),
        || ledger::build(&analysis, provenance.zero_ns, fatal),
    );
    let counters = trace.quality.entries().map(|(counter, count)| (counter.name().into(), count));
    Ok(Summary {
        trace: trace_name(capture),
        origin: RankOrigin { rank: trace.origin.rank },
        capture: provenance,
        range: scope.filter.range.clone(),
        start_ns: Some(scope.span.hull().start),
        span_ns: scope.span_ns(),
        devices: each(&usage.devices, gpu_times),
        findings: each(&diagnosis.findings, |found| finding(trace, found)),
        hang: hang.map(|hang| HangOrCrash {
            causes: names(&hang.causes),
            summary: hang.headline,
            stalled_ns: hang.stalled_for,
        }),
        crash: crash.map(|crash| HangOrCrash { summary: crash.summary, ..HangOrCrash::default() }),
        quality: Completeness {
            complete: Quality::new(trace, scope).complete,
            counters: counters.collect(),
        },
        ledger: ledger.map(Ledger::validated).transpose()?,
    })
}

/// Without its folders, which would mean nothing on another machine.
pub fn trace_name(capture: &Capture) -> Option<String> {
    capture.name.file_name().map(|name| name.to_string_lossy().into())
}

fn gpu_times(gpu: &DeviceUsage) -> GpuTimes {
    let collective_only_ns = gpu.concurrency.collective_only_ns;
    GpuTimes { busy_ns: gpu.busy_ns, idle_ns: gpu.idle_ns, collective_only_ns }
}

fn finding(trace: &Trace, finding: &Finding) -> RankFinding {
    let fix = |part: &Part| RankFix {
        cause: part.cause.name().into(),
        reason: part.reason.map(|reason| reason.name().into()),
        fix: part.fix.clone(),
    };
    RankFinding {
        causes: names(&finding.causes),
        gain_ns: finding.gain.span_ns,
        site: finding.site().map(|frame| trace.frame_site(frame)),
        parts: each(&finding.parts, fix),
    }
}

fn names(causes: &[Cause]) -> Vec<String> {
    each(causes, Cause::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_the_same_from_a_trace_as_from_its_report() {
        for name in ["ranks/straggler/1", "ranks/skip/0", "field/probe_then_bad_index"] {
            let path = format!("{}/fixtures/{name}.sqlite.gz", env!("CARGO_MANIFEST_DIR"));
            let trace = crate::Trace::open(path).unwrap();
            let scope = trace.scope(&crate::Filter::default()).unwrap();
            let read: Summary =
                serde_json::from_value(serde_json::to_value(scope.report()).unwrap()).unwrap();
            let built = summarise(&trace.0, &scope.chosen).unwrap();
            assert_eq!(format!("{built:?}"), format!("{read:?}"), "{name}");
        }
    }
}
