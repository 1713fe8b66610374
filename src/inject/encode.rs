//! Turns records into bytes, straight into the spool.

use crate::format::{Outcome, RECORD_HEADER};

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
                let mut rest = u64::from(*self);
                while rest >= 0x80 {
                    out.put(&[rest as u8 | 0x80]);
                    rest >>= 7;
                }
                out.put(&[rest as u8]);
            }
        }
    )*};
}

numbers!(bool, u32, u64);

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
        LONGEST_NUMBER + self.as_ref().map_or(0, T::most_bytes)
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
