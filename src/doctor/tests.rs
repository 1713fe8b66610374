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
