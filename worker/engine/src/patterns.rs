//! Table patterns: `schema.table` globs with `*` and `?`, and `\` to escape.

use regex::RegexSet;
use tailrace_crds::TableSettings;
use tailrace_model::{Error, Result, TableName};

/// Stands between schema and name, so that a dot inside either is only a character.
const SEPARATOR: char = '\0';

pub(crate) struct Patterns {
    texts: Vec<String>,
    set: RegexSet,
}

impl Patterns {
    pub fn new(texts: &[String]) -> Result<Self> {
        let expressions = texts.iter().map(|text| translate(text)).collect::<Result<Vec<_>>>()?;
        let set = regex::RegexSetBuilder::new(expressions).size_limit(256 << 20).build().map_err(|_| {
            Error::setup("bad-pattern", "the table patterns are too large", "use fewer patterns, with *")
        })?;
        Ok(Self { texts: texts.to_vec(), set })
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.set.is_match(&subject(table))
    }

    /// The patterns that match none of the tables.
    pub fn unmatched<'a>(&self, tables: impl Iterator<Item = &'a TableName>) -> Vec<&str> {
        let mut matched = vec![false; self.texts.len()];
        for table in tables {
            self.set.matches(&subject(table)).iter().for_each(|index| matched[index] = true);
        }
        self.texts.iter().zip(matched).filter(|(_, found)| !found).map(|(text, _)| &**text).collect()
    }
}

fn subject(table: &TableName) -> String {
    format!("{}{SEPARATOR}{}", table.schema.as_deref().unwrap_or_default(), table.name)
}

fn translate(pattern: &str) -> Result<String> {
    if pattern == "*" {
        return Ok(String::new());
    }
    let (mut expression, mut has_schema, mut characters) = (String::new(), false, pattern.chars());
    while let Some(character) = characters.next() {
        let literal = match character {
            '*' | '?' => {
                expression.push_str(if character == '*' { r"[^\x00]*" } else { r"[^\x00]" });
                continue;
            }
            '.' if !has_schema => {
                has_schema = true;
                SEPARATOR
            }
            '\\' => characters.next().ok_or_else(|| {
                let message = format!("the table pattern {pattern} ends in a lone backslash");
                Error::setup("bad-pattern", message, r"write \\ for a backslash")
            })?,
            other => other,
        };
        expression.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4])));
    }
    Ok(format!("^{}{expression}$", if has_schema { "" } else { r"\x00" }))
}

pub(crate) struct Selector {
    pub include: Patterns,
    exclude: Patterns,
}

impl Selector {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        Ok(Self { include: Patterns::new(include)?, exclude: Patterns::new(exclude)? })
    }

    pub fn selects(&self, table: &TableName) -> bool {
        self.include.matches(table) && !self.exclude.matches(table)
    }
}

/// The entries of `spec.tables.settings`.
pub(crate) struct PerTable {
    pub patterns: Patterns,
    entries: Vec<TableSettings>,
}

impl PerTable {
    pub fn new(entries: &[TableSettings]) -> Result<Self> {
        let patterns: Vec<_> = entries.iter().map(|entry| entry.pattern.clone()).collect();
        Ok(Self { patterns: Patterns::new(&patterns)?, entries: entries.to_vec() })
    }

    /// A field of the first entry that matches the table and sets it.
    pub fn get<'a, T>(
        &'a self,
        table: &TableName,
        field: impl Fn(&'a TableSettings) -> Option<T>,
    ) -> Option<T> {
        self.patterns.set.matches(&subject(table)).iter().find_map(|index| field(&self.entries[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_exactly() {
        for (pattern, schema, name, expected) in [
            ("*", Some("a"), "b", true),
            ("*", None, "b", true),
            ("public.*", Some("public"), "x\ny", true),
            ("public.*", Some("Public"), "x", false),
            ("public.*", Some("public.old"), "x", false),
            (r"public\.old.*", Some("public.old"), "x", true),
            ("s.a.b", Some("s"), "a.b", true),
            ("*.order?", Some("s"), "orders", true),
            (r"s.a\*", Some("s"), "ab", false),
            (r"s.a\*", Some("s"), "a*", true),
            ("s.[ab]", Some("s"), "a", false),
            ("orders", Some("public"), "orders", false),
            ("orders", None, "orders", true),
        ] {
            let table = TableName { schema: schema.map(Into::into), name: name.into() };
            assert_eq!(
                Patterns::new(&[pattern.into()]).unwrap().matches(&table),
                expected,
                "{pattern} {table}"
            );
        }
        assert!(Patterns::new(&["a\\".into()]).is_err());
    }
}
