//! PostgreSQL as a target: COPY for inserts, arrays for updates and deletes, and one round trip
//! for a batch with its checkpoint.

mod catalog;
mod control;
mod convert;
mod couplings;
mod ddl;
mod extras;
mod fit;
mod inspect;
mod plan;
mod replace;
mod rows;
mod statement;
mod user_types;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tailrace_model::{
    Abilities, Claim, Couplings, Fence, Findings, Inspection, Layout, Result, State, Table, TableName,
    Target, Writer,
};

use self::{user_types::Prerequisites, writer::PostgresWriter};
use crate::{
    CONTROL_SCHEMA, SYSTEM,
    wire::{Dialer, Pool},
};

const WRITERS_MAX: usize = 8;

pub struct PostgresTarget(Arc<Shared>);

/// What the target and its writers share.
struct Shared {
    pool: Pool,
    default_schema: String,
    /// We may set `session_replication_role`, which silences triggers and foreign keys.
    is_replica: bool,
    prerequisites: Prerequisites,
}

/// A table's name in the target.
#[derive(Clone, Debug, PartialEq)]
struct Place {
    schema: String,
    name: String,
}

impl Place {
    fn qualified(&self) -> String {
        crate::sql::qualified(&self.schema, &self.name)
    }
}

impl Shared {
    fn place(&self, table: &TableName) -> Place {
        let schema = table.schema.as_ref().unwrap_or(&self.default_schema);
        Place { schema: schema.clone(), name: table.name.clone() }
    }
}

impl PostgresTarget {
    pub async fn open(dialer: Arc<Dialer>) -> Result<Self> {
        let pool = Pool::new(dialer);
        let mut connection = pool.lease().await?;
        let default_schema = connection.default_schema.clone().unwrap_or_else(|| "public".into());
        // Hosted servers grant this in ways of their own, so only trying tells.
        let is_replica = match connection
            .execute("SELECT set_config('session_replication_role', 'replica', true)")
            .await
        {
            Err(error) if error.problem.code == "no-privilege" => false,
            outcome => outcome.map(|_| true)?,
        };
        drop(connection);
        Ok(Self(Arc::new(Shared {
            pool,
            default_schema,
            is_replica,
            prerequisites: Prerequisites::default(),
        })))
    }
}

#[async_trait]
impl Target for PostgresTarget {
    fn abilities(&self) -> Abilities {
        Abilities { native_system: Some(SYSTEM), writers_max: WRITERS_MAX, log: None }
    }

    async fn check(&self) -> Result<Findings> {
        Ok(Findings { site: Some(crate::site(&self.0.pool).await?), ..control::check(&self.0.pool).await? })
    }

    fn place(&self, table: &TableName) -> TableName {
        let Place { schema, name } = self.0.place(table);
        TableName { schema: Some(schema), name }
    }

    async fn inspect(&self, tables: &[Arc<Layout>]) -> Result<Vec<Inspection>> {
        inspect::inspect(&self.0, tables).await
    }

    async fn couplings(&self, tables: &[TableName]) -> Result<Couplings> {
        let places: Vec<_> = tables.iter().map(|table| self.0.place(table)).collect();
        couplings::read(&mut *self.0.pool.lease().await?, &places).await
    }

    fn control_table(&self, name: &str) -> Option<TableName> {
        Some(TableName { schema: Some(CONTROL_SCHEMA.into()), name: name.into() })
    }

    async fn read_control(
        &self,
        table: &Table,
        first: &str,
        rows_max: u32,
    ) -> Result<Vec<Vec<Option<String>>>> {
        control::read(&mut *self.0.pool.lease().await?, &self.0.place(&table.name), table, first, rows_max)
            .await
    }

    async fn state(&self, identity: &str) -> Result<State> {
        control::state(&mut *self.0.pool.lease().await?, identity).await
    }

    async fn claim(&self, fence: &Fence, claim: Claim) -> Result<i64> {
        control::claim(&mut *self.0.pool.lease().await?, fence, claim).await
    }

    async fn writer(&self, fence: &Fence) -> Result<Box<dyn Writer>> {
        Ok(Box::new(PostgresWriter::open(self.0.clone(), fence.clone()).await?))
    }
}
