//! Writes batches to the target, each with the checkpoint that it reaches.
//!
//! With several lanes, each commits its tables' share of a batch together with those tables' own
//! position, and the checkpoint follows once all have. So the tables can be dealt out afresh for
//! every batch.

mod batch;
mod coupling;
mod fold;
mod lane;
mod plan;
mod policy;
mod progress;

use std::{sync::Arc, time::Duration};

pub(crate) use batch::{Alteration, Batch, Origin};
pub(crate) use coupling::Coupling;
pub(crate) use fold::key_of;
use futures::future::join_all;
use lane::Lane;
pub(crate) use plan::{Mode, Plan};
pub(crate) use policy::{Casualties, Isolator, tolerates};
use tailrace_model::{Changes, Position, Result, Writer, queue::Weight};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    journal::{Record, Timeslot},
    metrics::METRICS,
    session::Session,
    state::{Checkpoint, Update},
};

/// How often the control table of statuses is written.
const STATUS_INTERVAL: Duration = Duration::from_secs(10);

/// A batch with the plan for all of it, made while the batch before it was being written.
pub(crate) type Planned = (Batch, Option<Plan>);

pub(crate) struct Applier {
    session: Arc<Session>,
    /// The first also takes whatever is not dealt out.
    lanes: Vec<Lane>,
    stored: watch::Sender<Position>,
    status_at: Instant,
    slot_began: Instant,
    slot: Timeslot,
}

impl Applier {
    pub fn new(session: Arc<Session>, writer: Box<dyn Writer>, stored: watch::Sender<Position>) -> Self {
        let (lanes, now) = (vec![Lane::new(session.clone(), writer)], Instant::now());
        Self { session, lanes, stored, status_at: now, slot_began: now, slot: Timeslot::default() }
    }

    pub async fn run(
        mut self,
        mut batches: mpsc::Receiver<Result<Planned>>,
        stop: CancellationToken,
    ) -> Result<()> {
        loop {
            let main = &mut self.lanes[0];
            let slot_end = self.slot_began
                + self.session.spec.control_tables.history_timeslot.duration().max(Duration::from_secs(1));
            let due =
                main.gathered.map_or(slot_end.min(self.status_at + STATUS_INTERVAL), |gathered| gathered.due);
            tokio::select! {
                biased;
                () = stop.cancelled() => {
                    return if main.is_mid_transaction { Ok(()) } else { self.keep_journal(self.slot.changes > 0).await };
                }
                () = sleep_until(due), if !main.is_mid_transaction => self.keep_journal(due >= slot_end).await?,
                Some(next) = batches.recv() => match next {
                    Ok((batch, plan)) => self.apply(&batch, plan).await?,
                    Err(fault) => return main.commit_gathered().await.and(Err(fault)),
                },
            }
            // Acknowledge only what the target has stored. The source discards its log up to this
            // point, so acknowledging earlier would turn a crash into lost rows.
            self.acknowledge();
        }
    }

    fn acknowledge(&self) {
        if let Some(Checkpoint { restart, .. }) = self.session.store.state().checkpoint {
            self.stored.send_if_modified(|stored| std::mem::replace(stored, restart) != restart);
        }
    }

    async fn apply(&mut self, batch: &Batch, plan: Option<Plan>) -> Result<()> {
        let session = self.session.clone();
        session.monitor.applying(batch);
        let timer = METRICS.batch_seconds.start_timer();
        let lanes = if self.lanes[0].is_mid_transaction { 1 } else { session.lanes() };
        let shares = session.coupling.borrow().split(batch, lanes);
        match shares {
            Some(shares) => self.apply_in_lanes(batch, &shares).await?,
            None => self.lanes[0].apply(batch, plan).await?,
        }
        timer.observe_duration();
        self.slot.latency_seconds =
            self.slot.latency_seconds.max(session.monitor.applied(batch).as_secs_f64());
        self.slot.changes += (batch.changes.len() - batch.alterations.len()) as u64;
        self.slot.bytes += batch.changes.weight() as u64;
        Ok(())
    }

    async fn apply_in_lanes(&mut self, batch: &Batch, shares: &[Batch]) -> Result<()> {
        while self.lanes.len() < shares.len() {
            self.lanes.push(Lane::new(self.session.clone(), self.session.writer().await?));
        }
        let outcomes =
            join_all(self.lanes.iter_mut().zip(shares).map(|(lane, share)| lane.apply(share, None))).await;
        outcomes.into_iter().collect::<Result<()>>()?;
        let mut changes = Changes::default();
        let mut commits =
            batch.changes.transactions().iter().rev().filter_map(|transaction| transaction.commit);
        let time_micros = commits.clone().find_map(|commit| commit.time_micros);
        commits
            .next()
            .into_iter()
            .for_each(|last| changes.commit(tailrace_model::Commit { time_micros, ..last }));
        let origin = Origin::Stream { joining: Vec::new() };
        self.lanes[0]
            .apply(&Batch { changes, alterations: Vec::new(), origin, read_at: batch.read_at }, None)
            .await
    }

    async fn keep_journal(&mut self, ends_slot: bool) -> Result<()> {
        self.lanes[0].commit_gathered().await?;
        self.acknowledge();
        let mut records = vec![self.session.monitor.standing()];
        self.status_at = Instant::now();
        if ends_slot {
            let seconds = std::mem::replace(&mut self.slot_began, Instant::now()).elapsed().as_secs_f64();
            records.push(Record::History(Timeslot { seconds, ..std::mem::take(&mut self.slot) }));
        }
        match self.session.store.journal {
            Some(_) => self.lanes[0].record(records.into_iter().map(Update::Record).collect()).await,
            None => Ok(()),
        }
    }
}
