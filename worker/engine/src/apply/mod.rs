//! Writes batches to the target over one connection, each with the checkpoint that it reaches.

mod batch;
mod fold;

use std::{ops::Range, sync::Arc};

pub(crate) use batch::{Alteration, Batch, Origin, Plan};
pub(crate) use fold::key_of;
use tailrace_crds::ApplyMode;
use tailrace_model::{Commit, Kind, Position, Result, Writer};
use tokio::sync::{mpsc, watch};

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
    /// What earlier pieces of the open transaction will change in the state.
    uncommitted: Vec<Update>,
}

impl Applier {
    pub fn new(session: Arc<Session>, writer: Box<dyn Writer>, stored: watch::Sender<Position>) -> Self {
        Self { session, writer, stored, uncommitted: Vec::new() }
    }

    pub async fn run(mut self, mut batches: mpsc::Receiver<Result<Planned>>) -> Result<()> {
        while let Some((batch, plan)) = batches.recv().await.transpose()? {
            self.session.monitor.applying(&batch);
            let timer = METRICS.batch_seconds.start_timer();
            match self.write(&batch, batch.all(), plan).await {
                Err(error) if error.kind == Kind::Data => {
                    tracing::debug!(%error, "replaying a batch in source order");
                    METRICS.replayed_batches.inc();
                    self.replay(&batch).await?;
                }
                outcome => outcome?,
            }
            timer.observe_duration();
            self.session.monitor.applied(&batch);
        }
        Ok(())
    }

    /// Folding is only an optimisation: the source's order decides what is a fault. Halving finds
    /// the transaction that has one, and commits all those before it.
    async fn replay(&mut self, batch: &Batch) -> Result<()> {
        let mut pending = vec![batch.all()];
        while let Some(range) = pending.pop() {
            match self.write(batch, range.clone(), batch.plan(range.clone(), ApplyMode::Transactional)).await
            {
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
        let Some(mut commit) = transactions.last().and_then(|last| last.commit) else {
            self.writer.write(&plan.steps, None).await?;
            self.uncommitted.extend(plan.updates);
            failpoint::reach("piece-applied");
            return Ok(());
        };
        commit.time_micros =
            transactions.iter().rev().find_map(|transaction| transaction.commit?.time_micros);
        let store = &self.session.store;
        let is_progress = commit.position > store.state().position() || commit.position >= self.session.mark;
        let mut updates = advance(&store.state(), &batch.origin, commit);
        updates.extend(self.uncommitted.iter().cloned().chain(plan.updates));
        if has_changes {
            failpoint::reach("batch-before-commit");
        }
        store.commit(&mut *self.writer, &plan.steps, updates).await?;
        self.uncommitted.clear();
        match batch.origin {
            Origin::Cache(_) => failpoint::reach("cache-applied"),
            Origin::Stream { .. } if has_changes => failpoint::reach("batch-after-commit"),
            Origin::Stream { .. } => {}
        }
        if is_progress && matches!(batch.origin, Origin::Stream { .. }) {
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
