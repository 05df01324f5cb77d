//! Keeps a catalog in step with the log, and says what each transaction's edits mean for tables.
//!
//! An edit counts at once, before its commit: DDL locks its table until then, so only that
//! transaction can write rows in the new layout.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use tailrace_model::TransactionId;

use super::{
    Catalog, Describer, Edit, Shape,
    edits::Outcome,
    rows::{IN_ROW_DATA, SystemTable},
};
use crate::{
    Lsn, Unreadable,
    bytes::Fields,
    changes::{Effect, Owner, Schema},
    data::UnitId,
    log::Record,
};

pub struct History {
    catalog: Catalog,
    describer: Describer,
    /// By object. One that is not current is kept for the identity of its layout.
    shapes: HashMap<u32, (Option<Arc<Shape>>, bool)>,
    open: HashMap<TransactionId, Ddl>,
}

/// What an open transaction has done to the catalog.
#[derive(Default)]
struct Ddl {
    /// How to take each edit back.
    undo: Vec<(Lsn, Outcome)>,
    /// Each object that it has touched, as it was before.
    before: BTreeMap<u32, Option<Arc<Shape>>>,
    /// Partitions that have lost their pages, by a truncate or on the way to being dropped.
    emptied: Vec<(Lsn, u64)>,
}

impl History {
    pub fn new(catalog: Catalog, describer: Describer) -> Self {
        Self { catalog, describer, shapes: HashMap::default(), open: HashMap::default() }
    }

    /// Without what open transactions have done.
    pub fn committed(&self) -> Catalog {
        let mut catalog = self.catalog.clone();
        for (_, (key, row)) in self.open.values().flat_map(|ddl| ddl.undo.iter().rev()) {
            catalog.set(*key, row.clone());
        }
        catalog
    }

    pub fn shape(&mut self, object: u32) -> Option<Arc<Shape>> {
        let (shape, is_current) = self.shapes.entry(object).or_default();
        if !std::mem::replace(is_current, true) {
            *shape = self.describer.shape(&self.catalog, object).map(|mut new| {
                let describe = |shape: &Shape| {
                    (shape.table().clone(), shape.layout.backfill.clone(), shape.layout.fault.clone())
                };
                if let Some(old) = shape.as_ref().filter(|old| describe(old) == describe(&new)) {
                    new.layout = old.layout.clone();
                }
                Arc::new(new)
            });
        }
        shape.clone()
    }

    fn objects_of(&self, (key, new): &Outcome) -> Vec<u32> {
        let rows = [self.catalog.get(*key), new.as_ref()];
        rows.into_iter().flatten().filter_map(|row| self.catalog.object_of(key.0, row)).collect()
    }

    /// Returns how to take it back.
    fn set(&mut self, outcome: Outcome) -> Outcome {
        for object in self.objects_of(&outcome) {
            self.shapes.entry(object).and_modify(|(_, is_current)| *is_current = false);
        }
        if matches!(outcome.0.0, SystemTable::Values | SystemTable::PairValues | SystemTable::Crypts) {
            self.shapes.values_mut().for_each(|(_, is_current)| *is_current = false);
        }
        (outcome.0, self.catalog.set(outcome.0, outcome.1))
    }

    /// A large table is truncated by handing its allocation unit to a background task.
    fn emptied_partition(&self, edit: Edit<'_>, (key, new): &Outcome) -> Option<u64> {
        let owner = |row: &Arc<[u8]>| row.u64_at(13).filter(|_| row.u8_at(12) == Some(IN_ROW_DATA));
        let partition = self.catalog.get(*key).filter(|_| key.0 == SystemTable::Units).and_then(owner)?;
        (edit.frees_pages() || new.as_ref().and_then(owner) != Some(partition)).then_some(partition)
    }

    fn truncates(&mut self, id: TransactionId, effects: &mut Vec<(Arc<Shape>, Effect)>) {
        let emptied = self.open.get_mut(&id).map(|ddl| std::mem::take(&mut ddl.emptied)).unwrap_or_default();
        for (lsn, partition) in emptied {
            let Owner::Table(shape, _) = self.partition(partition) else { continue };
            let effect = match shape.partitions.len() {
                1 => Effect::Truncate(lsn),
                // An empty partition leaves no trace, so all cannot be told from some.
                _ => Effect::Stop(Unreadable::unlogged("some or all of its partitions were truncated")),
            };
            effects.push((shape, effect));
        }
    }
}

impl Schema for History {
    fn partition(&mut self, id: u64) -> Owner {
        let Some(object) = self.catalog.owner(id) else { return Owner::Unknown };
        let found = self.shape(object).and_then(|shape| Some((shape.partition(id)?, shape)));
        found.map_or(Owner::Other, |(index, shape)| Owner::Table(shape, index))
    }

    fn unit(&mut self, unit: UnitId) -> Option<Arc<Shape>> {
        let partition = self.catalog.partition_of(unit)?;
        let Owner::Table(shape, _) = self.partition(partition) else { return None };
        Some(shape)
    }

    #[inline]
    fn edit(&mut self, id: TransactionId, lsn: Lsn, record: Record<'_>) -> bool {
        let Some(edit) = Edit::of(record) else { return false };
        let Some(outcome) = edit.outcome(&self.catalog, false) else { return true };
        let mut ddl = self.open.remove(&id).unwrap_or_default();
        for object in self.objects_of(&outcome) {
            ddl.before.entry(object).or_insert_with(|| self.shape(object));
        }
        ddl.emptied.extend(self.emptied_partition(edit, &outcome).map(|partition| (lsn, partition)));
        ddl.undo.push((lsn, self.set(outcome)));
        self.open.insert(id, ddl);
        true
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        let Some(mut ddl) = self.open.remove(&id) else { return };
        while let Some((_, outcome)) = ddl.undo.pop_if(|(lsn, _)| *lsn > kept) {
            self.set(outcome);
        }
        ddl.emptied.retain(|(lsn, _)| *lsn <= kept);
        if !ddl.undo.is_empty() {
            self.open.insert(id, ddl);
        }
    }

    fn effects(&mut self, id: TransactionId, ends: bool, is_truncate: bool) -> Vec<(Arc<Shape>, Effect)> {
        let mut effects = Vec::new();
        self.truncates(id, &mut effects);
        let Some(ddl) = ends.then(|| self.open.remove(&id)).flatten() else { return effects };
        let ids = |shape: &Shape| shape.partitions.iter().map(|partition| partition.id).collect::<Vec<_>>();
        let earlier: Vec<_> = ddl.before.values().flatten().flat_map(|shape| ids(shape)).collect();
        for (object, before) in ddl.before {
            let Some(now) = self.shape(object) else { continue };
            let (old, new) = (before.as_deref().map(ids).unwrap_or_default(), ids(&now));
            let is_switched = new.iter().any(|id| !old.contains(id) && earlier.contains(id))
                || old.iter().any(|id| {
                    !new.contains(id)
                        && self
                            .catalog
                            .owner(*id)
                            .is_some_and(|owner| owner != object && self.shape(owner).is_some())
                });
            let is_replaced = before.is_some() && old != new;
            if is_switched || is_replaced && (old.len() != new.len() || is_truncate) {
                effects.push((
                    now,
                    Effect::Stop(Unreadable::unlogged("its partitions were switched, split or merged")),
                ));
            } else if before.is_none_or(|before| !Arc::ptr_eq(&before.layout, &now.layout)) {
                effects.push((now, Effect::Define));
            }
        }
        effects
    }
}
