//! What the target's triggers and constraints allow: which tables mind the order of rows, and which
//! may go in different lanes.

use std::{cmp::Reverse, convert::Infallible};

use foldhash::{HashMap, HashSet};
use tailrace_crds::ApplyMode;
use tailrace_model::{Operation, Result, TableId};

use super::batch::{Batch, Origin};
use crate::session::Session;

#[derive(Default)]
pub(crate) struct Coupling {
    observers: HashSet<TableId>,
    /// Tables that foreign keys join have the same number.
    groups: HashMap<TableId, usize>,
}

impl Coupling {
    /// Empty if the task's settings have no use for it.
    pub async fn read(session: &Session) -> Result<Self> {
        let changes = &session.spec.changes;
        if changes.lanes == 1 && changes.apply_mode == ApplyMode::BatchOptimized {
            return Ok(Self::default());
        }
        let stored = |(id, table): (&TableId, &crate::state::TableState)| (id.clone(), table.target_name());
        let (ids, names): (Vec<_>, Vec<_>) = session.store.state().tables.iter().map(stored).unzip();
        let found = session.target.couplings(&names).await?;
        let mut leaders: Vec<_> = (0..ids.len()).collect();
        let leader = |leaders: &[usize], table| {
            std::iter::successors(Some(table), |at: &usize| Some(leaders[*at]).filter(|up| up != at))
                .last()
                .unwrap_or(table)
        };
        for (one, other) in found.links {
            let (one, other) = (leader(&leaders, one), leader(&leaders, other));
            leaders[one.max(other)] = one.min(other);
        }
        Ok(Self {
            observers: found.observers.iter().map(|table| ids[*table].clone()).collect(),
            groups: ids.iter().enumerate().map(|(table, id)| (id.clone(), leader(&leaders, table))).collect(),
        })
    }

    pub fn is_observed(&self, batch: &Batch) -> bool {
        !self.observers.is_empty()
            && batch.changes.iter().any(|change| self.observers.contains(&change.layout.table.id))
    }

    /// The batch's rows, by lane, each table with those that it is joined to. `None` for a batch that
    /// does more than change rows of streaming tables, or that one lane would get alone.
    pub(super) fn split(&self, batch: &Batch, lanes: usize) -> Option<Vec<Batch>> {
        let is_plain = lanes > 1
            && matches!(&batch.origin, Origin::Stream { joining } if joining.is_empty())
            && batch
                .changes
                .transactions()
                .iter()
                .all(|transaction| transaction.commit.is_some() && transaction.notes.is_empty())
            && batch
                .changes
                .iter()
                .all(|change| !matches!(change.operation, Operation::Define | Operation::Truncate));
        let mut groups = HashMap::<usize, (usize, HashSet<&TableId>)>::default();
        for change in batch.changes.iter().take_while(|_| is_plain) {
            let (count, tables) = groups.entry(*self.groups.get(&change.layout.table.id)?).or_default();
            *count += 1;
            tables.insert(&change.layout.table.id);
        }
        let mut busiest_first: Vec<_> = groups.into_values().collect();
        busiest_first.sort_unstable_by_key(|(count, _)| Reverse(*count));
        let mut shares = vec![(0, HashSet::default()); lanes.min(busiest_first.len())];
        for (count, tables) in busiest_first {
            let lightest = shares.iter_mut().min_by_key(|(count, _)| *count)?;
            lightest.0 += count;
            lightest.1.extend(tables);
        }
        let share = |(_, tables): &(usize, HashSet<&TableId>)| {
            let Ok(changes) = batch.changes.rewrite::<Infallible>(|change, share| {
                if tables.contains(&change.layout.table.id) {
                    share.push(change);
                }
                Ok(())
            });
            let origin = Origin::Lane(tables.iter().copied().cloned().collect());
            Batch { changes, alterations: Vec::new(), origin, read_at: batch.read_at }
        };
        (shares.len() > 1).then(|| shares.iter().map(share).collect())
    }
}
