//! The answer to `whatif`.

use serde_json::{Value, json};

use super::{Page, Section};
use crate::causes::Cause;
use crate::trace::Ns;
use crate::units::{duration, percent};

pub struct Estimate {
    pub span_ns: Ns,
    pub replay_ns: Ns,
    pub predicted_ns: Ns,
    /// What each fix takes for granted; `None` if there was nothing to fix.
    pub fixes: Vec<(Cause, Option<String>)>,
}

impl Section for Estimate {
    fn text(&self, page: &mut Page) {
        let (span, gain) = (self.span_ns, self.span_ns - self.predicted_ns);
        let causes = Cause::join(&Vec::from_iter(self.fixes.iter().map(|(cause, _)| *cause)));
        page.paragraph(&match self.predicted_ns < self.replay_ns && gain > 0 {
            true => format!(
                "Without {causes}: {} → about {}, a gain of {} ({}).",
                duration(span),
                duration(self.predicted_ns),
                duration(gain),
                percent(gain, span)
            ),
            false => format!("Without {causes}: no gain on {}.", duration(span)),
        });
        for (cause, assumes) in &self.fixes {
            page.hanging(
                "  ",
                &match assumes {
                    Some(assumes) => format!("{cause}: if {assumes}."),
                    None if cause.has_fix() => format!("{cause}: it cost nothing in this trace."),
                    None => format!("{cause}: it has no fix to replay."),
                },
            );
        }
        page.paragraph(&format!(
            "With nothing fixed, the replay takes {}.",
            duration(self.replay_ns)
        ));
    }

    fn json(&self) -> Value {
        let fixes =
            self.fixes.iter().map(|(cause, assumes)| json!({"cause": cause, "assumes": assumes}));
        json!({
            "span_ns": self.span_ns,
            "replay_ns": self.replay_ns,
            "predicted_ns": self.predicted_ns,
            "gain_ns": self.span_ns - self.predicted_ns,
            "fixes": Vec::from_iter(fixes),
        })
    }
}
