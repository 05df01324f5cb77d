//! Lets a loaded table join the stream, and puts repaired rows into it.
//!
//! # Why the hand-over has no gap and no duplicate
//! A table's changes are cached from before its snapshot is taken. Once loaded, the table stands
//! exactly at the snapshot's cut. Between two transactions of the stream, the cached ones after the
//! cut are applied, and the table then takes the stream's. Nothing here looks at keys, so this holds
//! for tables without one. The cache is only scratch: until a table has joined, the source keeps the
//! log, and a cache that was lost or outgrew its disk is replaced by reading that log again.

use std::{ops::Range, sync::Arc};

use tailrace_model::{Position, Result, Table, TableId};
use tokio::sync::oneshot;

use super::{Interlude, Router, table::Flow};
use crate::{
    apply::Alteration,
    journal::Record,
    repair::Repair,
    spool::Spool,
    state::{Standpoint, Update},
};

/// What the loader asks of the router. It is served between two transactions.
pub(crate) enum Request {
    /// The table is committed, and stands exactly at `cut`.
    Join { definition: Arc<Table>, cut: Position },
    /// Asks for the table's cache, once it has every transaction between two cuts. The reply is
    /// dropped if it never will.
    Cached { id: TableId, between: Range<Position>, reply: oneshot::Sender<Spool> },
}

impl Router {
    pub(super) async fn serve(&mut self) -> Result<()> {
        for request in std::mem::take(&mut self.requests) {
            match request {
                Request::Join { definition, cut } => self.join(definition, cut).await?,
                Request::Cached { id, between, .. } if !self.is_cached(&id, between.start) => {}
                Request::Cached { id, between, reply } if self.last.position >= between.end => {
                    drop(reply.send(self.caches.get(&id).cloned().unwrap_or_default()));
                }
                waiting => self.requests.push(waiting),
            }
        }
        Ok(())
    }

    /// Whether the table's cache has missed nothing after `position`.
    fn is_cached(&self, id: &TableId, position: Position) -> bool {
        self.routes.get(id).is_some_and(|route| route.after.position <= position)
    }

    async fn join(&mut self, definition: Arc<Table>, cut: Position) -> Result<()> {
        let id = definition.id.clone();
        let (is_cached, cache) = (self.is_cached(&id, cut), self.caches.take(&id));
        let mapping =
            self.session.store.state().tables.get(&id).map(|table| table.mapping.clone()).unwrap_or_default();
        self.routes.entry(id.clone()).and_modify(|route| {
            route.flow = if is_cached { Flow::Apply } else { Flow::Discard };
            (route.after, route.definition, route.mapping) = (Standpoint::at(cut), definition, mapping);
            route.projection = None;
        });
        self.loaded.insert(id.clone());
        if !is_cached {
            self.session.activity.send_modify(|activity| activity.wants_restart = true);
            return Ok(());
        }
        if cache.len() > 0 {
            self.begin_interlude(Interlude::Cache(id.clone())).await?;
            self.drain(&id, cut, cache).await?;
            self.end_interlude().await?;
        }
        if self.is_applied(&id) {
            self.joining.push((id, Standpoint::at(cut)));
        }
        self.store_position();
        Ok(())
    }

    async fn drain(&mut self, id: &TableId, cut: Position, cache: Spool) -> Result<()> {
        let mut previous = cut;
        for run in cache.into_runs() {
            let run = run?;
            for transaction in run.transactions().iter().filter(|transaction| transaction.order > cut) {
                self.emitter.commit_micros = transaction.commit_micros();
                for change in run.range(transaction.changes.clone()) {
                    self.admit(transaction.order, previous, change)?;
                    self.send_if_full().await?;
                }
                if let Some(commit) = transaction.commit {
                    previous = commit.position;
                    self.batcher.commit(commit);
                    self.send_if_full().await?;
                    if !self.is_applied(id) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// The stream stands at the repair's cut, so its rows are exactly as new as the target's others.
    pub(super) async fn repair(&mut self, Repair { changes, mut mended, .. }: Repair) -> Result<()> {
        let order = Position(u128::MAX);
        self.begin_interlude(Interlude::Repair(Vec::new())).await?;
        for change in changes.iter() {
            self.admit(order, self.last.position, change)?;
            self.send_if_full().await?;
        }
        // A table that was stopped on the way here has taken none of its rows.
        mended.retain(|(id, _)| self.is_applied(id));
        self.interlude = Some(Interlude::Repair(
            mended.iter().map(|(id, times)| (id.clone(), times.len() as u64)).collect(),
        ));
        let updates = mended.into_iter().map(|(_, times)| Update::Record(Record::Replayed(times))).collect();
        if let Some(change) = changes.iter().find(|change| self.is_applied(&change.layout.table.id)) {
            self.batcher.alter(order, change, Alteration { updates, ..Alteration::default() });
        }
        self.batcher.commit(self.last);
        self.end_interlude().await
    }

    async fn begin_interlude(&mut self, interlude: Interlude) -> Result<()> {
        self.flush().await?;
        self.emitter.is_repairing = matches!(interlude, Interlude::Repair(_));
        self.interlude = Some(interlude);
        Ok(())
    }

    async fn end_interlude(&mut self) -> Result<()> {
        self.flush().await?;
        (self.interlude, self.emitter.is_repairing) = (None, false);
        Ok(())
    }
}
