//! What the page says about a block: its cause, its line, and the finding that has its fix.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use super::items::Layout;
use crate::analysis::attribution::path::largest_sums;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Blame;
use crate::analysis::findings::part::Part;
use crate::analysis::reason::Reason;
use crate::formats::sources::{self, SourceLine};
use crate::output::export::Subject;
use crate::output::export::subject::{Phase, Record, worst_instance};
use crate::output::report::{headroom, story};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Frame, Ns};

/// So many of the slowest steps or requests say what held them. Each costs a walk along its path.
const MOST_BROKEN_DOWN: usize = 1000;
const MOST_ROWS: usize = 5;
/// A cause with less of a step's time is no row of it.
const WORTH_A_ROW: Ratio = Ratio::percent(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Explanation {
    cause: Cause,
    reason: Option<Reason>,
    site: Option<Frame>,
    /// The places of the finding and of its part.
    part: Option<(usize, usize)>,
    /// The place of the hint that would shorten the block itself.
    hint: Option<usize>,
}

/// Numbers them from one as they come, which leaves zero for none.
pub struct Explanations<'a> {
    subject: &'a Subject<'a>,
    all: IndexSet<Explanation, FxBuildHasher>,
    /// A block may have several causes. The worst instance of a finding shows that finding's.
    of_worst: FxHashMap<Record, u32>,
}

impl<'a> Explanations<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let mut explanations =
            Self { subject, all: IndexSet::default(), of_worst: FxHashMap::default() };
        for (index, finding) in subject.advised().iter().enumerate() {
            let number = explanations.of_finding(index);
            if let (_, Some(record)) = worst_instance(finding) {
                explanations.of_worst.entry(record).or_insert(number);
            }
        }
        explanations
    }

    pub fn of_finding(&mut self, index: usize) -> u32 {
        let part = &self.subject.advised()[index].parts[0];
        let site = part.sites.first().copied();
        self.number(Explanation {
            cause: part.cause,
            reason: part.reason,
            site,
            part: Some((index, 0)),
            hint: None,
        })
    }

    pub fn of_record(&mut self, record: Record) -> u32 {
        let of_worst = self.of_worst.get(&record).copied();
        let blamed = || {
            let (blame, at) = self.subject.blame(record)?;
            Some(self.of_blame(blame, at, self.hint_for(record)))
        };
        of_worst.or_else(blamed).unwrap_or(0)
    }

    fn hint_for(&self, record: Record) -> Option<usize> {
        let Subject { analysis, diagnosis, is_timed: true, .. } = self.subject else { return None };
        let Record::Op(op) = record else { return None };
        diagnosis.all_hints().position(|hint| {
            let mut all = analysis.pieces().whole.opportunities().iter();
            all.any(|found| found.waste == hint.waste && found.shortens(op))
        })
    }

    fn of_blame(&mut self, blame: Blame, at: Ns, hint: Option<usize>) -> u32 {
        let Subject { analysis, diagnosis, is_timed, .. } = self.subject;
        let site = blame.site.map(|site| *analysis.frame(site));
        let part = analysis.finding_for(diagnosis, blame, at).filter(|_| *is_timed);
        self.number(Explanation { cause: blame.cause, reason: blame.task.reason, site, part, hint })
    }

    fn number(&mut self, explanation: Explanation) -> u32 {
        self.all.insert_full(explanation).0 as u32 + 1
    }

    /// By item, the time that its step or request lost to each explanation, the most first.
    pub fn of_rounds(&mut self, layout: &Layout) -> Value {
        let subject = self.subject;
        let paths = FxHashMap::from_iter(subject.analysis.slowest_paths(MOST_BROKEN_DOWN));
        let rounds = layout.items.iter().enumerate().filter_map(|(position, item)| {
            let (Record::Phase(at), 0) = (item.record, item.merged) else { return None };
            let (Phase::Step(number) | Phase::Request(number), time) = subject.phases[at as usize]
            else {
                return None;
            };
            let path = paths.get(&(number as usize - 1))?;
            let middle = time.start.midpoint(time.end);
            let lost = path.by_blame.iter().filter(|(blame, _)| blame.cause != Cause::NoRequest);
            let lost = largest_sums(
                lost.map(|(&blame, blamed)| (self.of_blame(blame, middle, None), blamed.time)),
            );
            let notable = lost
                .into_iter()
                .take(MOST_ROWS)
                .filter(|&(_, lost)| WORTH_A_ROW.is_reached(lost, path.length()));
            Some((position.to_string(), json!(Vec::from_iter(notable))))
        });
        Value::Object(rounds.collect())
    }

    pub fn tell(&self, rank: impl Fn(Cause) -> Option<usize>) -> Value {
        let trace = self.subject.trace;
        Value::from_iter(self.all.iter().map(|explanation| {
            let Explanation { cause, reason, site, part, hint } = *explanation;
            let hint = hint.and_then(|at| self.subject.diagnosis.all_hints().nth(at));
            let own = part.map(|(finding, part)| &self.subject.advised()[finding].parts[part]);
            let marked = own.and_then(Part::marked_site).filter(|frame| Some(frame.site()) == site);
            json!({
                "cause": rank(cause),
                "reason": reason.map(Reason::name),
                "summary": own.map_or(cause.summary(), |part| &part.summary),
                "site": site.map(|frame| trace.frame_site(&frame)),
                "source": marked.or(site).and_then(|frame| sources::line(trace, &frame)).map(|line| source(&line)),
                "finding": part.map(|(finding, _)| finding),
                "fix": own.map(|part| &part.fix),
                "hint": hint.map(|hint| format!("This could be faster: {}. {}", hint.summary, headroom::fix(hint))),
            })
        }))
    }
}

pub fn source(line: &SourceLine) -> Value {
    json!({ "number": line.number, "parts": line.parts(), "doubt": story::doubt(line) })
}
