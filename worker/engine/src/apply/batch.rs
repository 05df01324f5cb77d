//! A batch of changes on its way to the target, and the steps that write it.

use std::{ops::Range, time::SystemTime};

use foldhash::HashMap;
use tailrace_crds::ApplyMode;
use tailrace_model::{Change, Changes, Ddl, Operation, Position, Step, TableId, Transaction};

use super::fold::fold;
use crate::state::Update;

/// Whole transactions, or one piece of a transaction that is too large for a batch.
pub(crate) struct Batch {
    pub changes: Changes,
    /// One for each [`Operation::Define`] in `changes`, in order.
    pub alterations: Vec<Alteration>,
    pub origin: Origin,
    /// When its first change was read.
    pub read_at: SystemTime,
}

#[derive(Default)]
pub(crate) struct Alteration {
    pub ddl: Vec<Ddl>,
    pub updates: Vec<Update>,
}

pub(crate) enum Origin {
    /// The stream, which moves the checkpoint. `joining` are the tables that take its changes but
    /// still have a position of their own.
    Stream { joining: Vec<(TableId, Position)> },
    /// The cached changes of a table that has been loaded.
    Cache(TableId),
}

/// How changes become steps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Tables(ApplyMode),
    Log,
}

/// What to write for some of a batch's transactions.
#[derive(Default)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub updates: Vec<Update>,
}

impl Batch {
    pub fn all(&self) -> Range<usize> {
        0..self.changes.transactions().len()
    }

    /// The indexes of the changes of these transactions.
    pub fn changes_of(&self, transactions: Range<usize>) -> Range<usize> {
        match &self.changes.transactions()[transactions] {
            [] => 0..0,
            [first, .., last] | [first @ last] => first.changes.start..last.changes.end,
        }
    }

    pub fn plan(&self, transactions: Range<usize>, mode: Mode) -> Plan {
        let range = self.changes_of(transactions.clone());
        let earlier =
            self.changes.range(0..range.start).filter(|change| change.operation == Operation::Define);
        let alterations = self.alterations.iter().skip(earlier.count());
        let transactions = &self.changes.transactions()[transactions];
        let mut plan = match mode {
            Mode::Tables(mode) => self.plan_for_tables(range, alterations, mode),
            Mode::Log => self.plan_for_log(transactions, alterations),
        };
        let notes = transactions.iter().flat_map(|transaction| &transaction.notes);
        plan.updates.extend(notes.cloned().map(Update::Note));
        plan
    }

    fn plan_for_log<'a>(
        &self,
        transactions: &[Transaction],
        mut alterations: impl Iterator<Item = &'a Alteration>,
    ) -> Plan {
        let (mut plan, mut run) = (Plan::default(), Changes::default());
        for transaction in transactions {
            for change in self.changes.range(transaction.changes.clone()) {
                if change.operation != Operation::Define {
                    run.begin(transaction.order);
                    run.push(change);
                } else if let Some(alteration) = alterations.next() {
                    plan.steps.push(Step::Ordered(std::mem::take(&mut run)));
                    plan.alter(alteration);
                }
            }
            transaction.commit.into_iter().for_each(|commit| run.commit(commit));
        }
        plan.steps.push(Step::Ordered(run));
        plan
    }

    fn plan_for_tables<'a>(
        &self,
        range: Range<usize>,
        mut alterations: impl Iterator<Item = &'a Alteration>,
        mode: ApplyMode,
    ) -> Plan {
        let (mut plan, mut rows) = (Plan::default(), Vec::with_capacity(range.len()));
        for change in self.changes.range(range) {
            match change.operation {
                Operation::Insert | Operation::Update | Operation::Delete => rows.push(change),
                Operation::Truncate => {
                    plan.add_rows(&mut rows, mode);
                    plan.steps.push(Step::Ddl(Ddl::Truncate(change.layout.clone())));
                }
                Operation::Define => {
                    let Some(alteration) = alterations.next() else { continue };
                    if !alteration.ddl.is_empty() {
                        plan.add_rows(&mut rows, mode);
                    }
                    plan.alter(alteration);
                }
            }
        }
        plan.add_rows(&mut rows, mode);
        plan
    }
}

impl Plan {
    fn alter(&mut self, alteration: &Alteration) {
        self.steps.extend(alteration.ddl.iter().cloned().map(Step::Ddl));
        self.updates.extend(alteration.updates.iter().cloned());
    }

    fn add_rows(&mut self, rows: &mut Vec<Change<'_>>, mode: ApplyMode) {
        match mode {
            _ if rows.is_empty() => {}
            ApplyMode::Transactional => self.steps.push(ordered(rows)),
            ApplyMode::BatchOptimized => {
                for table in by_table(rows) {
                    // A new layout may encode the same key in other bytes, so it is folded apart.
                    for run in table.chunk_by(|change, next| change.layout.serial == next.layout.serial) {
                        self.steps.push(fold(run[0].layout, run).map_or_else(|| ordered(run), Step::Net));
                    }
                }
            }
        }
        rows.clear();
    }
}

fn ordered(rows: &[Change<'_>]) -> Step {
    let mut changes = Changes::default();
    rows.iter().for_each(|change| changes.push(*change));
    Step::Ordered(changes)
}

/// Tables come in the order of their first change, which usually puts a parent before its children.
fn by_table<'a>(rows: &[Change<'a>]) -> Vec<Vec<Change<'a>>> {
    let (mut tables, mut places) = (Vec::new(), HashMap::default());
    for run in rows.chunk_by(|change, next| change.layout.serial == next.layout.serial) {
        let place = *places.entry(&run[0].layout.table.id).or_insert_with(|| {
            tables.push(Vec::new());
            tables.len() - 1
        });
        tables[place].extend_from_slice(run);
    }
    tables
}
