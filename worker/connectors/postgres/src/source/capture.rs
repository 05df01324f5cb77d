//! Reads the slot, and tells the server what it may discard.

use std::{sync::Arc, time::Duration};

use bytes::BufMut;
use futures::FutureExt;
use tailrace_model::{
    Capture, Changes, Commit, Error, Event, Position, Result, queue::Sender, queue::Weight,
};
use tokio::{
    sync::{oneshot, watch},
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    Session,
    lsn::Lsn,
    pgoutput::{self, Message, Transaction},
    relations::{Relations, define_all},
};
use crate::{
    sql,
    types::EPOCH_MICROS,
    wire::{APPLICATION, Connection, Dialer},
};

const EVENT_BYTES: usize = 256 << 10;
/// A transaction that is sent this long after its commit shows a backlog.
const BACKLOG_MICROS: i64 = 100_000;
/// A reader that takes each message as it comes costs the server a wake-up and a packet for each,
/// which is most of its work. Behind a backlog, we let them gather for this long.
const BACKLOG_PAUSE: Duration = Duration::from_millis(20);
/// After a larger burst, more may be waiting on the server's side, and a pause would slow it.
const TRICKLE_BYTES: usize = 32 << 10;
/// Well within any sensible `wal_sender_timeout`.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Acknowledgements are this far apart at least, however often the target commits.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_millis(100);

/// Runs on a thread of its own. In a shared runtime, another thread would go on waiting for the
/// socket during a pause, and be woken for every packet.
pub async fn run(dialer: Arc<Dialer>, session: Arc<Session>, capture: Capture) -> Result<()> {
    let (_while_awaited, cancelled) = oneshot::channel::<()>();
    let reading = async move {
        tokio::select! {
            outcome = async { Reader::start(&dialer, session, capture).await?.run().await } => outcome,
            _ = cancelled => Ok(()),
        }
    };
    let thread = tokio::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::internal)?
            .block_on(reading)
    });
    thread.await?
}

struct Reader {
    stream: Connection,
    relations: Relations,
    events: Sender<Event>,
    stored: watch::Receiver<Position>,
    changes: Changes,
    open: Option<Transaction>,
    /// The last position in `changes`, or sent before.
    reported: Lsn,
    /// How far the server has read its log.
    received: Lsn,
    acknowledged: Lsn,
    status_sent_at: Instant,
    is_behind: bool,
}

impl Reader {
    async fn start(dialer: &Dialer, session: Arc<Session>, capture: Capture) -> Result<Self> {
        let (mut stream, catalog) =
            tokio::try_join!(dialer.connect_for_replication(), dialer.connect(APPLICATION))?;
        let (from, relations) = (Lsn::from(capture.from), Relations::new(session.clone(), catalog));
        // This grammar has no backslash escapes.
        let publication = sql::identifier(&session.publication).replace('\'', "''");
        stream.queue_simple(&format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{publication}', \"binary\" '{}')",
            sql::identifier(&session.slot),
            relations.is_binary,
        ));
        stream.flush().await?;
        Ok(Self {
            stream,
            relations,
            events: capture.events,
            stored: capture.stored,
            changes: Changes::default(),
            open: None,
            reported: from,
            received: from,
            acknowledged: Lsn::default(),
            status_sent_at: Instant::now(),
            is_behind: false,
        })
    }

    async fn run(mut self) -> Result<()> {
        let outcome = self.read().await;
        if self.stored.has_changed().is_err() {
            return self.close().await;
        }
        // What was whole before a fault is still good.
        drop(self.stream);
        self.changes.split_off_open();
        if !self.changes.is_empty() {
            self.events.send(Event::Committed(self.changes)).await?;
        }
        outcome
    }

    /// Returns once the engine no longer stores anything, or with a fault.
    async fn read(&mut self) -> Result<()> {
        let mut burst_bytes = 0;
        while self.stored.has_changed().is_ok() {
            while let Some(tag) = self.stream.next_buffered() {
                self.handle(tag).await?;
                if self.changes.weight() >= EVENT_BYTES {
                    self.send().await?;
                }
            }
            if Instant::now() >= self.status_due() {
                self.send_status().await?;
            }
            burst_bytes = match unconstrained(self.stream.fill()).now_or_never() {
                Some(filled) => burst_bytes + filled?,
                None => self.await_input(burst_bytes).await?,
            };
        }
        Ok(())
    }

    /// `burst_bytes` came since the socket was last empty. Returns how many begin the next burst.
    async fn await_input(&mut self, burst_bytes: usize) -> Result<usize> {
        self.report_idle_progress().await?;
        self.send().await?;
        if self.is_behind && burst_bytes < TRICKLE_BYTES {
            std::thread::sleep(BACKLOG_PAUSE);
        }
        let status_due = self.status_due();
        tokio::select! {
            filled = self.stream.fill() => filled,
            _ = self.stored.changed() => Ok(0),
            () = sleep_until(status_due) => Ok(0),
        }
    }

    async fn handle(&mut self, tag: u8) -> Result<()> {
        match tag {
            b'd' => {}
            b'E' => return Err(self.stream.refusal()),
            b'c' | b'C' => return Err(self.stream.lost("the server is shutting down")),
            _ => return Ok(()),
        }
        let transaction = self.open.unwrap_or_default();
        match pgoutput::parse(self.stream.body())? {
            Message::Row(change) => {
                while !self.relations.push(&change, transaction, &mut self.changes)? {
                    Box::pin(self.relations.update(change.oid, transaction)).await?;
                }
            }
            Message::Begin { transaction, delay_micros } => {
                (self.open, self.is_behind) = (Some(transaction), delay_micros > BACKLOG_MICROS);
                self.changes.announce(order(transaction), Some(transaction.time + EPOCH_MICROS));
                define_all(&mut self.changes, &self.relations.take_due(transaction.commit).await?);
            }
            Message::Commit { end } => {
                self.changes.commit(Commit::new(end.into(), Some(transaction.time + EPOCH_MICROS)));
                (self.open, self.reported, self.received) = (None, end, end);
            }
            Message::Keepalive { end, wants_reply } => {
                self.received = self.received.max(end);
                // The server sends one whenever it has caught up.
                self.is_behind &= self.open.is_some();
                if wants_reply {
                    self.send_status().await?;
                }
            }
            Message::Relation { oid, relation } => {
                Box::pin(self.relations.receive(oid, relation, transaction)).await?
            }
            Message::Truncate(oids) => {
                Box::pin(self.relations.truncate(&oids, transaction, &mut self.changes)).await?
            }
            Message::Aside => {}
        }
        Ok(())
    }

    /// Lets a quiet task free the log without a write to the source.
    async fn report_idle_progress(&mut self) -> Result<()> {
        if self.open.is_none() && self.received > self.reported {
            let due = self.relations.take_due(self.received).await?;
            self.changes.begin(self.received.into());
            define_all(&mut self.changes, &due);
            self.changes.commit(Commit::new(self.received.into(), None));
            self.reported = self.received;
        }
        Ok(())
    }

    /// While the target is slow, the server still hears from us.
    async fn send(&mut self) -> Result<()> {
        if self.changes.transactions().iter().all(|it| it.changes.is_empty() && it.commit.is_none()) {
            return Ok(());
        }
        let capacity = if self.changes.weight() >= EVENT_BYTES { EVENT_BYTES } else { 0 };
        let mut changes = std::mem::replace(&mut self.changes, Changes::with_capacity(capacity));
        changes.backlog = self.is_behind;
        if let Some(open) = self.open {
            self.changes.announce(order(open), Some(open.time + EPOCH_MICROS));
        }
        let events = self.events.clone();
        let mut sending = std::pin::pin!(events.send(Event::Committed(changes)));
        loop {
            tokio::select! {
                biased;
                sent = &mut sending => return sent,
                () = sleep_until(self.status_due()) => self.send_status().await?,
            }
        }
    }

    fn status_due(&self) -> Instant {
        let has_news = Lsn::from(*self.stored.borrow()) > self.acknowledged;
        self.status_sent_at + if has_news { ACKNOWLEDGE_INTERVAL } else { STATUS_INTERVAL }
    }

    /// A server that is shutting down waits until the flushed position, if we give one, is all that
    /// it has sent. So each stored position is given once, and otherwise zero, which moves nothing.
    async fn send_status(&mut self) -> Result<()> {
        let stored = Lsn::from(*self.stored.borrow());
        let flushed = if stored > self.acknowledged { stored } else { Lsn(0) };
        self.stream.queue_copy_data(|out| {
            let (clock, wants_reply) = (0, 0);
            out.put_u8(b'r');
            [self.received.0, flushed.0, flushed.0, clock].into_iter().for_each(|field| out.put_u64(field));
            out.put_u8(wants_reply);
            Ok(())
        })?;
        (self.acknowledged, self.status_sent_at) = (stored, Instant::now());
        self.stream.flush().await
    }

    /// Waits until the server has taken the last acknowledgement and let go of the slot.
    async fn close(mut self) -> Result<()> {
        self.send_status().await?;
        self.stream.queue_copy_done();
        self.stream.flush().await?;
        self.stream.next_row().await.map(drop)
    }
}

/// A snapshot holds the transactions whose commit record starts before its cut.
fn order(transaction: Transaction) -> Position {
    Lsn(transaction.commit.0 + 1).into()
}
