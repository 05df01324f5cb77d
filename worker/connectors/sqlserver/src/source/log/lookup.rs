//! Reads by key the values that the log lacks: those outside their row, and computed ones.
//!
//! # Why the target ends up right
//! A read gives today's row, which may be newer than the change, another row, or none. But then the
//! log holds a later change of that key, which brings its whole value or is looked up in its turn.
//! So a value is settled once the stream has passed the read, and nothing need be stored for that.

use std::sync::Arc;

use foldhash::HashMap;
use tailrace_model::{Cell, Change, Changes, Error, Kind, Layout, Operation, Result, Row, RowBuilder, Rows};
use tailrace_sqlserver_log::{Unreadable, changes::bare};

use crate::{
    source::{
        ranges::has_comparable_key,
        scan::{self, key_cells},
        shape::Shape,
    },
    tds::Connection,
};

/// Waits for a writer of the row, so that the read is never older than the change.
const HINT: &str = " WITH (READCOMMITTEDLOCK)";

/// The new image, if it lacks a value.
fn lacking<'a>(change: &Change<'a>, shapes: &HashMap<u64, Arc<Shape>>) -> Option<Row<'a>> {
    let may_lack = || shapes.get(&change.layout.serial).is_some_and(|shape| shape.has_large_values);
    change.after.filter(|row| may_lack() && row.cells().any(|cell| cell == Cell::Unchanged))
}

/// Returns whether any value was lacking. Unless `may_read`, that stops its table.
pub async fn complete(
    connection: &mut Connection,
    shapes: &HashMap<u64, Arc<Shape>>,
    may_read: bool,
    changes: &mut Changes,
) -> Result<bool> {
    let mut wanted = HashMap::<u64, Vec<Row<'_>>>::default();
    for change in changes.iter() {
        lacking(&change, shapes)
            .into_iter()
            .for_each(|row| wanted.entry(change.layout.serial).or_default().push(row));
    }
    if wanted.is_empty() {
        return Ok(false);
    }
    let mut batches = Vec::<(u64, Rows)>::new();
    for (serial, keys) in wanted.iter().filter(|(serial, _)| may_read && has_comparable_key(&shapes[serial]))
    {
        let shape = &shapes[serial];
        for keys in keys.chunks(scan::keys_at_a_time(shape)) {
            let rows = scan::by_keys(connection, shape, HINT, &shape.layout, keys).await;
            // The table has been altered meanwhile, and the next session will know how.
            let altered = |error: Error| {
                if error.kind == Kind::Table { Error { kind: Kind::Transient, ..error } } else { error }
            };
            batches.push((*serial, rows.map_err(altered)?));
        }
    }
    let found = batches.iter().flat_map(|(serial, rows)| {
        rows.iter().map(move |row| ((*serial, key_cells(row, shapes[serial].key())), row))
    });
    let (found, mut buffer): (HashMap<_, _>, _) = (found.collect(), Vec::new());
    let mut whole = changes.rewrite(|change, out| {
        let (table, serial) = (&change.layout.table, change.layout.serial);
        match lacking(&change, shapes).map(|row| (row, &shapes[&serial])) {
            None => out.push(change),
            Some((row, shape)) if may_read && has_comparable_key(shape) => {
                buffer.clear();
                fill(
                    shape,
                    change.operation,
                    row,
                    found.get(&(serial, key_cells(row, &table.key))),
                    &mut buffer,
                );
                out.push(Change { after: Some(Row::new(&buffer)), ..change });
            }
            Some(_) => {
                let cause = match may_read {
                    true => "a value is not in the log, and its key cannot find it",
                    false => "a value is not in the log, and reading it later would falsify storeChanges",
                };
                let problem =
                    Unreadable::new("off-row-value", cause, "use capture.changeTables").problem(&table.name);
                out.push(bare(&Layout::faulted(table.clone(), problem), Operation::Define));
            }
        }
        Ok::<_, Error>(())
    })?;
    whole.backlog = changes.backlog;
    drop((found, wanted));
    *changes = whole;
    Ok(true)
}

/// A row that has gone gets a stand-in until its delete arrives.
fn fill(shape: &Shape, operation: Operation, row: Row<'_>, found: Option<&Row<'_>>, out: &mut Vec<u8>) {
    let mut whole = RowBuilder::new(out, shape.columns.len());
    for (column, cell) in row.cells().enumerate() {
        whole.cell(match (cell, found) {
            (Cell::Unchanged, Some(found)) => found.cell(column),
            (Cell::Unchanged, None) if operation == Operation::Insert => {
                if shape.layout.table.columns[column].nullable { Cell::Null } else { Cell::Bytes(&[]) }
            }
            _ => cell,
        });
    }
}
