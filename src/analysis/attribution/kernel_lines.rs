//! The GPU's time in the steady state, by the line that launched the work.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::analysis::evidence::background::Background;
use crate::analysis::libraries::kernels::{WorkClass, WorkFacts};
use crate::analysis::libraries::signs::SignCache;
use crate::trace::{Frame, IdVec, Ns, StackId, Work, WorkId};

/// The launches of one kernel, or one kind of copy, from one line.
#[derive(Clone, Copy, Debug)]
pub struct KernelAtLine {
    /// Without its shape or size.
    pub work: Work,
    pub class: WorkClass,
    pub site: Option<Frame>,
    /// The line in the `forward` of an installed module, such as a library's model or `nn.Linear`.
    pub module: Option<Frame>,
    pub count: u64,
    /// Clipped to the steady state.
    pub total_ns: Ns,
}

/// The most time first.
pub fn find(Background { trace, scope, rounds, sites, .. }: &Background) -> Vec<KernelAtLine> {
    let (steady, facts) = (scope.within(rounds.steady), WorkFacts::of_all(trace));
    let mut firsts = FxHashMap::default();
    let first_alike =
        |(id, work): (WorkId, &Work)| *firsts.entry(work.without_size()).or_insert(id);
    let first_alike: IdVec<WorkId, WorkId> = trace.works.entries().map(first_alike).collect();
    let mut signs = SignCache::new(trace);
    let modules: IdVec<StackId, _> =
        trace.stacks.iter().map(|stack| signs.module_line(stack)).collect();
    let mut totals = FxHashMap::<_, (u64, Ns)>::default();
    for (_, op) in steady.ops(trace) {
        let stack = op.call.and_then(|call| sites.origin(call));
        let (site, module) =
            stack.map(|stack| (sites.of_stack(stack), modules[stack])).unwrap_or_default();
        let (count, time) = totals.entry((first_alike[op.work], site, module)).or_default();
        (*count, *time) = (*count + 1, time.saturating_add(steady.clip(op.interval())));
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(key, (_, time))| (Reverse(time), key));
    let rows = totals.into_iter().map(|((work, site, module), (count, total_ns))| KernelAtLine {
        work: trace.works[work].without_size(),
        class: facts[work].class,
        site: site.map(|site| *sites.frame(site)),
        module,
        count,
        total_ns,
    });
    rows.collect()
}
