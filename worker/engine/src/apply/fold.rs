//! Folds one table's changes into their net effect by key.

use std::{borrow::Cow, collections::hash_map::Entry, sync::Arc};

use foldhash::{HashMap, HashMapExt};
use tailrace_model::{Cell, Change, Layout, NetChanges, Operation, Purpose, Row, RowBuilder, Rows, Table};

/// The bytes that tell one key from another. A key of one column is borrowed from its row.
#[inline]
pub(crate) fn key_of<'a>(row: Row<'a>, key: &[usize]) -> Option<Cow<'a, [u8]>> {
    let bytes = |column: &usize| match row.cell(*column) {
        Cell::Bytes(bytes) => Some(bytes),
        Cell::Null | Cell::Unchanged => None,
    };
    if let [column] = key {
        return bytes(column).map(Cow::Borrowed);
    }
    let mut joined = Vec::with_capacity(32);
    for column in key {
        let bytes = bytes(column)?;
        joined.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        joined.extend_from_slice(bytes);
    }
    Some(Cow::Owned(joined))
}

/// What has happened to one key. A delete and a later insert stay apart, as they were at the source.
#[derive(Default)]
struct Net<'a> {
    delete: Option<Row<'a>>,
    /// The row's latest image.
    write: Option<Cow<'a, [u8]>>,
    is_insert: bool,
}

impl<'a> Net<'a> {
    /// `None` if the change cannot follow the ones before it, so that only their order tells what is wrong.
    fn absorb(&mut self, change: &Change<'a>) -> Option<()> {
        let is_lenient = change.layout.purpose == Purpose::LenientReplica;
        let is_gone = self.delete.is_some() && self.write.is_none();
        match (change.operation, &self.write) {
            (Operation::Delete, _) if is_lenient => *self = Self { delete: change.before, ..Self::default() },
            (Operation::Update, _)
                if is_lenient && is_gone && change.after?.cells().all(|cell| cell != Cell::Unchanged) =>
            {
                (self.write, self.is_insert) = (Some(change.after?.as_bytes().into()), true);
            }
            (Operation::Insert, None) => {
                (self.write, self.is_insert) = (Some(change.after?.as_bytes().into()), true);
            }
            (Operation::Update | Operation::Delete, None) if self.delete.is_some() || self.is_insert => {
                return None;
            }
            (Operation::Update, None) => self.write = Some(change.after?.as_bytes().into()),
            (Operation::Update, Some(earlier)) => self.write = Some(merge(Row::new(earlier), change.after?)),
            (Operation::Delete, _) => {
                self.write = None;
                if !self.is_insert {
                    self.delete = change.before;
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// `later`, with its unchanged cells taken from `earlier`.
fn merge<'a>(earlier: Row<'_>, later: Row<'a>) -> Cow<'a, [u8]> {
    if later.cells().all(|cell| cell != Cell::Unchanged) {
        return later.as_bytes().into();
    }
    let mut merged = Vec::with_capacity(earlier.as_bytes().len());
    let mut row = RowBuilder::new(&mut merged, later.cells().count());
    for (old, new) in earlier.cells().zip(later.cells()) {
        row.cell(if new == Cell::Unchanged { old } else { new });
    }
    merged.into()
}

/// Whether each change can be placed by one key: there is a key, and no change moves a row to another.
fn is_keyed(table: &Table, changes: &[Change<'_>]) -> bool {
    let stays = |change: &Change<'_>| {
        change
            .before
            .zip(change.after)
            .is_none_or(|(before, after)| key_of(before, &table.key) == key_of(after, &table.key))
    };
    !table.key.is_empty() && !table.key_is_deferrable && changes.iter().all(stays)
}

/// Every change, in rounds: each key's first, then each key's second, and so on. Once a round is too
/// small to be worth a statement, the rest are returned in their order.
pub(super) fn rounds<'a>(layout: &Arc<Layout>, changes: &[Change<'a>]) -> (Vec<NetChanges>, Vec<Change<'a>>) {
    const ROUND_CHANGES_MIN: usize = 4;
    let split = || {
        if changes.iter().all(|change| change.operation == Operation::Insert) {
            return Some((vec![fold(layout, changes, false)?], Vec::new()));
        }
        is_keyed(&layout.table, changes).then_some(())?;
        let (mut seen, mut rounds) = (HashMap::with_capacity(changes.len()), Vec::<Vec<_>>::new());
        for change in changes {
            let round = seen.entry(key_of(change.old_image()?, &layout.table.key)?).or_insert(0);
            rounds.resize_with(rounds.len().max(*round + 1), Vec::new);
            rounds[*round].push(*change);
            *round += 1;
        }
        let rest = rounds.split_off(rounds.partition_point(|round| round.len() >= ROUND_CHANGES_MIN));
        Some((rounds.iter().map(|round| fold(layout, round, false)).collect::<Option<_>>()?, rest.concat()))
    };
    split().unwrap_or_else(|| (Vec::new(), changes.to_vec()))
}

/// `None` if these changes must apply in source order: a key changes, or there is none to fold by.
/// Unless `may_cancel`, also if a row is inserted and deleted again.
pub(super) fn fold(layout: &Arc<Layout>, changes: &[Change<'_>], may_cancel: bool) -> Option<NetChanges> {
    let (table, layout) = (&layout.table, layout.clone());
    if changes.iter().all(|change| change.operation == Operation::Insert) {
        let inserts = pack(changes.iter().filter_map(|change| change.after.map(Row::as_bytes)));
        return Some(NetChanges::inserts(layout, inserts));
    }
    if !is_keyed(table, changes) {
        return None;
    }
    let mut places = HashMap::with_capacity(changes.len());
    let mut nets: Vec<Net> = Vec::with_capacity(changes.len());
    for change in changes {
        let key = key_of(change.old_image()?, &table.key)?;
        let place = match places.entry(key) {
            Entry::Occupied(place) => *place.get(),
            Entry::Vacant(place) => {
                nets.push(Net::default());
                *place.insert(nets.len() - 1)
            }
        };
        if change.operation == Operation::Delete && nets[place].is_insert && !may_cancel {
            return None;
        }
        nets[place].absorb(change)?;
    }
    // Sorted keys visit the target's index pages in order. Inserts keep the order that they came in.
    let mut by_key: Vec<_> = (places.iter().map(|(key, place)| (&**key, &nets[*place])))
        .filter(|(_, net)| net.delete.is_some() || !net.is_insert)
        .collect();
    by_key.sort_unstable_by_key(|(key, _)| *key);
    Some(NetChanges {
        layout,
        deletes: pack(by_key.iter().filter_map(|(_, net)| net.delete.map(Row::as_bytes))),
        updates: pack(by_key.iter().filter_map(|(_, net)| net.write.as_deref().filter(|_| !net.is_insert))),
        inserts: pack(nets.iter().filter_map(|net| net.write.as_deref().filter(|_| net.is_insert))),
    })
}

fn pack<'a>(rows: impl Iterator<Item = &'a [u8]>) -> Rows {
    let rows: Vec<_> = rows.collect();
    Rows::new(rows.concat(), rows.len())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tailrace_model::Changes;

    use super::*;
    use crate::testing::{self, Cells};

    fn update(row: &mut Cells, image: Cells) {
        *row = std::array::from_fn(|column| image[column].or(row[column]));
    }

    #[test]
    fn the_net_effect_equals_the_changes_in_order() {
        let layout = testing::layout("t", true);
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut target: BTreeMap<i64, Cells> =
                (0..4).map(|key| (key, [Some(key), Some(0), Some(0)])).collect();
            let (mut source, mut changes) = (target.clone(), Changes::default());
            for value in 1..random.random_range(1..40) {
                let key = random.random_range(0..8);
                if let Some(row) = source.get_mut(&key).filter(|_| random.random_bool(0.6)) {
                    let image = [
                        Some(key),
                        random.random_bool(0.5).then_some(value),
                        random.random_bool(0.5).then_some(value),
                    ];
                    update(row, image);
                    testing::push(&mut changes, &layout, Operation::Update, None, Some(image));
                } else if source.remove(&key).is_some() {
                    testing::push(
                        &mut changes,
                        &layout,
                        Operation::Delete,
                        Some([Some(key), None, None]),
                        None,
                    );
                } else {
                    source.insert(key, [Some(key), Some(value), Some(value)]);
                    testing::insert(&mut changes, &layout, key, value);
                }
            }
            let net = fold(&layout, &changes.iter().collect::<Vec<_>>(), true).unwrap();
            for row in net.deletes.iter().map(testing::cells) {
                target.remove(&row[0].unwrap()).unwrap();
            }
            for row in net.updates.iter().map(testing::cells) {
                update(target.get_mut(&row[0].unwrap()).unwrap(), row);
            }
            for row in net.inserts.iter().map(testing::cells) {
                assert_eq!(target.insert(row[0].unwrap(), row), None);
            }
            assert_eq!(target, source, "seed {seed}");
        }
    }

    #[test]
    fn key_changes_keyless_updates_and_impossible_sequences_are_not_folded() {
        let row = |key| Some([Some(key), Some(0), Some(0)]);
        for (has_key, operation, before, after) in [
            (true, Operation::Update, row(1), row(2)),
            (false, Operation::Update, row(1), row(1)),
            (true, Operation::Delete, row(7), None),
        ] {
            let (layout, mut changes) = (testing::layout("t", has_key), Changes::default());
            testing::push(&mut changes, &layout, Operation::Delete, row(7), None);
            testing::push(&mut changes, &layout, operation, before, after);
            assert!(fold(&layout, &changes.iter().collect::<Vec<_>>(), true).is_none());
        }
    }
}
