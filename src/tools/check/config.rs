//! The rules, and the `[check]` table of cuwhy.toml that can hold them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use strum::IntoEnumIterator;

use crate::analysis::cause::Cause;
use crate::analysis::headroom::HeadroomKind;
use crate::plumbing::units;
use crate::trace::{Cutting, Filter, Ns};

pub const FILE_NAME: &str = "cuwhy.toml";
pub const BLOCKING_ASYNC: &str = "blocking-async";
pub const MAX_IDLE: &str = "max-idle";
pub const MIN_OVERLAP: &str = "min-overlap";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Rules {
    pub range: Option<String>,
    pub step: Option<String>,
    pub requests: Option<String>,
    pub steady: bool,
    #[serde(deserialize_with = "denied")]
    pub deny: Vec<Denied>,
    pub ignore_below: Option<Limit>,
    pub deny_blocking_async: bool,
    pub max_idle: Option<Limit>,
    pub min_overlap: Option<Limit>,
    pub max_p99: Option<Limit>,
    pub baseline: Option<PathBuf>,
    pub tolerance: Option<Limit>,
    pub allow: Vec<Exception>,
    pub allow_incomplete: bool,
    /// Only flags set it.
    #[serde(skip)]
    pub cutting: Cutting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denied {
    Cause(Cause),
    Headroom(HeadroomKind),
}

impl Denied {
    pub fn names() -> impl Iterator<Item = &'static str> {
        Cause::ALL.map(Cause::name).into_iter().chain(HeadroomKind::iter().map(HeadroomKind::name))
    }
}

impl FromStr for Denied {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MISSPELT: f64 = 0.9;
        let is_meant = |kind: &HeadroomKind| strsim::jaro_winkler(text, kind.name()) > MISSPELT;
        match (text.parse(), HeadroomKind::iter().find(is_meant)) {
            (Ok(cause), _) => Ok(Self::Cause(cause)),
            (_, Some(kind)) if kind.name() == text => Ok(Self::Headroom(kind)),
            (_, Some(kind)) => {
                Err(format!("nothing is named {text:?}; did you mean {}?", kind.name()))
            }
            (Err(error), None) => Err(error),
        }
    }
}

/// With both a site and a range, a place must match both.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exception {
    pub site: Option<String>,
    pub range: Option<String>,
    /// Causes and names of rules; none means all.
    pub rules: Vec<String>,
}

impl Exception {
    pub fn applies_to(&self, rule: &str) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|name| name == rule)
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            self.site.is_some() || self.range.is_some(),
            "an exception needs a site or a range"
        );
        let known = Vec::from_iter(Denied::names().chain([BLOCKING_ASYNC, MAX_IDLE, MIN_OVERLAP]));
        match self.rules.iter().find(|rule| !known.contains(&rule.as_str())) {
            Some(rule) => bail!("no rule is called `{rule}`; {}", suggestion(rule, &known)),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let site = self.site.iter().map(|site| format!("site {site:?}"));
        let parts = site.chain(self.range.iter().map(|range| format!("range {range:?}")));
        f.write_str(&Vec::from_iter(parts).join(" in "))
    }
}

impl Rules {
    /// A baseline's path is taken from the file's own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&std::fs::read_to_string(path)?);
        let mut rules = read().with_context(|| format!("cannot use {}", path.display()))?;
        rules.baseline = rules.baseline.map(|baseline| path.with_file_name("").join(baseline));
        Ok(rules)
    }

    /// Lists add up; of two single values, that of `flags` wins.
    pub fn overridden_by(mut self, flags: Self) -> Self {
        self.deny.extend(flags.deny);
        self.allow.extend(flags.allow);
        // These two exclude each other, so either flag replaces both.
        if flags.step.is_some() || flags.requests.is_some() {
            (self.step, self.requests) = (flags.step, flags.requests);
        }
        Self {
            range: flags.range.or(self.range),
            steady: flags.steady || self.steady,
            ignore_below: flags.ignore_below.or(self.ignore_below),
            deny_blocking_async: flags.deny_blocking_async || self.deny_blocking_async,
            max_idle: flags.max_idle.or(self.max_idle),
            min_overlap: flags.min_overlap.or(self.min_overlap),
            max_p99: flags.max_p99.or(self.max_p99),
            baseline: flags.baseline.or(self.baseline),
            tolerance: flags.tolerance.or(self.tolerance),
            allow_incomplete: flags.allow_incomplete || self.allow_incomplete,
            cutting: flags.cutting,
            ..self
        }
    }

    /// Refuses what cannot be applied, and denies each cause once.
    pub fn settled(mut self) -> Result<Self> {
        let has_limit = self.max_idle.or(self.min_overlap).or(self.max_p99).is_some()
            || self.baseline.is_some();
        ensure!(
            has_limit || self.deny_blocking_async || !self.deny.is_empty(),
            "there is no rule to check; give --deny, --deny-blocking-async, --max-idle, \
             --min-overlap, --max-p99 or --baseline, or put them in {FILE_NAME}"
        );
        ensure!(
            self.baseline.is_some() || self.tolerance.is_none(),
            "a tolerance needs a baseline"
        );
        self.deny.sort();
        self.deny.dedup();
        Ok(self)
    }

    pub fn filter(&self) -> Filter {
        let Self { range, step, requests, cutting, .. } = self.clone();
        Filter { range, step, requests, cutting, ..Filter::default() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            check: Rules,
        }
        let File { check } = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: {}", before.matches('\n').count() + 1, reworded(error.message()))
        })?;
        check.allow.iter().try_for_each(Exception::validate)?;
        Ok(check)
    }
}

/// Serde quotes the unknown field and then the known ones.
fn reworded(message: &str) -> String {
    let quoted = Vec::from_iter(message.split('`').skip(1).step_by(2));
    match &quoted[..] {
        _ if !message.starts_with("unknown field") => message.trim_end().into(),
        [key, "check"] => format!("unknown key `{key}`; rules go under the heading [check]"),
        [key, known @ ..] => format!("unknown key `{key}`; {}", suggestion(key, known)),
        [] => message.into(),
    }
}

fn suggestion(word: &str, known: &[&str]) -> String {
    // Out of 100. A word that is less like every key is no typing mistake.
    const ALIKE: u32 = 75;
    let likeness = |other: &&&str| (100.0 * strsim::jaro(word, other)) as u32;
    match known.iter().max_by_key(likeness).filter(|best| likeness(best) > ALIKE) {
        Some(best) => format!("did you mean `{best}`?"),
        None => format!("the choices are {}", known.join(", ")),
    }
}

fn denied<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Denied>, D::Error> {
    let names = Vec::<String>::deserialize(input)?;
    names.iter().map(|name| name.parse().map_err(serde::de::Error::custom)).collect()
}

/// A share such as `10%`, or a time such as `5ms`. A bare number could be either, or a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Limit {
    Percent(f64),
    Time(Ns),
}

impl Limit {
    pub fn of(self, whole: Ns) -> Ns {
        match self {
            Self::Percent(percent) => (whole as f64 * percent / 100.0).round() as Ns,
            Self::Time(ns) => ns,
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.trim().strip_suffix('%') {
            Some(number) => {
                let percent = number.trim().parse().ok();
                percent.filter(|percent| (0.0..f64::INFINITY).contains(percent)).map(Self::Percent)
            }
            None if text.trim().ends_with('s') => {
                units::parse_duration(text).ok().filter(|&ns| ns >= 0).map(Self::Time)
            }
            None => None,
        };
        limit.ok_or_else(|| r#"expected a share such as "10%" or a time such as "5ms""#.into())
    }
}

impl TryFrom<toml::Value> for Limit {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().unwrap_or_default().parse()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Time(ns) => f.write_str(&units::duration(ns)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_get_their_line_and_a_suggestion() {
        for (text, expected) in [
            (
                "[check]\nmax_idle = '1%'",
                "line 2: unknown key `max_idle`; did you mean `max-idle`?",
            ),
            ("deny = []", "line 1: unknown key `deny`; rules go under the heading [check]"),
            ("[check]\n\ndeny = ['legacy-steam']", "legacy-stream"),
            ("[check]\nmax-idle = 10", "line 2: expected a share"),
            ("[[check.allow]]\nsight = 'a.cu'", "the choices are site, range, rules"),
            ("[[check.allow]]\nrules = ['max-idle']", "needs a site or a range"),
            ("[[check.allow]]\nsite = 'a'\nrules = ['blocking_async']", "`blocking-async`?"),
        ] {
            let error = Rules::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_limit_needs_its_unit() {
        assert_eq!("2.5%".parse::<Limit>().unwrap().of(1000), 25);
        assert_eq!("5ms".parse::<Limit>().unwrap().of(1000), 5_000_000);
        for bad in ["10", "0.1", "-1%", "nan%", "-2ms", ""] {
            assert!(bad.parse::<Limit>().is_err(), "{bad}");
        }
    }
}
