//! PostgreSQL as a source: snapshots from temporary slots, and changes from pgoutput.

mod binary;
mod capture;
mod catalog;
mod check;
mod decoder;
mod evidence;
mod extras;
mod lsn;
mod matching;
mod pgoutput;
mod publication;
mod relations;
mod segments;
mod shape;
mod slot;
mod snapshot;
mod split;
mod start_from;
mod watcher;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tailrace_crds::PostgresSourceSettings;
use tailrace_model::{
    Capture, Error, Findings, Health, Layout, Position, Preparation, Prepared, Result, Snapshot, Source,
    Table, TableId, TableName, TaskKey,
};

use self::{
    catalog::{Catalog, oid_of},
    lsn::Lsn,
    publication::Publication,
    slot::Slot,
    snapshot::PostgresSnapshot,
    watcher::Watcher,
};
use crate::{
    CONTROL_SCHEMA,
    wire::{Dialer, Pool},
};

pub struct PostgresSource {
    pool: Pool,
    settings: PostgresSourceSettings,
    /// Knows the publication only if the user named it.
    catalog: Catalog,
    session: OnceLock<Arc<Session>>,
}

/// What `prepare` has set up.
struct Session {
    slot: String,
    publication: String,
    /// The tables as the target has them.
    tables: Vec<Table>,
    watcher: Watcher,
}

/// Names the slot and the publication that a task makes for itself.
fn own_name(task: &TaskKey) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
    let hint: String = task.identity.chars().take(32).map(plain).collect();
    format!("tailrace_{hint}_{}", task.installation)
}

impl PostgresSource {
    pub async fn open(
        dialer: Arc<Dialer>,
        settings: PostgresSourceSettings,
        is_native: bool,
        captures: bool,
    ) -> Result<Self> {
        let pool = Pool::new(dialer);
        let publication = settings.publication.clone().filter(|_| captures);
        let has_generated =
            publication::has_generated(&mut *pool.lease().await?, publication.as_deref()).await?;
        let catalog = Catalog {
            publication,
            has_generated,
            is_native,
            captures,
            omits_generated: settings.omit_generated_columns,
        };
        Ok(Self { pool, settings, catalog, session: OnceLock::new() })
    }

    fn slot(&self, task: &TaskKey) -> Slot {
        let named = self.settings.slot.clone();
        Slot { is_ours: named.is_none(), name: named.unwrap_or_else(|| own_name(task)) }
    }

    fn publication(&self, task: &TaskKey) -> Publication {
        let named = self.settings.publication.clone();
        Publication { is_ours: named.is_none(), name: named.unwrap_or_else(|| own_name(task)) }
    }

    fn session(&self) -> Result<&Arc<Session>> {
        self.session.get().ok_or_else(|| Error::internal("the source has not been prepared"))
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn check(&self) -> Result<Findings> {
        let findings = if self.catalog.captures {
            check::findings(&self.pool, &self.settings).await?
        } else {
            Findings::default()
        };
        Ok(Findings { site: Some(crate::site(&self.pool).await?), ..findings })
    }

    async fn list(&self) -> Result<Vec<(TableId, TableName)>> {
        let sql = "SELECT json_build_array(c.oid::text, nspname, relname)
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
                AND nspname NOT IN ('pg_catalog', 'information_schema', $1)";
        let tables: Vec<(_, _, _)> = self.pool.lease().await?.values(sql, &[CONTROL_SCHEMA]).await?;
        Ok(tables.into_iter().map(|(id, schema, name)| (TableId(id), TableName { schema, name })).collect())
    }

    async fn describe(&self, tables: &[TableId]) -> Result<Vec<Result<Arc<Layout>>>> {
        let oids: Vec<_> = tables.iter().map(oid_of).collect();
        let definitions = self.catalog.read(&mut *self.pool.lease().await?, &oids).await?;
        let layout = |oid| definitions.get(oid).ok_or_else(|| catalog::dropped(*oid))?.load_layout();
        Ok(oids.iter().map(layout).collect())
    }

    /// Its heirs, and its partitions, which are listed once they are detached.
    async fn offshoots(&self, table: &Table) -> Result<Vec<TableId>> {
        let sql = "WITH RECURSIVE heirs(oid) AS (
                SELECT $1::text::oid UNION SELECT inhrelid FROM pg_inherits JOIN heirs ON inhparent = heirs.oid)
            SELECT to_json(oid::text) FROM heirs";
        let heirs: Vec<String> = self.pool.lease().await?.values(sql, &[&table.id.0]).await?;
        let leaves = evidence::Evidence::of(table).leaves.into_iter().map(|leaf| leaf.oid.to_string());
        Ok(heirs.into_iter().chain(leaves).map(TableId).filter(|id| *id != table.id).collect())
    }

    async fn prepare(&self, preparation: Preparation<'_>) -> Result<Prepared> {
        if !self.catalog.captures {
            return Ok(Prepared {
                start: preparation.resume.unwrap_or_default(),
                notes: Vec::new(),
                reloads: Vec::new(),
            });
        }
        let (slot, publication) = (self.slot(preparation.task), self.publication(preparation.task));
        let (resume, mut connection) = (preparation.resume.map(Lsn::from), self.pool.lease().await?);
        check::refuse_unfit_server(&mut connection).await?;
        let mut replication = self.pool.dialer.connect_for_replication().await?;
        let history = slot::History::read(&mut replication).await?;
        if let Some(resume) = resume {
            history.ensure_continues(&mut replication, preparation.notes, preparation.reached.into()).await?;
            slot.ensure_reaches(&mut connection, resume).await?;
        }
        let resume = match preparation.start_from {
            Some(start) => Some(start_from::locate(&mut connection, &self.settings, start).await?),
            None => resume,
        };
        // The publication comes first: a slot cannot decode what was written before it existed.
        let oids: Vec<_> = preparation.tables.iter().map(|table| oid_of(&table.id)).collect();
        publication.ensure_exists(&mut connection, resume.is_some()).await?;
        publication.set_tables(&mut connection, &self.catalog, &oids).await?;
        let start = match resume {
            Some(resume) => resume,
            None => slot.start_afresh(&mut connection, &mut replication).await?,
        };
        let catalog = Catalog { publication: Some(publication.name.clone()), ..self.catalog.clone() };
        let (tables, watcher) = (preparation.tables.to_vec(), Watcher::new(catalog, oids));
        self.session.get_or_init(|| {
            Arc::new(Session { slot: slot.name, publication: publication.name, tables, watcher })
        });
        Ok(Prepared { start: start.into(), notes: history.notes(preparation.notes), reloads: Vec::new() })
    }

    async fn now(&self) -> Result<Position> {
        let mut connection = self.pool.lease().await?;
        self.session()?.watcher.poll(&mut connection).await?;
        Ok(Lsn::mark(&mut connection).await?.into())
    }

    async fn snapshot(&self, tables: &[TableId]) -> Result<Arc<dyn Snapshot>> {
        let mut catalog = &self.catalog;
        if catalog.captures {
            let watcher = &self.session()?.watcher;
            // Or capture could report, after the cut, a definition older than the snapshot's.
            watcher.poll(&mut *self.pool.lease().await?).await?;
            catalog = &watcher.catalog;
        }
        let oids: Vec<_> = tables.iter().map(oid_of).collect();
        Ok(Arc::new(PostgresSnapshot::take(self.pool.dialer.clone(), catalog, &oids).await?))
    }

    async fn capture(&self, capture: Capture) -> Result<()> {
        let session = self.session()?;
        session.watcher.poll(&mut *self.pool.lease().await?).await?;
        tokio::select! {
            outcome = capture::run(self.pool.dialer.clone(), session.clone(), capture) => outcome,
            outcome = session.watcher.keep_polling(&self.pool) => outcome,
        }
    }

    fn lets_changes_wait(&self) -> bool {
        false
    }

    fn vouch(&self, old: &Table, new: &Table) -> Result<(), String> {
        evidence::vouch(old, new)
    }

    async fn health(&self, task: &TaskKey) -> Result<Health> {
        let mut health = check::health(&mut *self.pool.lease().await?, &self.slot(task).name).await?;
        if !self.catalog.captures && health.retained_log_bytes.is_none() {
            return Ok(Health::default());
        }
        health.warnings.extend(self.session.get().into_iter().flat_map(|session| session.watcher.warnings()));
        Ok(health)
    }

    async fn release(&self, task: &TaskKey) -> Result<()> {
        let mut connection = self.pool.lease().await?;
        self.slot(task).release(&mut connection).await?;
        self.publication(task).release(&mut connection).await
    }

    fn manual_release(&self, task: &TaskKey) -> Option<String> {
        let statements = [self.slot(task).release_statement(), self.publication(task).release_statement()];
        let statements = crate::sql::join(statements.into_iter().flatten(), "; ");
        (!statements.is_empty()).then(|| format!("run in the source: {statements}"))
    }

    fn show(&self, position: Position) -> String {
        Lsn::from(position).to_string()
    }
}
