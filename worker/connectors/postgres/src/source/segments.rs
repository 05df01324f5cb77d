//! Divides a table as the user asks: by ranges of some columns, or by partition.

use tailrace_crds::{Ranges, Segments};
use tailrace_model::{Error, Result, Split, Table};

use super::{
    catalog::Definition,
    evidence::Evidence,
    split::{self, Range},
};
use crate::{sql, wire::Connection};

fn refuse(table: &Table, cause: &str) -> Error {
    let message = format!("table {} cannot be divided as its segments say: {cause}", table.name);
    Error::setup("bad-segments", message, "correct its entry in spec.tables.settings")
}

/// A later snapshot can go on only if a row's key alone decides its part.
pub async fn divide(
    connection: &mut Connection,
    definition: &Definition,
    segments: &Segments,
) -> Result<Split> {
    let table = &definition.table;
    let (parts, is_by_key) = match &segments.ranges {
        Some(ranges) => {
            let find = |name: &String| {
                let index = table.columns.iter().position(|column| column.name == *name);
                index.ok_or_else(|| refuse(table, &format!("it has no column {name}")))
            };
            let columns = ranges.columns.iter().map(find).collect::<Result<Vec<_>>>()?;
            let bounds = sorted(connection, definition, &columns, ranges).await?;
            let mut parts =
                split::between(bounds, |from, to| Range::Values { columns: columns.clone(), from, to });
            parts.extend(
                columns
                    .iter()
                    .any(|index| table.columns[*index].nullable)
                    .then(|| Range::Nulls(columns.clone()).part()),
            );
            (parts, columns.iter().all(|index| table.key.contains(index)))
        }
        None if definition.is_partitioned => {
            let leaves: Vec<_> =
                Evidence::of(table).leaves.iter().map(|leaf| Range::Partition(leaf.oid).part()).collect();
            (if leaves.is_empty() { vec![Range::Pages(None, None).part()] } else { leaves }, true)
        }
        None => return Err(refuse(table, "it has no partitions")),
    };
    Ok(Split { parts, is_resumable: is_by_key && definition.has_plain_key, estimated_rows: None })
}

/// Bounds out of order would make parts overlap. The union lends them the columns' collations.
async fn sorted(
    connection: &mut Connection,
    definition: &Definition,
    columns: &[usize],
    ranges: &Ranges,
) -> Result<Vec<Vec<String>>> {
    let table = &definition.table;
    if ranges.boundaries.iter().any(|bound| bound.len() != columns.len()) {
        return Err(refuse(table, "each boundary needs one value for each column"));
    }
    let bounds = ranges
        .boundaries
        .iter()
        .enumerate()
        .map(|(place, bound)| format!("SELECT {place}, {}", split::values(table, columns, bound)));
    let query = format!(
        "SELECT place FROM (SELECT 0, {} FROM {} WHERE false UNION ALL {}) bounds(place, {names}) ORDER BY {names}",
        split::names(table, columns),
        definition.relation(),
        sql::join(bounds, " UNION ALL "),
        names = sql::list((0..columns.len()).map(|place| format!("c{place}"))),
    );
    let places: Vec<usize> =
        connection.values(&query, &[]).await.map_err(|error| match error.kind.is_refusal() {
            true => refuse(table, &error.problem.message),
            false => error,
        })?;
    Ok(places.into_iter().map(|place| ranges.boundaries[place].clone()).collect())
}
