//! What `check` found, in words.

use super::each;
use crate::analysis::rounds::Rounds;
use crate::plumbing::units::{count, duration, instant, percent};
use crate::tools::check::{self, Grounds, Judgement, Lack, Status};
use crate::tools::diff::Diff;
use crate::trace::{Ns, Portion, Severity, Trace};

results! {
    /// Whether a trace keeps its rules. It serializes to what `cuwhy check --json` prints.
    pub struct Check(rules: Vec<Ruling>, notes: Vec<String>) {
        /// The worst of the rules' statuses.
        pub status: Status = rules.iter().map(|it| it.status).max().unwrap_or(Status::Undecided),
        /// One for each rule.
        pub rules: Vec<Ruling> = rules,
        /// What was judged, exceptions that excused nothing, and losses that were allowed.
        pub notes: Vec<String> = notes,
    }

    /// The outcome of one rule.
    pub struct Ruling(trace: &Trace, ruling: check::Ruling) {
        /// As its flag is written, without the dashes and limits: `deny legacy-stream`, `max-idle`.
        pub rule: String = ruling.rule,
        /// Whether it was kept.
        pub status: Status = ruling.status,
        /// Why.
        pub message: String = message(trace, ruling.grounds),
        /// Where it was broken, the most time first.
        pub places: Vec<Place> = each(ruling.places, |place| Place::new(trace, place)),
    }

    /// The offences of one call site.
    pub struct Place(trace: &Trace, place: check::OffendingSite) {
        /// The CUDA function.
        pub call: Option<String> = place.worst.call.map(|call| trace.api(call).name.clone()),
        /// Its line, such as `solver.cu:71`; for the host's work, the line that made the call late.
        pub site: Option<String> = place.site.map(|frame| trace.frame_site(&frame)),
        pub(super) file: Option<String> = place.site.and_then(|frame| frame.file).map(|file| trace.texts[file].to_string()),
        pub(super) line: Option<u32> = place.site.and_then(|frame| frame.line),
        #[serde(skip)]
        is_before_call: bool = place.worst.host_line.is_some(),
        about: Option<&'static str> = place.about,
        range: Option<String> = place.range.map(|name| trace.texts[name].to_string()),
        op: Option<usize> = place.worst.op.map(|op| op.number()),
        #[serde(skip)]
        op_label: Option<String> = place.worst.op.map(|op| trace.op_label(op)),
        at_ns: Ns = place.worst.at,
        /// How many calls or gaps.
        pub count: u64 = place.count,
        /// Their time.
        pub total_ns: Ns = place.total_ns,
    }
}

pub fn tell(trace: &Trace, Judgement { rulings, steady, unused, allowed }: Judgement) -> Check {
    let mut notes = each(steady, |it| steady_note(trace, it));
    let mut portions = trace.recording.iter().flat_map(|it| it.portions());
    notes.extend(portions.find_map(portion_note).map(String::from));
    notes.extend(unused.into_iter().map(|(exception, lacks_stacks)| {
        let hint = if lacks_stacks { ": this trace has no call stacks" } else { "" };
        format!("The exception for {exception} excused nothing{hint}.")
    }));
    if !allowed.is_empty() {
        notes.push(format!("Judged although the trace is incomplete: {}.", missing(allowed)));
    }
    let doubts = trace.quality.entries().filter(|(it, _)| it.severity() == Severity::Doubt);
    notes.extend(doubts.map(|(counter, count)| format!("{} ({count})", counter.sentence())));
    Check::new(each(rulings, |ruling| Ruling::new(trace, ruling)), notes)
}

pub fn tell_difference(diff: &Diff) -> String {
    super::difference::sentence(diff, ["the baseline", "this run"])
}

fn portion_note(portion: Portion) -> Option<&'static str> {
    match portion {
        // That is a loss, which each rule tells.
        Portion::UpToSizeLimit => None,
        Portion::Window => Some("Only a window of a longer run was judged."),
        Portion::ChosenByProgram => {
            Some("Only the windows between cudaProfilerStart and cudaProfilerStop were judged.")
        }
        Portion::ChosenByFlags => {
            Some("Only the window that --delay, --duration or --wait-for-start chose was judged.")
        }
    }
}

fn steady_note(
    trace: &Trace,
    (Rounds { steady, steps, requests }, is_all): (Rounds, bool),
) -> String {
    let (from, to) = (instant(steady.start), instant(steady.end));
    let steps =
        steps.map(|it| super::steps::named(trace, it.count(), it.site, it.annotation.as_deref()));
    match steps.or(requests.map(|it| count(it.all.len(), "request"))) {
        Some(rounds) => format!("Judged {rounds}, from {from} to {to}."),
        None if is_all => "No loop was found, so all was judged.".into(),
        None => format!("No loop was found. Judged what follows the set-up, from {from} to {to}."),
    }
}

fn message(trace: &Trace, grounds: Grounds) -> String {
    let apart = |excuses: bool| if excuses { " (apart from the exceptions)" } else { "" };
    match grounds {
        Grounds::Incomplete { is_baseline, lacks } => {
            let which = if is_baseline { "baseline" } else { "trace" };
            format!("the {which} is incomplete: {}.", missing(lacks))
        }
        Grounds::Slight(time, limit) => {
            format!("it held work up for {}, which is below {limit}.", duration(time))
        }
        Grounds::Unlike(sentence) => sentence,
        Grounds::Unseen(why) => format!("this trace cannot show it: {why}."),
        Grounds::Absent { excuses, blind_spot: None } => {
            format!("it held nothing up{}.", apart(excuses))
        }
        Grounds::Absent { excuses, blind_spot: Some(why) } => {
            format!("none found{}, but this trace cannot show it in full: {why}.", apart(excuses))
        }
        Grounds::Present { excuses, cause } => format!("{}{}.", cause.summary(), apart(excuses)),
        Grounds::Headroom { excuses, kind } => {
            format!("{}{}.", super::headroom::topic(kind).summary, apart(excuses))
        }
        Grounds::NoHeadroom { excuses } => {
            format!("its fix would save under 5% of the GPU's work{}.", apart(excuses))
        }
        Grounds::Blocking { excuses, calls } => format!(
            "{} waited for GPU work or staged pageable memory{}.",
            if calls == 0 { "no Async call".into() } else { count(calls, "Async call") },
            apart(excuses)
        ),
        Grounds::Idle { gpu, time, of, limit } => {
            let (gpu, share, time) = (trace.device_label(gpu), percent(time, of), duration(time));
            format!("{gpu} was idle for {time}, {share} of the span; the limit is {limit}.")
        }
        Grounds::Overlap { gpu, time, of, limit } => {
            let (gpu, share, time) = (trace.device_label(gpu), percent(time, of), duration(time));
            format!(
                "{gpu} ran two or more operations for {time}, {share} of its busy time; the minimum is {limit}."
            )
        }
        Grounds::Tail { p50_ns, p99_ns, limit } => {
            let (p50, p99) = (duration(p50_ns), duration(p99_ns));
            format!("the p99 of requests is {p99} and their median {p50}; the limit is {limit}.")
        }
        Grounds::Baseline(difference, limit) => format!("{difference} The tolerance is {limit}."),
        Grounds::AllExcused => "the exceptions leave no GPU work to judge.".into(),
    }
}

fn missing(lacks: Vec<Lack>) -> String {
    let clause = |lack| match lack {
        Lack::AnyOps => "it has no GPU records".into(),
        Lack::OpsInSpan => "no GPU operation lies in the span".into(),
        Lack::Hung => "the run hung".into(),
        Lack::Crashed => "a CUDA error ended the run".into(),
        Lack::Unfinished => "the run did not finish".into(),
        Lack::AfterSizeLimit => {
            "the program ran on after its recording reached the size limit".into()
        }
        Lack::Blind(time) => format!("GPU records are missing for {}", duration(time)),
        Lack::Lost(counter, number) => format!("{}: {number}", counter.name().replace('_', " ")),
        Lack::OpsOfLaunches(number) => {
            format!("no GPU record exists for {}", count(number, "launch"))
        }
        Lack::CallsOfOps(number) => {
            format!("no call is recorded for {}", count(number, "operation"))
        }
    };
    each(lacks, clause).join("; ")
}

impl Place {
    /// `cudaMemset at a.cu:31 in "step": 3 times, 50.1 ms; worst at 1204.031 ms (op 7, 4 B memset)`.
    pub(super) fn describe(&self) -> String {
        let part = |before: &str, text: Option<&str>, after: &str| {
            text.map_or(String::new(), |text| format!("{before}{text}{after}"))
        };
        let op = self.op.zip(self.op_label.as_ref()).map(|(op, label)| format!("op {op}, {label}"));
        let (total, at) = (duration(self.total_ns), instant(self.at_ns));
        let when = match self.count {
            1 => format!("{total} at {at}"),
            count => format!("{count} times, {total} in all; worst at {at}"),
        };
        let unnamed = if self.op.is_some() { "an unrecorded call" } else { "a pause of the host" };
        let call = self.call.as_deref().unwrap_or(unnamed);
        let place = match &self.site {
            Some(site) if self.is_before_call => format!("{site}, before {call}"),
            site => format!("{call}{}", part(" at ", site.as_deref(), "")),
        };
        format!(
            "{}{place}{}: {when}{}",
            part("", self.about, ": "),
            part(" in \"", self.range.as_deref(), "\""),
            part(" (", op.as_deref(), ")"),
        )
    }
}
