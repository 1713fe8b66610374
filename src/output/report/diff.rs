//! Two runs side by side.

use super::Column::{Left, Name, Prose, Right};
use super::difference::sentence;
use super::{DataQuality, Page, Section, Table, each};
use crate::analysis::cause::Cause;
use crate::plumbing::units::{self, duration, signed_duration};
use crate::tools::diff::{Diff, DiffReason, DiffSide, Unit, WorkPair};
use crate::trace::{Ns, Severity};

const SIDES: [&str; 2] = ["A", "B"];

pub struct DiffReport<'a> {
    pub diff: &'a Diff<'a>,
    pub names: [String; 2],
    pub top: usize,
}

type Figure = (&'static str, fn(&DiffSide) -> Ns);

/// All but the span are means over the GPUs.
const FIGURES: [Figure; 5] = [
    ("span", |run| run.scope.span_ns()),
    ("busy", |run| run.busy_ns()),
    ("idle", |run| run.per_gpu(|gpu| gpu.idle_ns)),
    ("overlap", |run| run.per_gpu(|gpu| gpu.concurrency.overlap_ns())),
    ("copies hidden", |run| run.per_gpu(|gpu| gpu.concurrency.copy_hidden_ns)),
];

impl DiffReport<'_> {
    fn figures(&self) -> Table {
        let mut table = Table::new([Left(""), Right("A"), Right("B"), Right("change"), Left("")]);
        for (label, figure) in FIGURES {
            let [a, b] = self.diff.both(figure);
            if a != 0 || b != 0 {
                let note = noise_note(b - a, (b - a).abs() <= self.diff.noise_ns);
                table.row([label, &duration(a), &duration(b), &change(b - a), note]);
            }
        }
        let [a, b] = self.diff.runs.map(|run| format!("{:.2}", run.mean_concurrency()));
        table.row(["mean at once", &a, &b]);
        table
    }

    fn causes(&self, page: &mut Page) {
        let causes = &self.diff.causes;
        let changed = Vec::from_iter(causes.iter().filter(|cause| !cause.is_noise));
        if changed.is_empty() {
            page.blank();
            return page.paragraph("No cause changed by more than noise.");
        }
        let mut table = Table::new([Left("cause"), Right("A"), Right("B"), Right("change")]);
        for cause in changed.iter().take(self.top) {
            let [a, b] = cause.times.map(|time| duration(time.cost_ns()));
            table.row([cause.cause.name().into(), a, b, change(cause.ns())]);
        }
        page.heading("What each cause costs (costs overlap, so they do not add)");
        page.table(&table);
        page.more(self.top, changed.len());
        if causes.len() > changed.len() {
            let others = units::count(causes.len() - changed.len(), "other cause");
            page.paragraph(&format!("{others} stayed within noise."));
        }
    }

    fn classes(&self, page: &mut Page) {
        let mut table = Table::new([Left("class"), Right("A"), Right("B"), Right("change")]);
        for (class, [a, b]) in self.diff.classes() {
            if (b - a).abs() > self.diff.noise_ns {
                table.row([class.name(), &duration(a), &duration(b), &change(b - a)]);
            }
        }
        if !table.is_empty() {
            page.heading("Classes of GPU work that changed");
            page.table(&table);
        }
    }

    fn work(&self, page: &mut Page) {
        let changed = Vec::from_iter(self.diff.work.iter().filter(|pair| self.diff.matters(pair)));
        if changed.is_empty() {
            page.blank();
            return page.paragraph("No kernel or copy changed by more than noise.");
        }
        let figures = ["in all", "mean A", "mean B", "count"].map(Right);
        let mut table = Table::new(figures.into_iter().chain([Name("work"), Left("")]));
        for pair in changed.iter().take(self.top) {
            let [a, b] = pair.samples();
            let mean = |side: usize| match pair.sides[side] {
                Some(_) => duration(pair.samples()[side].mean() as Ns),
                None => "-".into(),
            };
            let count = match a.count == b.count {
                true => a.count.to_string(),
                false => format!("{} → {}", a.count, b.count),
            };
            let total = signed_duration(self.diff.work_change(pair) as Ns);
            table.row([&total, &mean(0), &mean(1), &count, &pair.either().label, remark(pair)]);
        }
        page.heading("Kernels and copies that changed");
        page.table(&table);
        page.more(self.top, changed.len());
    }

    fn machines(&self, page: &mut Page) {
        let machines = &self.diff.machines;
        if machines.differences.is_empty() {
            page.blank();
            page.paragraph("The machines and settings are the same, as far as recorded.");
        } else {
            let mut table = Table::new([Left(""), Prose("A"), Prose("B")]);
            for difference in &machines.differences {
                table.row([&difference.what, &difference.values[0], &difference.values[1]]);
            }
            page.heading("Machines and settings");
            page.table(&table);
        }
        if !machines.not_compared.is_empty() {
            page.paragraph(&format!("Could not compare: {}.", machines.not_compared.join(", ")));
        }
    }

    /// What could be all that a difference is.
    fn warnings(&self) -> Vec<String> {
        let of_side = |(run, side): (&DiffSide, &'static str)| {
            let notes = DataQuality::new(run.trace, run.scope).notes().into_iter();
            let losses = notes.filter(|(severity, _)| *severity == Severity::Loss);
            Vec::from_iter(losses.map(|(_, note)| format!("{side} is incomplete. {note}")))
        };
        let unrelated = "The runs have no kernel in common: are they the same program?";
        let unrelated = self.diff.shares_no_kernel().then(|| unrelated.into());
        self.diff.runs.into_iter().zip(SIDES).flat_map(of_side).chain(unrelated).collect()
    }
}

impl Section for DiffReport<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&sentence(self.diff, SIDES));
        self.warnings().iter().for_each(|warning| page.paragraph(warning));
        page.blank();
        for (side, name) in SIDES.iter().zip(&self.names) {
            page.hanging(&format!("{side}  "), name);
        }
        if let Some((unit, [a, b])) = self.diff.unit {
            page.paragraph(&format!(
                "Times are per {}: A ran {a:.0} and B ran {b:.0}.",
                unit.name()
            ));
        }
        if let Some([a, b]) =
            self.diff.basis.start_up_ns.filter(|it| *it != [0; 2]).map(|it| it.map(duration))
        {
            page.paragraph(&format!(
                "Start-up is left out: {a} of A's span and {b} of B's. --whole compares all of both runs."
            ));
        }
        page.blank();
        page.table(&self.figures());
        self.causes(page);
        self.classes(page);
        self.work(page);
        self.machines(page);
    }
}

fn change(ns: Ns) -> String {
    if ns == 0 { "none".into() } else { signed_duration(ns) }
}

fn noise_note(change: Ns, is_noise: bool) -> &'static str {
    if is_noise && change != 0 { "within noise" } else { "" }
}

fn remark(pair: &WorkPair) -> &'static str {
    match &pair.sides {
        [Some(_), None] => "only in A",
        [None, Some(_)] => "only in B",
        _ if pair.memory_differs() => "other memory",
        _ if pair.shape_differs => "other shape",
        _ => "",
    }
}

results! {
    pub struct RunDiff(report: &DiffReport)
    with diff = report.diff;
    {
        verdict: String = sentence(diff, SIDES),
        change: &'static str = diff.slower().map_or("none", |side| ["faster", "slower"][side]),
        comparable: bool = diff.doubt().is_none(),
        unit: Option<&'static str> = diff.unit.map(|it| it.0.name()),
        causes: Vec<Cause> = diff.blamed().collect(),
        reasons: Vec<ReasonTime> = each(&diff.reasons, ReasonTime::new),
        noise_ns: Ns = diff.noise_ns,
        a: Side = Side::new(diff, 0, &report.names[0]),
        b: Side = Side::new(diff, 1, &report.names[1]),
        cause_changes: Vec<CauseChange> = each(&diff.causes, CauseChange::new),
        classes: Vec<ClassChange> = each(diff.classes(), |(class, times)| ClassChange::new(class.name(), times)),
        work: Vec<WorkChange> = each(&diff.work, |pair| WorkChange::new(diff, pair)),
        machine: Vec<MachineChange> =
            each(&diff.machines.differences, |it| MachineChange::new(&it.what, it.values.clone())),
        not_compared: Vec<&'static str> = diff.machines.not_compared.clone(),
        warnings: Vec<String> = report.warnings(),
    }

    struct ClassChange(class: &'static str, times: [Ns; 2]) {
        class: &'static str = class,
        a_ns: Ns = times[0],
        b_ns: Ns = times[1],
        change_ns: Ns = times[1] - times[0],
    }

    struct ReasonTime(row: &(DiffReason, Ns)) { reason: &'static str = row.0.name(), time_ns: Ns = row.1 }

    struct Side(diff: &Diff, side: usize, path: &str)
    with [span, busy, idle, overlap, hidden] = FIGURES.map(|(_, figure)| diff.both(figure)[side]);
    {
        path: String = path.into(),
        iterations: Option<u64> = diff.unit.map(|(_, counts)| counts[side].round() as u64),
        steps: Option<u64> = diff.unit.filter(|it| it.0 == Unit::Step).map(|(_, counts)| counts[side].round() as u64),
        start_up_ns: Option<Ns> = diff.basis.start_up_ns.map(|it| it[side]),
        mean_concurrency: f64 = diff.runs[side].mean_concurrency(),
        span_ns: Ns = span,
        busy_ns: Ns = busy,
        idle_ns: Ns = idle,
        overlap_ns: Ns = overlap,
        copy_hidden_ns: Ns = hidden,
    }

    struct CauseChange(change: &crate::tools::diff::CauseChange) {
        cause: Cause = change.cause,
        a: CauseCost = CauseCost::new(change.times[0].lost_ns, change.times[0].gain_ns),
        b: CauseCost = CauseCost::new(change.times[1].lost_ns, change.times[1].gain_ns),
        change_ns: Ns = change.ns(),
        within_noise: bool = change.is_noise,
    }

    #[cfg_attr(test, schemars(rename = "Cost"))]
    struct CauseCost(lost: Ns, gain: Option<Ns>) { lost_ns: Ns = lost, gain_ns: Option<Ns> = gain }

    struct WorkChange(diff: &Diff, pair: &WorkPair)
    with [before, after] = pair.samples().map(|it| Runs::new(it.count, it.mean()));
    {
        kind: &'static str = pair.either().kind,
        name: String = pair.either().label.clone(),
        a: Runs = before,
        b: Runs = after,
        change_ns: Ns = diff.work_change(pair) as Ns,
        same_shape: bool = pair.is_matched() && !pair.shape_differs,
        within_noise: bool = !diff.matters(pair),
    }

    struct Runs(count: u64, mean: f64) { count: u64 = count, mean_ns: Ns = mean as Ns }

    struct MachineChange(what: &str, [a, b]: [String; 2]) {
        what: String = what.into(),
        a: String = a,
        b: String = b,
    }
}
