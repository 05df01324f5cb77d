//! Keeps, for each relation in the stream, the layout that its rows have at this point of the log.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use foldhash::HashMap;
use tailrace_model::{Change, Changes, Error, Kind, Layout, Operation, Result, Table};

use super::{
    Session,
    catalog::{self, Definition, oid_of},
    evidence::Evidence,
    lsn::Lsn,
    pgoutput::{Packer, Relation, RowChange, Transaction},
    shape::Bracket,
};
use crate::{
    sql,
    types::{Detail, Shape, declaration},
    wire::{Connection, Format, malformed},
};

/// A transaction's commit can be decoded a moment before other sessions see its catalog rows.
const IS_COMMITTING: &str = "SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid = $1::xid AND granted)";

const TYPES_STAMP: &str =
    "SELECT json_build_array(pg_current_wal_lsn(), coalesce(sum(xmin::text::int8), 0)::text)
    FROM (SELECT xmin FROM pg_enum WHERE enumtypid = ANY ($1::oid[])
        UNION ALL SELECT a.xmin FROM pg_type t JOIN pg_attribute a ON attrelid = typrelid
        WHERE t.oid = ANY ($1::oid[])) written";

pub struct Relations {
    session: Arc<Session>,
    connection: Connection,
    pub is_binary: bool,
    tables: HashMap<u32, Tracked>,
    /// By the object id in the stream, which may be a partition's. `None` for a table not ours.
    relations: HashMap<u32, Option<Announced>>,
    /// Each stored partition's table, which the catalog forgets once either is dropped.
    stored_roots: HashMap<u32, u32>,
}

struct Tracked {
    /// The definition last reported.
    layout: Arc<Layout>,
    /// Its enums and composites, which change without a Relation message.
    mutable_types: Option<String>,
    types_stamp: String,
    types_checked_to: Lsn,
}

struct Announced {
    table: u32,
    message: Relation,
    reading: Option<Reading>,
}

struct Reading {
    /// Holds while the table has the layout with this serial.
    serial: u64,
    /// Or the layout that tells the engine why the rows cannot be read.
    packer: Result<Packer, Arc<Layout>>,
}

impl Tracked {
    fn new(layout: Arc<Layout>) -> Self {
        let types = layout.table.columns.iter().filter_map(Detail::of).flat_map(|detail| detail.user_types);
        let mutable: BTreeSet<_> = types
            .filter(|it| matches!(it.shape, Shape::Enum(_) | Shape::Built(_)))
            .map(|it| it.oid)
            .collect();
        let mutable_types = (!mutable.is_empty()).then(|| sql::numbers(mutable));
        Self { layout, mutable_types, types_stamp: String::new(), types_checked_to: Lsn::default() }
    }

    #[inline]
    fn may_have_stale_types(&self, transaction: Transaction) -> bool {
        self.mutable_types.is_some() && transaction.commit >= self.types_checked_to
    }

    fn doubted(&self, doubt: &str) -> Arc<Layout> {
        let table = &self.layout.table;
        let evidence = Evidence { doubt: Some(doubt.into()), ..Evidence::of(table) }.store();
        Layout::neutral(Table { evidence, ..table.clone() })
    }
}

fn is_portable(table: &Table) -> bool {
    table.columns.iter().filter_map(Detail::of).all(|detail| detail.is_portable)
}

fn announce(changes: &mut Changes, layout: &Arc<Layout>, operation: Operation) {
    changes.push(Change { layout, operation, before: None, after: None, stamp: Default::default() });
}

impl Relations {
    /// pgoutput has one format for all tables, so a single type that needs text decides it.
    pub fn new(session: Arc<Session>, connection: Connection) -> Self {
        let is_binary = session.watcher.is_binary() && session.tables.iter().all(is_portable);
        let track = |table: &Table| {
            let layout = catalog::layout(table.clone(), is_binary, vec![None; table.columns.len()]);
            (oid_of(&table.id), Tracked::new(layout))
        };
        let tables = session.tables.iter().map(track).collect();
        let roots = |table: &Table| {
            let root = oid_of(&table.id);
            Evidence::of(table).leaves.into_iter().map(move |leaf| (leaf.oid, root))
        };
        let stored_roots = session.tables.iter().flat_map(roots).collect();
        Self { session, connection, is_binary, tables, relations: HashMap::default(), stored_roots }
    }

    /// Takes a Relation message, and reads the catalog so that it is no older than the message.
    pub async fn receive(&mut self, oid: u32, message: Relation, transaction: Transaction) -> Result<()> {
        let mut table = Some(oid).filter(|oid| self.tables.contains_key(oid));
        if table.is_none() {
            self.await_visible(transaction).await?;
            table = self.root_of(oid).await?.filter(|root| self.tables.contains_key(root));
        }
        if let Some(table) = table {
            self.refresh(table, transaction).await?;
        }
        self.relations.insert(oid, table.map(|table| Announced { table, message, reading: None }));
        Ok(())
    }

    async fn root_of(&mut self, oid: u32) -> Result<Option<u32>> {
        let sql = "SELECT pg_partition_root($1::oid)::oid::int8";
        let root: Option<u32> = self.connection.value(sql, &[&oid.to_string()]).await?;
        Ok(root.or_else(|| self.stored_roots.get(&oid).copied()))
    }

    async fn await_visible(&mut self, transaction: Transaction) -> Result<()> {
        while self.connection.value(IS_COMMITTING, &[&transaction.xid.to_string()]).await? {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn refresh(&mut self, table: u32, transaction: Transaction) -> Result<()> {
        self.await_visible(transaction).await?;
        self.session.watcher.refresh(&mut self.connection, &[table]).await.map(drop)
    }

    /// Adds the change, unless it returns false: then [`Self::update`] must come first.
    #[inline]
    pub fn push(
        &self,
        change: &RowChange<'_>,
        transaction: Transaction,
        changes: &mut Changes,
    ) -> Result<bool> {
        let Some(relation) = self.relations.get(&change.oid).ok_or_else(|| malformed("stream"))? else {
            return Ok(true);
        };
        let tracked = &self.tables[&relation.table];
        match relation.reading.as_ref().filter(|reading| reading.serial == tracked.layout.serial) {
            Some(_) if tracked.may_have_stale_types(transaction) => return Ok(false),
            None => return Ok(false),
            Some(Reading { packer: Err(doubted), .. }) => announce(changes, doubted, Operation::Define),
            Some(Reading { packer: Ok(packer), .. }) => {
                changes.push_with(&tracked.layout, change.operation, |out| packer.pack(change, out))?;
            }
        }
        Ok(true)
    }

    /// Takes one step towards reading this relation's rows.
    pub async fn update(&mut self, oid: u32, transaction: Transaction) -> Result<()> {
        let Some(Some(relation)) = self.relations.get(&oid) else { return Ok(()) };
        let (table, tracked) = (relation.table, &self.tables[&relation.table]);
        let is_read =
            relation.reading.as_ref().is_some_and(|reading| reading.serial == tracked.layout.serial);
        if is_read && !self.have_types_changed(table, transaction).await? {
            return Ok(());
        }
        self.read(oid, transaction).await
    }

    async fn have_types_changed(&mut self, table: u32, transaction: Transaction) -> Result<bool> {
        let Some(tracked) = self.tables.get_mut(&table) else { return Ok(false) };
        let types = tracked.mutable_types.as_deref().unwrap_or("{}");
        let (position, stamp): (Lsn, String) = self.connection.value(TYPES_STAMP, &[types]).await?;
        tracked.types_checked_to = position.max(Lsn(transaction.commit.0 + 1));
        let has_changed = std::mem::replace(&mut tracked.types_stamp, stamp) != tracked.types_stamp;
        if has_changed {
            self.refresh(table, transaction).await?;
        }
        Ok(has_changed)
    }

    async fn read(&mut self, oid: u32, transaction: Transaction) -> Result<()> {
        let Some(Some(relation)) = self.relations.get(&oid) else { return Ok(()) };
        let (table, listed) = (relation.table, relation.message.columns.len());
        let later = self.session.watcher.latest(table);
        let bracket = Bracket { earlier: &self.tables[&table].layout.table, later: later.as_deref() };
        let packer = match bracket.resolve(&relation.message, oid != table, transaction.xid) {
            Err(doubt) => Err(self.tables[&table].doubted(doubt)),
            Ok((definition, places)) => {
                let packer = Packer::new(places, listed, &definition, self.is_binary);
                self.adopt(definition, later.as_deref()).await?;
                Ok(packer)
            }
        };
        if let Some(Some(relation)) = self.relations.get_mut(&oid) {
            relation.reading = Some(Reading { serial: self.tables[&table].layout.serial, packer });
        }
        Ok(())
    }

    /// Makes this the table's definition from here on. Returns whether it is a new one.
    async fn adopt(&mut self, table: Table, latest: Option<&Definition>) -> Result<bool> {
        let oid = oid_of(&table.id);
        let earlier = self.tables[&oid].layout.clone();
        if earlier.table == table {
            return Ok(false);
        }
        if self.is_binary && !is_portable(&table) {
            let message = format!("table {} has a new column whose values must travel as text", table.name);
            return Err(Error::new(Kind::Transient, "format-changed", message, "none; capture starts again"));
        }
        let mut backfill = Vec::new();
        for column in &table.columns {
            // Also for a column that is not new here: the engine may have passed over the layout that added it.
            backfill.push(match latest.and_then(|latest| latest.missing.get(&column.id)) {
                Some(text) if self.is_binary => {
                    let formats = [Format::Text, Format::Binary];
                    Some(self.connection.transcode(text.as_bytes(), declaration(column), formats).await?)
                }
                text => text.map(|text| text.clone().into_bytes()),
            });
        }
        self.tables.insert(oid, Tracked::new(catalog::layout(table, self.is_binary, backfill)));
        Ok(true)
    }

    /// The layouts of the definitions that hold from this position on.
    pub async fn take_due(&mut self, position: Lsn) -> Result<Vec<Arc<Layout>>> {
        let mut layouts = Vec::new();
        while let Some(definition) = self.session.watcher.next_due(position) {
            if self.adopt(definition.table.clone(), Some(&definition)).await? {
                layouts.push(self.tables[&oid_of(&definition.table.id)].layout.clone());
            }
        }
        Ok(layouts)
    }

    /// The stream names partitions, never their table, which is emptied only if all are named.
    pub async fn truncate(
        &mut self,
        oids: &[u32],
        transaction: Transaction,
        changes: &mut Changes,
    ) -> Result<()> {
        let mut tables = BTreeSet::new();
        for oid in oids {
            self.read(*oid, transaction).await?;
            tables.extend(self.relations.get(oid).into_iter().flatten().map(|relation| relation.table));
        }
        for tracked in tables.iter().map(|table| &self.tables[table]) {
            if Evidence::of(&tracked.layout.table).leaves.iter().all(|leaf| oids.contains(&leaf.oid)) {
                announce(changes, &tracked.layout, Operation::Truncate);
            } else {
                let doubted = tracked
                    .doubted("some of its partitions were truncated, and the log does not show their rows");
                announce(changes, &doubted, Operation::Define);
            }
        }
        Ok(())
    }
}

pub fn define_all(changes: &mut Changes, layouts: &[Arc<Layout>]) {
    layouts.iter().for_each(|layout| announce(changes, layout, Operation::Define));
}
