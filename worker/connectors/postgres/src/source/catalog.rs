//! Reads tables' definitions, and says why one cannot be captured.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use tailrace_model::{Column, Encoding, Error, Kind, Layout, Result, Table, TableId, TableName};

use super::{
    decoder::CellDecoder,
    evidence::{Attribute, Evidence, Storage},
};
use crate::{
    sql,
    types::{Detail, TypeFacts},
    wire::{Connection, malformed},
};

/// Bounds the memory of one answer, and the locks of one transaction.
pub const TABLES_AT_ONCE: usize = 500;

pub fn oid_of(table: &TableId) -> u32 {
    table.0.parse().unwrap_or_default()
}

pub fn dropped(oid: u32) -> Error {
    let message = format!("the source's table with the object id {oid} has been dropped");
    Error::new(Kind::SnapshotLost, "table-dropped", message, "none; the task goes on without it")
}

#[derive(Clone)]
pub struct Catalog {
    /// `None` while our own publication may be yet to come.
    pub publication: Option<String>,
    /// The log carries stored generated columns.
    pub has_generated: bool,
    /// The target is PostgreSQL too.
    pub is_native: bool,
    /// Otherwise tables are only loaded, and need nothing of the log.
    pub captures: bool,
    /// The user has chosen to go without generated columns that cannot be followed.
    pub omits_generated: bool,
}

/// A table at one moment.
#[derive(Debug, PartialEq)]
pub struct Definition {
    pub table: Table,
    pub is_partitioned: bool,
    /// All its values can travel in binary.
    pub is_binary: bool,
    /// Its key's values compare and travel in arrays with no help from an extension.
    pub has_plain_key: bool,
    /// By column number, the text that rows older than the column read there.
    pub missing: BTreeMap<u32, String>,
    /// The numbers of dropped columns, with the transactions that dropped them.
    pub dropped: Vec<(u32, u32)>,
    pub refusal: Option<Error>,
}

impl Definition {
    /// Its name in SQL, without the tables that inherit from it.
    pub fn relation(&self) -> String {
        let TableName { schema, name } = &self.table.name;
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", sql::qualified(schema.as_deref().unwrap_or_default(), name))
    }

    pub fn load_layout(&self) -> Result<Arc<Layout>> {
        let backfill = vec![None; self.table.columns.len()];
        self.refusal.clone().map_or_else(|| Ok(layout(self.table.clone(), self.is_binary, backfill)), Err)
    }
}

pub fn layout(table: Table, is_binary: bool, backfill: Vec<Option<Vec<u8>>>) -> Arc<Layout> {
    let encoding = if is_binary { Encoding::NativeBinary } else { Encoding::NativeText };
    let (encodings, decoder) =
        (vec![encoding; table.columns.len()], Arc::new(CellDecoder::new(&table, is_binary)));
    Layout::native(table, encodings, backfill, decoder)
}

/// A row of `tables.sql`.
#[derive(Deserialize)]
struct Relation {
    oid: u32,
    schema: String,
    name: String,
    is_partitioned: bool,
    attribute_count: u32,
    is_readable: bool,
    is_owned: bool,
    is_filtered: bool,
    role: String,
    key: Vec<u32>,
    key_is_deferrable: bool,
    dropped: Vec<(u32, u32)>,
    columns: Vec<Field>,
    leaves: Vec<Leaf>,
    membership: u32,
}

#[derive(Deserialize)]
struct Field {
    number: u32,
    name: String,
    oid: u32,
    modifier: i32,
    declaration: String,
    is_required: bool,
    version: u32,
    default: u32,
    expression: Option<String>,
    is_virtual: bool,
    missing: Option<String>,
}

/// A partition that holds rows, or a plain table itself.
#[derive(Deserialize)]
struct Leaf {
    name: String,
    is_logged: bool,
    has_full_identity: bool,
    identity: BTreeSet<String>,
    storage: Storage,
}

impl Catalog {
    /// Tables that do not exist are left out.
    pub async fn read(&self, connection: &mut Connection, oids: &[u32]) -> Result<BTreeMap<u32, Definition>> {
        let mut definitions = BTreeMap::new();
        for chunk in oids.chunks(TABLES_AT_ONCE) {
            let parameters =
                [&sql::numbers(chunk.iter().copied()), self.publication.as_deref().unwrap_or_default()];
            let relations: Vec<Relation> = connection.query(include_str!("tables.sql"), &parameters).await?;
            let used: BTreeSet<_> =
                relations.iter().flat_map(|table| &table.columns).map(|field| field.oid).collect();
            let types = TypeFacts::read(connection, used).await?;
            for relation in relations {
                definitions.insert(relation.oid, self.define(relation, &types, connection.version)?);
            }
        }
        Ok(definitions)
    }

    fn is_logged(&self, field: &Field) -> bool {
        !self.captures || field.expression.is_none() || (self.has_generated && !field.is_virtual)
    }

    fn define(
        &self,
        relation: Relation,
        types: &BTreeMap<u32, TypeFacts>,
        version: u32,
    ) -> Result<Definition> {
        let (kept, omitted): (Vec<_>, Vec<_>) =
            relation.columns.iter().partition(|field| self.is_native || self.is_logged(field));
        let facts = kept.iter().map(|field| types.get(&field.oid).ok_or_else(|| malformed("catalog")));
        let facts = facts.collect::<Result<Vec<_>>>()?;
        let place = |number: &u32| kept.iter().position(|field| field.number == *number);
        // It must leave the publication, or the application's own updates go on failing.
        let harm = relation
            .leaves
            .iter()
            .filter(|_| self.captures)
            .find_map(|leaf| self.leaf_refusal(&relation, leaf, version));
        let doubt = harm.map(|error| format!("{}; first {}", error.problem.message, error.problem.remedy));
        let table = Table {
            id: TableId(relation.oid.to_string()),
            name: TableName { schema: Some(relation.schema.clone()), name: relation.name.clone() },
            columns: kept.iter().zip(&facts).map(|(field, facts)| self.column(field, facts)).collect(),
            key: relation.key.iter().filter_map(place).collect(),
            key_is_deferrable: relation.key_is_deferrable,
            evidence: Evidence { doubt, ..self.evidence(&relation, &kept) }.store(),
        };
        let is_plain = |index: &usize| facts[*index].is_plain();
        Ok(Definition {
            is_partitioned: relation.is_partitioned,
            is_binary: self.is_native && facts.iter().all(|facts| facts.is_portable),
            has_plain_key: !table.key.is_empty()
                && !table.key_is_deferrable
                && table.key.iter().all(is_plain),
            missing: kept.iter().filter_map(|field| Some((field.number, field.missing.clone()?))).collect(),
            refusal: self
                .refusal(&relation, version)
                .or_else(|| (!omitted.is_empty() && !self.omits_generated).then(|| unfollowable(&omitted)))
                .map(|error| error.concerning(format!("table {}", table.name))),
            dropped: relation.dropped,
            table,
        })
    }

    fn column(&self, field: &Field, facts: &TypeFacts) -> Column {
        let detail = Detail {
            oid: field.oid,
            base: facts.base(field.modifier),
            is_portable: facts.is_portable,
            is_generated: field.expression.is_some(),
            user_types: facts.user_types.clone(),
            computed_as: field.expression.clone().filter(|_| !self.is_logged(field)),
        };
        Column {
            id: field.number,
            name: field.name.clone(),
            data_type: detail.base.data_type(),
            nullable: !field.is_required,
            native: Some(detail.into_native(field.declaration.clone())),
        }
    }

    fn evidence(&self, relation: &Relation, fields: &[&Field]) -> Evidence {
        let attribute = |field: &&Field| Attribute {
            number: field.number,
            version: field.version,
            default: field.default,
            is_generated: field.expression.is_some(),
            has_missing: field.missing.is_some(),
        };
        Evidence {
            attribute_count: relation.attribute_count,
            attributes: fields.iter().map(attribute).collect(),
            leaves: relation.leaves.iter().map(|leaf| leaf.storage).collect(),
            membership: self.publication.as_ref().map(|_| relation.membership),
            doubt: None,
        }
    }

    fn refusal(&self, relation: &Relation, version: u32) -> Option<Error> {
        let (table, role) = (sql::qualified(&relation.schema, &relation.name), &relation.role);
        let refuse = |code, cause: &str, remedy: String| Some(Error::setup(code, cause, remedy));
        if let Some(error) = relation
            .leaves
            .iter()
            .filter(|_| self.captures)
            .find_map(|leaf| self.leaf_refusal(relation, leaf, version))
        {
            return Some(error);
        }
        match &self.publication {
            _ if !relation.is_readable => {
                let schema = sql::identifier(&relation.schema);
                let grants =
                    format!("GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table} TO {role}");
                refuse("no-privilege", "our user may not read it", grants)
            }
            _ if relation.is_filtered => refuse(
                "row-security",
                "a policy may hide rows from our user",
                format!("ALTER ROLE {role} BYPASSRLS"),
            ),
            None if self.captures && !relation.is_owned => refuse(
                "no-privilege",
                "only its owner may publish it",
                format!(
                    "grant {role} the owner's role, or name a publication in spec.source.postgres.publication"
                ),
            ),
            Some(publication) if relation.membership == 0 => refuse(
                "not-published",
                &format!("the publication {publication} does not send all its changes"),
                format!(
                    "ALTER PUBLICATION {} ADD TABLE {table}, with no row filter or column list; it must publish \
                     every operation, and partitions with publish_via_partition_root = false",
                    sql::identifier(publication)
                ),
            ),
            _ => None,
        }
    }

    /// Publishing a table that fails these tests would make the application's own updates fail.
    fn leaf_refusal(&self, relation: &Relation, leaf: &Leaf, version: u32) -> Option<Error> {
        let refuse = |code, cause: String, mend: String| {
            Some(Error::setup(code, cause, format!("{mend}, or exclude it in spec.tables")))
        };
        let name = &leaf.name;
        let subject = if relation.is_partitioned { format!("its partition {name}") } else { "it".into() };
        let is_key = |field: &&Field| relation.key.contains(&field.number);
        let key: BTreeSet<_> =
            relation.columns.iter().filter(is_key).map(|field| field.name.clone()).collect();
        let needs_all = leaf.has_full_identity && version >= 180_000;
        let unlogged =
            relation.columns.iter().find(|field| !self.is_logged(field) && (needs_all || is_key(field)));
        if !leaf.is_logged {
            let cause = format!("{subject} is unlogged or foreign, so the log lacks its changes");
            refuse("unlogged-table", cause, format!("ALTER TABLE {name} SET LOGGED"))
        } else if !leaf.has_full_identity && (key.is_empty() || leaf.identity != key) {
            let cause = format!("{subject} has no replica identity that finds a row of the table");
            refuse("no-replica-identity", cause, format!("ALTER TABLE {name} REPLICA IDENTITY FULL"))
        } else if let Some(field) = unlogged {
            let cause = format!("the generated column {} identifies rows, but the log lacks it", field.name);
            let mend = format!(
                "ALTER TABLE {name} REPLICA IDENTITY USING INDEX, with a unique index of other columns"
            );
            refuse("generated-identity", cause, mend)
        } else {
            None
        }
    }
}

fn unfollowable(fields: &[&Field]) -> Error {
    Error::setup(
        "generated-column",
        format!(
            "the log lacks the generated columns {}, and this target cannot compute them",
            sql::list(fields.iter().map(|field| &field.name))
        ),
        "set spec.source.postgres.omitGeneratedColumns to go without them; from PostgreSQL 18 on, stored ones are in the log",
    )
}
