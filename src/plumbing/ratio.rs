//! A fraction that a threshold is made of, so that the threshold can have a name.

/// Comparisons are exact, and cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ratio {
    numerator: i128,
    denominator: i128,
}

impl Ratio {
    pub const HALF: Self = Self::new(1, 2);

    pub const fn new(numerator: u32, denominator: u32) -> Self {
        Self { numerator: numerator as i128, denominator: denominator as i128 }
    }

    pub const fn percent(percent: u32) -> Self {
        Self::new(percent, 100)
    }

    /// Whether `part` is at least this share of `whole`.
    pub fn is_reached<T: Amount>(self, part: T, whole: T) -> bool {
        part.widen() * self.denominator >= whole.widen() * self.numerator
    }

    /// Whether `part` is more than this share of `whole`.
    pub fn is_exceeded<T: Amount>(self, part: T, whole: T) -> bool {
        part.widen() * self.denominator > whole.widen() * self.numerator
    }
}

/// A time, a count or a size.
pub trait Amount {
    fn widen(self) -> i128;
}

macro_rules! amounts {
    ($($type:ty),*) => {
        $(impl Amount for $type {
            fn widen(self) -> i128 {
                self as i128
            }
        })*
    };
}
amounts!(i64, u64, u32, usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_itself_is_reached_but_not_exceeded() {
        let ratio = Ratio::percent(70);
        assert!(ratio.is_reached(7_i64, 10) && !ratio.is_exceeded(7_i64, 10));
        assert!(!ratio.is_reached(699_usize, 1000) && ratio.is_exceeded(701_usize, 1000));
        assert!(Ratio::HALF.is_exceeded(u64::MAX, u64::MAX));
    }
}
