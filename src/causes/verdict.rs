//! The report's first sentence.

use super::path::largest_first;
use super::{Activity, Analysis, Cause, CriticalPath, Finding};
use crate::units::{duration, percent};

pub fn verdict(analysis: &Analysis, findings: &[Finding], path: &CriticalPath) -> String {
    let (trace, span) = (analysis.trace(), analysis.scope().span_ns());
    let best = findings.first().filter(|finding| finding.predicted_ns.is_some());
    let predicted = |best: &Finding| best.everywhere_ns.unwrap_or(span - best.gain_ns);
    if let Some(best) = best.filter(|best| span - predicted(best) >= span / 20) {
        let sites = findings.iter().filter(|other| other.causes == best.causes).count();
        let summaries = Vec::from_iter(best.causes.iter().map(|cause| cause.summary()));
        return format!(
            "This could take about {} instead of {}: {}{}.",
            duration(predicted(best)),
            duration(span),
            match summaries.len() {
                ..=2 => summaries.join(", and "),
                count => format!("{count} causes hide each other ({})", Cause::join(&best.causes)),
            },
            if sites > 1 { format!(", at {sites} call sites") } else { String::new() }
        );
    }
    let unexplained = path.lost(Cause::Unexplained);
    if unexplained >= span / 10 {
        return format!(
            "No fix found, but {} of the time is unexplained.",
            percent(unexplained, span)
        );
    }
    let idle = || analysis.idle_by_cause().iter().map(|(_, idle)| idle).sum::<i64>();
    let Some(&(activity, time)) = path.activities().first() else {
        return "Nothing worth fixing.".into();
    };
    let mut bound =
        format!("{} take {} of the critical path", activity.names().1, percent(time, span));
    if matches!(activity, Activity::HostCode | Activity::Latency) {
        bound = bound.replacen(" take ", " takes ", 1);
    }
    // Threads that wait for each other put host code on the path of a GPU that never rests.
    let is_busy = 4 * time < 3 * span && idle() < span / 10;
    if is_busy {
        bound = "the GPU is busy for over 90% of the time".into();
    } else if activity == Activity::Kernels {
        let mut by_label = std::collections::BTreeMap::<String, i64>::new();
        for (work, time) in largest_first(path.by_work.iter().map(|(&work, &time)| (work, time)))
            .into_iter()
            .take(256)
        {
            *by_label.entry(trace.work_label(&trace.works[work])).or_default() += time;
        }
        if let Some((label, _)) = by_label.into_iter().max_by_key(|(_, time)| *time) {
            bound += &format!(", {label} most of all");
        }
    }
    if path.lost(Cause::GpuFull) >= span / 2 {
        bound += ", and they fill the GPU";
    }
    if let Some(best) = best {
        bound += &format!("; the first finding gains {}", percent(best.gain_ns, span));
    }
    match activity {
        Activity::HostCode | Activity::Calls if 4 * time >= 3 * span => {
            format!("No single fix gains much, although {bound}.")
        }
        _ => format!("Nothing worth fixing: {bound}."),
    }
}

/// Streams that only take turns on a copy engine look like a fault, and no finding speaks of it.
pub fn limit(analysis: &Analysis, findings: &[Finding], path: &CriticalPath) -> Option<String> {
    let (span, lost) = (analysis.scope().span_ns(), path.lost(Cause::CopyEngine));
    let mut named = findings.iter().flat_map(|finding| &finding.causes);
    if lost < span / 3 || named.any(|cause| matches!(cause, Cause::CopyEngine | Cause::OneStream)) {
        return None;
    }
    let has_one = analysis.trace().devices.iter().all(|device| device.copy_engines == Some(1));
    let engine = match has_one {
        true => "the GPU's only copy engine, which serves both directions",
        false => "the copy engine of their direction",
    };
    Some(format!(
        "For {} of the critical path, copies wait their turn on {engine}. More streams cannot \
         change that; copying less can.",
        percent(lost, span)
    ))
}
