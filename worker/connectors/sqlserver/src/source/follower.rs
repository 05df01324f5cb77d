//! Keeps capture's idea of each table in step with the catalog.
//!
//! # Why an added column is right in every row
//! Values written to a column before its changes are recorded leave no trace. So a table's changes
//! go on without the column until the cut of a new snapshot. There, one transaction adds the column
//! and sends every row that has a value in it. A restart before that simply takes another snapshot.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tailrace_model::{Cell, Error, Operation, Position, Problem, Result, RowBuilder, Snapshot};
use tailrace_sqlserver_log::changes::bare;

use super::{
    Setup,
    describe::Described,
    instances::{self, Instance, Instances},
    outbox::Outbox,
    scan::Scan,
    session::Session,
    shape::Shape,
    snapshot::SqlServerSnapshot,
};
use crate::{
    catalog::{self, ColumnDefinition, ObjectId},
    sql::{join, list, quote},
    tds::{Connection, Statement},
};

/// How long an idle table's change of definition may go unnoticed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub struct Follower {
    setup: Arc<Setup>,
    pub session: Arc<Session>,
    /// Without those that have been dropped.
    pub tables: BTreeMap<ObjectId, Followed>,
    pub instances: Instances,
    backfill: Option<(Vec<ObjectId>, SqlServerSnapshot)>,
    refreshed: Instant,
}

pub struct Followed {
    described: Described,
    pub shape: Arc<Shape>,
    /// The one to read.
    pub instance: Option<Instance>,
    /// The layout is news to the target until this position, since a load may drop what comes earlier.
    announces_until: Option<Position>,
}

impl Follower {
    pub fn new(setup: Arc<Setup>, session: Arc<Session>) -> Self {
        let (tables, instances) = Default::default();
        Self { setup, session, tables, instances, backfill: None, refreshed: Instant::now() }
    }

    pub fn is_stale(&self) -> bool {
        self.refreshed.elapsed() >= REFRESH_INTERVAL
    }

    /// Chooses the layouts of the commits after `position`.
    pub async fn refresh(&mut self, connection: &mut Connection, position: Position) -> Result<()> {
        self.refreshed = Instant::now();
        let mut described = self.describe(connection).await?;
        if self.capture_new_columns(connection, &described).await? {
            self.tables.values_mut().for_each(|table| table.described.instances.clear());
            described = self.describe(connection).await?;
        }
        let (mut earlier, mut news) = (std::mem::take(&mut self.tables), Vec::new());
        for (id, described) in described {
            let (before, table) = (earlier.remove(&id), &self.session.tables[&id]);
            let instance = instances::covering(&described.instances, position.max(table.since));
            let instance =
                instance.or(described.instances.last()).filter(|_| self.setup.reads_change_tables()).cloned();
            let mut columns = self.session.columns()[&id].clone();
            columns.retain(|column| {
                instance.as_ref().is_none_or(|instance| instance.ordinals.contains_key(column))
            });
            let mut shape = Arc::new(self.setup.shape(&described, Some(&columns), instance.as_ref())?);
            match &before {
                Some(before)
                    if before.shape.layout.table == shape.layout.table
                        && before.shape.definition == shape.definition =>
                {
                    shape = before.shape.clone()
                }
                None if table.stored == shape.layout.table => {}
                _ => news.push(id),
            }
            let announces_until = before.and_then(|before| before.announces_until);
            self.tables.insert(id, Followed { described, shape, instance, announces_until });
        }
        if !news.is_empty() {
            let mark = self.setup.want(self.setup.mark(connection).await?);
            news.into_iter().for_each(|id| self.announce(id, mark));
        }
        self.plan_backfill().await
    }

    /// Fails unless every table's commits after `position` can still be had.
    pub fn ensure_covered(&self, instances: &Instances, position: Position) -> Result<()> {
        self.tables.keys().try_for_each(|id| self.session.ensure_covered(*id, instances, position))
    }

    /// Reads again only the definitions that have changed.
    async fn describe(&mut self, connection: &mut Connection) -> Result<BTreeMap<ObjectId, Described>> {
        let sql = format!("SELECT object_id, modify_date FROM sys.tables; {}", instances::STARTS);
        let rows = connection.rows(sql).await?;
        self.instances = instances::starts(rows.iter().filter(|row| row.set() == 1))?;
        let (mut definitions, mut altered, mut has_news) = (BTreeMap::new(), Vec::new(), false);
        for row in rows.iter().filter(|row| row.set() == 0) {
            let (id, modified) = (row.int(0)?, row.shown(1)?.unwrap_or_default());
            match self.tables.get(&id).filter(|table| table.described.definition.modified == modified) {
                Some(table) => drop(definitions.insert(id, table.described.definition.clone())),
                None => altered.extend(self.session.tables.contains_key(&id).then_some(id)),
            }
        }
        definitions.extend(
            catalog::read(connection, &altered).await?.into_iter().map(|(id, table)| (id, Arc::new(table))),
        );
        for (id, instances) in self.instances.iter_mut().filter(|(id, _)| definitions.contains_key(id)) {
            for instance in instances {
                let mut known = self.tables.get(id).into_iter().flat_map(|table| &table.described.instances);
                match known.find(|known| known.id == instance.id) {
                    Some(known) => instance.ordinals = known.ordinals.clone(),
                    None => has_news = true,
                }
            }
        }
        if has_news {
            self.instances = instances::read(connection).await?;
        }
        let instances = |id| self.instances.get(&id).cloned().unwrap_or_default();
        Ok(definitions
            .into_iter()
            .map(|(id, definition)| (id, Described { definition, instances: instances(id) }))
            .collect())
    }

    /// Makes the next pause come soon, and report this table's layout.
    pub fn announce(&mut self, id: ObjectId, until: Position) {
        self.tables.entry(id).and_modify(|table| table.announces_until = Some(until));
    }

    /// Makes an instance for the columns that the newest lacks, or says how to. Returns whether it made one.
    async fn capture_new_columns(
        &self,
        connection: &mut Connection,
        tables: &BTreeMap<ObjectId, Described>,
    ) -> Result<bool> {
        let (mut warnings, mut has_made) = (Vec::new(), false);
        for Described { definition, instances } in
            tables.values().filter(|_| self.setup.reads_change_tables())
        {
            let Some(newest) = instances.last() else { continue };
            let lacking: Vec<_> = definition
                .columns
                .iter()
                .filter(|column| !newest.ordinals.contains_key(&column.id))
                .collect();
            // Older ones were left out on purpose.
            let is_added =
                |column: &&ColumnDefinition| newest.ordinals.keys().all(|captured| *captured < column.id);
            if self.setup.settings.enable_cdc
                && instances.len() == 1
                && !lacking.is_empty()
                && lacking.iter().all(is_added)
            {
                instances::create(connection, &self.session.task, definition, instances).await?;
                has_made = true;
            } else if !lacking.is_empty() {
                let (names, table) =
                    (list(lacking.iter().map(|column| &column.name)), definition.table_name());
                let message = format!(
                    "table {table} is replicated without {names}, which capture instance {} lacks",
                    newest.name
                );
                let first =
                    if instances.len() > 1 { "disable the older of its two instances, then " } else { "" };
                let remedy = format!("{first}{}", instances::enable_table_statement(definition, instances));
                warnings.push(Problem::new("column-not-captured", message, remedy));
            }
        }
        self.setup.warn("column-not-captured", warnings);
        Ok(has_made)
    }

    /// Drops an instance of our own once the target has stored a position that its successor covers.
    pub async fn retire_instances(&self, connection: &mut Connection, stored: Position) -> Result<()> {
        for Described { definition, instances } in self.tables.values().map(|table| &table.described) {
            if let [old, new] = &instances[..]
                && old.name.starts_with(&instances::own_prefix(&self.session.task))
                && instances::covering(instances, stored) == Some(new)
            {
                instances::remove(connection, definition, old).await?;
            }
        }
        Ok(())
    }

    fn added_columns(&self, shape: &Shape) -> BTreeSet<usize> {
        let known = &self.session.columns()[&shape.definition.id];
        (0..shape.columns.len()).filter(|column| !known.contains(&shape.columns[*column].id)).collect()
    }

    async fn plan_backfill(&mut self) -> Result<()> {
        let mut shapes = BTreeMap::new();
        for (id, table) in self.tables.iter().filter(|_| self.backfill.is_none()) {
            let is_whole = table.shape.columns.len() == table.described.definition.columns.len();
            let whole = (!is_whole).then(|| table.described.shape(&self.setup)).transpose()?;
            shapes.extend(
                whole
                    .filter(|whole| !self.added_columns(whole).is_empty())
                    .map(|whole| (*id, Ok(Arc::new(whole)))),
            );
        }
        if !shapes.is_empty() {
            let ids = shapes.keys().copied().collect();
            self.backfill = Some((ids, SqlServerSnapshot::take(&self.setup, shapes, 1).await?));
        }
        Ok(())
    }

    /// How far capture may go from `position` before it calls [`Self::pause`] and [`Self::refresh`].
    pub fn limit(&self, position: Position) -> Position {
        let tables = self.tables.values();
        let switches = tables
            .clone()
            .filter(|table| table.instance.is_some())
            .flat_map(|table| table.described.instances.iter().skip(1));
        let switches = switches.filter_map(|instance| Some(Position(instance.start?.0 - 1)));
        let stops = tables.filter_map(|table| table.announces_until).chain(switches);
        let stops = stops
            .chain(self.backfill.iter().map(|(_, snapshot)| snapshot.cut()))
            .chain([self.setup.wanted()]);
        stops.filter(|stop| *stop > position).min().unwrap_or(Position(u128::MAX))
    }

    /// Reports progress to `position`, which is no commit's, with the changes of definition that are due.
    pub async fn pause(&mut self, position: Position, out: &mut Outbox) -> Result<()> {
        out.changes.begin(position);
        for table in self.tables.values_mut() {
            if let Some(until) = table.announces_until {
                out.changes.push(bare(&table.shape.layout, Operation::Define));
                table.announces_until = (position < until).then_some(until);
            }
        }
        if let Some((ids, snapshot)) = self.backfill.take_if(|(_, snapshot)| snapshot.cut() <= position) {
            for shape in ids
                .into_iter()
                .filter_map(|id| snapshot.shape(id).ok())
                .filter(|_| snapshot.cut() == position)
            {
                self.fill(&snapshot, &shape, position, out).await?;
            }
        }
        out.commit(position, None).await
    }

    async fn fill(
        &self,
        snapshot: &SqlServerSnapshot,
        shape: &Shape,
        cut: Position,
        out: &mut Outbox,
    ) -> Result<()> {
        let added = self.added_columns(shape);
        if added.is_empty() {
            return Ok(());
        }
        out.changes.push(bare(&shape.layout, Operation::Define));
        let has_value = join(
            added.iter().map(|column| format!("{} IS NOT NULL", quote(&shape.columns[*column].name))),
            " OR ",
        );
        let (mut view, filter) = (snapshot.view().await?, format!(" WHERE {has_value}"));
        let mut scan = Scan::start(&mut view.connection, shape, Statement::default(), &filter).await?;
        while let Some(rows) = scan.next().await? {
            for row in rows.iter() {
                out.changes.push_with(&shape.layout, Operation::Update, |buffer| {
                    let mut before = RowBuilder::new(buffer, shape.columns.len());
                    row.cells().enumerate().for_each(|(column, cell)| {
                        before.cell(if added.contains(&column) { Cell::Null } else { cell })
                    });
                    let after_start = buffer.len();
                    buffer.extend_from_slice(row.as_bytes());
                    Ok::<_, Error>(after_start)
                })?;
            }
            out.send_if_full(cut).await?;
        }
        drop(scan);
        self.session
            .columns()
            .insert(shape.definition.id, shape.columns.iter().map(|column| column.id).collect());
        view.finish(shape, Ok(()))
    }
}
