//! JSON Lines. Numbers keep all their digits, and a JSON column keeps its text.

use tailrace_model::{DataType, Layout, Result, Value};

use super::{Inexact, Lines, write_text};
use crate::read::JSON_WRAPPER;

pub struct JsonLines {
    /// For each column: what precedes its value, and whether that is JSON already.
    columns: Vec<(Vec<u8>, bool)>,
}

impl JsonLines {
    pub fn new(layout: &Layout) -> Self {
        let columns = layout.table.columns.iter().enumerate().map(|(index, column)| {
            let mut opening = vec![if index == 0 { b'{' } else { b',' }];
            write_string(&column.name, &mut opening);
            opening.push(b':');
            (opening, column.data_type == DataType::Json)
        });
        Self { columns: columns.collect() }
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    let _infallible = serde_json::to_writer(out, text);
}

/// JSON's own null is not NULL, and a line can hold neither line endings nor outer spaces.
fn needs_wrapper(json: &str) -> bool {
    json == "null" || json.contains(['\n', '\r']) || json.trim() != json || json.starts_with(JSON_WRAPPER)
}

impl Lines for JsonLines {
    fn begin(&mut self, _: &Layout, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn field(&mut self, column: usize, value: Option<Value<'_>>, out: &mut Vec<u8>) -> Result<(), Inexact> {
        let (opening, is_json) = &self.columns[column];
        out.extend_from_slice(opening);
        match value {
            None => out.extend_from_slice(b"null"),
            Some(Value::String(json)) if *is_json && needs_wrapper(json) => {
                out.extend_from_slice(JSON_WRAPPER.as_bytes());
                write_string(json, out);
                out.push(b'}');
            }
            Some(Value::String(text)) if !is_json => write_string(text, out),
            Some(value) => {
                let is_bare = match value {
                    Value::Float32(float) => float.is_finite(),
                    Value::Float64(float) => float.is_finite(),
                    Value::Decimal(digits) => digits.ends_with(|last: char| last.is_ascii_digit()),
                    _ => matches!(value, Value::Bool(_) | Value::Int(_) | Value::UInt(_) | Value::String(_)),
                };
                out.extend((!is_bare).then_some(b'"'));
                write_text(value, out);
                out.extend((!is_bare).then_some(b'"'));
            }
        }
        Ok(())
    }

    fn end_record(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.columns.is_empty() { b"{}\n" } else { b"}\n" });
    }

    fn transcode(&self, _: &mut Vec<u8>) {}
}
