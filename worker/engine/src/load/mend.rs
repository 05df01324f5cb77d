//! Brings a table whose parts came from several snapshots to the last one's cut.
//!
//! A row that no change touched between the first cut and the last is the same in all of them. Every
//! other row is deleted and read again from the last snapshot. Replaying the changes instead would
//! be wrong: a key change arrives without its large values, and the row that it names may by then be
//! another one under a reused key.

use std::{ops::Range, sync::Arc};

use foldhash::HashSet;
use tailrace_model::{
    Cell, Change, Changes, Error, Layout, Operation, Position, Result, Row, RowBuilder, Rows, Selection, Step,
};
use tokio::sync::oneshot;

use super::table::TableLoad;
use crate::{apply::key_of, failpoint, route::Request, spool::Spool, state::Attempt};

/// The table has no key index yet, so each erase may scan it: make them few.
const KEYS_BYTES_MAX: usize = 8 << 20;

pub(super) struct Mend {
    cache: Spool,
    between: Range<Position>,
}

impl Mend {
    /// `None` if the finished parts cannot be kept, so that the load must start again.
    pub async fn plan(load: &TableLoad, attempt: &Attempt) -> Result<Option<Self>> {
        let (table, between) = (&load.layout.table, attempt.cut..load.round.snapshot.cut());
        if !attempt.is_resumable
            || !load.is_resumable()
            || attempt.definition != *table
            || attempt.recipe != load.mapping.recipe
            || between.start > between.end
        {
            return Ok(None);
        }
        let (reply, cache) = oneshot::channel();
        let request = Request::Cached { id: load.id.clone(), between: between.clone(), reply };
        load.round.router.send(request).map_err(|_| Error::stopped())?;
        let Ok(cache) = cache.await else { return Ok(None) };
        let mend = Self { cache, between };
        for run in mend.cache.clone().into_runs() {
            let is_mendable = |change: Change<'_>| {
                let then = &change.layout.table;
                change.operation != Operation::Truncate
                    && (&then.name, &then.columns, &then.key) == (&table.name, &table.columns, &table.key)
                    && change.old_image().is_none_or(|row| key_of(row, &table.key).is_some())
            };
            if !mend.changes_in(&run?).all(is_mendable) {
                return Ok(None);
            }
        }
        Ok(Some(mend))
    }

    fn changes_in<'a>(&self, run: &'a Changes) -> impl Iterator<Item = Change<'a>> {
        (run.transactions().iter())
            .filter(|transaction| {
                self.between.start < transaction.order && transaction.order <= self.between.end
            })
            .flat_map(|transaction| run.range(transaction.changes.clone()))
    }

    /// Repeatable, so a crash in it needs only a longer mend.
    pub async fn run(&self, load: &TableLoad) -> Result<()> {
        let mut keys = Keys::new(load.layout.clone());
        for run in self.cache.clone().into_runs() {
            let run = run?;
            for change in self.changes_in(&run).collect::<Vec<_>>() {
                if keys.layout.serial != change.layout.serial || keys.rows.len() >= KEYS_BYTES_MAX {
                    std::mem::replace(&mut keys, Keys::new(change.layout.clone())).read_again(load).await?;
                }
                change.before.into_iter().chain(change.after).for_each(|row| keys.add(row));
            }
        }
        keys.read_again(load).await
    }
}

/// Distinct keys, as rows whose other cells are absent.
struct Keys {
    layout: Arc<Layout>,
    seen: HashSet<Vec<u8>>,
    rows: Vec<u8>,
}

impl Keys {
    fn new(layout: Arc<Layout>) -> Self {
        Self { layout, seen: HashSet::default(), rows: Vec::new() }
    }

    fn add(&mut self, row: Row<'_>) {
        let table = &self.layout.table;
        if key_of(row, &table.key).is_some_and(|key| self.seen.insert(key.into_owned())) {
            let mut packed = RowBuilder::new(&mut self.rows, table.columns.len());
            for (column, cell) in row.cells().enumerate() {
                packed.cell(if table.key.contains(&column) { cell } else { Cell::Unchanged });
            }
        }
    }

    async fn read_again(self, load: &TableLoad) -> Result<()> {
        let keys = Rows::new(self.rows, self.seen.len());
        if keys.is_empty() {
            return Ok(());
        }
        let projection = load.mapping.project(&self.layout, &load.round.session.rules)?;
        let erase =
            Step::Erase { layout: load.written(&projection.layout), keys: projection.keys(keys.clone())? };
        let mut lease = load.round.writers.lease().await?;
        lease.writer.write(&[erase], None).await?;
        let updates =
            load.copy(&mut *lease.writer, Selection::Keys { layout: self.layout, keys }, None).await?;
        failpoint::reach("mend-before-commit");
        load.round.session.store.commit(&mut *lease.writer, Vec::new(), updates).await?;
        lease.give_back().await;
        Ok(())
    }
}
