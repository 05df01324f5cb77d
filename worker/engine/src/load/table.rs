//! Loads one table, in parts that are each committed with the record that they are done.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use foldhash::HashSet;
use tailrace_crds::KeyCreation;
use tailrace_model::{Division, Error, Kind, Layout, Part, Result, Selection, Split, Step, TableId};
use tailrace_transform::Design;

use super::{Round, mend::Mend};
use crate::{
    apply::tolerates,
    failpoint,
    mapping::{Mapping, Projection},
    route::{Request, needs_reload},
    state::{Attempt, Destination, Standpoint, TablePhase, TableState, Update},
};

pub(super) struct TableLoad {
    pub round: Arc<Round>,
    pub id: TableId,
    /// The table in the snapshot.
    pub layout: Arc<Layout>,
    pub mapping: Arc<Mapping>,
    pub design: Design,
    pub projection: Projection,
    pub into: Destination,
    pub stored: TableState,
    /// The keys so far, if duplicates are to be left out.
    pub seen: Option<Mutex<HashSet<Box<[u8]>>>>,
}

pub(super) async fn load(round: Arc<Round>, id: TableId) -> Result<()> {
    let session = round.session.clone();
    let stored = session.store.state().tables.get(&id).cloned();
    let Some(stored @ TableState { phase: TablePhase::Loading { into, .. }, .. }) = stored else {
        return Err(Error::internal("a table that is not loading was given to the loader"));
    };
    let layout = round.snapshot.layout(&id)?;
    let mapping = if into == Destination::Scratch {
        stored.mapping.for_reload(&session.spec.ddl)
    } else {
        Mapping::clone(&stored.mapping)
    };
    let mapping = Mapping {
        is_stale: session.spec.store_changes.replaces_apply(),
        ..mapping.following(&session.rules, &layout.table.name)
    };
    let design = mapping.design(&layout.table);
    design.keeps_concealed(
        &stored.mapping.following(&session.rules, &stored.definition.name).design(&stored.definition),
        &layout.table,
    )?;
    let is_merged = mapping.recipe.is_merged() || stored.mapping.recipe.is_merged();
    if is_merged
        && (into != Destination::Appended
            || (&mapping.recipe, &design.table.columns)
                != (&stored.mapping.recipe, &stored.in_target().columns))
    {
        return Err(needs_reload(
            &layout.table.name,
            "it shares its target table, which it cannot change or refill alone",
        )
        .into());
    }
    let dedupes = session.per_table.get(&layout.table.name, |table| table.eliminate_duplicates);
    let dedupes =
        dedupes.unwrap_or(session.spec.full_load.eliminate_duplicates) && !layout.table.key.is_empty();
    let (projection, mapping, seen) =
        (mapping.project(&layout, &session.rules)?, Arc::new(mapping), dedupes.then(Mutex::default));
    let load = Arc::new(TableLoad { round, id, layout, mapping, design, projection, into, stored, seen });
    let _progress = session.monitor.load_began(&load.layout.table);
    load.run().await?;
    failpoint::reach("load-finished");
    tracing::info!(table = %load.layout.table.name, "loaded");
    session.monitor.load_succeeded(&load.id);
    if !session.course.joins() {
        return Ok(());
    }
    let join =
        Request::Join { definition: Arc::new(load.layout.table.clone()), cut: load.round.snapshot.cut() };
    load.round.router.send(join).map_err(|_| Error::stopped())
}

impl TableLoad {
    pub fn attempt(&self) -> Option<&Arc<Attempt>> {
        match &self.stored.phase {
            TablePhase::Loading { attempt, .. } => attempt.as_ref(),
            _ => None,
        }
    }

    /// Where the rows of a layout of this table go.
    pub fn written(&self, layout: &Arc<Layout>) -> Arc<Layout> {
        if self.into.is_twin() { layout.scratch() } else { layout.clone() }
    }

    /// Whether parts from different snapshots could be mended into one table.
    pub fn is_resumable(&self) -> bool {
        let session = &self.round.session;
        session.spec.changes.enabled
            && self.seen.is_none()
            && !self.design.moves_key()
            && session.target.abilities().log.is_none()
    }

    async fn run(self: &Arc<Self>) -> Result<()> {
        let session = &self.round.session;
        let division = Division {
            segments: session.per_table.get(&self.layout.table.name, |table| table.segments.as_ref()),
            rows_per_part: session.spec.full_load.commit_rate.filter(|_| self.is_resumable()),
        };
        let split = self.round.snapshot.split(&self.id, division).await?;
        session.monitor.load_estimated(&self.id, split.estimated_rows);
        // An error policy could take a conflict between two snapshots for a real one.
        if let Some(attempt) = self.attempt()
            && !(matches!(self.into, Destination::Existing | Destination::Prepared)
                && tolerates(&session.spec.on_error))
            && let Some(mend) = Mend::plan(self, attempt).await?
        {
            let (table, done) = (&self.layout.table.name, &self.stored.parts_done);
            tracing::info!(%table, done = done.len(), parts = attempt.parts.len(), "resuming the load");
            let resumed = async {
                self.copy_parts(attempt, done).await?;
                mend.run(self).await
            };
            match resumed.await {
                Ok(()) => {
                    return self.commit(self.finish_steps(attempt.has_key).await?, self.finished()).await;
                }
                // Until the mend is over, rows from different snapshots may share a unique value.
                Err(error) if error.kind == Kind::Conflict => {
                    tracing::info!(%table, "loading the table again")
                }
                Err(error) => return Err(error),
            }
        }
        session.casualties.count(&session.store.state(), &self.id, |_| 0);
        self.run_afresh(split).await
    }

    async fn run_afresh(self: &Arc<Self>, split: Split) -> Result<()> {
        let (session, settings) = (&self.round.session, &self.round.session.spec.full_load);
        let has_key =
            settings.key_creation == KeyCreation::BeforeLoad && session.target.abilities().log.is_none();
        if let ([whole], None) = (&split.parts[..], settings.commit_rate) {
            let mut lease = self.round.writers.lease().await?;
            lease.writer.write(&self.start_steps(has_key), None).await?;
            self.copy(&mut *lease.writer, Selection::Part(whole.clone()), None).await?;
            session
                .store
                .commit(&mut *lease.writer, self.finish_steps(has_key).await?, self.finished())
                .await?;
            lease.give_back().await;
            return Ok(());
        }
        let attempt = Arc::new(Attempt {
            cut: self.round.snapshot.cut(),
            definition: self.layout.table.clone(),
            is_resumable: split.is_resumable && self.is_resumable(),
            parts: split.parts,
            has_key,
            recipe: self.mapping.recipe.clone(),
        });
        let mut started = vec![Update::Phase(
            self.id.clone(),
            TablePhase::Loading { into: self.into, attempt: Some(attempt.clone()) },
        )];
        if !self.into.is_twin() {
            started.push(Update::Definition(Arc::new(self.layout.table.clone())));
            started.push(Update::Mapping(self.id.clone(), self.mapping.clone()));
        }
        self.commit(self.start_steps(has_key), started).await?;
        self.copy_parts(&attempt, &BTreeSet::new()).await?;
        self.commit(self.finish_steps(has_key).await?, self.finished()).await
    }

    fn finished(&self) -> Vec<Update> {
        let (session, id) = (&self.round.session, || self.id.clone());
        let phase = match session.spec.changes.enabled {
            true => TablePhase::CatchingUp(Standpoint::at(self.round.snapshot.cut())),
            false => TablePhase::Loaded,
        };
        let skipped = session.casualties.count(&session.store.state(), &self.id, |count| count);
        let mut updates = vec![Update::Phase(id(), phase)];
        updates.extend(
            (*self.stored.definition != self.layout.table)
                .then(|| Update::Definition(Arc::new(self.layout.table.clone()))),
        );
        updates.extend(
            (self.mapping != self.stored.mapping).then(|| Update::Mapping(id(), self.mapping.clone())),
        );
        updates.extend((skipped + self.stored.skipped > 0).then(|| Update::Skipped(id(), skipped)));
        updates
    }

    async fn commit(&self, steps: Vec<Step>, updates: Vec<Update>) -> Result<()> {
        let mut lease = self.round.writers.lease().await?;
        self.round.session.store.commit(&mut *lease.writer, steps, updates).await?;
        lease.give_back().await;
        Ok(())
    }

    /// After a failure no part is begun, but those under way are awaited: one cancelled in its commit
    /// might land without the next attempt knowing.
    async fn copy_parts(self: &Arc<Self>, attempt: &Attempt, done: &BTreeSet<usize>) -> Result<()> {
        // Which record is the first of its key must not depend on a race.
        let parallelism = if self.seen.is_some() { 1 } else { self.round.parallelism };
        // A part that can be resumed is about that size already, and must commit as a whole.
        let commit_rate = self.round.session.spec.full_load.commit_rate.filter(|_| !attempt.is_resumable);
        let mut pending =
            attempt.parts.iter().cloned().enumerate().filter(|(index, _)| !done.contains(index));
        let (mut running, mut outcome) = (tokio::task::JoinSet::new(), Ok(()));
        loop {
            while outcome.is_ok()
                && running.len() < parallelism
                && let Some((index, part)) = pending.next()
            {
                running.spawn(self.clone().copy_part(index, part, commit_rate));
            }
            let Some(finished) = running.join_next().await else { return outcome };
            match finished? {
                Err(error) if !super::holds_one_table(&error) => return Err(error),
                finished => outcome = outcome.and(finished),
            }
        }
    }

    async fn copy_part(self: Arc<Self>, index: usize, part: Part, commit_rate: Option<u32>) -> Result<()> {
        let mut lease = self.round.writers.lease().await?;
        let mut updates = self.copy(&mut *lease.writer, Selection::Part(part), commit_rate).await?;
        failpoint::reach("part-before-commit");
        updates.push(Update::PartDone(self.id.clone(), index));
        self.round.session.store.commit(&mut *lease.writer, Vec::new(), updates).await?;
        failpoint::reach("part-after-commit");
        lease.give_back().await;
        Ok(())
    }
}
