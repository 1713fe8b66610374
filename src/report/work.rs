//! The kernels and copies that take most time.

use serde_json::{Value, json};

use super::Column::{Name, Right};
use super::usage::{unless_zero, with_share};
use super::{Page, Section, Table, joined};
use crate::stats::{self, WorkTotal};
use crate::trace::{Ns, Scope, Trace, Work};
use crate::units::{self, duration};

pub struct WorkTables<'a> {
    trace: &'a Trace,
    /// With graphs.
    kernels: Vec<WorkTotal>,
    /// With memsets.
    copies: Vec<WorkTotal>,
    top: usize,
}

impl<'a> WorkTables<'a> {
    pub fn new(trace: &'a Trace, scope: &Scope, top: usize) -> Self {
        let (kernels, copies) = stats::work_totals(trace, scope)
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

    fn json(&self) -> Value {
        let row = |total: &WorkTotal| {
            let common = json!({
                "kind": total.work.kind_name(),
                "name": self.trace.work_name(&total.work),
                "count": total.count,
                "total_ns": total.total_ns,
                "max_ns": total.max_ns,
            });
            let moves_bytes = matches!(total.work, Work::Copy(_) | Work::Memset { .. });
            joined([common].into_iter().chain(moves_bytes.then(|| json!({"bytes": total.bytes}))))
        };
        let rows = |totals: &[WorkTotal]| Value::from_iter(totals.iter().take(self.top).map(row));
        json!({"top_kernels": rows(&self.kernels), "top_copies": rows(&self.copies)})
    }
}
