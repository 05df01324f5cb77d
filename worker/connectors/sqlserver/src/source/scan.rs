//! Reads a table's rows: all that a condition selects, or those with given keys.

use foldhash::HashSet;
use tailrace_model::{Cell, Error, Layout, Result, Row, Rows};

use super::shape::Shape;
use crate::{
    sql::{join, quote},
    tds::{Connection, Reply, Statement},
};

const BATCH_BYTES: usize = 256 << 10;
const KEYS_AT_A_TIME: usize = 200;

/// Packed rows, a batch at a time.
pub struct Scan<'a> {
    reply: Option<Reply<'a>>,
    shape: &'a Shape,
}

impl<'a> Scan<'a> {
    /// `rest` follows the table's name, and `statement` has its parameters.
    pub async fn start(
        connection: &'a mut Connection,
        shape: &'a Shape,
        mut statement: Statement,
        rest: &str,
    ) -> Result<Self> {
        statement.push(format!("SELECT {} FROM {}{rest}", shape.select(false), shape.definition.quoted()));
        Ok(Self { reply: Some(connection.stream(statement).await?), shape })
    }

    pub async fn next(&mut self) -> Result<Option<Rows>> {
        let (mut bytes, mut count, mut scratch) = (Vec::new(), 0, String::new());
        while bytes.len() < BATCH_BYTES
            && let Some(reply) = &mut self.reply
        {
            match reply.next().await? {
                Some(row) => {
                    self.shape.pack(&row, &mut bytes, &mut scratch)?;
                    count += 1;
                }
                None => self.reply = None,
            }
        }
        Ok((count > 0).then(|| Rows::new(bytes, count)))
    }
}

pub fn key_cells<'a>(row: Row<'a>, key: &[usize]) -> Vec<Cell<'a>> {
    key.iter().map(|column| row.cell(*column)).collect()
}

/// How many keys [`by_keys`] takes.
pub fn keys_at_a_time(shape: &Shape) -> usize {
    KEYS_AT_A_TIME.min(Statement::PARAMS_MAX / shape.key().len().max(1))
}

/// The rows that have exactly the keys of these rows, which `layout` describes.
pub async fn by_keys(
    connection: &mut Connection,
    shape: &Shape,
    hint: &str,
    layout: &Layout,
    keys: &[Row<'_>],
) -> Result<Rows> {
    let (mut statement, mut scratch, mut alternatives) = (Statement::default(), Vec::new(), Vec::new());
    for row in keys {
        let mut equalities = Vec::new();
        for (column, cell) in shape.key().iter().zip(key_cells(*row, shape.key())) {
            let Cell::Bytes(cell) = cell else { return Err(Error::internal("a key lacks a value")) };
            let (value, stored) = (layout.value(*column, cell, &mut scratch)?, &shape.columns[*column]);
            let param = statement.bind(stored.sql_type.param(Some(value)));
            equalities.push(format!("{} = {}", quote(&stored.name), stored.sql_type.cast(&param)));
        }
        alternatives.push(format!("({})", equalities.join(" AND ")));
    }
    // The server also finds keys that only its collation takes for these.
    let wanted: HashSet<_> = keys.iter().map(|row| key_cells(*row, shape.key())).collect();
    let rest = format!("{hint} WHERE {}", join(alternatives, " OR "));
    let (mut scan, mut bytes, mut count) =
        (Scan::start(connection, shape, statement, &rest).await?, Vec::new(), 0);
    while let Some(rows) = scan.next().await? {
        for row in rows.iter().filter(|row| wanted.contains(&key_cells(*row, shape.key()))) {
            bytes.extend_from_slice(row.as_bytes());
            count += 1;
        }
    }
    Ok(Rows::new(bytes, count))
}
