//! Seeded fuzzing: a mutated file is refused or gives a sound trace, and never panics.
//! `CUWHY_FUZZ_ROUNDS=1000000 cargo test fuzz` runs longer.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::trace::*;

/// Gives `read` each mutant of the samples. `words` are spliced in.
fn fuzz(
    samples: &[&[u8]],
    words: &[&[u8]],
    usual_rounds: u64,
    read: impl Fn(&[u8]) -> anyhow::Result<Trace>,
) {
    let rounds =
        std::env::var("CUWHY_FUZZ_ROUNDS").map_or(usual_rounds, |rounds| rounds.parse().unwrap());
    let mut rng = TestRng::from_seed(RngAlgorithm::XorShift, b"cuwhy fuzz seed!");
    let mut below = |limit: usize| rng.next_u32() as usize % limit.max(1);
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut bytes = samples[below(samples.len())].to_vec();
        for _ in 0..=below(8) {
            let (at, word) = (below(bytes.len()), words[below(words.len())]);
            let length = bytes.len();
            let until = |reach: usize| length.min(at + reach);
            let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (replaced, new) = match below(16) {
                0 => (at..length, vec![]),
                1 | 2 => (at..until(below(200)), vec![]),
                3 | 4 => (at..at, bytes[below(at)..at].iter().copied().take(400).collect()),
                5..=7 => (at..until(1), vec![below(256) as u8]),
                8..=11 => (at..until(word.len()), word.to_vec()),
                _ => (at..until(digits), word.to_vec()),
            };
            bytes.splice(replaced, new);
        }
        if let Ok(trace) = read(&bytes) {
            assert_sound(&trace);
            accepted += 1;
        }
    }
    assert!(accepted > rounds / 10, "only {accepted} mutants got past the first checks");
}

/// What every analysis relies on.
fn assert_sound(trace: &Trace) {
    let is_sound = |times: Vec<Interval>| {
        times.is_sorted_by_key(|time| time.start) && times.iter().all(|time| time.is_possible())
    };
    assert!(is_sound(trace.ops.iter().map(Op::interval).collect()));
    assert!(is_sound(trace.calls.iter().map(Call::interval).collect()));
    assert!(is_sound(
        trace.ranges.iter().map(|range| Interval::new(range.start, range.end)).collect()
    ));
    assert!(is_sound(
        trace.overheads.iter().map(|row| Interval::new(row.start, row.end)).collect()
    ));
    assert!(is_sound(trace.blind.clone()));
    for (id, op) in trace.ops.entries() {
        assert!(op.call.is_none_or(|call| !trace.calls[call].is_nested));
        assert!(
            trace.device_of(id).index() < trace.devices.len()
                && op.work.index() < trace.works.len()
        );
    }
    for call in trace.calls.iter() {
        assert!(call.thread.index() < trace.threads.len() && call.api.index() < trace.apis.len());
        assert!(call.stream.is_none_or(|stream| stream.index() < trace.streams.len()));
        assert!(call.event.is_none_or(|event| event.index() < trace.events.len()));
    }
}

#[test]
fn kineto() {
    let samples: [&[u8]; 3] = [
        include_bytes!("../../fixtures/quirks/kineto_2025.json"),
        include_bytes!("../../fixtures/quirks/kineto_2021.json"),
        include_bytes!("../../fixtures/quirks/kineto_rocm.json"),
    ];
    let words = br#"" \ { } [ ] , : }, ], "} 0 7 -1 -9999999999999999 4294967295 4611686018427387 99999999999999999999 1e99 e-9 . null ): ( -> ;"#;
    fuzz(&samples, &Vec::from_iter(words.split(|&byte| byte == b' ')), 3000, |bytes| {
        super::kineto::read(bytes)
    });
}
