//! One connection and its transaction.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use tailrace_model::{Error, Fence, Kind, Layout, Note, Result, Rows, Step, Writer, queue::Receiver};

use super::{
    control,
    ddl::Tables,
    names::{self, Names},
    plan::{self, Plan},
    rows::RowWriter,
};
use crate::tds::{Connection, Pool};

/// How much of a load is staged at a time.
const STAGE_BYTES: usize = 2 << 20;

pub struct SqlServerWriter {
    connection: Connection,
    pool: Arc<Pool>,
    names: Names,
    fence: Fence,
    plans: HashMap<u64, Arc<Plan>>,
    is_open: bool,
}

impl SqlServerWriter {
    pub fn new(connection: Connection, pool: Arc<Pool>, names: Names, fence: &Fence) -> Self {
        Self { connection, pool, names, fence: fence.clone(), plans: HashMap::default(), is_open: false }
    }

    async fn plan(&mut self, layout: &Arc<Layout>) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.get(&layout.serial) {
            return Ok(plan.clone());
        }
        let stored = plan::existing(&mut self.connection, &names::quoted(&names::written(layout))).await?;
        let plan = Arc::new(Plan::new(layout, &stored, self.names)?);
        self.plans.insert(layout.serial, plan.clone());
        Ok(plan)
    }

    async fn step(&mut self, step: &Step) -> Result<()> {
        let (layout, outcome) = match step {
            Step::Net(net) => {
                let plan = self.plan(&net.layout).await?;
                let mut rows = RowWriter::new(&mut self.connection);
                (&net.layout, rows.net(&plan, net).await)
            }
            Step::Erase { layout, keys } => {
                let (plan, keys) = (self.plan(layout).await?, keys.iter().collect::<Vec<_>>());
                (layout, RowWriter::new(&mut self.connection).delete(&plan, &keys, false).await)
            }
            Step::Ordered(changes) => {
                let mut plans = Vec::with_capacity(changes.len());
                for change in changes.iter() {
                    plans.push(self.plan(change.layout).await?);
                }
                let mut rows = RowWriter::new(&mut self.connection);
                for (plan, change) in plans.iter().zip(changes.iter()) {
                    rows.change(plan, change).await?;
                }
                return rows.flush().await;
            }
            Step::Ddl(ddl) => {
                self.plans.clear();
                return Tables { connection: &mut self.connection, pool: &self.pool, names: self.names }
                    .apply(ddl)
                    .await;
            }
        };
        outcome.map_err(|error| of_table(error, layout))
    }

    async fn steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            self.step(step).await?;
        }
        Ok(())
    }

    /// Undoes the call that was refused. Some errors have taken the whole transaction by then.
    async fn undo(&mut self, refusal: Error, was_open: bool) -> Result<()> {
        self.plans.clear();
        if !was_open {
            self.is_open = false;
            return self.connection.run("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").await.and(Err(refusal));
        }
        if self.connection.one("SELECT XACT_STATE()").await?.number(0) != Some(1) {
            return Err(Error { kind: Kind::Setup, ..refusal });
        }
        self.connection.run("ROLLBACK TRANSACTION step").await.and(Err(refusal))
    }
}

fn of_table(error: Error, layout: &Layout) -> Error {
    match error.kind.is_refusal() && !error.problem.message.contains(" of table ") {
        true => error.concerning(format_args!("table {}", layout.table.name)),
        false => error,
    }
}

#[async_trait]
impl Writer for SqlServerWriter {
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()> {
        let was_open = std::mem::replace(&mut self.is_open, true);
        self.connection.run(if was_open { "SAVE TRANSACTION step" } else { "BEGIN TRANSACTION" }).await?;
        match self.steps(steps).await {
            Err(error) if error.kind.is_refusal() => return self.undo(error, was_open).await,
            outcome => outcome?,
        }
        if let Some(notes) = commit {
            let outcome = control::commit(&mut self.connection, &self.fence, notes).await;
            outcome.map_err(|error| {
                if error.kind.is_refusal() { Error { kind: Kind::Setup, ..error } } else { error }
            })?;
            self.is_open = false;
        }
        Ok(())
    }

    async fn load(&mut self, layout: &Arc<Layout>, mut rows: Receiver<Rows>) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.connection.run("BEGIN TRANSACTION").await?;
        }
        let plan = self.plan(layout).await?;
        let (mut writer, mut has_more) = (RowWriter::new(&mut self.connection), true);
        while has_more {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while has_more && bytes < STAGE_BYTES {
                let batch = rows.recv().await;
                has_more = batch.is_some();
                bytes += batch.as_ref().map_or(0, |batch| batch.bytes.len());
                batches.extend(batch);
            }
            let rows: Vec<_> = batches.iter().flat_map(Rows::iter).collect();
            writer.insert(&plan, &rows).await.map_err(|error| of_table(error, layout))?;
        }
        writer.flush().await.map_err(|error| of_table(error, layout))
    }
}
