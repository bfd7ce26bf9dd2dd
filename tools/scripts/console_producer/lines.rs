//! Cuts input into lines, and a line into headers, key and value, as Kafka's line reader does.
//! Unlike it, leaves bytes that are not UTF-8 as they are.

use anyhow::{bail, ensure};
use memchr::{memchr2, memmem};
use regex::bytes::Regex;
use ringroad::client::NewRecord;

use crate::scripts::properties::Properties;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const QUOTED_BYTES_MAX: usize = 120;

/// A line ends in LF, CR or CRLF, or with the input.
#[derive(Debug, Default)]
pub struct Lines {
    buffer: Vec<u8>,
    /// Where the next line starts, and how much of it is known to hold no line end.
    start: usize,
    searched: usize,
    after_cr: bool,
    /// How many lines have been given out.
    pub count: u64,
}

impl Lines {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// Lets an unfinished last line out.
    pub fn end(&mut self) {
        if self.unfinished_bytes() > 0 {
            self.feed(b"\n");
        }
    }

    /// Once `next` has run dry.
    pub fn unfinished_bytes(&self) -> usize {
        self.buffer.len() - self.start
    }

    pub fn next(&mut self) -> Option<&[u8]> {
        let first = *self.buffer.get(self.start)?;
        if std::mem::take(&mut self.after_cr) && first == b'\n' {
            self.start += 1;
        }
        let rest = &self.buffer[self.start..];
        let Some(more) = memchr2(b'\n', b'\r', &rest[self.searched..]) else {
            self.searched = rest.len();
            return None;
        };
        let line = &rest[..std::mem::take(&mut self.searched) + more];
        self.after_cr = rest[line.len()] == b'\r';
        self.start += line.len() + 1;
        self.count += 1;
        Some(line.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.count == 1).unwrap_or(line))
    }
}

#[derive(Debug)]
pub struct LineFormat {
    /// `None` if lines have no keys.
    key_separator: Option<Vec<u8>>,
    /// `None` if lines have no headers.
    headers_delimiter: Option<Vec<u8>>,
    headers_separator: Regex,
    header_key_separator: Vec<u8>,
    null_marker: Option<Vec<u8>>,
    /// Whether a line may lack a separator.
    lenient: bool,
}

impl LineFormat {
    pub fn new(mut properties: Properties) -> anyhow::Result<Self> {
        let null_marker = properties.bytes("null.marker");
        let mut mark = |key: &'static str, default: &str| {
            let mark = properties.take(key).map_or(default.to_owned(), |given| given.value);
            ensure!(!mark.is_empty(), "{key} may not be empty");
            let is_null_marker = Some(mark.as_bytes()) == null_marker.as_deref();
            ensure!(!is_null_marker, "null.marker and {key} may not be equal");
            Ok(mark)
        };
        let key_separator = mark("key.separator", "\t")?;
        let delimiter = mark("headers.delimiter", "\t")?;
        let separator = mark("headers.separator", ",")?;
        let colon = mark("headers.key.separator", ":")?;
        ensure!(
            delimiter != separator && delimiter != colon && separator != colon,
            "headers.delimiter, headers.separator and headers.key.separator may not be equal"
        );
        let headers_separator = match Regex::new(&separator) {
            Ok(pattern) if !pattern.is_match(b"") => pattern,
            _ => bail!(
                "headers.separator is a regular expression: write {separator:?} as {}",
                regex::escape(&separator)
            ),
        };
        let mut is_on = |key| anyhow::Ok(properties.switch(key)? == Some(true));
        let format = Self {
            key_separator: is_on("parse.key")?.then(|| key_separator.into()),
            headers_delimiter: is_on("parse.headers")?.then(|| delimiter.into()),
            headers_separator,
            header_key_separator: colon.into(),
            null_marker,
            lenient: is_on("ignore.error")?,
        };
        properties.finish().map(|()| format)
    }

    pub fn has_keys(&self) -> bool {
        self.key_separator.is_some()
    }

    pub fn parse<'a>(&self, line: &'a [u8]) -> anyhow::Result<NewRecord<'a>> {
        let mut rest = line;
        let mut field = |end: &Option<Vec<u8>>, name| {
            let Some(end) = end else { return Ok(None) };
            let Some((field, after)) = split(rest, end) else {
                ensure!(self.lenient, "no {name} {} in {}", quote(end), quote(line));
                return Ok(None);
            };
            rest = after;
            Ok(self.unless_null(field))
        };
        let headers = field(&self.headers_delimiter, "headers delimiter")?;
        let key = field(&self.key_separator, "key separator")?;
        let headers = headers.map_or(Ok(Vec::new()), |headers| self.headers(headers))?;
        Ok(NewRecord { key, value: self.unless_null(rest), headers })
    }

    fn headers<'a>(&self, text: &'a [u8]) -> anyhow::Result<Vec<Header<'a>>> {
        let mut pairs: Vec<_> = self.headers_separator.split(text).collect();
        while pairs.pop_if(|pair| pair.is_empty()).is_some() {}
        let header = |pair: &'a [u8]| {
            let parts = split(pair, &self.header_key_separator);
            ensure!(parts.is_some() || self.lenient, "no header key separator in {}", quote(pair));
            let name = parts.map_or(pair, |(name, _)| name);
            ensure!(self.unless_null(name).is_some(), "a header's key cannot be the null marker");
            ensure!(str::from_utf8(name).is_ok(), "a header's key must be UTF-8");
            Ok((name, parts.and_then(|(_, value)| self.unless_null(value))))
        };
        pairs.into_iter().map(header).collect()
    }

    fn unless_null<'a>(&self, field: &'a [u8]) -> Option<&'a [u8]> {
        Some(field).filter(|field| Some(*field) != self.null_marker.as_deref())
    }
}

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

fn split<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(text, separator).map(|at| (&text[..at], &text[at + separator.len()..]))
}

fn quote(text: &[u8]) -> String {
    let more = if text.len() > QUOTED_BYTES_MAX { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES_MAX)]))
}
