//! The report on several traces.

mod desync;
mod results;
mod summarise;
mod timing;

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub use self::results::{RankRow, Ranks};
pub use self::summarise::{summarise, trace_name};
use super::Column::{Left, Name, Prose, Right};
use super::usage::unless_zero;
use super::{Page, Section, Table, with_share};
use crate::analysis::ranks::{Job, Lag, Measure, Rank};
use crate::plumbing::units::{self, capitalised, duration, percent};
use crate::trace::file_name;

const DEFAULT_RANKS: usize = 32;
const DEFAULT_OTHERS: usize = 5;
const MOST_RUNS: usize = 6;

pub struct JobReport<'a> {
    pub job: &'a Job,
    /// Why each input that could not be read could not.
    pub unreadable: &'a [String],
    pub top: Option<usize>,
}

impl JobReport<'_> {
    fn has_numbers(&self) -> bool {
        let numbers = BTreeSet::from_iter(self.job.ranks.iter().map(Rank::number));
        !numbers.contains(&None) && numbers.len() == self.job.workers
    }

    pub fn noun(&self) -> &'static str {
        if self.has_numbers() { "rank" } else { "trace" }
    }

    /// The rank's number where all have their own, else the file's name, else its path.
    pub fn namer(&self) -> impl Fn(&Rank) -> String {
        let (has_numbers, has_windows) = (self.has_numbers(), self.job.windows > 1);
        let mut names = Vec::from_iter(self.job.ranks.iter().map(|rank| file_name(&rank.path)));
        names.sort_unstable();
        let has_names = names.windows(2).all(|pair| pair[0] != pair[1]);
        move |rank| match rank.number() {
            Some(number) if has_numbers && has_windows => {
                format!("{number}, window {}", rank.window + 1)
            }
            Some(number) if has_numbers => number.to_string(),
            _ if has_names => file_name(&rank.path).into(),
            _ => rank.path.clone(),
        }
    }

    /// `ranks 0, 2-7`.
    fn names<'r>(&self, ranks: impl IntoIterator<Item = &'r Rank>) -> String {
        let ranks = Vec::from_iter(ranks);
        if self.has_numbers() {
            return listed(&Vec::from_iter(ranks.iter().filter_map(|rank| rank.number())));
        }
        let names = Vec::from_iter(ranks.iter().copied().take(MOST_RUNS).map(self.namer()));
        format!("{}{}", names.join(", "), if ranks.len() > MOST_RUNS { ", …" } else { "" })
    }

    /// The same for ranks that a desync or a timing names.
    fn members(&self, ranks: &[usize]) -> String {
        self.names(ranks.iter().map(|&rank| self.job.member(rank)))
    }

    /// The sentences under the headline.
    pub fn verdict(&self) -> Vec<String> {
        let crashed =
            self.job.ranks.iter().find_map(|rank| Some((rank, rank.summary.crash.as_ref()?)));
        if let Some(desync) = self.job.desync() {
            self.desync(desync)
        } else if let Some((rank, trouble)) = crashed.or(desync::first_hung(self.job)) {
            vec![format!("{}: {}", capitalised(&self.names([rank])), trouble.summary)]
        } else {
            self.job.timing().map(|timing| self.timing(timing)).unwrap_or_default()
        }
    }

    pub fn headline(&self) -> String {
        let Job { workers, windows, runs, .. } = *self.job;
        let count = match (windows, self.has_numbers()) {
            (1, _) => units::count(workers, self.noun()),
            _ if runs > 1 => {
                format!("{} of {runs} runs", units::count(self.job.ranks.len(), "trace"))
            }
            (_, true) => format!("{} in {windows} windows", units::count(workers, "rank")),
            (_, false) => format!("{} in {windows} windows", units::count(workers, "process")),
        };
        let hangs = self.job.ranks.iter().filter_map(|rank| rank.summary.hang.as_ref());
        let stalled = hangs.map(|hang| hang.stalled_ns).max();
        let stalled = stalled.map(|ns| format!(" · no progress for {}", duration(ns)));
        let cause = self.job.desync().and_then(|desync| {
            let mark = if desync.is_inferred { " [inferred]" } else { "" };
            Some(format!(" · {}{mark}", desync::topic(desync)?.name))
        });
        if stalled.is_some() || cause.is_some() {
            return format!("{count}{}{}", stalled.unwrap_or_default(), cause.unwrap_or_default());
        }
        let timing = self.job.timing();
        let stragglers = match (self.job.stragglers().len(), timing) {
            (0, Some(timing)) if timing.delays.rotation.is_some() => "a changing straggler".into(),
            (0, Some(timing)) if timing.slow_link.is_some() => "a slow link".into(),
            (0, _) => "no straggler".into(),
            (count, _) => units::count(count, "straggler"),
        };
        if let Some(timing) = timing {
            let unit = if timing.has_steps { " a step" } else { "" };
            return format!("{count} · {}{unit} · {stragglers}", duration(timing.step_ns));
        }
        let spans = self.job.measured().map(|summary| summary.span_ns);
        let Some((shortest, longest)) = spans.clone().min().zip(spans.max()) else {
            return format!("{count}, none with GPU records");
        };
        let [median, shortest, longest] =
            [self.job.median_span_ns(), shortest, longest].map(duration);
        format!("{count} · median {median} ({shortest} to {longest}) · {stragglers}")
    }

    /// The other ranks' own findings then mostly show their waiting.
    fn has_awaited(&self) -> bool {
        self.job.timing().is_some_and(|timing| timing.delays.gain_ns > 0)
    }

    /// Those that the verdict has not named.
    fn stragglers(&self, page: &mut Page) {
        let (mut stragglers, name) = (self.job.stragglers(), self.namer());
        let told = self.job.worst().map(|worst| worst.window);
        stragglers
            .retain(|(rank, lag)| lag.measure != Measure::Arrival || Some(rank.window) != told);
        let top = self.top.unwrap_or(DEFAULT_OTHERS);
        if !stragglers.is_empty() {
            page.heading("Stragglers");
        }
        for &(rank, Lag { measure, ns }) in stragglers.iter().take(top) {
            let ns = duration(ns);
            let lag = match measure {
                Measure::Arrival | Measure::OwnTime => format!(
                    "Spends {ns} more outside collectives than the median, so the others wait for it."
                ),
                Measure::Span => format!("Takes {ns} longer than the median."),
                Measure::GpuWork => format!("Has {ns} more GPU work than the median."),
            };
            let first = rank.summary.findings.first().filter(|finding| finding.gain_ns > 0);
            let finding = first.map_or(String::new(), |finding| {
                let site = at(&finding.site);
                let (causes, gain) = (finding.causes.join(" + "), duration(finding.gain_ns));
                format!(" Its first finding is {causes}{site}, worth {gain}.")
            });
            page.line(&format!("{} {}", self.noun(), name(rank)));
            page.hanging("  ", &format!("{lag}{finding}"));
        }
        page.more(top, stragglers.len());
    }

    fn causes(&self, page: &mut Page) {
        let (causes, name, noun) = (self.job.causes(), self.namer(), self.noun());
        if causes.is_empty() {
            return;
        }
        let (top, plural) = (self.top.unwrap_or(DEFAULT_OTHERS), format!("{noun}s"));
        let most_in = format!("in {noun}");
        let figures = [Right(&plural), Right("median gain"), Right("most")];
        let columns =
            [Left("cause")].into_iter().chain(figures).chain([Prose(&most_in), Name("where")]);
        let mut table = Table::new(columns);
        for cause in causes.iter().take(top) {
            table.row([
                cause.causes.join(" + "),
                cause.ranks.to_string(),
                duration(cause.median_gain_ns),
                duration(cause.max_gain_ns),
                name(&self.job.ranks[cause.worst]),
                cause.site.clone().unwrap_or_default(),
            ]);
        }
        page.heading(&format!("Causes across {plural}, with gains over the whole span"));
        page.table(&table);
        page.more(top, causes.len());
    }

    /// Where not all fit, those in trouble, the stragglers and the longest do.
    fn ranks(&self, page: &mut Page) {
        let (top, name, noun) = (self.top.unwrap_or(DEFAULT_RANKS), self.namer(), self.noun());
        let mut shown = Vec::from_iter(self.job.ranks.iter().enumerate());
        shown.sort_by_key(|(_, rank)| {
            Reverse((rank.lag.map(|lag| lag.ns), rank.trouble().is_some(), rank.summary.span_ns))
        });
        shown.truncate(top);
        shown.sort_by_key(|(position, _)| *position);
        let figures = ["span", "busy", "collectives", "behind", "gain"].map(Right);
        let mut table =
            Table::new([Prose(noun)].into_iter().chain(figures).chain([Prose("first finding")]));
        for (_, rank) in shown {
            let summary = &rank.summary;
            let finding = if self.has_awaited() { None } else { summary.findings.first() };
            let observed = summary.per_gpu(|gpu| gpu.busy_ns + gpu.idle_ns);
            let collectives = summary.communication_ns();
            let trouble = rank.trouble().map(|trouble| format!("({trouble})"));
            let causes = finding.map(|finding| finding.causes.join(" + "));
            table.row([
                name(rank),
                unless_zero(summary.span_ns, duration),
                unless_zero(observed, |ns| percent(summary.per_gpu(|gpu| gpu.busy_ns), ns)),
                unless_zero(collectives, |ns| percent(ns, summary.span_ns)),
                rank.lag.map(|lag| duration(lag.ns)).unwrap_or_default(),
                unless_zero(finding.map_or(0, |it| it.gain_ns), |ns| {
                    with_share(ns, summary.span_ns)
                }),
                Vec::from_iter(trouble.into_iter().chain(causes)).join(" "),
            ]);
        }
        let is_cut = top < self.job.ranks.len();
        page.heading(&if is_cut { format!("The slowest {noun}s") } else { format!("Each {noun}") });
        page.table(&table);
        page.more(top, self.job.ranks.len());
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let runs =
            Vec::from_iter(self.job.missing().into_iter().map(|(first, last)| run(first, last)));
        if !runs.is_empty() && self.job.workers > 1 {
            warnings.push(format!("Missing ranks: {}.", runs.join(", ")));
        }
        for (trouble, words) in [
            ("hung", "Hung"),
            ("crashed", "Ended by a CUDA error"),
            ("no-gpu-records", "Without GPU records, and left out of the medians"),
            ("incomplete", "With lost records"),
        ] {
            let troubled = self.job.ranks.iter().filter(|rank| rank.trouble() == Some(trouble));
            let count = BTreeSet::from_iter(troubled.map(|rank| rank.worker)).len();
            // The headline says that all of them hung.
            if count > 0 && (trouble != "hung" || count < self.job.workers) {
                warnings.push(format!("{words}: {}.", units::count(count, self.noun())));
            }
        }
        for counter in [crate::trace::Counter::UnknownMpi, crate::trace::Counter::UnseenMpi] {
            let mut qualities = self.job.ranks.iter().map(|rank| &rank.summary.quality);
            if qualities.any(|quality| quality.counters.contains_key(counter.name())) {
                warnings.push(counter.sentence().into());
            }
        }
        if self.job.runs > 1 {
            warnings.push(format!(
                "By their clocks these traces are of {} runs, so stragglers are sought only within \
                 each. `cuwhy diff` compares two runs.",
                self.job.runs
            ));
        }
        if !self.unreadable.is_empty() {
            warnings.push(format!("Unreadable: {}.", units::count(self.unreadable.len(), "input")));
        }
        if self.job.ranks.windows(2).any(|pair| pair[0].summary.range != pair[1].summary.range) {
            warnings.push(
                "The summaries cover different ranges, so their times do not compare.".into(),
            );
        }
        warnings
    }
}

impl Section for JobReport<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&self.headline());
        for line in self.verdict() {
            match line.split_once(' ').filter(|(lead, _)| ["Fix:", "Next:"].contains(lead)) {
                Some((lead, text)) => page.hanging(&format!("{lead} "), text),
                None => page.paragraph(&line),
            }
        }
        self.warnings().iter().for_each(|warning| page.paragraph(warning));
        // Advice on speed has no place under a hang.
        if self.job.is_hung() || self.job.desync().is_some() {
            return self.whereabouts(page);
        }
        self.stragglers(page);
        if let Some(timing) = self.job.timing() {
            self.traffic(timing, page);
        }
        if !self.has_awaited() {
            self.causes(page);
        }
        self.ranks(page);
    }
}

fn at(site: &Option<String>) -> String {
    site.as_ref().map_or(String::new(), |site| format!(" at {site}"))
}

fn run(first: u32, last: u32) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

fn listed(numbers: &[u32]) -> String {
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers.iter().copied()));
    let runs = Vec::from_iter(
        numbers.chunk_by(|a, b| b - a == 1).map(|all| run(all[0], all[all.len() - 1])),
    );
    match (&numbers[..], runs.len() > MOST_RUNS) {
        ([one], _) => format!("rank {one}"),
        ([one, other], _) => format!("ranks {one} and {other}"),
        (_, false) => format!("ranks {}", runs.join(", ")),
        (_, true) => format!("{} ranks ({}, …)", numbers.len(), runs[..MOST_RUNS].join(", ")),
    }
}
