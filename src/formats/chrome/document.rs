//! Walks through the documents of a file, one event at a time.

use std::io::Read;

use anyhow::{Result, bail, ensure};

use super::event::Event;
use super::json::{DEEPEST, Raw, Scan, Scanner, Stop, starts_as_json};
use super::window::TextWindow;
use crate::formats::input::{self, WHAT_IS_READ};
use crate::trace::Counter;

const EVENTS_KEY: &[u8] = b"\"traceEvents\"";

/// Takes the contents of one document.
pub trait Sink {
    /// A top-level member other than the events.
    fn describe(&mut self, _key: &[u8], _value: Raw) {}

    fn add(&mut self, event: &Event) -> Result<()>;

    fn count(&mut self, _counter: Counter) {}
}

/// Fills a new sink for each document. `cat` makes files of several.
pub fn documents<S: Sink>(bytes: impl Read + Send, mut new: impl FnMut() -> S) -> Result<Vec<S>> {
    input::read_ahead(input::text(bytes), |text| {
        let (mut window, mut sinks) = (TextWindow::new(text)?, Vec::new());
        loop {
            let mut document = Document { window: &mut window, sink: new(), has_header: false };
            if document.read()? {
                sinks.push(document.sink);
            } else {
                ensure!(!document.has_header, "the PyTorch trace ends before its first event");
                ensure!(
                    !sinks.is_empty(),
                    "it is JSON, but has no \"traceEvents\"; {WHAT_IS_READ}"
                );
                return Ok(sinks);
            }
        }
    })
}

struct Document<'a, R, S> {
    window: &'a mut TextWindow<R>,
    sink: S,
    has_header: bool,
}

impl<R: Read, S: Sink> Document<'_, R, S> {
    /// Returns false if the file ends before any array of events.
    fn read(&mut self) -> Result<bool> {
        let is_object = self.open()?;
        if is_object && !(self.read_members()? || self.skip_to_events()?) {
            return Ok(false);
        }
        if !self.read_events()? {
            self.sink.count(Counter::CutShort);
        } else if is_object {
            self.read_members()?;
            _ = scan(self.window, |scanner| scanner.take(b'}'))?;
        }
        Ok(true)
    }

    /// Passes over the opening, and returns false if it is a bare array's.
    fn open(&mut self) -> Result<bool> {
        const HEAD: usize = 4096;
        if self.window.rest().len() < HEAD {
            self.window.extend()?;
        }
        let rest = self.window.rest();
        if !starts_as_json(rest) {
            let version = memchr::memmem::find(rest, b"\"schemaVersion\"");
            let brace = version.and_then(|at| memchr::memrchr(b'{', &rest[..at]));
            self.window.pass(brace.map_or(0, |brace| brace + 1));
            return Ok(true);
        }
        let is_array =
            scan(self.window, |scanner| Ok(!scanner.take(b'{')? && scanner.take(b'[')?))?;
        Ok(is_array != Ok(true))
    }

    /// Reads top-level members, and returns whether it stopped inside the array of events.
    fn read_members(&mut self) -> Result<bool> {
        loop {
            let member = scan(self.window, |scanner| {
                scanner.take(b',')?;
                let key = scanner.key()?;
                if key == b"traceEvents" && scanner.take(b'[')? {
                    return Ok(true);
                }
                self.sink.describe(key, scanner.value()?);
                self.has_header |= key == b"schemaVersion";
                Ok(false)
            })?;
            if member != Ok(false) {
                return Ok(member.is_ok());
            }
        }
    }

    /// For a header that is malformed.
    fn skip_to_events(&mut self) -> Result<bool> {
        loop {
            let rest = self.window.rest();
            if let Some(at) = memchr::memmem::find(rest, EVENTS_KEY) {
                self.window.pass(at);
                self.sink.count(Counter::RepairedText);
                return self.read_members();
            }
            self.window.pass(rest.len().saturating_sub(EVENTS_KEY.len()));
            if !self.window.extend()? {
                return Ok(false);
            }
        }
    }

    /// Returns whether the array was closed.
    fn read_events(&mut self) -> Result<bool> {
        loop {
            let mut taken = Ok(());
            let is_closed = scan(self.window, |scanner| {
                while scanner.take(b',')? {}
                if scanner.take(b']')? {
                    return Ok(true);
                }
                let mut event = Event::default();
                event.scan(scanner)?;
                taken = self.sink.add(&event);
                Ok(false)
            })?;
            taken?;
            match is_closed {
                Ok(false) => {}
                Ok(true) => return Ok(true),
                Err(_) => {
                    if let Some(is_closed) = self.recover()? {
                        return Ok(is_closed);
                    }
                }
            }
        }
    }

    /// Takes what lies before the next event as one malformed event, or as a stray log line.
    /// If no event follows, it returns whether the file has its proper end.
    fn recover(&mut self) -> Result<Option<bool>> {
        let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b',';
        self.window.pass(self.window.rest().iter().take_while(is_filler).count());
        let mut next = next_event(self.window.rest());
        while next.is_none() && self.window.extend()? {
            next = next_event(self.window.rest());
        }
        let rest = self.window.rest();
        let piece = &rest[..next.unwrap_or(rest.len())];
        let (mut event, mut scanner) = (Event::default(), Scanner::lenient(piece));
        if event.scan(&mut scanner).is_ok() {
            self.sink.add(&event)?;
            self.sink.count(Counter::RepairedText);
            self.window.pass(scanner.at);
            return Ok(None);
        }
        let is_log_line = !piece.starts_with(b"{");
        let closes = |at: usize| {
            let mut after = Scanner::strict(&piece[at + 1..]);
            piece[..at].trim_ascii_end().ends_with(if is_log_line { b"" } else { b"}" })
                && matches!(after.peek(), Ok(b',' | b'}') | Err(_))
        };
        let is_closed = next.is_none() && memchr::memchr_iter(b']', piece).any(closes);
        if next.is_some() || is_closed {
            self.sink.count(if is_log_line { Counter::RepairedText } else { Counter::Unreadable });
        }
        self.window.pass(piece.len());
        Ok(next.is_none().then_some(is_closed))
    }
}

/// Passes over what `read` scans, widening the window until that fits or the file ends.
#[inline]
fn scan<T>(
    window: &mut TextWindow<impl Read>,
    mut read: impl FnMut(&mut Scanner) -> Scan<T>,
) -> Result<Scan<T>> {
    loop {
        let mut scanner = Scanner::strict(window.rest());
        match read(&mut scanner) {
            Ok(value) => {
                window.pass(scanner.at);
                return Ok(Ok(value));
            }
            Err(Stop::TooDeep) => bail!("the JSON nests deeper than the limit of {DEEPEST} levels"),
            Err(Stop::End) if window.extend()? => {}
            Err(stop) => return Ok(Err(stop)),
        }
    }
}

/// Where the first event after the first byte begins. An object after a colon is some `args`.
fn next_event(bytes: &[u8]) -> Option<usize> {
    const KEYS: [&[u8]; 7] = [b"ph", b"name", b"cat", b"ts", b"pid", b"args", b"dur"];
    memchr::memchr_iter(b'{', bytes).filter(|&at| at > 0).find(|&at| {
        let mut scanner = Scanner::strict(&bytes[at + 1..bytes.len().min(at + 64)]);
        scanner.key().is_ok_and(|key| KEYS.contains(&key))
            && !bytes[..at].trim_ascii_end().ends_with(b":")
    })
}
