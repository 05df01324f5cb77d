//! SQL Server as a source: snapshots under a brief lock, and changes from change tables or the log.

mod change_tables;
mod check;
mod describe;

mod follower;
mod instances;
mod keys;
mod log;
mod lsn;
mod outbox;
mod ranges;
mod scan;
mod session;
mod setup;
mod shape;
mod snapshot;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tailrace_crds::{ReplicationTaskSpec, SqlServer};
use tailrace_model::{
    Abilities, Capture, Environment, Error, Findings, Health, Layout, Position, Preparation, Prepared,
    Result, Snapshot, Source, Table, TableId, TableName, TaskKey,
};
use tailrace_sqlserver_log::{encryption::plaintext_warning, values::keeps_rows};
use tokio::sync::Mutex;

use self::{
    describe::Described,
    follower::Follower,
    log::{Lacking, LogAccess, LogReader},
    session::Session,
    setup::Setup,
    shape::Shape,
    shape::object_id,
    snapshot::SqlServerSnapshot,
};

pub struct SqlServerSource {
    setup: Arc<Setup>,
    /// How many reads a load runs at once.
    readers: usize,
    session: OnceLock<Arc<Session>>,
    /// From `prepare` until `capture` takes it.
    reader: Mutex<Option<Reader>>,
    log: Option<LogAccess>,
}

enum Reader {
    ChangeTables(Box<Follower>),
    Log(Box<LogReader>),
}

impl SqlServerSource {
    pub async fn open(
        server: &SqlServer,
        task: &ReplicationTaskSpec,
        target: Option<Abilities>,
        env: &Arc<dyn Environment>,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let readers = task.full_load.parallel_segments.map_or(cores.clamp(2, 8), usize::from);
        let setup = Arc::new(Setup::new(server, task, env).await?);
        let lacking = match target.and_then(|target| target.log) {
            Some(_) => Lacking::Absent,
            None if task.store_changes.enabled => Lacking::Stops,
            None => Lacking::LookedUp,
        };
        Ok(Self {
            log: setup.log().map(|settings| LogAccess::new(settings, lacking, &**env)).transpose()?,
            setup,
            readers: readers.min(target.map_or(usize::MAX, |target| target.writers_max)).max(1),
            session: OnceLock::new(),
            reader: Mutex::default(),
        })
    }

    async fn described(&self, tables: &[TableId]) -> Result<Vec<Result<Described>>> {
        let ids: Vec<_> = tables.iter().map(object_id).collect();
        describe::describe(&self.setup, &mut *self.setup.pool.lease().await?, &ids).await
    }

    /// A load takes every captured column. Any other read takes those that the target has.
    fn shape_to_read(&self, table: &Described) -> Result<Shape> {
        let (id, whole) = (table.definition.id, table.shape(&self.setup)?);
        let Some(session) = self.session.get().filter(|session| session.tables.contains_key(&id)) else {
            return Ok(whole);
        };
        if session.tables[&id].is_loading {
            session.columns().insert(id, whole.columns.iter().map(|column| column.id).collect());
            return Ok(whole);
        }
        let instance = table.instances.last().filter(|_| self.setup.reads_change_tables());
        self.setup.shape(table, Some(&session.columns()[&id]), instance)
    }
}

#[async_trait]
impl Source for SqlServerSource {
    async fn check(&self) -> Result<Findings> {
        check::findings(&self.setup, &mut *self.setup.pool.lease().await?).await
    }

    async fn list(&self) -> Result<Vec<(TableId, TableName)>> {
        let sql = "SELECT object_id, SCHEMA_NAME(schema_id), name FROM sys.tables
            WHERE is_ms_shipped = 0 AND SCHEMA_NAME(schema_id) NOT IN (N'cdc', N'tailrace')
                AND name NOT IN (N'sysdiagrams', N'tailrace_truncation_safeguard')";
        let rows = self.setup.pool.lease().await?.rows(sql).await?;
        let table = |row: &crate::tds::Record| {
            Ok((
                TableId(row.int::<i32>(0)?.to_string()),
                TableName { schema: Some(row.name(1)?), name: row.name(2)? },
            ))
        };
        rows.iter().map(table).collect()
    }

    async fn describe(&self, tables: &[TableId]) -> Result<Vec<Result<Arc<Layout>>>> {
        Ok(self
            .described(tables)
            .await?
            .into_iter()
            .map(|table| Ok(table?.shape(&self.setup)?.layout))
            .collect())
    }

    async fn prepare(&self, preparation: Preparation<'_>) -> Result<Prepared> {
        let (setup, reloads) = (&self.setup, Vec::new());
        if !setup.captures {
            return Ok(Prepared {
                start: preparation.resume.unwrap_or_default(),
                notes: Vec::new(),
                reloads,
            });
        }
        let mut connection = setup.pool.lease().await?;
        let (session, mut notes) = Session::open(setup, &mut connection, &preparation).await?;
        let (session, mut start) = (self.session.get_or_init(|| Arc::new(session)), preparation.resume);
        // Before `now`, so that a run which ends there has followed every change of definition.
        let mut follower = Follower::new(setup.clone(), session.clone());
        follower.refresh(&mut connection, session.start).await?;
        follower.ensure_covered(&follower.instances, session.start)?;
        let tables = follower.tables.values().map(|table| &table.shape);
        let decrypted = tables.filter(|shape| {
            setup.keys.is_some() && shape.columns.iter().any(|column| column.key_id.is_some())
        });
        setup.warn("plaintext", decrypted.map(|shape| plaintext_warning(&shape.layout.table.name)).collect());
        *self.reader.lock().await = Some(match &self.log {
            None => Reader::ChangeTables(follower.into()),
            Some(access) => {
                let reader = LogReader::prepare(setup, access, follower, &preparation, &mut notes).await?;
                start = Some(reader.start);
                Reader::Log(reader.into())
            }
        });
        Ok(Prepared { start: start.unwrap_or(session.start), notes, reloads })
    }

    async fn now(&self) -> Result<Position> {
        Ok(self.setup.want(self.setup.mark(&mut *self.setup.pool.lease().await?).await?))
    }

    async fn snapshot(&self, tables: &[TableId]) -> Result<Arc<dyn Snapshot>> {
        let described = tables.iter().zip(self.described(tables).await?);
        let shapes = described.map(|(id, table)| {
            (object_id(id), table.and_then(|table| self.shape_to_read(&table)).map(Arc::new))
        });
        Ok(Arc::new(SqlServerSnapshot::take(&self.setup, shapes.collect(), self.readers).await?))
    }

    async fn capture(&self, capture: Capture) -> Result<()> {
        let reader = self.reader.lock().await.take();
        match reader.ok_or_else(|| Error::internal("the source has not been prepared"))? {
            Reader::ChangeTables(follower) => change_tables::capture(&self.setup, *follower, capture).await,
            Reader::Log(reader) => reader.capture(capture).await,
        }
    }

    fn lets_changes_wait(&self) -> bool {
        false
    }

    /// An added column needs no proof: capture reports it together with the rows that have a value in it.
    fn vouch(&self, old: &Table, new: &Table) -> Result<(), String> {
        keeps_rows(old, new)
    }

    async fn health(&self, _task: &TaskKey) -> Result<Health> {
        let mut health = Health { retained_log_bytes: None, warnings: self.setup.warnings() };
        if let Some(settings) = self.setup.log() {
            log::health(settings, &mut *self.setup.pool.lease().await?, &mut health).await?;
        }
        Ok(health)
    }

    async fn release(&self, task: &TaskKey) -> Result<()> {
        let mut connection = self.setup.pool.lease().await?;
        log::deregister(&mut connection, task).await?;
        instances::remove_own(&mut connection, task, |_| false).await
    }

    fn manual_release(&self, task: &TaskKey) -> Option<String> {
        let prefix = instances::own_prefix(task);
        let advice =
            format!("run sys.sp_cdc_disable_table for each capture instance whose name begins with {prefix}");
        let steps = [
            self.setup.settings.enable_cdc.then_some(advice),
            self.log.as_ref().map(|_| log::deregister_statement(task)),
        ];
        Some(crate::sql::join(steps.into_iter().flatten(), "; ")).filter(|steps| !steps.is_empty())
    }

    fn show(&self, position: Position) -> String {
        lsn::show(position)
    }
}
