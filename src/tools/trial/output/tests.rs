use std::fs;

use super::*;

fn output(stdout: impl AsRef<[u8]>, files: &[WrittenFile]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("stdout"), stdout).unwrap();
    fs::write(folder.path().join("stderr"), "").unwrap();
    Output::new(folder, files).unwrap()
}

/// "same", or what differs after "differs: " or "unknown: ".
fn judge(plain: impl IntoIterator<Item = Output>, tried: Output) -> String {
    let mut plain = plain.into_iter();
    let mut expected = Expected::new(plain.next().unwrap()).unwrap();
    plain.for_each(|it| expected.add(&it).unwrap());
    match expected.difference(&tried).unwrap() {
        None => "same".into(),
        Some(it) => format!("{}: {}", if it.is_certain { "differs" } else { "unknown" }, it.what),
    }
}

fn compare(plain: &[&str], tried: &str) -> String {
    judge(plain.iter().map(|it| output(it, &[])), output(tried, &[]))
}

#[track_caller]
fn assert_all(answer: &str, cases: &[(&[&str], &str)]) {
    for (plain, tried) in cases {
        let said = compare(plain, tried);
        assert!(said.starts_with(answer), "{plain:?} and {tried:?}: {said}");
    }
}

#[test]
fn what_looks_like_a_timing_but_is_equal_in_plain_runs_is_a_doubt() {
    assert_eq!(
        compare(&["velocity 3 m/s"; 2], "velocity 4 m/s"),
        "unknown: the output differs, perhaps only in timing: \
         \"velocity 4 m/s\" in place of \"velocity 3 m/s\""
    );
    assert_all(
        "unknown",
        &[
            (&["max speed 3"; 2], "max speed 4"),
            (&["dt = 3 s"; 2], "dt = 4 s"),
            (&["dt = 3 s"; 2], "dt = 3 ms"),
            (&["dt = 3 s in 5 ms", "dt = 3 s in 6 ms"], "dt = 4 s in 1 ms"),
            (&["took 2 s"; 2], "took 1 s"),
        ],
    );
}

#[test]
fn what_differs_between_plain_runs_may_differ() {
    assert_all(
        "same",
        &[
            (&["took 1.2 s, sum 7", "took 900 ms, sum 7"], "took 30 ms, sum 7"),
            (&["work_ms 63.3", "work_ms 63.4"], "work_ms 15.7"),
            (&["12 it/s 3 GFLOPS 9ms", "13 it/s 4 GFLOPS 8ms"], "500 it/s 80 GFLOPS 1ms"),
            (&["10:00:01,120:INFO:ok", "10:00:07,121:INFO:ok"], "10:01:13,900:INFO:ok"),
            (&["1%\r50%\r100%"; 2], "1%\r100%\r"),
            (&["in /tmp/abc", "in /tmp/x1z"], "in /tmp/def"),
            (&["at 0x7f3a10", "at 0x7e00b0"], "at 0x550010"),
            (
                &["pid 10 loss 5\npid 10 loss 4", "pid 11 loss 4\npid 11 loss 5"],
                "pid 12 loss 5\npid 12 loss 4",
            ),
            (&["a 4 ms\na 4 ms", "a 4 ms\na 5 ms"], "a 5 ms\na 4 ms"),
            // No word says that these are timings, but the slowed run has changed them.
            (&["result 63.3 380", "result 1270.1 19"], "result 15.7 1530"),
        ],
    );
}

#[test]
fn a_value_beside_noise_is_compared() {
    assert_eq!(
        compare(&["pid 10 loss 0.5 in 3 ms", "pid 11 loss 0.5 in 4 ms"], "pid 12 loss nan in 1 ms"),
        "differs: the output differs: \
         \"pid 12 loss nan in 1 ms\" in place of \"pid 10 loss 0.5 in 3 ms\""
    );
    assert_all(
        "differs",
        &[
            (&["sum 5 work_ms 3"; 2], "sum 6 work_ms 3"),
            (&["timesteps 5"; 2], "timesteps 6"),
            (&["work_ms=3 5"; 2], "work_ms=3 6"),
            (&["10:00:01:INFO:loss:5", "10:00:02:INFO:loss:5"], "10:00:03:INFO:loss:6"),
        ],
    );
}

#[test]
fn noise_in_a_result_excuses_no_more_than_noise() {
    let losses = ["loss 0.50001", "loss 0.50003"];
    assert_all("same", &[(&losses, "loss 0.50005")]);
    assert_all(
        "unknown",
        &[
            (&losses, "loss 0.7"),
            (&losses, "loss nan"),
            (&["speed 3.000001 m/s", "speed 3.000002 m/s"], "speed 7 m/s"),
            (&["63.3\n42", "1270.1\n42"], "15.7\n43"),
        ],
    );
    let table = |noise: usize, wrong: usize| {
        let value = |at| 1000 * at + if at == 3 { noise } else { usize::from(at == wrong) };
        String::from_iter((1..1000).map(|at| format!("r {}\n", value(at))))
    };
    assert_eq!(compare(&[&table(1, 0), &table(9, 0)], &table(5, 0)), "same");
    let said = compare(&[&table(1, 0), &table(9, 0)], &table(5, 700));
    assert!(said.ends_with("\"r 700001\" in place of \"r 700000\""), "{said}");
}

#[test]
fn new_and_missing_lines_count() {
    assert_eq!(compare(&["ok"; 2], "ok\nwrong"), "differs: the output differs: \"wrong\" is new");
    assert_eq!(
        compare(&["a 1\na 2"; 2], "a 1"),
        "differs: the output differs: lines like \"a 1\": 1, not 2"
    );
    let retries = ["retry, errors 0\nok", "retry, errors 0\nretry, errors 0\nok"];
    assert_all("same", &[(&retries, retries[0]), (&["slow\nok", "ok"], "ok")]);
    assert_all(
        "unknown",
        &[
            (&retries, "retry, errors 0\nok\nmismatch"),
            (&retries, "retry, errors 3\nok"),
            (&retries, "retry, errors 0\nretry, errors 0\nretry, errors 3\nok"),
            (&retries, "ok"),
            (&["run brave-fox loss 5", "run calm-owl loss 5"], "run shy-elk loss 6"),
            (&["alive at 1 s\nalive at 2 s"; 2], "alive at 1 s"),
        ],
    );
}

#[test]
fn order_and_layout_count_where_plain_runs_agree_in_them() {
    let ranks = ["rank 0 sum 5\nrank 1 sum 7", "rank 1 sum 7\nrank 0 sum 5"];
    assert_all("same", &[(&ranks, ranks[1]), (&["a\nb", "b\na"], "b\na")]);
    assert_all(
        "unknown",
        &[
            (&ranks, "rank 0 sum 7\nrank 1 sum 5"),
            (&["5\n7"; 2], "7\n5"),
            (&["pass\nfail"; 2], "fail\npass"),
            (&["#  # "; 2], " #  #"),
            (&["(1) 2"; 2], "1 (2)"),
        ],
    );
}

#[test]
fn an_output_with_more_forms_than_there_is_room_for_is_still_compared() {
    let word =
        |at: u32| String::from_iter((0..4).map(|it| (b'g' + (at >> (4 * it)) as u8 % 16) as char));
    let text = String::from_iter((0..20_000).map(|at| word(at) + "\n"));
    let with = |sum: u32, time: u32| format!("{text}sum {sum} in {time} ms");
    let plain = [with(7, 60), with(7, 70)];
    assert_eq!(compare(&[&plain[0], &plain[1]], &with(7, 5)), "same");
    let said = compare(&[&plain[0], &plain[1]], &with(8, 5));
    assert!(said.ends_with("\"sum 8 in 5 ms\" in place of \"sum 7 in 60 ms\""), "{said}");
}

#[test]
fn bytes_that_are_no_text_are_compared_whole() {
    let compare = |plain: [&[u8]; 2], tried: &[u8]| {
        judge(plain.map(|it| output(it, &[])), output(tried, &[]))
    };
    assert_eq!(compare([b"\0a\r\xff"; 2], b"\0a\r\xff"), "same");
    assert_eq!(compare([b"\0a\r\xff"; 2], b"\0b\r\xff"), "differs: the output differs");
    assert_eq!(
        compare([b"\0a", b"\0b"], b"\0a"),
        "unknown: the output already differs in plain runs"
    );
    assert!(compare([b"a long caf\xe9"; 2], b"a long caf\xe8").starts_with("differs"));
}

#[test]
fn files_are_matched_by_their_names_without_digits() {
    let folder = tempfile::tempdir().unwrap();
    let run = |name: &str, content: &str| {
        let path = folder.path().join(name);
        fs::write(&path, content).unwrap();
        output("", &[WrittenFile { path, start: 0, is_replaced: true }])
    };
    let plain = || [run("9.log", "sum 7 in 5 ms"), run("10.log", "sum 7 in 6 ms")];
    assert_eq!(judge(plain(), run("11.log", "sum 7 in 1 ms")), "same");
    let said = judge(plain(), run("11.log", "sum 8 in 1 ms"));
    assert!(said.starts_with("differs: the file") && said.contains("11.log differs"), "{said}");
    let said = judge([run("done", ""), run("done", "")], output("", &[]));
    assert!(said.starts_with("unknown") && said.ends_with("done is not written in every run"));
}
