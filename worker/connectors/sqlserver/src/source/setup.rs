//! What the parts of a source share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tailrace_crds::{Period, ReplicationTaskSpec, SqlServer, SqlServerCapture, TransactionLog};
use tailrace_model::{Environment, Position, Problem, Result};
use tokio::sync::watch;

use super::{
    describe::{self, Described},
    instances::Instance,
    keys::Keys,
    lsn,
    shape::Shape,
};
use crate::{
    server::ServerInfo,
    tds::{Connection, Pool, Record},
};

/// The wait between polls just after a load or a run has begun to wait for capture, and for how long.
const EAGER_POLL: Duration = Duration::from_millis(50);
const EAGER_FOR: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);

pub struct Setup {
    pub pool: Arc<Pool>,
    pub info: ServerInfo,
    pub host: String,
    pub settings: SqlServerCapture,
    /// The task follows changes.
    pub captures: bool,
    /// History or a rule may read an update's old image.
    pub sends_old_images: bool,
    pub keys: Option<Arc<Keys>>,
    /// With when it was asked for.
    wanted: watch::Sender<(Position, Instant)>,
    warnings: Mutex<BTreeMap<&'static str, Vec<Problem>>>,
}

impl Setup {
    pub async fn new(
        server: &SqlServer,
        task: &ReplicationTaskSpec,
        env: &Arc<dyn Environment>,
    ) -> Result<Self> {
        let pool = Pool::new(server, env);
        let info = ServerInfo::read(&mut *pool.lease().await?).await?;
        let keys = match &server.always_encrypted {
            Some(settings) => Some(Arc::new(Keys::read(&mut *pool.lease().await?, settings, &**env).await?)),
            None => None,
        };
        let (wanted, warnings) = (watch::Sender::new((Position(0), Instant::now())), Mutex::default());
        Ok(Self {
            pool,
            info,
            host: server.host.clone(),
            settings: server.capture.clone(),
            captures: task.changes.enabled,
            sends_old_images: task.store_changes.enabled
                || !task.rules.is_empty()
                || !task.tables.settings.is_empty(),
            keys,
            wanted,
            warnings,
        })
    }

    pub fn reads_change_tables(&self) -> bool {
        self.captures && self.log().is_none()
    }

    pub fn log(&self) -> Option<&TransactionLog> {
        self.settings.transaction_log.as_ref().filter(|_| self.captures)
    }

    /// A position after every commit so far, and which is no commit's.
    pub async fn mark(&self, connection: &mut Connection) -> Result<Position> {
        self.marked(&connection.one(format!("BEGIN TRANSACTION; {}; COMMIT TRANSACTION", lsn::MARK)).await?)
    }

    /// Change tables know a commit by its record's LSN, and the log's reader by that record's end.
    pub fn marked(&self, row: &Record) -> Result<Position> {
        Ok(Position(lsn::numeric_in(row, 0)?.0 + u128::from(self.log().is_some())))
    }

    /// `only` names the columns to keep, and `instance` is the one that has their changes.
    pub fn shape(
        &self,
        table: &Described,
        only: Option<&BTreeSet<u32>>,
        instance: Option<&Instance>,
    ) -> Result<Shape> {
        Shape::new(table.definition.clone(), only, &describe::origin(instance), self.keys.clone())
    }

    /// Makes capture reach this position even if the log is idle.
    pub fn want(&self, position: Position) -> Position {
        self.wanted.send_modify(|wanted| *wanted = (position.max(wanted.0), Instant::now()));
        position
    }

    pub fn wanted(&self) -> Position {
        self.wanted.borrow().0
    }

    /// Waits until the next poll is due. Returns false once capture is to stop.
    pub async fn idle(&self, stored: &mut watch::Receiver<Position>, reached: Position) -> bool {
        let (mut wanted, interval) =
            (self.wanted.subscribe(), self.settings.poll_interval.map_or(POLL, Period::duration));
        let (position, since) = *wanted.borrow();
        let pause = if position > reached && since.elapsed() < EAGER_FOR {
            interval.min(EAGER_POLL)
        } else {
            interval
        };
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
