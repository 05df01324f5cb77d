//! Queues one table's rows in the fastest form that the table allows.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tailrace_model::{Cell, Error, Result, Row, RowBuilder, Rows};

use super::{
    plan::TablePlan,
    statement::{Form, Image, Statement, Verb},
};
use crate::{
    sql::{self, Array},
    wire::{Connection, Format, Plan},
};

/// Below this, a statement for each row is quicker than setting up a COPY or arrays.
const SET_ROWS_MIN: usize = 4;
/// Arrays leave at about this size, so that the server works on them while the next are packed.
const ARRAY_BYTES: usize = 512 << 10;
/// A table with many large columns could otherwise have one for each subset of them.
const STATEMENTS_MAX: usize = 64;

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

pub struct RowWriter {
    pub plan: TablePlan,
    statements: HashMap<Form, Statement>,
}

fn unchanged(row: Row<'_>) -> Vec<usize> {
    row.cells().enumerate().filter(|(_, cell)| *cell == Cell::Unchanged).map(|(index, _)| index).collect()
}

fn queue_bytes(connection: &mut Connection, bytes: &[u8]) -> Result<()> {
    connection.queue_copy_data(|out| {
        out.extend_from_slice(bytes);
        Ok(())
    })
}

impl RowWriter {
    pub fn new(plan: TablePlan) -> Self {
        Self { plan, statements: HashMap::default() }
    }

    fn statement(&mut self, form: Form) -> (&TablePlan, &Statement) {
        if self.statements.len() >= STATEMENTS_MAX && !self.statements.contains_key(&form) {
            self.statements.clear();
        }
        (&self.plan, self.statements.entry(form).or_insert_with_key(|form| Statement::new(&self.plan, form)))
    }

    /// Queues one change.
    pub fn one(
        &mut self,
        connection: &mut Connection,
        verb: Verb,
        is_counted: bool,
        before: Option<Row<'_>>,
        after: Option<Row<'_>>,
    ) -> Result<()> {
        let unchanged = after.map(unchanged).unwrap_or_default();
        let (plan, statement) = self.statement(Form { verb, is_set: false, is_counted, unchanged });
        let [before, after] = [before, after].map(|row| Vec::from_iter(row.into_iter().flat_map(Row::cells)));
        connection.queue_with(&statement.sql, Plan::Keep, [Format::Binary; 2], |out| {
            let mut parameters = RowBuilder::new(out, statement.parameters.len());
            statement.parameters.iter().try_for_each(|(image, place)| {
                let (column, cells) =
                    (&plan.columns[*place], if *image == Image::Before { &before } else { &after });
                plan.pack(
                    column,
                    cells.get(column.index).copied().unwrap_or(Cell::Unchanged),
                    &mut parameters,
                )
            })
        })
    }

    /// Queues changes that each have one image, and whose order does not matter.
    pub async fn many(&mut self, connection: &mut Connection, verb: Verb, rows: &Rows) -> Result<()> {
        let is_few = rows.count < SET_ROWS_MIN;
        if verb == Verb::Insert
            && !rows.is_empty()
            && (!is_few || self.plan.written().next().is_none())
            && self.begin_copy(connection)?
        {
            let copied = self.copy(connection, rows).await;
            return copied.and(self.end_copy(connection));
        }
        let is_old = matches!(verb, Verb::Delete | Verb::Erase);
        if is_few || !self.plan.takes_arrays {
            for row in rows.iter() {
                self.one(connection, verb, true, is_old.then_some(row), (!is_old).then_some(row))?;
                connection.flush_if_full().await?;
            }
            return Ok(());
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for row in rows.iter() {
            groups.entry(if is_old { Vec::new() } else { unchanged(row) }).or_default().push(row);
        }
        for (unchanged, rows) in groups {
            self.set(connection, Form { verb, is_set: true, is_counted: true, unchanged }, &rows).await?;
        }
        Ok(())
    }

    async fn set(&mut self, connection: &mut Connection, form: Form, rows: &[Row<'_>]) -> Result<()> {
        let (plan, statement) = self.statement(form);
        // Without an index each statement scans the table, so there is only one, which may hash.
        let bytes_max = if plan.is_indexed { ARRAY_BYTES } else { usize::MAX };
        let mut rest = rows;
        while !rest.is_empty() {
            let mut bytes = 0;
            let count = rest.iter().take_while(|row| {
                bytes += row.as_bytes().len();
                bytes - row.as_bytes().len() < bytes_max
            });
            let (chunk, later) = rest.split_at(count.count());
            if !plan.is_indexed {
                connection.queue_once("SET LOCAL enable_nestloop = off");
                connection.queue_once("SET LOCAL enable_hashjoin = on");
            }
            queue_arrays(connection, plan, statement, chunk)?;
            if !plan.is_indexed {
                connection.queue_once("SET LOCAL enable_nestloop = on");
                connection.queue_once("SET LOCAL enable_hashjoin = off");
            }
            connection.flush_if_full().await?;
            rest = later;
        }
        Ok(())
    }

    /// False if the table cannot take these rows by COPY.
    pub fn begin_copy(&self, connection: &mut Connection) -> Result<bool> {
        let Some(format) = self.plan.copy_format else { return Ok(false) };
        let names = sql::list(self.plan.written().map(|column| &column.name));
        let names = if names.is_empty() { names } else { format!("({names})") };
        let options = if format == Format::Binary { "(FORMAT binary)" } else { "" };
        connection.queue_once(&format!("COPY {} {names} FROM STDIN {options}", self.plan.name));
        if format == Format::Binary {
            queue_bytes(connection, BINARY_HEADER)?;
        }
        Ok(true)
    }

    pub async fn copy(&self, connection: &mut Connection, rows: &Rows) -> Result<()> {
        if self.plan.is_verbatim {
            for chunk in rows.bytes.chunks(ARRAY_BYTES) {
                queue_bytes(connection, chunk)?;
                connection.flush_if_full().await?;
            }
            return Ok(());
        }
        let (mut rows, mut cells) = (rows.iter().peekable(), Vec::new());
        while rows.peek().is_some() {
            connection.queue_copy_data(|out| {
                while let Some(row) = rows.next_if(|_| out.len() < ARRAY_BYTES) {
                    cells.clear();
                    cells.extend(row.cells());
                    self.pack_copied(&cells, out)?;
                }
                Ok(())
            })?;
            connection.flush_if_full().await?;
        }
        Ok(())
    }

    #[inline]
    fn pack_copied(&self, cells: &[Cell<'_>], out: &mut Vec<u8>) -> Result<()> {
        if self.plan.copy_format == Some(Format::Binary) {
            let mut row = RowBuilder::new(out, self.plan.written().count());
            return self
                .plan
                .written()
                .try_for_each(|column| self.plan.pack(column, cells[column.index], &mut row));
        }
        for column in self.plan.written() {
            match cells[column.index] {
                Cell::Bytes(text) => escape(text, out),
                Cell::Null => out.extend_from_slice(b"\\N"),
                Cell::Unchanged => return Err(Error::internal("an insert lacks a value")),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
        Ok(())
    }

    pub fn end_copy(&self, connection: &mut Connection) -> Result<()> {
        if self.plan.copy_format == Some(Format::Binary) {
            queue_bytes(connection, BINARY_TRAILER)?;
        }
        connection.queue_copy_done();
        Ok(())
    }
}

fn queue_arrays(
    connection: &mut Connection,
    plan: &TablePlan,
    statement: &Statement,
    rows: &[Row<'_>],
) -> Result<()> {
    let columns = statement.parameters.iter().map(|(_, place)| &plan.columns[*place]);
    let mut arrays: Vec<_> = columns.map(|column| (column, Array::new(column.sent_oid))).collect();
    let mut cells = Vec::new();
    for row in rows {
        cells.clear();
        cells.extend(row.cells());
        for (column, array) in &mut arrays {
            plan.pack(column, cells[column.index], &mut array.element())?;
        }
    }
    connection.queue_with(&statement.sql, Plan::Keep, [Format::Binary; 2], |out| {
        let mut parameters = RowBuilder::new(out, arrays.len() + usize::from(statement.takes_count));
        arrays.iter().for_each(|(_, array)| array.pack(&mut parameters));
        if statement.takes_count {
            parameters.cell(Cell::Bytes(&(rows.len() as i64).to_be_bytes()));
        }
        Ok(())
    })
}

/// For COPY's text format.
fn escape(text: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => out.push(*byte),
        }
    }
}
