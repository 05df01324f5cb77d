//! Makes the cell of a column that is computed, converted, hashed or masked.

use aws_lc_rs::hmac;
use tailrace_crds::Mask;
use tailrace_model::{Cell, DataType, Error, Layout, Result, RowBuilder, TICKS_PER_DAY, Value};
use tailrace_spelling::{ColumnFormat, Form, Spelling};

use crate::{
    Rulebook,
    design::{Concealment, Origin},
    expression::{EXACT_DIGITS_MAX, Expression, Scene, Supply, significant_digits},
};

pub(crate) struct Computed {
    /// Names the column in a message.
    label: String,
    clear: Clear,
    data_type: Option<DataType>,
    veil: Option<Veil>,
    reads_decimal: bool,
    spelling: Spelling,
}

enum Clear {
    Column(usize),
    Expression(Expression),
}

enum Veil {
    Hash(Box<hmac::Key>),
    Mask(Mask),
}

impl Computed {
    pub fn new(origin: &Origin, source: &Layout, book: &Rulebook) -> Result<Self> {
        let label = format!("column {} of table {}", origin.name, source.table.name);
        let clear = match (&origin.expression, origin.source) {
            (Some(text), own) => Clear::Expression(Expression::new(text, source, own)?),
            (None, Some(column)) if source.is_readable(column) => Clear::Column(column),
            _ => {
                return Err(Error::setup(
                    "bad-rule",
                    format!("the type of {label} passes only as it is"),
                    "drop the column instead",
                ));
            }
        };
        let veil = match &origin.concealment {
            Some(Concealment::Hash(mark)) => {
                let key = book.keys.get(mark).ok_or_else(|| {
                    Error::setup(
                        "reload-needed",
                        format!("{label} was hashed with another key"),
                        "put that key back, or reload the table",
                    )
                })?;
                Some(Veil::Hash(Box::new(key.clone())))
            }
            Some(Concealment::Mask(mask)) => Some(Veil::Mask(*mask)),
            None => None,
        };
        let is_decimal =
            |column: usize| matches!(source.table.columns[column].data_type, DataType::Decimal(_));
        let reads_decimal =
            matches!(&clear, Clear::Expression(expression) if expression.columns().any(is_decimal));
        Ok(Self {
            reads_decimal,
            label,
            clear,
            data_type: origin.data_type,
            veil,
            spelling: Spelling::in_utc(),
        })
    }

    pub fn expression(&self) -> Option<&Expression> {
        match &self.clear {
            Clear::Expression(expression) => Some(expression),
            Clear::Column(_) => None,
        }
    }

    #[inline]
    pub fn supply(&self, scene: &Scene<'_>) -> Supply {
        match &self.clear {
            Clear::Expression(expression) => expression.supply(scene),
            Clear::Column(column) if scene.cells[*column] == Cell::Unchanged => Supply::Nothing,
            Clear::Column(_) => Supply::Whole,
        }
    }

    /// Only for a scene whose supply is whole.
    #[inline]
    pub fn write(&self, source: &Layout, scene: &Scene<'_>, row: &mut RowBuilder<'_>) -> Result<()> {
        let mut take = |value: Option<Value<'_>>| match value {
            Some(value) => row.cell_with(|out| self.pack(value, out)),
            None => {
                row.cell(Cell::Null);
                Ok(())
            }
        };
        match self.clear {
            Clear::Expression(ref expression) => expression.evaluate(source, scene, take),
            Clear::Column(column) => match scene.cells[column] {
                Cell::Bytes(bytes) => take(Some(source.value(column, bytes, &mut Vec::new())?)),
                _ => take(None),
            },
        }
    }

    #[inline]
    fn pack(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        match (self.data_type, &self.veil) {
            (Some(data_type), None) => return self.convert(value, data_type, out),
            (Some(data_type), Some(veil)) => {
                let mut converted = Vec::new();
                self.convert(value, data_type, &mut converted)?;
                veil.cover(Value::unpack(data_type, &converted)?, out);
            }
            (None, Some(veil)) => veil.cover(value, out),
            (None, None) => value.pack(out),
        }
        Ok(())
    }

    /// Exactly, or not at all.
    #[inline]
    fn convert(&self, value: Value<'_>, data_type: DataType, out: &mut Vec<u8>) -> Result<()> {
        use DataType as T;
        let misfit = |cause: &str, remedy| {
            Error::data(
                "value-does-not-fit",
                format!("{}: {cause}", self.label),
                format!("{remedy}, and reload the table"),
            )
        };
        let value = match (value, data_type) {
            (Value::Int(_), T::Int64) | (Value::Float64(_), T::Float64) | (Value::Bytes(_), T::Bytes) => {
                value
            }
            (Value::Int(number), T::Int32) if i32::try_from(number).is_ok() => value,
            (Value::String(_), T::String(None) | T::Bytes) => value,
            (Value::Float32(number), T::Float64) => Value::Float64(number.into()),
            (Value::Timestamp(ticks), T::Date) if ticks % TICKS_PER_DAY == 0 => {
                Value::Date((ticks / TICKS_PER_DAY) as i32)
            }
            (Value::TimestampTz(ticks), T::Timestamp) => Value::Timestamp(ticks),
            (
                Value::Int(_) | Value::UInt(_) | Value::Decimal(_) | Value::Float64(_),
                T::Float32 | T::Float64,
            ) => {
                let digits =
                    if let Value::Float64(number) = value { number.to_string() } else { value.to_string() };
                as_float(&digits, data_type).ok_or_else(|| {
                    misfit(
                        "floating point would round the value",
                        "choose a wider type, or round it in an expression",
                    )
                })?
            }
            (Value::Float64(number), T::String(_) | T::Json)
                if self.reads_decimal && exact(number, 0).is_none() =>
            {
                return Err(misfit(
                    "the value has more digits than floating point keeps exactly",
                    "round it with round(..., scale)",
                ));
            }
            (Value::Bytes(_), _) | (_, T::Bytes) => {
                return Err(misfit(
                    "only text becomes bytes, and bytes become nothing else",
                    "use hex() or CAST",
                ));
            }
            _ => {
                let text = match (value, data_type) {
                    (Value::Float64(number), T::Decimal(digits)) => {
                        exact(number, digits.map_or(0, |(_, scale)| scale)).ok_or_else(|| {
                            misfit(
                                "the value has more digits than floating point keeps exactly",
                                "round it with round(..., scale)",
                            )
                        })?
                    }
                    (
                        Value::Bool(value),
                        T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::Decimal(_),
                    ) => u8::from(value).to_string(),
                    _ => value.to_string(),
                };
                let packed =
                    self.spelling.clone().pack((Form::Typed, &text), data_type, &ColumnFormat::Usual, out);
                return packed
                    .map_err(|misread| misfit(misread.cause, "change the column's type or its expression"));
            }
        };
        value.pack(out);
        Ok(())
    }
}

/// `None` unless the float prints as the same number.
fn as_float(digits: &str, data_type: DataType) -> Option<Value<'static>> {
    let (value, printed) = match data_type {
        DataType::Float32 => {
            digits.parse().ok().map(|number: f32| (Value::Float32(number), number.to_string()))?
        }
        _ => digits.parse().ok().map(|number: f64| (Value::Float64(number), number.to_string()))?,
    };
    let plain =
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    (printed == plain.replace("Infinity", "inf")).then_some(value)
}

/// `None` if the number shows the noise of binary arithmetic, or is too large to have kept its last place.
fn exact(number: f64, scale: u16) -> Option<String> {
    let text = number.to_string();
    let has_last_place = number.abs()
        < 10_f64.powi(EXACT_DIGITS_MAX as i32 - i32::from(scale).min(EXACT_DIGITS_MAX as i32 / 2));
    (has_last_place && significant_digits(&text) <= EXACT_DIGITS_MAX).then_some(text)
}

impl Veil {
    fn cover(&self, value: Value<'_>, out: &mut Vec<u8>) {
        match (self, value) {
            (Self::Hash(key), Value::Bytes(bytes)) => out.extend(hex::encode(hmac::sign(key, bytes)).bytes()),
            (Self::Hash(_), Value::String(text)) => self.cover(Value::Bytes(text.as_bytes()), out),
            (Self::Mask(mask), Value::String(text)) => {
                let (count, first, last) =
                    (text.chars().count(), mask.keep_first.into(), usize::from(mask.keep_last));
                let hidden = if count > first + last { first..count - last } else { 0..count };
                let shown = text
                    .chars()
                    .enumerate()
                    .map(|(place, character)| if hidden.contains(&place) { '*' } else { character });
                out.extend(shown.collect::<String>().bytes());
            }
            _ => self.cover(Value::String(&value.to_string()), out),
        }
    }
}
