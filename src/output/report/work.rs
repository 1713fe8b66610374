//! The kernels and copies that take most time.

use super::Column::{Name, Right};
use super::usage::{unless_zero, with_share};
use super::{Page, Section, Table, each};
use crate::analysis::stats::WorkTotal;
use crate::plumbing::units::{self, duration};
use crate::trace::{Ns, Trace, Work};

pub struct WorkTables<'a> {
    trace: &'a Trace,
    /// With graphs.
    kernels: Vec<WorkTotal>,
    /// With memsets.
    copies: Vec<WorkTotal>,
    top: usize,
}

impl<'a> WorkTables<'a> {
    pub fn new(trace: &'a Trace, totals: Vec<WorkTotal>, top: usize) -> Self {
        let (kernels, copies) = totals
            .into_iter()
            .partition(|total| matches!(total.work, Work::Kernel(_) | Work::Graph { .. }));
        Self { trace, kernels, copies, top }
    }
}

impl Section for WorkTables<'_> {
    fn text(&self, page: &mut Page) {
        let all = self.kernels.iter().chain(&self.copies);
        let all_ns = all.map(|total| total.total_ns).fold(0, Ns::saturating_add);
        if all_ns == 0 {
            return;
        }
        page.heading("Work that takes most time");
        for (totals, what) in [(&self.kernels, "kernel"), (&self.copies, "copy")] {
            let figures = ["time", "count", "mean", "size", "rate"].map(Right);
            let mut table = Table::new(figures.into_iter().chain([Name(what)]));
            for total in totals.iter().take(self.top) {
                table.row([
                    with_share(total.total_ns, all_ns),
                    total.count.to_string(),
                    duration(total.mean_ns()),
                    unless_zero(total.bytes, units::bytes),
                    total.rate().map(units::rate).unwrap_or_default(),
                    self.trace.work_label(&total.work),
                ]);
            }
            if !table.is_empty() {
                page.table(&table);
                page.more(self.top, totals.len());
                page.blank();
            }
        }
    }
}

results! {
    pub struct TopWork(tables: &WorkTables)
    with rows = |all: &[WorkTotal]| each(all.iter().take(tables.top), |it| Total::new(tables.trace, it));
    {
        top_kernels: Vec<Total> = rows(&tables.kernels),
        top_copies: Vec<Total> = rows(&tables.copies),
    }

    struct Total(trace: &Trace, total: &WorkTotal) {
        kind: &'static str = total.work.kind_name(),
        name: String = trace.work_name(&total.work).into(),
        count: u64 = total.count,
        total_ns: Ns = total.total_ns,
        max_ns: Ns = total.max_ns,
        #[serde(skip_serializing_if = "Option::is_none")]
        bytes: Option<u64> =
            matches!(total.work, Work::Copy(_) | Work::Memset { .. }).then_some(total.bytes),
    }
}
