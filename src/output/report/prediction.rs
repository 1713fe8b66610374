//! The answer to `whatif`.

use super::{Page, Section, each};
use crate::analysis::cause::Cause;
use crate::analysis::findings::whatif::{Removal, Whatif};
use crate::analysis::rounds::Rounds;
use crate::plumbing::units::{duration, percent};
use crate::trace::{Ns, Scope};

results! {
    /// What removing some causes would gain. It serializes to what `cuwhy whatif --json` prints.
    pub struct Estimate(scope: &Scope, rounds: &Rounds, whatif: &Whatif, is_steady: bool)
    with Whatif { gain, recorded_ns, .. } = *whatif;
    with (steps, requests) = (rounds.steps.as_ref(), rounds.requests.as_ref());
    with (span, replay, gained) = match is_steady && requests.is_none() {
        true => {
            let count = steps.map_or(1, |it| it.count() as Ns);
            (scope.clip(rounds.steady), whatif.replay_ns[1], gain.recorded_ns * count)
        }
        false => (scope.span_ns(), whatif.replay_ns[0], gain.span_ns),
    };
    {
        /// The recorded span, or with `--steady` its steady state.
        pub span_ns: Ns = span,
        /// The replay with nothing fixed. Its distance from the span is the model's own error.
        pub replay_ns: Ns = replay,
        /// The span with the fixes.
        pub predicted_ns: Ns = (span - gained).max(0),
        /// The span less the prediction.
        pub gain_ns: Ns = gained.min(span),
        /// The mean step as it was recorded. This and the next three are absent without steps.
        pub step_ns: Option<Ns> = steps.map(|_| recorded_ns),
        /// What the fixes take off that.
        pub step_gain_ns: Option<Ns> = steps.map(|_| gain.recorded_ns),
        /// The mean step without the tracer's own cost.
        pub untraced_step_ns: Option<Ns> = steps.map(|_| gain.of_ns),
        /// What the fixes take off that, which is the gain that a report prints.
        pub untraced_step_gain_ns: Option<Ns> = steps.map(|_| gain.shown_ns),
        /// For a server, the p99 of its requests with nothing fixed.
        pub p99_ns: Option<Ns> = requests.map(|_| recorded_ns),
        /// The same with the fixes.
        pub predicted_p99_ns: Option<Ns> = requests.map(|_| gain.left_ns()),
        steady: bool = is_steady,
        fixes: Vec<Fix> = each(&whatif.assumptions, Fix::new),
    }

    struct Fix(fix: &(Removal, Option<String>)) {
        cause: Cause = fix.0.cause,
        reason: Option<&'static str> = fix.0.reason.map(|_| fix.0.name()),
        assumes: Option<String> = fix.1.clone(),
    }
}

impl Fix {
    fn name(&self) -> &'static str {
        self.reason.unwrap_or(self.cause.name())
    }
}

fn change(before: Ns, gain: Ns, unit: &str) -> String {
    match gain {
        0 => format!("no gain on {}{unit}.", duration(before)),
        _ => format!(
            "{} → about {}{unit}, a gain of {} ({}).",
            duration(before),
            duration(before - gain),
            duration(gain),
            percent(gain, before)
        ),
    }
}

impl Section for Estimate {
    fn text(&self, page: &mut Page) {
        let step = self.untraced_step_ns.zip(self.untraced_step_gain_ns);
        let outcome = match (self.p99_ns.zip(self.predicted_p99_ns), step) {
            (Some((before, after)), _) => {
                format!(
                    "the p99 of requests goes from {} to about {}.",
                    duration(before),
                    duration(after)
                )
            }
            (None, Some((step, gain))) if self.steady => change(step, gain, " a step"),
            // What the replay gains with nothing fixed is its own error.
            _ if self.predicted_ns == self.replay_ns => change(self.span_ns, 0, ""),
            _ => change(self.span_ns, self.gain_ns, ""),
        };
        page.paragraph(&format!("Without {}: {outcome}", each(&self.fixes, Fix::name).join(" + ")));
        for fix in &self.fixes {
            let name = fix.name();
            page.hanging(
                "  ",
                &match &fix.assumes {
                    Some(assumes) => format!("{name}: if {assumes}."),
                    None if fix.cause.has_fix() => {
                        format!("{name}: it cost nothing in this trace.")
                    }
                    None => format!("{name}: it has no fix to replay."),
                },
            );
        }
        let (replay, span) = (duration(self.replay_ns), duration(self.span_ns));
        page.paragraph(&match self.steady {
            true => format!(
                "With nothing fixed, the steady state of {span} takes {replay} in the replay."
            ),
            false => format!("With nothing fixed, the replay takes {replay}."),
        });
        if step.is_some() && !self.steady {
            page.paragraph("--steady leaves start-up out, and gives the gain in each step.");
        }
    }
}
