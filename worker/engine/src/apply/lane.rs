//! One connection to the target, which writes batches and commits the positions that they reach.

use std::{ops::Range, sync::Arc};

use tailrace_model::{Commit, Result, Writer, queue::Weight};
use tokio::time::Instant;

use super::{
    batch::{Batch, Origin},
    plan::Plan,
    policy::{Isolator, halves, mode_for},
    progress::advance,
};
use crate::{
    failpoint,
    metrics::METRICS,
    session::Session,
    state::{TablePhase, Update},
};

pub(super) struct Lane {
    session: Arc<Session>,
    writer: Box<dyn Writer>,
    /// What earlier writes to the target's open transaction will change in the state.
    uncommitted: Vec<Update>,
    /// That transaction has a part of a source transaction.
    pub is_mid_transaction: bool,
    pub gathered: Option<Gathered>,
}

/// Whole transactions of the stream that a log has been given, and is to commit together.
#[derive(Clone, Copy)]
pub(super) struct Gathered {
    last: Commit,
    bytes: usize,
    has_changes: bool,
    pub due: Instant,
}

impl Lane {
    pub fn new(session: Arc<Session>, writer: Box<dyn Writer>) -> Self {
        Self { session, writer, uncommitted: Vec::new(), is_mid_transaction: false, gathered: None }
    }

    /// After a refusal, every whole transaction before the fault is still committed.
    pub async fn apply(&mut self, batch: &Batch, plan: Option<Plan>) -> Result<()> {
        let (session, mode) = (self.session.clone(), self.session.mode_for(batch));
        let mut plan = plan.filter(|_| session.casualties.lock().suspended.is_empty());
        let mut pending = vec![batch.all()];
        while let Some(range) = pending.pop() {
            let (changes, is_whole) = (batch.changes_of(range.clone()), range == batch.all());
            let tried = if is_whole { mode } else { mode_for(&changes, mode) };
            let plan = plan
                .take()
                .unwrap_or_else(|| batch.plan(changes.clone(), tried, &session.casualties.lock().suspended));
            let error = match self.write(batch, range.clone(), plan).await {
                Err(error) if error.kind.is_refusal() => error,
                outcome => {
                    outcome?;
                    continue;
                }
            };
            tracing::debug!(%error, "looking for the change that was refused");
            METRICS.replayed_batches.inc_by(is_whole.into());
            if range.len() > 1 {
                pending.extend(halves(range));
                continue;
            }
            self.commit_gathered().await?;
            let mut isolator =
                Isolator { session: &session, writer: &mut *self.writer, updates: &mut self.uncommitted };
            let commit = batch.changes.transactions()[range.start].commit;
            if let Err(mut error) = isolator.write(batch, changes, mode).await {
                if let Some(commit) = commit.filter(|_| error.kind.is_refusal()) {
                    error.problem.message += &format!(" (at {})", session.source.show(commit.position));
                }
                return Err(error);
            }
            self.write(batch, range, Plan::closing(commit, mode)).await?;
        }
        Ok(())
    }

    async fn write(&mut self, batch: &Batch, range: Range<usize>, mut plan: Plan) -> Result<()> {
        let transactions = &batch.changes.transactions()[range.clone()];
        plan.updates.extend(
            transactions.iter().flat_map(|transaction| &transaction.notes).cloned().map(Update::Note),
        );
        let commit = transactions.last().and_then(|last| last.commit);
        if commit.is_none() || !matches!(batch.origin, Origin::Stream { .. }) {
            self.commit_gathered().await?;
        }
        let Some(mut commit) = commit else {
            self.write_uncommitted(plan).await?;
            self.is_mid_transaction = true;
            failpoint::reach("piece-applied");
            return Ok(());
        };
        let times = transactions.iter().rev().filter_map(|transaction| transaction.commit);
        commit.time_micros =
            times.chain(self.gathered.map(|earlier| earlier.last)).find_map(|commit| commit.time_micros);
        let has_changes =
            !batch.changes_of(range).is_empty() || self.gathered.is_some_and(|earlier| earlier.has_changes);
        let Some(gathered) = self.gather(batch, &plan, commit, has_changes) else {
            return self.commit(&batch.origin, commit, plan, has_changes).await;
        };
        self.write_uncommitted(plan).await?;
        (self.gathered, self.is_mid_transaction) = (Some(gathered), false);
        Ok(())
    }

    async fn write_uncommitted(&mut self, plan: Plan) -> Result<()> {
        self.writer.write(&plan.steps, None).await?;
        self.uncommitted.extend(plan.updates);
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
            && self.uncommitted.iter().chain(&plan.updates).all(|update| matches!(update, Update::Note(_)))
            && (last.position < mark || self.session.store.state().position() >= mark);
        (may_wait && bytes < log.commit_bytes && Instant::now() < due).then_some(Gathered {
            last,
            bytes,
            has_changes,
            due,
        })
    }

    pub async fn commit_gathered(&mut self) -> Result<()> {
        let Some(Gathered { last, has_changes, .. }) = self.gathered else { return Ok(()) };
        self.commit(&Origin::Stream { joining: Vec::new() }, last, Plan::default(), has_changes).await
    }

    async fn commit(&mut self, origin: &Origin, commit: Commit, plan: Plan, has_changes: bool) -> Result<()> {
        let (session, store) = (&self.session, &self.session.store);
        let is_progress = commit.position > store.state().position() || commit.position >= session.mark;
        let updates = self.uncommitted.iter().cloned().chain(plan.updates).collect();
        let mut updates = advance(&store.state(), origin, commit, updates);
        if let Origin::Repair(mended) = origin {
            let left =
                |id, rows| session.casualties.count(&store.state(), id, |count| count.saturating_sub(rows));
            updates.extend(mended.iter().map(|(id, rows)| Update::Skipped(id.clone(), left(id, *rows))));
        }
        if has_changes {
            failpoint::reach("batch-before-commit");
        }
        let suspends =
            updates.iter().any(|update| matches!(update, Update::Phase(_, TablePhase::Suspended { .. })));
        store.commit(&mut *self.writer, plan.steps, updates).await?;
        if suspends {
            session.activity.send_modify(|activity| activity.has_suspended = true);
        }
        self.uncommitted.clear();
        (self.gathered, self.is_mid_transaction) = (None, false);
        match origin {
            Origin::Cache(_) => failpoint::reach("cache-applied"),
            _ if has_changes => failpoint::reach("batch-after-commit"),
            _ => {}
        }
        if is_progress && matches!(origin, Origin::Stream { .. }) {
            session.monitor.flowing();
        }
        Ok(())
    }

    /// Commits what is no change of the source's. Only between transactions.
    pub async fn record(&mut self, updates: Vec<Update>) -> Result<()> {
        self.session.store.commit(&mut *self.writer, Vec::new(), updates).await
    }
}
