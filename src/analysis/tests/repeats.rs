//! Repeated copies, each beside a twin that only looks like one.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::findings::finding::Finding;
use crate::trace::sketch::Sketch;
use crate::trace::{Arguments, MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Scope, Trace};

const BYTES: u64 = 16 << 20;
const BUFFER: u64 = 0x7000_0000;
const ROUNDS: u64 = 20;
const KERNELS: Ns = ROUNDS as Ns * MS;

/// One thread whose pageable copies take 2 ms and whose kernels take 1 ms.
struct Program {
    sketch: Sketch,
    now: Ns,
    gpu_free: Ns,
    bytes: u64,
}

impl Program {
    fn looping(mut round: impl FnMut(&mut Self, u64)) -> Trace {
        let mut program = Self { sketch: Sketch::new(), now: 0, gpu_free: 0, bytes: BYTES };
        (0..ROUNDS).for_each(|number| round(&mut program, number));
        let Self { mut sketch, now, gpu_free, .. } = program;
        sketch.call("cudaDeviceSynchronize", now..now.max(gpu_free) + 5 * US);
        sketch.finish()
    }

    fn kernel(&mut self) {
        let start = self.gpu_free.max(self.now + 8 * US) + 2 * US;
        self.sketch.kernel("k", 13, self.now..self.now + 5 * US, start..start + MS);
        (self.now, self.gpu_free) = (self.now + 10 * US, start + MS);
    }

    /// As frameworks do it: an Async call and a wait.
    fn copy(&mut self, sides: (Memory, Memory), arguments: Arguments) {
        let start = self.gpu_free.max(self.now) + 10 * US;
        let end = start + 2 * MS;
        self.sketch.copy(sides, self.bytes, 13, self.now..end + 2 * US, start..end);
        let arguments = self.sketch.builder.arguments(arguments);
        self.sketch.builder.trace.calls.last_mut().unwrap().arguments = Some(arguments);
        self.sketch.call_on("cudaStreamSynchronize", end + 4 * US..end + 8 * US, Some(13), None);
        (self.now, self.gpu_free) = (end + 12 * US, end);
    }

    fn upload(&mut self, source: u64, content: Option<u64>) {
        let arguments = Arguments { source: Some(source), content, ..Arguments::default() };
        self.copy((Memory::Pageable, Memory::Device), arguments);
    }

    fn download(&mut self, address: u64) {
        let arguments = Arguments { address: Some(address), ..Arguments::default() };
        self.copy((Memory::Device, Memory::Pageable), arguments);
    }
}

fn uploading(upload: impl Fn(u64) -> (u64, Option<u64>)) -> Trace {
    Program::looping(|program, round| {
        let (source, content) = upload(round);
        program.upload(source, content);
        program.kernel();
    })
}

/// As the tracer's first burst leaves it.
fn early(round: u64, content: u64) -> Option<u64> {
    (1..3).contains(&round).then_some(content)
}

fn first(trace: &Trace) -> Finding {
    Analysis::new(trace, &Scope::whole(trace)).diagnosis().findings.remove(0)
}

fn count(trace: &Trace) -> usize {
    Analysis::new(trace, &Scope::whole(trace)).holdups(Cause::RepeatedCopy)
}

#[track_caller]
fn assert_leads(trace: &Trace, predicted: Ns) -> Finding {
    let first = first(trace);
    assert_eq!(first.causes, [Cause::RepeatedCopy]);
    assert!(
        (Scope::whole(trace).span_ns() - first.gain.span_ns - predicted).abs() < predicted / 50,
        "{first:?}"
    );
    first
}

#[track_caller]
fn assert_innocent(trace: &Trace) {
    assert_eq!(count(trace), 0);
    assert!(!first(trace).causes.contains(&Cause::RepeatedCopy));
}

#[test]
fn a_constant_needs_only_its_first_upload_and_a_refilled_buffer_needs_all() {
    let hashed = assert_leads(&uploading(|_| (BUFFER, Some(7))), KERNELS + 2 * MS);
    assert!(!hashed.parts[0].instance.is_inferred);
    assert!(hashed.parts[0].fix.starts_with("The same 16"), "{hashed:?}");
    assert_innocent(&uploading(|round| (BUFFER, Some(round))));
}

#[test]
fn unhashed_uploads_are_inferred_only_where_all_hashes_agree() {
    for stride in [0, BYTES] {
        let trace = uploading(|round| (BUFFER + round * stride, early(round, 7)));
        assert_leads(&trace, KERNELS + 2 * MS);
        assert_eq!(count(&trace), 19);
    }
    assert_innocent(&uploading(|_| (BUFFER, None)));
    assert_innocent(&uploading(|round| (BUFFER, (round == 1).then_some(7))));
    assert_innocent(&uploading(|round| (BUFFER, early(round, round))));
    let changed_later = uploading(|round| (BUFFER, early(round, 7).or((round == 15).then_some(8))));
    assert_eq!(count(&changed_later), 1);
}

#[test]
fn a_constant_is_told_from_the_batch_that_the_same_line_uploads() {
    let trace = Program::looping(|program, round| {
        program.upload(BUFFER, early(round, 100));
        program.upload(BUFFER + BYTES, early(round, round));
        program.kernel();
    });
    assert_eq!(count(&trace), 19);
}

#[test]
fn a_constant_is_told_from_the_batch_that_shares_its_staging_buffer() {
    let trace = Program::looping(|program, round| {
        for (line, content) in [("step|train.py|10", 100), ("step|train.py|11", round)] {
            program.upload(BUFFER, early(round, content));
            let stack = program.sketch.stack(&[line]);
            program.sketch.builder.trace.calls.iter_mut().nth_back(1).unwrap().stack = Some(stack);
        }
        program.kernel();
    });
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    let found = analysis.occurrences(&[Cause::RepeatedCopy]).remove(0);
    let lines =
        Vec::from_iter(found.iter().map(|it| analysis.site(it.call.unwrap()).unwrap().line));
    assert_eq!(lines, [Some(10); 19]);
}

#[test]
fn equal_weights_and_scalars_are_innocent() {
    assert_innocent(&Program::looping(|program, layer| {
        program.upload(BUFFER + layer * BYTES, Some(7));
        (layer + 1 == ROUNDS).then(|| program.kernel());
    }));
    assert_innocent(&Program::looping(|program, _| {
        program.bytes = 8;
        program.upload(BUFFER, Some(7));
        program.kernel();
    }));
}

#[test]
fn data_that_comes_straight_back_loses_both_copies() {
    let trip = |between: fn(&mut Program), source| {
        Program::looping(|program, _| {
            program.download(BUFFER);
            between(program);
            program.upload(source, None);
            program.bytes = BYTES;
            program.kernel();
        })
    };
    let found = assert_leads(&trip(|program| program.now += 100 * US, BUFFER), KERNELS + 150 * US);
    assert!(found.parts[0].instance.is_inferred);
    assert!(found.parts[0].fix.contains("straight back"), "{found:?}");

    assert_innocent(&trip(|program| program.now += 3 * MS, BUFFER));
    assert_innocent(&trip(|program| program.bytes /= 2, BUFFER));
    assert_innocent(&trip(Program::kernel, BUFFER));
    assert_innocent(&trip(|_| {}, BUFFER + BYTES));
}

#[test]
fn pinning_is_judged_as_it_is_without_hashes() {
    let [with, without] = [Some(7), None].map(|content| {
        let trace = uploading(|_| (BUFFER, content));
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        assert!(analysis.holdups(Cause::PageableCopy) > 0);
        analysis.span_without(&[Cause::PageableCopy])
    });
    assert_eq!(with, without);
}
