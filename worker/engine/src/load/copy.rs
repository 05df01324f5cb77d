//! Moves rows from a snapshot to a writer, reading and writing at once.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use tailrace_model::{
    Change, Changes, Layout, NetChanges, Operation, Position, Result, Rows, Selection, Stamp, Step, Writer,
    queue::{self, Receiver},
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::table::TableLoad;
use crate::{
    apply::{Batch, Isolator, Mode, Origin, key_of, tolerates},
    metrics::METRICS,
    state::Update,
};

const QUEUE_BYTES: u32 = 1 << 20;

/// Spaces out the rows of all loads. Queues are small, so the source is read no faster.
pub(super) struct Throttle {
    rows_per_second: u32,
    free_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(rows_per_second: u32) -> Self {
        Self { rows_per_second, free_at: Mutex::new(Instant::now()) }
    }

    async fn pass(&self, rows: usize) {
        let due = {
            let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
            *free_at = Instant::now().max(*free_at)
                + Duration::from_secs_f64(rows as f64 / f64::from(self.rows_per_second));
            *free_at
        };
        tokio::time::sleep_until(due).await;
    }
}

/// The rows of one read, as they are to be written.
struct Feed<'a> {
    load: &'a TableLoad,
    input: Receiver<Rows>,
    rest: Rows,
    /// How many more rows the open transaction takes.
    room: usize,
}

impl Feed<'_> {
    /// `None` at the end of the rows, or of the room.
    async fn next(&mut self) -> Option<Result<Rows>> {
        (self.room > 0).then_some(())?;
        if self.rest.is_empty() {
            self.rest = self.input.recv().await?;
        }
        let round = &self.load.round;
        let step = round
            .throttle
            .as_ref()
            .map_or(usize::MAX, |throttle| throttle.rows_per_second.div_ceil(10) as usize);
        let rows = self.rest.split_to(self.room.min(step));
        self.room -= rows.count;
        if let Some(throttle) = &round.throttle {
            throttle.pass(rows.count).await;
        }
        round.session.monitor.loaded(&self.load.id, &rows);
        Some(self.load.projection.rows(self.load.without_duplicates(rows)))
    }
}

impl TableLoad {
    /// Commits after every `commit_rate` rows. The last transaction stays open, and is to be
    /// committed with the updates that are returned.
    pub(super) async fn copy(
        &self,
        writer: &mut dyn Writer,
        selection: Selection,
        commit_rate: Option<u32>,
    ) -> Result<Vec<Update>> {
        let (session, (read, input)) = (&self.round.session, queue::bounded(QUEUE_BYTES));
        let (snapshot, id) = (self.round.snapshot.clone(), self.id.clone());
        let bounds = self
            .projection
            .transform
            .as_ref()
            .filter(|_| self.seen.is_none())
            .map(|it| it.bounds.clone())
            .unwrap_or_default();
        let reader = AbortOnDropHandle::new(tokio::spawn(async move {
            snapshot.read_within(&id, selection, &bounds, read).await
        }));
        let (layout, mut updates) = (self.written(&self.projection.layout), Vec::new());
        let mut feed = Feed { load: self, input, rest: Rows::default(), room: 0 };
        loop {
            feed.room = commit_rate.map_or(usize::MAX, |rows| rows as usize);
            if tolerates(&session.spec.on_error) && session.target.abilities().log.is_none() {
                while let Some(rows) = feed.next().await {
                    self.write_with_policy(writer, &layout, rows?, &mut updates).await?;
                }
            } else {
                stream(&mut feed, writer, &layout).await?;
            }
            if feed.room > 0 {
                return reader.await?.map(|()| updates);
            }
            session.store.commit(writer, Vec::new(), std::mem::take(&mut updates)).await?;
        }
    }

    /// A stream of rows fails as a whole, so these go in steps that can be taken back.
    async fn write_with_policy(
        &self,
        writer: &mut dyn Writer,
        layout: &Arc<Layout>,
        rows: Rows,
        updates: &mut Vec<Update>,
    ) -> Result<()> {
        match writer.write(&[Step::Net(NetChanges::inserts(layout.clone(), rows.clone()))], None).await {
            Err(error) if error.kind.is_refusal() => {}
            outcome => return outcome,
        }
        let mut changes = Changes::default();
        changes.begin(Position::default());
        for row in rows.iter() {
            changes.push(Change {
                layout,
                operation: Operation::Insert,
                before: None,
                after: Some(row),
                stamp: Stamp::default(),
            });
        }
        let batch = Batch {
            changes,
            alterations: Vec::new(),
            origin: Origin::Cache(self.id.clone()),
            read_at: SystemTime::now(),
        };
        Isolator { session: &self.round.session, writer, updates }
            .write(&batch, 0..rows.count, Mode::Fold)
            .await
    }

    fn without_duplicates(&self, rows: Rows) -> Rows {
        let Some(seen) = &self.seen else { return rows };
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        let firsts = rows
            .iter()
            .filter(|row| key_of(*row, &self.layout.table.key).is_none_or(|key| seen.insert(key.into())));
        let firsts: Vec<_> = firsts.map(|row| row.as_bytes()).collect();
        METRICS.duplicate_rows.inc_by((rows.count - firsts.len()) as u64);
        Rows::new(firsts.concat(), firsts.len())
    }
}

async fn stream(feed: &mut Feed<'_>, writer: &mut dyn Writer, layout: &Arc<Layout>) -> Result<()> {
    let (sender, receiver) = queue::bounded(QUEUE_BYTES);
    let pump = async move {
        while let Some(rows) = feed.next().await {
            if sender.send(rows?).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    tokio::try_join!(pump, writer.load(layout, receiver)).map(drop)
}
