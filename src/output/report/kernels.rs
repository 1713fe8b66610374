//! Where the GPU's time goes: by class of work, by line and by kernel.

use std::collections::BTreeMap;

use super::Column::{Left, Name, Prose, Right};
use super::incident::cut;
use super::usage::with_share;
use super::{Headline, Page, Quality, Section, Table, each};
use crate::analysis::Analysis;
use crate::analysis::attribution::kernel_lines::KernelAtLine;
use crate::analysis::attribution::path::largest_sums;
use crate::analysis::libraries::kernels::WorkClass;
use crate::analysis::stats::{self, Usage};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{count, percent};
use crate::trace::{Frame, Ns, Scope, Trace};

/// Libraries' names differ near their start, and share their ends.
const NAME_WIDTH: usize = 49;
/// What one line of the screen has room for.
const BRIEFLY_NAMED: usize = 4;
/// A class with less of the GPU's time is left out of that line.
const WORTH_NAMING: Ratio = Ratio::percent(5);

/// `None` if most of the work is of no known class, as a program's own kernels are.
pub fn in_brief(trace: &Trace, steady: &Scope) -> Option<String> {
    let classes = stats::time_by_class(trace, steady);
    let sum = |is_meant: fn(WorkClass) -> bool| {
        classes.iter().filter(|row| is_meant(row.0)).map(|row| row.1).fold(0, Ns::saturating_add)
    };
    let all = sum(|_| true);
    let known =
        sum(|class| !matches!(class, WorkClass::Other | WorkClass::Transfers | WorkClass::Copies));
    let named =
        classes.iter().take(BRIEFLY_NAMED).filter(|&&(_, time)| WORTH_NAMING.is_reached(time, all));
    let named = each(named, |&(class, time)| format!("{} {}", class.name(), percent(time, all)));
    Ratio::HALF.is_exceeded(known, all).then(|| format!("GPU time: {}.", named.join(", ")))
}

pub struct KernelTables<'a> {
    trace: &'a Trace,
    rows: Vec<KernelAtLine>,
    total_ns: Ns,
    steps: Option<usize>,
    headline: String,
    top: usize,
}

impl<'a> KernelTables<'a> {
    pub fn new(analysis: &Analysis<'a>, top: usize) -> Self {
        let (trace, rounds) = (analysis.trace(), analysis.rounds());
        let steps = rounds.steps.as_ref().map(|steps| steps.count());
        let scope = &analysis.scope().within(rounds.steady);
        let headline = Headline { trace, scope, usage: &Usage::new(trace, scope) }
            .sentence_of(steps.map(|steps| count(steps, "step")));
        let rows = analysis.kernel_lines();
        let total_ns = rows.iter().map(|row| row.total_ns).fold(0, Ns::saturating_add);
        Self { trace, rows, total_ns, steps, headline, top }
    }

    pub fn rows(&self) -> impl Iterator<Item = KernelRow> {
        self.rows.iter().take(self.top).map(|row| KernelRow::new(self, row))
    }

    fn per_step(&self, total: Ns) -> Ns {
        total / self.steps.unwrap_or(1).max(1) as Ns
    }

    fn by<K: Ord + Copy>(&self, key: impl Fn(&KernelAtLine) -> K) -> Vec<(K, Ns)> {
        largest_sums(self.rows.iter().map(|row| (key(row), row.total_ns)))
    }

    /// A row for each of the costliest lines, with the class that has most of its time.
    fn add_lines(
        &self,
        page: &mut Page,
        title: &str,
        line_of: impl Fn(&KernelAtLine) -> Option<Frame>,
        label: impl Fn(Option<Frame>) -> String,
    ) {
        let by_class = self.by(|row| (line_of(row), row.class));
        let chief = BTreeMap::from_iter(by_class.into_iter().rev().map(|(key, _)| key));
        let (lines, mut table) =
            (self.by(line_of), Table::new([Right(self.heading()), Left("mostly"), Prose(title)]));
        for &(line, total) in lines.iter().take(self.top) {
            table.row([&self.time(total), chief[&line].name(), &label(line)]);
        }
        page.blank();
        page.table(&table);
        page.more(self.top, lines.len());
    }

    fn heading(&self) -> &'static str {
        if self.steps.is_some() { "time a step" } else { "time" }
    }

    fn time(&self, total: Ns) -> String {
        with_share(self.per_step(total), self.per_step(self.total_ns))
    }
}

impl Section for KernelTables<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&self.headline);
        if self.total_ns == 0 {
            return;
        }
        let (trace, heading, time) = (self.trace, self.heading(), |total| self.time(total));
        let mut classes = Table::new([Right(heading), Left("class")]);
        self.by(|row| row.class)
            .iter()
            .for_each(|&(class, total)| classes.row([&time(total), class.name()]));
        page.blank();
        page.table(&classes);

        if self.rows.iter().any(|row| row.site.is_some()) {
            let label = |line: Option<Frame>| {
                line.map_or("not known".into(), |frame| trace.frame_label(&frame))
            };
            self.add_lines(page, "line", |row| row.site, label);
        } else {
            page.blank();
            page.paragraph("No launch has a stack, so the work has no lines.");
        }
        if self.rows.iter().any(|row| row.module.is_some()) {
            let label = |line: Option<Frame>| {
                line.map_or("none".into(), |frame| trace.library_label(&frame))
            };
            self.add_lines(page, "installed module", |row| row.module, label);
        }

        // Instances of one template that look the same here are one row.
        let labels = each(self.by(|row| (row.work, row.class)), |((work, class), total)| {
            (self.trace.work_label(&work), class, total)
        });
        let kernels = largest_sums(
            labels.iter().map(|(label, class, total)| ((label.as_str(), *class), *total)),
        );
        let mut table = Table::new([Right(heading), Left("class"), Name("work")]);
        for ((label, class), total) in kernels.iter().take(self.top) {
            table.row([&time(*total), class.name(), &cut(label.to_string(), NAME_WIDTH)]);
        }
        page.blank();
        page.table(&table);
        page.more(self.top, kernels.len());
    }
}

results! {
    pub struct Kernels(tables: &KernelTables, scope: &Scope) {
        step_count: Option<usize> = tables.steps,
        quality: Quality = Quality::new(tables.trace, scope),
        classes: Vec<ClassTime> =
            each(tables.by(|row| row.class), |(class, total)| ClassTime::new(class, tables.per_step(total))),
        lines: Vec<LineTime> =
            each(tables.by(|row| row.site), |(site, total)| LineTime::new(tables.trace, site, tables.per_step(total))),
        modules: Vec<ModuleTime> = Vec::from_iter(tables.by(|row| row.module).into_iter().filter_map(|(frame, total)| {
            Some(ModuleTime::new(tables.trace, &frame?, tables.per_step(total)))
        })),
        kernels: Vec<KernelRow> = Vec::new(),
    }

    struct ClassTime(class: WorkClass, time_ns: Ns) { class: &'static str = class.name(), time_ns: Ns = time_ns }

    struct ModuleTime(trace: &Trace, frame: &Frame, time_ns: Ns) {
        module: String = trace.library_label(frame),
        time_ns: Ns = time_ns,
    }

    struct LineTime(trace: &Trace, frame: Option<Frame>, time_ns: Ns) {
        site: Option<String> = frame.map(|frame| trace.frame_site(&frame)),
        function: Option<String> = frame.and_then(|frame| frame.function).map(|name| trace.texts[name].to_string()),
        time_ns: Ns = time_ns,
    }
}

row! {
    pub struct KernelRow(tables: &KernelTables, row: &KernelAtLine) {
        class: &'static str = row.class.name(),
        site: Option<String> = row.site.map(|frame| tables.trace.frame_site(&frame)),
        module: Option<String> = row.module.map(|frame| tables.trace.library_label(&frame)),
        time_ns: Ns = tables.per_step(row.total_ns),
        total_ns: Ns = row.total_ns,
        count: u64 = row.count,
        name: String = tables.trace.work_name(&row.work).into(),
    }
}
