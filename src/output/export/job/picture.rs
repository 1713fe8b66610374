//! Draws the ranks on one clock, with arrows from the last to arrive to those that waited.

use std::collections::BTreeSet;

use super::escaped;
use crate::analysis::ledger::State;
use crate::analysis::ranks::excess::excesses;
use crate::analysis::ranks::meetings::Seat;
use crate::analysis::ranks::verdict::{Verdict, members};
use crate::analysis::ranks::web::{Gathering, Web};
use crate::output::report::ranks::JobReport;
use crate::plumbing::units::{count, duration};
use crate::trace::{Interval, Ns};

const MOST_ROWS: usize = 48;
const MOST_VISITS: usize = 12_000;
/// Before a hang or a mismatch.
const LAST_MEETINGS: usize = 12;
const STEPS_IN_VIEW: f64 = 4.0;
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
        let Some(top) = self.y(rank).filter(|_| time.duration() > 0) else { return };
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
            .map(|it| it * power)
            .into_iter()
            .find(|&it| it >= least)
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
    let verdict = report.job.verdict().filter(|it| !it.places.is_empty());
    let picture = verdict.and_then(|it| draw_window(report, it));
    picture.unwrap_or("<p>These traces have no collectives that could be matched. <code>cuwhy view</code> on one of them shows its timeline.</p>".into())
}

fn draw_window(report: &JobReport, verdict: &Verdict) -> Option<String> {
    let (_, members) = members(&report.job.ranks, report.job.member(verdict, 0).window);
    let meetings = members.meetings();
    let web = Web::new(&members, &meetings);
    let late = verdict.pace.iter().flat_map(|it| &it.delays.stragglers).map(|it| it.rank);
    let blamed = BTreeSet::from_iter(
        late.chain(verdict.discord.iter().flat_map(|it| &it.culprits).map(|it| it.rank))
            .take(MOST_ROWS / 2),
    );
    let sample = (0..members.ledgers.len()).step_by(members.ledgers.len().div_ceil(MOST_ROWS));
    let rows = Vec::from_iter(BTreeSet::from_iter(sample.chain(blamed.iter().copied())));
    let is_hung = report.job.is_hung();
    let mut shown = Vec::from_iter(
        web.meetings
            .iter()
            .filter(|it| it.counts || verdict.pace.is_none() && it.arrivals.len() > 1),
    );
    shown.drain(
        ..shown.len().saturating_sub(if is_hung {
            LAST_MEETINGS
        } else {
            MOST_VISITS / rows.len()
        }),
    );
    let visits = shown.iter().flat_map(|it| &it.arrivals);
    let mut time = visits
        .map(|it| Interval::new(it.time, it.time + members.visit(it.seat).duration))
        .reduce(Interval::hull)
        .unwrap_or_default();
    let mut open = Vec::new();
    for &rank in rows.iter().filter(|_| is_hung) {
        let ledger = members.ledgers[rank];
        let ended = ledger.visits.iter().rposition(|it| it.is_timed()).map_or(0, |at| at + 1);
        let first = ledger.visits[ended..].iter().find(|it| it.state == State::Open);
        open.extend(first.map(|it| {
            (rank, it.start + web.offsets[rank], &ledger.requests[it.calls[0].0 as usize])
        }));
    }
    if let Some(entries) =
        open.iter().map(|it| Interval::new(it.1, it.1 + 1000)).reduce(Interval::hull)
    {
        time = if shown.is_empty() { entries } else { time.hull(entries) };
        time.end += time.duration() / 4;
    }
    (time.duration() > 0).then_some(())?;

    let mut canvas = Canvas { time, rows, shapes: String::new(), arrows: String::new() };
    let excesses = excesses(&web);
    for gathering in shown {
        draw_meeting(&mut canvas, &web, gathering, |seat| {
            let is_blamed = blamed.contains(&seat.rank)
                || verdict.pace.as_ref().is_some_and(|it| it.delays.rotation.is_some());
            if is_blamed { excesses[seat.rank][seat.visit as usize].ns } else { 0 }
        });
    }
    for &(rank, start, call) in &open {
        let title = format!("{} {}", call.function, call.site.as_deref().unwrap_or_default());
        canvas.bar(rank, "open", Interval::new(start, time.end), &title);
        let culprit = blamed.first().filter(|_| !blamed.contains(&rank));
        culprit.inspect(|&&culprit| canvas.arrow(culprit, rank, time.end - time.duration() / 10));
    }

    let (name, noun) = (report.namer(), report.noun());
    let label = |&rank: &usize| {
        let class = if blamed.contains(&rank) { " class=blamed" } else { "" };
        format!("<div{class}>{noun} {}</div>", escaped(&name(report.job.member(verdict, rank))))
    };
    let screens = verdict
        .pace
        .as_ref()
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

fn draw_meeting(
    canvas: &mut Canvas,
    web: &Web,
    gathering: &Gathering,
    excess: impl Fn(Seat) -> Ns,
) {
    for it in &gathering.arrivals {
        let (rank, visit, request) =
            (it.seat.rank, web.members.visit(it.seat), web.members.request(it.seat));
        let (ready, wait, extra) =
            (it.time - visit.queued_ns(), web.wait(it.seat), excess(it.seat).min(visit.own_ns));
        let burden =
            visit.burdens.first().map(|&(at, _)| &web.members.ledgers[rank].burdens[at as usize]);
        let words = burden.into_iter().flat_map(|it| [&it.cause, &it.detail, &it.site]).flatten();
        let own = format!(
            "{} on its way, led by: {}",
            duration(visit.own_ns),
            Vec::from_iter(words.cloned()).join(" ")
        );
        canvas.bar(rank, "own", Interval::new(ready - visit.own_ns, ready), &own);
        canvas.bar(
            rank,
            "extra",
            Interval::new(ready - extra, ready),
            &format!("{} more than its peers: {own}", duration(extra)),
        );
        let call = format!("{} {}", request.function, request.site.as_deref().unwrap_or_default());
        let title = format!(
            "{call}: waits {}, then transfers for {}",
            duration(wait),
            duration(visit.duration - wait)
        );
        canvas.bar(rank, "waits", Interval::new(it.time, it.time + wait), &title);
        canvas.bar(rank, "moves", Interval::new(it.time + wait, it.time + visit.duration), &title);
        if 10 * wait > visit.own_ns + visit.duration {
            let last = gathering.arrivals[it.reach - 1];
            canvas.arrow(last.seat.rank, rank, last.time);
        }
    }
}
