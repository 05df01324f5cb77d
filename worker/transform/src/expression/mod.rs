//! An expression in SQLite's syntax, bound to the columns of one layout.

mod bounds;
mod machine;
mod scan;

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use bounds::bounds;
use rusqlite::{Statement, types::ValueRef};
use scan::{Scan, Variable, error_at};
use tailrace_model::{
    Cell, DataType, Error, Layout, Operation, Result, Stamp, TICKS_PER_SECOND, Table, Value,
};

pub(crate) const SEQUENCE: &str = "AR_H_CHANGE_SEQ";
/// A decimal of so many digits comes back unchanged from a double.
pub(crate) const EXACT_DIGITS_MAX: usize = 15;

/// What is known of a change's transaction. For loaded rows: only the time of the load.
#[derive(Clone, Copy, Default)]
pub struct Header<'a> {
    pub commit_micros: Option<i64>,
    /// The transaction's place in the log, as the source shows it.
    pub position: &'a str,
    /// The same in hexadecimal.
    pub transaction: &'a str,
    /// The change's number.
    pub sequence: &'a str,
}

/// One image of a row, and the change that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub cells: &'a [Cell<'a>],
    /// The row before the change. `None` for an insert.
    pub old: Option<&'a [Cell<'a>]>,
    pub operation: Operation,
    pub stamp: Stamp<'a>,
    pub header: Header<'a>,
}

#[derive(Clone, Debug, PartialEq)]
enum Input {
    Column(usize),
    Before(usize),
    Constant(String),
    Operation,
    Timestamp,
    CommitTimestamp,
    User,
    Position,
    TransactionId,
    Sequence,
}

/// Whether a scene has what an expression reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Supply {
    Whole,
    /// It has none of it, so the value is as unchanged as those columns are.
    Nothing,
    /// It lacks this column.
    Lacks(usize),
}

pub(crate) struct Expression {
    id: u64,
    pub text: String,
    sql: String,
    /// Each with whether a decimal is given as its text.
    inputs: Vec<(Input, bool)>,
    pub is_volatile: bool,
    pub has_indicator: bool,
}

/// Whatever can be checked without a table.
pub(crate) fn check(text: &str) -> Result<()> {
    let scan = Scan::new(text)?;
    let connection = machine::open().map_err(Error::internal)?;
    connection.prepare(&scan.sql).map(drop).map_err(|error| match error {
        rusqlite::Error::SqlInputError { msg, offset, .. } => scan.error(offset as usize, &msg),
        other => scan.error(0, &other.to_string()),
    })
}

/// What each variable stands for in this table: a column's id, or a name. If that changes, so may the values.
pub(crate) fn meanings(text: &str, table: &Table) -> impl Iterator<Item = (String, String)> {
    let id = |name: &str| {
        table.columns.iter().find(|column| column.name == name).map(|column| column.id.to_string())
    };
    Scan::new(text).into_iter().flat_map(|scan| scan.variables).filter_map(
        move |Variable { name, .. }| {
            let meaning = id(&name).or_else(|| match &*name {
                "AR_M_SOURCE_SCHEMA" => table.name.schema.clone(),
                "AR_M_SOURCE_TABLE_NAME" => Some(table.name.name.clone()),
                other => id(other.strip_prefix("BI__")?),
            });
            Some((name, meaning?))
        },
    )
}

impl Expression {
    /// `own` is the column whose value it replaces.
    pub fn new(text: &str, layout: &Layout, own: Option<usize>) -> Result<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let Scan { sql, variables, is_volatile, has_indicator, .. } = Scan::new(text)?;
        let resolve = |variable: &Variable| {
            let input =
                input(variable, layout, own).map_err(|cause| error_at(text, variable.offset, &cause))?;
            Ok((input, variable.is_text))
        };
        let inputs = variables.iter().map(resolve).collect::<Result<_>>()?;
        Ok(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            text: text.into(),
            sql,
            inputs,
            is_volatile,
            has_indicator,
        })
    }

    /// The columns that it reads, in either image.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|(input, _)| match input {
            Input::Column(column) | Input::Before(column) => Some(*column),
            _ => None,
        })
    }

    /// Whether it reads more of a change than the row.
    pub fn reads_change(&self) -> bool {
        self.has_indicator
            || self.inputs.iter().any(|(input, _)| !matches!(input, Input::Column(_) | Input::Constant(_)))
    }

    /// Whether it reads a column other than to compare it with its old value.
    pub fn reads_row_alone(&self) -> bool {
        let has = |wanted: Input| self.inputs.iter().any(|(input, _)| *input == wanted);
        self.columns().any(|column| !has(Input::Before(column)))
    }

    /// Whether it is a constant of its table, which can tell merged sources apart.
    pub fn names_source(&self) -> bool {
        self.inputs.iter().any(|(input, _)| matches!(input, Input::Constant(_)))
    }

    #[inline]
    pub fn supply(&self, scene: &Scene<'_>) -> Supply {
        let absent = |(input, _): &(Input, bool)| match *input {
            Input::Column(column) => (scene.cells[column] == Cell::Unchanged).then_some(column),
            Input::Before(column) => (scene.old?[column] == Cell::Unchanged).then_some(column),
            _ => None,
        };
        match self.inputs.iter().find_map(absent) {
            None => Supply::Whole,
            Some(column) if self.is_volatile || self.reads_change() => Supply::Lacks(column),
            Some(_) if self.columns().all(|column| scene.cells[column] == Cell::Unchanged) => Supply::Nothing,
            Some(column) => Supply::Lacks(column),
        }
    }

    /// Only for a scene whose supply is whole.
    #[inline]
    pub fn evaluate<T>(
        &self,
        layout: &Layout,
        scene: &Scene<'_>,
        take: impl FnOnce(Option<Value<'_>>) -> Result<T>,
    ) -> Result<T> {
        machine::with_statement(self.id, &self.sql, scene.operation, |statement| {
            let mut span = Span::default();
            for (index, (input, is_text)) in self.inputs.iter().enumerate() {
                Parameter { statement, number: index + 1, is_text: *is_text, span: &mut span }
                    .supply(input, layout, scene)?;
            }
            let mut rows = statement.raw_query();
            let row = rows.next().map_err(|error| self.failure(layout, &error))?;
            take(match row.map_or(Ok(ValueRef::Null), |row| row.get_ref(0)).map_err(Error::internal)? {
                ValueRef::Null => None,
                ValueRef::Integer(number) => Some(Value::Int(number)),
                ValueRef::Real(number) => Some(Value::Float64(number)),
                ValueRef::Text(bytes) => {
                    Some(str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::String))
                }
                ValueRef::Blob(bytes) => Some(Value::Bytes(bytes)),
            })
        })
    }

    /// SQLite may quote a value after a colon or in quotes, and messages hold none.
    fn failure(&self, layout: &Layout, error: &rusqlite::Error) -> Error {
        let cause = error.to_string();
        let cause = cause.split([':', '\'', '"']).next().unwrap_or_default();
        let message =
            format!("the expression `{}` fails on a row of table {}: {cause}", self.text, layout.table.name);
        Error::data("expression-failed", message, "guard it with CASE, and reload the table")
    }
}

fn input(variable: &Variable, layout: &Layout, own: Option<usize>) -> Result<Input, String> {
    let table = &layout.table;
    let readable = |column: usize| match layout.is_readable(column) {
        true => Ok(column),
        false => Err(format!("the type of {} passes only as it is", layout.column_label(column))),
    };
    let find = |name: &str| {
        let place = table.columns.iter().position(|column| column.name == name);
        readable(place.ok_or_else(|| format!("table {} has no column {name}", table.name))?)
    };
    let own = || own.ok_or_else(|| "this is only for a rule that replaces a column's value".to_owned());
    let is_column = table.columns.iter().any(|column| column.name == variable.name);
    Ok(match &*variable.name {
        name if !is_column && let Some(name) = name.strip_prefix("BI__") => Input::Before(find(name)?),
        name if variable.is_quoted || is_column => Input::Column(find(name)?),
        "AR_H_OPERATION" => Input::Operation,
        "AR_H_TIMESTAMP" => Input::Timestamp,
        "AR_H_COMMIT_TIMESTAMP" => Input::CommitTimestamp,
        "AR_H_USER" => Input::User,
        "AR_H_STREAM_POSITION" => Input::Position,
        "AR_H_TRANSACTION_ID" => Input::TransactionId,
        SEQUENCE => Input::Sequence,
        "AR_M_SOURCE_SCHEMA" => Input::Constant(table.name.schema.clone().unwrap_or_default()),
        "AR_M_SOURCE_TABLE_NAME" => Input::Constant(table.name.name.clone()),
        "AR_M_SOURCE_COLUMN_NAME" => Input::Constant(table.columns[own()?].name.clone()),
        "AR_M_SOURCE_COLUMN_DATA" => Input::Column(readable(own()?)?),
        name if name.starts_with("AR_") => return Err("there is no such variable".into()),
        name => Input::Column(find(name)?),
    })
}

/// How many digits lie between the first and the last that are not zero.
pub(crate) fn significant_digits(decimal: &str) -> usize {
    decimal.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

struct Parameter<'a> {
    statement: &'a mut Statement<'static>,
    number: usize,
    is_text: bool,
    span: &'a mut Span,
}

/// The most digits that an expression's decimals have before and after their points.
#[derive(Default)]
struct Span(usize, usize);

impl Span {
    /// Whether a sum of all so far would keep the last digit of each.
    fn admits(&mut self, decimal: &str) -> bool {
        let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
        let lengths = (whole.trim_start_matches(['-', '0']).len(), fraction.trim_end_matches('0').len());
        *self = Self(self.0.max(lengths.0), self.1.max(lengths.1));
        self.0 + self.1 <= EXACT_DIGITS_MAX
    }
}

impl Parameter<'_> {
    #[inline]
    fn supply(&mut self, input: &Input, layout: &Layout, scene: &Scene<'_>) -> Result<()> {
        let Scene { stamp, header, .. } = scene;
        match input {
            Input::Column(column) => self.cell(layout, *column, scene.cells[*column]),
            Input::Before(column) => {
                self.cell(layout, *column, scene.old.map_or(Cell::Null, |old| old[*column]))
            }
            Input::Constant(text) => self.text(text),
            Input::Operation => self.text(match scene.operation {
                Operation::Update => "UPDATE",
                Operation::Delete => "DELETE",
                _ => "INSERT",
            }),
            Input::Timestamp => self.time(stamp.time_micros().or(header.commit_micros)),
            Input::CommitTimestamp => self.time(header.commit_micros.or(stamp.time_micros())),
            Input::User => self.text(stamp.user().unwrap_or_default()),
            Input::Position => self.text(header.position),
            Input::TransactionId => self.text(header.transaction),
            Input::Sequence => self.text(header.sequence),
        }
    }

    #[inline]
    fn cell(&mut self, layout: &Layout, column: usize, cell: Cell<'_>) -> Result<()> {
        let (Cell::Bytes(bytes), mut scratch) = (cell, Vec::new()) else { return self.bind(ValueRef::Null) };
        let inexact = || {
            let message =
                format!("{} has a number that an expression would round", layout.column_label(column));
            let remedy = "give it to the expression as CAST($name AS TEXT), and reload the table";
            Err(Error::data("inexact-number", message, remedy))
        };
        match layout.value(column, bytes, &mut scratch)? {
            Value::Bool(value) => self.bind(ValueRef::Integer(value.into())),
            Value::Int(number) => self.bind(ValueRef::Integer(number)),
            Value::Float32(number) if !number.is_nan() => self.bind(ValueRef::Real(number.into())),
            Value::Float64(number) if !number.is_nan() => self.bind(ValueRef::Real(number)),
            Value::String(text) => self.text(text),
            Value::Bytes(bytes) => self.bind(ValueRef::Blob(bytes)),
            Value::UInt(number) if let Ok(number) = number.try_into() => self.bind(ValueRef::Integer(number)),
            Value::Decimal(digits) if !self.is_text => {
                // Otherwise 5 and 5.0 would divide differently.
                let is_integral =
                    matches!(layout.table.columns[column].data_type, DataType::Decimal(Some((_, 0))));
                match (self.span.admits(digits), digits.parse(), digits.parse::<f64>()) {
                    (fits, Ok(whole), _) if is_integral && (fits || self.span.1 == 0) => {
                        self.bind(ValueRef::Integer(whole))
                    }
                    (true, _, Ok(real)) if real.is_finite() => self.bind(ValueRef::Real(real)),
                    _ => inexact(),
                }
            }
            Value::UInt(_) | Value::Float32(_) | Value::Float64(_) if !self.is_text => inexact(),
            // In UTC and without a mark of it, as SQLite's own functions write times, so that they compare.
            Value::TimestampTz(ticks) => self.text(&Value::Timestamp(ticks).to_string()),
            other => self.text(&other.to_string()),
        }
    }

    fn time(&mut self, micros: Option<i64>) -> Result<()> {
        match micros {
            Some(micros) => self.text(&Value::Timestamp(micros * (TICKS_PER_SECOND / 1_000_000)).to_string()),
            None => self.bind(ValueRef::Null),
        }
    }

    #[inline]
    fn text(&mut self, text: &str) -> Result<()> {
        self.bind(ValueRef::Text(text.as_bytes()))
    }

    #[inline]
    fn bind(&mut self, value: ValueRef<'_>) -> Result<()> {
        self.statement.raw_bind_parameter(self.number, value).map_err(|_| {
            Error::data(
                "expression-failed",
                "a value is larger than the 64Mi that an expression takes",
                "leave its column out of the expression",
            )
        })
    }
}
