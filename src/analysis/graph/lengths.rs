//! A column of durations in four bytes each.

use rustc_hash::FxHashMap;

use crate::trace::Ns;

/// Nearly all durations are under two seconds; the others are kept on the side.
#[derive(Clone, Debug, Default)]
pub struct Lengths {
    short: Vec<i32>,
    long: FxHashMap<usize, Ns>,
}

const LONG: i32 = i32::MAX;
const ABSENT: i32 = i32::MIN;

impl Lengths {
    pub fn zeroes(count: usize) -> Self {
        Self { short: vec![0; count], long: FxHashMap::default() }
    }

    pub fn push(&mut self, length: Option<Ns>) {
        self.short.push(ABSENT);
        if let Some(length) = length {
            self.set(self.short.len() - 1, length);
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Ns> {
        match self.short[index] {
            ABSENT => None,
            LONG => Some(self.get_long(index)),
            short => Some(short.into()),
        }
    }

    #[inline]
    pub fn set(&mut self, index: usize, length: Ns) {
        self.short[index] = match i32::try_from(length) {
            Ok(short) if short != LONG && short != ABSENT => short,
            _ => {
                self.long.insert(index, length);
                LONG
            }
        };
    }

    #[cold]
    fn get_long(&self, index: usize) -> Ns {
        self.long[&index]
    }

    pub fn unset(&mut self, index: usize) {
        self.short[index] = ABSENT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_comes_back() {
        let values = [0, -1, i32::MAX.into(), i32::MIN.into(), Ns::MAX, -(1 << 40)].map(Some);
        let values = [&values[..], &[None]].concat();
        let mut lengths = Lengths::default();
        values.iter().for_each(|&value| lengths.push(value));
        assert_eq!(Vec::from_iter((0..values.len()).map(|i| lengths.get(i))), values);
    }
}
