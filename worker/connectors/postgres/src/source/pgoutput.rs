//! Parses the replication stream, in version 1 of pgoutput's protocol, and packs its rows.

use bytes::Buf;
use tailrace_model::{Cell, Operation, Result, RowBuilder};

use super::lsn::Lsn;
use crate::wire::malformed;

pub enum Message<'a> {
    Keepalive {
        end: Lsn,
        wants_reply: bool,
    },
    /// `delay_micros` is how long after its commit the server sent it.
    Begin {
        transaction: Transaction,
        delay_micros: i64,
    },
    Commit {
        end: Lsn,
    },
    Relation {
        oid: u32,
        relation: Relation,
    },
    Row(RowChange<'a>),
    Truncate(Vec<u32>),
    /// A type's name or a transaction's origin.
    Aside,
}

#[derive(Clone, Copy, Default)]
pub struct Transaction {
    pub xid: u32,
    /// The start of its commit record.
    pub commit: Lsn,
    /// Microseconds since 2000.
    pub time: i64,
}

pub struct Relation {
    pub has_full_identity: bool,
    pub columns: Vec<Listed>,
}

pub struct Listed {
    pub name: String,
    pub oid: u32,
    pub is_key: bool,
}

pub struct RowChange<'a> {
    pub oid: u32,
    pub operation: Operation,
    tuples: &'a [u8],
}

/// `data` is the body of a CopyData message.
#[inline]
pub fn parse(data: &[u8]) -> Result<Message<'_>> {
    read_message(data).ok_or_else(|| malformed("replication message"))
}

#[inline]
fn read_message(mut data: &[u8]) -> Option<Message<'_>> {
    let (kind, first) = (data.try_get_u8().ok()?, Lsn(data.try_get_u64().ok()?));
    if kind == b'k' {
        return Some(Message::Keepalive { end: first, wants_reply: *data.get(8)? != 0 });
    }
    let (_end, sent_at) = (data.try_get_u64().ok()?, data.try_get_i64().ok()?);
    let row = |operation, mut tuples| {
        let oid = Buf::try_get_u32(&mut tuples).ok()?;
        Some(Message::Row(RowChange { oid, operation, tuples }))
    };
    match (kind, data.try_get_u8().ok()?) {
        (b'w', b'I') => row(Operation::Insert, data),
        (b'w', b'U') => row(Operation::Update, data),
        (b'w', b'D') => row(Operation::Delete, data),
        (b'w', b'B') => {
            let (commit, time) = (Lsn(data.try_get_u64().ok()?), data.try_get_i64().ok()?);
            let transaction = Transaction { xid: data.try_get_u32().ok()?, commit, time };
            Some(Message::Begin { transaction, delay_micros: sent_at.saturating_sub(time) })
        }
        (b'w', b'C') => Some(Message::Commit { end: Lsn(data.get(9..)?.try_get_u64().ok()?) }),
        (b'w', b'R') => read_relation(data),
        (b'w', b'T') => {
            let (oids, _) = data.get(5..)?.as_chunks();
            Some(Message::Truncate(oids.iter().copied().map(u32::from_be_bytes).collect()))
        }
        (b'w', b'Y' | b'O') => Some(Message::Aside),
        _ => None,
    }
}

fn read_relation(mut data: &[u8]) -> Option<Message<'static>> {
    let (oid, _schema, _name) = (data.try_get_u32().ok()?, read_text(&mut data)?, read_text(&mut data)?);
    let (has_full_identity, count) = (data.try_get_u8().ok()? == b'f', data.try_get_u16().ok()?);
    let column = |_| {
        let (is_key, name) = (data.try_get_u8().ok()? & 1 == 1, read_text(&mut data)?);
        let (oid, _modifier) = (data.try_get_u32().ok()?, data.try_get_i32().ok()?);
        Some(Listed { name, oid, is_key })
    };
    let columns = (0..count).map(column).collect::<Option<_>>()?;
    Some(Message::Relation { oid, relation: Relation { has_full_identity, columns } })
}

fn read_text(data: &mut &[u8]) -> Option<String> {
    let text = std::ffi::CStr::from_bytes_until_nul(data).ok()?.to_str().ok()?;
    data.advance(text.len() + 1);
    Some(text.to_owned())
}

/// How a relation's tuples become rows of a layout.
pub struct Packer {
    /// For each of the layout's columns, its place in a tuple. Without one, its cells are NULL.
    places: Vec<Option<usize>>,
    listed: usize,
    /// A tuple has exactly the layout's columns, in order.
    is_direct: bool,
    key: Vec<usize>,
    /// The tag that every value must have.
    format: u8,
}

/// A tuple's cell, with the tag of its format.
type Tagged<'a> = (Cell<'a>, u8);

impl Packer {
    pub fn new(
        places: Vec<Option<usize>>,
        listed: usize,
        table: &tailrace_model::Table,
        is_binary: bool,
    ) -> Self {
        Self {
            is_direct: places.iter().copied().eq((0..listed).map(Some)),
            places,
            listed,
            key: table.key.clone(),
            format: if is_binary { b'b' } else { b't' },
        }
    }

    /// Appends the change's images as [`tailrace_model::Changes::push_with`] asks.
    #[inline]
    pub fn pack(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Result<usize> {
        let packed = match change.tuples {
            [b'N', tuple @ ..] if self.is_direct => self.pack_direct(tuple, out),
            tuples => self.pack_images(tuples, out),
        };
        packed.ok_or_else(|| malformed("row, or a value in an unexpected format"))
    }

    #[inline]
    fn pack_direct(&self, mut tuple: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let start = out.len();
        self.read_count(&mut tuple)?;
        let mut row = RowBuilder::new(out, self.listed);
        for _ in 0..self.listed {
            row.cell(self.checked(read_cell(&mut tuple)?)?);
        }
        Some(start)
    }

    fn pack_images(&self, mut tuples: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (mut before, mut after) = (None, None);
        while let Ok(kind) = tuples.try_get_u8() {
            let mut cells = self.read_image(&mut tuples)?;
            if kind == b'K' {
                // The server pads a key with NULLs, which say nothing of the row.
                cells.iter_mut().filter(|cell| **cell == Cell::Null).for_each(|cell| *cell = Cell::Unchanged);
            }
            *(if kind == b'N' { &mut after } else { &mut before }) = Some(cells);
        }
        if let (Some(old), Some(new)) = (&before, &mut after) {
            // A key that is stored out of line comes only in the old image.
            for column in &self.key {
                if new[*column] == Cell::Unchanged {
                    new[*column] = old[*column];
                }
            }
        }
        let mut append = |image: Option<Vec<Cell<'_>>>| {
            if let Some(cells) = image {
                let mut row = RowBuilder::new(out, cells.len());
                cells.into_iter().for_each(|cell| row.cell(cell));
            }
            out.len()
        };
        let after_start = append(before);
        append(after);
        Some(after_start)
    }

    fn read_image<'a>(&self, tuple: &mut &'a [u8]) -> Option<Vec<Cell<'a>>> {
        self.read_count(tuple)?;
        let cells = (0..self.listed).map(|_| read_cell(tuple)).collect::<Option<Vec<_>>>()?;
        self.places
            .iter()
            .map(|place| place.map_or(Some(Cell::Null), |place| self.checked(cells[place])))
            .collect()
    }

    #[inline]
    fn read_count(&self, tuple: &mut &[u8]) -> Option<()> {
        (usize::from(tuple.try_get_u16().ok()?) == self.listed).then_some(())
    }

    /// The server falls back to text for a type that has no binary form.
    #[inline]
    fn checked<'a>(&self, (cell, tag): Tagged<'a>) -> Option<Cell<'a>> {
        (tag == self.format || !matches!(cell, Cell::Bytes(_))).then_some(cell)
    }
}

#[inline]
fn read_cell<'a>(tuple: &mut &'a [u8]) -> Option<Tagged<'a>> {
    let tag = tuple.try_get_u8().ok()?;
    let cell = match tag {
        b'n' => Cell::Null,
        b'u' => Cell::Unchanged,
        _ => {
            let length = tuple.try_get_u32().ok()?;
            Cell::Bytes(tuple.split_off(..length as usize)?)
        }
    };
    Some((cell, tag))
}
