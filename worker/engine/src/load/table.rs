//! Loads one table, in parts that are each committed with the record that they are done.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_model::{Ddl, Error, Layout, Part, Result, Rows, Selection, Step, TableId, Writer, queue};
use tokio_util::task::AbortOnDropHandle;

use super::{Round, mend::Mend};
use crate::{
    failpoint,
    route::Request,
    schema,
    state::{Attempt, Destination, TablePhase, TableState, Update},
};

const QUEUE_BYTES: u32 = 1 << 20;

pub(super) struct TableLoad {
    pub round: Arc<Round>,
    pub id: TableId,
    /// The table in the snapshot.
    pub layout: Arc<Layout>,
    /// The same, as it is written.
    written: Arc<Layout>,
    pub into: Destination,
    stored: TableState,
}

pub(super) async fn load(round: Arc<Round>, id: TableId) -> Result<()> {
    let stored = round.session.store.state().tables.get(&id).cloned();
    let Some(stored @ TableState { phase: TablePhase::Loading { into, .. }, .. }) = stored else {
        return Err(Error::internal("a table that is not loading was given to the loader"));
    };
    let layout = round.snapshot.layout(&id)?;
    let written = if into == Destination::Scratch { layout.scratch() } else { layout.clone() };
    let load = Arc::new(TableLoad { round, id, layout, written, into, stored });
    let _progress = load.round.session.monitor.load_began(&load.layout.table);
    load.run().await?;
    failpoint::reach("load-finished");
    tracing::info!(table = %load.layout.table.name, "loaded");
    load.round.session.monitor.load_succeeded(&load.id);
    let join =
        Request::Join { definition: Arc::new(load.layout.table.clone()), cut: load.round.snapshot.cut() };
    load.round.router.send(join).map_err(|_| Error::stopped())
}

impl TableLoad {
    fn attempt(&self) -> Option<&Arc<Attempt>> {
        match &self.stored.phase {
            TablePhase::Loading { attempt, .. } => attempt.as_ref(),
            _ => None,
        }
    }

    async fn run(self: &Arc<Self>) -> Result<()> {
        let split = self.round.snapshot.split(&self.id).await?;
        self.round.session.monitor.load_estimated(&self.id, split.estimated_rows);
        if let Some(attempt) = self.attempt()
            && let Some(mend) = Mend::plan(self, attempt).await?
        {
            let (table, done) = (&self.layout.table.name, &self.stored.parts_done);
            tracing::info!(%table, done = done.len(), parts = attempt.parts.len(), "resuming the load");
            self.copy_parts(&attempt.parts, done).await?;
            mend.run(self).await?;
            return self.commit(self.finish_steps(), self.finished()).await;
        }
        if let [whole] = &split.parts[..] {
            let mut lease = self.round.writers.lease().await?;
            lease.writer.write(&self.start_steps(), None).await?;
            self.copy(&mut *lease.writer, Selection::Part(whole.clone())).await?;
            let store = &self.round.session.store;
            store.commit(&mut *lease.writer, &self.finish_steps(), self.finished()).await?;
            lease.give_back().await;
            return Ok(());
        }
        let attempt = Arc::new(Attempt {
            cut: self.round.snapshot.cut(),
            definition: self.layout.table.clone(),
            parts: split.parts,
            is_resumable: split.is_resumable && self.round.session.target.abilities().log.is_none(),
        });
        let mut started = vec![Update::Phase(
            self.id.clone(),
            TablePhase::Loading { into: self.into, attempt: Some(attempt.clone()) },
        )];
        if self.into != Destination::Scratch {
            started.push(Update::Definition(Arc::new(self.layout.table.clone())));
        }
        self.commit(self.start_steps(), started).await?;
        self.copy_parts(&attempt.parts, &BTreeSet::new()).await?;
        self.commit(self.finish_steps(), self.finished()).await
    }

    /// Leaves an empty table to fill, whatever an earlier attempt did.
    fn start_steps(&self) -> Vec<Step> {
        let earlier = self.attempt().map(|attempt| Layout::neutral(attempt.definition.clone()));
        let create = Ddl::CreateTable(self.written.clone());
        let steps: Vec<_> = match self.into {
            Destination::Created => earlier.map(Ddl::DropTable).into_iter().chain([create]).collect(),
            Destination::Existing => {
                let alter = schema::alter(&self.stored.definition, &self.layout);
                earlier.map(Ddl::Truncate).into_iter().chain(alter).collect()
            }
            Destination::Scratch => {
                let twins = earlier.map(|layout| layout.scratch()).into_iter().chain([self.written.clone()]);
                twins.map(Ddl::DropTable).chain([create]).collect()
            }
        };
        steps.into_iter().map(Step::Ddl).collect()
    }

    fn finish_steps(&self) -> Vec<Step> {
        failpoint::reach("load-before-finish");
        let steps = match self.into {
            Destination::Created => vec![Ddl::BuildKey(self.layout.clone())],
            Destination::Existing => Vec::new(),
            Destination::Scratch => {
                let (mut steps, old) = schema::rename_and_relax(&self.stored.definition, &self.layout.table);
                steps.push(Ddl::ReplaceRows { old, layout: self.layout.clone() });
                steps
            }
        };
        steps.into_iter().map(Step::Ddl).collect()
    }

    fn finished(&self) -> Vec<Update> {
        let phase = TablePhase::CatchingUp { position: self.round.snapshot.cut() };
        vec![Update::Definition(Arc::new(self.layout.table.clone())), Update::Phase(self.id.clone(), phase)]
    }

    async fn commit(&self, steps: Vec<Step>, updates: Vec<Update>) -> Result<()> {
        let mut lease = self.round.writers.lease().await?;
        self.round.session.store.commit(&mut *lease.writer, &steps, updates).await?;
        lease.give_back().await;
        Ok(())
    }

    /// After a failure no part is begun, but those under way are awaited: one cancelled in its commit
    /// might land without the next attempt knowing.
    async fn copy_parts(self: &Arc<Self>, parts: &[Part], done: &BTreeSet<usize>) -> Result<()> {
        let mut pending = parts.iter().cloned().enumerate().filter(|(index, _)| !done.contains(index));
        let (mut running, mut outcome) = (tokio::task::JoinSet::new(), Ok(()));
        loop {
            while outcome.is_ok()
                && running.len() < self.round.parallelism
                && let Some((index, part)) = pending.next()
            {
                running.spawn(self.clone().copy_part(index, part));
            }
            let Some(finished) = running.join_next().await else { return outcome };
            match finished? {
                Err(error) if !super::holds_one_table(&error) => return Err(error),
                finished => outcome = outcome.and(finished),
            }
        }
    }

    async fn copy_part(self: Arc<Self>, index: usize, part: Part) -> Result<()> {
        let mut lease = self.round.writers.lease().await?;
        self.copy(&mut *lease.writer, Selection::Part(part)).await?;
        failpoint::reach("part-before-commit");
        let done = vec![Update::PartDone(self.id.clone(), index)];
        self.round.session.store.commit(&mut *lease.writer, &[], done).await?;
        failpoint::reach("part-after-commit");
        lease.give_back().await;
        Ok(())
    }

    /// Reads and writes at once. The writer's transaction stays open.
    pub async fn copy(&self, writer: &mut dyn Writer, selection: Selection) -> Result<()> {
        let ((read, mut to_count), (counted, to_write)) =
            (queue::bounded::<Rows>(QUEUE_BYTES), queue::bounded(QUEUE_BYTES));
        let (snapshot, id) = (self.round.snapshot.clone(), self.id.clone());
        let reader =
            AbortOnDropHandle::new(tokio::spawn(async move { snapshot.read(&id, selection, read).await }));
        let count = async move {
            while let Some(rows) = to_count.recv().await {
                self.round.session.monitor.loaded(&self.id, &rows);
                if counted.send(rows).await.is_err() {
                    break;
                }
            }
        };
        let ((), written) = tokio::join!(count, writer.load(&self.written, to_write));
        written?;
        reader.await?
    }
}
