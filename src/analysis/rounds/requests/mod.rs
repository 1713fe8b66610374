//! The requests of a program that waits for its work to arrive. docs/model.md explains the rules.

mod bursts;
mod evidence;
mod served;
mod timer;

use served::FEWEST;
pub use served::Requests;

use super::annotations;
use crate::analysis::libraries::signs::{Sign, SignCache, Signs};
use crate::trace::{IdVec, Ns, Scope, Trace};

/// So many annotations, of those that take most time, are tried as requests.
const TRIED: usize = 4;

impl Requests {
    pub(super) fn named(trace: &Trace, scope: &Scope, name: &str) -> Option<Self> {
        let series = annotations::named(trace, scope, name);
        if series.len() <= 1 {
            return None;
        }
        Some(Self {
            come_from_outside: true,
            ..Self::new(trace, scope, series, Some(name.into()))?
        })
    }

    /// The whole trace decides whether this is a server, since a window may have only a few
    /// requests.
    pub(super) fn find(trace: &Trace, scope: &Scope) -> Option<Self> {
        let found = Self::judged(trace, &scope.at_any_time(trace))?;
        let Self { all, annotation, come_from_outside, timer, .. } = found;
        Some(Self { come_from_outside, timer, ..Self::new(trace, scope, all, annotation)? })
    }

    fn judged(trace: &Trace, scope: &Scope) -> Option<Self> {
        let mut reader = SignCache::new(trace);
        let signs: IdVec<_, Signs> = trace.stacks.iter().map(|stack| reader.of(stack)).collect();
        let may_listen =
            signs.iter().any(|signs| signs.has(Sign::Socket) || signs.has(Sign::Server));
        // Requests come through a socket, or from another thread.
        if !may_listen && trace.threads.len() <= 1 {
            return None;
        }
        let mut annotated = Vec::from_iter(annotations::all(trace, scope));
        annotated.retain(|(_, series)| series.len() >= FEWEST);
        annotated.sort_by_cached_key(|(_, all)| {
            -all.iter().map(|(_, time)| time.duration()).sum::<Ns>()
        });
        let annotated =
            annotated.into_iter().take(TRIED).map(|(name, series)| (series, Some(name)));
        let unmarked = std::iter::once_with(|| (bursts::find(trace, scope), None));
        let mut candidates = annotated.chain(unmarked).filter(|(series, _)| series.len() >= FEWEST);
        candidates.find_map(|(series, name)| {
            evidence::judge(trace, scope, &signs, Self::new(trace, scope, series, name)?)
        })
    }
}
