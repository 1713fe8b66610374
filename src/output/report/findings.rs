//! The verdict and the findings.

use super::Column::{Left, Prose, Right};
use super::accounts::NOTABLE;
use super::steps::StartUp;
use super::story::Story;
use super::{Page, Section, Table, headroom, incident, verdict, with_share};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::workers::{WorkerPlace, Workers};
use crate::analysis::findings::candidates::WORTH_FIXING;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::finding::{Finding, Related};
use crate::analysis::findings::hints::Hint;
use crate::analysis::findings::part::Part;
use crate::analysis::findings::plan::Change;
use crate::analysis::findings::verdict::Verdict;
use crate::analysis::prediction::gain::Gain;
use crate::formats::sources;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, capitalised, duration, percent};
use crate::trace::{Ns, Trace};

/// A smaller gain gets no row in a brief report.
const LEAST_LISTED: Ratio = Ratio::percent(1);
/// A function with this share of a line's time is named without its share.
const NEARLY_ALL: f64 = 0.95;
/// A kernel's name is cut to fit on one line of a story.
const NAME_WIDTH: usize = 66;
/// The rows of the table in a brief report.
const BRIEFLY_LISTED: usize = 3;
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
        if self.trace.ops.is_empty() {
            return;
        }
        let findings = &self.diagnosis.findings;
        page.blank();
        self.overview(page, findings);
        if self.diagnosis.steps.is_some() {
            page.paragraph(
                "The verdict is about the steps; the other tables cover the whole span.",
            );
        }
        for (index, finding) in findings.iter().enumerate().take(self.told) {
            tell(page, index, &self.story(finding));
        }
        (0..self.diagnosis.all_hints().count()).for_each(|index| self.tell_hint(page, index));
    }
}

/// Findings are numbered, and hints have letters.
pub fn letter(index: usize) -> String {
    ('a'..='z').nth(index).into_iter().collect()
}

fn tell(page: &mut Page, index: usize, story: &Story) {
    story.tell(page, &(index + 1).to_string());
}

impl Findings<'_> {
    /// The leading findings: the first in full, and the fixes of the next.
    pub fn briefly(&self, page: &mut Page) {
        let all = &self.diagnosis.findings;
        // A server's only cost outside its requests is the time between them.
        let is_listed =
            |finding: &&Finding| !finding.gain.is_once || self.diagnosis.requests.is_some();
        let recurring = all.iter().take_while(is_listed).count();
        let matters = |finding: &&Finding| match finding.has_fix() {
            true => LEAST_LISTED.is_reached(finding.gain.shown_ns, finding.gain.of_ns),
            false => {
                NOTABLE.is_reached(finding.lost_ns, self.span_ns)
                    || self.diagnosis.requests.is_some()
            }
        };
        let listed =
            &all[..all[..recurring].iter().take(BRIEFLY_LISTED).take_while(matters).count()];
        self.overview(page, listed);
        if let Some(costs) = self.costs_after_start_up(&all[recurring..]) {
            page.paragraph(&costs);
        }
        if self.hints_lead() {
            self.tell_hint(page, 0);
        }
        for (index, finding) in listed.iter().enumerate() {
            let leads = index == 0 && !self.hints_lead();
            let first_stage = self.diagnosis.plan.first().filter(|_| index > 0);
            let is_worth_it = finding.gain.is_at_least(WORTH_FIXING)
                || first_stage.is_some_and(|stage| self.diagnosis.finding_of(stage) == Some(index));
            if leads && is_worth_it && finding.parts.len() > 1 {
                // The table has the rest, and the screen no room for a worst case of each part.
                let with_parts = |count: usize| {
                    let mut story = Story::default();
                    for part in &finding.parts[..count] {
                        story.say(self.whereabouts(part));
                        self.show_lines(&mut story, part);
                        story.say(format!("Fix for {}: {}", part.cause, part.fix));
                    }
                    story.say(match count == finding.parts.len() {
                        true => self.estimate(finding),
                        false => Some("--full has the other fixes.".into()),
                    });
                    story
                };
                let mut counts = (2..=finding.parts.len()).rev();
                if !counts
                    .any(|count| page.if_it_fits(|page| tell(page, index, &with_parts(count))))
                {
                    tell(page, index, &with_parts(1));
                }
            } else if leads && (is_worth_it || !finding.has_fix()) {
                let mut story = self.story(finding);
                // The verdict has said what the first paragraph does, but not that it is inferred.
                if finding.has_fix() && !finding.parts[0].instance.is_inferred {
                    story.0.remove(0);
                }
                tell(page, index, &story);
            } else if is_worth_it {
                let mut story = Story::default();
                for (position, part) in finding.parts.iter().enumerate() {
                    // The table has only the first line, and the gain needs all of these waits gone.
                    if part.waits_at_several_lines() {
                        story.say(self.whereabouts(part));
                    }
                    self.show_lines(&mut story, part);
                    if finding.parts.get(position + 1).is_some_and(|next| next.fix == part.fix) {
                        continue;
                    }
                    let is_told = index > 0
                        && listed[0].gain.is_at_least(WORTH_FIXING)
                        && listed[0].parts.iter().any(|first| first.fix == part.fix);
                    story.say(format!("Fix: {}", if is_told { "As for 1." } else { &part.fix }));
                }
                page.if_it_fits(|page| tell(page, index, &story));
            }
        }
        for index in usize::from(self.hints_lead())..self.diagnosis.all_hints().count() {
            page.if_it_fits(|page| self.tell_hint(page, index));
        }
    }

    pub fn hints_lead(&self) -> bool {
        self.diagnosis.verdict == Verdict::Headroom
    }

    fn tell_hint(&self, page: &mut Page, index: usize) {
        self.hint_story(index).tell(page, &letter(index));
    }

    pub fn hint_story(&self, index: usize) -> Story {
        let mut story = Story::default();
        let Some(hint) = self.diagnosis.all_hints().nth(index) else { return story };
        let unit =
            if self.diagnosis.requests.is_some() { " in all" } else { self.unit(Gain::default()) };
        let time = format!("{}{unit}", duration(hint.time_ns));
        story.say(match index == 0 && self.hints_lead() {
            true => {
                let example = self.trace.work_label(&self.trace.works[hint.example]);
                format!(
                    "The operations in question take {time}, most of all {}",
                    incident::cut(example, NAME_WIDTH)
                )
            }
            false => format!("{}: {time}.", capitalised(&hint.summary)),
        });
        story.show(hint.site.and_then(|(frame, _)| sources::line(self.trace, &frame)));
        story.say(format!("Fix: {}", headroom::fix(hint)));
        story
    }

    fn overview(&self, page: &mut Page, listed: &[Finding]) {
        let Diagnosis { graph_breaks, .. } = self.diagnosis;
        page.paragraph(&verdict::sentence(self.trace, self.diagnosis));
        if !listed.is_empty() || !self.diagnosis.hints.is_empty() {
            page.table(&self.table(listed));
        }
        self.plan(listed.len()).iter().for_each(|plan| page.paragraph(plan));
        self.diagnosis.requests.iter().for_each(|it| page.paragraph(&verdict::idleness(it)));
        if !graph_breaks.is_empty() && listed.iter().any(|it| it.gain.shown_ns > 0) {
            let lines = graph_breaks.iter().take(3).map(|frame| self.trace.frame_site(frame));
            page.paragraph(&format!(
                "torch.compile has to break its graph at {}. Keep tensors out of Python \
                 conditions and prints there; TORCH_LOGS=graph_breaks says more.",
                Vec::from_iter(lines).join(", ")
            ));
        }
        StartUp(self.diagnosis).text(page);
        if let Some(limit) = verdict::limit(self.diagnosis) {
            page.paragraph(&limit);
        }
    }

    /// `Plan: 93 ms → 64 ms (1) → 41 ms (2).`
    pub fn plan(&self, listed: usize) -> Option<String> {
        let stages @ [first, _, ..] = &self.diagnosis.plan[..] else { return None };
        let told = stages.iter().map(|stage| {
            let finding = self.diagnosis.finding_of(stage).filter(|&index| index < listed);
            let (about, change) = match &stage.change {
                Change::Fix(causes, _) => {
                    ("", finding.map_or(Cause::join(causes), |index| (index + 1).to_string()))
                }
                Change::Kernels(_) => (
                    "about ",
                    self.diagnosis
                        .hint_of(stage)
                        .map(|(index, _)| letter(index))
                        .unwrap_or_default(),
                ),
            };
            format!(" → {about}{} ({change})", duration(stage.gain.left_ns()))
        });
        let told = String::from_iter(told);
        let last_fix = stages.iter().rfind(|stage| matches!(stage.change, Change::Fix(..)));
        let floor = self.diagnosis.steps.as_ref().map(|steps| steps.kernels_ns);
        // A fix that lets kernels overlap goes below it.
        let floor = floor.filter(|&floor| {
            floor > 0 && last_fix.is_some_and(|stage| floor <= stage.gain.left_ns())
        });
        let floor = floor.map(|floor| format!(" Today's kernels alone take {}.", duration(floor)));
        let (start, floor) = (duration(first.gain.of_ns), floor.unwrap_or_default());
        (listed > 0 || !self.diagnosis.hints.is_empty())
            .then(|| format!("Plan, one fix after another: {start}{told}.{floor}"))
    }

    /// The largest cost that is paid once, but not at the start.
    fn costs_after_start_up(&self, once: &[Finding]) -> Option<String> {
        let from = self.diagnosis.steps.as_ref()?.hull.start;
        let is_later = |finding: &&Finding| finding.parts[0].instance.interval.start > from;
        let finding = once
            .iter()
            .find(is_later)
            .filter(|it| NOTABLE.is_reached(it.gain.span_ns, self.span_ns))?;
        let part = &finding.parts[0];
        Some(format!(
            "Later, and once, {} costs {} ({}). {}",
            label(part),
            duration(finding.gain.span_ns),
            self.place(part),
            part.fix
        ))
    }

    /// What follows a gain's figure.
    pub fn unit(&self, gain: Gain) -> &'static str {
        match self.diagnosis {
            Diagnosis { requests: Some(_), .. } if gain.is_once => " in all",
            _ if gain.is_once => " once",
            Diagnosis { steps: Some(_), .. } => " a step",
            Diagnosis { requests: Some(_), .. } => " at p99",
            _ => "",
        }
    }

    fn table(&self, listed: &[Finding]) -> Table {
        let heading = format!("gain{}", self.unit(Gain::default()));
        let mut table = Table::new([Right("#"), Right(&heading), Left("cause"), Prose("where")]);
        let hints_lead = self.hints_lead();
        if hints_lead {
            self.add_hints(&mut table);
        }
        for (index, finding) in listed.iter().enumerate() {
            let gain = match finding.gain {
                _ if !finding.has_fix() => "none".into(),
                gain if gain.is_once => format!("{}{}", duration(gain.shown_ns), self.unit(gain)),
                gain => with_share(gain.shown_ns, gain.of_ns),
            };
            let mut lead = [(index + 1).to_string(), gain];
            for (position, part) in finding.parts.iter().enumerate() {
                let cause = format!("{}{}", if position > 0 { "+ " } else { "" }, label(part));
                let alone =
                    part.alone.map(|it| format!(" ({} alone)", percent(it.shown_ns, it.of_ns)));
                let place = self.place(part) + &alone.unwrap_or_default();
                table.row(std::mem::take(&mut lead).into_iter().chain([cause, place]));
            }
        }
        if !hints_lead {
            self.add_hints(&mut table);
        }
        table
    }

    fn add_hints(&self, table: &mut Table) {
        for (index, hint) in self.diagnosis.all_hints().enumerate() {
            table.row([letter(index)].into_iter().chain(self.hint_row(hint)));
        }
    }

    /// Its gain, its kind and its line.
    pub fn hint_row(&self, hint: &Hint) -> [String; 3] {
        let gain =
            headroom::range([hint.low, hint.high].map(|gain| percent(gain.shown_ns, gain.of_ns)));
        let place = hint.site.map(|(frame, has_most)| {
            self.trace.frame_site(&frame) + if has_most { "" } else { ", among others" }
        });
        let gain = if hint.high.shown_ns > 0 { gain } else { "later".into() };
        [gain, hint.waste.kind().name().into(), place.unwrap_or_default()]
    }

    /// `pipeline.cu:71 cudaStreamSynchronize × 200`.
    pub fn place(&self, part: &Part) -> String {
        let site = part.sites.first().map(|frame| self.trace.frame_site(frame));
        if part.reason.is_some()
            && let Some(site) = &site
        {
            let under = part.under.first().map(|(name, _)| format!(" in {name}"));
            return format!(
                "{}{site}{}",
                if part.precedes_call { "ahead of " } else { "" },
                under.unwrap_or_default()
            );
        }
        // Every operator launches and pauses, so the worst case's would not speak for the others.
        let is_typical = part.count == 1
            || !matches!(part.cause, Cause::HostWork | Cause::LaunchBound | Cause::Dispatch);
        let operator = if is_typical { part.instance.operator.clone() } else { None };
        let function = part.operator.clone().or(operator).or(part.function.clone());
        let lead = if site.is_some() || function.is_some() { "before" } else { "outside CUDA" };
        let words = [part.precedes_call.then(|| lead.into()), site, function];
        let place = Vec::from_iter(words.into_iter().flatten()).join(" ");
        let place = if part.count > 1 { format!("{place} × {}", part.count) } else { place };
        let place = match &part.instance.range {
            Some(name) if part.precedes_call && part.sites.is_empty() => {
                format!("in \"{name}\", {place}")
            }
            _ => place,
        };
        if part.is_one_of_many || part.waits_at_several_lines() {
            place + ", among others"
        } else {
            place
        }
    }

    fn summary(&self, finding: &Finding, part: &Part) -> String {
        let inferred = if part.instance.is_inferred { " (inferred from timing)" } else { "" };
        match finding.parts.len() {
            1 => format!("{}{inferred}.", capitalised(&part.summary)),
            _ => format!("{}: {}{inferred}.", part.cause, part.summary),
        }
    }

    fn whereabouts(&self, part: &Part) -> Option<String> {
        let sites = Vec::from_iter(part.sites.iter().map(|frame| self.trace.frame_label(frame)));
        let lead = if part.precedes_call { "before " } else { "" };
        let borrowed = if part.is_borrowed && !part.precedes_call {
            " (line borrowed from a like call)"
        } else {
            ""
        };
        let under = Vec::from_iter(part.under.iter().map(|(name, share)| match share {
            NEARLY_ALL.. => name.clone(),
            _ => format!("{name} ({:.0}%)", 100.0 * share),
        }));
        let operator = if part.reason.is_some() { None } else { part.instance.operator.as_ref() };
        let places = [
            (!sites.is_empty()).then(|| format!("{lead}{}{borrowed}", sites.join("; "))),
            part.callers.as_ref().map(|(listed, count)| {
                let lines = Vec::from_iter(listed.iter().map(|frame| self.trace.frame_site(frame)));
                let more = if *count > lines.len() {
                    format!(" and {} more", count - lines.len())
                } else {
                    String::new()
                };
                format!("called from {}{more}", lines.join(", "))
            }),
            (!under.is_empty()).then(|| format!("in {}", under.join(", "))),
            operator.map(|name| format!("{}{name}", if sites.is_empty() { lead } else { "in " })),
            part.instance.range.as_ref().map(|name| format!("in the range \"{name}\"")),
        ];
        let places = Vec::from_iter(places.into_iter().flatten());
        let all = if part.waits_at_several_lines() { " The gain needs all of them." } else { "" };
        (!places.is_empty()).then(|| format!("Where: {}.{all}", places.join(", ")))
    }

    /// The part's line, and after it where its loader's workers spend their time.
    fn show_lines(&self, story: &mut Story, part: &Part) {
        story.show(part.marked_site().and_then(|frame| sources::line(self.trace, &frame)));
        let Some(Workers { count, places, .. }) = &part.workers else { return };
        let shares = Vec::from_iter(places.iter().map(|(place, share)| {
            let place = match place {
                WorkerPlace::Line(frame) => self.trace.frame_label(frame),
                WorkerPlace::Function(name) => name.clone(),
            };
            format!("{:.0}% in {place}", 100.0 * share)
        }));
        if !shares.is_empty() {
            story.say(format!(
                "The time of its {}: {}.",
                units::count(*count, "worker"),
                shares.join("; ")
            ));
        }
        if let Some((WorkerPlace::Line(frame), _)) = places.first() {
            story.show(sources::line(self.trace, frame));
        }
    }

    fn estimate(&self, finding: &Finding) -> Option<String> {
        if !finding.has_fix() {
            return None;
        }
        let gain = finding.gain;
        let unit = if gain.is_once { "" } else { self.unit(gain) };
        let assumes = Vec::from_iter(finding.parts.iter().map(|part| part.assumes.as_str()));
        let together = if assumes.len() > 1 { " with all of these fixes" } else { "" };
        let (left, doubt) = match finding.margin_ns() {
            Some(margin) => {
                let [least, most] =
                    [(gain.left_ns() - margin).max(0), gain.left_ns() + margin].map(duration);
                (format!("between {least} and {most}"), " Confidence is low.")
            }
            None => (duration(gain.left_ns()), ""),
        };
        let (before, assumes) = (duration(gain.of_ns), assumes.join("; and if "));
        Some(format!("Estimate: {before} → {left}{unit}{together}, if {assumes}.{doubt}"))
    }

    pub fn story(&self, finding: &Finding) -> Story {
        let mut story = Story::default();
        for part in &finding.parts {
            story.say(self.summary(finding, part));
            let worst = incident::sentence(self.trace, &part.instance);
            match part.is_one_of_many {
                // The operator's name says more than the times of one of its calls.
                _ if part.reason.is_some() || part.operator.is_some() => {}
                // The time goes into every launch, and the longest pause says nothing of those.
                _ if part.cause == Cause::LaunchBound => {}
                true => story.say(worst + " That is one place of many."),
                false => story.say(worst),
            }
            story.say(self.whereabouts(part));
            self.show_lines(&mut story, part);
            story.say(format!("Fix: {}", part.fix));
        }
        story.say(self.estimate(finding));
        let gain = finding.gain;
        let phases = finding.phases.iter().map(|&(phase, gain)| {
            format!("{} {}", <&str>::from(phase), percent(gain.shown_ns, gain.of_ns))
        });
        let phases = Vec::from_iter(phases).join(", ");
        story.say((!phases.is_empty()).then(|| format!("One phase alone gains: {phases}.")));
        let alone = finding.parts.iter().filter_map(|part| {
            Some(format!("{} alone leaves {}", part.cause, duration(part.alone?.left_ns())))
        });
        let alone = Vec::from_iter(alone);
        if !alone.is_empty() {
            story.say(format!("Each fix needs the others: {}.", alone.join(", ")));
        }
        let adds_much = |all: &Gain| {
            Gain { shown_ns: all.shown_ns - gain.shown_ns, ..gain }.is_at_least(WORTH_FIXING)
        };
        let everywhere = finding.everywhere.filter(adds_much).map(|all| duration(all.left_ns()));
        story.say(everywhere.map(|time| match finding.causes[..] {
            [Cause::LaunchBound] => format!("With all launches in a CUDA graph: {time}."),
            _ if finding.reason().is_some() => format!("With all host work gone: {time}."),
            _ => format!("Fixing it at every call site: {time}."),
        }));
        finding.related.iter().for_each(|related| story.say(tell_related(finding, related)));
        story
    }
}

/// `host-work: data-loading`.
fn label(part: &Part) -> String {
    part.reason
        .map_or(part.cause.to_string(), |reason| format!("{}: {}", part.cause, reason.name()))
}

fn tell_related(finding: &Finding, related: &Related) -> String {
    let (causes, time) = (Cause::join(&related.causes), duration(related.gain.left_ns()));
    let alone =
        related.alone.map(|it| format!(" Alone, that gains {}.", percent(it.shown_ns, it.of_ns)));
    let is_wait = finding.parts.iter().any(|part| part.instance.is_host_wait);
    match related.is_alternative {
        true if is_wait && related.causes == [Cause::HostWork] => format!(
            "The gain comes from host work that can then run beside the GPU's. Fixing {causes} \
             instead: {time}."
        ),
        true => format!("Fixing {causes} instead: {time}."),
        false => format!("Fixing {causes} as well: {time}.{}", alone.unwrap_or_default()),
    }
}
