//! Draws the ranks on one clock, with arrows from the last to arrive to those that waited.

use std::collections::BTreeSet;

use super::escaped;
use crate::analysis::ledger::{End, FinalState, Signature, State};
use crate::analysis::ranks::Job;
use crate::analysis::ranks::desync::DesyncKind;
use crate::analysis::ranks::excess::excesses;
use crate::analysis::ranks::graph::{Arrival, JobGraph, TimedCollective};
use crate::analysis::ranks::matching::Participant;
use crate::output::report::ranks::JobReport;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{count, duration};
use crate::trace::{Interval, MICROSECOND, Ns};

const MOST_ROWS: usize = 48;
const MOST_BARS: usize = 12_000;
/// Before a hang.
const LAST_COLLECTIVES: usize = 12;
const BEFORE_MISMATCH: usize = 2;
const STEPS_IN_VIEW: f64 = 4.0;
/// Shorter waits, as a share of the own time and the collective, get no arrow.
const WORTH_AN_ARROW: Ratio = Ratio::percent(10);
/// In pixels.
const ROW: usize = 34;
const AXIS: usize = 22;

const LEGEND: &str = "<div class=legend><button value=0.5 aria-label='Zoom out'>−</button> \
    <button value=2 aria-label='Zoom in'>+</button><i class=own></i>own work<i class=extra></i>more than its \
    peers<i class=waits></i>waiting<i class=moves></i>transfer<i class=open></i>never ends\
    <i class=differs></i>another call<i class=absent></i>never came</div>";

struct Canvas {
    time: Interval,
    rows: Vec<usize>,
    shapes: String,
    /// Drawn over the shapes, since own times may overlap: what is at fault, and words.
    marks: String,
    arrows: String,
}

impl Canvas {
    fn x(&self, time: Ns) -> f64 {
        100.0 * (time.clamp(self.time.start, self.time.end) - self.time.start) as f64
            / self.time.duration().max(1) as f64
    }

    fn y(&self, rank: usize) -> Option<usize> {
        Some(AXIS + ROW * self.rows.binary_search(&rank).ok()?)
    }

    /// Collectives lie under the rank's own work, which they may overlap.
    fn bar(&mut self, rank: usize, class: &str, time: Interval, title: &str) {
        let (Some(top), 1..) = (self.y(rank), time.duration()) else { return };
        let (y, height) =
            if matches!(class, "own" | "extra") { (top + 4, 9) } else { (top + 14, 15) };
        let (x, title) = (self.x(time.start), escaped(title));
        let width = self.x(time.end) - x;
        let layer =
            if matches!(class, "extra" | "differs") { &mut self.marks } else { &mut self.shapes };
        let row = (top - AXIS) / ROW;
        *layer += &format!(
            r#"<rect class="{class}" data-row="{row}" x="{x:.5}%" width="{width:.5}%" y="{y}" height="{height}"><title>{title}</title></rect>"#
        );
    }

    /// A bar to the picture's end, with its words above it.
    fn last_bar(&mut self, rank: usize, class: &str, start: Ns, words: &str) {
        self.bar(rank, class, Interval::new(start, self.time.end), words);
        self.words(rank, self.time.end, "ending", words);
    }

    fn words(&mut self, rank: usize, time: Ns, class: &str, words: &str) {
        if let Some(top) = self.y(rank) {
            let (x, y, words) = (self.x(time), top + 11, escaped(words));
            self.marks +=
                &format!(r#"<text class="fate {class}" x="{x:.5}%" y="{y}">{words}</text>"#);
        }
    }

    fn arrow(&mut self, from: usize, to: usize, time: Ns) {
        if let Some((from, to)) = self.y(from).zip(self.y(to)) {
            let (x, y1, y2) = (self.x(time), from + 21, to + 21);
            self.arrows +=
                &format!(r#"<line class="arrow" x1="{x:.5}%" x2="{x:.5}%" y1="{y1}" y2="{y2}"/>"#);
        }
    }
}

pub fn draw(report: &JobReport) -> String {
    draw_worst_window(report).unwrap_or("<p>These traces have no collectives that could be matched. <code>cuwhy view</code> on one of them shows its timeline.</p>".into())
}

/// The stragglers and the culprits, as far as they leave rows for others.
fn blamed(job: &Job) -> BTreeSet<usize> {
    let stragglers = job.timing().into_iter().flat_map(|timing| &timing.delays.stragglers);
    let culprits = job.desync().into_iter().flat_map(|desync| &desync.culprits);
    stragglers.map(|it| it.rank).chain(culprits.map(|it| it.rank)).take(MOST_ROWS / 2).collect()
}

/// How a rank of a job that hung or lost a member ends: its class, since when, and in words.
fn fate(job: &Job, graph: &JobGraph, rank: usize) -> Option<(&'static str, Ns, String)> {
    let (ledger, offset) = (graph.members.ledgers[rank], graph.offsets[rank]);
    let desync = job.desync();
    let culprit =
        desync.and_then(|desync| desync.culprits.iter().find(|culprit| culprit.rank == rank));
    if culprit.is_some() && desync?.kind == DesyncKind::Missing {
        // A dead rank's last records are lost, so its last collective only looks open.
        let FinalState { end, site, is_earlier, .. } = &ledger.final_state;
        let what = match end {
            End::Died | End::Crashed => "died",
            End::Exited => "exited",
            End::Stalled | End::Unseen => "never came",
        };
        let lead = if *is_earlier { "last seen at" } else { "it is at" };
        let place = site.as_ref().map(|site| format!("; {lead} {site}")).unwrap_or_default();
        return Some((
            "absent",
            ledger.entries.last().map_or(Ns::MIN, |last| last.end() + offset),
            format!("{what}{place}"),
        ));
    }
    let ended = ledger.entries.iter().rposition(|entry| entry.is_timed()).map_or(0, |at| at + 1);
    let open =
        ledger.entries[ended..].iter().filter(|entry| entry.state == State::Open && job.is_hung());
    let open =
        Vec::from_iter(open.filter_map(|entry| Some((entry, ledger.signatures_of(entry).next()?))));
    // Calls before the one that the job is stuck in may have lost their records too.
    let stuck =
        desync.filter(|desync| desync.present.contains(&rank)).map(|desync| title(&desync.call));
    let &(open, call) = open.iter().find(|(_, call)| Some(title(call)) == stuck).or(open.first())?;
    let differs = culprit.is_some_and(|culprit| culprit.call.as_ref() == Some(call));
    Some((if differs { "differs" } else { "open" }, open.start + offset, title(call)))
}

fn title(call: &Signature) -> String {
    format!("{} {}", call.function, call.site.as_deref().unwrap_or_default()).trim_end().into()
}

fn draw_worst_window(report: &JobReport) -> Option<String> {
    let (job, members) = (report.job, report.job.members());
    if members.ledgers.is_empty() {
        return None;
    }
    let collectives = members.collectives();
    let graph = JobGraph::new(&members, &collectives);
    let (blamed, timing, is_hung) = (blamed(job), job.timing(), job.is_hung());
    let sample = (0..members.ledgers.len()).step_by(members.ledgers.len().div_ceil(MOST_ROWS));
    let rows = Vec::from_iter(BTreeSet::from_iter(sample.chain(blamed.iter().copied())));

    let differs = |call: Participant| {
        let mut culprits = job.desync().into_iter().flat_map(|desync| &desync.culprits);
        culprits.any(|culprit| {
            culprit.rank == call.rank && culprit.call.as_ref() == Some(members.signature(call))
        })
    };
    let is_mismatch =
        |timed: &TimedCollective| timed.arrivals.iter().any(|arrival| differs(arrival.call));
    let is_shown = |timed: &&TimedCollective| {
        timed.is_steady || timing.is_none() && timed.arrivals.len() > 1 || is_mismatch(timed)
    };
    let shown = Vec::from_iter(graph.collectives.iter().filter(is_shown));
    let (most, mismatch) =
        (MOST_BARS / rows.len(), shown.iter().position(|timed| is_mismatch(timed)));
    let last = shown.len().saturating_sub(if is_hung { LAST_COLLECTIVES } else { most });
    // A job may go on for long after its ranks have fallen out of step.
    let first = mismatch.map_or(last, |at| last.min(at.saturating_sub(BEFORE_MISMATCH)));
    let shown = &shown[first..shown.len().min(first + most)];
    let open =
        Vec::from_iter(rows.iter().filter_map(|&rank| Some((rank, fate(job, &graph, rank)?))));
    let arrivals = shown.iter().flat_map(|timed| &timed.arrivals);
    let ended =
        arrivals.map(|it| Interval::new(it.time, it.time + members.entry(it.call).duration));
    let begun = open.iter().filter(|(_, fate)| fate.0 != "absent");
    let begun = begun.map(|&(_, (_, start, _))| Interval::new(start, start + MICROSECOND));
    let mut time = ended.chain(begun).reduce(Interval::hull).filter(|it| it.duration() > 0)?;
    if !open.is_empty() {
        // Room for the calls that never end.
        time.end += time.duration() / 4;
    }

    let mut canvas =
        Canvas { time, rows, shapes: String::new(), marks: String::new(), arrows: String::new() };
    let excesses = excesses(&graph);
    let rotates = timing.is_some_and(|timing| timing.delays.rotation.is_some());
    let excess = |call: Participant| {
        if rotates || blamed.contains(&call.rank) { excesses[call].ns } else { 0 }
    };
    for timed in shown {
        draw_collective(&mut canvas, &graph, timed, excess, differs);
    }
    for (rank, (class, start, words)) in open {
        // An absent rank's bar must show, however late its last record is.
        let latest = if class == "absent" { time.end - time.duration() / 10 } else { time.end };
        canvas.last_bar(rank, class, start.clamp(time.start, latest), &words);
        if let Some(&culprit) = blamed.first()
            && !blamed.contains(&rank)
        {
            canvas.arrow(culprit, rank, time.end - time.duration() / 10);
        }
    }

    let (name, noun) = (report.namer(), report.noun());
    let label = |&rank: &usize| {
        let class = if blamed.contains(&rank) { " class=blamed" } else { "" };
        format!("<div{class}>{noun} {}</div>", escaped(&name(job.member(rank))))
    };
    let screens = timing
        .map_or(1.0, |it| time.duration() as f64 / (STEPS_IN_VIEW * it.step_ns.max(1) as f64));
    let screens = screens.clamp(1.0, 500.0);
    let left_out = match members.ledgers.len() - canvas.rows.len() {
        0 => String::new(),
        hidden => format!("{} are left out.", count(hidden, noun)),
    };
    Some(format!(
        r#"{LEGEND}<div class="picture"><div class="names">{}</div><div class="track" tabindex="0" data-length="{}"{}><svg style="width:{:.0}%" height="{}" role="img" aria-label="Collectives of each rank"><marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L6 3L0 6z"/></marker><g class="ticks"></g>{}{}{}</svg></div></div><output>Arrows lead from the last to arrive to those that waited. Point at a bar, or use the arrow keys. {left_out}</output>"#,
        String::from_iter(canvas.rows.iter().map(label)),
        time.duration(),
        if is_hung { " data-end=1" } else { "" },
        100.0 * screens,
        AXIS + ROW * canvas.rows.len(),
        canvas.shapes,
        canvas.marks,
        canvas.arrows,
    ))
}

fn draw_collective(
    canvas: &mut Canvas,
    graph: &JobGraph,
    timed: &TimedCollective,
    excess: impl Fn(Participant) -> Ns,
    differs: impl Fn(Participant) -> bool,
) {
    for &Arrival { call, time, arrived } in &timed.arrivals {
        let (rank, entry, wait) = (call.rank, graph.members.entry(call), graph.waits[call]);
        let (ready, extra) = (time - entry.queued_ns(), excess(call).min(entry.own_ns));
        let costs = &graph.members.ledgers[rank].costs;
        let largest = entry.costs.first().map(|part| &costs[part.index as usize]);
        let words = largest.into_iter().flat_map(|cost| [&cost.cause, &cost.detail, &cost.site]);
        let words = Vec::from_iter(words.flatten().cloned()).join(" ");
        let own = format!("{} on its way, led by: {words}", duration(entry.own_ns));
        canvas.bar(rank, "own", Interval::new(ready - entry.own_ns, ready), &own);
        let more = format!("{} more than its peers: {own}", duration(extra));
        canvas.bar(rank, "extra", Interval::new(ready - extra, ready), &more);

        let name = title(graph.members.signature(call));
        let [waits, moves] = [wait, entry.duration - wait].map(duration);
        let title = format!("{name}: transfers for {moves}, after waiting {waits}");
        canvas.bar(
            rank,
            "waits",
            Interval::new(time, time + wait),
            &format!("{name}: waits {waits}"),
        );
        canvas.bar(rank, "moves", Interval::new(time + wait, time + entry.duration), &title);
        if differs(call) {
            let title = format!("Not the call of its peers: {title}");
            canvas.bar(rank, "differs", Interval::new(time, time + entry.duration), &title);
            canvas.words(rank, time, "", &name);
        }
        if WORTH_AN_ARROW.is_exceeded(wait, entry.own_ns + entry.duration) {
            let last = timed.arrivals[arrived - 1];
            canvas.arrow(last.call.rank, rank, last.time);
        }
    }
}
