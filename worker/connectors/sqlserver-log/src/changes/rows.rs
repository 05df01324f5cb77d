//! What one record does to a table's rows.

use tailrace_model::{Change, Operation, Row, Stamp};

use super::{At, Sink, fragments::Fragments};
use crate::{
    Unreadable,
    catalog::{OffRow, Place, Shape},
    data::{RowKind, StoredRow},
    log::{Patch, Record, RowChange, context},
};

pub(super) struct RowRecord<'a> {
    pub at: At,
    pub record: Record<'a>,
    pub shape: &'a Shape,
    pub partition: usize,
    /// The row before and after an update, if its page is known.
    pub images: Option<(&'a [u8], &'a [u8])>,
    /// The transaction has changed the catalog.
    pub is_ddl: bool,
}

impl RowRecord<'_> {
    /// The replicated record has the whole update, and the others only move the row within its heap.
    #[inline]
    pub fn is_move(&self) -> bool {
        self.shape.is_replicated
            && !self.record.is_replicated()
            && !self.is_ddl
            && self.record.context() == context::HEAP
    }

    #[inline]
    pub fn decode(
        &self,
        fragments: &mut Fragments,
        buffer: &mut Vec<u8>,
        sink: &mut impl Sink,
    ) -> Result<(), Unreadable> {
        let malformed = || Unreadable::malformed("a log record");
        let kind = |row| RowKind::of(row).ok_or_else(malformed);
        let is_move = self.is_move();
        let (before, after) = match self.record.row_change().ok_or_else(malformed)? {
            RowChange::Insert(mut elements) => {
                let row = elements
                    .next()
                    .filter(|_| elements.next().is_none_or(<[u8]>::is_empty))
                    .ok_or_else(malformed)?;
                match kind(row)? {
                    RowKind::Forwarded if is_move => return Ok(()),
                    RowKind::Forwarded if !self.record.is_replicated() => {
                        return self.partial(&[], buffer, sink);
                    }
                    RowKind::Primary | RowKind::Forwarded => (None, Some(row)),
                    _ => return Err(malformed()),
                }
            }
            RowChange::Delete(row) => match kind(row)? {
                RowKind::Forwarded if is_move => return Ok(()),
                RowKind::Primary | RowKind::Forwarded => (Some(row), None),
                RowKind::Stub | RowKind::Ghost if self.record.is_replicated() => {
                    return Err(Unreadable::unlogged("a replicated delete does not hold its row"));
                }
                RowKind::Stub | RowKind::Ghost => return Ok(()),
                _ => return Err(malformed()),
            },
            RowChange::Modify { .. } if is_move => return Ok(()),
            RowChange::Modify { key, patches } => match self.whole_rows(&patches).or(self.images) {
                Some((old, new)) => match (kind(old)?, kind(new)?) {
                    (RowKind::Stub, _) | (_, RowKind::Stub) => return self.partial(key, buffer, sink),
                    (was, is) => (was.is_live().then_some(old), is.is_live().then_some(new)),
                },
                None => return self.partial(key, buffer, sink),
            },
        };
        self.send(before, after, fragments, buffer, sink)
    }

    /// An ordinary table logs only the bytes that differ, which is hardly ever all of them.
    fn whole_rows<'p>(&self, patches: &[Patch<'p>]) -> Option<(&'p [u8], &'p [u8])> {
        let [Patch { offset: 0, old, new, .. }] = *patches else { return None };
        (StoredRow::parse(old).is_some() && StoredRow::parse(new).is_some()).then_some((old, new))
    }

    fn partial(&self, key: &[u8], buffer: &mut Vec<u8>, sink: &mut impl Sink) -> Result<(), Unreadable> {
        buffer.clear();
        self.shape.pack_key(self.partition, key, buffer);
        sink.partial_update(self.at, &self.shape.layout, Row::new(buffer));
        Ok(())
    }

    #[inline]
    fn send(
        &self,
        before: Option<&[u8]>,
        after: Option<&[u8]>,
        fragments: &mut Fragments,
        buffer: &mut Vec<u8>,
        sink: &mut impl Sink,
    ) -> Result<(), Unreadable> {
        let parse = |row| StoredRow::parse(row).ok_or_else(|| Unreadable::malformed("a row"));
        let (before, after) = (before.map(parse).transpose()?, after.map(parse).transpose()?);
        let operation = match (before, after) {
            (None, None) => return Ok(()),
            (None, _) => Operation::Insert,
            (_, None) => Operation::Delete,
            _ => Operation::Update,
        };
        buffer.clear();
        if let Some(before) = before {
            // Without a key, only its whole image finds a row.
            let has_key = !self.shape.table().key.is_empty();
            self.shape.pack(self.partition, before, buffer, |_, _| {
                has_key.then_some(OffRow::Unchanged).ok_or_else(Unreadable::off_row)
            })?;
        }
        let middle = buffer.len();
        if let Some(after) = after {
            self.shape.pack(self.partition, after, buffer, |column, pointer| {
                let place = self.shape.partitions[self.partition].fields[column].place;
                match (fragments.value(pointer), before, place) {
                    (Some(value), ..) => Ok(OffRow::Value(value)),
                    (_, Some(before), Place::Variable(index))
                        if before.variable(index) == Some((pointer, true)) =>
                    {
                        Ok(OffRow::Unchanged)
                    }
                    _ if sink.looks_up(self.shape) => Ok(OffRow::Unchanged),
                    _ => Err(Unreadable::off_row()),
                }
            })?;
        }
        let (before, after) =
            (before.map(|_| Row::new(&buffer[..middle])), after.map(|_| Row::new(&buffer[middle..])));
        sink.change(
            self.at,
            Change { layout: &self.shape.layout, operation, before, after, stamp: Stamp::default() },
        );
        Ok(())
    }
}
