//! The steps that write a run of a batch's changes.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use tailrace_model::{Change, Changes, Commit, Ddl, NetChanges, Operation, Purpose, Rows, Step, TableId};

use super::{
    batch::{Alteration, Batch},
    fold::{fold, rounds},
};
use crate::state::Update;

/// How changes become steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// Each key's net effect, table by table.
    Fold,
    /// The same, unless that would cancel an insert, which might have met a conflict.
    WaryFold,
    /// Every change, in order for each key, table by table.
    Rounds,
    /// Every change, in the source's order.
    Strict,
    /// The same, with truncates and transaction marks, for a target that keeps a log.
    Log,
}

impl Mode {
    pub fn keeps_order(self) -> bool {
        matches!(self, Self::Strict | Self::Log)
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub updates: Vec<Update>,
}

impl Batch {
    /// Leaves out the changes of the tables in `without`.
    pub fn plan(&self, range: Range<usize>, mode: Mode, without: &HashSet<TableId>) -> Plan {
        let mut alterations = self.alterations_from(range.start);
        let mut planner = Planner { plan: Plan::default(), mode, rows: Vec::new(), log: Changes::default() };
        let transactions = self.changes.transactions();
        // A batch may begin with nothing but the end of a transaction, which a log needs for its time.
        let first = transactions
            .partition_point(|transaction| range.start > 0 && transaction.changes.end <= range.start);
        for transaction in transactions[first..]
            .iter()
            .take_while(|transaction| transaction.changes.start < range.end || transaction.changes.end == 0)
        {
            let share = transaction.changes.start.max(range.start)..transaction.changes.end.min(range.end);
            for change in self.changes.range(share.clone()) {
                let alteration =
                    if change.operation == Operation::Define { alterations.next() } else { None };
                match (alteration, change.operation) {
                    _ if !without.is_empty() && without.contains(&change.layout.table.id) => {}
                    (Some(alteration), _) => planner.alter(alteration),
                    _ if mode == Mode::Log => {
                        planner.log.begin(transaction.order);
                        planner.log.push(change);
                    }
                    (_, Operation::Truncate) => planner.add(Ddl::Truncate(change.layout.clone())),
                    _ => planner.rows.push(change),
                }
            }
            if let Some(commit) =
                transaction.commit.filter(|_| mode == Mode::Log && share.end == transaction.changes.end)
            {
                planner.log.commit(commit);
            }
        }
        planner.flush();
        planner.plan
    }
}

impl Plan {
    /// For a transaction whose changes have been written or skipped.
    pub(super) fn closing(commit: Option<Commit>, mode: Mode) -> Self {
        let mut mark = Changes::default();
        commit.into_iter().for_each(|commit| mark.commit(commit));
        Self {
            steps: (mode == Mode::Log).then_some(Step::Ordered(mark)).into_iter().collect(),
            updates: Vec::new(),
        }
    }
}

struct Planner<'a> {
    plan: Plan,
    mode: Mode,
    rows: Vec<Change<'a>>,
    log: Changes,
}

impl Planner<'_> {
    fn alter(&mut self, alteration: &Alteration) {
        alteration.ddl.iter().for_each(|ddl| self.add(ddl.clone()));
        self.plan.updates.extend(alteration.updates.iter().cloned());
    }

    fn add(&mut self, ddl: Ddl) {
        self.flush();
        self.plan.steps.push(Step::Ddl(ddl));
    }

    fn flush(&mut self) {
        let (rows, steps) = (std::mem::take(&mut self.rows), &mut self.plan.steps);
        match self.mode {
            Mode::Log => steps.push(Step::Ordered(std::mem::take(&mut self.log))),
            Mode::Strict => steps.extend(in_order(&rows)),
            Mode::Fold | Mode::WaryFold | Mode::Rounds => {
                // A new layout may encode the same key in other bytes, so it is planned apart.
                for run in by_table(&rows).iter().flat_map(|table| table.chunk_by(has_same_layout)) {
                    if let Some(net) = (self.mode != Mode::Rounds)
                        .then(|| fold(run[0].layout, run, self.mode == Mode::Fold))
                        .flatten()
                    {
                        steps.extend(net_steps(net));
                    } else {
                        let (rounds, rest) = rounds(run[0].layout, run);
                        steps.extend(rounds.into_iter().flat_map(net_steps).chain(in_order(&rest)));
                    }
                }
            }
        }
    }
}

fn has_same_layout(change: &Change<'_>, next: &Change<'_>) -> bool {
    change.layout.serial == next.layout.serial
}

/// A lenient table's deletes need not find their rows.
fn net_steps(mut net: NetChanges) -> impl Iterator<Item = Step> {
    let erases = net.layout.purpose == Purpose::LenientReplica && !net.deletes.is_empty();
    let erase =
        erases.then(|| Step::Erase { layout: net.layout.clone(), keys: std::mem::take(&mut net.deletes) });
    erase.into_iter().chain([Step::Net(net)])
}

fn in_order(rows: &[Change<'_>]) -> impl Iterator<Item = Step> {
    let erased = |change: &Change<'_>| {
        (change.operation == Operation::Delete && change.layout.purpose == Purpose::LenientReplica)
            .then_some(change.layout.serial)
    };
    rows.chunk_by(move |one, next| erased(one) == erased(next)).filter_map(move |run| match erased(&run[0]) {
        Some(_) => {
            let keys: Vec<_> = run.iter().filter_map(|change| Some(change.before?.as_bytes())).collect();
            Some(Step::Erase { layout: run[0].layout.clone(), keys: Rows::new(keys.concat(), keys.len()) })
        }
        None => ordered(run),
    })
}

pub(super) fn ordered(rows: &[Change<'_>]) -> Option<Step> {
    let mut changes = Changes::default();
    rows.iter().for_each(|change| changes.push(*change));
    (!rows.is_empty()).then_some(Step::Ordered(changes))
}

/// Tables come in the order of their first change, which usually puts a parent before its children.
fn by_table<'a>(rows: &[Change<'a>]) -> Vec<Vec<Change<'a>>> {
    let (mut tables, mut places) = (Vec::new(), HashMap::default());
    for run in rows.chunk_by(has_same_layout) {
        let place = *places
            .entry((&run[0].layout.table.id, run[0].layout.purpose == Purpose::History))
            .or_insert_with(|| {
                tables.push(Vec::new());
                tables.len() - 1
            });
        tables[place].extend_from_slice(run);
    }
    tables
}
