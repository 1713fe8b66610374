//! Seeded fuzzing: a mutated file is refused or gives a sound trace, and never panics.
//! `CUWHY_FUZZ_ROUNDS=1000000 cargo test fuzz` runs longer.

use std::io::Read;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::trace::*;

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit.max(1)
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }
}

fn fuzz(usual_rounds: u64, read_mutant: impl Fn(&mut Dice) -> anyhow::Result<Trace>) {
    let rounds =
        std::env::var("CUWHY_FUZZ_ROUNDS").map_or(usual_rounds, |rounds| rounds.parse().unwrap());
    let mut dice = Dice(TestRng::from_seed(RngAlgorithm::XorShift, b"cuwhy fuzz seed!"));
    let traces = (0..rounds).filter_map(|_| read_mutant(&mut dice).ok()).inspect(assert_sound);
    let with_records = traces.filter(|trace| !trace.calls.is_empty()).count() as u64;
    assert!(with_records > rounds / 4, "only {with_records} mutants got past the first checks");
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
    assert!(trace.blind.iter().flat_map(|stretch| [stretch.start, stretch.end]).is_sorted());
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
fn json() {
    let samples: [&[u8]; 5] = [
        include_bytes!("../../fixtures/quirks/xla.json"),
        include_bytes!("../../fixtures/quirks/cuspy.json"),
        include_bytes!("../../fixtures/quirks/kineto_2025.json"),
        include_bytes!("../../fixtures/quirks/kineto_2021.json"),
        include_bytes!("../../fixtures/quirks/kineto_rocm.json"),
    ];
    let marks = r#"" \ { } [ ] , : }, ], "} . null ): ( -> ; _Z"#;
    let numbers = "0 7 -1 -9999999999999999 4294967295 4611686018427387 99999999999999999999 1e99";
    let words = Vec::from_iter(marks.split(' ').chain(numbers.split(' ')).map(str::as_bytes));
    fuzz(3000, |dice| {
        let mut bytes = dice.pick(&samples).to_vec();
        for _ in 0..=dice.below(8) {
            let (at, word) = (dice.below(bytes.len()), dice.pick(&words).to_vec());
            let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (removed, inserted) = match dice.below(16) {
                0 => (bytes.len(), vec![]),
                1 | 2 => (dice.below(200), vec![]),
                3 | 4 => (0, bytes[dice.below(at)..at].iter().copied().take(400).collect()),
                5..=7 => (1, vec![dice.below(256) as u8]),
                8..=11 => (word.len(), word),
                _ => (digits, word),
            };
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        let mut captures = super::profiler_json::read(|| Ok(&bytes[..]))?;
        captures.iter().for_each(|capture| assert_sound(&capture.trace));
        Ok(captures.remove(0).trace)
    });
}

/// A spool is mostly zeroes and its records have fixed places, so changes go where the data is and
/// move nothing.
#[test]
fn spool() {
    let packed: [&[u8]; 2] = [
        include_bytes!("../../fixtures/quirks/every_call.records.gz"),
        include_bytes!("../../fixtures/quirks/hang_lazy_loading.records.gz"),
    ];
    let samples = packed.map(|packed| {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
        let offsets = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
        (bytes, offsets)
    });
    let folder = tempfile::tempdir().unwrap();
    fuzz(200, |dice| {
        for name in ["1.records", "2.records"] {
            let (sample, offsets) = dice.pick(&samples);
            let mut bytes = sample.clone();
            for _ in 0..dice.below(12) {
                let at = *dice.pick(offsets);
                match dice.below(8) {
                    0 => bytes[8 * dice.below(80)..][..8].fill(*dice.pick(&[0, 1, 0x7f, 0xff])),
                    1 => bytes[at..][..dice.below(10)].fill(*dice.pick(&[0, 0x7f, 0xff])),
                    2 => bytes.copy_within(at..at + dice.below(64), *dice.pick(offsets)),
                    3 | 4 => bytes[at] = dice.below(256) as u8,
                    _ => bytes[at] ^= 1 << dice.below(8),
                }
            }
            if dice.below(16) == 0 {
                bytes.truncate(*dice.pick(offsets));
            }
            std::fs::write(folder.path().join(name), bytes)?;
        }
        super::open(folder.path()).map(|capture| capture.trace)
    });
}
