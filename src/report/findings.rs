//! The verdict and the findings.

use serde_json::{Value, json};

use super::Column::{Left, Prose, Right};
use super::{Page, Section, Table, with_share};
use crate::causes::{Cause, Diagnosis, Finding, Part, Related};
use crate::trace::{MILLISECOND, Ns, OpId, Trace};
use crate::units::{capitalised, duration};

/// Findings beyond these have only their row in the table, unless the user chooses.
pub const DEFAULT_TOLD: usize = 3;

pub struct Findings<'a> {
    pub trace: &'a Trace,
    pub span_ns: Ns,
    pub diagnosis: &'a Diagnosis,
    pub told: usize,
}

impl Section for Findings<'_> {
    fn text(&self, page: &mut Page) {
        let findings = &self.diagnosis.findings;
        if self.trace.ops.is_empty() {
            return;
        }
        page.blank();
        page.paragraph(&self.diagnosis.verdict);
        if !findings.is_empty() {
            page.blank();
            page.table(&self.table());
        }
        if let Some(limit) = &self.diagnosis.limit {
            page.blank();
            page.paragraph(limit);
        }
        if let Some(from) = self.diagnosis.steady_from {
            page.blank();
            page.paragraph(&format!("Most of this run is start-up. For the rest alone, use `cuwhy report` with --from {}ms.", from / MILLISECOND + 1));
        }
        for (index, finding) in findings.iter().enumerate().take(self.told) {
            page.blank();
            let mut lead = format!("{:>2}  ", index + 1);
            for paragraph in self.story(finding) {
                page.hanging(&std::mem::replace(&mut lead, "    ".into()), &paragraph);
            }
        }
    }

    fn json(&self) -> Value {
        let findings = Vec::from_iter(self.diagnosis.findings.iter().map(|f| self.finding_json(f)));
        json!({"verdict": self.diagnosis.verdict, "findings": findings, "limit": self.diagnosis.limit, "steady_from_ns": self.diagnosis.steady_from})
    }
}

impl Findings<'_> {
    fn table(&self) -> Table {
        let mut table = Table::new([Right("#"), Right("gain"), Left("cause"), Prose("where")]);
        for (index, finding) in self.diagnosis.findings.iter().enumerate() {
            let gain = finding
                .predicted_ns
                .map_or("none".into(), |_| with_share(finding.gain_ns, self.span_ns));
            let mut lead = [(index + 1).to_string(), gain];
            for (position, part) in finding.parts.iter().enumerate() {
                let cause = format!("{}{}", if position > 0 { "+ " } else { "" }, part.cause);
                table.row(std::mem::take(&mut lead).into_iter().chain([cause, self.place(part)]));
            }
        }
        table
    }

    /// `pipeline.cu:71 cudaStreamSynchronize × 200`.
    pub fn place(&self, part: &Part) -> String {
        let site = part.sites.first().map(|frame| self.trace.frame_site(frame));
        // Every operator launches and pauses, so the worst case's would not speak for the others.
        let is_typical = part.count == 1
            || !matches!(part.cause, Cause::HostWork | Cause::LaunchBound | Cause::Dispatch);
        let function =
            part.instance.operator.clone().filter(|_| is_typical).or(part.function.clone());
        let words = [part.precedes_call.then(|| "before".into()), site, function];
        let place = Vec::from_iter(words.into_iter().flatten()).join(" ");
        let place = if part.count > 1 { format!("{place} × {}", part.count) } else { place };
        if part.is_one_of_many { place + ", among others" } else { place }
    }

    /// The finding in paragraphs.
    pub fn story(&self, finding: &Finding) -> Vec<String> {
        let mut story = Vec::new();
        for part in &finding.parts {
            let (summary, instance) = (part.cause.summary(), &part.instance);
            let inferred = if instance.is_inferred { " (inferred from timing)" } else { "" };
            story.push(match finding.parts.len() {
                1 => format!("{}{inferred}.", capitalised(summary)),
                _ => format!("{}: {summary}{inferred}.", part.cause),
            });
            story.push(match part.is_one_of_many {
                true => format!("{} That is one place of many.", instance.text),
                false => instance.text.clone(),
            });
            let sites =
                Vec::from_iter(part.sites.iter().map(|frame| self.trace.frame_label(frame)));
            let lead = if part.precedes_call { "before " } else { "" };
            let places = [
                (!sites.is_empty()).then(|| format!("{lead}{}", sites.join("; "))),
                instance
                    .operator
                    .as_ref()
                    .map(|name| format!("{}{name}", if sites.is_empty() { lead } else { "in " })),
                instance.range.as_ref().map(|name| format!("in the range \"{name}\"")),
            ];
            let places = Vec::from_iter(places.into_iter().flatten());
            story.extend((!places.is_empty()).then(|| format!("Where: {}.", places.join(", "))));
            story.push(format!("Fix: {}", part.fix));
        }
        if let Some(predicted) = finding.predicted_ns {
            let assumes = Vec::from_iter(finding.parts.iter().map(|part| part.assumes.as_str()));
            let together = if assumes.len() > 1 {
                " with all of these fixes, as each hides the others"
            } else {
                ""
            };
            let (before, after) = (duration(self.span_ns), duration(predicted));
            story.push(format!(
                "Estimate: {before} → {after}{together}, if {}.",
                assumes.join("; and if ")
            ));
        }
        let everywhere = finding.everywhere_ns.map(duration);
        story.extend(everywhere.map(|time| format!("Fixing it at every call site: {time}.")));
        story.extend(finding.related.iter().map(|related| tell_related(finding, related)));
        story
    }

    fn finding_json(&self, finding: &Finding) -> Value {
        let trace = self.trace;
        let part = |part: &Part| {
            let instance = &part.instance;
            let sites = part.sites.iter().map(|frame| {
                let text = |id: Option<_>| id.map(|id| &trace.texts[id]);
                json!({
                    "site": trace.frame_site(frame),
                    "function": text(frame.function),
                    "file": text(frame.file),
                    "line": frame.line,
                })
            });
            json!({
                "cause": part.cause,
                "summary": part.cause.summary(),
                "call": part.function,
                "count": part.count,
                "sites": Vec::from_iter(sites),
                "operator": instance.operator,
                "range": instance.range,
                "inferred": instance.is_inferred,
                "instance": {
                    "start_ns": instance.interval.start,
                    "duration_ns": instance.interval.duration(),
                    "op": instance.op.map(OpId::number),
                    "text": instance.text,
                },
                "fix": part.fix,
                "assumes": finding.predicted_ns.map(|_| &part.assumes),
            })
        };
        let related = finding.related.iter().map(|related| {
            json!({"causes": related.causes, "predicted_ns": related.predicted_ns, "instead": related.is_alternative})
        });
        json!({
            "causes": finding.causes,
            "lost_ns": finding.lost_ns,
            "gain_ns": finding.gain_ns,
            "predicted_ns": finding.predicted_ns,
            "site": finding.site().map(|frame| trace.frame_site(frame)),
            "only_this_site": finding.is_for_one_site(),
            "everywhere_ns": finding.everywhere_ns,
            "parts": Vec::from_iter(finding.parts.iter().map(part)),
            "related": Vec::from_iter(related),
        })
    }
}

fn tell_related(finding: &Finding, related: &Related) -> String {
    let (causes, time) = (Cause::join(&related.causes), duration(related.predicted_ns));
    let is_wait = finding.parts.iter().any(|part| part.instance.is_host_wait);
    match related.is_alternative {
        true if is_wait && related.causes == [Cause::HostWork] => format!(
            "The gain comes from host work that can then run beside the GPU's. Fixing {causes} \
             instead: {time}."
        ),
        true => format!("Fixing {causes} instead: {time}."),
        false => format!("Fixing {causes} as well: {time}."),
    }
}
