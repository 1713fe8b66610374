//! Turns records into bytes, straight into the spool.

use crate::format::{Opening, Outcome, RECORD_HEADER};

/// Any record must fit the smallest chunk.
const LONGEST_TEXT: usize = 30_000;

/// Room for at least `most_bytes` of what is encoded into it.
pub struct Out<'a> {
    pub room: &'a mut [u8],
    pub used: usize,
}

impl Out<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.room[self.used..self.used + bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len();
    }

    /// Seven bits to a byte, lowest first; a set top bit says that more follow. A loop over the
    /// bytes would be mispredicted for each number of each call.
    #[inline(always)]
    fn put_number(&mut self, mut number: u64) {
        const MORE: u64 = 0x8080_8080_8080_8080;
        if number >> 56 != 0 {
            self.put(&(spread(number) | MORE).to_le_bytes());
            number >>= 56;
            // Eight bits are left, and the highest doubles as the mark of a tenth byte.
            return self.put(&[number as u8, 1][..1 + (number >> 7) as usize]);
        }
        let groups = spread(number);
        let length = (groups | 1).ilog2() as usize / 8 + 1;
        let marks = MORE & ((1 << (8 * (length - 1))) - 1);
        // The surplus bytes are zero, as the room was.
        self.put(&(groups | marks).to_le_bytes());
        self.used -= 8 - length;
    }
}

/// The lowest 56 bits, seven to a byte.
#[inline(always)]
fn spread(bits: u64) -> u64 {
    let bits = bits & 0x0fff_ffff | (bits << 4) & 0x0fff_ffff_0000_0000;
    let bits = bits & 0x0000_3fff_0000_3fff | (bits << 2) & 0x3fff_0000_3fff_0000;
    bits & 0x007f_007f_007f_007f | (bits << 1) & 0x7f00_7f00_7f00_7f00
}

pub trait Encode {
    fn most_bytes(&self) -> usize;
    fn encode(&self, out: &mut Out);
}

pub trait Record: Encode {
    const TAG: u8;
}

macro_rules! parts {
    ($($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name $(<$life>)? { $(pub $field: $type),* }

        impl $(<$life>)? crate::encode::Encode for $name $(<$life>)? {
            #[inline(always)]
            fn most_bytes(&self) -> usize {
                0 $(+ crate::encode::Encode::most_bytes(&self.$field))*
            }

            #[inline(always)]
            fn encode(&self, out: &mut crate::encode::Out) {
                $(crate::encode::Encode::encode(&self.$field, out);)*
            }
        }
    )*};
}

macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal $name:ident $(<$life:lifetime>)? { $($fields:tt)* })*) => {$(
        parts! { $(#[$doc])* $name $(<$life>)? { $($fields)* } }

        impl $(<$life>)? crate::encode::Record for $name $(<$life>)? {
            const TAG: u8 = $tag;
        }
    )*};
}

const LONGEST_NUMBER: usize = 10;

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn most_bytes(&self) -> usize {
                LONGEST_NUMBER
            }

            #[inline(always)]
            fn encode(&self, out: &mut Out) {
                out.put_number(u64::from(*self));
            }
        }
    )*};
}

numbers!(u32, u64);

impl Encode for bool {
    fn most_bytes(&self) -> usize {
        1
    }

    #[inline(always)]
    fn encode(&self, out: &mut Out) {
        out.put(&[u8::from(*self)]);
    }
}

impl Encode for [u32; 3] {
    fn most_bytes(&self) -> usize {
        3 * LONGEST_NUMBER
    }

    fn encode(&self, out: &mut Out) {
        self.iter().for_each(|number| number.encode(out));
    }
}

impl Encode for &[u8] {
    fn most_bytes(&self) -> usize {
        LONGEST_NUMBER + self.len().min(LONGEST_TEXT)
    }

    fn encode(&self, out: &mut Out) {
        let bytes = &self[..self.len().min(LONGEST_TEXT)];
        (bytes.len() as u64).encode(out);
        out.put(bytes);
    }
}

impl Encode for Vec<u64> {
    fn most_bytes(&self) -> usize {
        (1 + self.len()) * LONGEST_NUMBER
    }

    fn encode(&self, out: &mut Out) {
        (self.len() as u64).encode(out);
        self.iter().for_each(|number| number.encode(out));
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline(always)]
    fn most_bytes(&self) -> usize {
        1 + self.as_ref().map_or(0, T::most_bytes)
    }

    #[inline(always)]
    fn encode(&self, out: &mut Out) {
        self.is_some().encode(out);
        if let Some(value) = self {
            value.encode(out);
        }
    }
}

impl Encode for Outcome {
    fn most_bytes(&self) -> usize {
        Self::LIMIT - RECORD_HEADER
    }

    #[inline(always)]
    fn encode(&self, out: &mut Out) {
        out.put(&self.status.to_le_bytes());
        out.put(&self.end.to_le_bytes());
        out.put(&self.result.to_le_bytes());
        out.put(&self.stream.to_le_bytes());
        out.put(&self.repeats.to_le_bytes());
    }
}

impl Encode for Opening {
    fn most_bytes(&self) -> usize {
        size_of::<Self>()
    }

    #[inline(always)]
    fn encode(&self, out: &mut Out) {
        out.put(&self.start.to_le_bytes());
        for number in [self.function, self.correlation, self.context, self.stack] {
            out.put(&number.to_le_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_take_seven_bits_a_byte_and_leave_the_rest_zero() {
        let patterns = [u64::MAX, 1 << 63, 0xa5c3_96f0_1e2d_4b87, 0xda3c_690f_e1d2_b478];
        for number in (0..64).flat_map(|shift| patterns.map(|bits| bits >> shift)).chain([0]) {
            let (mut expected, mut length) = ([0; LONGEST_NUMBER], 0);
            let mut rest = number;
            while rest >= 0x80 {
                (expected[length], length, rest) = (rest as u8 | 0x80, length + 1, rest >> 7);
            }
            expected[length] = rest as u8;

            let mut room = [0; LONGEST_NUMBER];
            let mut out = Out { room: &mut room, used: 0 };
            number.encode(&mut out);
            assert_eq!((out.used, room), (length + 1, expected), "{number:#x}");
        }
    }
}
