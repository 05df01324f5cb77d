//! Opens a session: connect, claim, read the state, prepare the source, admit tables.
//!
//! A task that has never run is checked first, so that bad input changes nothing on either side.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_crds::ReplicationTaskSpec;
use tailrace_model::{
    Claim, Error, Fence, Position, Preparation, Problem, Result, Source, Table, TableId, Target, TaskKey,
    Writer,
};
use tailrace_transform::Rulebook;

use crate::{
    apply::tolerates,
    course::{Course, Ending},
    failpoint,
    history::Sequence,
    journal::Journal,
    monitor::Monitor,
    patterns::PerTable,
    repair,
    session::{Outset, Session},
    state::{Checkpoint, Destination, TablePhase, TaskState, Update},
    store::Store,
    survey::{Survey, Surveyor},
    watcher,
    worker::{Connect, Options},
};

/// What a worker keeps from one session to the next.
pub(crate) struct Starter {
    connect: Arc<dyn Connect>,
    options: Options,
    monitor: Monitor,
    fence: Fence,
    claim: Claim,
    epoch: i64,
    /// Leaving tables whose last changes have been applied.
    settled: BTreeSet<TableId>,
}

pub(crate) fn new_fence(identity: &str) -> Fence {
    Fence { identity: identity.into(), token: hex::encode(rand::random::<[u8; 16]>()), session: 0 }
}

pub(crate) async fn read_state(target: &dyn Target, identity: &str) -> Result<TaskState> {
    TaskState::decode(&target.state(identity).await?)
}

pub(crate) fn read_rules(
    spec: &ReplicationTaskSpec,
    source: &dyn Source,
    target: &dyn Target,
    connect: &dyn Connect,
) -> Result<Rulebook> {
    let mut rules =
        Rulebook::new(spec, target.abilities().log.is_some(), |reference| connect.secret(reference))?;
    rules.doubts_deletes = !source.has_true_deletes();
    Ok(rules)
}

impl Starter {
    pub fn new(connect: Arc<dyn Connect>, identity: &str, options: Options, monitor: Monitor) -> Self {
        Self {
            connect,
            options,
            monitor,
            fence: new_fence(identity),
            claim: Claim::Take,
            epoch: 0,
            settled: BTreeSet::new(),
        }
    }

    pub async fn run_session(&mut self, spec: &ReplicationTaskSpec) -> Result<Ending> {
        let target = self.connect.target().await?;
        let source = self.connect.source(spec, Some(target.abilities())).await?;
        let rules = read_rules(spec, &*source, &*target, &*self.connect)?;
        let (state, mut survey) = self.claim_and_survey(&*source, &*target, spec, &rules).await?;
        if spec.store_changes.enabled || rules.reads_sequence() {
            let last = state.sequence.unwrap_or_default();
            survey.updates.push(Update::Sequence(Sequence { session: last.session + 1, ..last }));
        }
        let mut writer = target.writer(&self.fence).await?;
        let store = Store::new(state, Journal::new(&*target, &self.fence.identity));
        let stored_installation = store.state().installation.clone();
        let installation =
            stored_installation.clone().unwrap_or_else(|| hex::encode(rand::random::<[u8; 6]>()));
        if stored_installation.is_none() {
            store.commit(&mut *writer, Vec::new(), vec![Update::Installation(installation.clone())]).await?;
        }
        let key = TaskKey { identity: self.fence.identity.clone(), installation };
        let monitor = self.monitor.clone();
        monitor.session_began(store.subscribe(), &source, &key);
        monitor.surveyed(&survey);

        let run = async {
            let leaving = survey.leaving.clone();
            let from = self.prepare(spec, &*source, &key, &store, &mut *writer, survey).await?;
            let course = Course::of(spec, &store.state(), self.options.until_caught_up);
            let replays = self.options.replay_exceptions && course.joins();
            let repair = if replays { repair::prepare(&*source, &*target, &store).await? } else { None };
            let may_have_other_rows = !spec.full_load.enabled
                || tolerates(&spec.on_error)
                || store.state().tables.values().any(|table| table.mapping.has_other_rows);
            let session = Arc::new(Session {
                may_have_other_rows,
                mark: if spec.changes.enabled { source.now().await? } else { Position(u128::MAX) },
                spec: spec.clone(),
                per_table: PerTable::new(&spec.tables.settings)?,
                rules,
                course,
                source: source.clone(),
                target,
                fence: self.fence.clone(),
                store,
                monitor: monitor.clone(),
                leaving,
                activity: Default::default(),
                coupling: Default::default(),
                casualties: Default::default(),
            });
            if course.joins() {
                tracing::info!(from = source.show(from), "capturing changes");
            }
            let ending =
                session.clone().run(Outset { from, writer, repair, scratch: &self.options.scratch }).await?;
            if session.store.state().position() >= session.mark {
                self.settled = session.leaving.clone();
            }
            Ok(ending)
        };
        tokio::select! {
            ending = run => ending,
            never = watcher::follow_health(&*source, &key, &monitor) => match never {},
        }
    }

    async fn claim_and_survey(
        &mut self,
        source: &dyn Source,
        target: &dyn Target,
        spec: &ReplicationTaskSpec,
        rules: &Rulebook,
    ) -> Result<(TaskState, Survey)> {
        let settled = &self.settled;
        let unclaimed = read_state(target, &self.fence.identity).await?;
        let mut early_survey = None;
        if unclaimed.checkpoint.is_none() {
            let (of_source, of_target) = tokio::try_join!(source.check(), target.check())?;
            refuse(same_database(&of_source.site, &of_target.site).as_ref())?;
            refuse(of_source.faults.iter().chain(&of_target.faults).next())?;
            let survey = Surveyor { source, target, spec, rules, state: &unclaimed, settled, retries: true }
                .survey()
                .await?;
            refuse(survey.first_refusal())?;
            early_survey = Some(survey);
        }
        if self.claim == Claim::Take {
            self.connect.confirm_claim().await?;
        }
        self.fence.session += 1;
        let epoch = target.claim(&self.fence, self.claim).await?;
        // Only once: two workers that both kept taking the fence would take turns for ever.
        self.claim = Claim::Renew;
        self.epoch = epoch;
        self.monitor.claimed(epoch);
        failpoint::reach("claimed");
        let state = read_state(target, &self.fence.identity).await?;
        let survey = match early_survey {
            Some(survey) if state == unclaimed => survey,
            _ => {
                Surveyor { source, target, spec, rules, state: &state, settled, retries: true }
                    .survey()
                    .await?
            }
        };
        Ok((state, survey))
    }

    /// The survey's outcome is stored only after the source has shown that it is the one that the
    /// state describes. Returns where capture starts.
    async fn prepare(
        &self,
        spec: &ReplicationTaskSpec,
        source: &dyn Source,
        task: &TaskKey,
        store: &Store,
        writer: &mut dyn Writer,
        survey: Survey,
    ) -> Result<Position> {
        let Survey { steps, mut updates, .. } = survey;
        let mut planned = store.state().clone();
        let start_from = spec.changes.start_from.as_ref().filter(|_| planned.resume_position().is_none());
        let was_following = planned.resume_position().is_some();
        updates.iter().cloned().for_each(|update| planned.apply(update));
        let captured = planned
            .tables
            .values()
            .filter(|table| table.phase.is_captured() || table.phase == TablePhase::Loaded);
        let tables: Vec<_> = captured.map(|table| Table::clone(&table.definition)).collect();
        let loading: Vec<_> = planned
            .tables
            .iter()
            .filter(|(_, table)| table.phase.is_loading())
            .map(|(id, _)| id.clone())
            .collect();
        let (resume, is_one_off) =
            (planned.resume_position().filter(|_| was_following), self.options.until_caught_up);
        let begins_a_load =
            updates.iter().any(|update| matches!(update, Update::Phase(_, phase) if phase.is_loading()));
        let preparation = Preparation {
            task,
            tables: &tables,
            loading: &loading,
            begins_a_load,
            notes: &planned.notes,
            resume,
            start_from,
            reached: planned.furthest_position(),
            is_one_off,
        };
        let prepared = source.prepare(preparation).await?;
        failpoint::reach("prepared");
        if !prepared.reloads.is_empty() && !spec.full_load.enabled {
            let message = "the source has new rows to replace a table's with, but the full load is disabled";
            return Err(Error::setup("reload-not-run", message, "set spec.fullLoad.enabled to true"));
        }
        updates.extend(prepared.notes.into_iter().map(Update::Note));
        updates.extend(
            prepared.reloads.into_iter().map(|id| Update::Phase(id, TablePhase::load(Destination::Scratch))),
        );
        if resume.is_none() {
            let position = prepared.start;
            updates.push(Update::Checkpoint(Checkpoint {
                position,
                restart: position,
                commit_time_micros: None,
            }));
        }
        updates.push(Update::Epoch(self.epoch));
        let control_tables = store.journal.iter().flat_map(Journal::create_tables);
        store.commit(writer, control_tables.chain(steps).collect(), updates).await?;
        Ok(prepared.start)
    }
}

pub(crate) fn same_database(source: &Option<String>, target: &Option<String>) -> Option<Problem> {
    let (message, remedy) =
        ("the source and the target are the same database", "correct one of the Endpoints");
    (source.is_some() && source == target).then(|| Problem::new("same-database", message, remedy))
}

fn refuse(problem: Option<&Problem>) -> Result<()> {
    problem.map_or(Ok(()), |problem| Err(problem.clone().into()))
}
