//! Draws the ranks on one clock, with arrows from the last to arrive to those that waited.

use std::collections::BTreeSet;

use super::escaped;
use crate::analysis::ledger::{Signature, State};
use crate::analysis::ranks::Job;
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
const STEPS_IN_VIEW: f64 = 4.0;
/// Shorter waits, as a share of the own time and the collective, get no arrow.
const WORTH_AN_ARROW: Ratio = Ratio::percent(10);
/// In pixels.
const ROW: usize = 34;
const AXIS: usize = 22;

const LEGEND: &str = "<div class=legend><button value=0.5 aria-label='Zoom out'>−</button> \
    <button value=2 aria-label='Zoom in'>+</button><i class=own></i>own work<i class=extra></i>more than its \
    peers<i class=waits></i>waiting<i class=moves></i>transfer<i class=open></i>never ends</div>";

struct Canvas {
    time: Interval,
    rows: Vec<usize>,
    shapes: String,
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
        self.shapes += &format!(
            r#"<rect class="{class}" x="{x:.5}%" width="{width:.5}%" y="{y}" height="{height}"><title>{title}</title></rect>"#
        );
    }

    fn arrow(&mut self, from: usize, to: usize, time: Ns) {
        if let Some((from, to)) = self.y(from).zip(self.y(to)) {
            let (x, y1, y2) = (self.x(time), from + 21, to + 21);
            self.arrows +=
                &format!(r#"<line class="arrow" x1="{x:.5}%" x2="{x:.5}%" y1="{y1}" y2="{y2}"/>"#);
        }
    }

    fn axis(&self, screens: f64) -> String {
        let least = (self.time.duration() as f64 / (8.0 * screens)).max(1.0);
        let power = 10_f64.powf(least.log10().floor());
        let spacing = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|&spacing| spacing >= least)
            .unwrap_or(least);
        let tick = |since: Ns| {
            let (x, label) = (self.x(self.time.start + since), duration(since));
            format!(
                r#"<line class="tick" x1="{x:.5}%" x2="{x:.5}%" y2="100%"/><text x="{x:.5}%" dx="3" y="14">{label}</text>"#
            )
        };
        (0..self.time.duration()).step_by(spacing as usize).map(tick).collect()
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

/// The call that a rank of a hung job never left: when it began, and its title.
fn open_call(graph: &JobGraph, rank: usize) -> Option<(usize, Ns, String)> {
    let ledger = graph.members.ledgers[rank];
    let ended = ledger.entries.iter().rposition(|entry| entry.is_timed()).map_or(0, |at| at + 1);
    let open = ledger.entries[ended..].iter().find(|entry| entry.state == State::Open)?;
    Some((rank, open.start + graph.offsets[rank], title(ledger.signatures_of(open).next()?)))
}

fn title(call: &Signature) -> String {
    format!("{} {}", call.function, call.site.as_deref().unwrap_or_default())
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

    let is_shown =
        |timed: &&TimedCollective| timed.is_steady || timing.is_none() && timed.arrivals.len() > 1;
    let shown = Vec::from_iter(graph.collectives.iter().filter(is_shown));
    let most = if is_hung { LAST_COLLECTIVES } else { MOST_BARS / rows.len() };
    let shown = &shown[shown.len().saturating_sub(most)..];
    let mut open = Vec::new();
    if is_hung {
        open.extend(rows.iter().filter_map(|&rank| open_call(&graph, rank)));
    }
    let arrivals = shown.iter().flat_map(|timed| &timed.arrivals);
    let ended =
        arrivals.map(|it| Interval::new(it.time, it.time + members.entry(it.call).duration));
    let begun = open.iter().map(|&(_, start, _)| Interval::new(start, start + MICROSECOND));
    let mut time = ended.chain(begun).reduce(Interval::hull).filter(|it| it.duration() > 0)?;
    if !open.is_empty() {
        // Room for the calls that never end.
        time.end += time.duration() / 4;
    }

    let mut canvas = Canvas { time, rows, shapes: String::new(), arrows: String::new() };
    let excesses = excesses(&graph);
    let rotates = timing.is_some_and(|timing| timing.delays.rotation.is_some());
    let excess = |call: Participant| {
        if rotates || blamed.contains(&call.rank) { excesses[call].ns } else { 0 }
    };
    for timed in shown {
        draw_collective(&mut canvas, &graph, timed, excess);
    }
    for (rank, start, title) in open {
        canvas.bar(rank, "open", Interval::new(start, time.end), &title);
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
        r#"{LEGEND}<div class="picture"><div class="names">{}</div><div class="track" tabindex="0"{}><svg style="width:{:.0}%" height="{}" role="img" aria-label="Collectives of each rank"><marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L6 3L0 6z"/></marker>{}{}{}</svg></div></div><output>Arrows lead from the last to arrive to those that waited. {left_out}</output>"#,
        String::from_iter(canvas.rows.iter().map(label)),
        if is_hung { " data-end=1" } else { "" },
        100.0 * screens,
        AXIS + ROW * canvas.rows.len(),
        canvas.axis(screens),
        canvas.shapes,
        canvas.arrows,
    ))
}

fn draw_collective(
    canvas: &mut Canvas,
    graph: &JobGraph,
    timed: &TimedCollective,
    excess: impl Fn(Participant) -> Ns,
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
        let title = format!("{name}: waits {waits}, then transfers for {moves}");
        canvas.bar(rank, "waits", Interval::new(time, time + wait), &title);
        canvas.bar(rank, "moves", Interval::new(time + wait, time + entry.duration), &title);
        if WORTH_AN_ARROW.is_exceeded(wait, entry.own_ns + entry.duration) {
            let last = timed.arrivals[arrived - 1];
            canvas.arrow(last.call.rank, rank, last.time);
        }
    }
}
