//! Divides a table into ranges. The server alone compares values, since the order of GUIDs and of
//! collated text is not that of their bytes.

use serde::{Deserialize, Serialize};
use tailrace_crds::Segments;
use tailrace_model::{Division, Error, Part, Result, Split};

use super::shape::{Shape, refusal};
use crate::{
    catalog::ColumnDefinition,
    sql::{join, list, quote},
    tds::{Connection, Param, Statement},
    types::Family,
};

const PART_BYTES: u64 = 16 << 20;
const PARTS_MAX: u64 = 1024;

/// The stored form of a [`Part`]. Values are text, and bytes hexadecimal.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Range {
    columns: Vec<u32>,
    /// Inclusive.
    from: Option<Vec<String>>,
    to: Option<Vec<String>>,
    /// Only the rows with NULL in one of the columns, which no other range holds.
    has_null: bool,
}

/// Whether the server can be handed the column's values and order them.
pub fn is_comparable(column: &ColumnDefinition) -> bool {
    column.key_id.is_none() && !column.sql_type.is_lob() && column.sql_type.family() != Family::Variant
}

pub fn has_comparable_key(shape: &Shape) -> bool {
    !shape.key().is_empty() && shape.key().iter().all(|column| is_comparable(&shape.columns[*column]))
}

fn bind(statement: &mut Statement, column: &ColumnDefinition, text: &str) -> Result<String> {
    let param = match column.sql_type.family() {
        Family::Binary | Family::Clr => {
            Param::Binary(Some(hex::decode(text.trim_start_matches("0x")).map_err(|_| {
                let message = format!("a boundary of column {} is not hexadecimal", column.name);
                Error::setup("bad-segments", message, "write it as 0x0A1B")
            })?))
        }
        _ => text.into(),
    };
    Ok(column.sql_type.cast(&statement.bind(param)))
}

impl Range {
    pub fn of(part: &Part) -> Result<Self> {
        serde_json::from_str(&part.0).map_err(Error::internal)
    }

    /// A WHERE clause, or nothing.
    pub fn filter(&self, shape: &Shape, statement: &mut Statement) -> Result<String> {
        let columns = self.columns.iter().map(|id| shape.definition.column(*id)).collect::<Option<Vec<_>>>();
        let columns = columns.ok_or_else(|| Error::internal("a part names an unknown column"))?;
        let nullable = columns.iter().filter(|column| column.is_nullable).map(|column| quote(&column.name));
        if self.has_null {
            return Ok(format!(" WHERE {}", join(nullable.map(|name| format!("{name} IS NULL")), " OR ")));
        }
        let mut conditions: Vec<_> = nullable.map(|name| format!("{name} IS NOT NULL")).collect();
        for (values, strictly, finally) in [(&self.from, ">", ">="), (&self.to, "<", "<")] {
            let mut condition = String::new();
            for (column, text) in
                columns.iter().zip(values.iter().flatten()).collect::<Vec<_>>().into_iter().rev()
            {
                let (name, value) = (quote(&column.name), bind(statement, column, text)?);
                condition = match condition.is_empty() {
                    true => format!("{name} {finally} {value}"),
                    false => format!("({name} {strictly} {value} OR ({name} = {value} AND {condition}))"),
                };
            }
            conditions.extend((!condition.is_empty()).then_some(condition));
        }
        Ok(if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) })
    }
}

fn parts(columns: &[&ColumnDefinition], boundaries: Vec<Vec<String>>) -> Result<Vec<Part>> {
    let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
    let edges: Vec<_> = [None].into_iter().chain(boundaries.into_iter().map(Some)).chain([None]).collect();
    let range = |edges: &[Option<Vec<String>>]| Range {
        columns: ids.clone(),
        from: edges[0].clone(),
        to: edges[1].clone(),
        has_null: false,
    };
    let nulls = Range { columns: ids.clone(), has_null: true, ..Range::default() };
    let ranges =
        edges.windows(2).map(range).chain(columns.iter().any(|column| column.is_nullable).then_some(nulls));
    ranges.map(|range| serde_json::to_string(&range).map(Part).map_err(Error::internal)).collect()
}

pub async fn split(connection: &mut Connection, shape: &Shape, division: Division<'_>) -> Result<Split> {
    let size = connection.one(format!(
        "SELECT SUM(CASE WHEN u.type = 1 THEN p.rows ELSE 0 END), SUM(u.used_pages)
        FROM sys.partitions p JOIN sys.allocation_units u ON u.container_id = p.partition_id
        WHERE p.object_id = {} AND p.index_id <= 1",
        shape.definition.id
    ));
    let size = size.await?;
    let (rows, bytes) = (size.int::<u64>(0).unwrap_or(0), size.int::<u64>(1).unwrap_or(0) * 8192);
    if let Some(segments) = division.segments {
        let parts = by_segments(connection, shape, segments).await?;
        return Ok(Split { parts, is_resumable: false, estimated_rows: Some(rows) });
    }
    let is_resumable = has_comparable_key(shape);
    let key: Vec<_> =
        shape.key().iter().map(|column| &shape.columns[*column]).filter(|_| is_resumable).collect();
    let by_size = || rows.div_ceil(bytes.div_ceil(PART_BYTES).clamp(1, PARTS_MAX));
    let step = division.rows_per_part.map_or_else(by_size, u64::from).max(1);
    let mut boundaries = Vec::new();
    while is_resumable
        && step < rows
        && let Some(next) = boundary(connection, shape, &key, boundaries.last(), step).await?
    {
        boundaries.push(next);
    }
    Ok(Split { parts: parts(&key, boundaries)?, is_resumable, estimated_rows: Some(rows) })
}

/// The key that comes `step` rows after `from`.
async fn boundary(
    connection: &mut Connection,
    shape: &Shape,
    key: &[&ColumnDefinition],
    from: Option<&Vec<String>>,
    step: u64,
) -> Result<Option<Vec<String>>> {
    let mut statement = Statement::default();
    let range = Range {
        columns: key.iter().map(|column| column.id).collect(),
        from: from.cloned(),
        ..Range::default()
    };
    let filter = range.filter(shape, &mut statement)?;
    statement.push(format!(
        "SELECT {} FROM {}{filter} ORDER BY {} OFFSET {step} ROWS FETCH NEXT 1 ROWS ONLY",
        list(key.iter().map(|column| column.sql_type.read(&quote(&column.name)))),
        shape.definition.quoted(),
        list(key.iter().map(|column| quote(&column.name))),
    ));
    let Some(row) = connection.first(statement).await? else { return Ok(None) };
    (0..key.len()).map(|column| row.shown(column)).collect()
}

async fn by_segments(connection: &mut Connection, shape: &Shape, segments: &Segments) -> Result<Vec<Part>> {
    let refuse = |cause: String| {
        refusal(&shape.definition, "bad-segments", cause, "correct its segments in spec.tables.settings")
    };
    let ranges = segments
        .ranges
        .as_ref()
        .ok_or_else(|| refuse("SQL Server is divided by ranges, not by partitions".into()))?;
    let find = |name: &String| {
        let found = shape.columns.iter().find(|column| column.name == *name && is_comparable(column));
        found.ok_or_else(|| refuse(format!("it has no column {name} that can be ordered")))
    };
    let columns = ranges.columns.iter().map(find).collect::<Result<Vec<_>>>()?;
    if ranges.boundaries.iter().any(|boundary| boundary.len() != columns.len()) {
        return Err(refuse("a boundary does not have one value for each column".into()));
    }
    // Out of order, the ranges would overlap.
    for pair in ranges.boundaries.windows(2) {
        let (mut statement, mut ascends) = (Statement::default(), "1 = 0".to_owned());
        for (index, column) in columns.iter().enumerate().rev() {
            let (low, high) = (
                bind(&mut statement, column, &pair[0][index])?,
                bind(&mut statement, column, &pair[1][index])?,
            );
            ascends = format!("({low} < {high} OR ({low} = {high} AND {ascends}))");
        }
        statement.push(format!("SELECT 1 WHERE {ascends}"));
        if connection.first(statement).await?.is_none() {
            return Err(refuse("its boundaries do not ascend in the server's order".into()));
        }
    }
    parts(&columns, ranges.boundaries.clone())
}
