//! What the library offers. All that is `pub` here is promised to every later release.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::Context;

use crate::analysis::Analysis;
use crate::analysis::findings::whatif::Removal;
use crate::analysis::rounds::{self, Rounds};
use crate::analysis::rulebook::PinnedRates;
use crate::formats::{self, Capture};
use crate::output::report::{ruling, summary};
use crate::tools::check;
use crate::{Cause, Check, Estimate, Filter, Report, trace};

/// A recording, held in memory.
pub struct Trace(pub(crate) Capture);

/// The part of a trace that a [`Filter`] chose.
pub struct Scope<'a> {
    capture: &'a Capture,
    pub(crate) chosen: trace::Scope,
}

/// What [`Trace::check`] demands. It is parsed from the text of a `cuwhy.toml`.
#[derive(Clone, Debug)]
pub struct Rules(pub(crate) check::Rules);

/// Says in words what went wrong, and with which file.
pub struct Error(pub(crate) anyhow::Error);

impl Trace {
    /// Reads any file or spool that the command line reads, if it holds one trace.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        formats::open(path.as_ref()).map(Self).map_err(Error)
    }

    /// Fails if the filter names what the trace lacks. The default filter chooses everything.
    pub fn scope(&self, filter: &Filter) -> Result<Scope<'_>, Error> {
        let chosen = rounds::scope(&self.0.trace, filter).map_err(Error)?;
        Ok(Scope { capture: &self.0, chosen })
    }

    /// Applies the rules, within their own `range`. A broken rule is an outcome, not an error.
    pub fn check(&self, rules: &Rules) -> Result<Check, Error> {
        let baseline = rules.0.baseline.as_deref().map(Self::open).transpose()?;
        self.check_against(rules, baseline.as_ref())
    }

    pub(crate) fn check_against(
        &self,
        rules: &Rules,
        baseline: Option<&Self>,
    ) -> Result<Check, Error> {
        let (trace, scope) = (&self.0.trace, self.scope(&rules.0.filter())?.chosen);
        let baseline = baseline.map(|trace| trace.as_baseline(rules)).transpose().map_err(Error)?;
        let baseline = baseline.as_ref().map(|scope| (&scope.capture.trace, &scope.chosen));
        let judgement = check::judge(trace, &scope, &rules.0, baseline, ruling::tell_difference);
        Ok(ruling::tell(trace, judgement))
    }

    pub(crate) fn as_baseline(&self, rules: &Rules) -> anyhow::Result<Scope<'_>> {
        self.scope(&rules.0.filter()).context("in the baseline")
    }
}

impl Scope<'_> {
    /// The length of the span, against which gains are measured.
    pub fn span_ns(&self) -> i64 {
        self.chosen.span_ns()
    }

    /// Finds the causes of lost time, and ranks their fixes.
    pub fn report(&self) -> Report {
        self.report_with(None)
    }

    pub(crate) fn report_with(&self, top: Option<usize>) -> Report {
        summary::with_analysis(&self.capture.trace, &self.chosen, top, |full| {
            Report::new(full, self.capture)
        })
    }

    /// Replays the run without these causes: everywhere, or at one [site](crate::Finding::site).
    /// Fails if no call comes from that site.
    pub fn whatif(&self, causes: &[Cause], site: Option<&str>) -> Result<Estimate, Error> {
        let removals = Vec::from_iter(causes.iter().map(|&cause| (cause.into(), site)));
        self.whatif_with(&removals, None, false).map_err(Error)
    }

    pub(crate) fn whatif_with(
        &self,
        removals: &[(Removal, Option<&str>)],
        rates: Option<PinnedRates>,
        is_steady: bool,
    ) -> anyhow::Result<Estimate> {
        let (trace, scope) = (&self.capture.trace, &self.chosen);
        let analysis = Analysis::of_rounds(trace, scope, Rounds::find(trace, scope), rates);
        Ok(Estimate::new(scope, analysis.rounds(), &analysis.whatif(removals)?, is_steady))
    }
}

impl Rules {
    /// Reads a `cuwhy.toml`. A baseline's path is taken from the file's own folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        check::Rules::read(path.as_ref()).and_then(check::Rules::settled).map(Self).map_err(Error)
    }
}

impl FromStr for Rules {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check::Rules::parse(text).and_then(check::Rules::settled).map(Self).map_err(Error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

/// The same words, since `main` and `unwrap` print this form.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
