//! Tells the decoder which table a record belongs to, and how its row is laid out.
//!
//! The catalog is always later than the record. A rebuild gives a table new partitions, so the old
//! ones are remembered, in a note, until the checkpoint has passed their end. A column that has moved
//! within its partition cannot be told from its successor, and stops the table.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tailrace_model::{Error, Layout, Note, Position, Preparation, Problem, Result, TransactionId};
use tailrace_sqlserver_log::{
    Lsn, Unreadable,
    catalog::{self as decoder, Place},
    changes::{Effect, Owner, Schema},
    data::UnitId,
    log::Record,
    values::SqlType,
};

use super::{check, storage};
use crate::{
    catalog::ObjectId,
    source::{Setup, follower::Follower, keys::Keys, shape::Shape, shape::object_id},
    tds::Connection,
};

const NOTE: &str = "partitions/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Known {
    storage: storage::Partition,
    /// Until here, a record that is not replicated may be the rebuild that filled it.
    filled_by: Position,
    /// It had gone by here.
    ended_by: Option<Position>,
}

/// A table as the decoder and as the rest of the source see it.
#[derive(Clone)]
pub struct Mapped {
    pub decoded: Arc<decoder::Shape>,
    pub shape: Arc<Shape>,
}

#[derive(Default)]
pub struct Partitions {
    keys: Option<Arc<Keys>>,
    known: BTreeMap<ObjectId, BTreeMap<u64, Known>>,
    /// These are about to be loaded, so what no longer fits is forgotten rather than a fault.
    fresh: Vec<ObjectId>,
    pub tables: BTreeMap<ObjectId, Mapped>,
    owners: HashMap<u64, (ObjectId, usize, Position)>,
    units: HashMap<UnitId, ObjectId>,
    /// The tables that have been rebuilt, each with the ids between its old and its new partitions.
    rebuilt: Vec<(ObjectId, Range<u64>)>,
    notes: BTreeMap<String, Option<String>>,
}

pub fn unlogged(cause: &str) -> Unreadable {
    Unreadable::new("reload-needed", cause, "reload the table through spec.reloads")
}

impl Partitions {
    pub fn new(asked: &Preparation<'_>, keys: Option<Arc<Keys>>) -> Result<Self> {
        let mut new = Self { keys, fresh: asked.loading.iter().map(object_id).collect(), ..Self::default() };
        for (name, note) in asked.notes.iter().filter(|(name, _)| name.starts_with(NOTE)) {
            match asked
                .tables
                .iter()
                .find(|table| table.id.0 == name[NOTE.len()..])
                .filter(|_| asked.resume.is_some())
            {
                Some(table) => drop(
                    new.known
                        .insert(object_id(&table.id), serde_json::from_str(note).map_err(Error::internal)?),
                ),
                None => drop(new.notes.insert(name.clone(), None)),
            }
        }
        Ok(new)
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes).into_iter().collect()
    }

    /// `stored` is the position from which the log may be read again.
    pub async fn refresh(
        &mut self,
        setup: &Setup,
        connection: &mut Connection,
        follower: &Follower,
        stored: Position,
    ) -> Result<()> {
        let ids: Vec<_> = follower.tables.keys().copied().collect();
        let sql = "SELECT object_id, partition_id FROM sys.partitions WHERE index_id <= 1";
        let mut current = BTreeMap::<ObjectId, Vec<u64>>::new();
        for row in connection.rows(sql).await? {
            current.entry(row.int(0)?).or_default().push(row.int(1)?);
        }
        let is_current = |id: &ObjectId| {
            let live = self.known.get(id).into_iter().flatten().filter(|(_, known)| known.ended_by.is_none());
            let mut now = current.get(id).cloned().unwrap_or_default();
            now.sort_unstable();
            let is_same = live.map(|(id, _)| *id).eq(now);
            self.tables.get(id).is_some_and(|own| {
                own.decoded.layout.fault.is_some()
                    || (is_same && Arc::ptr_eq(&own.shape, &follower.tables[id].shape))
            })
        };
        let changed: Vec<_> = ids.into_iter().filter(|id| !is_current(id)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        // Capture stops at the mark, and there reports the notes and the faults.
        let (storage, now) =
            (storage::read(connection, &changed).await?, setup.want(setup.mark(connection).await?));
        for (id, storage) in storage {
            let shape = follower.tables[&id].shape.clone();
            // A switch exchanges partitions with another table, and logs no rows.
            let mut elsewhere =
                current.iter().filter(|(other, _)| **other != id).flat_map(|(_, theirs)| theirs);
            let switched =
                elsewhere.find(|theirs| self.known.get(&id).is_some_and(|known| known.contains_key(theirs)));
            let fault = match switched {
                Some(_) if !self.fresh.contains(&id) => {
                    Some(unlogged("a partition was switched").problem(&shape.layout.table.name))
                }
                Some(_) => {
                    self.known.remove(&id);
                    self.remember(&shape, &storage, now, stored)
                }
                None => self.remember(&shape, &storage, now, stored),
            };
            let fault = fault.or(check::refuse(&shape, Some(&storage)).err().map(|error| *error.problem));
            let defaults = defaults(connection, &shape, &storage).await?;
            self.tables
                .insert(id, Mapped { decoded: Arc::new(self.decoder_shape(&shape, defaults, fault)), shape });
        }
        self.fresh.clear();
        (self.owners, self.units, self.rebuilt) = Default::default();
        for (id, known) in self.known.iter().filter(|(id, _)| self.tables.contains_key(id)) {
            let oldest = known.iter().find(|(_, own)| own.ended_by.is_some());
            self.rebuilt.extend(oldest.zip(known.keys().last()).map(|((old, _), new)| (*id, *old..*new)));
            for (index, (partition, known)) in known.iter().enumerate() {
                self.owners.insert(*partition, (*id, index, known.filled_by));
                self.units.extend(known.storage.large_units.iter().map(|unit| (UnitId(*unit), *id)));
            }
        }
        Ok(())
    }

    /// Returns why the table's earlier records can no longer be read.
    fn remember(
        &mut self,
        shape: &Shape,
        storage: &storage::Storage,
        now: Position,
        stored: Position,
    ) -> Option<Problem> {
        let (id, table) = (shape.definition.id, &shape.layout.table.name);
        let known = self.known.entry(id).or_default();
        let (before, filled_by) = (known.clone(), if known.is_empty() { Position(0) } else { now });
        // Whether rows written under the earlier layout are still read rightly.
        let fits = |partition: &u64, earlier: &Known| {
            shape.columns.iter().all(|column| {
                match (earlier.storage.fields.get(&column.id), storage.get(partition)) {
                    (None, _) => true,
                    (Some(was), Some(now)) => now
                        .fields
                        .get(&column.id)
                        .is_some_and(|now| storage::Field { has_default: was.has_default, ..*now } == *was),
                    (Some(was), None) => storage
                        .values()
                        .all(|now| now.fields.get(&column.id).is_some_and(|now| now.type_id == was.type_id)),
                }
            })
        };
        let is_fresh = self.fresh.contains(&id);
        known.retain(|partition, own| {
            own.ended_by.is_none_or(|end| end > stored) && (!is_fresh || fits(partition, own))
        });
        if !known.iter().all(|(partition, own)| fits(partition, own)) {
            return Some(
                unlogged("a column was rewritten, so its older log records cannot be told from its newer")
                    .problem(table),
            );
        }
        known
            .iter_mut()
            .filter(|(id, _)| !storage.contains_key(id))
            .for_each(|(_, own)| _ = own.ended_by.get_or_insert(now));
        for (partition, storage) in storage {
            let own = known.entry(*partition).or_insert(Known {
                storage: storage.clone(),
                filled_by,
                ended_by: None,
            });
            own.storage = storage.clone();
        }
        if *known != before {
            self.notes.insert(format!("{NOTE}{id}"), serde_json::to_string(known).ok());
        }
        None
    }

    fn decoder_shape(
        &self,
        shape: &Shape,
        defaults: Vec<Option<Vec<u8>>>,
        fault: Option<Problem>,
    ) -> decoder::Shape {
        let partition = |(id, known): (&u64, &Known)| {
            let fields = shape.columns.iter().map(|column| {
                let sql_type = column.sql_type.stored().unwrap_or(SqlType::CIPHERTEXT);
                let field = match known.storage.fields.get(&column.id) {
                    Some(own) if check::is_decodable(column) => {
                        decoder::Field::new(sql_type, own.offset, own.null_bit, own.bit)
                    }
                    _ => decoder::Field { place: Place::Absent, ..decoder::Field::new(sql_type, 0, 0, 0) },
                };
                decoder::Field { is_encrypted: column.key_id.is_some(), ..field }
            });
            decoder::Partition {
                id: *id,
                unit: None,
                large_units: Vec::new(),
                fields: fields.collect(),
                clustered_key: Vec::new(),
            }
        };
        let table = shape.layout.table.clone();
        decoder::Shape {
            layout: fault.map_or_else(
                || Layout::backfilled(table.clone(), defaults),
                |fault| Layout::faulted(table.clone(), fault),
            ),
            partitions: self.known[&shape.definition.id].iter().map(partition).collect(),
            is_replicated: true,
            column_keys: self.keys.as_ref().map(|keys| keys.opened.clone()),
        }
    }

    /// Whether a record of this partition that is not replicated could be a rebuild's.
    pub fn is_being_filled(&self, partition: u64, lsn: Lsn) -> bool {
        self.owners.get(&partition).is_some_and(|(.., filled_by)| *filled_by > lsn.into())
    }

    /// The tables that could have had this partition between two rebuilds, of which we saw neither. Ids only grow.
    pub fn suspects(&self, partition: u64) -> Vec<Arc<decoder::Shape>> {
        let could_have = |(_, ids): &&(ObjectId, Range<u64>)| {
            ids.contains(&partition) && !self.owners.contains_key(&partition)
        };
        self.rebuilt.iter().filter(could_have).map(|(table, _)| self.tables[table].decoded.clone()).collect()
    }
}

/// For each column, what the rows from before it hold.
async fn defaults(
    connection: &mut Connection,
    shape: &Shape,
    storage: &storage::Storage,
) -> Result<Vec<Option<Vec<u8>>>> {
    let mut cells = Vec::new();
    for column in &shape.columns {
        let has_default = |(_, own): &(&u64, &storage::Partition)| {
            own.fields.get(&column.id).is_some_and(|field| field.has_default)
        };
        let Some((partition, _)) = storage.iter().find(has_default) else {
            cells.push(None);
            continue;
        };
        let value =
            column.sql_type.read(&format!("CAST(default_value AS {})", column.sql_type.declaration()));
        let sql = format!(
            "SELECT {value} FROM sys.system_internals_partition_columns WHERE partition_id = {partition} AND partition_column_id = {}",
            column.id
        );
        cells.push(connection.one(sql).await?.value(0, &mut String::new())?.map(|value| {
            let mut cell = Vec::new();
            value.pack(&mut cell);
            cell
        }));
    }
    Ok(cells)
}

impl Schema for Partitions {
    fn partition(&mut self, id: u64) -> Owner {
        self.owners.get(&id).map_or(Owner::Other, |(table, index, _)| {
            Owner::Table(self.tables[table].decoded.clone(), *index)
        })
    }

    fn unit(&mut self, unit: UnitId) -> Option<Arc<decoder::Shape>> {
        Some(self.tables[self.units.get(&unit)?].decoded.clone())
    }

    fn edit(&mut self, _: TransactionId, _: Lsn, _: Record<'_>) -> bool {
        false
    }

    fn undo(&mut self, _: TransactionId, _: Lsn) {}

    fn effects(&mut self, _: TransactionId, _: bool, _: bool) -> Vec<(Arc<decoder::Shape>, Effect)> {
        Vec::new()
    }
}
