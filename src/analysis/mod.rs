//! Works out from a trace what repeats, who waited for whom, why, and what a fix would gain.
//!
//! Commands ask `Analysis`, which hands each question to the module that answers it.

pub mod attribution;
pub mod cause;
pub mod causes;
pub mod evidence;
pub mod findings;
pub mod graph;
pub mod hang;
pub mod headroom;
pub mod ledger;
pub mod libraries;
pub mod prediction;
pub mod ranks;
pub mod reason;
pub mod replay;
pub mod rounds;
pub mod rulebook;
pub mod stats;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::attribution::chain::{self, Chain};
use self::attribution::gap_causes;
use self::attribution::idle::{self, IdleSlice};
use self::attribution::kernel_lines::{self, KernelAtLine};
use self::attribution::links::Links;
use self::attribution::occurrences::{self, Occurrence};
use self::attribution::overview::Attribution;
use self::attribution::path::CriticalPath;
use self::attribution::paths;
use self::attribution::piece::TracePieces;
use self::attribution::readbacks::{self, Readbacks};
use self::attribution::serialization::Serialization;
use self::cause::Cause;
use self::evidence::background::Background;
use self::evidence::blame::Blame;
use self::evidence::sites::SiteId;
use self::findings::diagnosis::Diagnosis;
use self::findings::finding::Finding;
use self::findings::whatif::{Removal, Whatif};
use self::headroom::Opportunity;
use self::prediction::replays::{ReplayCache, Replays};
use self::prediction::scenario::Scenario;
use self::rounds::Rounds;
use self::rulebook::PinnedRates;
use self::stats::Gap;
use crate::trace::{CallId, Frame, IdVec, Interval, Ns, OpId, Scope, Trace};

/// Its ids of operations and calls are the whole trace's, however that is cut.
pub struct Analysis<'t> {
    attribution: Attribution<'t>,
    cache: ReplayCache,
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace, scope: &'t Scope) -> Self {
        Self::of_rounds(trace, scope, Rounds::find(trace, scope), None)
    }

    /// For a caller that knows the rounds already, as when it has narrowed the scope to them.
    pub fn of_rounds(
        trace: &'t Trace,
        scope: &'t Scope,
        rounds: Rounds,
        rates: Option<PinnedRates>,
    ) -> Self {
        let pieces = TracePieces::new(Background::new(trace, scope, rounds, rates));
        Self { attribution: Attribution::new(pieces), cache: ReplayCache::default() }
    }

    pub fn pieces(&self) -> &TracePieces<'t> {
        &self.attribution.pieces
    }

    pub fn trace(&self) -> &'t Trace {
        self.attribution.whole().trace
    }

    pub fn scope(&self) -> &'t Scope {
        self.attribution.whole().scope
    }

    pub fn rounds(&self) -> &Rounds {
        &self.attribution.whole().rounds
    }

    /// The user's frame of a call, or of the sampled call that it repeats.
    pub fn site(&self, call: CallId) -> Option<&Frame> {
        let sites = &self.attribution.whole().sites;
        sites.of(call).map(|site| sites.frame(site))
    }

    pub fn frame(&self, site: SiteId) -> &Frame {
        self.attribution.whole().sites.frame(site)
    }

    /// The finding, and the part of it, whose fix reaches time that was lost at this moment.
    pub fn finding_for(
        &self,
        diagnosis: &Diagnosis,
        blame: Blame,
        at: Ns,
    ) -> Option<(usize, usize)> {
        diagnosis.finding_for(self.attribution.whole(), blame, at)
    }

    /// The critical path of each of the `most` slowest steps or requests, by its place among them.
    pub fn slowest_paths(&self, most: usize) -> Vec<(usize, CriticalPath)> {
        paths::of_slowest(&self.attribution.pieces, most)
    }

    /// Why the trace cannot show a cause, or not all of it.
    pub fn blind_spot(&self, cause: Cause) -> Option<&'static str> {
        (cause.rule().blind_spot)(self.attribution.whole())
    }

    /// The idle time of the chosen GPUs, by device and time.
    pub fn idle(&self) -> Vec<IdleSlice> {
        idle::slices(&self.attribution)
    }

    /// Idle time by cause over the chosen GPUs, most first.
    pub fn idle_by_cause(&self) -> Vec<(Cause, Ns)> {
        idle::by_cause(&self.attribution)
    }

    /// The main cause of each gap. In a stream's gap, other streams may be busy.
    pub fn gap_causes(&self, gaps: &[Gap]) -> Vec<Option<Cause>> {
        gap_causes::main_causes(&self.attribution.pieces, gaps)
    }

    /// Why the operation started when it did.
    pub fn chain(&self, op: OpId) -> Chain {
        chain::explain(&self.attribution.pieces, op)
    }

    /// What each operation and each call waited for last.
    pub fn links(&self, with_blames: bool) -> Links {
        Links::new(&self.attribution, with_blames)
    }

    /// For each cause, every place where it held something up, by time.
    pub fn occurrences(&self, causes: &[Cause]) -> Vec<Vec<Occurrence>> {
        occurrences::find(&self.attribution, causes)
    }

    /// How often the cause held something up noticeably, on the critical path or off it.
    pub fn holdups(&self, cause: Cause) -> usize {
        self.attribution.overview().totals.holdups[cause as usize]
    }

    /// Whether anything in the span is put down to the cause.
    pub fn has_seen(&self, cause: Cause) -> bool {
        self.attribution.overview().totals.last_seen[cause as usize].is_some()
    }

    /// The calls named Async that waited for GPU work or staged pageable memory.
    pub fn blocking_async_calls(&self) -> Vec<CallId> {
        occurrences::blocking_async_calls(&self.attribution)
    }

    /// The steady state's work by kernel and line, the most time first.
    pub fn kernel_lines(&self) -> Vec<KernelAtLine> {
        kernel_lines::find(self.attribution.whole())
    }

    /// What would shorten the steady state's operations, whether or not the program would gain.
    pub fn opportunities(&self) -> &[Opportunity] {
        self.attribution.whole().opportunities()
    }

    /// Longest total gap first.
    pub fn readbacks(&self) -> Vec<Readbacks> {
        readbacks::merge(&self.attribution.overview().totals.readbacks)
    }

    /// Longest total first.
    pub fn serializations(&self) -> Vec<Serialization> {
        self.attribution.overview().totals.serializations.longest_first()
    }

    /// The span of a replay with these causes removed everywhere.
    #[cfg(test)]
    pub fn span_without(&self, causes: &[Cause]) -> Ns {
        self.with_replays(|replays| replays.one(Scenario::without(causes)).span_ns)
    }

    /// The same for each of them by itself.
    pub fn spans_without_each(&self, causes: &[Cause]) -> Vec<Ns> {
        let scenarios = Vec::from_iter(causes.iter().map(|&cause| Scenario::without(&[cause])));
        let replayed = self.with_replays(|replays| replays.all(&scenarios));
        replayed.iter().map(|times| times.span_ns).collect()
    }

    /// Each removal is made at its call site, or everywhere.
    pub fn whatif(&self, removals: &[(Removal, Option<&str>)]) -> Result<Whatif> {
        Whatif::new(&self.attribution, &self.cache, removals)
    }

    /// For each finding, when each operation would run with its fix made, on the trace's clock.
    pub fn predict(&self, findings: &[&Finding]) -> Vec<IdVec<OpId, Interval>> {
        let scenarios = Vec::from_iter(findings.iter().map(|finding| finding.scenario()));
        let probes = self.cache.probes(&self.attribution);
        prediction::pass::op_times(&self.attribution, probes, &scenarios)
    }

    pub fn diagnosis(&self) -> Diagnosis {
        Diagnosis::new(&self.attribution, &self.cache)
    }

    fn with_replays<T>(&self, work: impl Fn(&Replays) -> T) -> T {
        Replays::run(&self.attribution, &self.cache, work)
    }
}
