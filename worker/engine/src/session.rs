//! One run of the pipeline, from reading the stored state to the first fault.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use tailrace_crds::{ApplyMode, ReplicationTaskSpec};
use tailrace_model::{Capture, Error, Fence, Position, Result, Source, TableId, Target, Writer, queue};
use tailrace_transform::Rulebook;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    apply::{Applier, Batch, Casualties, Coupling, Mode, Planned},
    course::{Course, Ending},
    limit::LimitedWriter,
    load::Loader,
    monitor::Monitor,
    patterns::PerTable,
    repair::Repair,
    route::{Request, Router},
    sorter::Sorter,
    spill::Spill,
    spool::Spools,
    state::TablePhase,
    store::Store,
    watcher,
};

const QUEUE_BYTES: u32 = 4 << 20;
/// How long the stages get for their last words when a session ends well.
const FAREWELL: Duration = Duration::from_secs(2);

/// What the stages share.
pub(crate) struct Session {
    pub spec: ReplicationTaskSpec,
    pub per_table: PerTable,
    pub rules: Rulebook,
    pub course: Course,
    /// The target may hold rows that the source does not.
    pub may_have_other_rows: bool,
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
    pub coupling: watch::Sender<Coupling>,
    pub casualties: Casualties,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    pub is_loading: bool,
    /// Tables that wait to try their load again.
    pub failed_loads: usize,
    /// A table needs the log from an earlier position.
    pub wants_restart: bool,
    /// A table has stopped for good. While it is still captured, it may be making the source's writes fail.
    pub has_suspended: bool,
}

/// What a session starts from.
pub(crate) struct Outset<'a> {
    pub from: Position,
    pub writer: Box<dyn Writer>,
    pub repair: Option<Repair>,
    /// The folder for the spill file.
    pub scratch: &'a Path,
}

impl Session {
    pub async fn writer(self: &Arc<Self>) -> Result<Box<dyn Writer>> {
        Ok(LimitedWriter::wrap(self.target.writer(&self.fence).await?, self))
    }

    pub fn numbers_changes(&self) -> bool {
        self.spec.store_changes.enabled || self.rules.reads_sequence()
    }

    pub fn lanes(&self) -> usize {
        usize::from(self.spec.changes.lanes).min(self.target.abilities().writers_max)
    }

    pub fn mode_for(&self, batch: &Batch) -> Mode {
        let changes = &self.spec.changes;
        match changes.apply_mode {
            _ if self.target.abilities().log.is_some() => Mode::Log,
            ApplyMode::BatchOptimized if self.may_have_other_rows => Mode::WaryFold,
            ApplyMode::BatchOptimized => Mode::Fold,
            ApplyMode::Transactional
                if changes.transactional.strict_order || self.coupling.borrow().is_observed(batch) =>
            {
                Mode::Strict
            }
            ApplyMode::Transactional => Mode::Rounds,
        }
    }

    pub async fn run(self: Arc<Self>, outset: Outset<'_>) -> Result<Ending> {
        let (batches, to_apply) = mpsc::channel(1);
        let (requests, to_serve) = mpsc::unbounded_channel();
        let (stored, to_acknowledge) = watch::channel(outset.from);
        let (mut stages, stop) = (JoinSet::new(), CancellationToken::new());
        let (applying, applied) = oneshot::channel::<()>();
        let applier = Applier::new(self.clone(), LimitedWriter::wrap(outset.writer, &self), stored)
            .run(to_apply, stop.clone());
        stages.spawn(async move { applier.await.inspect(|()| drop(applying)) });

        let mut capture = None;
        if !matches!(self.course, Course::AtOnce(_)) {
            self.coupling.send_replace(Coupling::read(&self).await?);
            self.activity.send_modify(|activity| {
                activity.is_loading = self.store.state().any_table(TablePhase::is_loading)
            });
            if self.spec.changes.enabled {
                let spill = Spill::new(outset.scratch.into(), self.spec.changes.spill.disk)?;
                let stream =
                    Stream { from: outset.from, repair: outset.repair, to_acknowledge, to_serve, batches };
                capture = Some(self.spawn_stream(stream, &spill, &mut stages));
            }
            // Only now: had a load ended before the router read the state, it would pass for one
            // that capture has been wound back for.
            stages.spawn(Loader::new(self.clone(), requests).run());
        }
        let ending = tokio::select! {
            ending = watcher::watch(&self) => ending?,
            error = first_fault(&mut stages) => return Err(error),
        };
        self.monitor.ended(ending);
        // Once the applier has gone, capture acknowledges what is stored, and ends.
        stop.cancel();
        let farewell = async {
            drop(applied.await);
            if let Some(capture) = capture {
                drop(capture.await);
            }
        };
        drop(tokio::time::timeout(FAREWELL, farewell).await);
        stages.shutdown().await;
        Ok(ending)
    }

    /// Starts capture, the sorter and the router. Returns capture.
    fn spawn_stream(
        self: &Arc<Self>,
        stream: Stream,
        spill: &Arc<Spill>,
        stages: &mut JoinSet<Result<()>>,
    ) -> AbortOnDropHandle<()> {
        let Stream { from, repair, to_acknowledge, to_serve, batches } = stream;
        let ((events, to_sort), (sorted, to_route)) =
            (queue::bounded(QUEUE_BYTES), queue::bounded(QUEUE_BYTES));
        let (source, budget, (captured, outcome)) =
            (self.source.clone(), &self.spec.changes.spill, oneshot::channel());
        let outcome = async { outcome.await.map_err(|_| Error::internal("capture panicked"))? };
        stages.spawn(Sorter::new(Spools::new(spill.clone(), budget), sorted).run(to_sort, outcome));
        stages.spawn(
            Router::new(self.clone(), Spools::new(spill.clone(), budget), from, repair, batches)
                .run(to_route, to_serve),
        );
        AbortOnDropHandle::new(tokio::spawn(async move {
            drop(captured.send(source.capture(Capture { from, stored: to_acknowledge, events }).await));
        }))
    }
}

/// The ends of the stream's stages that lead to the others.
struct Stream {
    from: Position,
    repair: Option<Repair>,
    to_acknowledge: watch::Receiver<Position>,
    to_serve: mpsc::UnboundedReceiver<Request>,
    batches: mpsc::Sender<Result<Planned>>,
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
