//! Parquet, a few rows of every column at a time. Values become their one text form, so that a
//! declared type is checked in the same way for all formats.

use std::{
    fmt::Write,
    io::{BufReader, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit, Type},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::{self, AsBytes},
    errors::ParquetError,
    file::{
        reader::{ChunkReader, FileReader, Length},
        serialized_reader::SerializedFileReader,
    },
    schema::types::{ColumnDescPtr, ColumnDescriptor},
};
use tailrace_location::{FileInfo, Store, store_error};
use tailrace_model::{DataType, Error, Result, TICKS_PER_DAY, Value};

use super::Next;
use crate::record::{Field, Form, Place, Record};

const BATCH_ROWS: usize = 256;
const MAGIC: &[u8] = b"PAR1";
const JULIAN_DAY_OF_1970: i128 = 2_440_588;

pub struct ParquetReader {
    path: String,
    /// `None` while the file lacks its footer.
    file: Option<SerializedFileReader<Ranges>>,
    pub names: Vec<String>,
    /// By name. `None` for a column that has no flat value of a type that we know.
    columns: Vec<Option<Column>>,
    next_group: usize,
    rows_left_in_group: usize,
    batch: std::ops::Range<usize>,
    rows: u64,
}

struct Column {
    leaf: usize,
    meaning: Meaning,
    is_optional: bool,
    reader: Option<ColumnReader>,
    /// The current batch, a field for each row.
    cells: Record,
}

#[derive(Clone, Copy)]
struct Meaning {
    data_type: DataType,
    /// For times and timestamps.
    nanoseconds_per_unit: i128,
}

impl ParquetReader {
    pub(super) fn open(store: &Arc<dyn Store>, file: &FileInfo, is_whole: bool) -> Result<Self> {
        let (ranges, path) = (Ranges { store: store.clone(), file: file.clone() }, &file.path);
        let tail = file.size.checked_sub(MAGIC.len() as u64).filter(|start| *start > 0);
        let tail = guarded(path, || tail.map(|start| ranges.get_bytes(start, MAGIC.len())).transpose())?;
        let is_readable = is_whole || tail.is_some_and(|tail| tail == MAGIC);
        let file = guarded(path, || is_readable.then(|| SerializedFileReader::new(ranges)).transpose())?;
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        if let Some(schema) = file.as_ref().map(|file| file.metadata().file_metadata().schema_descr()) {
            names.extend(schema.root_schema().get_fields().iter().map(|field| field.name().to_owned()));
            columns.resize_with(names.len(), || None);
            for (leaf, column) in schema.columns().iter().enumerate() {
                columns[schema.get_column_root_idx(leaf)] = Column::new(leaf, column);
            }
        }
        Ok(Self {
            path: path.clone(),
            file,
            names,
            columns,
            next_group: 0,
            rows_left_in_group: 0,
            batch: 0..0,
            rows: 0,
        })
    }

    pub(super) fn declared_type(&self, field: usize) -> Option<DataType> {
        Some(self.columns.get(field)?.as_ref()?.meaning.data_type)
    }

    pub(super) fn next(&mut self, record: &mut Record) -> Result<Next> {
        if self.file.is_none() {
            return Ok(Next::Unfinished);
        }
        if self.batch.is_empty() {
            guarded(&self.path.clone(), || self.read_batch())?;
        }
        let Some(row) = self.batch.next() else { return Ok(Next::End) };
        record.clear();
        self.rows += 1;
        record.place = Place { line: 0, record: self.rows };
        for column in &self.columns {
            let (form, text) =
                column.as_ref().map_or((Form::Unsupported, ""), |column| column.cells.get(row));
            push(record, form, |out| out.push_str(text));
        }
        Ok(Next::Record)
    }

    fn read_batch(&mut self) -> Result<(), ParquetError> {
        while self.rows_left_in_group == 0 {
            let Some(file) = self.file.as_ref().filter(|file| self.next_group < file.num_row_groups()) else {
                return Ok(());
            };
            let group = file.get_row_group(self.next_group)?;
            for column in self.columns.iter_mut().flatten() {
                column.reader = Some(group.get_column_reader(column.leaf)?);
            }
            self.rows_left_in_group = group.metadata().num_rows().try_into()?;
            self.next_group += 1;
        }
        let rows = self.rows_left_in_group.min(BATCH_ROWS);
        self.columns.iter_mut().flatten().try_for_each(|column| column.read(rows))?;
        (self.batch, self.rows_left_in_group) = (0..rows, self.rows_left_in_group - rows);
        Ok(())
    }
}

/// The library panics on some damaged files.
fn guarded<T>(path: &str, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::External(cause))) => match cause.downcast_ref().and_then(store_error) {
            Some(error) => return Err(error),
            None => cause.to_string(),
        },
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "it is damaged".to_owned(),
    };
    let message = format!("file {path} cannot be read as Parquet: {cause}");
    Err(Error::data("bad-file", message, "replace it with a sound copy, or correct file.format"))
}

fn push(record: &mut Record, form: Form, write: impl FnOnce(&mut String)) {
    let start = record.text.len();
    write(&mut record.text);
    record.fields.push(Field { range: start..record.text.len(), form });
}

impl Column {
    fn new(leaf: usize, column: &ColumnDescPtr) -> Option<Self> {
        let is_flat = column.path().parts().len() == 1 && column.max_rep_level() == 0;
        let meaning = Meaning::of(column).filter(|_| is_flat)?;
        Some(Self {
            leaf,
            meaning,
            is_optional: column.max_def_level() > 0,
            reader: None,
            cells: Record::default(),
        })
    }

    fn read(&mut self, rows: usize) -> Result<(), ParquetError> {
        use ColumnReader as R;
        let meaning = self.meaning;
        let mut batch = Batch { rows, is_optional: self.is_optional, cells: &mut self.cells };
        match &mut self.reader {
            Some(R::BoolColumnReader(reader)) => {
                batch.read(reader, |value, out| typed(Value::Bool(*value), out))
            }
            Some(R::FloatColumnReader(reader)) => {
                batch.read(reader, |value, out| typed(Value::Float32(*value), out))
            }
            Some(R::DoubleColumnReader(reader)) => {
                batch.read(reader, |value, out| typed(Value::Float64(*value), out))
            }
            Some(R::Int32ColumnReader(reader)) => {
                batch.read(reader, |value, out| meaning.integer((*value).into(), out))
            }
            Some(R::Int64ColumnReader(reader)) => {
                batch.read(reader, |value, out| meaning.integer((*value).into(), out))
            }
            Some(R::Int96ColumnReader(reader)) => batch.read(reader, |value, out| {
                let [low, high, day] = [0, 1, 2].map(|word| i128::from(value.data()[word]));
                meaning.integer(
                    (day - JULIAN_DAY_OF_1970) * i128::from(TICKS_PER_DAY) * 100 + (high << 32 | low),
                    out,
                );
            }),
            Some(R::ByteArrayColumnReader(reader)) => {
                batch.read(reader, |value, out| meaning.bytes(value.as_bytes(), out))
            }
            Some(R::FixedLenByteArrayColumnReader(reader)) => {
                batch.read(reader, |value, out| meaning.bytes(value.as_bytes(), out))
            }
            None => Ok(()),
        }
    }
}

struct Batch<'a> {
    rows: usize,
    is_optional: bool,
    cells: &'a mut Record,
}

impl Batch<'_> {
    fn read<T: data_type::DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        add: impl Fn(&T::T, &mut Record),
    ) -> Result<(), ParquetError> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let (rows, ..) = reader.read_records(self.rows, Some(&mut levels), None, &mut values)?;
        if rows != self.rows {
            return Err(ParquetError::EOF("a column has fewer rows than its group".to_owned()));
        }
        self.cells.clear();
        let mut values = values.iter();
        for row in 0..rows {
            let is_present = !self.is_optional || levels.get(row) == Some(&1);
            match is_present.then(|| values.next()).flatten() {
                Some(value) => add(value, self.cells),
                None => push(self.cells, Form::Null, |_| {}),
            }
        }
        Ok(())
    }
}

fn typed(value: impl std::fmt::Display, cells: &mut Record) {
    push(cells, Form::Typed, |out| {
        let _infallible = write!(out, "{value}");
    });
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Option<Self> {
        use {ConvertedType as C, DataType as T};
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        };
        let (data_type, nanoseconds_per_unit) = match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.is_adjusted_to_u_t_c => {
                (T::TimestampTz, unit(&time.unit))
            }
            (Some(LogicalType::Timestamp(time)), _) => (T::Timestamp, unit(&time.unit)),
            (Some(LogicalType::Time(time)), _) => (T::Time, unit(&time.unit)),
            (_, C::TIMESTAMP_MILLIS) => (T::TimestampTz, 1_000_000),
            (_, C::TIMESTAMP_MICROS) => (T::TimestampTz, 1000),
            (_, C::TIME_MILLIS) => (T::Time, 1_000_000),
            (_, C::TIME_MICROS) => (T::Time, 1000),
            _ => (Self::timeless(column)?, 1),
        };
        Some(Self { data_type, nanoseconds_per_unit })
    }

    fn timeless(column: &ColumnDescriptor) -> Option<DataType> {
        use {ConvertedType as C, DataType as T};
        Some(match (column.converted_type(), column.logical_type_ref(), column.physical_type()) {
            (_, Some(LogicalType::Uuid), _) => T::Uuid,
            (C::UTF8 | C::ENUM, ..) => T::String(None),
            (C::JSON, ..) => T::Json,
            (C::DATE, ..) => T::Date,
            (C::DECIMAL, ..) => T::Decimal(Some((
                column.type_precision().try_into().ok()?,
                column.type_scale().try_into().ok()?,
            ))),
            (C::INT_8, ..) => T::Int8,
            (C::INT_16, ..) => T::Int16,
            (C::UINT_8, ..) => T::UInt8,
            (C::UINT_16, ..) => T::UInt16,
            (C::UINT_32, ..) => T::UInt32,
            (C::UINT_64, ..) => T::UInt64,
            (C::INT_32, ..) | (C::NONE, None | Some(LogicalType::Unknown), Type::INT32) => T::Int32,
            (C::INT_64, ..) | (C::NONE, None, Type::INT64) => T::Int64,
            (C::NONE, None, Type::BOOLEAN) => T::Bool,
            (C::NONE, None, Type::FLOAT) => T::Float32,
            (C::NONE, None, Type::DOUBLE) => T::Float64,
            (C::NONE, None, Type::INT96) => T::TimestampTz,
            (C::NONE, None, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) => T::Bytes,
            _ => return None,
        })
    }

    fn integer(self, number: i128, cells: &mut Record) {
        match self.data_type {
            DataType::UInt32 => typed(number as u32, cells),
            DataType::UInt64 => typed(number as u64, cells),
            DataType::Decimal(_) => self.bytes(&number.to_be_bytes(), cells),
            // The lowest date but one is how DuckDB writes -infinity.
            DataType::Date => typed(
                Value::Date(if number == -i128::from(i32::MAX) { i32::MIN } else { number as i32 }),
                cells,
            ),
            DataType::Time | DataType::Timestamp | DataType::TimestampTz => match self.time(number) {
                Some(value) => typed(value, cells),
                None => push(cells, Form::Unsupported, |_| {}),
            },
            _ => typed(number, cells),
        }
    }

    fn time(self, units: i128) -> Option<Value<'static>> {
        let nanoseconds = units * self.nanoseconds_per_unit;
        let ticks = match i64::try_from(units) {
            Ok(i64::MAX) => i64::MAX,
            Ok(lowest) if lowest <= -i64::MAX => i64::MIN,
            _ => i64::try_from(nanoseconds / 100).ok().filter(|_| nanoseconds % 100 == 0)?,
        };
        match self.data_type {
            DataType::Time => (0..=TICKS_PER_DAY).contains(&ticks).then_some(Value::Time(ticks)),
            DataType::Timestamp => Some(Value::Timestamp(ticks)),
            _ => Some(Value::TimestampTz(ticks)),
        }
    }

    fn bytes(self, bytes: &[u8], cells: &mut Record) {
        match (self.data_type, str::from_utf8(bytes), bytes.try_into()) {
            (DataType::Decimal(Some((_, scale))), ..) => typed(decimal(bytes, scale.into()), cells),
            (DataType::Uuid, _, Ok(uuid)) => typed(Value::Uuid(uuid), cells),
            (DataType::String(_) | DataType::Json, Ok(text), _) => {
                push(cells, Form::Typed, |out| out.push_str(text))
            }
            _ => push(cells, Form::Binary, |out| out.push_str(&hex::encode(bytes))),
        }
    }
}

/// The digits of a big-endian two's complement number of any length.
fn decimal(bytes: &[u8], scale: usize) -> String {
    const LIMB: u64 = 10_u64.pow(16);
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    let mut limbs = vec![0];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for limb in &mut limbs {
            (*limb, carry) = ((*limb * factor + carry) % LIMB, (*limb * factor + carry) / LIMB);
        }
        limbs.extend((carry > 0).then_some(carry));
    };
    bytes.iter().for_each(|byte| multiply_and_add(256, if is_negative { !byte } else { *byte }.into()));
    multiply_and_add(1, is_negative.into());
    let digits: String = limbs.iter().rev().map(|limb| format!("{limb:016}")).collect();
    let digits = format!("{:0>width$}", digits.trim_start_matches('0'), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    [if is_negative { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat()
}

struct Ranges {
    store: Arc<dyn Store>,
    file: FileInfo,
}

impl Ranges {
    fn open(&self, start: u64, length: u64) -> std::io::Result<Box<dyn Read + Send>> {
        let end = start.saturating_add(length).min(self.file.size);
        self.store.read(&self.file, start..end).map_err(std::io::Error::other)
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.file.size
    }
}

impl ChunkReader for Ranges {
    type T = BufReader<Box<dyn Read + Send>>;

    /// Only page headers are read this way, so a short range saves downloading what follows.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        const HEADER_BYTES_USUAL: u64 = 4096;
        let rest = self.open(start.saturating_add(HEADER_BYTES_USUAL).min(self.file.size), u64::MAX)?;
        Ok(BufReader::new(Box::new(self.open(start, HEADER_BYTES_USUAL)?.chain(rest))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = Vec::with_capacity(length.min(self.file.size as usize));
        if self.open(start, length as u64)?.read_to_end(&mut bytes)? < length {
            return Err(ParquetError::EOF("it ends too soon".to_owned()));
        }
        Ok(bytes.into())
    }
}
