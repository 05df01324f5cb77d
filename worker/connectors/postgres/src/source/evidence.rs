//! Proves that a change of definition left a table's rows alone.
//!
//! The log says nothing of DDL, so the proof comes from the catalog. DDL changes stored values only
//! by writing the table to a new file, or by moving a partition in or out. VACUUM FULL, CLUSTER and
//! TRUNCATE also make a new file, but they keep the TOAST table, which ALTER TABLE replaces. And to
//! convert a column, ALTER TABLE updates its catalog row and makes its default anew.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tailrace_model::{Column, Table};

use crate::types::{Detail, Shape, declaration};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Evidence {
    /// Columns with a higher number may have come and gone unseen.
    pub attribute_count: u32,
    /// The columns in the catalog, which may be ahead of the table's own while a backlog is read.
    pub attributes: Vec<Attribute>,
    pub leaves: Vec<Storage>,
    /// The catalog row that publishes the table, or zero. `None` before there is a publication.
    pub membership: Option<u32>,
    /// Why the log itself showed that the table can no longer be followed.
    pub doubt: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Attribute {
    pub number: u32,
    /// The transaction that last wrote its catalog row.
    pub version: u32,
    /// The object id of its default or generation expression, or zero.
    pub default: u32,
    pub is_generated: bool,
    /// The catalog holds the value of rows that are older than the column.
    pub has_missing: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Storage {
    pub oid: u32,
    pub file: u32,
    toast: u32,
    /// Stands for the transactions that made it, and each level above it, a partition.
    attachment: u32,
    joined_empty: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rewrite {
    None,
    /// By VACUUM FULL, CLUSTER or TRUNCATE.
    Harmless,
    /// There is no TOAST table to tell by.
    Unknown,
    Altered,
}

impl Evidence {
    pub fn of(table: &Table) -> Self {
        let unreadable =
            |_| Self { doubt: Some("its stored definition is unreadable".into()), ..Self::default() };
        Self::deserialize(&table.evidence).unwrap_or_else(unreadable)
    }

    /// Without field names, like [`Detail`].
    pub fn store(&self) -> Value {
        let attributes: Vec<_> = (self.attributes.iter())
            .map(|it| (it.number, it.version, it.default, it.is_generated, it.has_missing))
            .collect();
        let leaves: Vec<_> = self
            .leaves
            .iter()
            .map(|it| (it.oid, it.file, it.toast, it.attachment, it.joined_empty))
            .collect();
        json!([self.attribute_count, attributes, leaves, self.membership, self.doubt])
    }

    fn leaf(&self, like: &Storage) -> Option<&Storage> {
        let place = self.leaves.binary_search_by_key(&like.oid, |leaf| leaf.oid).ok()?;
        Some(&self.leaves[place]).filter(|leaf| leaf.attachment == like.attachment)
    }
}

pub fn vouch(old_table: &Table, new_table: &Table) -> Result<(), String> {
    let (old, new) = (Evidence::of(old_table), Evidence::of(new_table));
    if let Some(doubt) = new.doubt.as_ref().or(old.doubt.as_ref()) {
        return Err(doubt.clone());
    }
    if new.membership == Some(0) || old.membership.zip(new.membership).is_some_and(|(was, now)| was != now) {
        return Err("the publication stopped sending all its changes".into());
    }
    let rewrite = judge_storage(&old, &new)?;
    if rewrite == Rewrite::Altered {
        return Err("ALTER TABLE rewrote it, and the log does not show the new values".into());
    }
    for now in &new.attributes {
        let was = old.attributes.iter().find(|was| was.number == now.number);
        let [had, has] =
            [old_table, new_table].map(|table| table.columns.iter().find(|it| it.id == now.number));
        let name = has.or(had).map_or_else(|| format!("number {}", now.number), |column| column.name.clone());
        let proof = match was.filter(|_| had.is_some()) {
            Some(was) => judge_kept(was, now, rewrite),
            None => judge_added(was, now, rewrite),
        };
        let proof = proof.and(had.zip(has).map_or(Ok(()), |(had, has)| judge_type(had, has, rewrite)));
        proof.map_err(|cause| format!("column {name} {cause}"))?;
    }
    Ok(())
}

fn judge_storage(old: &Evidence, new: &Evidence) -> Result<Rewrite, &'static str> {
    if new.leaves.iter().any(|leaf| old.leaf(leaf).is_none() && !leaf.joined_empty) {
        return Err("a partition was attached, and the log lacks the rows that it had");
    }
    old.leaves.iter().try_fold(Rewrite::None, |worst, was| {
        let now =
            new.leaf(was).ok_or("a partition was detached or dropped, and the log does not show its rows")?;
        Ok(worst.max(match (was.toast, now.toast) {
            _ if was.file == now.file => Rewrite::None,
            (0, _) | (_, 0) => Rewrite::Unknown,
            (was, now) if was == now => Rewrite::Harmless,
            _ => Rewrite::Altered,
        }))
    })
}

fn judge_kept(was: &Attribute, now: &Attribute, rewrite: Rewrite) -> Result<(), &'static str> {
    let has_same_default = was.default == now.default;
    if now.is_generated && !has_same_default {
        return Err("is generated by another expression");
    }
    let is_untouched = was.version == now.version || (has_same_default && now.default != 0);
    match rewrite {
        Rewrite::Unknown if !is_untouched => {
            Err("was altered and the table rewritten, which may have changed values")
        }
        _ => Ok(()),
    }
}

/// Any rewrite moves the value of old rows from the catalog, where we read it, into the rows.
fn judge_added(was: Option<&Attribute>, now: &Attribute, rewrite: Rewrite) -> Result<(), &'static str> {
    let is_known = now.has_missing || (rewrite == Rewrite::None && was.is_none_or(|was| !was.has_missing));
    is_known.then_some(()).ok_or("was added and the table rewritten, so its value in old rows is unknown")
}

fn judge_type(had: &Column, has: &Column, rewrite: Rewrite) -> Result<(), &'static str> {
    let (was, now) = Detail::of(had).zip(Detail::of(has)).ok_or("has no readable type")?;
    if rewrite == Rewrite::Unknown && declaration(had) != declaration(has) {
        return Err("has a new type and the table was rewritten, which may have changed values");
    }
    if was.computed_as.is_some() != now.computed_as.is_some() {
        return Err("is no longer generated as it was");
    }
    for old in &was.user_types {
        match (&old.shape, now.user_types.iter().find(|new| new.oid == old.oid).map(|new| &new.shape)) {
            (Shape::Enum(old), Some(Shape::Enum(new))) if !old.iter().all(|label| new.contains(label)) => {
                return Err("is of an enum in which a label was renamed");
            }
            (Shape::Built(old), Some(Shape::Built(new))) if old != new => {
                return Err("is of a composite type whose attributes have changed");
            }
            _ => {}
        }
    }
    Ok(())
}
