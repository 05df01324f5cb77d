//! Small pieces of SQL text, and binary arrays for parameters.

use std::fmt::Display;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::BufMut;
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tailrace_model::{Cell, RowBuilder};

/// The server silently cuts longer names.
pub const NAME_BYTES_MAX: usize = 63;

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, ", ")
}

/// The text form of an array of numbers.
pub fn numbers(items: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", list(items))
}

/// Sixteen hexadecimal digits that stand for a text of any length.
pub fn fingerprint(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

/// Shortens a name of our own making so that different names stay different.
pub fn fit_name(name: &str) -> String {
    if name.len() <= NAME_BYTES_MAX {
        return name.to_owned();
    }
    let suffix = fingerprint(name);
    format!("{}_{suffix}", &name[..name.floor_char_boundary(NAME_BYTES_MAX - suffix.len() - 1)])
}

/// A one-dimensional array in binary form. Its elements are packed like the cells of a row.
pub struct Array {
    element_type: u32,
    count: i32,
    elements: Vec<u8>,
}

impl Array {
    pub fn new(element_type: u32) -> Self {
        Self { element_type, count: 0, elements: Vec::new() }
    }

    /// Exactly one cell must be added to the builder.
    #[inline]
    pub fn element(&mut self) -> RowBuilder<'_> {
        self.count += 1;
        RowBuilder::resume(&mut self.elements)
    }

    pub fn of_text<'a>(texts: impl IntoIterator<Item = Option<&'a str>>) -> Self {
        let mut array = Self::new(crate::types::oid::TEXT);
        for text in texts {
            array.element().cell(text.map_or(Cell::Null, |text| Cell::Bytes(text.as_bytes())));
        }
        array
    }

    pub fn pack(&self, parameters: &mut RowBuilder<'_>) {
        parameters.cell_with(|out| {
            let (dimensions, may_hold_null, lower_bound) = (1, 1, 1);
            for field in [dimensions, may_hold_null, self.element_type as i32, self.count, lower_bound] {
                out.put_i32(field);
            }
            out.extend_from_slice(&self.elements);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart() {
        let [first, second] = ["1", "2"].map(|end| fit_name(&format!("{}{end}", "é".repeat(40))));
        assert_ne!(first, second);
        assert!(first.len() <= NAME_BYTES_MAX);
    }
}
