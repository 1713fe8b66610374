//! The switches that a recording points to.

use crate::analysis::Analysis;
use crate::analysis::causes::launch_bound;
use crate::analysis::findings::candidates::WORTH_FIXING;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::finding::Finding;
use crate::analysis::findings::plan::{self, Change, Stage};
use crate::analysis::libraries::switch::Switches;
use crate::analysis::prediction::gain::Gain;

/// Those of the plan in its order, and then those of the other findings and hints. A switch costs
/// several runs, so each must promise a gain that is worth them.
pub fn pointed_to(analysis: &Analysis, diagnosis: &Diagnosis) -> Vec<Switches> {
    let mut all = Vec::new();
    let mut earlier_gain = 0;
    for stage in &diagnosis.plan {
        let Gain { shown_ns, of_ns, .. } = stage.gain;
        let own_gain =
            Gain { shown_ns: shown_ns - earlier_gain, of_ns: of_ns - earlier_gain, ..stage.gain };
        if own_gain.is_at_least(WORTH_FIXING) {
            all.extend(of_stage(analysis, diagnosis, stage));
        }
        earlier_gain = shown_ns;
    }
    all.extend(diagnosis.findings.iter().filter(|it| is_worth_runs(it)).flat_map(of_finding));
    all.extend(diagnosis.hints.iter().map(|hint| hint.switches));
    let is_first = |&(at, switches): &(usize, &Switches)| {
        !switches.is_empty() && !all[..at].contains(switches)
    };
    all.iter().enumerate().filter(is_first).map(|(_, switches)| *switches).collect()
}

pub fn is_worth_runs(finding: &Finding) -> bool {
    !finding.gain.is_once && finding.gain.is_at_least(WORTH_FIXING)
}

fn of_finding(finding: &Finding) -> Vec<Switches> {
    finding.parts.iter().map(|part| part.switches).collect()
}

fn of_stage(analysis: &Analysis, diagnosis: &Diagnosis, stage: &Stage) -> Vec<Switches> {
    match (diagnosis.finding_of(stage), &stage.change) {
        (Some(at), _) => of_finding(&diagnosis.findings[at]),
        // It gains only after the stages before it, and so has no finding.
        (None, Change::Fix(causes, target)) if plan::is_graph(causes, *target) => {
            let (trace, habits) = (analysis.trace(), analysis.pieces().whole.habits());
            vec![trace.switches(launch_bound::situation(trace, habits))]
        }
        _ => diagnosis.hint_of(stage).map(|(_, hint)| hint.switches).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::libraries::switch::Switch::{self, *};
    use crate::trace::Filter;

    #[test]
    fn real_recordings_point_to_the_switches_that_cure_them() {
        let cases: [(&str, &[Switch]); 7] = [
            ("apps/one_worker.bad", &[Workers, Tf32]),
            ("apps/garbage.bad", &[GcFreeze]),
            ("field/accumulate", &[Workers, CompileGraphs, Compile]),
            ("pairs/cuwhy/empty_cache.bad", &[NoEmptyCache, Tf32]),
            ("pairs/cuwhy/inference.fixed", &[ChannelsLast]),
            ("apps/healthy_startup.bad", &[]),
            // Its loader is no DataLoader.
            ("apps/own_loader.bad", &[]),
        ];
        for (name, wanted) in cases {
            let path = format!("{}/fixtures/{name}.sqlite.gz", env!("CARGO_MANIFEST_DIR"));
            let trace = crate::formats::open(path.as_ref()).unwrap().trace;
            let scope = crate::analysis::rounds::scope(&trace, &Filter::default()).unwrap();
            let analysis = Analysis::new(&trace, &scope);
            assert_eq!(pointed_to(&analysis, &analysis.diagnosis()).concat(), wanted, "{name}");
        }
    }
}
