//! Turns bytes into records. Nothing in them is trusted.

use super::format::{Opening, Outcome, RECORD_HEADER};

pub trait Decode<'a>: Sized {
    fn decode(bytes: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! parts {
    ($($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        pub struct $name $(<$life>)? { $(pub $field: $type),* }

        impl<'a> super::decode::Decode<'a> for $name $(<$life>)? {
            fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: super::decode::Decode::decode(bytes)?),* })
            }
        }
    )*};
}

/// Fields that a later version appends to a record are ignored.
macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal $name:ident $(<$life:lifetime>)? { $($fields:tt)* })*) => {
        parts! { $($(#[$doc])* $name $(<$life>)? { $($fields)* })* }

        pub enum Record<'a> { $($name($name $(<$life>)?)),* }

        impl<'a> Record<'a> {
            pub fn decode(tag: u8, mut fields: &'a [u8]) -> Option<Self> {
                match tag {
                    $($tag => super::decode::Decode::decode(&mut fields).map(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

impl Decode<'_> for u64 {
    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *bytes.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

impl Decode<'_> for u32 {
    #[inline]
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        u64::decode(bytes)?.try_into().ok()
    }
}

impl Decode<'_> for bool {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(*bytes.split_off_first()? != 0)
    }
}

impl Decode<'_> for [u32; 3] {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some([u32::decode(bytes)?, u32::decode(bytes)?, u32::decode(bytes)?])
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::decode(bytes)? as usize;
        bytes.split_off(..length)
    }
}

impl Decode<'_> for Vec<u64> {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        (0..u32::decode(bytes)?).map(|_| u64::decode(bytes)).collect()
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let is_some = bool::decode(bytes).unwrap_or(false);
        if is_some { T::decode(bytes).map(Some) } else { Some(None) }
    }
}

impl Decode<'_> for Opening {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let start = u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?);
        let mut next = || Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?));
        Some(Self {
            start,
            function: next()?,
            correlation: next()?,
            context: next()?,
            stack: next()?,
        })
    }
}

impl Decode<'_> for Outcome {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let fields = bytes.split_off(..Self::LIMIT - RECORD_HEADER)?;
        let narrow =
            |at| fields[at - RECORD_HEADER..].first_chunk().copied().map(u32::from_le_bytes);
        let wide = |at| fields[at - RECORD_HEADER..].first_chunk().copied().map(u64::from_le_bytes);
        Some(Self {
            status: narrow(Self::STATUS)?,
            end: wide(Self::END)?,
            result: wide(Self::RESULT)?,
            stream: wide(Self::STREAM)?,
            repeats: narrow(Self::REPEATS)?,
        })
    }
}
