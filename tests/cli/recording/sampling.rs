//! The sampler of host threads, on real Python interpreters and the stand-in program.

use std::os::unix::process::CommandExt;

use super::{Lab, assert_says};
use crate::Outcome;
use crate::python_frames::pythons;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/activities.py");

fn command(python: &str, activities: &str) -> String {
    format!("cuwhy run -o t.sqlite --spool spool -- {python} {SCRIPT} {activities}")
}

fn record(python: &str, activities: &str) -> Lab {
    println!("{python}");
    let lab = Lab::new();
    lab.sh(&command(python, activities)).expect_status(0);
    lab
}

/// The stacks that pass through the script's line with this comment.
fn stacks_at(comment: &str) -> String {
    let script = std::fs::read_to_string(SCRIPT).unwrap();
    let line = script.lines().position(|line| line.ends_with(&format!("# {comment}"))).unwrap() + 1;
    format!("(SELECT stack FROM frames WHERE file = '{SCRIPT}' AND line = {line})")
}

/// The state in which most time was spent there. Any thread starves on a loaded machine.
fn state_at(lab: &Lab, comment: &str) -> String {
    let stacks = stacks_at(comment);
    let states = lab.rows(&format!(
        "SELECT state FROM samples WHERE stack IN {stacks} AND state != 'starved' \
         GROUP BY state ORDER BY sum(duration_ns) DESC"
    ));
    states.first().cloned().unwrap_or_default()
}

fn limits(lab: &Lab) -> String {
    lab.sh("cuwhy report t.sqlite").expect_status(0).stdout
}

/// Some containers refuse perf events, and then only the report's word on that can be tested.
fn has_perf(lab: &Lab) -> bool {
    !crate::unwrapped(&limits(lab)).contains("perf events were refused")
}

#[test]
fn each_state_is_found_at_its_line_in_every_python() {
    for python in pythons() {
        let lab = record(&python, "computing sleeping reading locking contending collecting");
        for (comment, state) in [
            ("computing", "running"),
            ("sleeping", "sleeping"),
            ("reading", "io"),
            ("locking", "waiting"),
            ("contending", "gil"),
            ("collecting", "collecting"),
        ] {
            assert_eq!(state_at(&lab, comment), state, "{comment}");
        }
        let hog = stacks_at("hogging");
        assert_ne!(lab.count(&format!("samples WHERE state = 'gil' AND holder_stack IN {hog}")), 0);
    }
}

#[test]
fn frames_that_change_as_they_are_read_are_not_mixed() {
    for python in pythons() {
        let lab = record(&python, "alternating alternating");
        let with =
            |name| format!("SELECT stack FROM frames WHERE is_python AND function LIKE '{name}%'");
        let (left, right) = (with("left"), with("right"));
        assert!(lab.count(&format!("({left})")) > 0 && lab.count(&format!("({right})")) > 0);
        let (mixed, rooted) = (format!("{left} INTERSECT {right}"), with("<module>"));
        let wrong = lab.count(&format!("({mixed})"))
            + lab.count(&format!("({left} UNION {right} EXCEPT {rooted})"));
        // Two readings can be torn alike, once in thousands of samples.
        assert!(wrong <= 3, "{wrong}");
    }
}

#[test]
fn native_code_the_tracer_and_a_shared_core_are_told_apart() {
    let lab = record(&pythons()[0], "native starving tracing");
    let count = |state, comment| {
        lab.count(&format!("samples WHERE state = '{state}' AND stack IN {}", stacks_at(comment)))
    };
    assert_ne!(count("starved", "starving"), 0);
    assert_eq!(count("tracing", "native"), 0);
    if has_perf(&lab) {
        assert_ne!(count("tracing", "tracing"), 0);
        let under = format!("frames WHERE NOT is_python AND stack IN {}", stacks_at("native"));
        assert_ne!(lab.count(&format!("{under} AND function = 'churn'")), 0);
        assert_eq!(lab.count(&format!("{under} AND function LIKE '%PyEval_EvalFrame%'")), 0);
    }
}

#[test]
fn samples_and_calls_reach_a_line_far_out_on_the_stack() {
    let lab = record(&pythons()[0], "descending");
    assert_eq!(state_at(&lab, "descending"), "sleeping");
    assert_ne!(lab.count(&format!("calls WHERE stack IN {}", stacks_at("descending"))), 0);
}

#[test]
fn no_system_call_is_interrupted() {
    let lab = record(&pythons()[0], "uninterrupted");
    let stacks = "SELECT stack FROM frames WHERE function = 'uninterrupted'";
    assert_ne!(lab.count(&format!("samples WHERE stack IN ({stacks})")), 0);
}

#[test]
fn a_native_program_gets_its_own_lines_on_the_clock_of_its_calls() {
    let lab = Lab::new();
    lab.run("", "start sleep=600 kernels=1 compute=300 kernels=1").expect_status(0);
    let launch =
        |which| format!("(SELECT {which}(start_ns) FROM calls WHERE name LIKE '%Launch%')");
    let (first, last) = (launch("min"), launch("max"));
    let of = |state| format!("samples WHERE state = '{state}' AND duration_ns > 0");
    let own = "stack IN (SELECT stack FROM frames WHERE file LIKE '%standin/program.rs')";
    assert_ne!(lab.count(&format!("{} AND {own} AND start_ns < {first}", of("sleeping"))), 0);
    assert_eq!(
        lab.count(&format!("{} AND start_ns BETWEEN {first} AND {last}", of("sleeping"))),
        0
    );
    if has_perf(&lab) {
        let between = format!("start_ns > {first} AND end_ns < {last}");
        assert_ne!(lab.count(&format!("{} AND {own} AND {between}", of("running"))), 0);
    }
}

#[test]
fn only_the_time_that_is_recorded_is_sampled() {
    let lab = Lab::new();
    for flag in ["--no-sampling", "--hangs-only", "--delay 600"] {
        lab.run(flag, "start sleep=300 kernels=1").expect_status(0);
        assert_eq!(lab.count("samples"), 0, "{flag}");
    }
    let steps =
        "start sleep=200 kernels=1 profiler-start kernels=1 compute=300 profiler-stop sleep=200";
    lab.run("", steps).expect_status(0);
    assert_ne!(lab.count("samples"), 0);
    assert_eq!(lab.count("samples WHERE state = 'sleeping' AND duration_ns > 100e6"), 0);
    assert_eq!(lab.files(), ["t.sqlite"]);
}

/// Records as a container's filter of system calls would let it.
fn record_without(call: libc::c_long, activities: &str) -> Lab {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let lab = Lab::new();
    let mut shell = lab.command(&command(&pythons()[0], activities));
    // SAFETY: between fork and exec it only makes two system calls, on memory of its own.
    unsafe {
        shell.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
    Outcome::of(&mut shell).expect_status(0);
    lab
}

#[test]
fn without_perf_events_python_lines_remain() {
    let lab = record_without(libc::SYS_perf_event_open, "computing sleeping");
    assert_says(&limits(&lab), "kernel.perf_event_paranoid");
    assert_eq!([state_at(&lab, "computing"), state_at(&lab, "sleeping")], ["running", "sleeping"]);
}

#[test]
fn without_access_to_memory_states_and_calls_remain() {
    let lab = record_without(libc::SYS_process_vm_readv, "sleeping tracing");
    assert_says(&limits(&lab), "kernel.yama.ptrace_scope");
    assert_ne!(lab.count("samples WHERE state = 'sleeping'"), 0);
    assert_ne!(lab.count(&format!("calls WHERE stack IN {}", stacks_at("tracing"))), 0);
}

#[test]
fn a_spool_is_read_whatever_became_of_its_samples() {
    let lab = Lab::new();
    lab.run("--spool spool", "start kernels=3 sleep=1500 compute=50").expect_status(0);
    let mut files = lab.path("spool").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|end| end == "samples")).unwrap();
    let (whole, written) = (std::fs::read(&file).unwrap(), lab.count("samples"));
    let reread = || {
        lab.sh("cuwhy export --force spool -o t.sqlite").expect_status(0);
        assert_eq!(lab.count("ops"), 3);
        lab.count("samples")
    };
    assert_eq!(reread(), written);
    std::fs::write(&file, &whole[..whole.len() - 1]).unwrap();
    assert!(reread() <= written);
    assert_says(&limits(&lab), "host samples is cut short");
    for at in (0..whole.len()).step_by(whole.len() / 12) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        std::fs::write(&file, damaged).unwrap();
        reread();
    }
    std::fs::remove_file(file).unwrap();
    assert_eq!(reread(), 0);
}

#[test]
fn a_loaders_workers_are_counted_and_their_costliest_line_is_shown() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/loader.py");
    let python = pythons().pop().unwrap();
    // Python 3.10 keeps its interpreter on the heap, where only a forked child has it too.
    let methods =
        if python.ends_with("3.10") { &["fork"][..] } else { &["fork", "spawn", "forkserver"] };
    for method in methods {
        let lab = Lab::new();
        let run = lab
            .sh(&format!("cuwhy run -o t.sqlite -- {python} {script} {method}"))
            .expect_status(0);
        let part = &lab.report("t.sqlite")["findings"][0]["parts"][0];
        assert_eq!(part["workers"]["count"], 2, "{method}: {}", run.stderr);
        assert_eq!(part["workers"]["places"][0]["source"], "time.sleep(0.09)  # decoding");
        assert_says(&run.stderr, "24 | time.sleep(0.09)");
        let is_starved = part["workers"]["starved"] == true;
        assert_says(
            &run.stderr,
            if is_starved { "would not help" } else { "Raise num_workers from 2 to" },
        );
    }
}
