//! Finds what ties the target's tables to the order of changes, and to each other.

use tailrace_model::{Couplings, Result};

use super::Place;
use crate::wire::Connection;

/// A foreign key has triggers on both its tables, so the test for triggers covers it.
const COUPLINGS: &str = "
    WITH ours AS MATERIALIZED (
        SELECT number - 1 AS place, coalesce(tree.relid, root) AS oid
        FROM json_array_elements_text($1::json) WITH ORDINALITY wanted(name, number), to_regclass(name) root
        LEFT JOIN LATERAL pg_partition_tree(root) tree ON true)
    SELECT json_build_array(
        ARRAY(SELECT DISTINCT place FROM ours WHERE oid IN (
            SELECT tgrelid FROM pg_trigger UNION SELECT ev_class FROM pg_rewrite
            UNION SELECT indrelid FROM pg_index GROUP BY indrelid
                HAVING count(*) FILTER (WHERE indisunique) > 1 OR bool_or(indisexclusion))),
        ARRAY(SELECT json_build_array(child.place, parent.place) FROM pg_constraint
            JOIN ours child ON child.oid = conrelid JOIN ours parent ON parent.oid = confrelid WHERE contype = 'f'))";

pub(super) async fn read(connection: &mut Connection, places: &[Place]) -> Result<Couplings> {
    let names = serde_json::json!(places.iter().map(Place::qualified).collect::<Vec<_>>()).to_string();
    let (observers, links) = connection.value(COUPLINGS, &[&names]).await?;
    Ok(Couplings { observers, links })
}
