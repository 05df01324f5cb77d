//! Sends each change to a batch, to its table's cache, or nowhere.

mod batcher;
mod emit;
mod follow;
mod handover;
mod table;

use std::sync::Arc;

use batcher::Batcher;
use emit::Emitter;
use foldhash::HashSet;
use follow::Follower;
pub(crate) use follow::needs_reload;
pub(crate) use handover::Request;
use table::{Flow, Routes};
use tailrace_model::{
    Change, Changes, Commit, Error, Kind, Operation, Position, Result, TableId, queue::Receiver,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    apply::{Origin, Planned},
    failpoint,
    repair::Repair,
    session::Session,
    spool::{Spools, aged},
    state::{Standpoint, TablePhase},
};

pub(crate) struct Router {
    session: Arc<Session>,
    routes: Routes,
    caches: Spools<TableId>,
    batcher: Batcher,
    batches: mpsc::Sender<Result<Planned>>,
    requests: Vec<Request>,
    repair: Option<Repair>,
    /// Tables that take the stream's changes but are not yet stored as streaming.
    joining: Vec<(TableId, Standpoint)>,
    /// Tables that this session has loaded.
    loaded: HashSet<TableId>,
    interlude: Option<Interlude>,
    /// Tables that have cached a change of the open transaction.
    touched: HashSet<TableId>,
    last: Commit,
    is_mid_transaction: bool,
    /// The checkpoint at the start of the session.
    floor: Position,
    emitter: Emitter,
}

/// What is being applied in place of the stream.
enum Interlude {
    Cache(TableId),
    Repair(Vec<(TableId, u64)>),
}

impl Router {
    pub fn new(
        session: Arc<Session>,
        caches: Spools<TableId>,
        from: Position,
        repair: Option<Repair>,
        batches: mpsc::Sender<Result<Planned>>,
    ) -> Self {
        let (state, joins) = (session.store.state(), session.course.joins());
        let joining = state.tables.iter().filter_map(|(id, table)| match table.phase {
            TablePhase::CatchingUp(at) if joins => Some((id.clone(), at)),
            _ => None,
        });
        Self {
            routes: table::routes(&state, from, joins),
            caches,
            batcher: Batcher::new(session.spec.changes.clone()),
            batches,
            requests: Vec::new(),
            repair,
            joining: joining.collect(),
            loaded: HashSet::default(),
            interlude: None,
            touched: HashSet::default(),
            last: Commit::new(from, None),
            is_mid_transaction: false,
            floor: state.position(),
            emitter: Emitter::new(&session),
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
        let is_followed = self.routes.values().any(|route| route.flow == Flow::Apply);
        if self.session.source.lets_changes_wait() && !is_followed && activity.borrow().is_loading {
            self.session.monitor.flowing();
            self.await_loads(&mut requests).await?;
        }
        loop {
            let due = self.batcher.due();
            let is_due = due.is_some_and(|due| due <= Instant::now());
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.requests.push(request),
                room = batches.reserve(), if is_due => room.map_err(|_| Error::stopped())?.send(Ok(self.take())),
                changes = input.recv(), if fault.is_none() => match changes.unwrap_or_else(|| Err(Error::stopped())) {
                    Ok(changes) => if let Err(error) = self.route(&changes).await {
                        return self.end(error).await;
                    },
                    Err(error) if error.kind == Kind::Transient || self.is_mid_transaction => return self.end(error).await,
                    Err(error) => fault = Some(error),
                },
                // A fault in the log need not cost the loads their progress.
                () = async { drop(activity.wait_for(|now| !now.is_loading).await) }, if fault.is_some() => {
                    return self.end(fault.unwrap_or_else(Error::stopped)).await;
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() && !is_due => {}
                () = aged(self.caches.due()) => {}
            }
            self.session.monitor.batching(self.batcher.len());
            self.fit_caches();
            if !self.is_mid_transaction {
                self.serve().await?;
            }
            if fault.is_some() {
                self.requests.clear();
            }
        }
    }

    /// Lets each table join as it is loaded, and reads nothing meanwhile.
    async fn await_loads(&mut self, requests: &mut mpsc::UnboundedReceiver<Request>) -> Result<()> {
        let mut activity = self.session.activity.subscribe();
        loop {
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.requests.push(request),
                () = async { drop(activity.wait_for(|now| !now.is_loading).await) } => return Ok(()),
            }
            self.serve().await?;
            self.flush().await?;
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
            if let Some(repair) = self.repair.take_if(|repair| transaction.order > repair.cut) {
                self.repair(repair).await?;
            }
            self.is_mid_transaction = true;
            self.emitter.commit_micros = transaction.commit_micros();
            for change in changes.range(transaction.changes.clone()) {
                self.admit(transaction.order, self.last.position, change)?;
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
        Ok(())
    }

    fn fit_caches(&mut self) {
        while let Err((id, error)) = self.caches.fit() {
            tracing::warn!(%error, "dropping a table's cache; its changes will be read from the log again");
            self.caches.take(&id);
            self.touched.remove(&id);
            self.routes.entry(id).and_modify(|route| route.after = Standpoint::at(Position(u128::MAX)));
        }
    }

    /// `previous` is the position of the commit before this transaction.
    #[inline]
    fn admit(&mut self, order: Position, previous: Position, change: Change<'_>) -> Result<()> {
        let id = &change.layout.table.id;
        let Some(route) = self.routes.get_mut(id).filter(|route| order > route.after.position) else {
            return Ok(());
        };
        let (passed, is_row) =
            (route.passed_of(order), !matches!(change.operation, Operation::Define | Operation::Truncate));
        let is_in_table = route
            .after
            .partial
            .is_some_and(|(partial, count)| order < partial || (order == partial && passed < count));
        match (route.flow, &route.projection) {
            (Flow::Discard, _) => {}
            (Flow::Cache, _) => self.cache(order, change),
            (Flow::Apply, _) if is_in_table => {
                route.passed = (order, passed + u64::from(change.operation != Operation::Define))
            }
            (Flow::Apply, Some(projection)) if is_row && projection.source_serial == change.layout.serial => {
                self.emitter.emit(&self.session, route, (order, change), true, &mut self.batcher)?;
                route.passed = (order, passed + 1);
            }
            (Flow::Apply, _) => self.admit_with_ddl(
                order,
                Standpoint { position: previous, partial: Some((order, passed)) },
                change,
            )?,
        }
        Ok(())
    }

    fn admit_with_ddl(&mut self, order: Position, at: Standpoint, change: Change<'_>) -> Result<()> {
        let id = &change.layout.table.id;
        let is_fresh = matches!(self.interlude, Some(Interlude::Cache(_)))
            || self.joining.iter().any(|(joining, _)| joining == id);
        let follower =
            Follower { session: &self.session, at, is_joining: is_fresh && self.loaded.contains(id) };
        if let Some(alteration) = follower.redefine(&mut self.routes, change.layout) {
            self.batcher.alter(order, change, alteration);
        }
        let Some(route) = self.routes.get_mut(id).filter(|route| route.flow == Flow::Apply) else {
            return Ok(());
        };
        let mut is_applied = change.operation != Operation::Define;
        route.passed = (order, route.passed_of(order) + u64::from(is_applied));
        if change.operation == Operation::Truncate {
            let (is_followed, alteration) = follower.truncate(route);
            self.batcher.alter(order, change, alteration);
            is_applied = is_followed;
        }
        if change.operation == Operation::Define || route.flow != Flow::Apply {
            return Ok(());
        }
        self.emitter.emit(&self.session, route, (order, change), is_applied, &mut self.batcher)
    }

    fn cache(&mut self, order: Position, change: Change<'_>) {
        let id = &change.layout.table.id;
        if !self.touched.contains(id) {
            self.touched.insert(id.clone());
        }
        self.caches.append(id, |cache| {
            cache.announce(order, self.emitter.commit_micros);
            cache.push(change);
        });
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

    fn is_applied(&self, id: &TableId) -> bool {
        self.routes.get(id).is_some_and(|route| route.flow == Flow::Apply)
    }

    async fn send_if_full(&mut self) -> Result<()> {
        if self.batcher.is_full() { self.send().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batcher.due().is_some() { self.send().await } else { Ok(()) }
    }

    async fn send(&mut self) -> Result<()> {
        let batch = self.take();
        self.batches.send(Ok(batch)).await.map_err(|_| Error::stopped())
    }

    fn take(&mut self) -> Planned {
        let batch = self.batcher.take(match &self.interlude {
            Some(Interlude::Cache(id)) => Origin::Cache(id.clone()),
            Some(Interlude::Repair(mended)) => Origin::Repair(mended.clone()),
            None => Origin::Stream { joining: self.joining.clone() },
        });
        if let Some(commit) = batch
            .changes
            .transactions()
            .last()
            .and_then(|last| last.commit)
            .filter(|_| self.interlude.is_none())
        {
            let mut joining = std::mem::take(&mut self.joining);
            joining.retain(|(id, _)| commit.position < self.floor && self.is_applied(id));
            self.joining = joining;
        }
        // Lanes plan their own shares.
        let plan = (self.session.lanes() == 1)
            .then(|| batch.plan(0..batch.changes.len(), self.session.mode_for(&batch), &HashSet::default()));
        (batch, plan)
    }
}
