//! Proves that a change of definition left a table's rows alone.

use tailrace_model::Table;

use crate::types::{ColumnType, Family};

/// An added column needs no proof: capture reports it together with the rows that have a value in it.
pub fn vouch(old: &Table, new: &Table) -> Result<(), String> {
    for (was, now) in
        old.columns.iter().filter_map(|was| Some((was, new.columns.iter().find(|now| now.id == was.id)?)))
    {
        let types =
            ColumnType::of_native(was.native.as_ref()).zip(ColumnType::of_native(now.native.as_ref()));
        if !types.is_some_and(|(was, now)| keeps_values(&was, &now)) {
            return Err(format!("the new type of column {} may have changed its values", now.name));
        }
    }
    Ok(())
}

fn keeps_values(old: &ColumnType, new: &ColumnType) -> bool {
    let is_longer =
        new.name.contains("var") && new.units().is_none_or(|new| old.units().is_some_and(|old| old <= new));
    match (old.family(), new.family()) {
        (Family::Narrow, Family::Narrow) if old.collation != new.collation => false,
        _ if old.declaration() == new.declaration() => true,
        (Family::Integer, Family::Integer) => old.length <= new.length,
        // Another scale would spell the same number differently.
        (Family::Decimal, Family::Decimal) => old.scale == new.scale && old.precision <= new.precision,
        (Family::Time | Family::Timestamp, _) => old.name == new.name && old.scale <= new.scale,
        (Family::Narrow, Family::Narrow) | (Family::Narrow | Family::Unicode, Family::Unicode) => is_longer,
        (Family::Binary, Family::Binary) => is_longer,
        _ => false,
    }
}
