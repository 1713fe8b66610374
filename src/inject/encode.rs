//! Turns records into bytes.

use crate::format::{Outcome, RECORD_HEADER};

pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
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
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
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

impl Encode for u64 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

impl Encode for u32 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        u64::from(*self).encode(out);
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Encode for [u32; 3] {
    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|number| number.encode(out));
    }
}

impl Encode for &[u8] {
    fn encode(&self, out: &mut Vec<u8>) {
        /// Any record must fit the smallest chunk.
        const LONGEST: usize = 30_000;
        let bytes = &self[..self.len().min(LONGEST)];
        (bytes.len() as u64).encode(out);
        out.extend_from_slice(bytes);
    }
}

impl Encode for Vec<u64> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u64).encode(out);
        self.iter().for_each(|number| number.encode(out));
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        if let Some(value) = self {
            value.encode(out);
        }
    }
}

impl Encode for Outcome {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; Self::LIMIT];
        bytes[Self::STATUS..Self::END].copy_from_slice(&self.status.to_le_bytes());
        bytes[Self::END..Self::RESULT].copy_from_slice(&self.end.to_le_bytes());
        bytes[Self::RESULT..Self::STREAM].copy_from_slice(&self.result.to_le_bytes());
        bytes[Self::STREAM..Self::REPEATS].copy_from_slice(&self.stream.to_le_bytes());
        bytes[Self::REPEATS..].copy_from_slice(&self.repeats.to_le_bytes());
        out.extend_from_slice(&bytes[RECORD_HEADER..]);
    }
}
