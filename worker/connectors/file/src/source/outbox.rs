//! Gathers changes into transactions, and those into events.

use tailrace_model::{
    Change, Changes, Commit, Event, Note, Position, Result,
    queue::{Sender, Weight},
};

const EVENT_BYTES: usize = 256 << 10;
/// Files have no transactions, so these are ours. Each costs a note in the ledger.
const TRANSACTION_CHANGES: usize = 1000;

pub struct Outbox {
    events: Sender<Event>,
    event: Changes,
    /// The changes of the open transaction, whose position is not known yet.
    open: Changes,
    open_time: Option<i64>,
    /// How many changes this session has gathered.
    count: usize,
    /// To be stored with the next transaction.
    pub notes: Vec<Note>,
    /// The position of the last transaction.
    pub reported: Position,
}

impl Outbox {
    pub fn new(events: Sender<Event>, reported: Position) -> Self {
        let (event, open) = Default::default();
        Self { events, event, open, open_time: None, count: 0, notes: Vec::new(), reported }
    }

    pub fn push(&mut self, change: Change<'_>) {
        self.open.push(change);
        self.open_time = change.stamp.time_micros();
        self.count += 1;
    }

    /// A session's first changes go singly. When the target refuses a transaction, the next session
    /// therefore applies all before the very record that is at fault.
    pub fn is_transaction_full(&self) -> bool {
        let changes_max = if self.count <= TRANSACTION_CHANGES { 1 } else { TRANSACTION_CHANGES };
        self.open.len() >= changes_max || self.open.weight() >= EVENT_BYTES
    }

    /// `time_micros` is for changes that have none of their own.
    pub fn commit(&mut self, position: Position, time_micros: Option<i64>) -> Result<()> {
        self.event.begin(position);
        self.open.iter().for_each(|change| self.event.push(change));
        self.open.truncate(0);
        if let Some(transaction) = self.event.open_transaction() {
            transaction.notes.append(&mut self.notes);
        }
        self.event.commit(Commit::new(position, self.open_time.take().or(time_micros)));
        self.reported = position;
        if self.event.weight() >= EVENT_BYTES { self.send(true) } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.event.is_empty() { Ok(()) } else { self.send(false) }
    }

    fn send(&mut self, backlog: bool) -> Result<()> {
        let mut changes = std::mem::take(&mut self.event);
        changes.backlog = backlog;
        self.events.blocking_send(Event::Committed(changes))
    }
}
