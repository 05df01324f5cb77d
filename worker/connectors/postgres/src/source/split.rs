//! Divides a table into parts: by key where that can be done, since those outlive their snapshot.

use serde::{Deserialize, Serialize};
use tailrace_model::{Error, Part, Result, Split, Table};

use super::{catalog::Definition, evidence::Evidence};
use crate::{sql, types::declaration, wire::Connection};

const PART_BYTES: u64 = 32 << 20;
const PARTS_MAX: u64 = 1024;
/// Where rows are not stored in the key's order, each range of it costs about a whole scan.
const SCATTERED_PARTS_MAX: u64 = 8;
const SAMPLED_PAGES_PER_PART: u64 = 16;

/// From the first bound, up to but without the second.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Range {
    /// Of these columns, by index, where none is NULL.
    Values {
        columns: Vec<usize>,
        from: Option<Vec<String>>,
        to: Option<Vec<String>>,
    },
    /// Where one of these columns is NULL.
    Nulls(Vec<usize>),
    Pages(Option<u64>, Option<u64>),
    Partition(u32),
}

impl Range {
    pub fn part(&self) -> Part {
        Part(serde_json::json!(self).to_string())
    }
}

#[derive(Deserialize)]
pub struct Size {
    bytes: u64,
    pages: u64,
    /// Of the largest partition.
    pages_max: u64,
    pub rows: Option<u64>,
    is_scattered: bool,
}

impl Size {
    pub async fn read(connection: &mut Connection, definition: &Definition) -> Result<Self> {
        let sql = "SELECT coalesce(sum(pg_table_size(oid)), 0) AS bytes, coalesce(sum(pages), 0) AS pages,
                coalesce(max(pages), 0) AS pages_max, sum(nullif(reltuples, -1)::int8) AS rows,
                EXISTS (SELECT FROM pg_stats WHERE (schemaname, tablename, attname) = ($2, $3, $4)
                    AND abs(correlation) < 0.8) AS is_scattered
            FROM pg_class, LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int) size(pages)
            WHERE oid = ANY ($1::oid[])";
        let table = &definition.table;
        let leaves = sql::numbers(Evidence::of(table).leaves.iter().map(|leaf| leaf.oid));
        let leading = table.key.first().map_or("", |index| &table.columns[*index].name);
        let schema = table.name.schema.as_deref().unwrap_or_default();
        connection.query_one(sql, &[&leaves, schema, &table.name.name, leading]).await
    }

    fn parts(&self) -> u64 {
        self.bytes.div_ceil(PART_BYTES).min(self.pages_max).clamp(1, PARTS_MAX)
    }

    /// `None` if one part will do, or if parts of that many rows would be too many or too dear.
    pub fn parts_by_key(&self, rows_per_part: Option<u32>) -> Option<u64> {
        let most = if self.is_scattered { SCATTERED_PARTS_MAX } else { PARTS_MAX };
        let parts = match rows_per_part {
            Some(rows) => self.rows?.div_ceil(rows.into()),
            None => self.parts().min(most),
        };
        (2..=most).contains(&parts).then_some(parts)
    }
}

pub fn by_pages(size: &Size) -> Split {
    let bounds = (1..size.parts()).map(|part| size.pages_max * part / size.parts());
    Split { parts: between(bounds.collect(), Range::Pages), is_resumable: false, estimated_rows: size.rows }
}

/// The bounds are quantiles of a sample, so skewed keys give even parts too.
pub async fn by_key(
    connection: &mut Connection,
    definition: &Definition,
    size: &Size,
    parts: u64,
) -> Result<Split> {
    let (table, relation) = (&definition.table, definition.relation());
    let percent = (100.0 * (parts * SAMPLED_PAGES_PER_PART) as f64 / size.pages as f64).min(100.0);
    let texts =
        table.key.iter().map(|index| format!("concat({})", sql::identifier(&table.columns[*index].name)));
    let (texts, key) = (sql::list(texts), names(table, &table.key));
    let query = format!(
        "SELECT bound FROM (
            SELECT ARRAY[{texts}], row_number() OVER (ORDER BY {key}), count(*) OVER ()
            FROM {relation} TABLESAMPLE SYSTEM ({percent})
        ) sample(bound, place, total)
        WHERE place < total AND place * {parts} / total > (place - 1) * {parts} / total ORDER BY place"
    );
    let parts = between(connection.values(&query, &[]).await?, |from, to| Range::Values {
        columns: table.key.clone(),
        from,
        to,
    });
    Ok(Split { parts, is_resumable: true, estimated_rows: size.rows })
}

pub fn between<T: Clone>(bounds: Vec<T>, range: impl Fn(Option<T>, Option<T>) -> Range) -> Vec<Part> {
    let inner = || bounds.iter().cloned().map(Some);
    let pairs = [None].into_iter().chain(inner()).zip(inner().chain([None]));
    pairs.map(|(from, to)| range(from, to).part()).collect()
}

pub fn names(table: &Table, columns: &[usize]) -> String {
    sql::list(columns.iter().map(|index| sql::identifier(&table.columns[*index].name)))
}

/// Texts as constants of these columns' types.
pub fn values(table: &Table, columns: &[usize], texts: &[String]) -> String {
    let cast = |(text, index): (&String, &usize)| {
        format!("{}::{}", sql::literal(text), declaration(&table.columns[*index]))
    };
    sql::list(texts.iter().zip(columns).map(cast))
}

/// What follows FROM in the query for a part. The table must be locked.
pub async fn rows_of(connection: &mut Connection, definition: &Definition, part: &Part) -> Result<String> {
    let table = &definition.table;
    let within = |subject: &str, bounds: [Option<String>; 2]| -> Vec<_> {
        let limits = bounds.into_iter().zip([">=", "<"]);
        limits.filter_map(|(bound, operator)| Some(format!("({subject}) {operator} ({})", bound?))).collect()
    };
    let conditions = match serde_json::from_str(&part.0).map_err(Error::internal)? {
        Range::Values { columns, from, to } => {
            let subject = names(table, &columns);
            let mut conditions =
                within(&subject, [from, to].map(|bound| bound.map(|texts| values(table, &columns, &texts))));
            // A row compares by its first columns even if a later one is NULL.
            conditions.extend(
                columns
                    .iter()
                    .any(|index| table.columns[*index].nullable)
                    .then(|| format!("num_nulls({subject}) = 0")),
            );
            conditions
        }
        Range::Nulls(columns) => vec![format!("num_nulls({}) > 0", names(table, &columns))],
        Range::Pages(from, to) => {
            within("ctid", [from, to].map(|page| page.map(|page| format!("'({page},0)'::tid"))))
        }
        Range::Partition(oid) => {
            return connection.value("SELECT 'ONLY ' || $1::oid::regclass::text", &[&oid.to_string()]).await;
        }
    };
    Ok(format!(
        "{} WHERE {}",
        definition.relation(),
        sql::join(conditions.into_iter().chain(["true".into()]), " AND ")
    ))
}
