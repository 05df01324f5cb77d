//! One run of the pipeline, from reading the stored state to the first fault.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use tailrace_crds::{ApplyMode, ReplicationTaskSpec};
use tailrace_model::{Capture, Error, Fence, Position, Result, Source, TableId, Target, Writer, queue};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    apply::{Applier, Mode},
    load::Loader,
    monitor::Monitor,
    route::Router,
    sorter::Sorter,
    spill::Spill,
    spool::Spools,
    state::TablePhase,
    store::Store,
    watcher,
};

const QUEUE_BYTES: u32 = 4 << 20;
/// How long capture gets to acknowledge the last checkpoint when a run ends well.
const FAREWELL: Duration = Duration::from_secs(2);

/// What the stages share.
pub(crate) struct Session {
    pub spec: ReplicationTaskSpec,
    pub source: Arc<dyn Source>,
    pub target: Arc<dyn Target>,
    pub fence: Fence,
    pub store: Store,
    pub monitor: Monitor,
    /// Covers all that the source had committed when the session began.
    pub mark: Position,
    /// Tables that are retired once the checkpoint reaches `mark`.
    pub leaving: BTreeSet<TableId>,
    pub activity: watch::Sender<Activity>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    pub is_loading: bool,
    /// Tables that wait to try their load again.
    pub failed_loads: usize,
    /// A table needs the log from an earlier position.
    pub wants_restart: bool,
}

pub(crate) enum Ending {
    CaughtUp,
    /// The set of tables has changed, which takes a new session.
    Restart,
}

impl Session {
    /// A log takes changes in only one way.
    pub fn mode(&self, for_tables: ApplyMode) -> Mode {
        self.target.abilities().log.map_or(Mode::Tables(for_tables), |_| Mode::Log)
    }

    pub async fn run(
        self: Arc<Self>,
        from: Position,
        writer: Box<dyn Writer>,
        scratch: &Path,
        is_one_off: bool,
    ) -> Result<Ending> {
        let budget = &self.spec.changes.spill;
        let spill = Spill::new(scratch.into(), budget.disk)?;
        let (events, to_sort) = queue::bounded(QUEUE_BYTES);
        let (sorted, to_route) = queue::bounded(QUEUE_BYTES);
        let (batches, to_apply) = mpsc::channel(1);
        let (requests, to_serve) = mpsc::unbounded_channel();
        let (stored, to_acknowledge) = watch::channel(from);

        let is_loading =
            self.store.state().tables.values().any(|table| matches!(table.phase, TablePhase::Loading { .. }));
        self.activity.send_modify(|activity| activity.is_loading = is_loading);
        let source = self.source.clone();
        let (captured, capture_outcome) = tokio::sync::oneshot::channel();
        let capture = AbortOnDropHandle::new(tokio::spawn(async move {
            drop(captured.send(source.capture(Capture { from, stored: to_acknowledge, events }).await));
        }));
        let capture_outcome =
            async { capture_outcome.await.map_err(|_| Error::internal("capture panicked"))? };

        let mut stages = JoinSet::new();
        let memory_bytes = budget.memory.bytes();
        stages.spawn(
            Sorter::new(Spools::new(spill.clone(), memory_bytes), sorted).run(to_sort, capture_outcome),
        );
        stages.spawn(
            Router::new(self.clone(), Spools::new(spill, memory_bytes), from, batches)
                .run(to_route, to_serve),
        );
        stages.spawn(Loader::new(self.clone(), requests).run());
        let applier = stages.spawn(Applier::new(self.clone(), writer, stored).run(to_apply));

        let ending = tokio::select! {
            ending = watcher::watch(&self, is_one_off) => ending?,
            error = first_fault(&mut stages) => return Err(error),
        };
        // Without the applier, capture acknowledges what is stored and ends.
        applier.abort();
        drop(tokio::time::timeout(FAREWELL, capture).await);
        stages.shutdown().await;
        Ok(ending)
    }
}

/// The fault that ended the pipeline, rather than a neighbour's report of a closed queue.
async fn first_fault(stages: &mut JoinSet<Result<()>>) -> Error {
    let mut fault = None;
    while let Some(outcome) = stages.join_next().await {
        match outcome {
            Err(ended) if ended.is_cancelled() => {}
            Ok(Ok(())) => {}
            Err(panic) => fault = Some(panic.into()),
            Ok(Err(error)) if error == Error::stopped() => stages.abort_all(),
            Ok(Err(error)) => fault = Some(error),
        }
        if fault.is_some() {
            stages.shutdown().await;
        }
    }
    fault.unwrap_or_else(Error::stopped)
}
