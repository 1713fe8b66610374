//! Made-up servers, each with a slow tail and without it, and loops that only look like servers.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::reason::Reason;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Scope, ThreadState, Trace};

const QUEUE: &[&str] = &["get|/usr/lib/python3.12/queue.py|171", "work|app.py|8"];
const LOADER: &[&str] =
    &["__next__|/site-packages/torch/utils/data/dataloader.py|9", "work|app.py|8"];
const ACCEPT: &[&str] = &["accept|/usr/lib/python3.12/socket.py|295", "work|app.py|8"];
const RECEIVE: &[&str] = &["recv|libc.so.6"];
const EPOLL: &[&str] = &["epoll_wait|libc.so.6"];
const SELECT: [&str; 2] = [
    "select|/usr/lib/python3.12/selectors.py|468",
    "_run_once|/usr/lib/python3.12/asyncio/base_events.py|9",
];
const OWN: &[&str] = &["prepare|app.py|3", "work|app.py|8"];
const DELAY: Ns = 30 * MS;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Pinning,
    Collection,
    BatchJob,
    Malloc,
}

#[derive(Clone, Copy)]
struct Program {
    threads: &'static [u64],
    is_random: bool,
    annotation: Option<&'static str>,
    between: Option<(ThreadState, &'static [&'static str])>,
    /// What another thread does all the while.
    beside: Option<(ThreadState, &'static [&'static str])>,
    fault: Option<Fault>,
}

const POOL: Program = Program {
    threads: &[2, 3],
    is_random: true,
    annotation: None,
    between: None,
    beside: None,
    fault: None,
};

impl Program {
    fn trace(self) -> Trace {
        let (mut sketch, mut now, mut free) = (Sketch::new(), MS, vec![0; self.threads.len()]);
        for index in 0..200 {
            let chance = (f64::from(index + 1) * 0.618_034).fract();
            let (slot, wait) = (index as usize % free.len(), (-8e6 * chance.ln()) as Ns);
            now += if self.is_random { wait } else { 8 * MS };
            sketch.on_thread(self.threads[slot]);
            self.between.inspect(|&(state, at)| _ = sketch.sample(state, free[slot]..now, at));
            let start = now;
            now = request(&mut sketch, now, self.fault.filter(|_| index % 25 == 20));
            self.annotation.inspect(|name| sketch.range(name, start..now));
            free[slot] = now;
        }
        sketch.on_thread(99);
        if let Some((state, at)) = self.beside {
            sketch.sample(state, 0..now, at);
        }
        sketch.finish()
    }

    fn diagnose(self) -> Diagnosis {
        let trace = self.trace();
        Analysis::new(&trace, &Scope::whole(&trace)).diagnosis()
    }

    /// `None` for a loop; else whether its idle time is excused.
    fn kind(self) -> Option<bool> {
        self.diagnose().requests.map(|requests| requests.come_from_outside)
    }
}

/// An upload, two kernels and a wait. Returns when that ends.
fn request(sketch: &mut Sketch, start: Ns, fault: Option<Fault>) -> Ns {
    let (own, held) = (sketch.thread, if fault == Some(Fault::Pinning) { DELAY } else { 0 });
    sketch.on_thread(9);
    match fault {
        Some(Fault::Pinning) => _ = sketch.call("cudaHostAlloc", start - 9 * US..start + DELAY),
        Some(Fault::BatchJob) => sketch.kernel(
            "job",
            13,
            start - 20 * US..start - 15 * US,
            start - 10 * US..start + DELAY,
        ),
        _ => {}
    }
    sketch.thread = own;
    let mut host = start + held + 60 * US;
    let mut gpu = if fault == Some(Fault::BatchJob) { start + DELAY } else { host } + 2 * US;
    sketch.copy((Memory::Pageable, Memory::Device), 32 << 10, 13, start..host, gpu..gpu + 5 * US);
    gpu += 5 * US;
    match fault {
        Some(Fault::Collection) => {
            _ = sketch.sample(ThreadState::Collecting, host..host + DELAY, OWN)
        }
        Some(Fault::Malloc) => _ = sketch.call("cudaMalloc", host + US..host + DELAY),
        _ => {}
    }
    host += if matches!(fault, Some(Fault::Collection | Fault::Malloc)) { DELAY } else { 0 };
    for name in ["first", "second"] {
        gpu = (gpu + US).max(host + 12 * US);
        sketch.kernel(name, 13, host + 2 * US..host + 8 * US, gpu..gpu + 500 * US);
        (host, gpu) = (host + 8 * US, gpu + 500 * US);
    }
    sketch.call_on("cudaStreamSynchronize", host + US..gpu + 3 * US, Some(13), None);
    gpu + 3 * US
}

#[test]
fn a_slow_tail_gets_its_cause_and_the_p99_of_the_program_without_it() {
    let healthy = POOL.diagnose().requests.unwrap().p99_ns;
    for (fault, cause, reason) in [
        (Fault::Pinning, Cause::DriverLock, None),
        (Fault::Collection, Cause::HostWork, Some(Reason::GarbageCollection)),
        (Fault::BatchJob, Cause::OneStream, None),
        (Fault::Malloc, Cause::AllocFree, None),
    ] {
        for annotation in [None, Some("batch")] {
            let diagnosis = Program { fault: Some(fault), annotation, ..POOL }.diagnose();
            let (requests, first) = (diagnosis.requests.unwrap(), &diagnosis.findings[0]);
            assert_eq!((requests.count, requests.p50_ns), (200, healthy), "{cause}");
            assert_eq!((&first.causes[..], first.reason()), (&[cause][..], reason));
            let predicted = requests.p99_ns - first.gain.recorded_ns;
            assert!((predicted - healthy).abs() < healthy / 10, "{cause}: {predicted} {healthy}");
            assert!(!requests.extras.is_empty(), "{cause}");
        }
    }
}

#[test]
fn waiting_for_requests_is_no_loss() {
    let trace = Program { between: Some((ThreadState::Io, ACCEPT)), ..POOL }.trace();
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    assert_eq!(analysis.idle_by_cause()[0].0, Cause::NoRequest);
    assert!(analysis.span_without(&Cause::ALL) > scope.span_ns() - MS);
    assert!(analysis.diagnosis().findings.iter().all(|it| it.causes != [Cause::HostWork]));
}

#[test]
fn time_between_requests_that_nothing_excuses_is_a_finding() {
    let first = &POOL.diagnose().findings[0];
    assert!(first.causes == [Cause::HostWork] && first.gain.is_at_least(70), "{first:?}");
}

/// An event loop that waits for a request at line 24, and then for `timer` at line 25.
fn batcher(timer: Ns) -> Trace {
    let (mut sketch, mut now, mut random) = (Sketch::new(), MS, fastrand::Rng::with_seed(1));
    sketch.stack(ACCEPT);
    for _ in 0..60 {
        for (line, time) in [(24, random.i64(0..30 * MS)), (25, timer)] {
            let at = format!("batcher|app.py|{line}");
            if time > 0 {
                sketch.sample(ThreadState::Io, now..now + time, &[&at, SELECT[0], SELECT[1]]);
            }
            now += time;
        }
        now = request(&mut sketch, now, None);
    }
    sketch.finish()
}

#[test]
fn a_batchers_timer_is_part_of_the_request_and_a_finding_at_its_line() {
    let diagnose = |trace: &Trace| Analysis::new(trace, &Scope::whole(trace)).diagnosis();
    assert_eq!(diagnose(&batcher(0)).requests.unwrap().batching_ns, None);
    let trace = batcher(20 * MS);
    let first = &diagnose(&trace).findings[0];
    assert_eq!(
        (first.reason(), trace.frame_site(first.site().unwrap())),
        (Some(Reason::Sleeping), "app.py:25".into())
    );
    assert!((first.gain.shown_ns - 20 * MS).abs() < MS, "{first:?}");
}

#[test]
fn only_a_wait_for_the_outside_excuses_idle_time() {
    use ThreadState::*;
    let alone = Program { threads: &[1], ..POOL };
    let steady = Program { is_random: false, ..alone };
    let queued = Program { between: Some((Waiting, QUEUE)), ..alone };
    for (index, (program, expected)) in [
        (Program { between: Some((Io, ACCEPT)), ..steady }, Some(true)),
        (Program { between: Some((Io, EPOLL)), ..steady }, Some(true)),
        (Program { between: Some((Io, RECEIVE)), ..alone }, Some(true)),
        (Program { beside: Some((Io, ACCEPT)), ..queued }, Some(true)),
        // Threads that share a queue serve requests, but nothing says who makes them.
        (POOL, Some(false)),
        (Program { between: Some((Waiting, QUEUE)), ..POOL }, Some(false)),
        (Program { between: Some((Waiting, QUEUE)), beside: Some((Running, OWN)), ..POOL }, None),
        (Program { between: Some((Io, RECEIVE)), ..steady }, None),
        (Program { between: Some((Io, &SELECT)), ..alone }, None),
        (Program { annotation: Some("request 7"), ..alone }, None),
        (alone, None),
        (queued, None),
        (steady, None),
        (Program { between: Some((Waiting, QUEUE)), ..steady }, None),
        (Program { between: Some((Sleeping, OWN)), ..steady }, None),
        (Program { between: Some((Running, OWN)), ..POOL }, None),
        (Program { between: Some((Io, OWN)), ..alone }, None),
        (Program { between: Some((Waiting, LOADER)), ..alone }, None),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(program.kind(), expected, "case {index}");
    }
}

#[test]
fn threads_that_are_forked_and_joined_in_rounds_serve_no_requests() {
    let (mut sketch, mut now) = (Sketch::new(), 0);
    for index in 0..200_u32 {
        let chance = (f64::from(index + 1) * 0.618_034).fract();
        now += if index % 20 == 0 { 500 * MS } else { (-4e5 * chance.ln()) as Ns };
        sketch.on_thread(10 + u64::from(index));
        sketch.kernel("part", 13 + index % 20, now..now + 5 * US, now + 9 * US..now + 9 * MS);
        let wait = now + 6 * US..now + 9 * MS + 3 * US;
        sketch.call_on("cudaStreamSynchronize", wait, Some(13 + index % 20), None);
    }
    let trace = sketch.finish();
    assert!(Analysis::new(&trace, &Scope::whole(&trace)).diagnosis().requests.is_none());
}

#[test]
fn marked_work_that_threads_take_up_at_random_has_a_tail_but_no_excuse() {
    let (mut sketch, mut dice) = (Sketch::new(), fastrand::Rng::with_seed(1));
    for thread in 1..=4 {
        let (mut now, stream) = (0, 12 + thread as u32);
        sketch.on_thread(thread);
        for index in 0..100 {
            now += MS - (40e6 * dice.f64().ln()) as Ns;
            let end = now + if index % 25 == 20 { DELAY } else { 400 * US };
            sketch.kernel("k", stream, now..now + 5 * US, now + 9 * US..end - 3 * US);
            sketch.call_on("cudaStreamSynchronize", now + 6 * US..end, Some(stream), None);
            sketch.range("work", now..end);
            now = end;
        }
    }
    let trace = sketch.finish();
    let Diagnosis { requests, findings, .. } =
        Analysis::new(&trace, &Scope::whole(&trace)).diagnosis();
    let requests = requests.unwrap();
    assert_eq!((requests.count, requests.p99_ns, requests.come_from_outside), (400, DELAY, false));
    assert_eq!(findings[0].causes, [Cause::HostWork]);
}
