//! Creates the schemas and types that tables need.
//!
//! They are committed at once, on a connection of their own: a new label of an enum cannot be used
//! in the transaction that added it, and tables that load side by side share them.

use std::collections::BTreeSet;

use tailrace_model::{Column, Error, Result, Table};
use tokio::sync::Mutex;

use super::{
    catalog::Existing,
    control::{COMMIT_DURABLY, TAKE_TURNS, has_schema},
};
use crate::{
    sql,
    types::{Detail, Shape, TypeFacts, UserType, declaration},
    wire::{Connection, Pool},
};

/// Remembers what is known to be there.
#[derive(Default)]
pub struct Prerequisites(Mutex<Known>);

#[derive(Default)]
struct Known {
    schemas: BTreeSet<String>,
    types: Vec<UserType>,
}

pub fn types_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<UserType> {
    columns.into_iter().filter_map(Detail::of).flat_map(|detail| detail.user_types).collect()
}

/// The columns whose types the target's table shares with the source.
pub fn sharing<'a>(source: &'a Table, target: &'a Existing) -> impl Iterator<Item = &'a Column> {
    let is_shared =
        |column: &&Column| target.field(&column.name).is_some_and(|it| it.declaration == declaration(column));
    source.columns.iter().filter(is_shared)
}

impl Prerequisites {
    /// Adds the labels that enums have gained.
    pub async fn update_types(&self, pool: &Pool, source: &Table, target: &Existing) -> Result<()> {
        self.ensure(pool, None, types_of(sharing(source, target))).await
    }

    pub async fn ensure(&self, pool: &Pool, schema: Option<&str>, mut types: Vec<UserType>) -> Result<()> {
        let mut known = self.0.lock().await;
        types.retain(|wanted| !known.types.contains(wanted));
        let schemas = types.iter().map(|wanted| wanted.schema.as_str()).chain(schema);
        let schemas: BTreeSet<_> =
            schemas.filter(|schema| !known.schemas.contains(*schema)).map(str::to_owned).collect();
        if schemas.is_empty() && types.is_empty() {
            return Ok(());
        }
        let mut connection = pool.lease().await?;
        connection.execute(&format!("BEGIN; {COMMIT_DURABLY}; {TAKE_TURNS}")).await?;
        for schema in &schemas {
            if !has_schema(&mut connection, schema).await? {
                connection.execute(&format!("CREATE SCHEMA {}", sql::identifier(schema))).await?;
            }
        }
        for wanted in &types {
            let statements = statements_for(&mut connection, wanted).await??;
            connection.execute(&statements.join("; ")).await?;
        }
        connection.execute("COMMIT").await?;
        known.schemas.extend(schemas);
        known.types.extend(types);
        Ok(())
    }
}

/// What would give the target this type, or why nothing can. Changes nothing.
pub async fn statements_for(connection: &mut Connection, wanted: &UserType) -> Result<Result<Vec<String>>> {
    let name = wanted.qualified();
    let refuse = |cause: &str, remedy: &str| {
        Err(Error::setup("type-does-not-fit", format!("type {name} {cause}"), remedy))
    };
    Ok(match (&wanted.shape, shape_of(connection, wanted).await?) {
        (Shape::Enum(labels), None) => {
            let labels = sql::list(labels.iter().map(|(_, label)| sql::literal(label)));
            Ok(vec![format!("CREATE TYPE {name} AS ENUM ({labels})")])
        }
        (Shape::Domain(definition), None) => Ok(vec![format!("CREATE DOMAIN {name} {definition}")]),
        (Shape::Built(definition), None) => Ok(vec![format!("CREATE TYPE {name} {definition}")]),
        (Shape::Extension(extension), None) => {
            let sql = "SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = $1 AND installed_version IS NULL)";
            let (quoted, schema) = (sql::identifier(extension), sql::identifier(&wanted.schema));
            let create = format!("CREATE EXTENSION {quoted} SCHEMA {schema} CASCADE");
            match connection.value(sql, &[extension]).await? {
                true => Ok(vec![create]),
                false => refuse(
                    "is missing from the target",
                    &format!("install the extension's files, then {create}"),
                ),
            }
        }
        (Shape::Foreign, None) => {
            refuse("is missing from the target", "create it there as it is in the source")
        }
        (Shape::Enum(labels), Some(Shape::Enum(present))) => Ok(add_labels(&name, labels, &present)),
        (Shape::Foreign | Shape::Extension(_), Some(_)) => Ok(Vec::new()),
        (shape, Some(present)) if *shape == present => Ok(Vec::new()),
        _ => refuse("is defined differently in the target", "alter it to match the source's"),
    })
}

async fn shape_of(connection: &mut Connection, like: &UserType) -> Result<Option<Shape>> {
    let sql = "SELECT t.oid::int8 FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE nspname = $1 AND typname = $2";
    let oids = connection.values(sql, &[&like.schema, &like.name]).await?;
    let facts = TypeFacts::read(connection, oids).await?.pop_first();
    Ok(facts.map(|(_, mut facts)| facts.user_types.pop().map_or(Shape::Foreign, |itself| itself.shape)))
}

/// From the last to the first, so that each can be put before its successor.
fn add_labels(name: &str, labels: &[(u32, String)], present: &[(u32, String)]) -> Vec<String> {
    let missing =
        labels.iter().enumerate().filter(|(_, (_, label))| present.iter().all(|(_, it)| it != label));
    let add = |(index, (_, label)): (usize, &(u32, String))| {
        let place = labels.get(index + 1).map(|(_, next)| format!("BEFORE {}", sql::literal(next)));
        format!("ALTER TYPE {name} ADD VALUE {} {}", sql::literal(label), place.unwrap_or_default())
    };
    missing.rev().map(add).collect()
}
