//! One record of any format, as text fields.

use std::{fmt, ops::Range};

pub use tailrace_spelling::Form;
use tailrace_spelling::Misread;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Debug)]
pub struct Field {
    pub range: Range<usize>,
    pub form: Form,
}

/// Where a record begins, from 1. A count that would not help a reader is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub line: u64,
    pub record: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { line, record: 0 } => write!(out, "line {line}"),
            Self { line: 0, record } => write!(out, "row {record}"),
            Self { line, record } => write!(out, "line {line}, record {record}"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub text: String,
    pub fields: Vec<Field>,
    pub place: Place,
    /// A field with text after its closing quote. That is a fault only if the record is used.
    pub misquoted: Option<usize>,
}

impl Record {
    pub fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
        self.misquoted = None;
    }

    #[inline]
    pub fn get(&self, index: usize) -> (Form, &str) {
        match self.fields.get(index) {
            Some(field) => (field.form, &self.text[field.range.clone()]),
            None => (Form::Absent, ""),
        }
    }

    /// The field without the spaces around it, or `None` if that leaves nothing.
    pub fn word(&self, index: usize) -> Option<&str> {
        let (form, text) = self.get(index);
        Some(text.trim()).filter(|word| !word.is_empty() && form != Form::Null)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.fields.len()).map(|index| self.get(index).1)
    }

    /// Whether it has nothing but delimiters and spaces.
    #[inline]
    pub fn is_empty_row(&self) -> bool {
        (0..self.fields.len())
            .map(|index| self.get(index))
            .all(|(form, text)| matches!(form, Form::Bare | Form::Null) && text.trim().is_empty())
    }

    /// Extends a hash of values, which quoting, line endings, padding and encoding do not change.
    pub fn hash_onto(&self, hash: u64) -> u64 {
        let values = self.texts().enumerate().filter(|(_, text)| !text.is_empty());
        values.fold(hash.rotate_left(1) ^ 1, |hash, (index, text)| {
            xxh3_64_with_seed(text.as_bytes(), hash ^ index as u64)
        })
    }
}

/// A fault in a record, before it is known where the record stands.
#[derive(Debug)]
pub struct Flaw {
    pub column: Option<String>,
    pub cause: String,
    pub remedy: &'static str,
}

impl From<Misread> for Flaw {
    fn from(misread: Misread) -> Self {
        Self::new(misread.cause, misread.remedy)
    }
}

impl Flaw {
    pub fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { column: None, cause: cause.into(), remedy }
    }

    #[must_use]
    pub fn in_column(self, column: impl fmt::Display) -> Self {
        Self { column: Some(column.to_string()), ..self }
    }

    pub fn at(self, path: &str, place: Place) -> tailrace_model::Error {
        let column = self.column.map(|column| format!(", column {column}")).unwrap_or_default();
        let message = format!("file {path}, {place}{column}: {}", self.cause);
        tailrace_model::Error::data("bad-record", message, self.remedy)
    }
}
