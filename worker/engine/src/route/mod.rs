//! Sends each change to a batch, to its table's cache, or nowhere.
//!
//! # Why the hand-over has no gap and no duplicate
//! A table's changes are cached from before its snapshot is taken. Once loaded, the table stands
//! exactly at the snapshot's cut. Between two transactions of the stream, the cached ones after the
//! cut are applied, and the table then takes the stream's. Nothing here looks at keys, so this holds
//! for tables without one. The cache is only scratch: until a table has joined, the source keeps the
//! log, and a cache that was lost or outgrew its disk is replaced by reading that log again.

mod batcher;
mod table;

use std::{ops::Range, sync::Arc};

use batcher::Batcher;
pub(crate) use table::needs_reload;
use table::{Flow, Routes};
use tailrace_model::{
    Change, Changes, Commit, Error, Kind, Operation, Position, Result, Table, TableId, queue::Receiver,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use crate::{
    apply::{Origin, Planned},
    failpoint,
    session::Session,
    spool::{Spool, Spools},
    state::TablePhase,
};

/// What the loader asks of the router. It is served between two transactions.
pub(crate) enum Request {
    /// The table is committed, and stands exactly at `cut`.
    Join { definition: Arc<Table>, cut: Position },
    /// Asks for the table's cache, once it has every transaction between two cuts. The reply is
    /// dropped if it never will.
    Cached { id: TableId, between: Range<Position>, reply: oneshot::Sender<Spool> },
}

pub(crate) struct Router {
    session: Arc<Session>,
    routes: Routes,
    caches: Spools<TableId>,
    batcher: Batcher,
    batches: mpsc::Sender<Result<Planned>>,
    requests: Vec<Request>,
    /// Tables that take the stream's changes but are not yet stored as streaming.
    joining: Vec<(TableId, Position)>,
    /// The table whose cache is being applied.
    draining: Option<TableId>,
    /// Tables that have cached a change of the open transaction.
    touched: foldhash::HashSet<TableId>,
    last: Commit,
    is_mid_transaction: bool,
    /// The checkpoint at the start of the session.
    floor: Position,
}

impl Router {
    pub fn new(
        session: Arc<Session>,
        caches: Spools<TableId>,
        from: Position,
        batches: mpsc::Sender<Result<Planned>>,
    ) -> Self {
        let state = session.store.state();
        let joining = state.tables.iter().filter_map(|(id, table)| match table.phase {
            TablePhase::CatchingUp { position } => Some((id.clone(), position)),
            _ => None,
        });
        Self {
            routes: Routes::new(&state, from),
            caches,
            batcher: Batcher::new(session.mode(session.spec.changes.apply_mode)),
            batches,
            requests: Vec::new(),
            joining: joining.collect(),
            draining: None,
            touched: Default::default(),
            last: Commit::new(from, None),
            is_mid_transaction: false,
            floor: state.position(),
            session: session.clone(),
        }
    }

    pub async fn run(
        mut self,
        mut input: Receiver<Result<Changes>>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Result<()> {
        if self.last.position >= self.session.mark {
            self.store_position();
        }
        let (batches, mut activity) = (self.batches.clone(), self.session.activity.subscribe());
        let mut fault: Option<Error> = None;
        loop {
            let due = self.batcher.due();
            let is_due = due.is_some_and(|due| due <= Instant::now());
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.requests.push(request),
                room = batches.reserve(), if is_due => room.map_err(|_| Error::stopped())?.send(Ok(self.take())),
                changes = input.recv(), if fault.is_none() => match changes.unwrap_or_else(|| Err(Error::stopped())) {
                    Ok(changes) => self.route(&changes).await?,
                    Err(error) if error.kind == Kind::Transient || self.is_mid_transaction => return self.end(error).await,
                    Err(error) => fault = Some(error),
                },
                // A fault in the log need not cost the loads their progress.
                () = async { drop(activity.wait_for(|now| !now.is_loading).await) }, if fault.is_some() => {
                    return self.end(fault.unwrap_or_else(Error::stopped)).await;
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() && !is_due => {}
            }
            if !self.is_mid_transaction {
                self.serve().await?;
            }
            if fault.is_some() {
                self.requests.clear();
            }
        }
    }

    /// Hands on the whole transactions before a fault, and then the fault.
    async fn end(&mut self, fault: Error) -> Result<()> {
        self.flush().await?;
        self.batches.send(Err(fault)).await.map_err(|_| Error::stopped())
    }

    async fn route(&mut self, changes: &Changes) -> Result<()> {
        self.batcher.backlog = changes.backlog;
        for transaction in changes.transactions() {
            self.is_mid_transaction = true;
            for change in changes.range(transaction.changes.clone()) {
                self.admit(transaction.order, change);
                if self.batcher.is_full() {
                    self.send().await?;
                }
            }
            if transaction.order > self.floor {
                self.batcher.note(transaction.order, &transaction.notes);
            }
            if let Some(commit) = transaction.commit {
                self.end_transaction(transaction.order, commit).await?;
            }
        }
        while let Err((id, error)) = self.caches.fit() {
            tracing::warn!(%error, "dropping a table's cache; its changes will be read from the log again");
            self.caches.take(&id);
            self.touched.remove(&id);
            self.routes.0.entry(id).and_modify(|route| route.after = Position(u128::MAX));
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, order: Position, change: Change<'_>) {
        let id = &change.layout.table.id;
        let Some(route) = self.routes.0.get(id).filter(|route| order > route.after) else { return };
        match route.flow {
            Flow::Apply if route.checked_serial != Some(change.layout.serial) => {
                let is_joining =
                    self.draining.is_some() || self.joining.iter().any(|(joining, _)| joining == id);
                if let Some(alteration) = self.routes.follow(&self.session, change.layout, is_joining) {
                    self.batcher.alter(order, change, alteration);
                }
                self.admit(order, change);
            }
            Flow::Apply if change.operation != Operation::Define => self.batcher.push(order, change),
            Flow::Cache => {
                if !self.touched.contains(id) {
                    self.touched.insert(id.clone());
                }
                self.caches.append(id, |cache| {
                    cache.begin(order);
                    cache.push(change);
                });
            }
            Flow::Apply | Flow::Discard => {}
        }
    }

    async fn end_transaction(&mut self, order: Position, commit: Commit) -> Result<()> {
        for id in self.touched.drain() {
            self.caches.append(&id, |cache| {
                cache.begin(order);
                cache.commit(commit);
            });
            failpoint::reach("change-cached");
        }
        self.is_mid_transaction = false;
        if commit.position < self.last.position {
            return Ok(());
        }
        let passes = |position| self.last.position < position && position <= commit.position;
        if passes(self.session.mark) || (passes(self.floor) && !self.joining.is_empty()) {
            self.batcher.hurry();
        }
        self.last = commit;
        self.batcher.commit(commit);
        if self.batcher.is_full() {
            self.send().await?;
        }
        if self.requests.is_empty() { Ok(()) } else { self.serve().await }
    }

    fn store_position(&mut self) {
        self.batcher.commit(self.last);
        self.batcher.hurry();
    }

    async fn serve(&mut self) -> Result<()> {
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
        self.routes.0.get(id).is_some_and(|route| route.after <= position)
    }

    async fn join(&mut self, definition: Arc<Table>, cut: Position) -> Result<()> {
        let id = definition.id.clone();
        let (is_cached, cache) = (self.is_cached(&id, cut), self.caches.take(&id));
        let flow = if is_cached { Flow::Apply } else { Flow::Discard };
        self.routes.0.insert(id.clone(), table::Route { flow, after: cut, definition, checked_serial: None });
        if !is_cached {
            self.session.activity.send_modify(|activity| activity.wants_restart = true);
            return Ok(());
        }
        if cache.len() > 0 {
            self.drain(&id, cut, cache).await?;
        }
        if self.routes.0.get(&id).is_some_and(|route| route.flow == Flow::Apply) {
            self.joining.push((id, cut));
        }
        self.store_position();
        Ok(())
    }

    async fn drain(&mut self, id: &TableId, cut: Position, cache: Spool) -> Result<()> {
        self.flush().await?;
        self.draining = Some(id.clone());
        for run in cache.into_runs() {
            let run = run?;
            for transaction in run.transactions().iter().filter(|transaction| transaction.order > cut) {
                for change in run.range(transaction.changes.clone()) {
                    self.admit(transaction.order, change);
                    if self.batcher.is_full() {
                        self.send().await?;
                    }
                }
                // Once the table has lapsed, a later commit would store it as catching up again.
                let has_lapsed = self.routes.0.get(id).is_none_or(|route| route.flow != Flow::Apply);
                if let Some(commit) = transaction.commit {
                    self.batcher.commit(commit);
                    if has_lapsed {
                        return self.end_drain().await;
                    }
                }
                if self.batcher.is_full() {
                    self.send().await?;
                }
            }
        }
        self.end_drain().await
    }

    async fn end_drain(&mut self) -> Result<()> {
        self.flush().await?;
        self.draining = None;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batcher.due().is_some() { self.send().await } else { Ok(()) }
    }

    async fn send(&mut self) -> Result<()> {
        let batch = self.take();
        self.batches.send(Ok(batch)).await.map_err(|_| Error::stopped())
    }

    fn take(&mut self) -> Planned {
        if let Some(id) = self.draining.clone() {
            return self.batcher.take(Origin::Cache(id));
        }
        let planned = self.batcher.take(Origin::Stream { joining: self.joining.clone() });
        if let Some(commit) = planned.0.changes.transactions().last().and_then(|last| last.commit) {
            let is_applied =
                |id: &TableId| self.routes.0.get(id).is_some_and(|route| route.flow == Flow::Apply);
            self.joining.retain(|(id, _)| commit.position < self.floor && is_applied(id));
        }
        planned
    }
}
