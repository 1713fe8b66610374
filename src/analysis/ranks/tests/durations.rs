//! Jobs whose collectives cannot be matched.

use crate::analysis::ranks::summary::{GpuTimes, Provenance, RankOrigin};
use crate::analysis::ranks::*;
use crate::trace::Ns;

/// Each rank's span, busy time and time in collectives.
fn stragglers(ranks: &[(Ns, Ns, Ns)]) -> Vec<(u32, Measure, Ns)> {
    let job =
        Job::new((0..).zip(ranks).map(|(number, &(span_ns, busy_ns, collective_only_ns))| {
            let devices =
                vec![GpuTimes { busy_ns, idle_ns: span_ns - busy_ns, collective_only_ns }];
            let origin = RankOrigin { rank: Some(number) };
            (String::new(), Summary { origin, span_ns, devices, ..Summary::default() })
        }));
    job.stragglers()
        .iter()
        .map(|(rank, lag)| (rank.number().unwrap(), lag.measure, lag.ns))
        .collect()
}

#[test]
fn the_straggler_is_the_rank_that_the_others_wait_for() {
    let in_collectives = [(1000, 950, 400), (1100, 1050, 505), (1000, 600, 50), (1000, 950, 390)];
    assert_eq!(stragglers(&in_collectives), [(2, Measure::OwnTime, 350)]);
    let at_a_host_barrier = [(1000, 500, 0), (1001, 900, 0), (999, 510, 0)];
    assert_eq!(stragglers(&at_a_host_barrier), [(1, Measure::GpuWork, 390)]);
    assert_eq!(stragglers(&[(1000, 500, 0), (1500, 500, 0)]), [(1, Measure::Span, 500)]);
}

/// Each file's rank, pid, start and span. Gives the workers, windows and stragglers' files.
fn windows(files: &[(Option<u32>, u32, Ns, Ns)]) -> (usize, usize, Vec<usize>) {
    let job = Job::new(files.iter().enumerate().map(|(at, &(rank, pid, zero_ns, span_ns))| {
        let summary = Summary {
            origin: RankOrigin { rank },
            capture: Provenance { pid: Some(pid), zero_ns: Some(zero_ns), shares_file: false },
            span_ns,
            devices: vec![GpuTimes::default()],
            ..Summary::default()
        };
        (at.to_string(), summary)
    }));
    let files = job.stragglers().into_iter().map(|(rank, _)| rank.path.parse().unwrap());
    (job.workers, job.windows, files.collect())
}

#[test]
fn ranks_are_compared_only_within_a_window() {
    let rank = |number: u32, start, span| (Some(number), 40 + number, start, span);
    let long_last = [rank(0, 0, 100), rank(0, 1000, 100), rank(0, 2000, 300)];
    // Its clock is a whole window ahead.
    let alike = [rank(1, 1000, 100), rank(1, 3000, 300), rank(1, 2000, 100)];
    assert_eq!(windows(&[long_last, alike].concat()), (2, 3, vec![]));
    let lacks_one = [rank(1, 5, 100), rank(1, 2005, 300)];
    assert_eq!(windows(&[&long_last[..], &lacks_one].concat()), (2, 3, vec![]));
    let slow = [rank(1, 0, 150), rank(1, 1000, 190), rank(1, 2000, 350)];
    assert_eq!(windows(&[long_last, slow].concat()), (2, 3, vec![4]));
}

#[test]
fn without_a_rank_one_pid_is_one_worker_unless_its_files_overlap() {
    assert_eq!(windows(&[(None, 7, 0, 100), (None, 7, 500, 300)]), (1, 2, vec![]));
    assert_eq!(windows(&[(None, 7, 0, 100), (None, 7, 10, 300)]), (2, 1, vec![1]));
    assert_eq!(windows(&[(None, 7, 0, 100), (None, 8, 500, 300)]), (2, 1, vec![1]));
}

#[test]
fn small_or_common_differences_make_no_straggler() {
    assert_eq!(stragglers(&[(1000, 500, 0), (1000, 500, 0), (1040, 500, 0)]), []);
    assert_eq!(stragglers(&[800, 900, 1000, 1100, 1200].map(|span| (span, 500, 0))), []);
}

#[test]
fn processes_that_were_not_alive_together_are_not_compared() {
    use crate::trace::SECOND;
    let pairs = |ranks: [Option<u32>; 4], later: Ns| {
        let times = [(0, 4), (SECOND, 4), (later, 7), (later + SECOND, 7)];
        let file = |at: usize| (ranks[at], 70 + at as u32, times[at].0, times[at].1 * SECOND);
        windows(&[0, 1, 2, 3].map(file))
    };
    assert_eq!(pairs([None; 4], 300 * SECOND), (4, 2, vec![]));
    assert_eq!(pairs([None; 4], 8 * SECOND), (4, 1, vec![2, 3]));
    // Their numbers make them one job, whose second host has a wrong clock.
    assert_eq!(pairs([0, 1, 2, 3].map(Some), 300 * SECOND), (4, 1, vec![2, 3]));
}
