//! Decodes records from wherever they come, and sends the engine what they did.

use std::sync::Arc;

use jiff::tz::{Offset, TimeZone};
use tailrace_model::{Capture, Error, Event, Operation, Position, Problem, Result, TableId};
use tailrace_sqlserver_log::{
    Lsn,
    changes::{At, Milestone, Outbox as Decoded, Owner, Schema, Tracker, bare, stop},
    log::{Record, context, operation},
};
use tokio::sync::watch;

use super::{
    Lacking, LogAccess, lookup,
    partitions::{Partitions, unlogged},
    records,
    sink::LiveSink,
};
use crate::{
    source::{Setup, follower::Follower, outbox::Outbox, session::gap},
    tds::Connection,
};

/// Where a record has its operation.
const OPERATION_AT: usize = 22;

/// An operation that counts as replicated and does nothing.
const NO_OPERATION: u8 = 0xCE;

pub struct Pump {
    /// Every record before it has been decoded.
    pub next: Lsn,
    setup: Arc<Setup>,
    /// For the catalog and for lookups, while another connection is in the middle of the log.
    connection: Connection,
    follower: Follower,
    tracker: Tracker<Partitions>,
    sink: LiveSink,
    out: Outbox,
    stored: watch::Receiver<Position>,
    lacking: Lacking,
    chosen_start: Lsn,
    /// Where the follower wants to be heard next.
    limit: Lsn,
    reported: Lsn,
    /// Values that were looked up may be newer than the stream until it gets here.
    unsettled_until: Option<Position>,
    has_looked_up: bool,
}

impl Pump {
    pub async fn new(
        setup: &Arc<Setup>,
        access: &LogAccess,
        follower: Follower,
        partitions: Partitions,
        chosen_start: Lsn,
        capture: Capture,
    ) -> Result<Self> {
        let (mut connection, from) = (setup.pool.dial().await?, Lsn::from(capture.from));
        let zone = connection
            .one("SET DEADLOCK_PRIORITY LOW; SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET())")
            .await?;
        let zone = TimeZone::fixed(Offset::from_seconds(60 * zone.int::<i32>(0)?).map_err(Error::internal)?);
        let wanted =
            follower.session.tables.keys().map(|id| (TableId(id.to_string()), Lsn::default())).collect();
        Ok(Self {
            next: from,
            setup: setup.clone(),
            connection,
            follower,
            tracker: Tracker::new(partitions, Milestone { lsn: from, ..Milestone::default() }),
            sink: LiveSink::new(Decoded::new(from, wanted, zone)),
            out: Outbox::new(capture.events),
            stored: capture.stored,
            lacking: access.lacking,
            chosen_start,
            limit: from,
            reported: from,
            unsettled_until: None,
            has_looked_up: false,
        })
    }

    /// Reads the catalog. Records that are fed afterwards must have been written before.
    pub async fn refresh(&mut self) -> Result<()> {
        let (position, stored) = (self.next.into(), *self.stored.borrow());
        self.follower.refresh(&mut self.connection, position).await?;
        self.follower.ensure_covered(&self.follower.instances, position)?;
        self.tracker.schema.refresh(&self.setup, &mut self.connection, &self.follower, stored).await?;
        self.tracker.forget_shapes();
        self.tracker.schema.tables.values().for_each(|table| self.sink.learn(table));
        self.limit = self.follower.limit(position).into();
        Ok(())
    }

    pub async fn refresh_if_stale(&mut self) -> Result<()> {
        if self.follower.is_stale() { self.refresh().await } else { Ok(()) }
    }

    /// Unless `is_whole`, the server has cut the record's content short.
    #[inline]
    pub async fn feed(&mut self, lsn: Lsn, bytes: &[u8], is_whole: bool) -> Result<()> {
        if lsn >= self.limit {
            Box::pin(self.stop_before(lsn)).await?;
        }
        self.decode(lsn, bytes, is_whole)?;
        self.next = lsn.end();
        let events: Vec<_> = self.sink.outbox.ready().collect();
        if events.is_empty() { Ok(()) } else { Box::pin(self.send(events)).await }
    }

    #[inline]
    fn decode(&mut self, lsn: Lsn, bytes: &[u8], is_whole: bool) -> Result<()> {
        let record = Record::new(bytes)
            .ok_or_else(|| Error::internal(format!("the log record at {lsn} is malformed")))?;
        let Some(id) = record.transaction().filter(|_| record.undoes_to().is_none()) else {
            return self.tracker.feed(lsn, record, None, &mut self.sink);
        };
        let (schema, partition) = (&mut self.tracker.schema, record.partition().unwrap_or_default());
        let is_large = matches!(record.context(), context::TEXT_MIX | context::TEXT_TREE);
        let mut stopped = Vec::new();
        let is_passed_over = match record.operation() {
            operation::COMMIT_XACT if record.is_replicated() && self.chosen_start.slot > 0 => {
                return self.commit_after_start(lsn, record);
            }
            // Rows are logged one by one for replication, so these are rebuilds and large values.
            operation::FORMAT_PAGE => true,
            _ if !record.is_row_change() => false,
            _ if !record.is_replicated() && schema.is_being_filled(partition, lsn) => true,
            _ if is_large && !is_whole => {
                let table = record.page_change().and_then(|change| schema.unit(change.unit));
                table.into_iter().for_each(|table| self.sink.unfollowed(id, &table.layout));
                true
            }
            _ if !is_whole => {
                if let Owner::Table(table, _) = schema.partition(partition) {
                    stopped.push((table, "a row of over 8,000 bytes cannot be read through the server"));
                }
                true
            }
            _ => {
                let suspects =
                    if record.is_replicated() && !is_large { schema.suspects(partition) } else { Vec::new() };
                stopped.extend(
                    suspects
                        .into_iter()
                        .map(|table| (table, "it may have been rebuilt twice while its log was unread")),
                );
                false
            }
        };
        for (table, cause) in stopped {
            stop(
                &mut self.sink,
                At { id, first: lsn, lsn },
                &table.layout,
                unlogged(cause).problem(&table.table().name),
            );
        }
        if !is_passed_over {
            return self.tracker.feed(lsn, record, None, &mut self.sink);
        }
        // It still counts towards the commit's number of replicated records.
        let mut blank = bytes.to_vec();
        blank[OPERATION_AT] = NO_OPERATION;
        Record::new(&blank).map_or(Ok(()), |blank| self.tracker.feed(lsn, blank, None, &mut self.sink))
    }

    fn commit_after_start(&mut self, lsn: Lsn, record: Record<'_>) -> Result<()> {
        let begin = records::begin_of(record.bytes());
        if begin < self.chosen_start {
            return Err(gap(format!(
                "the transaction that commits at {lsn} began at {begin}, before changes.startFrom"
            )));
        }
        self.tracker.feed(lsn, record, None, &mut self.sink)
    }

    async fn stop_before(&mut self, lsn: Lsn) -> Result<()> {
        while self.limit <= lsn {
            self.next = self.limit;
            self.report(true).await?;
            self.refresh().await?;
        }
        Ok(())
    }

    /// Every record before `end` has been fed.
    pub async fn reach(&mut self, end: Lsn, has_more: bool) -> Result<()> {
        self.stop_before(end).await?;
        self.next = end;
        self.report(has_more).await?;
        if std::mem::take(&mut self.has_looked_up) {
            self.unsettled_until = Some(self.setup.mark(&mut self.connection).await?);
        }
        self.unsettled_until.take_if(|until| *until <= end.into());
        let message =
            "values that the log lacks were read from their tables, and may be ahead of the checkpoint";
        let warning = self
            .unsettled_until
            .filter(|_| has_more)
            .map(|_| Problem::new("values-unsettled", message, "none; they settle as the task catches up"));
        self.setup.warn("values-unsettled", warning.into_iter().collect());
        Ok(())
    }

    async fn report(&mut self, has_more: bool) -> Result<()> {
        if std::mem::replace(&mut self.reported, self.next) == self.next {
            return Ok(());
        }
        // Only a mark is sure to be no commit's position.
        let is_mark = self.next == self.limit;
        self.sink.outbox.flush((!is_mark).then_some(self.next), has_more);
        let events = self.sink.outbox.ready().collect();
        self.send(events).await?;
        if is_mark {
            let position = self.next.into();
            self.out.restart = self.sink.outbox.commit_at(self.next, None).restart;
            self.out.changes.begin(position);
            self.out
                .changes
                .open_transaction()
                .into_iter()
                .for_each(|open| open.notes = self.tracker.schema.take_notes());
            for table in
                self.tracker.schema.tables.values().filter(|table| table.decoded.layout.fault.is_some())
            {
                self.out.changes.push(bare(&table.decoded.layout, Operation::Define));
            }
            self.follower.pause(position, &mut self.out).await?;
            self.out.send(has_more).await?;
        }
        Ok(())
    }

    async fn send(&mut self, events: Vec<Event>) -> Result<()> {
        for mut event in events {
            if let Event::Committed(changes) | Event::Open { changes, .. } = &mut event
                && self.lacking != Lacking::Absent
            {
                self.has_looked_up |= lookup::complete(
                    &mut self.connection,
                    &self.sink.shapes,
                    self.lacking == Lacking::LookedUp,
                    changes,
                )
                .await?;
            }
            self.out.events.send(event).await?;
        }
        Ok(())
    }
}
