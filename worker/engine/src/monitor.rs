//! What a worker tells the outside: the stages record here, and status, metrics and progress bars read.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, SystemTime},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tailrace_crds::{
    CheckpointStatus, LagStatus, Phase, ReplicationStatus, ReplicationTask, TablesStatus, TroubledTable,
};
use tailrace_model::{
    Error, Health, Kind, Position, Problem, Rows, Source, Table, TableId, TableName, TaskKey,
};
use tokio::sync::watch;

use crate::{
    apply::Batch,
    course::Ending,
    journal::{Record, Standing},
    metrics::METRICS,
    state::{TablePhase, TaskState},
    survey::Survey,
};

const TROUBLED_TABLES_MAX: usize = 20;
/// After this long with nothing to apply, the source counts as idle and the lag as zero.
const IDLE_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Observed>>);

#[derive(Default)]
struct Observed {
    generation: Option<i64>,
    reload: Option<String>,
    /// The ids of all requests, the latest last.
    reloads: Vec<String>,
    /// Completed or Stopped.
    rest: Option<Phase>,
    pending_changes: usize,
    /// Changes are enabled, so that there is a checkpoint to show.
    follows: bool,
    epoch: Option<i64>,
    state: Option<watch::Receiver<TaskState>>,
    /// Weak, so that a failed session's connections close.
    source: Option<Weak<dyn Source>>,
    shown: Option<(Position, String)>,
    manual_release: Option<String>,
    /// The session has got past whatever stopped the last one.
    is_flowing: bool,
    error: Option<Error>,
    refused: Vec<(TableName, Problem)>,
    waiting: usize,
    failed_loads: BTreeMap<TableId, Problem>,
    loads: BTreeMap<TableId, TableProgress>,
    survey_warnings: Vec<Problem>,
    health: Health,
    delay: Option<Delay>,
    loaded_rows: u64,
    applied_changes: u64,
}

/// A table that is loading.
#[derive(Clone, Debug)]
pub struct TableProgress {
    pub name: String,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
}

/// The way of the latest batch's first transaction.
#[derive(Clone, Copy)]
struct Delay {
    committed: SystemTime,
    read: SystemTime,
    applied: Option<SystemTime>,
}

/// Takes a table off the list of loads when it is dropped.
pub(crate) struct LoadGuard(Monitor, TableId);

impl Drop for LoadGuard {
    fn drop(&mut self) {
        self.0.lock().loads.remove(&self.1);
    }
}

impl Monitor {
    fn lock(&self) -> MutexGuard<'_, Observed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn loads(&self) -> Vec<TableProgress> {
        self.lock().loads.values().cloned().collect()
    }

    /// The task as it stands. This also brings the gauges up to date.
    pub fn report(&self) -> ReplicationStatus {
        let mut observed = self.lock();
        let (tables, (source, apply)) = (observed.tables(), observed.lag());
        let phase = match &observed.error {
            Some(error) if error.kind != Kind::Transient => Phase::Stalled,
            None if tables.held > 0 && tables.replicating + tables.held == tables.selected => Phase::Stalled,
            None if let Some(rest) = observed.rest => rest,
            None if observed.is_flowing && tables.replicating == tables.selected => Phase::Replicating,
            _ if tables.replicating + tables.held < tables.selected => Phase::Loading,
            _ => Phase::Pending,
        };
        METRICS.stalled.set((phase == Phase::Stalled).into());
        METRICS.lag_seconds.with_label_values(&["source"]).set(source.as_secs_f64());
        METRICS.lag_seconds.with_label_values(&["apply"]).set(apply.as_secs_f64());
        let loading = tables.selected - tables.replicating - tables.held;
        for (state, count) in
            [("replicating", tables.replicating), ("held", tables.held), ("loading", loading)]
        {
            METRICS.tables.with_label_values(&[state]).set(count);
        }
        let (checkpoint, (skipped, skip_warning)) = (observed.checkpoint(), observed.skipped());
        ReplicationStatus {
            observed_generation: observed.generation,
            last_reload: observed
                .state
                .as_ref()
                .and_then(|state| {
                    observed.reloads.iter().rfind(|id| state.borrow().reloads_done.contains(*id))
                })
                .cloned(),
            observed_reload: observed.reload.clone(),
            phase,
            skipped_rows: skipped as i64,
            duplicate_rows: METRICS.duplicate_rows.get() as i64,
            cut_values: METRICS.cut_values.get() as i64,
            epoch: observed.epoch,
            installation: observed.state.as_ref().and_then(|state| state.borrow().installation.clone()),
            lag: checkpoint.as_ref().map(|_| LagStatus {
                source: show(source),
                apply: show(apply),
                total: show(source + apply),
            }),
            checkpoint,
            manual_release: observed.manual_release.clone(),
            retained_log_bytes: observed.health.retained_log_bytes.map(|bytes| bytes as i64),
            loaded_rows: observed.loaded_rows as i64,
            applied_changes: observed.applied_changes as i64,
            error: observed.error.as_ref().map(|error| Problem::clone(&error.problem)),
            warnings: skip_warning
                .iter()
                .chain(&observed.survey_warnings)
                .chain(&observed.health.warnings)
                .take(TROUBLED_TABLES_MAX)
                .cloned()
                .collect(),
            tables,
            ..ReplicationStatus::default()
        }
    }

    pub(crate) fn first_trouble(&self) -> Option<Error> {
        let troubled = self.lock().tables().troubled.into_iter().next()?;
        Some(Error { kind: Kind::Setup, problem: Box::new(troubled.error) })
    }

    /// The row for the control table of statuses.
    pub(crate) fn standing(&self) -> Record {
        let (report, observed) = (self.report(), self.lock());
        let restart = observed
            .state
            .as_ref()
            .and_then(|state| state.borrow().checkpoint)
            .map(|checkpoint| checkpoint.restart);
        let tail = restart
            .zip(observed.source.as_ref().and_then(Weak::upgrade))
            .map(|(restart, source)| source.show(restart));
        Record::Status(Box::new(Standing { report, tail, pending_changes: observed.pending_changes }))
    }

    pub(crate) fn observed(&self, task: &ReplicationTask) {
        let mut observed = self.lock();
        observed.reloads = task
            .spec
            .reloads
            .iter()
            .cloned()
            .chain(task.requested_reload())
            .map(|reload| reload.id)
            .collect();
        observed.follows = task.spec.changes.enabled;
        (observed.generation, observed.reload) =
            (task.metadata.generation, task.requested_reload().map(|reload| reload.id));
    }

    pub(crate) fn ended(&self, ending: Ending) {
        if let Ending::Rest(phase) = ending {
            let mut observed = self.lock();
            (observed.rest, observed.error) = (Some(phase), None);
        }
    }

    pub(crate) fn batching(&self, changes: usize) {
        self.lock().pending_changes = changes;
    }

    /// What was true of the old manifest says nothing about the new one.
    pub(crate) fn edited(&self) {
        let mut observed = self.lock();
        (observed.is_flowing, observed.error, observed.rest) = (false, None, None);
    }

    pub(crate) fn claimed(&self, epoch: i64) {
        self.lock().epoch = Some(epoch);
    }

    pub(crate) fn session_began(
        &self,
        state: watch::Receiver<TaskState>,
        source: &Arc<dyn Source>,
        key: &TaskKey,
    ) {
        let mut observed = self.lock();
        observed.manual_release = source.manual_release(key);
        (observed.state, observed.source) = (Some(state), Some(Arc::downgrade(source)));
        observed.checkpoint();
    }

    pub(crate) fn surveyed(&self, survey: &Survey) {
        let mut observed = self.lock();
        observed.refused = survey.refused.values().cloned().collect();
        (observed.waiting, observed.survey_warnings) = (survey.waiting, survey.warnings.clone());
    }

    pub(crate) fn source_health(&self, health: Health) {
        METRICS.retained_log_bytes.set(health.retained_log_bytes.unwrap_or_default() as i64);
        self.lock().health = health;
    }

    pub(crate) fn flowing(&self) {
        let mut observed = self.lock();
        observed.is_flowing = true;
        if observed.error.take().is_some() {
            tracing::info!("changes are flowing again");
        }
        observed.checkpoint();
    }

    pub(crate) fn is_flowing(&self) -> bool {
        self.lock().is_flowing
    }

    /// Returns whether the fault is news.
    pub(crate) fn failed(&self, error: &Error) -> bool {
        METRICS.errors.with_label_values(&[&error.problem.code]).inc();
        let mut observed = self.lock();
        (observed.is_flowing, observed.rest) = (false, None);
        observed.error.replace(error.clone()).as_ref() != Some(error)
    }

    pub(crate) fn load_began(&self, table: &Table) -> LoadGuard {
        let progress = TableProgress { name: table.name.to_string(), rows: 0, estimated_rows: None };
        self.lock().loads.insert(table.id.clone(), progress);
        LoadGuard(self.clone(), table.id.clone())
    }

    pub(crate) fn load_estimated(&self, id: &TableId, rows: Option<u64>) {
        self.lock().loads.entry(id.clone()).and_modify(|load| load.estimated_rows = rows);
    }

    pub(crate) fn loaded(&self, id: &TableId, rows: &Rows) {
        METRICS.loaded_rows.inc_by(rows.count as u64);
        METRICS.loaded_bytes.inc_by(rows.bytes.len() as u64);
        let mut observed = self.lock();
        observed.loaded_rows += rows.count as u64;
        observed.loads.get_mut(id).into_iter().for_each(|load| load.rows += rows.count as u64);
    }

    pub(crate) fn load_failed(&self, id: &TableId, problem: &Problem) {
        self.lock().failed_loads.insert(id.clone(), problem.clone());
    }

    pub(crate) fn load_succeeded(&self, id: &TableId) {
        self.lock().failed_loads.remove(id);
    }

    pub(crate) fn applying(&self, batch: &Batch) {
        let micros =
            batch.changes.transactions().iter().find_map(|transaction| transaction.commit?.time_micros);
        if let Some(micros) = micros.and_then(|micros| u64::try_from(micros).ok()) {
            let committed = SystemTime::UNIX_EPOCH + Duration::from_micros(micros);
            self.lock().delay = Some(Delay { committed, read: batch.read_at, applied: None });
        }
    }

    /// Returns how long its first transaction took from the source to the target.
    pub(crate) fn applied(&self, batch: &Batch) -> Duration {
        let count = (batch.changes.len() - batch.alterations.len()) as u64;
        METRICS.applied_changes.inc_by(count);
        let mut observed = self.lock();
        observed.applied_changes += count;
        if let Some(delay) = &mut observed.delay {
            delay.applied.get_or_insert_with(SystemTime::now);
        }
        let (source, apply) = observed.lag();
        source + apply
    }
}

impl Observed {
    fn tables(&self) -> TablesStatus {
        let mut tables =
            TablesStatus { selected: (self.refused.len() + self.waiting) as i64, ..Default::default() };
        let state = self.state.as_ref().map(watch::Receiver::borrow);
        let mut troubled: Vec<_> = self.refused.iter().map(|(name, problem)| (name, problem)).collect();
        for (id, table) in state.iter().flat_map(|state| &state.tables) {
            let name = &table.definition.name;
            match &table.phase {
                TablePhase::Retired | TablePhase::Dropped => continue,
                TablePhase::Streaming { .. } | TablePhase::Loaded => tables.replicating += 1,
                TablePhase::Suspended { problem } | TablePhase::Held { problem, .. } => {
                    troubled.push((name, problem))
                }
                TablePhase::Loading { .. } => {
                    troubled.extend(self.failed_loads.get(id).map(|problem| (name, problem)))
                }
                TablePhase::CatchingUp(_) => {}
            }
            tables.selected += 1;
        }
        tables.held = troubled.len() as i64;
        tables.summary = format!("{}/{}", tables.replicating, tables.selected);
        tables.troubled = (troubled.into_iter().take(TROUBLED_TABLES_MAX))
            .map(|(name, problem)| TroubledTable { name: name.to_string(), error: problem.clone() })
            .collect();
        tables
    }

    fn skipped(&self) -> (u64, Option<Problem>) {
        let state = self.state.as_ref().map(watch::Receiver::borrow);
        let tables =
            || state.iter().flat_map(|state| state.tables.values()).filter(|table| table.skipped > 0);
        let total = tables().map(|table| table.skipped).sum();
        let warning = tables().max_by_key(|table| table.skipped).map(|worst| {
            let message = format!(
                "rows skipped by spec.onError: {total}, of which {} in table {}",
                worst.skipped, worst.definition.name
            );
            Problem::new(
                "rows-skipped",
                message,
                "see `tailrace exceptions` for those that were logged, or reload the tables",
            )
        });
        (total, warning)
    }

    /// Only a source can spell a position, so the last spelling is kept for while there is none.
    fn checkpoint(&mut self) -> Option<CheckpointStatus> {
        let checkpoint = self.state.as_ref()?.borrow().checkpoint.filter(|_| self.follows)?;
        if self.shown.as_ref().is_none_or(|(position, _)| *position != checkpoint.position)
            && let Some(source) = self.source.as_ref().and_then(Weak::upgrade)
        {
            self.shown = Some((checkpoint.position, source.show(checkpoint.position)));
        }
        let commit_time =
            checkpoint.commit_time_micros.and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
        Some(CheckpointStatus { position: self.shown.clone()?.1, commit_time: commit_time.map(Time) })
    }

    /// A batch that is still being written, or is stalled, makes the lag grow.
    fn lag(&self) -> (Duration, Duration) {
        let is_idle =
            |delay: &Delay| delay.applied.is_some_and(|at| at.elapsed().is_ok_and(|age| age > IDLE_AFTER));
        let Some(delay) = self.delay.filter(|delay| !is_idle(delay)) else { return Default::default() };
        let between = |from, to: SystemTime| to.duration_since(from).unwrap_or_default();
        (
            between(delay.committed, delay.read),
            between(delay.read, delay.applied.unwrap_or_else(SystemTime::now)),
        )
    }
}

fn show(lag: Duration) -> String {
    match lag.as_secs() {
        0 => format!("{}ms", lag.as_millis()),
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}
