//! Kernels that a known change would make faster, as far as their names, their launch shapes and
//! their neighbours show. Each rule says which operations would get shorter, and by how much.

mod arithmetic;
mod fusion;
mod kind;
mod memory;
mod occupancy;
mod survey;

pub use kind::{HeadroomKind, Waste};
use rustc_hash::FxHashMap;
use strum::IntoEnumIterator;
use survey::{Claims, Survey};

use crate::plumbing::ratio::Ratio;
use crate::trace::{IdVec, Ns, OpId, Scope, Trace};

/// A change that saves less of the GPU's work than this, in the middle of its range, is not looked at.
const WORTH_CHANGING: Ratio = Ratio::percent(5);

/// How much of an operation's time a change would save, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saving {
    low: u8,
    high: u8,
}

/// A point in the range of a saving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outlook {
    Low,
    Middle,
    High,
}

impl Saving {
    const fn percent(low: u8, high: u8) -> Self {
        Self { low, high }
    }

    /// For an operation that would run at least and at most so many times as fast.
    const fn of_speed_up(least: f64, most: f64) -> Self {
        Self::percent((100.0 - 100.0 / least) as u8, (100.0 - 100.0 / most) as u8)
    }

    /// At best the operation is no longer launched.
    pub fn may_remove(self) -> bool {
        self.high == 100
    }

    pub fn of(self, duration: Ns, outlook: Outlook) -> Ns {
        let (low, high) = (i128::from(self.low), i128::from(self.high));
        let twice = match outlook {
            Outlook::Low => 2 * low,
            Outlook::Middle => low + high,
            Outlook::High => 2 * high,
        };
        (i128::from(duration) * twice / 200) as Ns
    }
}

/// One change, and what it does to each operation. Whether the program would gain as much is for
/// the replay to say.
pub struct Opportunity {
    pub waste: Waste,
    pub savings: IdVec<OpId, Saving>,
    /// What those operations take in all.
    pub time_ns: Ns,
    saved_ns: Ns,
}

impl Opportunity {
    pub fn shortens(&self, op: OpId) -> bool {
        self.savings[op].high > 0
    }

    /// The operations that would get shorter.
    pub fn ops(&self) -> impl Iterator<Item = OpId> {
        self.savings.ids().filter(|&op| self.shortens(op))
    }
}

/// The largest saving first. `steady` is the part of the trace to judge.
pub fn find(trace: &Trace, steady: &Scope) -> Vec<Opportunity> {
    let survey = &Survey::new(trace, steady);
    let worthwhile = |waste: Waste| {
        let claims = claims(survey, waste);
        let duration = |op: OpId| steady.clip(trace.ops[op].interval());
        let saved = claims.iter().map(|&(op, saving)| saving.of(duration(op), Outlook::Middle));
        let saved_ns = saved.fold(0, Ns::saturating_add);
        (saved_ns > 0 && WORTH_CHANGING.is_reached(saved_ns, survey.all_ns)).then(|| {
            let mut savings = IdVec::from(vec![Saving::default(); trace.ops.len()]);
            claims.iter().for_each(|&(op, saving)| savings[op] = saving);
            let time_ns = claims.iter().map(|&(op, _)| duration(op)).fold(0, Ns::saturating_add);
            Opportunity { waste, savings, time_ns, saved_ns }
        })
    };
    let mut found = Vec::from_iter(Waste::iter().filter_map(worthwhile));
    found.sort_by_key(|opportunity| std::cmp::Reverse(opportunity.saved_ns));
    found
}

fn claims(survey: &Survey, waste: Waste) -> Claims {
    match waste {
        Waste::NoTf32 => arithmetic::no_tf32(survey),
        Waste::NoHalves => arithmetic::no_halves(survey),
        Waste::Doubles => arithmetic::doubles(survey),
        Waste::OddSizes => {
            // There the odd dimension is the sequence's length, which a fused kernel takes as it is.
            let mut claims = memory::odd_sizes(survey);
            if !claims.is_empty() {
                let attention = FxHashMap::from_iter(fusion::attention(survey));
                claims.retain(|(op, _)| !attention.contains_key(op));
            }
            claims
        }
        Waste::ChannelsFirst => memory::channels_first(survey),
        Waste::Memsets => memory::memsets(survey),
        Waste::DeviceCopies => memory::device_copies(survey),
        Waste::SpelledAttention => fusion::attention(survey),
        Waste::SpelledOptimizer => fusion::optimizer(survey),
        Waste::SeparateKernels => fusion::separate_kernels(survey),
        Waste::SmallGrid => occupancy::small_grids(survey),
    }
}
