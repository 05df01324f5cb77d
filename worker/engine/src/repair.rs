//! Replays logged exceptions. The logged change itself may be long out of date, so it is never
//! applied: the rows that it concerns are read from the source as they are at a cut, and the router
//! puts them in when the stream stands exactly there.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use tailrace_model::{
    Cell, Change, Changes, Error, Layout, Operation, Position, Result, Row, RowBuilder, Rows, Selection,
    Snapshot, Source, Stamp, TableId, Target, queue,
};

use crate::{apply::key_of, journal::Locator, state::TablePhase, store::Store};

pub(crate) struct Repair {
    pub cut: Position,
    /// A delete for each row that the source no longer has, and an insert for each that it has.
    pub changes: Changes,
    /// For each table, the times of the exceptions that this makes good.
    pub mended: Vec<(TableId, Vec<i64>)>,
}

/// `None` if no exception can be replayed. Those of a table that cannot be read by key stay.
pub(crate) async fn prepare(
    source: &dyn Source,
    target: &dyn Target,
    store: &Store,
) -> Result<Option<Repair>> {
    let Some(journal) = &store.journal else { return Ok(None) };
    let mut by_table = BTreeMap::<TableId, Vec<Locator>>::new();
    for locator in journal.exceptions(target).await?.into_iter().filter_map(|exception| exception.locator) {
        by_table.entry(locator.table.clone()).or_default().push(locator);
    }
    by_table.retain(|id, _| {
        store.state().tables.get(id).is_some_and(|table| {
            // An exception has the target's key, and cannot show that a row has left a filter.
            let design = table.mapping.design(&table.definition);
            matches!(table.phase, TablePhase::Streaming { .. }) && !design.moves_key() && !design.has_filter()
        })
    });
    if by_table.is_empty() {
        return Ok(None);
    }
    let snapshot = source.snapshot(&by_table.keys().cloned().collect::<Vec<_>>()).await?;
    let mut repair = Repair { cut: snapshot.cut(), changes: Changes::default(), mended: Vec::new() };
    for (id, mut locators) in by_table.into_iter().filter(|(id, _)| snapshot.reads_by_key(id)) {
        let layout = snapshot.layout(&id)?;
        // A snapshot cannot say what a column that it adds holds in the other rows; only the stream can.
        if store
            .state()
            .tables
            .get(&id)
            .is_none_or(|stored| stored.definition.columns != layout.table.columns)
        {
            continue;
        }
        let key_form = Locator::key_form(&layout);
        locators.retain(|locator| locator.key_form == key_form && !locator.keys.is_empty());
        read_again(&*snapshot, &layout, &locators, &mut repair.changes).await?;
        repair.mended.push((id, locators.iter().map(|locator| locator.micros).collect()));
    }
    Ok((!repair.changes.is_empty()).then_some(repair))
}

async fn read_again(
    snapshot: &dyn Snapshot,
    layout: &Arc<Layout>,
    locators: &[Locator],
    changes: &mut Changes,
) -> Result<()> {
    let (table, mut bytes) = (&layout.table, Vec::new());
    let distinct: HashSet<_> = locators.iter().flat_map(|locator| &locator.keys).collect();
    for key in &distinct {
        let cells = key.iter().map(hex::decode).collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
        let mut row = RowBuilder::new(&mut bytes, table.columns.len());
        for column in 0..table.columns.len() {
            let cell = table.key.iter().position(|index| *index == column).and_then(|place| cells.get(place));
            row.cell(cell.map_or(Cell::Unchanged, |cell| Cell::Bytes(cell)));
        }
    }
    let (keys, (sender, mut receiver)) = (Rows::new(bytes, distinct.len()), queue::bounded(u32::MAX >> 4));
    let gather = async {
        let mut found = Vec::<Rows>::new();
        while let Some(rows) = receiver.recv().await {
            found.push(rows);
        }
        Ok(found)
    };
    let selection = Selection::Keys { layout: layout.clone(), keys: keys.clone() };
    let ((), found) = tokio::try_join!(snapshot.read(&table.id, selection, sender), gather)?;
    let present: HashSet<_> = found.iter().flat_map(Rows::iter).map(|row| key_of(row, &table.key)).collect();
    let mut push = |operation, before: Option<Row<'_>>, after: Option<Row<'_>>| {
        changes.push(Change { layout, operation, before, after, stamp: Stamp::default() })
    };
    keys.iter()
        .filter(|key| !present.contains(&key_of(*key, &table.key)))
        .for_each(|key| push(Operation::Delete, Some(key), None));
    found.iter().flat_map(Rows::iter).for_each(|row| push(Operation::Insert, None, Some(row)));
    Ok(())
}
