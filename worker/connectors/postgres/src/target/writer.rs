//! One connection that writes. All of a call's statements leave in one pipeline.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use tailrace_model::{
    Change, Changes, Error, Fence, Kind, Layout, Note, Operation, Result, Rows, Step, TableName, Writer,
    queue::Receiver,
};

use super::{
    Place, Shared,
    catalog::Existing,
    control,
    ddl::{self, Definer},
    plan::TablePlan,
    rows::RowWriter,
    statement::Verb,
};
use crate::wire::{Connection, Plan};

/// A plan is made once and kept, so it must suit the table at any size: always by index.
const PLANNER_SETTINGS: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off";

/// Counting rows in the server saves a round trip before the commit, but makes each statement dearer.
/// From this many ordered changes on, we read the counts in the replies instead.
const COUNTED_HERE_MIN: usize = 200;

const TABLES_KEPT_MAX: usize = 4096;

pub struct PostgresWriter {
    shared: Arc<Shared>,
    fence: Fence,
    connection: Connection,
    /// By the layout's serial, each with its name for errors.
    tables: HashMap<u64, (Arc<str>, RowWriter)>,
    /// The table that this call's statements concern, from each statement on.
    subjects: Vec<(usize, Option<Arc<str>>)>,
}

impl PostgresWriter {
    pub(super) async fn open(shared: Arc<Shared>, fence: Fence) -> Result<Self> {
        let mut connection = shared.pool.dialer.connect(&control::application(&fence)).await?;
        let role = if shared.is_replica { "SET session_replication_role = replica" } else { "" };
        connection.execute(&format!("{}; {PLANNER_SETTINGS}; {role}", control::COMMIT_DURABLY)).await?;
        Ok(Self { shared, fence, connection, tables: HashMap::default(), subjects: Vec::new() })
    }

    fn queue(&mut self, sql: &str) {
        self.connection.queue(sql, Plan::Keep, &[]);
    }

    fn begin(&mut self) {
        self.queue("BEGIN");
        if !self.shared.is_replica {
            self.queue("SET CONSTRAINTS ALL DEFERRED");
        }
    }

    fn concern(&mut self, table: Option<&TableName>) {
        self.subjects.push((self.connection.queued(), table.map(|table| table.to_string().into())));
    }

    /// A fault that we found ourselves belongs to the latest statement, and the server's to the
    /// first that did not complete.
    fn attribute(&self, error: Error) -> Error {
        let at = self.connection.queued().max(self.connection.completed());
        match self.subjects.iter().rfind(|(first, _)| *first <= at) {
            Some((_, Some(table))) if error.kind != Kind::Transient => {
                error.concerning(format!("table {table}"))
            }
            _ => error,
        }
    }

    fn place(&self, layout: &Layout) -> Place {
        ddl::place(&self.shared, &self.fence, layout)
    }

    async fn compile(&mut self, layout: &Arc<Layout>) -> Result<RowWriter> {
        let place = self.place(layout);
        let table = Existing::require(&mut self.connection, &place).await?;
        let plan = TablePlan::new(layout, &place, &table)?;
        self.shared.prerequisites.update_types(&self.shared.pool, &layout.table, &table).await?;
        Ok(RowWriter::new(plan))
    }

    async fn table(&mut self, layout: &Arc<Layout>) -> Result<(&mut RowWriter, &mut Connection)> {
        if !self.tables.contains_key(&layout.serial) {
            if self.tables.len() >= TABLES_KEPT_MAX {
                self.tables.clear();
            }
            self.concern(Some(&layout.table.name));
            let compiled = Box::pin(self.compile(layout)).await?;
            self.tables.insert(layout.serial, (layout.table.name.to_string().into(), compiled));
        }
        let (name, table) = self.tables.get_mut(&layout.serial).expect("just inserted");
        self.subjects.push((self.connection.queued(), Some(name.clone())));
        Ok((table, &mut self.connection))
    }

    async fn queue_step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Net(net) => {
                let (table, connection) = self.table(&net.layout).await?;
                table.many(connection, Verb::Delete, &net.deletes).await?;
                table.many(connection, Verb::Update, &net.updates).await?;
                table.many(connection, Verb::Insert, &net.inserts).await
            }
            Step::Ordered(changes) => self.queue_ordered(changes).await,
            // Not kept, since the table's key is about to be built.
            Step::Erase { layout, keys } => {
                self.concern(Some(&layout.table.name));
                self.compile(layout).await?.many(&mut self.connection, Verb::Erase, keys).await
            }
            Step::Ddl(change) => {
                self.concern(Some(ddl::subject(change)));
                if !matches!(change, tailrace_model::Ddl::Truncate(_)) {
                    self.tables.clear();
                }
                let (shared, fence, connection) = (&*self.shared, &self.fence, &mut self.connection);
                Definer { shared, fence, connection }.queue(change).await
            }
        }
    }

    async fn queue_ordered(&mut self, changes: &Changes) -> Result<()> {
        let changes: Vec<_> = changes.iter().collect();
        let is_long = changes.len() >= COUNTED_HERE_MIN;
        if is_long {
            self.connection.finish().await?;
            self.connection.has_miscount = false;
        }
        let are_inserts = |change: &Change<'_>, next: &Change<'_>| {
            [change.operation, next.operation] == [Operation::Insert; 2]
                && change.layout.serial == next.layout.serial
        };
        for run in changes.chunk_by(are_inserts) {
            let (Change { layout, operation, before, after, .. }, count) = (run[0], run.len());
            let (table, connection) = self.table(layout).await?;
            match operation {
                Operation::Insert => {
                    let rows: Vec<_> =
                        run.iter().filter_map(|change| Some(change.after?.as_bytes())).collect();
                    table.many(connection, Verb::Insert, &Rows::new(rows.concat(), count)).await?;
                }
                Operation::Update if before.is_none() => {
                    table.one(connection, Verb::Update, !is_long, before, after)?
                }
                Operation::Update => table.one(connection, Verb::Replace, !is_long, before, after)?,
                Operation::Delete => table.one(connection, Verb::Delete, !is_long, before, None)?,
                Operation::Truncate | Operation::Define => {
                    return Err(Error::internal("DDL among ordered changes"));
                }
            }
            connection.flush_if_full().await?;
        }
        if is_long {
            self.connection.finish().await?;
            if self.connection.has_miscount {
                self.concern(None);
                return Err(Error::new(
                    Kind::Conflict,
                    "row-not-found",
                    "an update or delete did not find exactly one row",
                    "restore the row in the target, or reload the table",
                ));
            }
        }
        Ok(())
    }

    async fn run(&mut self, steps: &[Step], commit: Option<&[Note]>, is_nested: bool) -> Result<()> {
        if is_nested {
            self.queue("SAVEPOINT piece")
        } else {
            self.begin()
        }
        for step in steps {
            self.queue_step(step).await?;
        }
        self.concern(None);
        match commit {
            Some(notes) => {
                if !self.shared.is_replica {
                    // While the savepoint can still take the blame.
                    self.queue("SET CONSTRAINTS ALL IMMEDIATE");
                }
                control::queue_checkpoint(&mut self.connection, &self.fence, notes)?;
                self.queue("COMMIT");
            }
            None if is_nested => self.queue("RELEASE piece"),
            None => {}
        }
        self.connection.finish().await.map(drop)
    }

    /// Takes back what a call did before its fault.
    async fn undo(&mut self, mut fault: Error, is_nested: bool) -> Result<Error> {
        self.tables.clear();
        // The fault may be one that we found with statements still on their way.
        if let Err(error) = self.connection.finish().await
            && !error.kind.is_refusal()
        {
            return Err(error);
        }
        match (self.connection.is_idle(), is_nested) {
            (true, true) => fault.kind = Kind::Setup,
            (true, false) => {}
            (false, true) => drop(self.connection.execute("ROLLBACK TO piece; RELEASE piece").await?),
            (false, false) => drop(self.connection.execute("ROLLBACK").await?),
        }
        Ok(fault)
    }

    async fn load_rows(&mut self, layout: &Arc<Layout>, mut batches: Receiver<Rows>) -> Result<()> {
        let (mut table, connection) = (self.compile(layout).await?, &mut self.connection);
        let is_copy = table.begin_copy(connection)?;
        while let Some(rows) = batches.recv().await {
            match is_copy {
                true => table.copy(connection, &rows).await?,
                false => table.many(connection, Verb::Insert, &rows).await?,
            }
        }
        if is_copy {
            table.end_copy(connection)?;
        }
        connection.finish().await.map(drop)
    }
}

#[async_trait]
impl Writer for PostgresWriter {
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()> {
        let is_nested = !self.connection.is_idle();
        self.subjects.clear();
        match self.run(steps, commit, is_nested).await.map_err(|error| self.attribute(error)) {
            Err(fault)
                if fault.problem.code == "statement-refused"
                    && steps.iter().any(|step| matches!(step, Step::Ddl(_))) =>
            {
                Err(self.undo(Error { kind: Kind::Table, ..fault }, is_nested).await?)
            }
            Err(fault) if fault.kind.is_refusal() => Err(self.undo(fault, is_nested).await?),
            outcome => outcome,
        }
    }

    async fn load(&mut self, layout: &Arc<Layout>, rows: Receiver<Rows>) -> Result<()> {
        if self.connection.is_idle() {
            self.begin();
        }
        let outcome = self.load_rows(layout, rows).await;
        outcome.map_err(|error| error.concerning(format!("table {}", layout.table.name)))
    }
}
