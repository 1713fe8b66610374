//! Replays of the fixes that the user names.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::blame::Target;
use super::gain::{Edit, Gain, Meter};
use super::sites::SiteId;
use super::{Analysis, Cause, Reason};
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
        let (meter, outcome) = rayon::join(|| Meter::new(self), || self.outcome(&edits));
        let assumes = |&(cause, target): &Edit| {
            let loss = self.any_loss(cause).filter(|_| cause.has_fix())?;
            match target {
                Target::Reason(..) => self.assumption_of(target),
                _ => Some((cause.rule().advice)(&self.case, &loss).assumes),
            }
        };
        Ok(Whatif {
            gain: meter.gain_of(&edits, outcome),
            replay_ns: [meter.baseline.span_ns, meter.baseline.steady_ns],
            recorded_ns: meter.recorded_ns,
            assumptions: removals.iter().map(|it| it.0).zip(edits.iter().map(assumes)).collect(),
        })
    }

    /// The span of a replay with these causes removed everywhere.
    pub fn span_without(&self, causes: &[Cause]) -> Ns {
        self.outcome(&super::gain::edits(causes, Target::Everywhere)).span_ns
    }

    fn assumption_of(&self, target: Target) -> Option<String> {
        let path = self.critical_path();
        let tallies = Some(path.tallies(Cause::HostWork, target)).filter(|it| !it.is_empty())?;
        Some(self.part(Cause::HostWork, target, tallies, path.length())?.assumes)
    }

    fn site_named(&self, name: &str) -> Result<SiteId> {
        let is_named = |&id: &SiteId| self.trace().frame_site(self.case.sites.frame(id)) == name;
        match self.case.sites.all().find(is_named) {
            Some(site) => Ok(site),
            None => {
                bail!("no call in the trace comes from {name:?}; `report` names the call sites")
            }
        }
    }
}
