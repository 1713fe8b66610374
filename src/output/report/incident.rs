//! One loss, told in a sentence.

use crate::analysis::attribution::incident::{Actor, Incident};
use crate::analysis::findings::part::Instance;
use crate::analysis::graph::Dependency;
use crate::plumbing::units::{duration, instant};
use crate::trace::Trace;

pub fn sentence(trace: &Trace, instance: &Instance) -> String {
    let (name, time) = (|actor| describe(trace, actor), duration(instance.interval.duration()));
    let predicate = match instance.incident {
        Incident::Waited { blocker, behind, then } => {
            let verb = match instance.subject {
                Actor::Gate(call) => {
                    let held = match trace.calls[call].stream {
                        Some(stream) if !trace.api(call).is_peer_fence() => {
                            trace.stream_label(stream)
                        }
                        _ => "all later work".into(),
                    };
                    format!("makes {held} wait")
                }
                Actor::Op(_) => "is ready, but waits".into(),
                _ => "waits".into(),
            };
            let behind = behind.map(|op| format!(", queued behind {}", name(Actor::Op(op))));
            let then = then.map(|op| format!("; only then is {} submitted", name(Actor::Op(op))));
            let rest = String::from_iter(behind.into_iter().chain(then));
            format!("{verb} {time} for {}{rest}", name(blocker))
        }
        Incident::Paused(before) => {
            let (at, between) = (instant(instance.interval.start), [before, instance.subject]);
            let between = match between {
                [Actor::RangeStart, Actor::RangeStart] => "one range's start and the next".into(),
                _ => between.map(name).join(" and "),
            };
            return format!("At {at}, the host spends {time} outside CUDA between {between}.");
        }
        Incident::FollowedLaunch => format!("starts {time} after its launch"),
        Incident::Followed(other) => format!("starts {time} after {} ends", name(other)),
        Incident::Latent => {
            "has nothing left to wait for, but it will once the other causes are fixed".into()
        }
        Incident::RanAlone(time) => {
            format!("takes {}, and that stream runs nothing else meanwhile", duration(time))
        }
        Incident::StartedLibrary => {
            format!("takes {time}, as it does when a library starts up and loads")
        }
        Incident::Stretched(to) => {
            format!("takes {}, {time} more than it would need", duration(to))
        }
        Incident::Returned(after) => format!("returns {time} after {} has ended", name(after)),
        Incident::Submitted(op, runs) => {
            format!("takes {time} to submit {}, which runs for {}", name(op), duration(runs))
        }
        Incident::Took => format!("takes {time}"),
        Incident::Behind(entry) => format!("waits {time} behind {}", trace.api(entry).name),
        Incident::Late => format!("is ready, but starts {time} later"),
    };
    format!("At {}, {} {predicate}.", instant(instance.interval.start), name(instance.subject))
}

pub fn describe(trace: &Trace, actor: Actor) -> String {
    match actor {
        Actor::Op(op) => {
            format!(
                "{} on {}",
                cut(trace.op_label(op), 36),
                trace.stream_label(trace.ops[op].stream)
            )
        }
        Actor::Call(call) | Actor::Gate(call) => trace.api(call).name.clone(),
        Actor::EarlierWork => "earlier work".into(),
        Actor::RangeStart => "the range's start".into(),
        Actor::RangeEnd => "the range's end".into(),
        Actor::Sleep => "a sleep outside CUDA".into(),
        Actor::Origin => "the start of the trace".into(),
    }
}

/// Generated kernels have names longer than a line.
pub fn cut(label: String, longest: usize) -> String {
    match label.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label,
    }
}

impl Dependency {
    /// Completes "A … B".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Pause | Self::SameCall => "was called after",
            Self::Handoff => "was called once another thread had made",
            Self::HostWait => "waited for",
            Self::QueueFull => "waited for room in the queue, made by",
            Self::Lock => "waited for a lock held by",
            Self::Submit => "was submitted by",
            Self::Stream | Self::Member => "followed in its stream",
            Self::Graph => "followed in its graph",
            Self::Legacy => "waited at the legacy barrier for",
            Self::Event => "waited for an event recorded after",
            Self::Data => "needed the data of",
            Self::Load => "could be loaded only after",
            Self::Reconfigure => "could reconfigure the GPU only after",
            Self::Channel => "shared a hardware queue with",
            Self::CopyEngine => "waited for the copy engine, held by",
            Self::Multiprocessors => "waited for the SMs, held by",
            Self::Peer => "waited for its peer",
            Self::PeerCopy => "could not overlap a peer copy",
        }
    }
}
