//! A worker's life: one session after another, with back-off between those that fail.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use secrecy::SecretSlice;
use tailrace_crds::{ReplicationTask, ReplicationTaskSpec, SecretKeyRef};
use tailrace_model::{Abilities, Error, Kind, Result, Source, Target};
use tokio::{sync::watch, time::Instant};

use crate::{course::Ending, monitor::Monitor, start::Starter};

/// How long a run that is to end waits for a server to come back.
const ONE_OFF_PATIENCE: Duration = Duration::from_secs(60);

/// Opens the task's endpoints. Each session does so afresh, and so sees rotated secrets.
#[async_trait]
pub trait Connect: Send + Sync {
    async fn source(&self, spec: &ReplicationTaskSpec, target: Option<Abilities>) -> Result<Arc<dyn Source>>;

    async fn target(&self) -> Result<Arc<dyn Target>>;

    /// One that the task itself names.
    fn secret(&self, reference: &SecretKeyRef) -> Result<SecretSlice<u8>>;

    /// Fails unless this worker is the one that should run the task now.
    async fn confirm_claim(&self) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct Options {
    /// End once all that the source had committed at the start is applied, or at a stall.
    pub until_caught_up: bool,
    /// Mend the rows that logged exceptions concern.
    pub replay_exceptions: bool,
    /// The folder for the spill file.
    pub scratch: PathBuf,
}

pub struct Worker {
    task: watch::Receiver<ReplicationTask>,
    starter: Starter,
    monitor: Monitor,
    is_one_off: bool,
}

impl Worker {
    /// `task` is the manifest as it is now. An edit takes effect in a new session.
    pub fn new(task: watch::Receiver<ReplicationTask>, connect: Arc<dyn Connect>, options: Options) -> Self {
        let (monitor, is_one_off) = (Monitor::default(), options.until_caught_up);
        let starter = Starter::new(connect, &task.borrow().identity(), options, monitor.clone());
        Self { task, starter, monitor, is_one_off }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Returns when the task has caught up and was to end then, is Completed or Stopped, or is fenced.
    /// Dropping the future stops it safely: what is not committed is rolled back.
    pub async fn run(mut self) -> Result<()> {
        let (mut backoff, mut failing_since) = (Backoff::default(), None);
        loop {
            let spec = observe(&self.task.borrow_and_update(), &self.monitor);
            let outcome = tokio::select! {
                outcome = self.starter.run_session(&spec) => outcome,
                () = await_edit(&mut self.task, &spec, &self.monitor) => continue,
            };
            let error = match outcome {
                Ok(Ending::Restart) => continue,
                Ok(Ending::CaughtUp | Ending::Rest(_)) => match self.monitor.first_trouble() {
                    Some(trouble) => trouble,
                    None => return Ok(()),
                },
                Err(error) => with_reload_advice(error),
            };
            if self.monitor.is_flowing() {
                (backoff, failing_since) = (Backoff::default(), None);
            }
            let is_patient = failing_since.get_or_insert_with(Instant::now).elapsed() < ONE_OFF_PATIENCE;
            let is_final = error.kind == Kind::Fenced
                || (self.is_one_off && !(error.kind == Kind::Transient && is_patient));
            if self.monitor.failed(&error) && !is_final {
                tracing::warn!("{error}");
            }
            if is_final {
                return Err(error);
            }
            tokio::select! {
                () = tokio::time::sleep(backoff.next()) => {}
                () = await_edit(&mut self.task, &spec, &self.monitor) => {}
            }
        }
    }
}

/// What the engine reads of a task.
fn essence(task: &ReplicationTask) -> ReplicationTaskSpec {
    let mut spec = ReplicationTaskSpec {
        description: None,
        suspend: false,
        deletion_policy: Default::default(),
        worker: None,
        ..task.spec.clone()
    };
    spec.reloads.extend(task.requested_reload());
    spec
}

fn observe(task: &ReplicationTask, monitor: &Monitor) -> ReplicationTaskSpec {
    monitor.observed(task);
    essence(task)
}

/// Returns when the manifest differs from `running` in something that the engine reads.
async fn await_edit(
    task: &mut watch::Receiver<ReplicationTask>,
    running: &ReplicationTaskSpec,
    monitor: &Monitor,
) {
    while task.changed().await.is_ok() {
        let task = task.borrow();
        if essence(&task) != *running {
            return monitor.edited();
        }
        monitor.observed(&task);
    }
    std::future::pending().await
}

fn with_reload_advice(mut error: Error) -> Error {
    if error.kind == Kind::Gap && !error.problem.remedy.contains("spec.reloads") {
        error.problem.remedy +=
            r#"; to load every table again, add {id: <a new id>, tables: ["*"]} to spec.reloads"#;
    }
    error
}

pub(crate) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(100))
    }
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        let wait = self.0;
        self.0 = (wait * 2).min(Duration::from_secs(15));
        wait
    }
}
