//! Splits delimited text into records. Delimiters may be several characters long, and each field
//! remembers whether it was quoted, since only a bare one can be NULL.

use std::collections::VecDeque;

use memchr::{memchr2, memchr3};
use tailrace_model::{Error, Result};

use super::{Next, text::Text};
use crate::{
    format::Dialect,
    record::{Field, Flaw, Form, Place, Record},
};

pub struct CsvReader {
    text: Text,
    splitter: Splitter,
    records: u64,
    pub names: Option<Vec<String>>,
    /// Rows at the end of the file that are not data. Set it before the first record is read.
    pub footer_rows: usize,
    /// Records read ahead, which may turn out to be the footer.
    ahead: VecDeque<Record>,
}

impl CsvReader {
    pub(super) fn new(text: Text, dialect: &Dialect) -> Self {
        let splitter = Splitter::new(dialect);
        Self { text, splitter, records: 0, names: None, footer_rows: 0, ahead: VecDeque::new() }
    }

    pub fn path(&self) -> &str {
        &self.text.path
    }

    pub fn field_delimiter(&self) -> &[u8] {
        &self.splitter.field
    }

    pub fn set_field_delimiter(&mut self, delimiter: &str) {
        self.splitter.field = delimiter.into();
    }

    /// Drops the space after each delimiter, in a file written as `a, b, c`.
    pub fn skip_padding(&mut self) {
        self.splitter.is_padded = true;
    }

    /// The next records, as far as they are at hand, without moving past them.
    pub fn preview(&mut self, count: usize) -> Vec<Record> {
        let (mut rest, mut line, mut records) = (self.text.window(), self.text.line, Vec::new());
        while records.len() < count {
            let mut record = Record { place: Place { line, record: 0 }, ..Record::default() };
            let Ok(Split::Record { bytes, lines }) =
                self.splitter.split(rest, self.text.is_final(), &mut record)
            else {
                break;
            };
            (rest, line) = (&rest[bytes..], line + lines);
            records.push(record);
        }
        records
    }

    #[inline]
    pub fn next(&mut self, record: &mut Record) -> Result<Next> {
        if self.footer_rows == 0 {
            return self.read(record);
        }
        // Blank lines after the footer are not part of it.
        while self.ahead.len() <= self.footer_rows || self.ahead.back().is_some_and(Record::is_empty_row) {
            match self.read(record)? {
                Next::Record => self.ahead.push_back(std::mem::take(record)),
                _ if self.ahead.back().is_some_and(Record::is_empty_row) => drop(self.ahead.pop_back()),
                end => return Ok(end),
            }
        }
        *record = self.ahead.pop_front().unwrap_or_default();
        Ok(Next::Record)
    }

    #[inline]
    pub(super) fn read(&mut self, record: &mut Record) -> Result<Next> {
        loop {
            let was_final = self.text.is_final();
            let split = self.splitter.split(self.text.window(), was_final, record)?;
            record.place = match self.splitter.record {
                None => Place { line: self.text.line, record: 0 },
                Some(_) => {
                    Place { line: self.text.line + self.splitter.leading_lines, record: self.records + 1 }
                }
            };
            match split {
                Split::Record { bytes, lines } => {
                    self.records += 1;
                    return self.text.advance(bytes, lines).map(|()| Next::Record);
                }
                _ if self.text.widen()? => {}
                Split::Nothing if self.text.is_drained() => return Ok(Next::End),
                Split::Short if was_final => {
                    let remedy =
                        "close it, or set format.csv.quote or format.csv.escape to what the file uses";
                    let flaw = Flaw::new("a quote is not closed", remedy).in_column(record.fields.len() + 1);
                    return Err(flaw.at(&self.text.path, record.place));
                }
                _ => return Ok(Next::Unfinished),
            }
        }
    }
}

enum Split {
    Record {
        bytes: usize,
        lines: u64,
    },
    /// The text ends within a record.
    Short,
    Nothing,
}

/// What ends a field, and where the next one begins.
#[derive(Clone, Copy)]
struct Stop {
    at: usize,
    next: usize,
    ends_record: bool,
}

struct Splitter {
    field: Vec<u8>,
    record: Option<Vec<u8>>,
    quote: Option<u8>,
    escape: Option<u8>,
    null: Vec<u8>,
    is_padded: bool,
    leading_lines: u64,
    /// The fields of the current record that hold an escape or a doubled quote.
    escaped: Vec<usize>,
}

impl Splitter {
    fn new(dialect: &Dialect) -> Self {
        Self {
            field: dialect.field_delimiter().into(),
            record: dialect.record_delimiter.clone().map(String::into_bytes),
            quote: dialect.quote,
            escape: dialect.escape,
            null: dialect.null_value.clone().into_bytes(),
            is_padded: false,
            leading_lines: 0,
            escaped: Vec::new(),
        }
    }

    #[inline]
    fn split(&mut self, text: &[u8], is_final: bool, record: &mut Record) -> Result<Split> {
        record.clear();
        self.escaped.clear();
        let mut start = self.skip_line_endings(text);
        if start == text.len() {
            return Ok(Split::Nothing);
        }
        let end = loop {
            let Some(stop) = self.field(text, start, is_final, record) else { return Ok(Split::Short) };
            if stop.ends_record {
                break stop;
            }
            start = stop.next + usize::from(self.is_padded && text.get(stop.next) == Some(&b' '));
        };
        let raw = str::from_utf8(&text[..end.next]).map_err(Error::internal)?;
        record.text.push_str(raw);
        for index in &self.escaped {
            let field = &mut record.fields[*index];
            let start = record.text.len();
            self.unescape(&raw[field.range.clone()], &mut record.text);
            field.range = start..record.text.len();
        }
        let lines = memchr::memchr_iter(b'\n', raw.as_bytes()).count() + usize::from(raw.ends_with('\r'));
        Ok(Split::Record { bytes: end.next, lines: lines as u64 })
    }

    /// Where records end in a mark of their own, people still put each on a line.
    #[inline]
    fn skip_line_endings(&mut self, text: &[u8]) -> usize {
        let Some(delimiter) = &self.record else { return 0 };
        let is_layout = |at: &usize| {
            matches!(text[*at], b'\n' | b'\r')
                && !text[*at..].starts_with(delimiter)
                && !text[*at..].starts_with(&self.field)
        };
        let skipped = (0..text.len()).take_while(is_layout).count();
        self.leading_lines = memchr::memchr_iter(b'\n', &text[..skipped]).count() as u64;
        skipped
    }

    #[inline]
    fn field(&mut self, text: &[u8], start: usize, is_final: bool, record: &mut Record) -> Option<Stop> {
        let Some(opening) = self.opening_quote(text, start) else {
            let stop = self.stop(text, start, is_final)?;
            let is_null = stop.at - start == self.null.len()
                && (self.null.is_empty() || text[start..stop.at] == self.null);
            record
                .fields
                .push(Field { range: start..stop.at, form: if is_null { Form::Null } else { Form::Bare } });
            return Some(stop);
        };
        let (closing, is_escaped) = self.closing_quote(text, opening)?;
        let stop = self.stop(text, closing + 1, is_final)?;
        if text[closing + 1..stop.at].iter().any(|byte| *byte != b' ') {
            record.misquoted.get_or_insert(record.fields.len());
        }
        if is_escaped {
            self.escaped.push(record.fields.len());
        }
        record.fields.push(Field { range: opening + 1..closing, form: Form::Quoted });
        Some(stop)
    }

    #[inline]
    fn opening_quote(&self, text: &[u8], mut at: usize) -> Option<usize> {
        while text.get(at) == Some(&b' ')
            && self.field[0] != b' '
            && self.record.as_ref().is_none_or(|end| end[0] != b' ')
        {
            at += 1;
        }
        (Some(*text.get(at)?) == self.quote).then_some(at)
    }

    /// Also says whether the content needs unescaping.
    #[inline]
    fn closing_quote(&self, text: &[u8], opening: usize) -> Option<(usize, bool)> {
        let quote = text[opening];
        let (escape, mut at, mut is_escaped) = (self.escape.unwrap_or(quote), opening + 1, false);
        loop {
            at += memchr2(quote, escape, &text[at..])?;
            if self.escapes(text[at], text.get(at + 1)) {
                (at, is_escaped) = (at + 2, true);
            } else if text[at] == quote {
                return Some((at, is_escaped));
            } else {
                at += 1;
            }
        }
    }

    /// Before any other character the escape stands for itself, as in a Windows path.
    #[inline]
    fn escapes(&self, byte: u8, next: Option<&u8>) -> bool {
        let (byte, next) = (Some(byte), next.copied());
        (byte == self.quote && next == byte) || (byte == self.escape && (next == byte || next == self.quote))
    }

    fn unescape(&self, content: &str, out: &mut String) {
        let (bytes, mut copied, mut at) = (content.as_bytes(), 0, 0);
        while at < bytes.len() {
            if self.escapes(bytes[at], bytes.get(at + 1)) {
                out.push_str(&content[copied..at]);
                at += 1;
                copied = at;
            }
            at += 1;
        }
        out.push_str(&content[copied..]);
    }

    /// `None` if the text may end before the field does.
    #[inline]
    fn stop(&self, text: &[u8], start: usize, is_final: bool) -> Option<Stop> {
        let ends = self.record.as_ref().map_or([b'\n', b'\r'], |delimiter| [delimiter[0]; 2]);
        let mut at = start;
        loop {
            let Some(distance) = memchr3(self.field[0], ends[0], ends[1], &text[at..]) else {
                return is_final.then(|| self.final_stop(text, start));
            };
            at += distance;
            let rest = &text[at..];
            let stop = |length: usize, ends_record| Some(Stop { at, next: at + length, ends_record });
            match (&self.record, rest) {
                (None, [b'\r', b'\n', ..]) => return stop(2, true),
                (None, [b'\r']) if !is_final => return None,
                (None, [b'\n' | b'\r', ..]) => return stop(1, true),
                (Some(delimiter), _) if rest.starts_with(delimiter) => return stop(delimiter.len(), true),
                (Some(delimiter), _) if !is_final && delimiter.starts_with(rest) => return None,
                _ if self.field.len() == 1 && rest[0] == self.field[0] => return stop(1, false),
                _ if rest.starts_with(&self.field) => return stop(self.field.len(), false),
                _ => at += 1,
            }
        }
    }

    /// The line ending that an editor adds to a file is no part of its last value.
    fn final_stop(&self, text: &[u8], start: usize) -> Stop {
        let added = text[start..].iter().rev().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
        Stop { at: text.len() - added, next: text.len(), ends_record: true }
    }
}
