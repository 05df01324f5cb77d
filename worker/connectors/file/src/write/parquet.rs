//! Typed Parquet. Rows gather by column until they fill a row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::{
    basic::{self, LogicalType, Repetition, TimeUnit, Type as Physical},
    column::writer::{ColumnWriter, ColumnWriterImpl},
    data_type::{self, ByteArray},
    errors::ParquetError,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::{Type, TypePtr},
};
use tailrace_crds::Compression;
use tailrace_location::Upload;
use tailrace_model::{Column, DataType, Error, Layout, Result, Row, Value};

use super::{Encoder, Inexact, for_each_value, io_fault};

const ROW_GROUP_BYTES: usize = 16 << 20;
/// A dictionary that outgrows this is given up, which soon ends the hashing of unique values.
const DICTIONARY_BYTES: usize = 64 << 10;
const BATCH_ROWS: usize = 4096;
const WIDE_BYTES: i32 = 16;

pub struct ParquetEncoder {
    file: SerializedFileWriter<Box<dyn Upload>>,
    layout: Arc<Layout>,
    columns: Vec<Gathered>,
    gathered_bytes: usize,
    scratch: Vec<u8>,
}

/// One column of the row group to come.
#[derive(Default)]
struct Gathered {
    /// For each row, 1 if it has a value.
    levels: Vec<i16>,
    /// For each value: its bits, or where it ends in `bytes`.
    words: Vec<i64>,
    bytes: Vec<u8>,
}

/// A value as Parquet stores it.
enum Stored<'a> {
    Word(i64),
    Wide([u8; WIDE_BYTES as usize]),
    Bytes(&'a [u8]),
}

impl ParquetEncoder {
    pub fn open(layout: &Arc<Layout>, compression: Compression, upload: Box<dyn Upload>) -> Result<Self> {
        let fields = layout.table.columns.iter().map(field).collect::<Result<_, _>>().map_err(fault)?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build().map_err(fault)?;
        let properties = WriterProperties::builder()
            .set_compression(match compression {
                Compression::None => basic::Compression::UNCOMPRESSED,
                Compression::Snappy => basic::Compression::SNAPPY,
                Compression::Gzip => basic::Compression::GZIP(Default::default()),
                Compression::Zstd => basic::Compression::ZSTD(Default::default()),
            })
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        Ok(Self {
            file: SerializedFileWriter::new(upload, Arc::new(schema), Arc::new(properties.build()))
                .map_err(fault)?,
            layout: layout.clone(),
            columns: layout.table.columns.iter().map(|_| Gathered::default()).collect(),
            gathered_bytes: 0,
            scratch: Vec::new(),
        })
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.gathered_bytes) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for gathered in &mut self.columns {
            let Some(mut column) = group.next_column()? else { break };
            gathered.write(column.untyped())?;
            column.close()?;
        }
        group.close().map(drop)
    }
}

impl Encoder for ParquetEncoder {
    fn add(&mut self, row: Row<'_>) -> Result<()> {
        let types = &self.layout.table.columns;
        for_each_value(&self.layout, row, &mut self.scratch, |column, value| {
            self.columns[column].add(value.map(|value| stored(types[column].data_type, value)).transpose()?);
            Ok(())
        })?;
        self.gathered_bytes += row.as_bytes().len();
        if self.gathered_bytes >= ROW_GROUP_BYTES { self.write_group().map_err(fault) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_group().map_err(fault)?;
        self.file.into_inner().map_err(fault)?.finish()
    }
}

impl Gathered {
    #[inline]
    fn add(&mut self, value: Option<Stored<'_>>) {
        self.levels.push(value.is_some().into());
        let bytes = match &value {
            None => return,
            Some(Stored::Word(word)) => return self.words.push(*word),
            Some(Stored::Wide(bytes)) => &bytes[..],
            Some(Stored::Bytes(bytes)) => bytes,
        };
        self.bytes.extend_from_slice(bytes);
        self.words.push(self.bytes.len() as i64);
    }

    fn write(&mut self, column: &mut ColumnWriter<'_>) -> Result<(), ParquetError> {
        let capacity = self.bytes.len();
        let (bytes, mut start) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        let mut slice = |end: i64| {
            ByteArray::from(bytes.slice(std::mem::replace(&mut start, end as usize)..end as usize))
        };
        match column {
            ColumnWriter::BoolColumnWriter(out) => self.write_as(out, |word| word != 0),
            ColumnWriter::Int32ColumnWriter(out) => self.write_as(out, |word| word as i32),
            ColumnWriter::Int64ColumnWriter(out) => self.write_as(out, |word| word),
            ColumnWriter::FloatColumnWriter(out) => self.write_as(out, |word| f32::from_bits(word as u32)),
            ColumnWriter::DoubleColumnWriter(out) => self.write_as(out, |word| f64::from_bits(word as u64)),
            ColumnWriter::ByteArrayColumnWriter(out) => self.write_as(out, slice),
            ColumnWriter::FixedLenByteArrayColumnWriter(out) => self.write_as(out, |end| slice(end).into()),
            ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::NYI("INT96".to_owned())),
        }?;
        self.levels.clear();
        self.words.clear();
        self.bytes.reserve(capacity);
        Ok(())
    }

    fn write_as<T: data_type::DataType>(
        &self,
        out: &mut ColumnWriterImpl<'_, T>,
        mut convert: impl FnMut(i64) -> T::T,
    ) -> Result<(), ParquetError> {
        let (mut words, mut values) = (self.words.iter(), Vec::with_capacity(BATCH_ROWS));
        for levels in self.levels.chunks(BATCH_ROWS) {
            values.clear();
            values.extend(
                words
                    .by_ref()
                    .take(levels.iter().filter(|level| **level == 1).count())
                    .map(|word| convert(*word)),
            );
            out.write_batch(&values, Some(levels), None)?;
        }
        Ok(())
    }
}

/// Precision and scale, if readers take such a decimal for a number. Others are written as text.
fn fixed_digits(data_type: DataType) -> Option<(u16, u16)> {
    let DataType::Decimal(digits) = data_type else { return None };
    digits.filter(|(precision, scale)| (1..=38).contains(precision) && scale <= precision)
}

/// Every column is optional, so that load files and change files have the same types.
fn field(column: &Column) -> Result<TypePtr, ParquetError> {
    use DataType as T;
    let integer = |bits, is_signed| {
        (
            if bits == 64 { Physical::INT64 } else { Physical::INT32 },
            Some(LogicalType::integer(bits, is_signed)),
        )
    };
    let digits =
        fixed_digits(column.data_type).map(|(precision, scale)| (i32::from(precision), i32::from(scale)));
    let (physical, logical) = match (column.data_type, digits) {
        (_, Some((precision @ ..=18, scale))) => {
            (Physical::INT64, Some(LogicalType::decimal(scale, precision)))
        }
        (_, Some((precision, scale))) => {
            (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)))
        }
        (T::Bool, _) => (Physical::BOOLEAN, None),
        (T::Int8, _) => integer(8, true),
        (T::Int16, _) => integer(16, true),
        (T::Int32, _) => integer(32, true),
        (T::Int64, _) => integer(64, true),
        (T::UInt8, _) => integer(8, false),
        (T::UInt16, _) => integer(16, false),
        (T::UInt32, _) => integer(32, false),
        (T::UInt64, _) => integer(64, false),
        (T::Float32, _) => (Physical::FLOAT, None),
        (T::Float64, _) => (Physical::DOUBLE, None),
        (T::Decimal(_) | T::String(_), _) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        (T::Json, _) => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        (T::Bytes, _) => (Physical::BYTE_ARRAY, None),
        (T::Date, _) => (Physical::INT32, Some(LogicalType::Date)),
        (T::Time, _) => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        (T::Timestamp, _) => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
        (T::TimestampTz, _) => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        (T::Uuid, _) => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
    };
    let (precision, scale) = digits.unwrap_or((-1, -1));
    let field = Type::primitive_type_builder(&column.name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical)
        .with_length(if physical == Physical::FIXED_LEN_BYTE_ARRAY { WIDE_BYTES } else { -1 })
        .with_precision(precision)
        .with_scale(scale);
    field.build().map(Arc::new)
}

pub fn check(data_type: DataType, value: Value<'_>) -> Result<(), Inexact> {
    stored(data_type, value).map(drop)
}

/// Infinite dates and timestamps are written as DuckDB writes them.
#[inline]
fn stored(data_type: DataType, value: Value<'_>) -> Result<Stored<'_>, Inexact> {
    const REMEDY: &str = "mend the value, or write CSV or JSON Lines";
    Ok(match value {
        Value::Bool(value) => Stored::Word(value.into()),
        Value::Int(value) => Stored::Word(value),
        Value::UInt(value) => Stored::Word(value as i64),
        Value::Float32(value) => Stored::Word(value.to_bits().into()),
        Value::Float64(value) => Stored::Word(value.to_bits() as i64),
        Value::Date(days) => Stored::Word(days.max(-i32::MAX).into()),
        Value::Time(ticks) | Value::Timestamp(ticks) | Value::TimestampTz(ticks) => match ticks {
            i64::MIN | i64::MAX => Stored::Word(ticks.max(-i64::MAX)),
            _ if ticks % 10 == 0 => Stored::Word(ticks / 10),
            _ => {
                return Err(Inexact {
                    cause: "the time is finer than Parquet's microseconds",
                    remedy: REMEDY,
                });
            }
        },
        Value::Decimal(text) => match fixed_digits(data_type)
            .map(|(precision, scale)| (precision, unscaled(text, precision, scale)))
        {
            None => Stored::Bytes(text.as_bytes()),
            Some((..=18, Some(number))) => Stored::Word(number as i64),
            Some((_, Some(number))) => Stored::Wide(number.to_be_bytes()),
            Some((_, None)) => {
                return Err(Inexact {
                    cause: "a Parquet decimal cannot hold NaN, infinity or so many digits",
                    remedy: REMEDY,
                });
            }
        },
        Value::String(text) => Stored::Bytes(text.as_bytes()),
        Value::Bytes(bytes) => Stored::Bytes(bytes),
        Value::Uuid(bytes) => Stored::Wide(bytes),
    })
}

#[inline]
fn unscaled(text: &str, precision: u16, scale: u16) -> Option<i128> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let zeros = usize::from(scale)
        .checked_sub(fraction.len())
        .filter(|_| whole.len() <= usize::from(precision - scale))?;
    let mut all = whole.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', zeros));
    let number = all.try_fold(0, |number: i128, digit| {
        digit.is_ascii_digit().then(|| 10 * number + i128::from(digit - b'0'))
    })?;
    Some(if text.starts_with('-') { -number } else { number })
}

fn fault(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(Error::internal, |cause| io_fault(*cause))
        }
        error => Error::internal(error),
    }
}
