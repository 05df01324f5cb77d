//! JSON Lines. Values are taken as they are spelt, so that no number passes through a float.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use tailrace_model::{Error, Result};

use super::{Next, text::Text};
use crate::record::{Field, Flaw, Form, Place, Record};

/// Begins an object that holds, as a string, JSON which could not stand in a line as it is.
pub const JSON_WRAPPER: &str = "{\"$json\":";
const NAMES_MAX: usize = 8192;
const ONE_OBJECT_A_LINE: &str = "write one JSON object on each line";

pub struct JsonReader {
    text: Text,
    /// In the order in which they first appeared, which is that of each record's fields.
    pub names: Vec<String>,
    fields_by_name: foldhash::HashMap<String, usize>,
}

impl JsonReader {
    pub(super) fn new(text: Text) -> Self {
        Self { text, names: Vec::new(), fields_by_name: foldhash::HashMap::default() }
    }

    pub fn next(&mut self, record: &mut Record) -> Result<Next> {
        loop {
            let window = self.text.window();
            let length = match memchr::memchr2(b'\n', b'\r', window) {
                Some(end) => end + if window[end..].starts_with(b"\r\n") { 2 } else { 1 },
                None if self.text.is_final() && !window.is_empty() => window.len(),
                None => {
                    if self.text.widen()? {
                        continue;
                    }
                    let is_done = self.text.is_drained() && self.text.window().trim_ascii().is_empty();
                    return Ok(if is_done { Next::End } else { Next::Unfinished });
                }
            };
            record.clear();
            record.place = Place { line: self.text.line, record: 0 };
            let line = str::from_utf8(&window[..length]).map_err(Error::internal)?;
            let (is_blank, lines) = (line.trim().is_empty(), u64::from(line.ends_with('\n')));
            if !is_blank {
                let parsed = parse(line, &mut self.names, &mut self.fields_by_name, record);
                parsed.map_err(|flaw| flaw.at(&self.text.path, record.place))?;
            }
            self.text.advance(length, lines)?;
            if !is_blank {
                return Ok(Next::Record);
            }
        }
    }
}

fn parse(
    line: &str,
    names: &mut Vec<String>,
    fields_by_name: &mut foldhash::HashMap<String, usize>,
    record: &mut Record,
) -> Result<(), Flaw> {
    // The parser's own message may quote a value.
    let Members(members) = serde_json::from_str(line).map_err(|error| {
        Flaw::new("the line is not one JSON object", ONE_OBJECT_A_LINE).in_column(error.column())
    })?;
    for (Name(name), value) in members {
        let index = fields_by_name.get(&*name).copied().unwrap_or_else(|| {
            fields_by_name.insert(name.to_string(), names.len());
            names.push(name.to_string());
            names.len() - 1
        });
        if index >= NAMES_MAX {
            return Err(Flaw::new(
                format!("the file has over {NAMES_MAX} field names"),
                "nest the others in one field",
            ));
        }
        record.fields.resize(record.fields.len().max(index + 1), Field { range: 0..0, form: Form::Absent });
        let in_field = |cause| Flaw::new(cause, ONE_OBJECT_A_LINE).in_column(&name);
        if record.fields[index].form != Form::Absent {
            return Err(in_field("the object has this field twice"));
        }
        record.fields[index] =
            field(value.get(), &mut record.text).ok_or_else(|| in_field("the string is not Unicode"))?;
    }
    // An empty object is a record all the same, unlike an empty line.
    record.fields.resize(record.fields.len().max(1), Field { range: 0..0, form: Form::Absent });
    Ok(())
}

fn field(raw: &str, text: &mut String) -> Option<Field> {
    let start = text.len();
    text.push_str(raw);
    let end = text.len();
    Some(match raw.as_bytes().first() {
        Some(b'n') => Field { range: start..end, form: Form::Null },
        Some(b'"') if raw.contains('\\') => {
            text.push_str(&serde_json::from_str::<String>(raw).ok()?);
            Field { range: end..text.len(), form: Form::JsonString { start, end } }
        }
        Some(b'"') => Field { range: start + 1..end - 1, form: Form::JsonString { start, end } },
        _ => match raw
            .strip_prefix(JSON_WRAPPER)
            .and_then(|rest| serde_json::from_str::<String>(rest.strip_suffix('}')?).ok())
        {
            Some(wrapped) => {
                text.push_str(&wrapped);
                Field { range: end..text.len(), form: Form::Typed }
            }
            None => Field { range: start..end, form: Form::Typed },
        },
    })
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, repeats included.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
