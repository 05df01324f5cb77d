//! What the parts of a source share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tailrace_crds::{SqlServer, SqlServerCapture};
use tailrace_model::{Environment, Position, Problem, Result};
use tokio::sync::watch;

use super::{
    describe::{self, Described},
    instances::Instance,
    shape::Shape,
};
use crate::{server::ServerInfo, tds::Pool};

/// The wait between polls while a load or a run waits for capture.
const EAGER_POLL: Duration = Duration::from_millis(50);

pub struct Setup {
    pub pool: Arc<Pool>,
    pub info: ServerInfo,
    pub host: String,
    pub settings: SqlServerCapture,
    /// The task follows changes.
    pub captures: bool,
    wanted: watch::Sender<Position>,
    warnings: Mutex<BTreeMap<&'static str, Vec<Problem>>>,
}

impl Setup {
    pub async fn new(server: &SqlServer, captures: bool, env: &Arc<dyn Environment>) -> Result<Self> {
        let pool = Pool::new(server, env);
        let info = ServerInfo::read(&mut *pool.lease().await?).await?;
        let (wanted, warnings) = Default::default();
        Ok(Self {
            pool,
            info,
            host: server.host.clone(),
            settings: server.capture.clone(),
            captures,
            wanted,
            warnings,
        })
    }

    pub fn reads_change_tables(&self) -> bool {
        self.captures
    }

    /// `only` names the columns to keep, and `instance` is the one that has their changes.
    pub fn shape(
        &self,
        table: &Described,
        only: Option<&BTreeSet<u32>>,
        instance: Option<&Instance>,
    ) -> Result<Shape> {
        Shape::new(table.definition.clone(), only, &describe::origin(instance))
    }

    /// Makes capture reach this position even if the log is idle.
    pub fn want(&self, position: Position) -> Position {
        self.wanted.send_modify(|wanted| *wanted = position.max(*wanted));
        position
    }

    pub fn wanted(&self) -> Position {
        *self.wanted.borrow()
    }

    /// Waits until the next poll is due. Returns false once capture is to stop.
    pub async fn idle(&self, stored: &mut watch::Receiver<Position>, reached: Position) -> bool {
        let (mut wanted, interval) = (self.wanted.subscribe(), self.settings.poll_interval.duration());
        let pause = if self.wanted() > reached { interval.min(EAGER_POLL) } else { interval };
        tokio::select! {
            () = tokio::time::sleep(pause) => true,
            _ = wanted.changed() => true,
            _ = stored.wait_for(|_| false) => false,
        }
    }

    /// Replaces the warnings on one topic.
    pub fn warn(&self, topic: &'static str, problems: Vec<Problem>) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(topic, problems);
    }

    pub fn warnings(&self) -> Vec<Problem> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).values().flatten().cloned().collect()
    }
}
