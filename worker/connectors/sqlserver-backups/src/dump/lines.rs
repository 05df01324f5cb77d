//! A line is written when its record is read, waits in the sorter as a row of one cell, and gets its
//! commit when it is printed.

use std::{
    io::{self, Write},
    sync::{Arc, mpsc},
};

use jiff::tz::TimeZone;
use serde_json::json;
use tailrace_model::{
    Cell, Change, Changes, Error, Layout, Operation, Position, Problem, Result, Row, RowBuilder, Table,
    TableId, TableName, TransactionId, Value, queue::Receiver,
};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::Shape,
    changes::{At, Outbox, Sink, bare},
};

/// Begins a line that reports a change which could not be read.
const UNREADABLE: &[u8] = br#"{"error":"#;

pub struct Lines {
    pub outbox: Outbox,
    carrier: Arc<Layout>,
    commits: mpsc::Sender<(Lsn, Option<i64>)>,
    row: Vec<u8>,
}

pub struct Printer {
    /// A large transaction's lines come ahead of its commit.
    commits: mpsc::Receiver<(Lsn, Option<i64>)>,
}

impl Lines {
    pub fn new() -> (Self, Printer) {
        let (id, name) = (TableId(String::new()), TableName { schema: None, name: String::new() });
        let table = Table {
            id,
            name,
            columns: Vec::new(),
            key: Vec::new(),
            key_is_deferrable: false,
            evidence: json!(null),
        };
        let (outbox, (commits, received)) =
            (Outbox::new(Lsn::default(), Default::default(), TimeZone::UTC), mpsc::channel());
        (
            Self { outbox, carrier: Layout::neutral(table), commits, row: Vec::new() },
            Printer { commits: received },
        )
    }

    fn line(&mut self, at: At, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        self.row.clear();
        // Writing to memory cannot fail.
        drop(
            RowBuilder::new(&mut self.row, 1)
                .cell_with(|out| write(out).and_then(|()| write!(out, r#","lsn":"{}""#, at.lsn))),
        );
        self.outbox.change(
            at,
            Change { after: Some(Row::new(&self.row)), ..bare(&self.carrier, Operation::Insert) },
        );
    }

    fn unreadable(&mut self, at: At, table: Option<&TableName>, problem: &Problem) {
        self.line(at, |out| {
            out.write_all(UNREADABLE)?;
            write!(
                out,
                r#"{},"table":{},"operation":"UNREADABLE","before":null,"after":null"#,
                json!(problem),
                json!(table.map(ToString::to_string))
            )
        });
    }
}

fn begin(out: &mut Vec<u8>, layout: &Layout, operation: &str) -> io::Result<()> {
    out.write_all(br#"{"table":"#)?;
    serde_json::to_writer(&mut *out, &layout.table.name.to_string())?;
    write!(out, r#","operation":"{operation}""#)
}

/// A value that is not in the log is left out.
fn image(out: &mut Vec<u8>, field: &str, layout: &Layout, row: Option<Row<'_>>) -> io::Result<()> {
    write!(out, r#","{field}":"#)?;
    let Some(row) = row else { return out.write_all(b"null") };
    out.push(b'{');
    for (column, cell) in
        layout.table.columns.iter().zip(row.cells()).filter(|(_, cell)| *cell != Cell::Unchanged)
    {
        out.extend((out.last() != Some(&b'{')).then_some(b','));
        serde_json::to_writer(&mut *out, &column.name)?;
        out.push(b':');
        let Cell::Bytes(bytes) = cell else {
            out.write_all(b"null")?;
            continue;
        };
        match Value::unpack(column.data_type, bytes).map_err(io::Error::other)? {
            Value::String(text) | Value::Decimal(text) => serde_json::to_writer(&mut *out, text)?,
            Value::Int(number) => serde_json::to_writer(&mut *out, &number)?,
            Value::Float32(number) => serde_json::to_writer(&mut *out, &number)?,
            Value::Float64(number) => serde_json::to_writer(&mut *out, &number)?,
            value @ (Value::Bool(_) | Value::UInt(_)) => write!(out, "{value}")?,
            value => write!(out, "\"{value}\"")?,
        }
    }
    out.write_all(b"}")
}

impl Sink for Lines {
    fn wants(&mut self, _: &Arc<Shape>, _: Lsn, is_row: bool) -> bool {
        is_row
    }

    fn change(&mut self, at: At, Change { layout, operation, before, after, .. }: Change<'_>) {
        let operation = match (operation, &layout.fault) {
            (_, Some(problem)) => return self.unreadable(at, Some(&layout.table.name), problem),
            (Operation::Insert, _) => "INSERT",
            (Operation::Update, _) => "UPDATE",
            (Operation::Delete, _) => "DELETE",
            (Operation::Truncate, _) => "TRUNCATE",
            (Operation::Define, _) => return,
        };
        self.line(at, |out| {
            begin(out, layout, operation)?;
            image(out, "before", layout, before)?;
            image(out, "after", layout, after)
        });
    }

    fn partial_update(&mut self, at: At, layout: &Arc<Layout>, known: Row<'_>) {
        self.line(at, |out| {
            begin(out, layout, "UPDATE")?;
            out.write_all(br#","partial":true,"before":null,"after":null"#)?;
            image(out, "key", layout, Some(known))
        });
    }

    fn unknown_partition(&mut self, at: At, partition: u64) -> Result<()> {
        let message = format!("no catalog has the partition {partition}");
        self.unreadable(
            at,
            None,
            &Problem::new(
                "unknown-table",
                message,
                "give a full backup or the .mdf of that time with the log",
            ),
        );
        Ok(())
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        self.outbox.undo(id, kept);
    }

    fn commit(&mut self, at: At, local_ticks: Option<i64>) {
        if self.outbox.has_changes(at.id) {
            // Without a printer, sending the lines fails too.
            _ = self.commits.send((at.lsn, local_ticks));
        }
        self.outbox.commit(at, None);
    }

    fn abort(&mut self, id: TransactionId) {
        self.outbox.abort(id);
    }
}

impl Printer {
    /// The inner error is the reader's, or says that some changes were unreadable.
    pub fn print(
        self,
        mut sorted: Receiver<Result<Changes>>,
        out: &mut impl Write,
    ) -> io::Result<Result<()>> {
        let (mut current, mut ending, mut unreadable) = (Position::default(), Vec::new(), 0);
        while let Some(changes) = sorted.blocking_recv() {
            let changes = match changes {
                Ok(changes) => changes,
                Err(error) => return out.flush().map(|()| Err(error)),
            };
            for transaction in
                changes.transactions().iter().filter(|transaction| !transaction.changes.is_empty())
            {
                while current < transaction.order
                    && let Ok((lsn, ticks)) = self.commits.recv()
                {
                    current = lsn.end().into();
                    ending.clear();
                    let time = json!(ticks.map(|ticks| Value::Timestamp(ticks).to_string()));
                    writeln!(ending, r#","commitLsn":"{lsn}","commitTime":{time}}}"#)?;
                }
                for change in changes.range(transaction.changes.clone()) {
                    let Some(Cell::Bytes(line)) = change.after.map(|row| row.cell(0)) else { continue };
                    unreadable += usize::from(line.starts_with(UNREADABLE));
                    out.write_all(line).and_then(|()| out.write_all(&ending))?;
                }
            }
        }
        out.flush()?;
        let message = format!("{unreadable} changes could not be read");
        Ok(if unreadable == 0 {
            Ok(())
        } else {
            Err(Error::setup("unreadable-changes", message, "see the lines whose operation is UNREADABLE"))
        })
    }
}
