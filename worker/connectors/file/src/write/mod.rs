//! Encodes rows as one file of any format.

mod csv;
mod json;
mod parquet;

use std::{
    io::{self, Write},
    sync::Arc,
};

use tailrace_crds::Compression;
use tailrace_location::{Upload, store_error};
use tailrace_model::{Cell, Error, Layout, Result, Row, Value};

use crate::format::{Format, bad_setting};

const TEXT_BUFFER_BYTES: usize = 256 << 10;

/// A format with its compression.
#[derive(Clone)]
pub struct Encoding {
    format: Format,
    compression: Compression,
}

pub trait Encoder: Send {
    /// A value that the format cannot hold exactly is a `Data` error. The file is then spoilt.
    fn add(&mut self, row: Row<'_>) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}

impl Encoding {
    pub fn new(format: Format, compression: Option<Compression>) -> Result<Self> {
        let is_parquet = matches!(format, Format::Parquet);
        let compression =
            compression.unwrap_or(if is_parquet { Compression::Snappy } else { Compression::None });
        if compression == Compression::Snappy && !is_parquet {
            return Err(bad_setting("compression", "Snappy is for Parquet", "choose Gzip, Zstd or None"));
        }
        if format.dialect().is_some_and(|dialect| dialect.footer_rows > 0 || dialect.header_rows > Some(1)) {
            let cause = "a target writes one header row or none, and no footer";
            return Err(bad_setting("format.csv", cause, "set headerRows to 0 or 1, and remove footerRows"));
        }
        Ok(Self { format, compression })
    }

    pub fn extension(&self) -> String {
        let (format, compression) = match (&self.format, self.compression) {
            (Format::Parquet, _) => ("parquet", Compression::None),
            (Format::JsonLines { .. }, compression) => ("jsonl", compression),
            (Format::Csv(_), compression) => ("csv", compression),
        };
        match compression {
            Compression::Gzip => format!("{format}.gz"),
            Compression::Zstd => format!("{format}.zst"),
            Compression::None | Compression::Snappy => format.to_owned(),
        }
    }

    pub fn encoder(&self, layout: &Arc<Layout>, upload: Box<dyn Upload>) -> Result<Box<dyn Encoder>> {
        Ok(match &self.format {
            Format::Csv(dialect) => {
                TextEncoder::open(csv::CsvLines::new(dialect), layout, self.compression, upload)?
            }
            Format::JsonLines { .. } => {
                TextEncoder::open(json::JsonLines::new(layout), layout, self.compression, upload)?
            }
            Format::Parquet => Box::new(parquet::ParquetEncoder::open(layout, self.compression, upload)?),
        })
    }

    /// Fails as [`Encoder::add`] would for this value, so that a change can be refused on its own.
    pub fn check(&self, layout: &Layout, column: usize, value: Value<'_>) -> Result<()> {
        let outcome = match (&self.format, value) {
            (Format::Parquet, _) => parquet::check(layout.table.columns[column].data_type, value),
            (Format::Csv(dialect), Value::String(text)) => csv::check(dialect, text),
            _ => Ok(()),
        };
        outcome.map_err(|inexact| inexact.concerning(layout, column))
    }
}

/// Why a format cannot hold a value.
#[derive(Clone, Copy, Debug)]
struct Inexact {
    cause: &'static str,
    remedy: &'static str,
}

impl Inexact {
    fn concerning(self, layout: &Layout, column: usize) -> Error {
        Error::data("inexact-value", self.cause, self.remedy).concerning(layout.column_label(column))
    }
}

fn io_fault(error: io::Error) -> Error {
    store_error(&error).unwrap_or_else(|| Error::internal(error))
}

/// Gives each of the row's values, or `None` for NULL, to `add`.
#[inline]
fn for_each_value(
    layout: &Layout,
    row: Row<'_>,
    scratch: &mut Vec<u8>,
    mut add: impl FnMut(usize, Option<Value<'_>>) -> Result<(), Inexact>,
) -> Result<()> {
    for (column, cell) in row.cells().enumerate() {
        let value = match cell {
            Cell::Bytes(bytes) => Some(layout.value(column, bytes, scratch)?),
            Cell::Null | Cell::Unchanged => None,
        };
        add(column, value).map_err(|inexact| inexact.concerning(layout, column))?;
    }
    Ok(())
}

/// A format that writes a row as text.
trait Lines: Send + 'static {
    fn begin(&mut self, layout: &Layout, out: &mut Vec<u8>) -> Result<()>;

    fn field(&mut self, column: usize, value: Option<Value<'_>>, out: &mut Vec<u8>) -> Result<(), Inexact>;

    fn end_record(&mut self, out: &mut Vec<u8>);

    /// Turns whole records from UTF-8 into the file's encoding.
    fn transcode(&self, text: &mut Vec<u8>);
}

/// The value's one text form.
#[inline]
fn write_text(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::String(text) | Value::Decimal(text) => out.extend_from_slice(text.as_bytes()),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        value => drop(write!(out, "{value}")),
    }
}

enum Compressor {
    Plain(Box<dyn Upload>),
    Gzip(flate2::write::GzEncoder<Box<dyn Upload>>),
    Zstd(zstd::Encoder<'static, Box<dyn Upload>>),
}

struct TextEncoder<L> {
    lines: L,
    layout: Arc<Layout>,
    text: Vec<u8>,
    scratch: Vec<u8>,
    out: Compressor,
}

impl<L: Lines> TextEncoder<L> {
    fn open(
        mut lines: L,
        layout: &Arc<Layout>,
        compression: Compression,
        upload: Box<dyn Upload>,
    ) -> Result<Box<dyn Encoder>> {
        let out = match compression {
            Compression::Gzip => {
                Compressor::Gzip(flate2::write::GzEncoder::new(upload, flate2::Compression::new(2)))
            }
            Compression::Zstd => Compressor::Zstd(zstd::Encoder::new(upload, 1).map_err(io_fault)?),
            Compression::None | Compression::Snappy => Compressor::Plain(upload),
        };
        let mut text = Vec::new();
        lines.begin(layout, &mut text)?;
        Ok(Box::new(Self { lines, layout: layout.clone(), text, scratch: Vec::new(), out }))
    }

    fn flush(&mut self) -> Result<()> {
        self.lines.transcode(&mut self.text);
        let written = match &mut self.out {
            Compressor::Plain(out) => out.write_all(&self.text),
            Compressor::Gzip(out) => out.write_all(&self.text),
            Compressor::Zstd(out) => out.write_all(&self.text),
        };
        self.text.clear();
        written.map_err(io_fault)
    }
}

impl<L: Lines> Encoder for TextEncoder<L> {
    fn add(&mut self, row: Row<'_>) -> Result<()> {
        for_each_value(&self.layout, row, &mut self.scratch, |column, value| {
            self.lines.field(column, value, &mut self.text)
        })?;
        self.lines.end_record(&mut self.text);
        if self.text.len() >= TEXT_BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        let upload = match self.out {
            Compressor::Plain(upload) => Ok(upload),
            Compressor::Gzip(out) => out.finish(),
            Compressor::Zstd(out) => out.finish(),
        };
        upload.map_err(io_fault)?.finish()
    }
}

#[cfg(test)]
mod tests;
