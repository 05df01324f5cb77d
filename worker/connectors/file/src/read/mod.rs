//! Turns a file of any format into records.

mod csv;
pub mod header;
mod json;
mod parquet;
mod text;

use std::sync::Arc;

pub use csv::CsvReader;
pub use json::JSON_WRAPPER;
use tailrace_crds::{Files, Size};
use tailrace_location::{FileInfo, Store};
use tailrace_model::Result;

use crate::{
    format::{self, Format},
    record::Record,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Record,
    End,
    /// What follows may still be being written.
    Unfinished,
}

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    /// How the name says that the file is compressed, and the name without that ending.
    pub fn of(path: &str) -> Option<(Self, &str)> {
        let (stem, extension) = path.rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some((Self::Gzip, stem)),
            "zst" | "zstd" => Some((Self::Zstd, stem)),
            _ => None,
        }
    }
}

/// A location, and how to read the files in it.
#[derive(Clone)]
pub struct Folder {
    pub store: Arc<dyn Store>,
    pub format: Format,
    pub record_size_max: Size,
}

pub enum Reader {
    Csv(CsvReader),
    Json(json::JsonReader),
    Parquet(parquet::ParquetReader),
}

impl Folder {
    pub fn new(store: Arc<dyn Store>, files: &Files) -> Result<Self> {
        Ok(Self { store, format: Format::new(files)?, record_size_max: format::record_size_max(files)? })
    }

    /// With `is_whole`, the end of the file ends its last record.
    pub fn open(&self, file: &FileInfo, is_whole: bool) -> Result<Reader> {
        let text = |encoding| text::Text::open(self, file, encoding, is_whole);
        Ok(match &self.format {
            Format::Csv(dialect) => Reader::Csv(CsvReader::new(text(dialect.encoding)?, dialect)),
            Format::JsonLines { .. } => Reader::Json(json::JsonReader::new(text(encoding_rs::UTF_8)?)),
            Format::Parquet => Reader::Parquet(parquet::ParquetReader::open(&self.store, file, is_whole)?),
        })
    }
}

impl Reader {
    #[inline]
    pub fn next(&mut self, record: &mut Record) -> Result<Next> {
        match self {
            Self::Csv(reader) => reader.next(record),
            Self::Json(reader) => reader.next(record),
            Self::Parquet(reader) => reader.next(record),
        }
    }

    /// The fields' names, if the file has them. JSON Lines adds to them as it goes.
    pub fn names(&self) -> Option<&[String]> {
        match self {
            Self::Csv(reader) => reader.names.as_deref(),
            Self::Json(reader) => Some(&reader.names),
            Self::Parquet(reader) => Some(&reader.names),
        }
    }

    /// The field's type, if the file declares one.
    pub fn declared_type(&self, field: usize) -> Option<tailrace_model::DataType> {
        match self {
            Self::Parquet(reader) => reader.declared_type(field),
            _ => None,
        }
    }
}
