//! Patterns of columns and of `schema.table`: globs with `*` and `?`, and `\` to escape.

use regex::RegexSet;
use tailrace_model::{Error, Result, TableName};

/// Stands between schema and name, so that a dot inside either is only a character.
const SEPARATOR: char = '\0';

pub struct Patterns {
    texts: Vec<String>,
    set: RegexSet,
}

impl Patterns {
    pub fn new(texts: &[String]) -> Result<Self> {
        Self::build(texts, true)
    }

    pub(crate) fn of_columns(texts: &[String]) -> Result<Self> {
        Self::build(texts, false)
    }

    fn build(texts: &[String], is_of_tables: bool) -> Result<Self> {
        let expressions =
            texts.iter().map(|text| translate(text, is_of_tables)).collect::<Result<Vec<_>>>()?;
        let set = regex::RegexSetBuilder::new(expressions).size_limit(256 << 20).build().map_err(|_| {
            Error::setup("bad-pattern", "the table patterns are too large", "use fewer patterns, with *")
        })?;
        Ok(Self { texts: texts.to_vec(), set })
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.set.is_match(&subject(table))
    }

    pub(crate) fn matches_column(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// The patterns that match, by index.
    pub fn matching(&self, table: &TableName) -> impl Iterator<Item = usize> + use<> {
        self.set.matches(&subject(table)).into_iter()
    }

    /// The patterns that match none of the tables.
    pub fn unmatched<'a>(&self, tables: impl Iterator<Item = &'a TableName>) -> Vec<&str> {
        self.unmatched_names(tables.map(subject))
    }

    pub(crate) fn unmatched_names(&self, names: impl Iterator<Item = impl AsRef<str>>) -> Vec<&str> {
        let mut matched = vec![false; self.texts.len()];
        for name in names {
            self.set.matches(name.as_ref()).iter().for_each(|index| matched[index] = true);
        }
        self.texts.iter().zip(matched).filter(|(_, found)| !found).map(|(text, _)| &**text).collect()
    }
}

fn subject(table: &TableName) -> String {
    format!("{}{SEPARATOR}{}", table.schema.as_deref().unwrap_or_default(), table.name)
}

fn translate(pattern: &str, is_of_tables: bool) -> Result<String> {
    if pattern == "*" {
        return Ok(String::new());
    }
    let (mut expression, mut has_schema, mut characters) = (String::new(), !is_of_tables, pattern.chars());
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
                let message = format!("the pattern {pattern} ends in a lone backslash");
                Error::setup("bad-pattern", message, r"write \\ for a backslash")
            })?,
            other => other,
        };
        expression.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4])));
    }
    Ok(format!("^{}{expression}$", if has_schema { "" } else { r"\x00" }))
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
