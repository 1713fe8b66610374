//! A scanner for the JSON that Kineto writes, which is not always JSON: it does not escape names,
//! and prints some values bare. A conforming parser would refuse the whole file for one name.

use std::borrow::Cow;

use memchr::memchr2;

use crate::trace::Ns;

/// Real files nest 6 deep.
pub const DEEPEST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The bytes ran out.
    End,
    Syntax,
    TooDeep,
}

pub type Scan<T> = Result<T, Stop>;

pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
    /// Strings may hold bare quotes, so only a quote with JSON after it closes one.
    is_lenient: bool,
}

impl<'a> Scanner<'a> {
    pub fn strict(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, is_lenient: false }
    }

    pub fn lenient(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, is_lenient: true }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::End)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Passes over `byte` if it comes next.
    #[inline]
    pub fn take(&mut self, byte: u8) -> Scan<bool> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Scan<()> {
        self.take(byte)?.then_some(()).ok_or(Stop::Syntax)
    }

    /// A member's name and its colon.
    #[inline]
    pub fn key(&mut self) -> Scan<&'a [u8]> {
        self.expect(b'"')?;
        let key = self.string()?;
        self.expect(b':').map(|()| key)
    }

    /// `member` must pass over the value of the key that it is given.
    #[inline]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &'a [u8]) -> Scan<()>) -> Scan<()> {
        self.expect(b'{')?;
        while !self.take(b'}')? {
            let key = self.key()?;
            member(self, key)?;
            if !self.take(b',')? {
                return self.expect(b'}');
            }
        }
        Ok(())
    }

    /// Any value, undecoded. A string comes without its quotes.
    #[inline]
    pub fn value(&mut self) -> Scan<Raw<'a>> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                if self.is_lenient { self.loose_string(b'}') } else { self.string() }
            }
            b'{' | b'[' => {
                let start = self.at;
                self.nested(1).map(|()| &self.bytes[start..self.at])
            }
            _ => self.bare(),
        }
        .map(Raw)
    }

    fn nested(&mut self, depth: usize) -> Scan<()> {
        if depth > DEEPEST {
            return Err(Stop::TooDeep);
        }
        let inner = |scanner: &mut Self, closer: u8| match scanner.peek()? {
            b'{' | b'[' => scanner.nested(depth + 1),
            b'"' if scanner.is_lenient => {
                scanner.at += 1;
                scanner.loose_string(closer).map(drop)
            }
            _ => scanner.value().map(drop),
        };
        if !self.take(b'[')? {
            return self.object(|scanner, _| inner(scanner, b'}'));
        }
        while !self.take(b']')? {
            inner(self, b']')?;
            if !self.take(b',')? {
                return self.expect(b']');
            }
        }
        Ok(())
    }

    /// A number, or whatever stands in a number's place: `N/A`, `nan`, nothing at all.
    #[inline]
    fn bare(&mut self) -> Scan<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        let is_end = |byte: &u8| matches!(byte, b',' | b'}' | b']' | b'\n' | b'"' | b'{' | b'[');
        let length = rest.iter().position(is_end).ok_or(Stop::End)?;
        self.at += length;
        Ok(rest[..length].trim_ascii_end())
    }

    /// From after the opening quote.
    #[inline]
    fn string(&mut self) -> Scan<&'a [u8]> {
        let start = self.at;
        loop {
            let rest = self.bytes.get(self.at..).ok_or(Stop::End)?;
            let found = quote_or_backslash(rest).ok_or(Stop::End)?;
            self.at += found + 1;
            if rest[found] == b'"' {
                return Ok(&self.bytes[start..self.at - 1]);
            }
            self.at += 1;
        }
    }

    /// `closer` ends the object or array around the string.
    fn loose_string(&mut self, closer: u8) -> Scan<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        let closes = |&quote: &usize| {
            let mut after = Self::strict(&rest[quote + 1..]);
            match after.peek() {
                Ok(b',') if closer == b']' => true,
                Ok(b',') => after.take(b',').is_ok() && after.key().is_ok(),
                _ => {
                    after.expect(closer).is_ok()
                        && matches!(after.peek(), Ok(b',' | b'}' | b']') | Err(_))
                }
            }
        };
        let length = memchr::memchr_iter(b'"', rest).find(closes).ok_or(Stop::End)?;
        self.at += length + 1;
        Ok(&rest[..length])
    }
}

/// An object or an array of them, and not a log whose lines begin with a bracket.
pub fn starts_as_json(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}') | None) | (Some(b'['), Some(b'{' | b']' | b',') | None)
    )
}

/// Most strings are keys, which end before a vectorised search has started.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const SHORT: usize = 16;
    let near = bytes.iter().take(SHORT).position(|byte| matches!(byte, b'"' | b'\\'));
    near.or_else(|| memchr2(b'"', b'\\', bytes.get(SHORT..)?).map(|far| SHORT + far))
}

/// A value as the file spells it; empty if it is missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    /// Also from a string, as the oldest files have their thread ids.
    pub fn integer(self) -> Option<i64> {
        self.scaled(0)
    }

    /// An id of 32 bits, of which all ones means "none".
    pub fn id(self) -> Option<u32> {
        self.integer().and_then(|id| id.try_into().ok()).filter(|&id| id != u32::MAX)
    }

    /// From microseconds, exactly: a float would lose the nanoseconds of an epoch time.
    pub fn nanoseconds(self) -> Option<Ns> {
        self.scaled(3)
    }

    /// The number times ten to the `power`, rounded, and saturated if it is too large.
    fn scaled(self, power: i64) -> Option<i64> {
        let split_digits = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
        };
        let (sign, rest) = self.0.strip_prefix(b"-").map_or((1, self.0), |rest| (-1, rest));
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = split_digits(rest.strip_prefix(b".").unwrap_or(rest));
        let exponent: i8 = match rest {
            _ if whole.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => std::str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        let Ok(kept) = usize::try_from(whole.len() as i64 + power + i64::from(exponent)) else {
            return Some(0);
        };
        let mut digits = whole.iter().chain(fraction).map(|digit| i64::from(digit - b'0'));
        let mut value = 0_i64;
        for _ in 0..kept {
            value = value.saturating_mul(10).saturating_add(digits.next().unwrap_or(0));
        }
        Some(sign * value.saturating_add(i64::from(digits.next() >= Some(5))))
    }

    /// The numbers of a short array.
    pub fn triple(self) -> [u32; 3] {
        let mut numbers =
            self.0.split(|byte| b"[], \"\t\r\n".contains(byte)).filter(|part| !part.is_empty());
        [(); 3].map(|()| numbers.next().and_then(|number| Raw(number).id()).unwrap_or(0))
    }

    /// A string whose escapes are not all JSON's, or give control characters, is taken as it
    /// stands: it is a Windows path.
    pub fn text(self) -> Cow<'a, str> {
        let text = String::from_utf8_lossy(self.0);
        if !text.contains('\\') {
            return text;
        }
        let decoded = serde_json::from_str::<String>(&format!("\"{text}\"")).ok();
        decoded.filter(|decoded| !decoded.contains(char::is_control)).map_or(text, Cow::Owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_nanosecond() {
        for (text, nanoseconds) in [
            ("1711964646123456.789", Some(1_711_964_646_123_456_789)),
            ("12", Some(12_000)),
            ("6.88", Some(6_880)),
            ("0.8319999", Some(832)),
            ("-1.5", Some(-1_500)),
            ("1.711964646123456789E+15", Some(1_711_964_646_123_456_789)),
            ("1.5e-2", Some(15)),
            ("18446744073709551615", Some(i64::MAX)),
            ("N/A", None),
            ("3 apples", None),
            ("", None),
        ] {
            assert_eq!(Raw(text.as_bytes()).nanoseconds(), nanoseconds, "{text}");
        }
    }

    #[test]
    fn escapes_are_decoded_unless_they_are_a_path() {
        assert_eq!(Raw(br#"a\"b\u00e9\\"#).text(), "a\"bé\\");
        assert_eq!(Raw(br"C:\Users\new\train.py").text(), r"C:\Users\new\train.py");
        assert_eq!(Raw(br"torch\nn\functional.py").text(), r"torch\nn\functional.py");
        assert_eq!(Raw(b"a\xffb").text(), "a\u{fffd}b");
    }
}
