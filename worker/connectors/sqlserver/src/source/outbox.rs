//! Gathers committed changes into events of a useful size.

use tailrace_model::{
    Changes, Commit, Event, Position, Result,
    queue::{Sender, Weight},
};

const EVENT_BYTES: usize = 256 << 10;

pub struct Outbox {
    pub changes: Changes,
    pub events: Sender<Event>,
    /// The start of the oldest transaction that is still open.
    pub restart: Position,
}

impl Outbox {
    pub fn new(events: Sender<Event>) -> Self {
        Self { changes: Changes::default(), events, restart: Position(u128::MAX) }
    }

    /// In the middle of the transaction `order`.
    pub async fn send_if_full(&mut self, order: Position) -> Result<()> {
        if self.changes.weight() >= EVENT_BYTES {
            let time_micros = self.changes.open_transaction().and_then(|open| open.announced_micros);
            self.send(true).await?;
            self.changes.announce(order, time_micros);
        }
        Ok(())
    }

    pub async fn commit(&mut self, position: Position, time_micros: Option<i64>) -> Result<()> {
        self.changes.commit(Commit::new(position, time_micros));
        if self.changes.weight() >= EVENT_BYTES { self.send(true).await } else { Ok(()) }
    }

    /// `backlog` says that more follows at once.
    pub async fn send(&mut self, backlog: bool) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let room = if backlog { EVENT_BYTES } else { 0 };
        let mut changes = std::mem::replace(&mut self.changes, Changes::with_capacity(room));
        changes.backlog = backlog;
        changes.hold_restart(self.restart);
        self.events.send(Event::Committed(changes)).await
    }
}
