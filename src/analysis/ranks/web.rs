//! One graph across ranks, and its replay. A visit arrives after the rank's own work, and ends
//! after the members that it waits for have arrived.

use super::meetings::{Meeting, Members, Seat};
use crate::analysis::ledger::{State, Visit};
use crate::trace::{MICROSECOND, Ns, Pattern};

/// A figure for each visit of each rank.
pub type PerVisit<T> = Vec<Vec<T>>;

pub struct Web<'a> {
    pub members: &'a Members<'a>,
    /// Each comes after those that its members' arrivals depend on.
    pub meetings: Vec<Gathering<'a>>,
    /// The time from a visit's arrival until the last that it waited for came.
    pub waits: PerVisit<Ns>,
    /// What brings each rank's last times onto the common clock.
    pub offsets: Vec<Ns>,
}

/// A meeting on one clock.
pub struct Gathering<'a> {
    pub meeting: &'a Meeting,
    /// Those that have times, the first to arrive first.
    pub arrivals: Vec<Arrival>,
    /// It has several members, and is in the steady state of all.
    pub counts: bool,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub seat: Seat,
    pub time: Ns,
    /// How many had arrived when it ended.
    pub reach: usize,
}

/// What a fix takes off the way to a visit, and off its transfer.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    pub way: Ns,
    pub transfer: Ns,
}

/// How a rank's clock is moved, and the lowest rank whose clock that is known to agree with.
#[derive(Clone, Copy)]
struct Clock {
    offset: Ns,
    agrees_with: usize,
}

impl Members<'_> {
    pub fn per_visit<T: Clone>(&self, value: T) -> PerVisit<T> {
        self.ledgers.iter().map(|it| vec![value.clone(); it.visits.len()]).collect()
    }

    /// No member could end before the last came, so all ended at about the same moment.
    fn end_together(&self, seats: &[Seat]) -> bool {
        let joins_all = |&seat: &Seat| {
            let requests = &self.ledgers[seat.rank].requests;
            self.visit(seat).calls.iter().all(|&(it, _)| requests[it as usize].pattern.joins_all())
        };
        let has_waited = |recv: Seat, send: Seat| {
            let [waiter, sender] = [recv, send].map(|it| self.visit(it));
            self.request(recv).pattern == Pattern::Recv
                && waiter.calls.len() + sender.calls.len() == 2
                && waiter.duration > 2 * sender.duration + 100 * MICROSECOND
        };
        seats.iter().all(joins_all)
            || matches!(*seats, [a, b] if has_waited(a, b) || has_waited(b, a))
    }
}

impl<'a> Web<'a> {
    pub fn new(members: &'a Members<'a>, meetings: &'a [Meeting]) -> Self {
        let timed = |it: &Meeting| {
            Vec::from_iter(it.seats.iter().copied().filter(|&seat| members.visit(seat).is_timed()))
        };
        let zero = members.ledgers.iter().filter_map(|it| it.zero_ns).min().unwrap_or(0);
        let clock = |agrees_with: usize| {
            let offset =
                members.ledgers[agrees_with].zero_ns.map_or(0, |own| (own - zero).min(1 << 55));
            Clock { offset, agrees_with }
        };
        let mut clocks = Vec::from_iter((0..members.ledgers.len()).map(clock));
        let order = in_order(members, meetings);
        // Going back first leaves the clocks as they stood at the start. They drift from there.
        order.iter().rev().for_each(|it| align(members, &timed(it), &mut clocks));
        let mut waits = members.per_visit(0);
        let gather = |meeting: &'a Meeting| {
            let seats = timed(meeting);
            align(members, &seats, &mut clocks);
            let arrival = |&seat: &Seat| Arrival {
                seat,
                time: members.visit(seat).start + clocks[seat.rank].offset,
                reach: 0,
            };
            let mut arrivals = Vec::from_iter(seats.iter().map(arrival));
            arrivals.sort_by_key(|it| it.time);
            for at in 0..arrivals.len() {
                let Arrival { seat, time, .. } = arrivals[at];
                let reach =
                    arrivals.partition_point(|it| it.time <= time + members.visit(seat).duration);
                arrivals[at].reach = reach;
                let wait = &mut waits[seat.rank][seat.visit as usize];
                *wait = (arrivals[reach - 1].time - time).max(*wait);
            }
            let counts =
                seats.len() > 1 && seats.iter().all(|&it| members.visit(it).state == State::Steady);
            Gathering { meeting, arrivals, counts }
        };
        let meetings = order.into_iter().map(gather).collect();
        Self { members, meetings, waits, offsets: clocks.iter().map(|it| it.offset).collect() }
    }

    pub fn counted(&self) -> impl Iterator<Item = &Gathering<'a>> + Clone {
        self.meetings.iter().filter(|it| it.counts)
    }

    pub fn wait(&self, seat: Seat) -> Ns {
        self.waits[seat.rank][seat.visit as usize]
    }

    /// Each rank's last steady visit, and its steady state up to the end of that.
    pub fn spans(&self) -> impl Iterator<Item = ((usize, usize), Ns)> {
        self.members.ledgers.iter().enumerate().filter_map(|(rank, ledger)| {
            let is_steady = |it: &Visit| it.state == State::Steady;
            let (first, last) = (
                ledger.visits.iter().find(|it| is_steady(it))?,
                ledger.visits.iter().rposition(is_steady)?,
            );
            Some((
                (rank, last),
                ledger.visits[last].end() - (first.start - first.queued_ns() - first.own_ns),
            ))
        })
    }

    pub fn span_ns(&self) -> Ns {
        self.spans().map(|(_, ns)| ns).max().unwrap_or(0)
    }

    /// How much shorter the steady state would be.
    pub fn replay(&self, cut: impl Fn(Seat) -> Cut) -> Ns {
        // How much sooner each visit ends.
        let mut gains = self.members.per_visit(None::<Ns>);
        let mut latest = Vec::new();
        for Gathering { arrivals, .. } in &self.meetings {
            latest.clear();
            for &Arrival { seat, time, .. } in arrivals {
                let sooner =
                    arrives_sooner(self.members.visit(seat), cut(seat).way, &gains[seat.rank]);
                latest.push((time - sooner).max(latest.last().copied().unwrap_or(Ns::MIN)));
            }
            for &Arrival { seat, time, reach } in arrivals {
                let gain = time + self.wait(seat) - latest[reach - 1] + cut(seat).transfer;
                let known = &mut gains[seat.rank][seat.visit as usize];
                *known = Some(gain.clamp(0, 1 << 56).min(known.unwrap_or(Ns::MAX)));
            }
        }
        let after = self.spans().map(|((rank, last), ns)| ns - gains[rank][last].unwrap_or(0));
        self.span_ns() - after.max().unwrap_or(0)
    }
}

fn arrives_sooner(visit: &Visit, cut: Ns, gains: &[Option<Ns>]) -> Ns {
    let gain = |earlier: u32| gains[earlier as usize].unwrap_or(0);
    let by_input = visit.feeder.map_or(0, gain) + cut + visit.queued_ns();
    visit.follows.map_or(by_input, |(earlier, later)| by_input.min(gain(earlier) + (-later).max(0)))
}

fn align(members: &Members, seats: &[Seat], clocks: &mut [Clock]) {
    let first = seats.iter().min_by_key(|it| (clocks[it.rank].agrees_with, it.rank));
    if let Some(&first) = first.filter(|_| members.end_together(seats)) {
        let Clock { offset, agrees_with } = clocks[first.rank];
        let end = members.visit(first).end() + offset;
        for &seat in seats {
            let offset = (end - members.visit(seat).end()).clamp(-1 << 58, 1 << 58);
            clocks[seat.rank] = Clock { offset, agrees_with };
        }
    }
}

/// Roughly by time, and never before a meeting that it depends on.
fn in_order<'m>(members: &Members, meetings: &'m [Meeting]) -> Vec<&'m Meeting> {
    let mut of_visit = members.per_visit(Vec::new());
    for (at, meeting) in meetings.iter().enumerate() {
        meeting.seats.iter().for_each(|seat| of_visit[seat.rank][seat.visit as usize].push(at));
    }
    let progress =
        |Seat { rank, visit, .. }: Seat| (u64::from(visit) << 24) / of_visit[rank].len() as u64;
    let mut stack = Vec::from_iter((0..meetings.len()).map(|at| (at, false)));
    stack.sort_by_cached_key(|&(at, _)| std::cmp::Reverse((progress(meetings[at].seats[0]), at)));
    let (mut is_seen, mut order) = (vec![false; meetings.len()], Vec::new());
    while let Some((at, is_back)) = stack.pop() {
        if is_back {
            order.push(&meetings[at]);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            stack.push((at, true));
            for &seat in &meetings[at].seats {
                let earlier =
                    members.visit(seat).earlier().flat_map(|it| &of_visit[seat.rank][it as usize]);
                stack.extend(earlier.filter(|&&it| !is_seen[it]).map(|&it| (it, false)));
            }
        }
    }
    order
}
