//! Replays of the fixes that the user names.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::gain::{Edit, Gain, Meter, edits};
use super::replays::Replays;
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::attribution::survey::Survey;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::Variant;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::sites::SiteId;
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

impl Analysis<'_> {
    /// Each removal is made at its call site, or everywhere.
    pub fn whatif(&self, removals: &[(Removal, Option<&str>)]) -> Result<Whatif> {
        let edit = |&(removal, site): &(Removal, Option<&str>)| {
            let target = match (removal.reason, site.map(|it| self.site_named(it)).transpose()?) {
                (Some(reason), site) => Target::Reason(reason, site),
                (None, site) => site.map_or(Target::Everywhere, Target::Site),
            };
            Ok((removal.cause, target))
        };
        let edits: Vec<Edit> = removals.iter().map(edit).collect::<Result<_>>()?;
        Ok(self.with_replays(|replays| {
            let variants = [Variant::Recorded, Variant::fixed(&edits)];
            let (outcome, meter) = (replays.outcomes(&variants)[1], Meter::new(replays));
            let gain = meter.gain_of(&edits, outcome);
            let assumptions = edits.iter().map(|&edit| self.assumption_of(replays, edit));
            Whatif {
                gain,
                replay_ns: [meter.baseline.span_ns, meter.baseline.steady_ns],
                recorded_ns: meter.recorded_ns,
                assumptions: removals.iter().map(|it| it.0).zip(assumptions).collect(),
            }
        }))
    }

    /// The span of a replay with these causes removed everywhere.
    pub fn span_without(&self, causes: &[Cause]) -> Ns {
        self.with_replays(|replays| replays.outcome(&edits(causes, Target::Everywhere)).span_ns)
    }

    /// The same for each of them by itself.
    pub fn spans_without_each(&self, causes: &[Cause]) -> Vec<Ns> {
        let variants =
            Vec::from_iter(causes.iter().map(|&it| Variant::fixed(&[(it, Target::Everywhere)])));
        self.with_replays(|replays| {
            replays.outcomes(&variants).iter().map(|it| it.span_ns).collect()
        })
    }

    fn assumption_of(&self, replays: &Replays, edit @ (cause, target): Edit) -> Option<String> {
        let Survey { census, paths, .. } = self.survey();
        let longest = census.longest[cause as usize].filter(|_| cause.has_fix())?;
        if let Target::Reason(..) = target {
            let tallies = Some(paths.span.tallies(cause, target)).filter(|it| !it.is_empty())?;
            return Some(self.part(replays, edit, tallies, paths.span.length())?.assumes);
        }
        let advise = |piece: &Piece| (cause.rule().advice)(&piece.case, &longest.loss).assumes;
        (!replays.has_guessed()).then(|| self.in_piece(longest.piece, advise))
    }

    fn site_named(&self, name: &str) -> Result<SiteId> {
        let is_named = |&id: &SiteId| self.trace().frame_site(self.whole.sites.frame(id)) == name;
        match self.whole.sites.all().find(is_named) {
            Some(site) => Ok(site),
            None => {
                bail!("no call in the trace comes from {name:?}; `report` names the call sites")
            }
        }
    }
}
