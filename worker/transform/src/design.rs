//! What a recipe makes of a table's name, columns and key.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_crds::{ComputedColumn, LetterCase, Mask, Rename, TransformRule};
use tailrace_model::{Column, DataType, Error, Result, Table, TableName};

use crate::{
    Patterns, Recipe,
    expression::meanings,
    rulebook::{expressions, key_name},
};

const HASH_DIGITS: u32 = 64;

/// Two designs are equal exactly if they give the same table and the same rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Design {
    /// As the target is to have it.
    pub table: Table,
    /// One for each of its columns.
    pub(crate) origins: Vec<Origin>,
    pub(crate) filters: Vec<String>,
    /// The ids of the source's columns whose values must not reach the target.
    pub concealed: BTreeSet<u32>,
    /// What the variables of its expressions stand for.
    meanings: BTreeMap<String, String>,
    pub(crate) is_merged: bool,
    pub(crate) moves_key: bool,
    /// Why no row can be made by it.
    pub(crate) flaw: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    /// The name that rules know it by.
    pub name: String,
    /// The source's column, by index.
    pub source: Option<usize>,
    pub expression: Option<String>,
    /// The type of its clear value, unless that is the source's cell.
    pub data_type: Option<DataType>,
    pub concealment: Option<Concealment>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Concealment {
    /// With the mark of its key.
    Hash(String),
    Mask(Mask),
}

impl Origin {
    /// The source's column, if its cells pass as they are.
    pub fn passed(&self) -> Option<usize> {
        self.source.filter(|_| self.data_type.is_none() && self.concealment.is_none())
    }
}

fn renamed(name: &str, rename: &Rename) -> String {
    let name = rename.to.as_deref().unwrap_or(name);
    let name = rename.remove_prefix.as_ref().and_then(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let name = rename.remove_suffix.as_ref().and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    let started =
        rename.replace_prefix.as_ref().and_then(|it| Some([&it.to, name.strip_prefix(&it.from)?].concat()));
    let name = started.as_deref().unwrap_or(name);
    let ended =
        rename.replace_suffix.as_ref().and_then(|it| Some([name.strip_suffix(&it.from)?, &it.to].concat()));
    let name = ended.as_deref().unwrap_or(name);
    let name = match rename.case {
        Some(LetterCase::Lower) => name.to_lowercase(),
        Some(LetterCase::Upper) => name.to_uppercase(),
        None => name.to_owned(),
    };
    [
        rename.add_prefix.as_deref().unwrap_or_default(),
        &name,
        rename.add_suffix.as_deref().unwrap_or_default(),
    ]
    .concat()
}

impl Recipe {
    pub fn name(&self, source: &TableName) -> TableName {
        let mut table = source.clone();
        for rule in &self.rules {
            if let Some(shared) = &rule.merge_into {
                table = TableName { schema: shared.schema.clone(), name: shared.name.clone() };
            }
            if let Some(rename) = &rule.rename_table {
                table.name = renamed(&table.name, rename);
            }
            if let Some(rename) =
                rule.rename_schema.as_ref().filter(|it| table.schema.is_some() || it.to.is_some())
            {
                table.schema =
                    Some(renamed(&table.schema.unwrap_or_default(), rename)).filter(|name| !name.is_empty());
            }
        }
        table
    }

    pub fn design(&self, source: &Table) -> Design {
        let kept = |(index, column): (usize, &Column)| {
            let name = column.name.clone();
            (
                column.clone(),
                Origin { name, source: Some(index), expression: None, data_type: None, concealment: None },
            )
        };
        let mut draft = Draft {
            columns: source.columns.iter().enumerate().map(kept).collect(),
            key: source.key.iter().map(|index| source.columns[*index].name.clone()).collect(),
            concealed: BTreeSet::new(),
            flaw: None,
        };
        // Added first, so that no order of the rules takes a column past its mask.
        let (additions, others): (Vec<_>, Vec<_>) =
            self.rules.iter().partition(|rule| rule.add_column.is_some());
        for rule in additions.into_iter().chain(others) {
            if let Err(flaw) = draft.apply(rule, self) {
                draft.flaw.get_or_insert(flaw);
            }
        }
        let key = draft.key_places();
        let has_own_key = self.rules.iter().any(|rule| !rule.key.is_empty());
        let (mut columns, origins): (Vec<_>, Vec<Origin>) = draft.columns.into_iter().unzip();
        key.iter().for_each(|index| columns[*index].nullable = false);
        let table = Table {
            name: self.name(&source.name),
            columns,
            key,
            key_is_deferrable: source.key_is_deferrable && !has_own_key,
            id: source.id.clone(),
            evidence: source.evidence.clone(),
        };
        let filters = self.rules.iter().filter_map(|rule| rule.filter.clone()).collect();
        let moves_key =
            !table.key.iter().map(|index| origins[*index].passed()).eq(source.key.iter().copied().map(Some));
        Design {
            meanings: self
                .rules
                .iter()
                .flat_map(expressions)
                .flat_map(|text| meanings(text, source))
                .collect(),
            is_merged: self.is_merged(),
            moves_key,
            flaw: draft.flaw.or_else(|| naming_flaw(&table)),
            table,
            origins,
            filters,
            concealed: draft.concealed,
        }
    }
}

struct Draft {
    columns: Vec<(Column, Origin)>,
    key: Vec<String>,
    concealed: BTreeSet<u32>,
    flaw: Option<String>,
}

impl Draft {
    fn apply(&mut self, rule: &TransformRule, recipe: &Recipe) -> Result<(), String> {
        if let Some(added) = &rule.add_column {
            self.columns.push(computed(added)?);
        }
        if !rule.key.is_empty() {
            self.key = rule.key.clone();
        }
        if rule.scope.columns.is_empty() {
            return Ok(());
        }
        let patterns = Patterns::of_columns(&rule.scope.columns).map_err(|error| error.problem.message)?;
        for (column, origin) in
            self.columns.iter_mut().filter(|(_, origin)| patterns.matches_column(&origin.name))
        {
            if let Some(rename) = &rule.rename_column {
                column.name = renamed(&column.name, rename);
                continue;
            }
            if let Some(expression) = &rule.replace {
                (origin.expression, column.nullable) = (Some(expression.clone()), true);
                if origin.concealment.is_none() {
                    origin.data_type.get_or_insert(column.data_type);
                } else {
                    origin.data_type.get_or_insert(DataType::String(None));
                }
            } else if let Some(choice) = rule.convert {
                origin.data_type = Some(DataType::chosen(choice)?);
            } else {
                let mark =
                    rule.hash.as_ref().and_then(|hash| recipe.key_marks.get(&key_name(&hash.key_secret_ref)));
                origin.concealment =
                    mark.cloned().map(Concealment::Hash).or(rule.mask.map(Concealment::Mask));
                self.concealed.extend(origin.source.map(|_| column.id));
            }
            column.native = None;
            column.data_type = match origin.concealment {
                Some(Concealment::Hash(_)) => DataType::String(Some(HASH_DIGITS)),
                Some(Concealment::Mask(_)) => DataType::String(None),
                None => origin.data_type.unwrap_or(column.data_type),
            };
        }
        self.columns.retain(|(_, origin)| !(rule.drop && patterns.matches_column(&origin.name)));
        Ok(())
    }

    fn key_places(&mut self) -> Vec<usize> {
        let mut places = Vec::new();
        for name in &self.key {
            match self.columns.iter().rposition(|(_, origin)| origin.name == *name) {
                Some(place) if matches!(self.columns[place].1.concealment, Some(Concealment::Mask(_))) => {
                    self.flaw.get_or_insert(format!(
                        "the key's column {name} is masked, so it no longer tells rows apart; hash it instead"
                    ));
                }
                Some(place) if !places.contains(&place) => places.push(place),
                _ => {
                    _ = self.flaw.get_or_insert(format!(
                        "the key's column {name} is dropped, repeated or unknown; choose a key in a rule"
                    ))
                }
            }
        }
        places
    }
}

fn computed(added: &ComputedColumn) -> Result<(Column, Origin), String> {
    let (data_type, name) = (DataType::chosen(added.data_type)?, added.name.clone());
    // A manifest cannot say that a column was renamed, so a column is its name.
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes());
    let id = digest.as_ref().first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes)) | 1 << 31;
    let column = Column { id, name: name.clone(), data_type, nullable: true, native: None };
    let expression = Some(added.expression.clone());
    Ok((column, Origin { name, source: None, expression, data_type: Some(data_type), concealment: None }))
}

fn naming_flaw(table: &Table) -> Option<String> {
    let mut names = BTreeSet::new();
    match table.columns.iter().find(|column| column.name.is_empty() || !names.insert(&column.name)) {
        Some(column) if !column.name.is_empty() => {
            Some(format!("two columns would be named {}", column.name))
        }
        None if table.columns.is_empty() => Some("no column is left".into()),
        None if !table.name.name.is_empty() => None,
        _ => Some("a name would be empty".into()),
    }
}

impl Design {
    /// For each column: the source's, by index, if its cells pass as they are.
    pub fn passed(&self) -> Vec<Option<usize>> {
        self.origins.iter().map(Origin::passed).collect()
    }

    /// Whether a row's key in the target is anything but its key at the source.
    pub fn moves_key(&self) -> bool {
        self.moves_key
    }

    /// Whether the rows of an earlier design of the same table are this one's too, so that at most names change.
    pub fn may_follow(&self, earlier: &Self) -> bool {
        (&self.origins, &self.filters, &self.table.key, &self.flaw)
            == (&earlier.origins, &earlier.filters, &earlier.table.key, &earlier.flaw)
            && self.is_merged == earlier.is_merged
            && (!self.is_merged || self.table == earlier.table)
    }

    pub fn has_filter(&self) -> bool {
        !self.filters.is_empty()
    }

    fn origin(&self, id: u32) -> Option<&Origin> {
        self.table.columns.iter().position(|column| column.id == id).map(|index| &self.origins[index])
    }

    /// Whether the cells of the source's column with this id reach the target as they are.
    pub fn passes(&self, id: u32) -> bool {
        self.origin(id).and_then(Origin::passed).is_some()
    }

    /// Whether old rows are right without a reload when the source adds this column.
    pub fn may_add(&self, id: u32, has_default: bool) -> bool {
        self.origin(id).is_none_or(|origin| match has_default {
            true => origin.passed().is_some() && !self.is_merged,
            false => origin.expression.is_none(),
        })
    }

    /// Whether the columns that both designs have are made in the same way.
    pub fn treats_alike(&self, earlier: &Self, source: &Table) -> bool {
        let making = |design: &'_ Self, id| {
            design.origin(id).map(|it| (it.expression.clone(), it.data_type, it.concealment.clone()))
        };
        let is_known = |id: &u32| earlier.origin(*id).is_some() || earlier.concealed.contains(id);
        source
            .columns
            .iter()
            .map(|column| column.id)
            .filter(is_known)
            .all(|id| making(self, id) == making(earlier, id))
            && self.meanings.iter().all(|(name, now)| earlier.meanings.get(name).is_none_or(|was| was == now))
    }

    /// Fails if a column that an earlier design concealed would now reach the target.
    pub fn keeps_concealed(&self, earlier: &Self, source: &Table) -> Result<()> {
        let is_bared =
            |column: &&Column| earlier.concealed.contains(&column.id) && !self.concealed.contains(&column.id);
        source.columns.iter().find(is_bared).map_or(Ok(()), |column| {
            let message = format!(
                "table {} or its column {} has been renamed, so the rule that hashed, masked or dropped that column no longer matches",
                source.name, column.name
            );
            Err(Error::setup("concealed-column-renamed", message, "put the new name into the rule, and reload the table through spec.reloads"))
        })
    }
}
