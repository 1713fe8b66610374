use super::checkup::*;
use super::*;

#[cfg(unix)]
#[test]
fn a_probe_that_hangs_or_crashes_keeps_what_it_measured() {
    let run = |ending: &str, limit: u64| {
        let mut progress = probe::Progress { step: Some("copying".into()), ..Default::default() };
        progress.checkup.machine.gpu_count = 3;
        let line = serde_json::to_string(&progress).unwrap();
        let mut probe = std::process::Command::new("sh");
        probe.args(["-c", &format!("echo '{line}'; echo noise; {ending}")]);
        examine::measure(probe, std::time::Duration::from_secs(limit)).unwrap()
    };
    let hung = run("exec sleep 60", 2);
    assert_eq!(hung.failure, Some(Failure::TimedOut { step: "copying".into() }));
    assert_eq!(hung.machine.gpu_count, 3);
    assert!(judge(&hung).headline.contains("stopped answering while copying"));
    let crashed = judge(&run("kill -KILL $$", 60));
    assert!(!crashed.passed && crashed.headline.contains("crashed while copying"));
}

fn recorded(name: &str) -> Checkup {
    let path = format!("{}/fixtures/doctor/{name}.json", env!("CARGO_MANIFEST_DIR"));
    Checkup::read(path.as_ref()).unwrap()
}

fn named(verdict: &DoctorVerdict, status: Grade) -> Vec<&'static str> {
    verdict.checks.iter().filter(|check| check.status == status).map(|check| check.name).collect()
}

fn next_step<'a>(verdict: &'a DoctorVerdict, name: &str) -> &'a str {
    let check = verdict.checks.iter().find(|check| check.name == name).unwrap();
    check.next_step.as_deref().unwrap_or("")
}

fn serial(pair: Option<TwoStreams>) -> Option<TwoStreams> {
    pair.map(|pair| TwoStreams { together_ns: pair.first_ns + pair.second_ns, ..pair })
}

#[test]
fn a_healthy_gpu_passes() {
    let verdict = judge(&recorded("h200"));
    assert!(verdict.passed);
    assert_eq!(verdict.headline, "This machine can overlap work.");
    assert!(next_step(&verdict, "streams").contains("more than 8 busy streams"));
    assert_eq!(next_step(&judge(&recorded("h200.32_queues")), "streams"), "");
}

#[test]
fn blocking_launches_fail_and_are_blamed_for_what_follows() {
    let mut checkup = recorded("h200.launch_blocking");
    let verdict = judge(&checkup);
    assert!(!verdict.passed);
    assert!(verdict.headline.contains("CUDA_LAUNCH_BLOCKING=1"));
    assert_eq!(
        named(&verdict, Grade::Fail),
        ["settings", "launch", "kernel-kernel", "copy-kernel"]
    );
    assert!(next_step(&verdict, "kernel-kernel").contains("blocking launches"));

    checkup.machine.environment.clear();
    let verdict = judge(&checkup);
    assert!(!verdict.passed && !verdict.headline.contains("CUDA_LAUNCH_BLOCKING"));
    assert!(next_step(&verdict, "launch").contains("debugger"));
}

#[test]
fn a_variable_alone_fails_nothing() {
    let mut checkup = recorded("h200");
    for (value, warnings) in [("1", &["settings"][..]), ("0", &[]), ("", &[])] {
        checkup.machine.environment.insert("CUDA_LAUNCH_BLOCKING".into(), value.into());
        let verdict = judge(&checkup);
        assert!(verdict.passed);
        assert_eq!(named(&verdict, Grade::Warn), warnings);
    }
}

#[test]
fn one_hardware_queue_is_a_warning() {
    let verdict = judge(&recorded("h200.one_queue"));
    assert!(verdict.passed);
    assert_eq!(named(&verdict, Grade::Warn), ["settings", "streams"]);
}

#[test]
fn hidden_gpus_name_the_variable() {
    let verdict = judge(&recorded("hidden_gpu"));
    assert!(!verdict.passed && verdict.headline.contains("CUDA_VISIBLE_DEVICES"));
}

#[test]
fn one_copy_engine_explains_serial_copies_and_the_issue_order() {
    let mut checkup = recorded("h200");
    checkup.gpu.as_mut().unwrap().copy_engines = 1;
    checkup.timings.upload_download = serial(checkup.timings.upload_download);
    let pipeline = checkup.timings.pipeline.as_mut().unwrap();
    pipeline.by_chunk_ns = pipeline.one_stream_ns;
    let verdict = judge(&checkup);
    assert!(verdict.passed);
    assert!(next_step(&verdict, "upload-download").contains("copy engines"));
    assert!(next_step(&verdict, "pipeline").starts_with("Issue all streams' uploads"));
}

#[test]
fn under_wddm_the_next_step_is_hardware_scheduling() {
    let mut checkup = recorded("h200");
    checkup.gpu.as_mut().unwrap().driver_model = Some("WDDM".into());
    checkup.timings.copy_kernel = serial(checkup.timings.copy_kernel);
    checkup.timings.latency.as_mut().unwrap().start_ns = None;
    let verdict = judge(&checkup);
    assert_eq!(named(&verdict, Grade::Fail), ["copy-kernel"]);
    assert!(next_step(&verdict, "copy-kernel").contains("GPU scheduling"));
    assert!(next_step(&verdict, "launch").contains("cudaStreamQuery"));
}

#[test]
fn a_missing_libcupti_fails_nothing() {
    let reason = "no libcupti was found. Install it.".into();
    let verdict = judge(&Checkup { tracing: Some(Tracing::Fails { reason }), ..recorded("h200") });
    assert_eq!(verdict.headline, "This machine can overlap work.");
    assert!(next_step(&verdict, "tracing").ends_with("Install it."));
}

#[test]
fn missing_measurements_never_pass() {
    let mut checkup = recorded("h200");
    checkup.timings.kernel_kernel = None;
    assert!(!judge(&checkup).passed);
    assert!(!judge(&Checkup::default()).passed);
}

#[test]
fn comparisons_open_with_what_sets_the_machines_apart() {
    let healthy = recorded("h200");
    let headline = |other: &Checkup| compare(&healthy, other).headline;
    assert!(headline(&healthy).contains("within noise"));
    assert!(
        headline(&recorded("h200.launch_blocking"))
            .starts_with("Only on B, CUDA_LAUNCH_BLOCKING=1")
    );
    assert!(
        compare(&recorded("hidden_gpu"), &healthy).headline.starts_with("Only on A, CUDA sees no")
    );

    let comparison = compare(&healthy, &recorded("h200.32_queues"));
    assert_eq!(
        comparison.headline,
        "The largest difference is busy streams at once: 8 on A, 32 on B."
    );
    let changed =
        comparison.measurements.iter().filter(|row| row.change != Some(Change::WithinNoise));
    assert_eq!(Vec::from_iter(changed.map(|row| row.name)), ["busy streams at once"]);
    let differing = Vec::from_iter(comparison.machine.iter().map(|fact| fact.name.as_str()));
    assert_eq!(differing, ["CUDA_DEVICE_MAX_CONNECTIONS"]);
}

#[test]
fn pinned_rates_are_in_bytes_per_second() {
    let mut checkup = recorded("hidden_gpu");
    assert!(checkup.pinned_rates().is_err());
    checkup.timings.pinned = Some(Bandwidth { bytes: 4000, upload_ns: 1000, download_ns: 2000 });
    assert_eq!(checkup.pinned_rates().unwrap(), (4e9, 2e9));
}
