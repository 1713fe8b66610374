//! Whether a run with a switch computed what the run without it did, in its first steps.

use std::collections::{BTreeMap, BTreeSet};

use crate::tools::trial_outcome::{Agreement, Comparison, Deviation};

/// Two plain runs show only a part of the noise, so a difference counts from this many times theirs.
const NOISE_MARGIN: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    Batches,
    Outputs,
    Losses,
}

/// Up to `close`, a relative difference is rounding. Beyond `far`, it is not.
struct Limits {
    quantity: Quantity,
    close: f64,
    far: f64,
    differs: &'static str,
}

/// Deep networks amplify rounding. In an untrained ResNet-50 with bfloat16, channels_last alone
/// moves the outputs by a fifth and the losses by 2%. Batches pass through no network.
const LIMITS: [Limits; 3] = [
    Limits {
        quantity: Quantity::Batches,
        close: 1e-4,
        far: 1e-4,
        differs: "the loader gives other batches",
    },
    Limits {
        quantity: Quantity::Outputs,
        close: 0.05,
        far: 0.5,
        differs: "the model's outputs differ",
    },
    Limits { quantity: Quantity::Losses, close: 0.02, far: 0.1, differs: "the losses differ" },
];

/// Some elements of a tensor. `None` is one that is not finite.
pub type Sample = Vec<Option<f64>>;

/// One quantity in one rank: each time that it was noted, a sample of each of its tensors.
type Series = Vec<Vec<Sample>>;

#[derive(Clone, Default)]
pub struct FirstValues {
    series: BTreeMap<(Quantity, u32), Series>,
    /// The loader workers that began with each state of a random generator, and then drew from it.
    worker_seeds: BTreeMap<u32, BTreeSet<u32>>,
}

impl FirstValues {
    pub fn add(&mut self, quantity: Quantity, rank: u32, tensors: Vec<Sample>) {
        self.series.entry((quantity, rank)).or_default().push(tensors);
    }

    pub fn add_worker_seed(&mut self, worker: u32, state: u32) {
        self.worker_seeds.entry(state).or_default().insert(worker);
    }

    /// How far `other` is from these.
    pub fn deviation(&self, other: &Self) -> Deviation {
        let of = |wanted: Quantity| {
            let own = self.series.iter().filter(|((quantity, _), _)| *quantity == wanted);
            let each = own.filter_map(|(key, series)| {
                difference(series, other.series.get(key).map_or(&[], Vec::as_slice))
            });
            each.reduce(f64::max)
        };
        Deviation {
            batches: of(Quantity::Batches),
            outputs: of(Quantity::Outputs),
            losses: of(Quantity::Losses),
        }
    }

    /// Judges `other` by these. `noise` is the deviation between two plain runs.
    pub fn compare(&self, other: &Self, noise: &Deviation) -> Comparison {
        let deviation = self.deviation(other);
        let (agreement, note) = match self.duplication(other) {
            Some(note) => (Agreement::Differs, Some(note)),
            None => judge(&deviation, noise),
        };
        Comparison { agreement, deviation, note }
    }

    /// What the loader's workers do twice in `other`, and not in these.
    fn duplication(&self, other: &Self) -> Option<&'static str> {
        let shares_seed =
            |values: &Self| values.worker_seeds.values().any(|workers| workers.len() > 1);
        if other.repeats_batch() && !self.repeats_batch() {
            Some("batches come twice, as when each worker goes through the whole data set")
        } else {
            (shares_seed(other) && !shares_seed(self))
                .then_some("the workers all draw the same random numbers")
        }
    }

    fn repeats_batch(&self) -> bool {
        let mut batches =
            self.series.iter().filter(|((quantity, _), _)| *quantity == Quantity::Batches);
        batches.any(|(_, series)| (0..series.len()).any(|at| series[..at].contains(&series[at])))
    }
}

fn judge(deviation: &Deviation, noise: &Deviation) -> (Agreement, Option<&'static str>) {
    let of = |all: &Deviation, limits: &Limits| match limits.quantity {
        Quantity::Batches => all.batches.unwrap_or(0.0),
        Quantity::Outputs => all.outputs.unwrap_or(0.0),
        Quantity::Losses => all.losses.unwrap_or(0.0),
    };
    let is_far = |it: &&Limits| of(deviation, it) > it.far.max(NOISE_MARGIN * of(noise, it));
    let is_close = |all: &Deviation| LIMITS.iter().all(|it| of(all, it) <= it.close);
    let unknown = |why| (Agreement::Unknown, Some(why));
    if let Some(limits) = LIMITS.iter().find(is_far) {
        (Agreement::Differs, Some(limits.differs))
    } else if deviation.losses.or(deviation.outputs).is_none() {
        unknown("the first steps have no loss or output to compare")
    } else if !is_close(noise) {
        unknown("two plain runs already differ, although the seeds are fixed")
    } else if !is_close(deviation) {
        unknown(
            "that is more than rounding usually does, but a deep network can amplify it that far",
        )
    } else if LIMITS.iter().all(|it| of(deviation, it) == 0.0) {
        (Agreement::Same, None)
    } else {
        (Agreement::Close, None)
    }
}

/// The largest distance between two samples of a tensor, over that tensor's largest size: a loss
/// that passes through zero would make any difference look large. `None` if there is no evidence.
fn difference(plain: &[Vec<Sample>], tried: &[Vec<Sample>]) -> Option<f64> {
    let shape = |series: &[Vec<Sample>]| {
        Vec::from_iter(series.iter().map(|tensors| Vec::from_iter(tensors.iter().map(Vec::len))))
    };
    if shape(plain) != shape(tried) {
        return Some(f64::INFINITY);
    }
    let of_tensor = |at: usize| {
        let (mut distance, mut size) = (0.0_f64, 0.0_f64);
        for (plain, tried) in plain.iter().zip(tried).filter_map(|(a, b)| a.get(at).zip(b.get(at)))
        {
            let gaps = plain.iter().zip(tried).map(|pair| match pair {
                (Some(a), Some(b)) => a - b,
                (None, None) => 0.0,
                _ => f64::INFINITY,
            });
            distance = distance.max(gaps.fold(0.0, f64::hypot));
            size = size.max(plain.iter().flatten().copied().fold(0.0, f64::hypot));
        }
        (distance > 0.0 || size > 0.0).then(|| distance / size)
    };
    (0..plain.iter().map(Vec::len).max()?).filter_map(of_tensor).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::Agreement::*;
    use super::*;

    fn values(quantity: Quantity, numbers: &[f64]) -> FirstValues {
        let mut values = FirstValues::default();
        for &number in numbers {
            values.add(quantity, 0, vec![vec![Some(number).filter(|it| it.is_finite())]]);
        }
        values
    }

    fn of_losses(plain: &[f64], plain_again: &[f64], tried: &[f64]) -> Agreement {
        let [plain, plain_again, tried] =
            [plain, plain_again, tried].map(|it| values(Quantity::Losses, it));
        plain.compare(&tried, &plain.deviation(&plain_again)).agreement
    }

    #[test]
    fn losses_are_judged_by_how_far_they_move() {
        let plain = [4.0, 2.0, 0.0];
        for (tried, wanted) in [
            (&plain[..], Same),
            (&[4.0, 2.0, 0.001], Close),
            (&[4.0, 2.2, 0.0], Unknown),
            (&[4.0, 3.0, 0.0], Differs),
            (&[4.0, f64::NAN, 0.0], Differs),
            (&[4.0, 2.0], Differs),
            (&[], Differs),
        ] {
            assert_eq!(of_losses(&plain, &plain, tried), wanted, "{tried:?}");
        }
    }

    #[test]
    fn noise_in_plain_runs_leaves_doubt_unless_the_difference_is_far_larger() {
        assert_eq!(of_losses(&[4.0], &[4.4], &[4.0]), Unknown);
        assert_eq!(of_losses(&[4.0], &[4.4], &[5.0]), Unknown);
        assert_eq!(of_losses(&[4.0], &[4.4], &[8.0]), Differs);
    }

    #[test]
    fn nothing_is_the_same_without_evidence() {
        for none in [&[][..], &[f64::NAN], &[0.0]] {
            assert_eq!(of_losses(none, none, none), Unknown, "{none:?}");
        }
        let batches = values(Quantity::Batches, &[1.0, 2.0]);
        assert_eq!(batches.compare(&batches, &Deviation::default()).agreement, Unknown);
    }

    #[test]
    fn duplicates_are_told_even_if_plain_runs_load_other_batches() {
        let [plain, plain_again, tried] =
            [[1.0, 2.0], [9.0, 5.0], [3.0, 3.0]].map(|it| values(Quantity::Batches, &it));
        assert_eq!(plain.compare(&tried, &plain.deviation(&plain_again)).agreement, Differs);
    }
}
