//! Works out a table's definition at the moment of a Relation message.

use std::collections::BTreeMap;

use tailrace_model::{Column, Table};

use super::{
    catalog::Definition,
    evidence::Evidence,
    matching::{Candidate, Fate, identify},
    pgoutput::{Listed, Relation},
};
use crate::types::Detail;

const UNMATCHED: &str = "its columns changed in a way that the log leaves open to more than one reading";

/// The definitions on either side of a message.
pub struct Bracket<'a> {
    pub earlier: &'a Table,
    /// `None` if the table has been dropped.
    pub later: Option<&'a Definition>,
}

/// A column's definitions, the later one first.
type Versions<'a> = Vec<(&'a Column, Detail)>;

impl<'a> Bracket<'a> {
    /// The table, and for each of its columns the place in the message. The error says why not.
    pub fn resolve(
        &self,
        relation: &Relation,
        is_partition: bool,
        xid: u32,
    ) -> Result<(Table, Vec<Option<usize>>), &'static str> {
        let (versions, computed) = self.versions();
        let order = self.order(&relation.columns, is_partition)?;
        let listed: Vec<_> = order.iter().map(|place| &relation.columns[*place]).collect();
        let numbers = identify(&self.candidates(&versions, xid), &listed).ok_or(UNMATCHED)?;
        let mut columns = Vec::new();
        // A column that came and went unseen has no versions, and its values have no use.
        for ((number, place), listed) in numbers.iter().zip(order).zip(listed) {
            let Some(versions) = versions.get(number) else { continue };
            let (column, _) = (versions.iter().find(|(_, detail)| detail.oid == listed.oid))
                .ok_or("a column had a type that it has lost again, which may have changed values")?;
            columns.push((Column { name: listed.name.clone(), ..(*column).clone() }, Some(place)));
        }
        columns.extend(computed.into_iter().map(|column| (column.clone(), None)));
        columns.sort_by_key(|(column, _)| column.id);
        let (columns, places): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let table = self.table(columns)?;
        let flagged =
            (0..places.len()).filter(|index| places[*index].is_some_and(|at| relation.columns[at].is_key));
        let mut key = table.key.clone();
        key.sort_unstable();
        if !relation.has_full_identity && !flagged.eq(key) {
            return Err("its replica identity has changed");
        }
        Ok((table, places))
    }

    fn newest(&self) -> &'a Table {
        self.later.map_or(self.earlier, |later| &later.table)
    }

    /// The logged columns by number, and the computed ones. A computed column that is new waits
    /// until its definition is due, since its expression may name columns that are newer still.
    fn versions(&self) -> (BTreeMap<u32, Versions<'a>>, Vec<&'a Column>) {
        let (mut logged, mut computed) = (BTreeMap::<_, Versions>::new(), Vec::new());
        for (table, is_earlier) in [(self.newest(), false), (self.earlier, true)] {
            for (column, detail) in
                table.columns.iter().filter_map(|column| Some((column, Detail::of(column)?)))
            {
                match detail.computed_as {
                    None => logged.entry(column.id).or_default().push((column, detail)),
                    Some(_) if is_earlier && !logged.contains_key(&column.id) => computed.push(column),
                    Some(_) => {}
                }
            }
        }
        (logged, computed)
    }

    fn candidates<'v>(&self, versions: &'v BTreeMap<u32, Versions<'_>>, xid: u32) -> Vec<Candidate<'v>> {
        let dropped = self.later.map_or(&[][..], |later| &later.dropped);
        let has = |table: &Table, number| table.columns.iter().any(|column| column.id == number);
        let fate = |number| match dropped.iter().find(|(dropped, _)| *dropped == number) {
            Some((_, by)) => Fate::Dropped { seems_later: (by.wrapping_sub(xid) as i32) > 0 },
            None if self.later.is_none() => Fate::Dropped { seems_later: false },
            None if has(self.earlier, number) => Fate::Kept,
            None => Fate::Added,
        };
        let seen = Evidence::of(self.earlier).attribute_count;
        let unseen =
            dropped.iter().map(|(number, _)| number).filter(|it| **it > seen && !versions.contains_key(it));
        let mut candidates: Vec<_> = (versions.keys().chain(unseen))
            .map(|number| Candidate {
                number: *number,
                looks: (versions.get(number).into_iter().flatten())
                    .map(|(column, detail)| (column.name.as_str(), detail.oid))
                    .collect(),
                fate: fate(*number),
            })
            .collect();
        candidates.sort_by_key(|candidate| candidate.number);
        candidates
    }

    /// The message's places in the table's order. A partition may have an order of its own, which
    /// only names can undo, so none of them may have moved to another column.
    fn order(&self, listed: &[Listed], is_partition: bool) -> Result<Vec<usize>, &'static str> {
        let number =
            |table: &Table, name: &str| table.columns.iter().find(|it| it.name == name).map(|it| it.id);
        let numbers: Vec<_> = listed
            .iter()
            .map(|it| [self.earlier, self.newest()].map(|table| number(table, &it.name)))
            .collect();
        let mut order: Vec<_> = (0..listed.len()).collect();
        if is_partition {
            let is_certain =
                |[was, now]: &[Option<u32>; 2]| was.zip(*now).is_none_or(|(was, now)| was == now);
            numbers.iter().all(is_certain).then_some(()).ok_or(UNMATCHED)?;
            let number = |place: &usize| numbers[*place][0].or(numbers[*place][1]);
            order.iter().all(|place| number(place).is_some()).then_some(()).ok_or(UNMATCHED)?;
            order.sort_by_key(number);
        }
        Ok(order)
    }

    /// The name, key and evidence are the newest, so a rewrite holds the table as soon as it is known.
    fn table(&self, columns: Vec<Column>) -> Result<Table, &'static str> {
        let newest = self.newest();
        let place = |index: &usize| columns.iter().position(|column| column.id == newest.columns[*index].id);
        let key = newest.key.iter().map(place).collect::<Option<_>>().ok_or("its key has changed")?;
        let attribute_count = Evidence::of(self.earlier).attribute_count;
        Ok(Table {
            id: newest.id.clone(),
            name: newest.name.clone(),
            columns,
            key,
            key_is_deferrable: newest.key_is_deferrable,
            evidence: Evidence { attribute_count, ..Evidence::of(newest) }.store(),
        })
    }
}
