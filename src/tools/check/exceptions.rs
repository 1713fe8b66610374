//! Which places a user has excused.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::Exception;
use super::offences::Offence;
use crate::analysis::Analysis;
use crate::analysis::libraries::symbols::short_function_name;
use crate::plumbing::ratio::Ratio;
use crate::trace::{
    CallId, Frame, Id, IdVec, Interval, IntervalSet, ProcessId, Scope, Stack, StackId, Trace,
    range_matches,
};

pub struct Exceptions<'a> {
    analysis: &'a Analysis<'a>,
    all: Vec<Resolved<'a>>,
}

struct Resolved<'a> {
    exception: &'a Exception,
    site: Option<ExcusedSite>,
    /// The time inside its range.
    times: Option<IdVec<ProcessId, IntervalSet>>,
    is_used: Cell<bool>,
}

struct ExcusedSite {
    /// Whether each stack passes through it.
    stacks: IdVec<StackId, bool>,
    /// For calls whose own stack was not sampled: whether all stacks from their line do.
    lines: FxHashMap<Frame, bool>,
}

impl ExcusedSite {
    fn new(trace: &Trace, site: &str) -> Self {
        let passes = |stack: &Stack| stack.frames.iter().any(|frame| is_at(trace, frame, site));
        let stacks: IdVec<StackId, bool> = trace.stacks.iter().map(passes).collect();
        let mut lines = FxHashMap::default();
        for (frame, &passes) in trace.stacks.iter().map(Stack::user_frame).zip(stacks.iter()) {
            if let Some(frame) = frame {
                *lines.entry(frame.whole_line()).or_insert(true) &= passes;
            }
        }
        Self { stacks, lines }
    }

    fn has(&self, analysis: &Analysis, call: CallId) -> bool {
        // A kernel of the backward pass has a stack, but not the forward line that reports give it.
        let stack = analysis.trace().calls[call].stack;
        stack.is_some_and(|stack| self.stacks[stack])
            || analysis.site(call).is_some_and(|line| self.has_line(line))
    }

    fn has_line(&self, line: &Frame) -> bool {
        self.lines.get(&line.whole_line()) == Some(&true)
    }
}

impl<'a> Exceptions<'a> {
    pub fn new(analysis: &'a Analysis<'a>, exceptions: &'a [Exception]) -> Self {
        let resolve = |exception: &'a Exception| Resolved {
            exception,
            site: exception.site.as_ref().map(|site| ExcusedSite::new(analysis.trace(), site)),
            times: exception.range.as_ref().map(|name| times_in_range(analysis.trace(), name)),
            is_used: Cell::new(false),
        };
        Self { analysis, all: exceptions.iter().map(resolve).collect() }
    }

    /// An offence lies in a range if its call begins there, or most of the time that it lost
    /// does. The second matters where the time is lost between calls.
    pub fn excuse(&self, rule: &str, offence: &Offence) -> bool {
        let trace = self.analysis.trace();
        let call = offence.call.map(|call| &trace.calls[call]);
        let of_op = || Some(trace.context_of(trace.ops[offence.op?].stream).process);
        let process = call.map(|call| trace.threads[call.thread].process).or_else(of_op);
        let lies_in = |times: &IntervalSet| {
            let inside = times.length_within(Interval::new(offence.at, offence.at + offence.ns));
            call.is_some_and(|call| times.contains(call.start))
                || Ratio::HALF.is_exceeded(inside, offence.ns)
        };
        let is_from = |site: &ExcusedSite| {
            offence.call.is_some_and(|call| site.has(self.analysis, call))
                || offence.host_line.is_some_and(|line| site.has_line(&line))
        };
        let mut is_excused = false;
        for Resolved { exception, site, times, is_used } in &self.all {
            if exception.applies_to(rule)
                && site.as_ref().is_none_or(is_from)
                && times.as_ref().is_none_or(|times| process.is_some_and(|id| lies_in(&times[id])))
            {
                is_used.set(true);
                is_excused = true;
            }
        }
        is_excused
    }

    /// For rules about time, where a site means nothing: the scope less the excused ranges.
    pub fn narrow(&self, rule: &str, scope: &Scope) -> Scope {
        let mut scope = scope.clone();
        for it in self.all.iter().filter(|it| it.exception.applies_to(rule) && it.site.is_none()) {
            let before = scope.span_ns();
            let times = it.times.iter().flat_map(|times| times.iter()).flat_map(IntervalSet::iter);
            scope.span = scope.span.subtract(&times.collect());
            it.is_used.set(it.is_used.get() || scope.span_ns() < before);
        }
        scope
    }

    /// Those that excused nothing, and whether the trace lacks the stacks that they need.
    pub fn unused(&self) -> Vec<(Exception, bool)> {
        let lacks_stacks =
            |site: &Option<ExcusedSite>| site.as_ref().is_some_and(|it| it.stacks.is_empty());
        let unused = self.all.iter().filter(|it| !it.is_used.get());
        unused.map(|it| (it.exception.clone(), lacks_stacks(&it.site))).collect()
    }
}

/// Framework operators count as ranges here, since they are all that a Kineto trace may have.
fn times_in_range(trace: &Trace, name: &str) -> IdVec<ProcessId, IntervalSet> {
    let is_named = Vec::from_iter(trace.texts.iter().map(|text| range_matches(name, text)));
    let mut times: IdVec<ProcessId, _> =
        trace.processes.ids().map(|_| IntervalSet::default()).collect();
    for range in trace.ranges.iter().filter(|range| is_named[range.name.index()]) {
        times[trace.threads[range.thread].process].push(Interval::new(range.start, range.end));
    }
    times
}

/// A site is `FILE:LINE`, `FILE`, a function's name, or whatever else a report prints as one. A
/// file matches by whole parts at the end of its path.
fn is_at(trace: &Trace, frame: &Frame, site: &str) -> bool {
    let numbered = site.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = numbered.map_or((site, None), |(file, line)| (file, Some(line)));
    let rooted =
        |path: &str| format!("/{}", path.replace('\\', "/").trim_start_matches(['.', '/']));
    let is_in_file =
        frame.file.is_some_and(|path| rooted(&trace.texts[path]).ends_with(&rooted(file)));
    let is_in_function = frame.function.is_some_and(|name| {
        let name = &*trace.texts[name];
        name.split('(').next() == Some(site) || short_function_name(name) == site
    });
    is_in_file && (line.is_none() || line == frame.line)
        || is_in_function
        || trace.frame_site(frame) == site
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::sketch::Sketch;

    #[test]
    fn a_call_is_excused_by_its_site_its_range_or_both() {
        let mut sketch = Sketch::new();
        let file = Some(sketch.builder.text("src/io/load.cu"));
        let function = Some(sketch.builder.text("io::load(int)"));
        let frames =
            vec![Frame { file, function, line: Some(71), is_user: true, ..Frame::default() }];
        let stack = sketch.builder.stack(Stack { frames });
        sketch.call("cudaFree", 10..20).stack = Some(stack);
        sketch.call("cudaFree", 21..23);
        sketch.range("setup", 5..25);
        sketch.range("step", 25..50);
        let trace = sketch.finish();
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        let excuses = |site: &str, range: &str, rules: &[&str]| {
            let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            let rules = rules.iter().map(|rule| rule.to_string()).collect();
            let list = [Exception { site: given(site), range: given(range), rules }];
            let exceptions = Exceptions::new(&analysis, &list);
            let [is_excused, without_stack] = [0, 1].map(|call| {
                let offence = Offence {
                    call: Some(CallId::new(call)),
                    op: None,
                    host_line: None,
                    at: 10,
                    ns: 2,
                };
                exceptions.excuse("alloc-free", &offence)
            });
            assert_eq!(is_excused, without_stack);
            assert_eq!(exceptions.unused().len(), usize::from(!is_excused));
            is_excused
        };
        for site in ["load.cu:71", "io/load.cu", "./src/io/load.cu:71", "load", "io::load"] {
            assert!(excuses(site, "", &[]), "{site}");
        }
        for site in ["load.cu:7", "oad.cu", "gpu/load.cu", "loa"] {
            assert!(!excuses(site, "", &[]), "{site}");
        }
        assert!(excuses("load", "setup", &["alloc-free"]));
        assert!(excuses("", "set*", &[]) && !excuses("", "set", &[]) && !excuses("", "st*", &[]));
        assert!(!excuses("load", "step", &[]));
        assert!(!excuses("", "setup", &["max-idle"]));
    }
}
