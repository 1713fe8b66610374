//! What a timeline says about a record. Records that are alike share one label.

use rustc_hash::FxHashMap;

use super::Subject;
use super::subject::{Phase, Record};
use crate::analysis::cause::Cause;
use crate::analysis::libraries::symbols::short_function_name;
use crate::plumbing::units;
use crate::trace::{ApiId, OverheadKind, RangeKind, TextId, Trace, Work, WorkId};

/// Each number takes a label, so the steps of a longer loop go without.
const MAX_NUMBERED_STEPS: usize = 20_000;

pub struct Label {
    pub name: String,
    /// Decides its colour on the page, and is its category in Perfetto.
    pub style: &'static str,
    /// A kernel's whole name, where `name` is shorter.
    pub full: Option<String>,
    pub cause: Option<Cause>,
    pub is_open: bool,
    /// Of a step or a request.
    pub is_slow: bool,
    pub facts: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Work(WorkId),
    Call { api: ApiId, is_open: bool, cost: Option<Cause> },
    Unfinished { api: ApiId, kernel: Option<TextId> },
    Range { name: TextId, is_operator: bool },
    Overhead(&'static str),
    Idle(Cause),
    StartUp,
    Round { noun: &'static str, number: Option<u32>, is_slow: bool },
}

#[derive(Default)]
pub struct Labels {
    pub all: Vec<Label>,
    positions: FxHashMap<Key, u32>,
}

impl Labels {
    /// The position of the record's label in `all`, where it is added if it is new.
    pub fn position(&mut self, subject: &Subject, record: Record) -> u32 {
        let key = Key::of(subject, record);
        *self.positions.entry(key).or_insert_with(|| {
            self.all.push(key.label(subject.trace));
            self.all.len() as u32 - 1
        })
    }
}

/// A number that two records share if they share a label.
pub fn likeness(subject: &Subject, record: Record) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, Key::of(subject, record))
}

impl Key {
    fn of(subject: &Subject, record: Record) -> Self {
        let trace = subject.trace;
        match record {
            Record::Op(op) => Self::Work(trace.ops[op].work),
            Record::Call(id) => Self::Call {
                api: trace.calls[id].api,
                is_open: trace.calls[id].is_open,
                cost: subject.cost_of(id),
            },
            Record::Unfinished(id) => {
                Self::Unfinished { api: trace.calls[id].api, kernel: trace.arguments_of(id).kernel }
            }
            Record::Range(at) => {
                let range = &trace.ranges[at as usize];
                Self::Range { name: range.name, is_operator: range.kind == RangeKind::Operator }
            }
            Record::Overhead(at) => Self::Overhead(match trace.overheads[at as usize].kind {
                OverheadKind::ModuleLoad => "module load",
                OverheadKind::FunctionLoad => "function load",
                OverheadKind::Compilation => "compilation",
                OverheadKind::CommandBufferFull => "launch queue full",
                OverheadKind::HostNode => "host node",
                OverheadKind::Profiler => "profiler",
                OverheadKind::Other => "overhead",
            }),
            Record::Idle(at) => Self::Idle(subject.idle[at as usize].blame.cause),
            Record::Phase(at) => match subject.phases[at as usize].0 {
                Phase::StartUp => Self::StartUp,
                phase @ (Phase::Step(number) | Phase::Request(number)) => Self::Round {
                    noun: if matches!(phase, Phase::Step(_)) { "step" } else { "request" },
                    number: (subject.phases.len() <= MAX_NUMBERED_STEPS).then_some(number),
                    is_slow: subject.are_slow[number as usize - 1],
                },
            },
        }
    }

    fn label(self, trace: &Trace) -> Label {
        let plain = |name: &str, style| Label {
            name: name.to_owned(),
            style,
            full: None,
            cause: None,
            is_open: false,
            is_slow: false,
            facts: Vec::new(),
        };
        match self {
            Self::Work(id) => {
                let work = &trace.works[id];
                let label = plain(&trace.work_label(work), work.kind_name());
                let full = matches!(work, Work::Kernel(_)).then(|| trace.work_name(work).into());
                Label { full: full.filter(|full| *full != label.name), facts: facts(work), ..label }
            }
            Self::Unfinished { api, kernel } => {
                let name = kernel.map_or(trace.apis[api].name.clone(), |it| {
                    short_function_name(&trace.texts[it])
                });
                Label { is_open: true, ..plain(&name, "kernel") }
            }
            Self::Call { api, is_open, cost } => {
                let api = &trace.apis[api];
                let style = if api.kind.is_wait() { "wait" } else { "call" };
                Label { is_open, cause: cost, ..plain(&api.name, style) }
            }
            Self::Range { name, is_operator } => {
                plain(&trace.texts[name], if is_operator { "operator" } else { "range" })
            }
            Self::StartUp => plain("start-up", "start-up"),
            Self::Round { noun, number, is_slow } => {
                let name = number.map_or(noun.into(), |number| format!("{noun} {number}"));
                Label { is_slow, ..plain(&name, "step") }
            }
            Self::Overhead(name) => plain(name, "overhead"),
            Self::Idle(cause) => Label { cause: Some(cause), ..plain(cause.name(), "idle") },
        }
    }
}

fn facts(work: &Work) -> Vec<(&'static str, String)> {
    let shape = |[x, y, z]: [u32; 3]| (x > 0).then(|| format!("{x} × {y} × {z}"));
    let facts = match work {
        Work::Kernel(kernel) => {
            let shared =
                u64::from(kernel.static_shared_bytes) + u64::from(kernel.dynamic_shared_bytes);
            let registers = kernel.registers_per_thread;
            vec![
                ("grid", shape(kernel.grid)),
                ("block", shape(kernel.block)),
                ("registers", (registers > 0).then(|| registers.to_string())),
                ("shared memory", (shared > 0).then(|| units::bytes(shared))),
            ]
        }
        Work::Copy(copy) => {
            vec![("memory", Some(format!("{} to {}", copy.from.name(), copy.to.name())))]
        }
        Work::Memset { memory, .. } => vec![("memory", Some(memory.name().to_owned()))],
        Work::Graph { .. } => Vec::new(),
    };
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
