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
enum Range {
    Keys(Option<Vec<String>>, Option<Vec<String>>),
    Pages(Option<u64>, Option<u64>),
}

#[derive(Deserialize)]
pub struct Size {
    bytes: u64,
    pages: u64,
    /// Of the largest partition.
    pages_max: u64,
    rows: Option<u64>,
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

    pub fn parts(&self) -> u64 {
        self.bytes.div_ceil(PART_BYTES).min(self.pages_max).clamp(1, PARTS_MAX)
    }
}

pub fn by_pages(size: &Size) -> Split {
    let bounds = (1..size.parts()).map(|part| size.pages_max * part / size.parts());
    Split { parts: between(bounds.collect(), Range::Pages), is_resumable: false, estimated_rows: size.rows }
}

/// The bounds are quantiles of a sample, so skewed keys give even parts too.
pub async fn by_key(connection: &mut Connection, definition: &Definition, size: &Size) -> Result<Split> {
    let (table, relation) = (&definition.table, definition.relation());
    let parts = if size.is_scattered { size.parts().min(SCATTERED_PARTS_MAX) } else { size.parts() };
    let percent = (100.0 * (parts * SAMPLED_PAGES_PER_PART) as f64 / size.pages as f64).min(100.0);
    let texts =
        table.key.iter().map(|index| format!("concat({})", sql::identifier(&table.columns[*index].name)));
    let (texts, key) = (sql::list(texts), key_columns(table));
    let query = format!(
        "SELECT bound FROM (
            SELECT ARRAY[{texts}], row_number() OVER (ORDER BY {key}), count(*) OVER ()
            FROM {relation} TABLESAMPLE SYSTEM ({percent})
        ) sample(bound, place, total)
        WHERE place < total AND place * {parts} / total > (place - 1) * {parts} / total ORDER BY place"
    );
    let parts = between(connection.values(&query, &[]).await?, Range::Keys);
    Ok(Split { parts, is_resumable: true, estimated_rows: size.rows })
}

fn between<T: Clone>(bounds: Vec<T>, range: fn(Option<T>, Option<T>) -> Range) -> Vec<Part> {
    let inner = || bounds.iter().cloned().map(Some);
    let pairs = [None].into_iter().chain(inner()).zip(inner().chain([None]));
    pairs.map(|(from, to)| Part(serde_json::json!(range(from, to)).to_string())).collect()
}

pub fn key_columns(table: &Table) -> String {
    sql::list(table.key.iter().map(|index| sql::identifier(&table.columns[*index].name)))
}

pub fn condition(table: &Table, part: &Part) -> Result<String> {
    let key = |texts: Vec<String>| {
        let cast = |(text, index): (&String, &usize)| {
            format!("{}::{}", sql::literal(text), declaration(&table.columns[*index]))
        };
        sql::list(texts.iter().zip(&table.key).map(cast))
    };
    let (subject, bounds) = match serde_json::from_str(&part.0).map_err(Error::internal)? {
        Range::Keys(from, to) => (key_columns(table), [from, to].map(|bound| bound.map(key))),
        Range::Pages(from, to) => {
            ("ctid".into(), [from, to].map(|page| page.map(|page| format!("'({page},0)'::tid"))))
        }
    };
    let limits = bounds.into_iter().zip([">=", "<"]);
    let limits = limits.filter_map(|(bound, operator)| Some(format!("({subject}) {operator} ({})", bound?)));
    Ok(sql::join(limits.chain(["true".into()]), " AND "))
}
