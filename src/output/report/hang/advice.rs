//! The conclusion of a diagnosis: what happened, what to do, and what could not be seen.

use crate::analysis::cause::Cause;
use crate::analysis::hang::chain::{Theory, WaitPath};
use crate::analysis::hang::graph::{NodeRole, WaitId, WaitKind};
use crate::analysis::hang::stuck::Awaited;
use crate::analysis::hang::{HangDiagnosis, HangKind, status};
use crate::plumbing::units::capitalised;
use crate::trace::{CallKind, Framework};

const MAX_KERNELS_NAMED: usize = 4;

fn sentence(text: &str) -> String {
    let is_a_name = text.starts_with("cu");
    format!("{}.", if is_a_name { text.into() } else { capitalised(text) })
}

pub const FOR_COLLECTIVES: &str = "A collective lasts until all its peers have joined. Give `cuwhy \
    report` the traces or spools of all ranks, and it says which one did not.";

impl HangDiagnosis<'_> {
    pub fn headline(&self) -> String {
        let Some(chain) = self.chains.first() else {
            return "No CUDA call is open or polled, so the log does not show what the program \
                 waits for."
                .into();
        };
        let stuck = &self.threads[chain.thread];
        let call = self.open_call(stuck);
        let Some(head) = chain.head else {
            return match stuck.waits_for {
                Awaited::Error(code) => format!(
                    "{call} keeps returning {}, and the loop that polls it takes that for \
                     \"not ready\".",
                    status::describe(code)
                ),
                Awaited::Context(Cause::ModuleLoad) => format!(
                    "{call} has not returned, and no unfinished work stands before it. It \
                     may still be compiling or loading."
                ),
                _ => format!(
                    "{call} does not get through, and no unfinished work in the log explains it."
                ),
            };
        };
        let head_call = self.graph.nodes[head].call;
        let stream = self.stream(head_call);
        let later_kernel = self.later_kernel(chain, head);
        let state = match self.graph.nodes[head].role {
            NodeRole::Kernel if later_kernel.is_some() => format!(
                "{} may still be running in {stream}; no record shows whether it has ended",
                self.kernel(head_call)
            ),
            NodeRole::Kernel if chain.theory == Theory::Collectives => {
                format!("most likely {} is still running in {stream}", self.kernel(head_call))
            }
            NodeRole::Kernel => format!("{} is still running in {stream}", self.running(head)),
            NodeRole::HostFunction => {
                format!("a host function in {stream} has not returned, as far as the log shows")
            }
            _ => format!("{stream} waits for {}", self.condition(head_call)),
        };
        if chain.theory == Theory::Cycles {
            let lead =
                if chain.verdict == HangKind::Deadlock { "Deadlock" } else { "Probable deadlock" };
            return format!(
                "{lead}: {state}, and the write that would release it {}.",
                self.cycle_reason(chain)
            );
        }

        if self.is_external(head) {
            return format!(
                "{} {call} cannot return before it comes, and the log does not show the other side.",
                sentence(&state)
            );
        }
        let role = self.graph.nodes[head].role;
        let is_unwritten =
            role == NodeRole::Value && self.graph.nodes[head].writers().next().is_none();
        let unwritten = if is_unwritten { ", which no logged call writes" } else { "" };
        let held = chain.held_back.map(|(work, rule)| {
            let condition = if later_kernel.is_some() { "if it is, " } else { "" };
            (format!("{condition}{} {}", self.node(work), self.held_by(rule, chain)), "that work")
        });
        let later = "something that the program does after this call";
        let (held, releaser) = held.or(self.implicit_wait(stuck).map(|text| (text, later))).unzip();
        let outlook = match (role, releaser) {
            (NodeRole::HostFunction, None) => format!("{call} waits for it."),
            (NodeRole::HostFunction, Some(_)) => "That includes the host function.".into(),
            (NodeRole::Kernel, Some(releaser)) => format!(
                "If the kernel waits for {releaser}, this is a deadlock; if it is only \
                 slow, it will pass."
            ),
            (NodeRole::Kernel, None) => {
                "A long kernel and one that spins look alike; nothing here shows a deadlock.".into()
            }
            _ if !is_unwritten => {
                "A write to that address was submitted and nothing in the log holds it up, \
                 so it may have stored another value."
                    .into()
            }
            (_, Some(releaser)) => {
                format!("If the value is to come from {releaser}, this is a deadlock.")
            }
            (_, None) => {
                format!("If the program would write it only after {call}, this is a deadlock.")
            }
        };
        let sentences =
            [Some(state + unwritten), held].into_iter().flatten().map(|text| sentence(&text));
        let otherwise = later_kernel.map(|later_kernel| {
            format!(
                "The log fits just as well if only a later launch is running, such as {}; the \
                 fix then does not apply.",
                self.node(later_kernel)
            )
        });
        Vec::from_iter(sentences.chain([outlook]).chain(otherwise)).join(" ")
    }

    /// The node waits for another program.
    fn is_external(&self, node: WaitId) -> bool {
        let node = &self.graph.nodes[node];
        node.role == NodeRole::Value && self.run.kind(node.call) != CallKind::WaitValue
    }

    /// A later kernel that explains the stall as well as the head does, with nothing held back.
    /// A blocked flush is evidence for the head, since it is a waiting load that blocks the flush.
    fn later_kernel(&self, chain: &WaitPath, head: WaitId) -> Option<WaitId> {
        let is_open_question = self.is_guess(chain, head)
            && self.graph.nodes[head].role == NodeRole::Kernel
            && chain.held_back.is_some()
            && !self.run.stall.flush_is_blocked;
        let latest = *chain.awaited.last()?;
        (is_open_question && latest > head).then_some(latest)
    }

    /// The head is only the oldest work without a record, and may have ended.
    fn is_guess(&self, chain: &WaitPath, head: WaitId) -> bool {
        chain.theory == Theory::Kernels && !self.graph.unended.contains(&head)
    }

    /// The kernels of which one is running, where records cannot tell which.
    fn running(&self, head: WaitId) -> String {
        let call = self.graph.nodes[head].call;
        let mut names = vec![self.kernel(call)];
        if !self.graph.unended.contains(&head) {
            let work =
                self.run.trace.calls[call].stream.map_or(&[][..], |id| &self.graph.streams[&id]);
            let later =
                work.iter().map(|&id| &self.graph.nodes[id]).filter(|node| node.call > call);
            for name in later
                .filter(|node| node.role == NodeRole::Kernel)
                .map(|node| self.kernel(node.call))
            {
                if !names.contains(&name) {
                    names.push(name);
                }
                if names.len() > MAX_KERNELS_NAMED {
                    names[MAX_KERNELS_NAMED] = "a later one".into();
                    break;
                }
            }
        }
        names.join(" or ")
    }

    fn cycle_reason(&self, chain: &WaitPath) -> String {
        let links = Vec::from_iter(chain.hops.iter().filter_map(|hop| hop.0));
        let after_release = links.iter().skip_while(|&&link| link != WaitKind::Release);
        let has = |rule| after_release.clone().any(|&link| link == rule);
        let rules =
            [WaitKind::Load, WaitKind::Legacy, WaitKind::Queue, WaitKind::Event, WaitKind::Lock];
        rules.into_iter().find(|&rule| has(rule)).map_or_else(
            || "stands behind another wait, which needs a write from behind this one".into(),
            |rule| self.held_by(rule, chain),
        )
    }

    fn held_by(&self, rule: WaitKind, chain: &WaitPath) -> String {
        let target = chain.hops.iter().rfind(|hop| hop.0 == Some(rule));
        let target = target.map_or("earlier work".into(), |hop| self.node(hop.1));
        match rule {
            WaitKind::Load => format!(
                "is held up by {target}: a load waits for all earlier work, in every stream"
            ),
            WaitKind::Legacy => {
                "stands behind it, because work in the legacy default stream orders all \
                 blocking streams"
                    .into()
            }
            WaitKind::Queue => {
                "stands behind it in a hardware queue that their streams share".into()
            }
            WaitKind::Lock => format!(
                "cannot get into the driver past {target}, which waits for all earlier work"
            ),
            _ => "stands behind it through an event".into(),
        }
    }

    pub fn fixes(&self) -> Vec<String> {
        let Some(chain) = self.chains.first() else { return Vec::new() };
        if self.causes.is_empty() {
            let head = chain.head.map(|head| self.graph.nodes[head].call);
            let advice = if head.is_some_and(|call| self.run.is_collective(call)) {
                FOR_COLLECTIVES
            } else {
                "If the kernel is meant to take this long, raise --hang-after. If not, \
                 attach cuda-gdb to see where it loops."
            };
            return vec![advice.into()];
        }
        self.causes.iter().filter_map(|&cause| self.fix(cause, chain)).map(String::from).collect()
    }

    fn fix(&self, cause: Cause, chain: &WaitPath) -> Option<&'static str> {
        let stuck = &self.threads[chain.thread];
        let is_pytorch = self.run.trace.origin.framework == Some(Framework::PyTorch);
        let load = stuck.load(&self.run);
        Some(match cause {
            Cause::ModuleLoad if chain.head.is_none() => {
                "If it compiles PTX, build for this GPU's architecture, or keep the JIT \
                 cache (CUDA_CACHE_PATH) between runs."
            }
            Cause::ModuleLoad
                if self.run.rules.settings_of(stuck.call).loads_eagerly == Some(true) =>
            {
                "Make the same call once beforehand, while nothing waits. \
                 CUDA_MODULE_LOADING=EAGER is set already, and does not cover code that a \
                 library or the program loads itself."
            }
            Cause::ModuleLoad
                if load.is_some() && self.run.kind(stuck.call) != CallKind::Launch =>
            {
                "Make the same call once beforehand, while nothing waits. \
                 CUDA_MODULE_LOADING=EAGER may not be enough: libraries such as cuBLAS load \
                 their kernels at their first call whatever it says."
            }
            Cause::ModuleLoad => {
                "Set CUDA_MODULE_LOADING=EAGER, or launch the kernel once (or call \
                 cudaFuncGetAttributes on it) before anything waits. For a library's \
                 kernel, make the same library call once beforehand."
            }
            Cause::PageableCopy if is_pytorch => {
                "Copy with non_blocking=True to or from a tensor made with pin_memory=True, \
                 or release the stream before the copy."
            }
            Cause::PageableCopy => {
                "Copy with an Async call to or from pinned memory (cudaMallocHost, \
                 cudaHostRegister), or release the stream before the copy."
            }
            Cause::BlockingCopy => {
                "Release the stream before this call, or use its Async form with pinned memory."
            }
            Cause::AllocFree => {
                "Allocate before the waiting work is submitted and free after it has been \
                 released, or use cudaMallocAsync and cudaFreeAsync."
            }
            Cause::HostFunction => {
                "A host function must not call CUDA, wait for GPU work, or need a lock that \
                 a thread holds across a CUDA call. Let it only signal a worker thread, and \
                 release locks before waiting."
            }
            Cause::LaunchBlocking => {
                "Unset CUDA_LAUNCH_BLOCKING: with it, no kernel can wait for the host or \
                 for a later kernel."
            }
            Cause::LaunchQueueFull => {
                "Release the stream before queueing so much behind it, or release it from \
                 another thread."
            }
            Cause::LegacyStream => {
                "Create the streams with cudaStreamNonBlocking, or keep work out of the \
                 legacy default stream."
            }
            Cause::SharedQueue => {
                "Submit the releasing work before the work that waits for it, or raise \
                 CUDA_DEVICE_MAX_CONNECTIONS (at most 32)."
            }
            Cause::EventWait => {
                "Submit the write before anything that is ordered after the wait. Events \
                 alone cannot form a circle, so prefer them to waits for values."
            }
            Cause::Reconfiguration => {
                "Set limits and attributes, and launch kernels with large stacks once, \
                 before anything waits."
            }
            Cause::DriverLock => {
                "Do not count on other threads' CUDA calls to get through while that call blocks."
            }
            Cause::ExplicitSync if matches!(stuck.waits_for, Awaited::Error(_)) => {
                "Poll only while the result is cudaErrorNotReady. compute-sanitizer finds a \
                 kernel that faults."
            }
            Cause::ExplicitSync if chain.head.is_some_and(|head| self.is_external(head)) => {
                "Check that the other side is alive, and that it does not wait for this one."
            }
            Cause::ExplicitSync => {
                "Submit the write, or store the value from the host, before waiting for the stream."
            }
            _ => return None,
        })
    }

    /// What the log cannot show, and could change the conclusion.
    pub fn doubts(&self) -> Vec<String> {
        let (chains, mut doubts) = (&self.chains, Vec::new());
        if self.run.is_hangs_only() {
            doubts.push(
                "With --hangs-only there are no GPU records: work counts as finished only \
                 once a wait for it has returned."
                    .into(),
            );
        } else if self.run.stall.flush_is_blocked {
            doubts.push(
                "CUPTI's flush was blocked too, so work listed as unfinished may have \
                 finished without a record."
                    .into(),
            );
        } else if self.run.lacks_records() {
            doubts
                .push("Records were lost, so work listed as unfinished may have finished.".into());
        } else if self.graph.streams.len() > 1
            && chains.iter().any(|chain| chain.verdict == HangKind::Running)
        {
            doubts.push(
                "CUPTI holds back the records of all that was launched after unfinished \
                 work, so other streams' work may have finished."
                    .into(),
            );
        }
        let Some((chain, head)) = chains.first().and_then(|chain| Some((chain, chain.head?)))
        else {
            return doubts;
        };
        let node = &self.graph.nodes[head];
        let stream = self.run.trace.calls[node.call].stream;
        let work = stream.map_or(&[][..], |stream| &self.graph.streams[&stream]);
        let is_kernel = |&&id: &&WaitId| self.graph.nodes[id].role == NodeRole::Kernel;
        let next_kernel = work.iter().filter(|&&id| id > head).find(is_kernel);
        let otherwise = match next_kernel {
            Some(&id) if chain.verdict != HangKind::Deadlock => {
                let kernel = self.kernel(self.graph.nodes[id].call);
                format!(" If it has, {kernel} may be running instead.")
            }
            _ => String::new(),
        };
        match node.role {
            NodeRole::HostFunction => {
                doubts.push(format!(
                    "The log cannot show whether a host function has returned.{otherwise}"
                ));
            }
            NodeRole::Kernel if chain.theory == Theory::Collectives => doubts.push(
                "The collective is singled out because it waits for other GPUs; any \
                 unfinished kernel may be the one that runs."
                    .into(),
            ),
            NodeRole::Kernel if self.run.kind(node.call) == CallKind::GraphLaunch => doubts.push(
                "The log does not look inside a graph: it may be at a kernel, a host \
                 function or a wait."
                    .into(),
            ),
            _ if self.is_external(head) => {
                doubts
                    .push(format!("The log cannot show whether that wait has passed.{otherwise}"));
            }
            NodeRole::Value | NodeRole::MetValue => doubts.push(format!(
                "Writes by kernels, by the host and by other processes are not logged, nor \
                 is whether a wait for a value has passed.{otherwise}"
            )),
            _ => {}
        }
        let elsewhere = self.graph.streams.iter().filter(|(id, _)| Some(**id) != stream);
        let is_guess = self.is_guess(chain, head);
        let matters = |id: &&WaitId| !is_guess || chain.awaited.binary_search(id).is_ok();
        let other =
            elsewhere.filter_map(|(_, work)| work.iter().filter(is_kernel).find(matters)).min();
        match other {
            Some(&other) if is_guess => {
                let (other, stream) = (self.node(other), self.stream(node.call));
                doubts.push(format!(
                    "If the work in {stream} has ended, {other} may be running instead."
                ));
            }
            Some(&other) if node.role == NodeRole::Value && !self.is_stopped[other] => {
                let other = self.node(other);
                doubts.push(format!(
                    "The value may yet come from {other}, if that is still running."
                ));
            }
            _ => {}
        }
        doubts
    }
}
