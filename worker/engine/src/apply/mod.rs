//! Writes batches to the target over one connection, each with the checkpoint that it reaches.

mod batch;
mod fold;

use std::{ops::Range, sync::Arc};

pub(crate) use batch::{Alteration, Batch, Mode, Origin, Plan};
pub(crate) use fold::key_of;
use tailrace_crds::ApplyMode;
use tailrace_model::{Commit, Kind, Position, Result, Step, Writer, queue::Weight};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use crate::{
    failpoint,
    metrics::METRICS,
    session::Session,
    state::{Checkpoint, TablePhase, TaskState, Update},
};

/// A batch with the plan for all of it, made while the batch before it was being written.
pub(crate) type Planned = (Batch, Plan);

pub(crate) struct Applier {
    session: Arc<Session>,
    writer: Box<dyn Writer>,
    stored: watch::Sender<Position>,
    /// What earlier writes to the target's open transaction will change in the state.
    uncommitted: Vec<Update>,
    gathered: Option<Gathered>,
}

/// Whole transactions of the stream that a log has been given, and is to commit together.
#[derive(Clone, Copy)]
struct Gathered {
    last: Commit,
    bytes: usize,
    has_changes: bool,
    due: Instant,
}

impl Applier {
    pub fn new(session: Arc<Session>, writer: Box<dyn Writer>, stored: watch::Sender<Position>) -> Self {
        Self { session, writer, stored, uncommitted: Vec::new(), gathered: None }
    }

    pub async fn run(mut self, mut batches: mpsc::Receiver<Result<Planned>>) -> Result<()> {
        while let Some((batch, plan)) = self.next(&mut batches).await? {
            self.session.monitor.applying(&batch);
            let timer = METRICS.batch_seconds.start_timer();
            match self.write(&batch, batch.all(), plan).await {
                Err(error) if error.kind == Kind::Data => {
                    tracing::debug!(%error, "replaying a batch in source order");
                    METRICS.replayed_batches.inc();
                    if let Err(error) = self.replay(&batch).await {
                        if error.kind == Kind::Data {
                            self.commit_gathered().await?;
                        }
                        return Err(error);
                    }
                }
                outcome => outcome?,
            }
            timer.observe_duration();
            self.session.monitor.applied(&batch);
        }
        Ok(())
    }

    async fn next(&mut self, batches: &mut mpsc::Receiver<Result<Planned>>) -> Result<Option<Planned>> {
        let next = match self.gathered {
            Some(gathered) => timeout_at(gathered.due, batches.recv()).await.ok(),
            None => None,
        };
        if !matches!(next, Some(Some(Ok(_)))) {
            self.commit_gathered().await?;
        }
        match next {
            Some(next) => next.transpose(),
            None => batches.recv().await.transpose(),
        }
    }

    /// Folding is only an optimisation: the source's order decides what is a fault. Halving finds
    /// the transaction that has one, and commits all those before it.
    async fn replay(&mut self, batch: &Batch) -> Result<()> {
        let (mut pending, mode) = (vec![batch.all()], self.session.mode(ApplyMode::Transactional));
        while let Some(range) = pending.pop() {
            match self.write(batch, range.clone(), batch.plan(range.clone(), mode)).await {
                Err(error) if error.kind == Kind::Data && range.len() > 1 => {
                    let middle = range.start.midpoint(range.end);
                    pending.extend([middle..range.end, range.start..middle]);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn write(&mut self, batch: &Batch, range: Range<usize>, plan: Plan) -> Result<()> {
        let transactions = &batch.changes.transactions()[range.clone()];
        let has_changes = !batch.changes_of(range).is_empty();
        let commit = transactions.last().and_then(|last| last.commit);
        if commit.is_none() || matches!(batch.origin, Origin::Cache(_)) {
            self.commit_gathered().await?;
        }
        let Some(mut commit) = commit else {
            self.writer.write(&plan.steps, None).await?;
            self.uncommitted.extend(plan.updates);
            failpoint::reach("piece-applied");
            return Ok(());
        };
        commit.time_micros =
            transactions.iter().rev().find_map(|transaction| transaction.commit?.time_micros);
        commit.time_micros =
            commit.time_micros.or(self.gathered.and_then(|earlier| earlier.last.time_micros));
        let has_changes = has_changes || self.gathered.is_some_and(|earlier| earlier.has_changes);
        let Some(gathered) = self.gather(batch, &plan, commit, has_changes) else {
            return self.commit(&batch.origin, commit, &plan.steps, plan.updates, has_changes).await;
        };
        self.writer.write(&plan.steps, None).await?;
        self.uncommitted.extend(plan.updates);
        self.gathered = Some(gathered);
        Ok(())
    }

    /// `None` if the commit must not wait: the target is no log, a limit is reached, or it moves a
    /// table or ends the session's catching up.
    fn gather(&self, batch: &Batch, plan: &Plan, last: Commit, has_changes: bool) -> Option<Gathered> {
        let (log, mark) = (self.session.target.abilities().log?, self.session.mark);
        let (earlier, due) =
            self.gathered.map_or((0, Instant::now() + log.commit_age), |was| (was.bytes, was.due));
        let bytes = earlier + batch.changes.weight();
        let may_wait = matches!(&batch.origin, Origin::Stream { joining } if joining.is_empty())
            && plan.updates.iter().all(|update| matches!(update, Update::Note(_)))
            && (last.position < mark || self.session.store.state().position() >= mark);
        (may_wait && bytes < log.commit_bytes && Instant::now() < due).then_some(Gathered {
            last,
            bytes,
            has_changes,
            due,
        })
    }

    async fn commit_gathered(&mut self) -> Result<()> {
        let Some(Gathered { last, has_changes, .. }) = self.gathered else { return Ok(()) };
        self.commit(&Origin::Stream { joining: Vec::new() }, last, &[], Vec::new(), has_changes).await
    }

    async fn commit(
        &mut self,
        origin: &Origin,
        commit: Commit,
        steps: &[Step],
        planned: Vec<Update>,
        has_changes: bool,
    ) -> Result<()> {
        let store = &self.session.store;
        let is_progress = commit.position > store.state().position() || commit.position >= self.session.mark;
        let mut updates = advance(&store.state(), origin, commit);
        updates.extend(self.uncommitted.iter().cloned().chain(planned));
        if has_changes {
            failpoint::reach("batch-before-commit");
        }
        store.commit(&mut *self.writer, steps, updates).await?;
        self.uncommitted.clear();
        self.gathered = None;
        match origin {
            Origin::Cache(_) => failpoint::reach("cache-applied"),
            Origin::Stream { .. } if has_changes => failpoint::reach("batch-after-commit"),
            Origin::Stream { .. } => {}
        }
        if is_progress && matches!(origin, Origin::Stream { .. }) {
            self.session.monitor.flowing();
        }
        // Acknowledge only what the target has stored. The source discards its log up to this
        // point, so acknowledging earlier would turn a crash into lost rows.
        if let Some(Checkpoint { restart, .. }) = store.state().checkpoint {
            self.stored.send_if_modified(|stored| std::mem::replace(stored, restart) != restart);
        }
        Ok(())
    }
}

/// How the state moves when everything up to `commit` has been written.
fn advance(state: &TaskState, origin: &Origin, commit: Commit) -> Vec<Update> {
    let joining = match origin {
        Origin::Cache(id) => {
            return vec![Update::Phase(id.clone(), TablePhase::CatchingUp { position: commit.position })];
        }
        Origin::Stream { joining } => joining,
    };
    // After a restart the stream may be read again from before the checkpoint, for such tables alone.
    let checkpoint = state.checkpoint.filter(|checkpoint| commit.position >= checkpoint.position);
    let phase = |position| match checkpoint {
        Some(_) => TablePhase::Streaming { since: position },
        None => TablePhase::CatchingUp { position },
    };
    let mut updates: Vec<_> =
        joining.iter().map(|(id, own)| Update::Phase(id.clone(), phase(commit.position.max(*own)))).collect();
    if let Some(old) = checkpoint {
        let holds = |id| state.tables.get(id).is_some_and(|table| table.phase.holds_log());
        let is_held = state.holding > joining.iter().filter(|(id, _)| holds(id)).count();
        updates.push(Update::Checkpoint(Checkpoint {
            position: commit.position,
            restart: if is_held { old.restart } else { old.restart.max(commit.restart) },
            commit_time_micros: commit.time_micros.or(old.commit_time_micros),
        }));
    }
    updates
}
