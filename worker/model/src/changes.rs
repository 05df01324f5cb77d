//! A run of changes to any tables: one byte buffer, offsets into it, and transaction marks.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Layout, Position, Row, queue::Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Has an after image. Only on its way to a log may it have unchanged cells: values that the source lacks.
    Insert,
    /// Has an after image, and a before image unless the table has a key and it stayed the same.
    /// A source sends that image even then if it has it, for rules and history; a target never gets it.
    /// The key's cells in the after image are never unchanged.
    Update,
    /// Has a before image with at least the key, or the whole row if there is no key.
    Delete,
    Truncate,
    /// No row changed: this only carries a table's new layout.
    Define,
}

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub layout: &'a Arc<Layout>,
    pub operation: Operation,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    pub stamp: Stamp<'a>,
}

/// When a change was made and by whom, from a source that says so for each change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp<'a>(&'a [u8]);

impl<'a> Stamp<'a> {
    pub const USER_BYTES_MAX: usize = 4096;
    const NO_TIME: i64 = i64::MIN;

    /// `packed` is what [`Self::pack`] left in its buffer.
    pub fn new(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    /// `None` if the user's name is longer than [`Self::USER_BYTES_MAX`].
    pub fn pack(time_micros: Option<i64>, user: Option<&str>, buffer: &'a mut Vec<u8>) -> Option<Self> {
        buffer.clear();
        if time_micros.is_some() || user.is_some() {
            buffer.extend_from_slice(&time_micros.unwrap_or(Self::NO_TIME).to_be_bytes());
            buffer.extend_from_slice(user.unwrap_or_default().as_bytes());
        }
        user.is_none_or(|user| user.len() <= Self::USER_BYTES_MAX).then_some(Self(buffer))
    }

    /// Microseconds since 1970.
    pub fn time_micros(self) -> Option<i64> {
        self.0.first_chunk().map(|time| i64::from_be_bytes(*time)).filter(|time| *time != Self::NO_TIME)
    }

    pub fn user(self) -> Option<&'a str> {
        str::from_utf8(self.0.get(size_of::<i64>()..)?).ok().filter(|user| !user.is_empty())
    }
}

impl<'a> Change<'a> {
    /// The image that finds the row which an update or a delete changes.
    pub fn old_image(&self) -> Option<Row<'a>> {
        self.before.or(self.after)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The end of the commit record: reading from here gives the next transaction.
    pub position: Position,
    /// Microseconds since 1970, if the source knows. Progress through an idle log has none.
    pub time_micros: Option<i64>,
    /// Where to read from so as to miss nothing of the transactions still open. The sorter sets it.
    pub restart: Position,
}

impl Commit {
    pub fn new(position: Position, time_micros: Option<i64>) -> Self {
        Self { position, time_micros, restart: position }
    }
}

/// A key of a source's own state with its new value, or `None` to remove it.
pub type Note = (String, Option<String>);

/// A transaction, or as much of it as is in this run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    /// A position after the previous commit's and no later than this one's. A snapshot or a
    /// checkpoint at `p` holds the transaction exactly if `order <= p`.
    pub order: Position,
    pub changes: Range<usize>,
    /// The commit's time, from a source that knows it before `commit` is there.
    pub announced_micros: Option<i64>,
    /// Stored in the same target transaction as the changes.
    pub notes: Vec<Note>,
    /// `None` if the transaction goes on in the next run, which begins with the same `order`.
    pub commit: Option<Commit>,
}

impl Transaction {
    pub fn commit_micros(&self) -> Option<i64> {
        self.commit.and_then(|commit| commit.time_micros).or(self.announced_micros)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Entry {
    start: usize,
    after_start: usize,
    layout: u32,
    /// The stamp comes first, then the before image.
    stamp_bytes: u16,
    operation: Operation,
}

/// The serialised form, used for spill, leaves out the layouts: see [`Changes::layouts_mut`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    transactions: Vec<Transaction>,
    #[serde(skip)]
    layouts: Vec<Arc<Layout>>,
    /// The source has more to send at once, so a larger batch is worth a short wait.
    pub backlog: bool,
}

/// How far back [`Changes::push_with`] looks for a layout before it lists it again.
const RECENT_LAYOUTS: usize = 16;

impl Changes {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The count of changes.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Neither a change nor a transaction mark.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.transactions.is_empty()
    }

    pub fn transactions(&self) -> &[Transaction] {
        &self.transactions
    }

    pub fn layouts_mut(&mut self) -> &mut Vec<Arc<Layout>> {
        &mut self.layouts
    }

    #[inline]
    pub fn get(&self, index: usize) -> Change<'_> {
        let entry = self.entries[index];
        let end = self.entries.get(index + 1).map_or(self.bytes.len(), |next| next.start);
        let image = |range: Range<usize>| (!range.is_empty()).then(|| Row::new(&self.bytes[range]));
        let before_start = entry.start + usize::from(entry.stamp_bytes);
        Change {
            stamp: Stamp(&self.bytes[entry.start..before_start]),
            layout: &self.layouts[entry.layout as usize],
            operation: entry.operation,
            before: image(before_start..entry.after_start),
            after: image(entry.after_start..end),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        self.range(0..self.len())
    }

    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = Change<'_>> {
        range.map(|index| self.get(index))
    }

    /// Starts a transaction, or goes on with one that the last run left open. Changes pushed from
    /// now on belong to it. Does nothing while a transaction is open.
    #[inline]
    pub fn begin(&mut self, order: Position) {
        self.announce(order, None);
    }

    /// The same, with the time that the commit will have.
    #[inline]
    pub fn announce(&mut self, order: Position, announced_micros: Option<i64>) {
        if self.open_transaction().is_none() {
            let changes = self.len()..self.len();
            self.transactions.push(Transaction {
                order,
                changes,
                announced_micros,
                notes: Vec::new(),
                commit: None,
            });
        }
    }

    #[inline]
    pub fn open_transaction(&mut self) -> Option<&mut Transaction> {
        self.transactions.last_mut().filter(|last| last.commit.is_none())
    }

    /// Ends the open transaction. With none open, it records progress through an idle log.
    #[inline]
    pub fn commit(&mut self, commit: Commit) {
        self.begin(commit.position);
        if let Some(open) = self.open_transaction() {
            open.commit = Some(commit);
        }
    }

    #[inline]
    pub fn push(&mut self, change: Change<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(change.stamp.0);
        self.bytes.extend_from_slice(change.before.map_or(&[], Row::as_bytes));
        let after_start = self.bytes.len();
        self.bytes.extend_from_slice(change.after.map_or(&[], Row::as_bytes));
        self.push_entry(change.layout, change.operation, change.stamp, start, after_start);
    }

    /// Adds a change whose images are packed in place. `pack` appends the before image, if any,
    /// then the after image, if any, and returns the buffer's length between the two. If it fails,
    /// nothing is added.
    #[inline]
    pub fn push_with<E>(
        &mut self,
        layout: &Arc<Layout>,
        operation: Operation,
        pack: impl FnOnce(&mut Vec<u8>) -> Result<usize, E>,
    ) -> Result<(), E> {
        let start = self.bytes.len();
        let after_start = pack(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        self.push_entry(layout, operation, Stamp::default(), start, after_start);
        Ok(())
    }

    #[inline]
    fn push_entry(
        &mut self,
        layout: &Arc<Layout>,
        operation: Operation,
        stamp: Stamp<'_>,
        start: usize,
        after_start: usize,
    ) {
        let recent =
            self.layouts.iter().rev().take(RECENT_LAYOUTS).position(|known| Arc::ptr_eq(known, layout));
        if recent.is_none() {
            self.layouts.push(layout.clone());
        }
        let layout = (self.layouts.len() - 1 - recent.unwrap_or(0)) as u32;
        self.entries.push(Entry { start, after_start, layout, stamp_bytes: stamp.0.len() as u16, operation });
        if let Some(open) = self.open_transaction() {
            open.changes.end += 1;
        }
    }

    /// A copy with the same transaction marks, in which `write` pushes what stands for each change.
    pub fn rewrite<E>(
        &self,
        mut write: impl FnMut(Change<'_>, &mut Self) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut copy = Self::with_capacity(self.bytes.len());
        if self.transactions.is_empty() {
            self.iter().try_for_each(|change| write(change, &mut copy))?;
        }
        for transaction in &self.transactions {
            let changes = copy.len()..copy.len();
            copy.transactions.push(Transaction { changes, commit: None, ..transaction.clone() });
            self.range(transaction.changes.clone()).try_for_each(|change| write(change, &mut copy))?;
            transaction.commit.into_iter().for_each(|commit| copy.commit(commit));
        }
        Ok(copy)
    }

    /// Keeps every commit's restart position at or before `limit`.
    pub fn hold_restart(&mut self, limit: Position) {
        for commit in self.transactions.iter_mut().filter_map(|transaction| transaction.commit.as_mut()) {
            commit.restart = commit.restart.min(limit);
        }
    }

    /// Keeps the first `len` changes of a run that has no transaction marks.
    pub fn truncate(&mut self, len: usize) {
        if let Some(first_dropped) = self.entries.get(len) {
            self.bytes.truncate(first_dropped.start);
            self.entries.truncate(len);
        }
    }

    /// Moves the open transaction, if there is one, into a run of its own.
    pub fn split_off_open(&mut self) -> Self {
        let mut tail = Self::default();
        if let Some(open) = self.transactions.pop_if(|last| last.commit.is_none()) {
            self.range(open.changes.clone()).for_each(|change| tail.push(change));
            self.truncate(open.changes.start);
            tail.transactions.push(Transaction { changes: 0..tail.len(), ..open });
        }
        tail
    }
}

impl Weight for Changes {
    fn weight(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..]) + size_of_val(&self.transactions[..])
    }
}
