//! Reads what the target has where our tables go.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tailrace_model::{Error, Kind, Result, Table};

use super::Place;
use crate::{
    types::{Scalar, TypeFacts},
    wire::Connection,
};

#[derive(Deserialize)]
pub struct Site {
    pub may_create: bool,
    pub has_schema: bool,
    pub table: Option<Existing>,
}

#[derive(Deserialize)]
pub struct Existing {
    /// Not a view, an index or a sequence.
    pub is_table: bool,
    pub is_partitioned: bool,
    pub is_logged: bool,
    pub may_write: bool,
    pub may_truncate: bool,
    pub is_filtered: bool,
    /// Those behind foreign keys and deferred constraints count too.
    pub has_triggers: bool,
    /// A trigger, rule or cascade would change more than we write, unless we write as a replica.
    pub has_side_effects: bool,
    pub indexes: Vec<Index>,
    pub columns: Vec<Field>,
    #[serde(skip)]
    types: BTreeMap<u32, TypeFacts>,
}

#[derive(Deserialize)]
pub struct Index {
    /// The constraint's name, if it is the primary key.
    pub primary_key: Option<String>,
    pub is_unique: bool,
    pub columns: Vec<String>,
}

#[derive(Deserialize)]
pub struct Field {
    pub name: String,
    pub oid: u32,
    modifier: i32,
    pub declaration: String,
    /// Without a length or precision, to which a cast would silently cut.
    pub bare_type: String,
    /// An insert that leaves it out fails.
    pub needs_value: bool,
    pub is_generated: bool,
    pub is_always_identity: bool,
}

pub fn key_names(table: &Table) -> BTreeSet<&str> {
    table.key.iter().map(|index| table.columns[*index].name.as_str()).collect()
}

impl Index {
    pub fn is_on(&self, names: &BTreeSet<&str>) -> bool {
        self.columns.iter().map(String::as_str).collect::<BTreeSet<_>>() == *names
    }
}

impl Site {
    pub async fn read(connection: &mut Connection, places: &[Place]) -> Result<Vec<Self>> {
        let names =
            serde_json::json!(places.iter().map(|place| [&place.schema, &place.name]).collect::<Vec<_>>());
        let mut sites: Vec<Self> =
            connection.query(include_str!("tables.sql"), &[&names.to_string()]).await?;
        let fields = sites.iter().flat_map(|site| &site.table).flat_map(|table| &table.columns);
        let used: BTreeSet<_> = fields.map(|field| field.oid).collect();
        let types = TypeFacts::read(connection, used).await?;
        for table in sites.iter_mut().flat_map(|site| &mut site.table) {
            let facts = |field: &Field| Some((field.oid, types.get(&field.oid)?.clone()));
            table.types = table.columns.iter().map(facts).collect::<Option<_>>().ok_or_else(|| {
                Error::setup(
                    "object-missing",
                    "a type was dropped from the target as we read it",
                    "none; it is retried",
                )
            })?;
        }
        Ok(sites)
    }
}

impl Existing {
    pub async fn find(connection: &mut Connection, place: &Place) -> Result<Option<Self>> {
        Ok(Site::read(connection, std::slice::from_ref(place)).await?.pop().and_then(|site| site.table))
    }

    pub async fn require(connection: &mut Connection, place: &Place) -> Result<Self> {
        let missing = || {
            Error::new(
                Kind::Table,
                "object-missing",
                "the target no longer has it",
                "put it back, or reload it",
            )
        };
        Self::find(connection, place).await?.ok_or_else(missing)
    }

    /// Its name in a statement, without the tables that inherit from it.
    pub fn relation(&self, place: &Place) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, place.qualified())
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.columns.iter().find(|field| field.name == name)
    }

    pub fn facts(&self, field: &Field) -> &TypeFacts {
        &self.types[&field.oid]
    }

    pub fn base(&self, field: &Field) -> Scalar {
        self.facts(field).base(field.modifier)
    }
}
