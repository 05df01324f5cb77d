//! SQL Server as a target.

mod control;
mod ddl;
mod fit;
mod inspect;
mod names;
mod plan;
mod rows;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tailrace_model::{
    Abilities, Claim, Couplings, Fence, Findings, Inspection, Layout, Problem, Result, State, Table,
    TableName, Target, Writer,
};

use self::{names::Names, writer::SqlServerWriter};
use crate::{
    CONTROL_SCHEMA,
    server::ServerInfo,
    sql::{list, quote},
    tds::{Pool, Statement},
};

pub struct SqlServerTarget {
    pool: Arc<Pool>,
    info: ServerInfo,
    names: Names,
}

impl SqlServerTarget {
    pub async fn open(pool: Arc<Pool>) -> Result<Self> {
        let info = ServerInfo::read(&mut *pool.lease().await?).await?;
        Ok(Self { pool, names: Names { ignores_case: info.ignores_case }, info })
    }
}

#[async_trait]
impl Target for SqlServerTarget {
    fn abilities(&self) -> Abilities {
        Abilities { native_system: None, writers_max: 32, log: None }
    }

    async fn check(&self) -> Result<Findings> {
        let (mut connection, info) = (self.pool.lease().await?, &self.info);
        let mut findings = Findings { site: Some(info.site.clone()), ..Findings::default() };
        let row = connection.one(
            "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'),
                HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE SCHEMA'), SCHEMA_ID(N'tailrace'),
                HAS_PERMS_BY_NAME(N'tailrace', 'SCHEMA', 'CONTROL'),
                HAS_PERMS_BY_NAME(NULL, NULL, 'ALTER ANY CONNECTION') + HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE')",
        );
        let row = row.await?;
        let lacks = [
            (!row.flag(0), "CREATE TABLE", "create tables"),
            (!row.flag(2) && !row.flag(1), "CREATE SCHEMA", "create the schema tailrace"),
            (row.flag(2) && !row.flag(3), "CONTROL ON SCHEMA::tailrace", "store the task's state"),
        ];
        let lacks = lacks.into_iter().filter(|(is_lacking, ..)| *is_lacking);
        findings.faults.extend(lacks.map(|(_, permission, purpose)| info.lacks(permission, purpose)));
        findings.faults.extend(control::undurable(&mut connection, info).await?);
        if row.number(4) != Some(2) && !info.is_azure_database {
            let purpose = "end the sessions of a frozen worker, whose locks would hold up its successor";
            let problem = info.lacks("VIEW SERVER STATE, ALTER ANY CONNECTION", purpose);
            findings.warnings.push(Problem { code: "cannot-end-sessions".into(), ..problem });
        }
        Ok(findings)
    }

    fn place(&self, table: &TableName) -> TableName {
        self.names.place(table)
    }

    async fn inspect(&self, tables: &[Arc<Layout>]) -> Result<Vec<Inspection>> {
        inspect::inspect(&mut *self.pool.lease().await?, &self.info, self.names, tables).await
    }

    async fn couplings(&self, tables: &[TableName]) -> Result<Couplings> {
        inspect::couplings(&mut *self.pool.lease().await?, self.names, tables).await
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
        let name = |column: usize| quote(&table.columns[column].name);
        let sql = format!(
            "IF OBJECT_ID(@P1) IS NOT NULL SELECT TOP ({rows_max}) {} FROM {} WHERE {} = @P2 ORDER BY {}",
            list((0..table.columns.len()).map(name)),
            names::quoted(&table.name),
            name(0),
            list(table.key.iter().copied().map(name)),
        );
        let statement = Statement::with(sql, [&*names::quoted(&table.name), first]);
        let rows = self.pool.lease().await?.rows(statement).await?;
        rows.iter().map(|row| (0..table.columns.len()).map(|column| row.shown(column)).collect()).collect()
    }

    async fn state(&self, identity: &str) -> Result<State> {
        control::state(&mut *self.pool.lease().await?, identity).await
    }

    async fn claim(&self, fence: &Fence, claim: Claim) -> Result<i64> {
        control::claim(&mut self.pool.dial().await?, &self.info, fence, claim).await
    }

    async fn writer(&self, fence: &Fence) -> Result<Box<dyn Writer>> {
        let connection = self.pool.dialer.connect(&control::program_name(fence)).await?;
        Ok(Box::new(SqlServerWriter::new(connection, self.pool.clone(), self.names, fence)))
    }
}
