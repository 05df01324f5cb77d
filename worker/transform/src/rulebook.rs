//! A task's rules, and which of them are for which table.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use secrecy::{ExposeSecret, SecretSlice};
use serde::{Deserialize, Serialize};
use tailrace_crds::{ReplicationTaskSpec, RuleScope, SecretKeyRef, TransformRule};
use tailrace_model::{Error, Result, Table, TableName};

use crate::{Patterns, expression};

const KEY_BYTES_MIN: usize = 16;

/// The rules that a table's rows were made by. It is stored in the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recipe {
    pub(crate) rules: Vec<TransformRule>,
    /// By Secret and key: a hash of a fixed text, which shows when the key has changed.
    pub(crate) key_marks: BTreeMap<String, String>,
}

impl Recipe {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether the table shares its target table with others.
    pub fn is_merged(&self) -> bool {
        self.rules.iter().any(|rule| rule.merge_into.is_some())
    }
}

#[derive(Default)]
pub struct Rulebook {
    entries: Vec<Entry>,
    /// By their marks.
    pub(crate) keys: BTreeMap<String, hmac::Key>,
    key_marks: BTreeMap<String, String>,
    /// The target keeps a log of changes, so no row has to be found in it.
    pub(crate) is_for_log: bool,
    /// Changes are stored, with the row as it was.
    pub(crate) keeps_old_rows: bool,
    /// The source may fill a delete with values that the row never had.
    pub doubts_deletes: bool,
}

struct Entry {
    /// Where it stands in the manifest.
    field: String,
    tables: Patterns,
    rule: TransformRule,
}

pub(crate) fn key_name(reference: &SecretKeyRef) -> String {
    format!("{}/{}", reference.name, reference.key)
}

pub(crate) fn conceals(rule: &TransformRule) -> bool {
    rule.hash.is_some() || rule.mask.is_some() || rule.drop
}

impl Rulebook {
    pub fn new(
        spec: &ReplicationTaskSpec,
        is_for_log: bool,
        secret: impl Fn(&SecretKeyRef) -> Result<SecretSlice<u8>>,
    ) -> Result<Self> {
        let mut book = Self { is_for_log, keeps_old_rows: spec.store_changes.enabled, ..Self::default() };
        // A table's own columns come first, so that rules about columns reach them too.
        for (index, settings) in spec.tables.settings.iter().enumerate() {
            let scope = RuleScope { tables: vec![settings.pattern.clone()], columns: Vec::new() };
            let plain = TransformRule { scope, ..TransformRule::default() };
            let added = (settings.add_columns.iter())
                .map(|column| TransformRule { add_column: Some(column.clone()), ..plain.clone() });
            let filter =
                settings.filter.clone().map(|filter| TransformRule { filter: Some(filter), ..plain.clone() });
            added
                .chain(filter)
                .try_for_each(|rule| book.add(format!("spec.tables.settings[{index}]"), rule))?;
        }
        for (index, rule) in spec.rules.iter().enumerate() {
            book.add(format!("spec.rules[{index}]"), rule.clone())?;
        }
        for reference in spec.secret_refs() {
            let bytes = secret(&reference)?;
            if bytes.expose_secret().len() < KEY_BYTES_MIN {
                let message =
                    format!("the hash key {} is shorter than {KEY_BYTES_MIN} bytes", key_name(&reference));
                return Err(Error::setup("bad-secret", message, "make one with: openssl rand -hex 32"));
            }
            let key = hmac::Key::new(hmac::HMAC_SHA256, bytes.expose_secret());
            let mark = hex::encode(&hmac::sign(&key, b"\0tailrace").as_ref()[..8]);
            book.key_marks.insert(key_name(&reference), mark.clone());
            book.keys.insert(mark, key);
        }
        Ok(book)
    }

    fn add(&mut self, field: String, rule: TransformRule) -> Result<()> {
        check(&rule).map_err(|error| error.concerning(&field))?;
        self.entries.push(Entry { tables: Patterns::new(&rule.scope.tables)?, field, rule });
        Ok(())
    }

    pub fn recipe(&self, table: &TableName) -> Recipe {
        let own = self.entries.iter().filter(|entry| entry.tables.matches(table));
        let without_tables = |entry: &Entry| TransformRule {
            scope: RuleScope { tables: Vec::new(), columns: entry.rule.scope.columns.clone() },
            ..entry.rule.clone()
        };
        let rules: Vec<_> = own.map(without_tables).collect();
        let names = rules.iter().filter_map(|rule| Some(key_name(&rule.hash.as_ref()?.key_secret_ref)));
        let key_marks =
            names.filter_map(|name| Some((name.clone(), self.key_marks.get(&name)?.clone()))).collect();
        Recipe { rules, key_marks }
    }

    /// Whether an expression may ask for each change's number.
    pub fn reads_sequence(&self) -> bool {
        self.entries
            .iter()
            .flat_map(|entry| expressions(&entry.rule))
            .any(|text| text.contains(expression::SEQUENCE))
    }

    /// Those of the rules that hash, mask or drop columns.
    pub fn concealing_scopes(&self) -> Vec<RuleScope> {
        self.entries
            .iter()
            .filter(|entry| conceals(&entry.rule))
            .map(|entry| entry.rule.scope.clone())
            .collect()
    }

    /// Whether a rule hashes, masks or drops columns of this table.
    pub fn conceals_in(&self, table: &TableName) -> bool {
        self.entries.iter().any(|entry| conceals(&entry.rule) && entry.tables.matches(table))
    }

    /// Fails if a rule that keeps values from the target has a pattern that matches nothing: a slip of
    /// the pen would let them through. `tables` are all the task's for which [`Self::conceals_in`] holds.
    pub fn check_concealment(&self, tables: &[&Table]) -> Result<()> {
        for Entry { field, tables: patterns, rule } in
            self.entries.iter().filter(|entry| conceals(&entry.rule))
        {
            let own: Vec<_> = tables.iter().filter(|table| patterns.matches(&table.name)).collect();
            let names = |table: &Table| {
                let added =
                    self.recipe(&table.name).rules.into_iter().filter_map(|rule| Some(rule.add_column?.name));
                table.columns.iter().map(|column| column.name.clone()).chain(added).collect::<Vec<_>>()
            };
            let columns = Patterns::of_columns(&rule.scope.columns)?;
            let folded = Patterns::of_columns(
                &rule.scope.columns.iter().map(|it| it.to_lowercase()).collect::<Vec<_>>(),
            )?;
            let all = || own.iter().flat_map(|table| names(table));
            let met = own.iter().filter(|table| names(table).iter().any(|name| columns.matches_column(name)));
            let message =
                if let Some(pattern) = columns.unmatched_names(all()).first().filter(|_| !own.is_empty()) {
                    format!("the pattern {pattern} in {field} matches no column of its tables")
                } else if let Some(name) = all()
                    .find(|name| !columns.matches_column(name) && folded.matches_column(&name.to_lowercase()))
                {
                    format!("{field} misses the column {name} only by its case")
                } else if let Some(pattern) = patterns.unmatched(met.map(|table| &table.name)).first() {
                    format!(
                        "the pattern {pattern} in {field} matches no table of the task that has such a column"
                    )
                } else {
                    continue;
                };
            return Err(Error::setup(
                "no-matching-column",
                message,
                "correct it; patterns are case-sensitive, and match the source's names",
            ));
        }
        Ok(())
    }

    /// A message for each pattern of tables in `spec.rules` that matches none of these.
    pub fn idle_patterns<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<String> {
        let rules = self.entries.iter().filter(|entry| entry.field.starts_with("spec.rules"));
        let idle = rules.flat_map(|entry| {
            entry.tables.unmatched(tables.clone()).into_iter().map(move |pattern| (entry, pattern))
        });
        idle.map(|(entry, pattern)| {
            format!("the pattern {pattern} in {} matches no table of the task", entry.field)
        })
        .collect()
    }
}

fn check(rule: &TransformRule) -> Result<()> {
    let count = |flags: &[bool]| flags.iter().filter(|is_set| **is_set).count();
    let of_tables = count(&[
        rule.rename_schema.is_some(),
        rule.rename_table.is_some(),
        rule.merge_into.is_some(),
        rule.add_column.is_some(),
        !rule.key.is_empty(),
        rule.filter.is_some(),
    ]);
    let of_columns = count(&[
        rule.rename_column.is_some(),
        rule.drop,
        rule.replace.is_some(),
        rule.convert.is_some(),
        rule.hash.is_some(),
        rule.mask.is_some(),
    ]);
    let bad = |message, remedy| Err(Error::setup("bad-rule", message, remedy));
    match (of_tables, of_columns, rule.scope.columns.is_empty()) {
        (1, 0, true) | (0, 1, false) => {}
        (1, 0, false) => return bad("it is about tables, but matches columns", "remove match.columns"),
        (0, 1, true) => {
            return bad("it is about columns, but matches none", r#"set match.columns; ["*"] is all"#);
        }
        _ => return bad("a rule does exactly one thing", "write one rule for each"),
    }
    Patterns::of_columns(&rule.scope.columns)?;
    expressions(rule).try_for_each(|text| expression::check(text))
}

pub(crate) fn expressions(rule: &TransformRule) -> impl Iterator<Item = &String> {
    rule.add_column.iter().map(|column| &column.expression).chain(&rule.replace).chain(&rule.filter)
}
