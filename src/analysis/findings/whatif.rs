//! Replays of the fixes that the user names.

use std::str::FromStr;

use anyhow::{Context, Result};

use super::part::Part;
use crate::analysis::attribution::overview::{Attribution, Overview};
use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::GraphEdit;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::prediction::gain::{Gain, GainBaseline};
use crate::analysis::prediction::replays::{ReplayCache, Replays};
use crate::analysis::prediction::scenario::Scenario;
use crate::analysis::reason::Reason;
use crate::trace::Ns;

/// What `whatif` can take out of a run: a cause, or the host's work of one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removal {
    pub cause: Cause,
    pub reason: Option<Reason>,
}

impl Removal {
    pub fn name(self) -> &'static str {
        self.reason.map_or(self.cause.name(), Reason::name)
    }
}

impl From<Cause> for Removal {
    fn from(cause: Cause) -> Self {
        Self { cause, reason: None }
    }
}

impl FromStr for Removal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Reason::ALL.into_iter().find(|reason| reason.name() == text) {
            reason @ Some(_) => Ok(Self { cause: Cause::HostWork, reason }),
            None => text.parse::<Cause>().map(Self::from),
        }
    }
}

pub struct Whatif {
    pub gain: Gain,
    /// The span and the steady state in the replay with nothing fixed.
    pub replay_ns: [Ns; 2],
    /// The recorded mean step or p99, or the steady state where nothing repeats.
    pub recorded_ns: Ns,
    /// What each prediction takes for granted, where the trace has something to remove.
    pub assumptions: Vec<(Removal, Option<String>)>,
}

impl Whatif {
    pub fn new(
        attribution: &Attribution,
        cache: &ReplayCache,
        removals: &[(Removal, Option<&str>)],
    ) -> Result<Self> {
        let edit = |&(removal, site): &(Removal, Option<&str>)| {
            let site = site.map(|name| site_named(attribution.whole(), name)).transpose()?;
            let target = match removal.reason {
                Some(reason) => Target::Reason(reason, site),
                None => site.map_or(Target::Everywhere, Target::Site),
            };
            Ok((removal.cause, target))
        };
        let edits: Vec<GraphEdit> = removals.iter().map(edit).collect::<Result<_>>()?;
        Ok(Replays::run(attribution, cache, |replays| {
            let fixed = replays.all(&[Scenario::Recorded, Scenario::fixed(&edits)])[1];
            let baseline = GainBaseline::new(replays);
            let assumptions = edits.iter().map(|&edit| assumption(replays, edit));
            Self {
                gain: baseline.gain_of(&edits, fixed),
                replay_ns: [baseline.unfixed.span_ns, baseline.unfixed.steady_ns],
                recorded_ns: baseline.recorded_ns,
                assumptions: removals
                    .iter()
                    .map(|&(removal, _)| removal)
                    .zip(assumptions)
                    .collect(),
            }
        }))
    }
}

fn assumption(replays: &Replays, edit @ (cause, target): GraphEdit) -> Option<String> {
    let Overview { totals, paths, .. } = replays.overview();
    if !cause.has_fix() {
        return None;
    }
    let longest = totals.longest[cause as usize]?;
    if let Target::Reason(..) = target {
        if paths.span.blames(cause, target).is_empty() {
            return None;
        }
        return Some(Part::new(replays, edit, &paths.span, paths.span.length(), false)?.assumes);
    }
    let advise = |piece: &Piece| (cause.rule().advice)(&piece.case, &longest.loss).assumes;
    (!replays.has_guessed()).then(|| replays.attribution.pieces.in_piece(longest.piece, advise))
}

fn site_named(Background { trace, sites, .. }: &Background, name: &str) -> Result<SiteId> {
    sites.all().find(|&site| trace.frame_site(sites.frame(site)) == name).with_context(|| {
        format!("no call in the trace comes from {name:?}; `report` names the call sites")
    })
}
