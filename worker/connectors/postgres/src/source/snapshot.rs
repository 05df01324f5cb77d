//! One consistent view of some tables, which several connections read at once.
//!
//! # Why a read is exact
//! A temporary slot gives a snapshot together with the log position that it stands at. But a
//! snapshot does not survive a rewrite, and names in a query mean what they mean today. So each read
//! locks its table, and then checks that its files, partitions and columns are still the snapshot's.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tailrace_model::{
    Bound, Comparison, Division, Encoding, Error, Extras, Kind, Layout, Literal, Position, Result,
    RowBuilder, Rows, Selection, Snapshot, Split, Table, TableId, queue::Sender,
};

use super::{
    catalog::{self, Catalog, Definition, oid_of},
    evidence::Evidence,
    extras,
    lsn::Lsn,
    segments, slot,
    split::{self, Size},
};
use crate::{
    sql::{self, Array},
    types::{Detail, declaration, oid},
    wire::{APPLICATION, Connection, Dialer, Format, Plan, Pool},
};

const BATCH_BYTES: usize = 256 << 10;

/// These functions read today's catalog, whatever the snapshot.
const IS_INTACT: &str = "SELECT coalesce(to_regclass($2) = $1::oid, false)
    AND NOT EXISTS (SELECT FROM unnest($3::oid[], $4::oid[]) leaf(oid, file)
        WHERE pg_relation_filenode(oid) IS DISTINCT FROM file
            OR (oid <> $1::oid AND oid NOT IN (SELECT relid FROM pg_partition_tree($1::oid))))
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
        AND (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3]
            IS DISTINCT FROM attname)";

pub struct PostgresSnapshot {
    cut: Lsn,
    /// The statements that enter the snapshot.
    entry: String,
    tables: BTreeMap<u32, (Definition, Result<Arc<Layout>>)>,
    readers: Pool,
    /// Its open transaction keeps the snapshot alive.
    _holder: Connection,
}

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

fn entry(snapshot: &str) -> String {
    format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", sql::literal(snapshot))
}

impl PostgresSnapshot {
    pub async fn take(dialer: Arc<Dialer>, catalog: &Catalog, oids: &[u32]) -> Result<Self> {
        let (cut, name, mut holder) = if catalog.captures {
            let (mut replication, mut holder) =
                tokio::try_join!(dialer.connect_for_replication(), dialer.connect(APPLICATION))?;
            let (cut, exported) = slot::create_temporary(&mut replication, "export").await?;
            // Exported anew, so that the slot can go.
            (
                cut,
                holder.execute(&format!("{}; SELECT pg_export_snapshot()", entry(&exported))).await?.concat(),
                holder,
            )
        } else {
            let mut holder = dialer.connect(APPLICATION).await?;
            (
                Lsn::default(),
                holder.execute(&format!("{BEGIN}; SELECT pg_export_snapshot()")).await?.concat(),
                holder,
            )
        };
        let with_layout = |(oid, definition): (u32, Definition)| {
            let layout = definition.load_layout();
            (oid, (definition, layout))
        };
        let tables = catalog.read(&mut holder, oids).await?.into_iter().map(with_layout).collect();
        Ok(Self { cut, entry: entry(&name), tables, readers: Pool::new(dialer), _holder: holder })
    }

    fn table(&self, table: &TableId) -> Result<&(Definition, Result<Arc<Layout>>)> {
        self.tables.get(&oid_of(table)).ok_or_else(|| catalog::dropped(oid_of(table)))
    }

    /// Begins a transaction in which the table reads as it was at the cut.
    async fn enter(&self, connection: &mut Connection, definition: &Definition) -> Result<()> {
        let (table, relation) = (&definition.table, definition.relation());
        let lost = || {
            let message = format!("table {} was rewritten or altered during its load", table.name);
            Error::new(
                Kind::SnapshotLost,
                "snapshot-lost",
                message,
                "none, unless it recurs; it is loaded again",
            )
        };
        match connection.execute(&format!("{}; LOCK TABLE {relation} IN ACCESS SHARE MODE", self.entry)).await
        {
            Err(error) if error.problem.code == "object-missing" => return Err(lost()),
            locked => locked?,
        };
        let leaves = Evidence::of(table).leaves;
        let oids = sql::numbers(leaves.iter().map(|leaf| leaf.oid));
        let files = sql::numbers(leaves.iter().map(|leaf| leaf.file));
        let parameters = [&table.id.0, relation.trim_start_matches("ONLY "), &oids, &files];
        connection.value::<bool>(IS_INTACT, &parameters).await?.then_some(()).ok_or_else(lost)
    }
}

#[async_trait]
impl Snapshot for PostgresSnapshot {
    fn cut(&self) -> Position {
        self.cut.into()
    }

    fn layout(&self, table: &TableId) -> Result<Arc<Layout>> {
        self.table(table)?.1.clone()
    }

    async fn split(&self, table: &TableId, division: Division<'_>) -> Result<Split> {
        let ((definition, _), mut connection) = (self.table(table)?, self.readers.lease().await?);
        let size = Size::read(&mut connection, definition).await?;
        let parts = size.parts_by_key(division.rows_per_part).filter(|_| definition.has_plain_key);
        if division.segments.is_none() && parts.is_none() {
            return Ok(split::by_pages(&size));
        }
        self.enter(&mut connection, definition).await?;
        let split = match division.segments {
            Some(segments) => {
                let split = segments::divide(&mut connection, definition, segments).await?;
                Split {
                    is_resumable: split.is_resumable && division.rows_per_part.is_none(),
                    estimated_rows: size.rows,
                    ..split
                }
            }
            None => split::by_key(&mut connection, definition, &size, parts.unwrap_or(1)).await?,
        };
        connection.execute("COMMIT").await?;
        Ok(split)
    }

    async fn extras(&self, table: &TableId) -> Result<Extras> {
        extras::read(&mut *self.readers.lease().await?, &self.table(table)?.0.table).await
    }

    fn reads_by_key(&self, table: &TableId) -> bool {
        self.table(table).is_ok_and(|(definition, _)| definition.has_plain_key)
    }

    /// A result row has the very form of a packed one.
    async fn read(&self, table: &TableId, selection: Selection, rows: Sender<Rows>) -> Result<()> {
        self.read_within(table, selection, &[], rows).await
    }

    async fn read_within(
        &self,
        table: &TableId,
        selection: Selection,
        bounds: &[Bound],
        rows: Sender<Rows>,
    ) -> Result<()> {
        let ((definition, _), mut connection) = (self.table(table)?, self.readers.lease().await?);
        self.enter(&mut connection, definition).await?;
        queue_query(&mut connection, definition, &selection, bounds).await?;
        connection.queue_once("COMMIT");
        connection.queue_sync();
        connection.flush().await?;
        let (mut batch, mut count) = (Vec::new(), 0);
        while connection.next_row().await? {
            if batch.len() + connection.body().len() > BATCH_BYTES && count > 0 {
                let full = std::mem::replace(&mut batch, Vec::with_capacity(BATCH_BYTES));
                rows.send(Rows::new(full, std::mem::take(&mut count))).await?;
            }
            batch.extend_from_slice(connection.body());
            count += 1;
        }
        if count > 0 { rows.send(Rows::new(batch, count)).await } else { Ok(()) }
    }
}

async fn queue_query(
    connection: &mut Connection,
    definition: &Definition,
    selection: &Selection,
    bounds: &[Bound],
) -> Result<()> {
    let table = &definition.table;
    let (rows, arrays) = match selection {
        Selection::Part(part) => (split::rows_of(connection, definition, part).await?, Vec::new()),
        Selection::Keys { layout, keys } => {
            let (condition, arrays) = key_condition(layout, keys);
            (format!("{} WHERE {condition}", definition.relation()), arrays)
        }
    };
    let columns = sql::list(table.columns.iter().map(|column| match Detail::of(column) {
        Some(Detail { computed_as: Some(_), .. }) => "NULL".into(),
        _ => sql::identifier(&column.name),
    }));
    let mut query = format!("SELECT {columns} FROM {rows}");
    let conditions: Vec<_> = bounds.iter().filter_map(|bound| bound_condition(table, bound)).collect();
    if !conditions.is_empty() {
        query = format!("SELECT * FROM ({query}) part WHERE {}", conditions.join(" AND "));
    }
    let results = if definition.is_binary { Format::Binary } else { Format::Text };
    connection.queue_with(&query, Plan::Once, [Format::Binary, results], |out| {
        let mut parameters = RowBuilder::new(out, arrays.len());
        arrays.iter().for_each(|array| array.pack(&mut parameters));
        Ok(())
    })
}

/// `None` for a type that only travels as text, and has its own idea of equality.
fn bound_condition(table: &Table, bound: &Bound) -> Option<String> {
    let column = table.columns.iter().find(|column| column.id == bound.column)?;
    let detail = Detail::of(column).filter(|detail| detail.computed_as.is_none())?;
    matches!(detail.base.0, oid::INT2 | oid::INT4 | oid::INT8 | oid::TEXT | oid::VARCHAR).then_some(())?;
    let operator = match bound.comparison {
        Comparison::OneOf => "IN",
        Comparison::Below => "<",
        Comparison::AtMost => "<=",
        Comparison::AtLeast => ">=",
        Comparison::Above => ">",
    };
    let values = sql::list(bound.values.iter().map(|value| match value {
        Literal::Integer(number) => number.to_string(),
        Literal::Text(text) => format!("{}::text", sql::literal(text)),
    }));
    Some(format!("{} {operator} ({values})", sql::identifier(&column.name)))
}

fn key_condition(layout: &Layout, keys: &Rows) -> (String, Vec<Array>) {
    let (mut values, mut arrays) = (Vec::new(), Vec::new());
    for (index, number) in layout.table.key.iter().zip(1..) {
        let column = &layout.table.columns[*index];
        let (declared, detail) = (declaration(column), Detail::of(column));
        let (sent, element) = match detail.filter(|_| layout.encodings[*index] == Encoding::NativeBinary) {
            Some(detail) => (declared, detail.oid),
            None => ("text", oid::TEXT),
        };
        let mut array = Array::new(element);
        keys.iter().for_each(|row| array.element().cell(row.cell(*index)));
        values.push(format!("unnest(${number}::{sent}[])::{declared}"));
        arrays.push(array);
    }
    (
        format!("({}) IN (SELECT {})", split::names(&layout.table, &layout.table.key), sql::list(values)),
        arrays,
    )
}
