//! Rows as pages and log records hold them.

use super::{
    encode::plain,
    log::Change,
    storage::{Column, Definition, Id},
    types::{Kind, Type},
    value::Val,
};
use crate::backups::{
    record::{Head, Spot},
    row::{Stored, pack},
};

/// What is added to a partition's id to give that of its large values' allocation unit.
pub const LARGE_UNIT: Id = 1 << 16;
const IN_ROW_BYTES_MAX: usize = 8000;

/// Where a row keeps a column.
pub struct Field<'a> {
    pub position: usize,
    pub column: &'a Column,
    /// Negative for a variable column.
    pub offset: i64,
    pub bit: usize,
}

pub fn stored(value: &Val, own: Type) -> Vec<u8> {
    let mut bytes = plain(value, own);
    // The wire has these halves the other way round.
    if matches!(own.kind, Kind::Money | Kind::DateTime | Kind::SmallDateTime) {
        let half = bytes.len() / 2;
        bytes.rotate_left(half);
    }
    bytes
}

/// In the order of their null bits. The key comes first, and a dropped column keeps its place.
pub fn fields(table: &Definition) -> Vec<Field<'_>> {
    let others = (0..table.columns.len()).filter(|position| !table.key().contains(position));
    let (mut fields, mut end, mut variables, mut bits) = (Vec::new(), 4, 0, (0, 8));
    for (position, column) in
        table.key().iter().copied().chain(others).map(|position| (position, &table.columns[position]))
    {
        let is_variable = matches!(column.own.kind, Kind::VarBinary | Kind::VarChar | Kind::NVarChar)
            || column.own.kind >= Kind::Xml;
        let (offset, bit) = if column.formula.is_some() && !column.is_persisted {
            continue;
        } else if is_variable || column.own.is_lob() || column.key_id.is_some() {
            variables -= 1;
            (variables, 0)
        } else if column.own.kind == Kind::Bit && bits.1 < 7 {
            bits.1 += 1;
            bits
        } else {
            bits = if column.own.kind == Kind::Bit { (end, 0) } else { bits };
            end += i64::from(column.own.length);
            (end - i64::from(column.own.length), 0)
        };
        fields.push(Field { position, column, offset, bit });
    }
    fields
}

fn is_off_row(column: &Column, bytes: &[u8]) -> bool {
    column.own.kind.is_legacy_lob() || bytes.len() > IN_ROW_BYTES_MAX
}

/// With `is_old`, it ends before the last columns if they hold what rows from before them do.
fn image(table: &Definition, row: &[Val], is_old: bool) -> Vec<u8> {
    let (mut fields, mut fixed, mut nulls, mut variable) =
        (fields(table), Vec::new(), Vec::new(), Vec::new());
    while fields.pop_if(|last| is_old && last.column.backfill.as_ref() == Some(&row[last.position])).is_some()
    {
    }
    for Field { position, column, offset, bit } in fields {
        let (is_null, bytes) = (row[position] == Val::Null, stored(&row[position], column.own));
        nulls.push(is_null);
        match usize::try_from(offset - 4) {
            Ok(start) => {
                fixed.resize(fixed.len().max(start + column.own.length as usize), 0);
                fixed[start..].iter_mut().zip(bytes).for_each(|(own, byte)| *own |= byte << bit);
            }
            Err(_) if is_null => variable.push(Stored::Null),
            Err(_) if is_off_row(column, &bytes) => {
                variable.push(Stored::Pointer([&[4; 12][..], &[1; 12]].concat()))
            }
            Err(_) => variable.push(Stored::Bytes(bytes)),
        }
    }
    pack(&fixed, &nulls, &variable.iter().collect::<Vec<_>>())
}

/// The start of a large value that the change writes outside its row.
pub fn large_value(change: &Change) -> Option<Vec<u8>> {
    let after = change.after.as_ref()?;
    let is_written = |position: usize| {
        after[position] != Val::Null
            && change.before.as_ref().is_none_or(|old| old[position] != after[position])
    };
    let written =
        change.table.visible().filter(|(position, column)| column.own.is_lob() && is_written(*position));
    let (_, bytes) = written
        .map(|(position, column)| (column, plain(&after[position], column.own)))
        .find(|(column, bytes)| is_off_row(column, bytes))?;
    Some([&[8; 14][..], &bytes[..bytes.len().min(8040)]].concat())
}

pub fn record(head: Head, Change { table, before, after, .. }: &Change) -> Vec<u8> {
    let spot =
        Spot { partition: table.partition as u64, unit: table.partition as u64, page: 8, ..Spot::default() };
    let context = if table.key().is_empty() { 1 } else { 2 };
    match (
        before.as_ref().map(|row| image(table, row, true)),
        after.as_ref().map(|row| image(table, row, false)),
    ) {
        (Some(old), Some(new)) => {
            Head { operation: 4, context, ..head }.row(spot, (0, old.len()), &[&old, &new, &[], &[0; 26]])
        }
        (Some(old), None) => Head { operation: 3, context: if context == 2 { 0x13 } else { 1 }, ..head }.row(
            spot,
            (0, 0),
            &[&old, &[0; 26]],
        ),
        (_, new) => Head { operation: 2, context, ..head }.row(
            spot,
            (0, 0),
            &[&new.unwrap_or_default(), &[], &[0; 26]],
        ),
    }
}
