//! A table's other indexes and its identity columns.

use serde::Deserialize;
use tailrace_model::{Extras, Index, Result, Table};

use crate::{SYSTEM, wire::Connection};

/// A unique index that is checked only at commit becomes a plain one, since changes pass through the
/// states in between.
const INDEXES: &str = "
    SELECT relname AS name, indisunique AND indimmediate AS is_unique,
        substr(text, strpos(text, head) + length(head)) AS definition,
        ARRAY(
            SELECT json_build_array(number, option & 1 = 1)
            FROM unnest((indkey::int2[])[:indnkeyatts - 1], indoption::int2[]) key(number, option)
            WHERE indexprs IS NULL AND indpred IS NULL AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
        ) AS columns
    FROM pg_index JOIN pg_class ON oid = indexrelid, pg_get_indexdef(indexrelid) text,
        concat(' ON ', CASE WHEN relkind = 'I' THEN 'ONLY ' END, indrelid::regclass, ' ') head
    WHERE indrelid = $1::oid AND indisvalid AND indexrelid IS DISTINCT FROM (
        SELECT indexrelid FROM pg_index WHERE indrelid = $1::oid AND (indisreplident OR indisprimary)
        ORDER BY indisreplident DESC LIMIT 1)
    ORDER BY relname";

const IDENTITIES: &str =
    "SELECT attnum FROM pg_attribute WHERE attrelid = $1::oid AND attidentity <> '' AND NOT attisdropped";

#[derive(Deserialize)]
struct Found {
    name: String,
    is_unique: bool,
    /// From `USING` on.
    definition: String,
    columns: Vec<(u32, bool)>,
}

pub async fn read(connection: &mut Connection, table: &Table) -> Result<Extras> {
    let index = |Found { name, is_unique, definition, columns }| Index {
        name,
        is_unique,
        columns,
        native: Some((SYSTEM.into(), definition)),
    };
    Ok(Extras {
        indexes: connection.query(INDEXES, &[&table.id.0]).await?.into_iter().map(index).collect(),
        identities: connection.values(IDENTITIES, &[&table.id.0]).await?,
    })
}
