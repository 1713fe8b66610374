//! Every command takes the same unit, and two runs are compared on the same work.

use std::path::PathBuf;

use serde_json::{Value, json as value};
use tempfile::TempDir;

use crate::{cuwhy, json, refusal, text, unwrapped};

/// A trace as PyTorch's profiler writes it, of one thread and one stream. Times are in µs.
#[derive(Default)]
struct Profile {
    events: Vec<Value>,
    now: u64,
    gpu_free: u64,
}

impl Profile {
    fn host(&mut self, category: &str, name: &str, start: u64) -> usize {
        let id = self.events.len() + 1;
        self.events.push(value!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9,
            "ts": start, "dur": self.now - start, "args": {"correlation": id}}));
        id
    }

    fn launch(&mut self, names: &str, time: u64) {
        for name in names.split(' ') {
            self.now += 6;
            let id = self.host("cuda_runtime", "cudaLaunchKernel", self.now - 5);
            let start = (self.now + 2).max(self.gpu_free + 1);
            self.events.push(
                value!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": start,
                "dur": time, "args": {"correlation": id, "device": 0, "context": 1, "stream": 7}}),
            );
            self.gpu_free = start + time;
        }
    }

    fn wait(&mut self) {
        let start = self.now;
        self.now = start.max(self.gpu_free) + 3;
        self.host("cuda_runtime", "cudaStreamSynchronize", start);
    }

    fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        let start = self.now;
        inside(self);
        self.host("user_annotation", name, start);
    }

    fn save(self, folder: &TempDir, name: &str) -> String {
        let path: PathBuf = folder.path().join(name);
        std::fs::write(&path, value!({"schemaVersion": 1, "traceEvents": self.events}).to_string())
            .unwrap();
        path.display().to_string()
    }
}

/// Time steps with an inner solver. Each loads for `load` µs, more or less, with the GPU idle.
fn solver(steps: usize, sweeps: usize, load: u64, seed: u64) -> Profile {
    let (mut profile, mut random) = (Profile::default(), fastrand::Rng::with_seed(seed));
    for _ in 0..steps {
        profile.now += random.u64(load / 2..=load * 3 / 2);
        profile.range("embed_query", |profile| {
            profile.launch("advect force", 40);
            (0..sweeps).for_each(|_| profile.range("sweep", |it| it.launch("relax", 20)));
            profile.launch("project", 40);
            profile.wait();
        });
    }
    profile
}

#[test]
fn all_commands_agree_on_the_unit() {
    let folder = TempDir::new().unwrap();
    for seed in 0..3 {
        let sweeps = [7, 40, 400][seed as usize];
        let path = &solver(24, sweeps, 40_000, seed).save(&folder, "t.json");
        for (flags, each) in [(&[][..], 1), (&["--step", "sweep"][..], sweeps)] {
            let ask = |command: &[&str]| json(&[command, flags].concat());
            let report = ask(&["report", path]);
            let (steps, first) = (&report["steps"], &report["findings"][0]);
            let count = steps["count"].as_u64().unwrap();
            assert!([23, 24].contains(&(count / each as u64)), "{steps}");
            assert_eq!(first["causes"], value!(["host-work"]));

            let diff = ask(&["diff", path, path]);
            assert_eq!(
                (&diff["a"]["steps"], &diff["b"]["span_ns"]),
                (&steps["count"], &steps["mean_ns"])
            );
            let whatif = ask(&["whatif", path, "--steady", "--fix", "host-work"]);
            assert_eq!(whatif["step_ns"], steps["mean_ns"]);
            assert_eq!(whatif["untraced_step_gain_ns"], first["untraced_step_gain_ns"]);
            let check =
                cuwhy(&[&["check", path, "--steady", "--deny", "host-work"], flags].concat())
                    .expect_status(1);
            assert!(
                unwrapped(&check.stdout).contains(&format!("Judged {count} steps")),
                "{}",
                check.stdout
            );
            let exported = folder.path().join("t.sqlite");
            text(&[&["export", path, "--force", "-o", exported.to_str().unwrap()], flags].concat());
            let rows = rusqlite::Connection::open(exported).unwrap().query_row(
                "SELECT count(*) FROM steps",
                [],
                |it| it.get(0),
            );
            assert_eq!(rows, Ok(count as i64));
        }
    }
}

#[test]
fn only_the_flag_excuses_idle_time_that_nothing_explains() {
    let folder = TempDir::new().unwrap();
    let path = &solver(80, 10, 20_000, 1).save(&folder, "t.json");
    assert!(json(&["report", path])["requests"].is_null());
    cuwhy(&["check", path, "--deny", "host-work"]).expect_status(1);
    let requests = &json(&["report", path, "--requests", "embed_query"])["requests"];
    assert_eq!((&requests["count"], &requests["may_be_starved"]), (&value!(80), &value!(false)));
    cuwhy(&["check", path, "--requests", "embed_query", "--deny", "host-work"]).expect_status(0);
}

#[test]
fn a_flag_that_names_nothing_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = &solver(10, 10, 100, 1).save(&folder, "t.json");
    for flag in ["--step", "--requests"] {
        let message = unwrapped(&refusal(&["report", path, flag, "swep"]));
        assert!(message.contains(r#""embed_query", "sweep""#), "{message}");
    }
    assert!(refusal(&["report", path, "--step", "a.py:3"]).contains("no stacks"));
    let message =
        refusal(&["gaps", "fixtures/apps/one_worker.bad.sqlite.gz", "--step", "one_worker.py:900"]);
    assert!(message.contains("one_worker.py:900"), "{message}");
}

/// Optimizer steps of two micro-batches. Unless the update is marked, a micro-batch looks like a step.
fn training(steps: usize, pause: u64, marked: &str) -> Profile {
    let mut profile = Profile::default();
    let micro_batch = |profile: &mut Profile| {
        profile.launch("embed gemm norm loss back", 200);
        profile.wait();
        profile.now += pause;
    };
    for _ in 0..steps {
        (0..2).for_each(|_| profile.range(marked, micro_batch));
        profile.launch("clip update", 20);
    }
    profile
}

#[test]
fn a_baseline_is_compared_on_the_same_work() {
    let folder = TempDir::new().unwrap();
    let status = |run: &str, baseline: &str| {
        cuwhy(&["check", run, "--steady", "--baseline", baseline]).status
    };
    let fast = &training(24, 10, "part").save(&folder, "fast.json");
    let slow = &training(12, 800, "batch").save(&folder, "slow.json");
    // Each has about 24 steps, and the slow one's are the shorter.
    let step = |path| json(&["report", path])["steps"]["mean_ns"].as_u64().unwrap();
    assert!(step(slow) < step(fast));
    assert_eq!((status(slow, fast), status(fast, slow)), (Some(1), Some(0)));
    let diff = json(&["diff", fast, slow]);
    let ratio = diff["b"]["span_ns"].as_f64().unwrap() / diff["a"]["span_ns"].as_f64().unwrap();
    assert!((1.7..1.9).contains(&ratio), "{ratio}");

    // A solver that needs more sweeps is slower, and one that runs more steps is not.
    let [usual, stiff, long] = [(20, 50, "a"), (20, 100, "b"), (60, 50, "c")]
        .map(|(steps, sweeps, name)| solver(steps, sweeps, 0, 1).save(&folder, name));
    assert_eq!((status(&stiff, &usual), status(&long, &usual)), (Some(1), Some(0)));

    assert_eq!(
        (status(fast, &usual), cuwhy(&["check", fast, "--baseline", &usual]).status),
        (Some(2), Some(2))
    );
    assert_eq!(json(&["diff", fast, &usual])["comparable"], false);
}

#[test]
fn the_report_names_the_loop_and_prints_the_gain_of_its_json() {
    let path = "fixtures/apps/one_worker.bad.sqlite.gz";
    let (report, screen) = (json(&["report", path]), unwrapped(&text(&["report", path])));
    assert_eq!(
        (&report["steps"]["site"], &report["steps"]["source"]),
        (&value!("one_worker.py:14"), &value!("stacks"))
    );
    assert!(screen.contains("30 steps of the loop at one_worker.py:14"), "{screen}");
    let gain = &report["findings"][0]["untraced_step_gain_ns"];
    assert!(screen.contains(&format!("1 {:.1} ms (", gain.as_f64().unwrap() / 1e6)), "{screen}");
    let whatif = json(&["whatif", path, "--steady", "--fix", "data-loading"]);
    assert_eq!(
        (&whatif["untraced_step_gain_ns"], &whatif["fixes"][0]["reason"]),
        (gain, &value!("data-loading"))
    );
}

/// `fixtures/programs/field/accumulate.py`. A step took 16.55 ms; 6.52 ms with more workers, and
/// 16.56 ms with a CUDA graph.
#[test]
fn a_loaders_pace_bounds_every_other_fix_in_either_unit() {
    let path = "fixtures/field/accumulate.sqlite.gz";
    for (flags, count) in [(&[][..], 22), (&["--step", "accumulate.py:31"][..], 44)] {
        let steps = &json(&[&["report", path], flags].concat())["steps"];
        assert_eq!(steps["count"], count, "{steps}");
        let share = |fix| {
            let whatif = json(&[&["whatif", path, "--steady", "--fix", fix], flags].concat());
            let time = |field: &str| whatif[field].as_f64().unwrap();
            time("untraced_step_gain_ns") / time("untraced_step_ns")
        };
        assert!((0.55..0.67).contains(&share("data-loading")), "{}", share("data-loading"));
        assert!(share("launch-bound") < 0.05, "{}", share("launch-bound"));
    }
}

#[test]
fn a_loop_is_named_by_its_heading() {
    for (program, line, count) in [
        ("one_worker", 13, 30),
        ("garbage", 26, 90),
        ("config_thread", 24, 122),
        ("jax_shapes", 20, 14),
    ] {
        let path = format!("fixtures/apps/{program}.bad.sqlite.gz");
        let report = json(&["report", &path, "--step", &format!("{program}.py:{line}")]);
        assert_eq!(report["steps"]["count"], count, "{program}");
    }
}

/// Only 35 of this line's 240 launches have a stack.
#[test]
fn a_line_whose_rounds_cannot_be_counted_is_refused() {
    let path = "fixtures/apps/throttle.bad.sqlite.gz";
    let message = unwrapped(&refusal(&["report", path, "--step", "throttle.py:31"]));
    assert!(message.contains("do not show each round"), "{message}");
}

#[test]
fn a_window_has_whole_steps_of_the_same_loop() {
    let report = |to| {
        json(&["report", "fixtures/field/accumulate.sqlite.gz", "--from", "4000ms", "--to", to])
    };
    for (to, count) in [("4050ms", 2), ("4135ms", 7)] {
        let steps = &report(to)["steps"];
        assert_eq!(steps["count"], count, "{steps}");
        assert_eq!(steps["other_loops"][0]["count"], 2 * count, "{steps}");
    }
    // The layers of one step repeat too.
    assert!(report("4020ms")["steps"].is_null());
}

#[test]
fn a_refusal_offers_only_ranges_that_hold_gpu_work() {
    let (path, empty) = ("fixtures/kineto/train.bad.json.gz", "Optimizer.zero_grad#SGD.zero_grad");
    let message = unwrapped(&refusal(&["report", path, "--step", empty]));
    let (_, offered) = message.split_once("the trace repeats").unwrap();
    assert!(offered.contains("Optimizer.step") && !offered.contains("zero_grad"), "{message}");
}
