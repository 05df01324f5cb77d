//! The full load: every table that needs one is read from one snapshot, while capture goes on.

mod copy;
mod mend;
mod steps;
mod table;
mod writers;

use std::{cmp::Reverse, sync::Arc, time::Duration};

use copy::Throttle;
use futures::{StreamExt, TryStreamExt, stream};
use tailrace_model::{Error, Kind, Result, Snapshot, TableId};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use writers::Writers;

use crate::{failpoint, route::Request, session::Session, worker::Backoff};

/// How often a table may be rewritten under its load before that counts as a failure.
const LOST_SNAPSHOTS_MAX: u32 = 5;

pub(crate) struct Loader {
    session: Arc<Session>,
    router: mpsc::UnboundedSender<Request>,
    parallelism: usize,
}

/// What the loads from one snapshot share.
struct Round {
    session: Arc<Session>,
    router: mpsc::UnboundedSender<Request>,
    snapshot: Arc<dyn Snapshot>,
    writers: Writers,
    throttle: Option<Throttle>,
    parallelism: usize,
}

impl Loader {
    pub fn new(session: Arc<Session>, router: mpsc::UnboundedSender<Request>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let wanted = session.spec.full_load.parallel_segments.map_or(cores.clamp(2, 8), usize::from);
        let parallelism = wanted.min(session.target.abilities().writers_max).max(1);
        Self { session, router, parallelism }
    }

    /// A table that fails holds only itself, and is tried again from a new snapshot.
    pub async fn run(self) -> Result<()> {
        let mut pending = self.in_load_order();
        let (mut backoff, mut rounds) = (Backoff::default(), 0);
        while !pending.is_empty() {
            self.session.activity.send_modify(|activity| activity.is_loading = true);
            let failures = self.round(&pending).await?;
            rounds += 1;
            let is_excused = |error: &Error| error.kind == Kind::SnapshotLost && rounds <= LOST_SNAPSHOTS_MAX;
            for (id, error) in &failures {
                match is_excused(error) {
                    true => tracing::info!(cause = error.problem.message, "loading a table again"),
                    false => self.session.monitor.load_failed(id, &error.problem),
                }
            }
            let is_prompt = failures.iter().any(|(_, error)| is_excused(error));
            pending = failures.into_iter().map(|(id, _)| id).collect();
            if !is_prompt {
                self.session.activity.send_modify(|activity| {
                    (activity.is_loading, activity.failed_loads) = (false, pending.len());
                });
            }
            if !is_prompt && !pending.is_empty() {
                // Each round costs the source a snapshot, so it is slower to come than a reconnection.
                tokio::time::sleep(backoff.next().max(Duration::from_secs(2))).await;
            }
        }
        Ok(())
    }

    fn in_load_order(&self) -> Vec<TableId> {
        let state = self.session.store.state();
        let mut loading: Vec<_> = state
            .tables
            .values()
            .filter(|table| table.phase.is_loading())
            .map(|table| &table.definition)
            .collect();
        loading.sort_by_cached_key(|table| {
            (
                Reverse(self.session.per_table.get(&table.name, |settings| settings.load_order).unwrap_or(0)),
                &table.name,
            )
        });
        loading.iter().map(|table| table.id.clone()).collect()
    }

    async fn round(&self, tables: &[TableId]) -> Result<Vec<(TableId, Error)>> {
        let snapshot = match self.session.source.snapshot(tables).await {
            Err(error) if error.kind == Kind::SnapshotLost => {
                return Ok(tables.iter().map(|id| (id.clone(), error.clone())).collect());
            }
            other => other?,
        };
        failpoint::reach("snapshot-taken");
        let settings = &self.session.spec.full_load;
        let round = Arc::new(Round {
            session: self.session.clone(),
            router: self.router.clone(),
            snapshot,
            writers: Writers::new(self.session.clone(), self.parallelism),
            throttle: settings.rows_per_second.map(Throttle::new),
            parallelism: self.parallelism,
        });
        let load = |id: TableId| {
            let job = AbortOnDropHandle::new(tokio::spawn(table::load(round.clone(), id.clone())));
            async move {
                match job.await? {
                    Ok(()) => Ok(None),
                    Err(error) if holds_one_table(&error) => Ok(Some((id, error))),
                    Err(error) => Err(error),
                }
            }
        };
        let outcomes = stream::iter(tables.to_vec())
            .map(load)
            .buffer_unordered(settings.tables_at_a_time.map_or(self.parallelism, usize::from));
        outcomes.try_filter_map(|failure| async { Ok(failure) }).try_collect().await
    }
}

fn holds_one_table(error: &Error) -> bool {
    error.kind.is_refusal() || matches!(error.kind, Kind::Setup | Kind::SnapshotLost)
}
