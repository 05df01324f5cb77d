//! Object locators, as our patterns.

use serde_json::Value;
use tailrace_model::Result;

use super::{refusal, text};

const PATTERNS_MAX: usize = 256;

#[derive(Clone, PartialEq)]
pub struct Locator {
    pub schema: String,
    pub table: String,
    pub column: Option<String>,
    /// Its names are no patterns.
    is_explicit: bool,
}

impl Locator {
    pub fn of(rule: &Value) -> Result<Self> {
        let name = |field| text(&rule["object-locator"][field]);
        Ok(Self {
            schema: name("schema-name").ok_or_else(|| refusal("its object-locator has no schema-name"))?,
            table: name("table-name").unwrap_or("%".into()),
            column: name("column-name"),
            is_explicit: rule["rule-action"] == "explicit",
        })
    }

    pub fn with_column(&self, column: String) -> Self {
        Self { column: Some(column), ..self.clone() }
    }

    pub fn tables(&self) -> Result<Vec<String>> {
        let (schemas, tables) = (self.patterns(&self.schema)?, self.patterns(&self.table)?);
        let joined = |schema: &String| {
            tables.iter().map(|table| format!("{}.{table}", schema.replace('.', r"\."))).collect::<Vec<_>>()
        };
        Ok(schemas.iter().flat_map(joined).collect())
    }

    pub fn columns(&self) -> Result<Vec<String>> {
        self.patterns(self.column.as_ref().ok_or_else(|| refusal("its object-locator has no column-name"))?)
    }

    /// A set of characters gives a pattern for each. In a name without `%`, `_` stands for itself.
    fn patterns(&self, name: &str) -> Result<Vec<String>> {
        let literal = |character: char| {
            if r"*?\".contains(character) { format!(r"\{character}") } else { character.to_string() }
        };
        let (mut patterns, mut characters) = (vec![String::new()], name.chars());
        while let Some(character) = characters.next() {
            let choices = match character {
                _ if self.is_explicit => vec![literal(character)],
                '%' => vec!["*".into()],
                '_' if name.contains('%') => vec!["?".into()],
                '[' => members(&characters.by_ref().take_while(|next| *next != ']').collect::<Vec<_>>())
                    .into_iter()
                    .map(literal)
                    .collect(),
                other => vec![literal(other)],
            };
            if !(1..=PATTERNS_MAX).contains(&(patterns.len() * choices.len())) || name.contains("[^") {
                return Err(refusal(format!(
                    "the sets of characters in {name} are empty, negated or make over {PATTERNS_MAX} names"
                )));
            }
            patterns = patterns
                .iter()
                .flat_map(|start| choices.iter().map(move |choice| format!("{start}{choice}")))
                .collect();
        }
        Ok(patterns)
    }
}

fn members(mut set: &[char]) -> Vec<char> {
    let mut found = Vec::new();
    while let [first, '-', last, rest @ ..] | [first @ last, rest @ ..] = set {
        found.extend((*first..=*last).take(PATTERNS_MAX + 1));
        set = rest;
    }
    found
}
