//! What a trace lacks, shown beside the conclusions that it weakens.

use indexmap::IndexMap;

use super::{Page, Section, each};
use crate::plumbing::units;
use crate::trace::{
    Counter, Ending, Ns, Platform, Portion, Recorder, Scope, Severity, Stall, Trace,
};

pub struct DataQuality<'a> {
    trace: &'a Trace,
    blind_ns: Ns,
    omits_stall: bool,
}

impl<'a> DataQuality<'a> {
    pub fn new(trace: &'a Trace, scope: &Scope) -> Self {
        let blind_ns = scope.blind_ns(trace);
        let ends_before = |stall: &Stall| scope.span.hull().end < stall.since.midpoint(stall.until);
        let omits_stall = !trace.ops.is_empty() && trace.stall().is_some_and(ends_before);
        Self { trace, blind_ns, omits_stall }
    }

    /// Sentences, the gravest first.
    pub fn notes(&self) -> Vec<(Severity, String)> {
        let mut notes = Vec::new();
        let recording = self.trace.recording.as_ref();
        if let Some(recording) = recording {
            notes.extend(recording.problems.iter().map(|note| (Severity::Loss, note.clone())));
        }
        match recording.map(|recording| &recording.ending) {
            Some(Ending::Cut { how }) => {
                let how = how.trim_end_matches('.');
                let note = format!("The run was cut: {how}. Its last operations may be missing.");
                notes.push((Severity::Loss, note));
            }
            Some(Ending::Running) => {
                let note = "The program was still running. Its last operations may be missing.";
                notes.push((Severity::Loss, note.into()));
            }
            Some(Ending::Finished) | None => {}
        }
        if self.trace.stall().is_some_and(|stall| stall.flush_is_blocked) {
            let note = "CUPTI's flush was blocked, so operations that finished may be missing.";
            notes.push((Severity::Loss, note.into()));
        }
        if self.blind_ns > 0 && !self.trace.ops.is_empty() {
            let blind = units::duration(self.blind_ns);
            let note = format!(
                "GPU records are missing for {blind} of the span, where time without a record is \
                 not counted as idle."
            );
            notes.push((Severity::Loss, note));
        }
        notes.extend(self.trace.quality.entries().map(|(counter, count)| {
            (counter.severity(), format!("{} ({count})", counter.sentence()))
        }));
        if let Some(stall) = self.trace.stall()
            && self.omits_stall
        {
            let time = units::duration(stall.until - stall.since);
            let note = format!("The final stall of {time} is not part of the span.");
            notes.push((Severity::Info, note));
        }
        if let Some(recording) = recording {
            let severity = |note: &str| match Portion::told_by(note) {
                Some(Portion::UpToSizeLimit) => Severity::Loss,
                _ => Severity::Info,
            };
            notes.extend(recording.limits.iter().map(|note| (severity(note), note.clone())));
        }
        notes
    }
}

impl Section for DataQuality<'_> {
    fn text(&self, page: &mut Page) {
        let notes = self.notes();
        if !notes.is_empty() {
            page.heading("Data quality");
        }
        for (severity, note) in notes {
            page.hanging(&format!("{:7}", severity.name()), &note);
        }
    }
}

/// For a trace without a single operation: what it holds, and the likely reason.
pub fn why_no_gpu_records(trace: &Trace) -> Option<String> {
    if !trace.ops.is_empty() {
        return None;
    }
    let outer = || trace.calls.iter().filter(|call| !call.is_nested);
    let submissions = outer().filter(|call| trace.apis[call.api].kind.submits()).count();
    let calls = units::count(outer().count(), "CUDA call");
    let recording = trace.recording.as_ref();
    Some(if recording.is_some_and(|recording| recording.hangs_only) {
        "This trace has no GPU records, because it was made with --hangs-only.".into()
    } else if trace.calls.is_empty() && recording.is_some_and(|it| !it.problems.is_empty()) {
        "Nothing was recorded.".into()
    } else if trace.quality.count(Counter::CountersOn) > 0 {
        "This trace has CUPTI's counters in place of GPU records. They make kernels run one by \
         one, so nothing can be blamed."
            .into()
    } else if trace.quality.count(Counter::CutShort) > 0 {
        "This trace has no GPU records, most likely because the file was cut short before them."
            .into()
    } else if trace.calls.is_empty() {
        format!("This trace has no CUDA activity. {}", why_no_calls(trace.origin.recorder))
    } else if submissions == 0 {
        format!(
            "This trace has {calls} but no GPU records. None of the calls launches a kernel or \
             a copy: the program failed or ended first, or its work ran outside the recording."
        )
    } else {
        format!(
            "This trace has {calls} but no GPU records, although {submissions} of the calls \
             submit work. How busy the GPU was is unknown. {}",
            why_records_were_lost(trace)
        )
    })
}

fn why_no_calls(recorder: Recorder) -> &'static str {
    match recorder {
        Recorder::Cuwhy => {
            "Most likely the program never used CUDA, or only outside the time that was recorded."
        }
        Recorder::Nsys => {
            "Most likely the program never used CUDA, or nsys ran without `--trace cuda`, or this \
             nsys is older than the driver."
        }
        Recorder::Kineto => {
            "Most likely the profiler ran without ProfilerActivity.CUDA, or the model ran on the CPU."
        }
        Recorder::Xla => "Most likely the program ran on the CPU, or XLA could not load libcupti.",
    }
}

fn why_records_were_lost(trace: &Trace) -> &'static str {
    let recording = trace.recording.as_ref();
    if recording.is_some_and(|it| it.stall.is_some() || it.ending != Ending::Finished) {
        "Most likely the run hung or ended before any record was delivered."
    } else if trace.quality.count(Counter::DriverTooNew) > 0 {
        "The profiler warned that the driver is too new for it. Update the profiler, and record again."
    } else if trace.origin.platform == Platform::Wsl && trace.origin.recorder == Recorder::Nsys {
        "It was recorded under WSL, where nsys is known to lose them: update nsys, or set \
         CuptiUseRawGpuTimestamps=false in the file that `nsys -z` names."
    } else {
        "Most likely the profiler is older than the driver or the GPU, or it ran under WSL, or \
         the program ended before its records were flushed. `cuwhy doctor` tests whether tracing works on a machine."
    }
}

results! {
    /// What a trace lacks.
    pub struct Quality(trace: &Trace, scope: &Scope)
    with notes = DataQuality::new(trace, scope).notes();
    {
        /// No records are known to be lost.
        pub complete: bool = notes.iter().all(|(severity, _)| *severity != Severity::Loss),
        /// For a trace with no operation at all: what it holds, and the likely reason.
        pub no_gpu_records: Option<String> = why_no_gpu_records(trace),
        counters: IndexMap<&'static str, u64> =
            trace.quality.entries().map(|(counter, count)| (counter.name(), count)).collect(),
        notes: Vec<Note> = each(notes, Note::new),
    }

    struct Note(note: (Severity, String)) { severity: &'static str = note.0.name(), text: String = note.1 }
}
