//! The one sentence that says what explains a difference.

use crate::analysis::cause::Cause;
use crate::analysis::rulebook::settings::{LAUNCH_BLOCKING, MAX_CONNECTIONS, MODULE_LOADING};
use crate::plumbing::units::{self, capitalised, duration};
use crate::tools::diff::{Diff, DiffReason, WorkPair};

/// From a factor that rounds to two, a change reads better as that than as a percentage.
const DOUBLE: f64 = 1.95;
const NO_DECIMALS: f64 = 100.0;

/// `names` stand for A and B.
pub fn sentence(diff: &Diff, names: [&str; 2]) -> String {
    if let Some(side) = diff.hung() {
        let (name, time) = (capitalised(names[side]), duration(diff.runs[side].scope.span_ns()));
        return format!("{name} hung after {time}, and `cuwhy report` says why.");
    }
    let [a, b] = diff.spans();
    if let Some(doubt) = diff.doubt() {
        let [a, b] = [a, b].map(duration);
        return format!(
            "These runs cannot be compared, since {doubt}. {} takes {a} and {} {b}. If they do the same \
                 work, name it with --step, --requests or --range.",
            capitalised(names[0]),
            names[1]
        );
    }
    let per = diff.unit.map_or(String::new(), |(unit, _)| format!(" per {}", unit.name()));
    let times = format!("{} → {}{per}", duration(a), duration(b));
    let Some(slow) = diff.slower() else {
        return match a == b {
            true => format!("No change: both take {}{per}.", duration(a)),
            false => format!("No change beyond noise ({times})."),
        };
    };
    let (shorter, longer) = (a.min(b), a.max(b));
    let amount = match units::share(longer, shorter) {
        factor if factor >= NO_DECIMALS => format!("{factor:.0}×"),
        factor if factor >= DOUBLE => format!("{factor:.1}×"),
        _ => units::percent(longer - shorter, a),
    };
    let way = ["faster", "slower"][slow];
    let opening = format!("{} is {amount} {way} ({times})", capitalised(names[1]));
    // Causes that hide each other have one time between them.
    let groups = Vec::from_iter(diff.reasons.chunk_by(|a, b| a.1 == b.1));
    let mut clauses = Vec::new();
    for (place, group) in groups.iter().enumerate() {
        for (index, &(reason, time)) in group.iter().enumerate() {
            let (mut text, chief) = clause(diff, reason, slow, names[slow]);
            let has_time = groups.len() > 1 && index + 1 == group.len();
            // The time is the whole reason's, so it stands before the chief kernel.
            if has_time {
                let together = if group.len() > 1 { " together" } else { "" };
                text += &format!(" ({}{together})", duration(time));
            }
            if let Some(chief) = chief {
                let comma = if has_time && place + 1 < groups.len() { "," } else { "" };
                text += &format!(", chiefly {chief}{comma}");
            }
            clauses.push(text);
        }
    }
    for later in (1..clauses.len()).rev() {
        let subject = format!("{} loses ", names[slow]);
        if clauses[later - 1].starts_with(&subject) {
            clauses[later] = clauses[later].trim_start_matches(&subject).into();
        }
    }
    let setting = setting(diff).unwrap_or_default();
    match clauses.is_empty() {
        true => format!("{opening}, and no single cause explains it{setting}."),
        false => format!("{opening} because {}{setting}.", clauses.join(" and ")),
    }
}

/// What the slower run does, and the kernel or copy that has the largest part in it.
fn clause(diff: &Diff, reason: DiffReason, slow: usize, name: &str) -> (String, Option<String>) {
    let sign = if slow == 1 { 1.0 } else { -1.0 };
    let chiefly = |counts: &dyn Fn(&WorkPair) -> bool| {
        let mut grown = diff.work.iter().filter(|pair| sign * diff.work_change(pair) > 0.0);
        let chief = grown.find(|pair| counts(pair)).and_then(|pair| pair.sides[slow].as_ref());
        chief.map(|group| group.label.to_string())
    };
    let is_slower =
        |pair: &WorkPair, is_copy: bool| pair.mean_change().is_some() && pair.is_copy() == is_copy;
    match reason {
        DiffReason::Cause(Cause::Profiler) if diff.recorders_differ() => {
            ("another profiler recorded it, as far as the traces can tell".into(), None)
        }
        DiffReason::Cause(Cause::Unexplained) => (format!("{name} has unexplained stalls"), None),
        DiffReason::Cause(cause) => {
            let cost = diff.both(|run| run.time_of(cause).cost_ns());
            let more = if cost[1 - slow] > diff.noise_ns { " more" } else { "" };
            (format!("{name} loses{more} time to {}", cause.name()), None)
        }
        DiffReason::SlowerKernels => {
            (format!("{name}'s kernels run longer"), chiefly(&|pair| is_slower(pair, false)))
        }
        DiffReason::SlowerCopies => {
            (format!("{name}'s copies run longer"), chiefly(&|pair| is_slower(pair, true)))
        }
        DiffReason::MoreWork => {
            let is_more = |pair: &WorkPair| diff.count_differs(pair) || pair.shape_differs;
            (format!("{name} runs more work"), chiefly(&is_more))
        }
    }
}

/// The difference between the machines that is most likely to be behind it.
fn setting(diff: &Diff) -> Option<String> {
    let is_blamed = diff.reasons.iter().any(|it| it.0 == DiffReason::Cause(Cause::Profiler));
    let rank = |what: &str| match what {
        LAUNCH_BLOCKING => Some(0),
        "platform" => Some(1),
        "GPU" => Some(2),
        MAX_CONNECTIONS | MODULE_LOADING => Some(3),
        "recorded by" if diff.recorders_differ() && !is_blamed => Some(4),
        _ => None,
    };
    let ranked = diff.machines.differences.iter().filter_map(|it| Some((rank(&it.what)?, it)));
    let (_, difference) = ranked.min_by_key(|(rank, _)| *rank)?;
    let [a, b] = &difference.values;
    let what = difference.what.replace("recorded by", "the profiler");
    Some(format!("; {what} differs ({a} → {b})"))
}
