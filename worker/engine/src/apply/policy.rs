//! Finds the changes that a target refuses, and does with each what the error policy says.
//!
//! Folding is only an optimisation, so only a change that fails alone, in the source's order, is a
//! fault. Halving finds it while the rest still go in sets.

use std::{
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use foldhash::{HashMap, HashSet};
use tailrace_crds::{ConflictAction, ErrorAction, ErrorSettings, EscalationAction};
use tailrace_model::{
    Cell, Change, Column, Ddl, Error, Kind, Operation, Problem, Purpose, Result, Row, RowBuilder, Step,
    TableId, Writer,
};

use super::{
    batch::{Batch, Origin},
    plan::{Mode, ordered},
};
use crate::{
    metrics::METRICS,
    route::needs_reload,
    session::Session,
    state::{TablePhase, TaskState, Update},
};

/// So few changes are written one by one, since a fold may be all that is wrong with them.
const FEW_CHANGES: usize = 16;

/// What the policy has done in this session.
#[derive(Default)]
pub(crate) struct Casualties(Mutex<Tally>);

#[derive(Default)]
pub(crate) struct Tally {
    /// Their changes may still be in batches, and are left out.
    pub suspended: HashSet<TableId>,
    skipped: HashMap<TableId, u64>,
}

impl Casualties {
    pub fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes a table's count of skipped rows, which may be ahead of the stored one, and returns it.
    pub fn count(&self, state: &TaskState, id: &TableId, change: impl FnOnce(u64) -> u64) -> u64 {
        let mut tally = self.lock();
        let skipped = tally
            .skipped
            .entry(id.clone())
            .or_insert_with(|| state.tables.get(id).map_or(0, |table| table.skipped));
        *skipped = change(*skipped);
        *skipped
    }
}

/// Writes within a target transaction that its owner commits, with `updates`.
pub(crate) struct Isolator<'a> {
    pub session: &'a Session,
    pub writer: &'a mut dyn Writer,
    pub updates: &'a mut Vec<Update>,
}

pub(super) fn mode_for(changes: &Range<usize>, usual: Mode) -> Mode {
    if changes.len() <= FEW_CHANGES && !usual.keeps_order() { Mode::Strict } else { usual }
}

pub(super) fn halves(range: Range<usize>) -> [Range<usize>; 2] {
    let middle = range.start.midpoint(range.end);
    [middle..range.end, range.start..middle]
}

impl Isolator<'_> {
    pub async fn write(&mut self, batch: &Batch, changes: Range<usize>, usual: Mode) -> Result<()> {
        let mut pending = vec![changes];
        while let Some(range) = pending.pop() {
            let plan =
                batch.plan(range.clone(), mode_for(&range, usual), &self.session.casualties.lock().suspended);
            match self.writer.write(&plan.steps, None).await {
                Ok(()) => self.updates.extend(plan.updates),
                Err(error) if !error.kind.is_refusal() || range.is_empty() => return Err(error),
                Err(_) if range.len() > 1 => pending.extend(halves(range)),
                Err(error) => self.settle(batch, range.start, error).await?,
            }
        }
        Ok(())
    }

    /// For a change that is refused alone.
    async fn settle(&mut self, batch: &Batch, index: usize, error: Error) -> Result<()> {
        let change = batch.changes.get(index);
        let at = batch
            .alterations_from(index)
            .next()
            .and_then(|alteration| alteration.at)
            .filter(|_| change.operation == Operation::Define);
        if let Some(at) = at.filter(|_| self.session.spec.on_error.table_error == ErrorAction::Stall) {
            // A schema change that the target refuses holds only its table, and is tried again later.
            self.stop(
                change,
                TablePhase::Held { at, kinds: Vec::new(), approval: String::new(), problem: *error.problem },
            );
        } else if !self.relax(change).await? {
            self.resolve(change, error, &batch.origin).await?;
        }
        Ok(())
    }

    fn stop(&mut self, change: Change<'_>, phase: TablePhase) {
        let id = &change.layout.table.id;
        self.updates.push(Update::Phase(id.clone(), phase));
        self.session.casualties.lock().suspended.insert(id.clone());
    }

    /// A NULL in the log proves that its column allowed one for a time, whatever the source says now.
    /// Returns whether the change has been written.
    async fn relax(&mut self, change: Change<'_>) -> Result<bool> {
        let table = &change.layout.table;
        let cells = change.after.into_iter().flat_map(Row::cells).zip(&table.columns).enumerate();
        let nulls = cells.filter(|(index, (cell, column))| {
            *cell == Cell::Null && !column.nullable && !table.key.contains(index)
        });
        let allow = |column: &Column| {
            Step::Ddl(Ddl::AllowNull { table: table.name.clone(), column: column.name.clone() })
        };
        let mut steps: Vec<_> = nulls.map(|(_, (_, column))| allow(column)).collect();
        if steps.is_empty() || change.layout.is_scratch || self.session.target.abilities().log.is_some() {
            return Ok(false);
        }
        steps.extend(ordered(&[change]));
        match self.writer.write(&steps, None).await {
            Err(error) if error.kind.is_refusal() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn resolve(&mut self, change: Change<'_>, mut error: Error, origin: &Origin) -> Result<()> {
        let policy = &self.session.spec.on_error;
        let action = match (origin, error.kind, change.operation) {
            // History has every change, or the task does not go on.
            _ if change.layout.purpose == Purpose::History => Some(ErrorAction::Stall),
            (Origin::Repair(_), Kind::Conflict, Operation::Delete) => return Ok(()),
            (Origin::Repair(_), Kind::Conflict, _) => None,
            (Origin::Repair(_), ..) => Some(ErrorAction::Log),
            (_, Kind::Conflict, Operation::Insert | Operation::Update)
                if change.layout.purpose == Purpose::LenientReplica =>
            {
                None
            }
            (_, Kind::Conflict, Operation::Insert) => policy.insert_conflict.as_error_action(),
            (_, Kind::Conflict, Operation::Update) => policy.update_conflict.as_error_action(),
            (_, Kind::Conflict, Operation::Delete) => Some(policy.delete_conflict),
            (_, Kind::Table, _) => Some(policy.table_error),
            _ => Some(policy.data_error),
        };
        let action = match action {
            Some(action) => action,
            None => match self.upsert(change).await {
                Err(refusal) if refusal.kind.is_refusal() => {
                    // A second conflict only says that the first was not about this row's key.
                    if refusal.kind != Kind::Conflict {
                        error = refusal;
                    }
                    if matches!(origin, Origin::Repair(_)) { ErrorAction::Log } else { policy.data_error }
                }
                outcome => return outcome.inspect(|()| METRICS.upserted_rows.inc()),
            },
        };
        self.act(action, change, error).await
    }

    /// An insert becomes an update of the row that is there, and an update an insert.
    async fn upsert(&mut self, change: Change<'_>) -> Result<()> {
        let mut whole = Vec::new();
        let other = match (change.operation, change.after) {
            (Operation::Update, Some(after)) => {
                let mut row = RowBuilder::new(&mut whole, change.layout.table.columns.len());
                for (column, cell) in after.cells().enumerate() {
                    match (cell, change.before.map(|before| before.cell(column))) {
                        (Cell::Unchanged, None | Some(Cell::Unchanged)) => {
                            let message = format!(
                                "an update finds no row, and lacks the unchanged value of {}",
                                change.layout.column_label(column)
                            );
                            return Err(Error::data(
                                "incomplete-row",
                                message,
                                "reload the table; in PostgreSQL, REPLICA IDENTITY FULL prevents this",
                            ));
                        }
                        (Cell::Unchanged, Some(cell)) | (cell, _) => row.cell(cell),
                    }
                }
                Change { operation: Operation::Insert, before: None, after: Some(Row::new(&whole)), ..change }
            }
            _ if change.layout.table.key.is_empty() || change.layout.table.key_is_deferrable => {
                Change { operation: Operation::Update, before: change.after, ..change }
            }
            _ => Change { operation: Operation::Update, ..change },
        };
        self.writer.write(ordered(&[other]).as_slice(), None).await
    }

    async fn act(&mut self, action: ErrorAction, change: Change<'_>, mut error: Error) -> Result<()> {
        let (session, table) = (self.session, &change.layout.table);
        let is_loading =
            session.store.state().tables.get(&table.id).is_some_and(|table| table.phase.is_loading());
        let skipped = session.casualties.count(&session.store.state(), &table.id, |count| count);
        let escalation =
            session.spec.on_error.escalation.as_ref().filter(|escalation| skipped >= escalation.after.into());
        let action = match (action, escalation) {
            (ErrorAction::Stall | ErrorAction::SuspendTable, _) => action,
            // Whatever came after a skipped schema change would be wrong too.
            _ if matches!(change.operation, Operation::Define | Operation::Truncate) => {
                ErrorAction::SuspendTable
            }
            (_, Some(escalation)) => {
                error.problem.message += &format!(
                    "; {skipped} rows of the table have been skipped, which spec.onError.escalation allows no more of"
                );
                if escalation.action == EscalationAction::Stall {
                    ErrorAction::Stall
                } else {
                    ErrorAction::SuspendTable
                }
            }
            (_, None) => action,
        };
        match action {
            ErrorAction::SuspendTable if !is_loading => self.suspend(change, &error.problem),
            ErrorAction::Stall | ErrorAction::SuspendTable => return Err(error),
            ErrorAction::Log | ErrorAction::Ignore => {
                if let Some(journal) = session.store.journal.as_ref().filter(|_| action == ErrorAction::Log) {
                    self.writer.write(&[journal.exception(change, &error)], None).await?;
                }
                let skipped = session.casualties.count(&session.store.state(), &table.id, |count| count + 1);
                self.updates.push(Update::Skipped(table.id.clone(), skipped));
                METRICS
                    .skipped_rows
                    .with_label_values(&[if action == ErrorAction::Log { "logged" } else { "ignored" }])
                    .inc();
            }
        }
        Ok(())
    }

    fn suspend(&mut self, change: Change<'_>, cause: &Problem) {
        let id = &change.layout.table.id;
        let name = self.session.store.state().tables.get(id).map(|table| table.definition.name.clone());
        let problem = needs_reload(name.as_ref().unwrap_or(&change.layout.table.name), &cause.message);
        self.stop(change, TablePhase::Suspended { problem });
    }
}

/// Whether a refused row might be anything other than a stall.
pub(crate) fn tolerates(policy: &ErrorSettings) -> bool {
    [policy.insert_conflict, policy.update_conflict] != [ConflictAction::Stall; 2]
        || [policy.delete_conflict, policy.data_error, policy.table_error] != [ErrorAction::Stall; 3]
}
