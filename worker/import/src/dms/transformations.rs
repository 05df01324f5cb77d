//! Transformation rules, and DMS's data types.

use serde_json::{Value, json};
use tailrace_model::Result;

use super::{Draft, list, locator::Locator, number, refusal, text};
use crate::Fate;

pub fn import(rule: &Value, rules: &[&Value], draft: &mut Draft) -> Result<(Fate, String)> {
    let (locator, action) = (at_source(rule, rules)?, text(&rule["rule-action"]).unwrap_or_default());
    let value = |field: &str| text(&rule[field]).ok_or_else(|| refusal(format!("{action} needs a {field}")));
    if !rule["object-locator"]["data-type"].is_null() {
        return Err(refusal("columns cannot be chosen by their data-type"));
    }
    let mut add = |locator: &Locator, has_columns: bool, field: &str, content: Value| {
        let mut scope = json!({"tables": locator.tables()?});
        if has_columns {
            scope["columns"] = json!(locator.columns()?);
        }
        draft.push("rules", json!({"match": scope, field: content}));
        Ok((Fate::CarriedOver, format!("rules, {field}")))
    };
    let rename = match &*action {
        "remove-column" if rules.iter().any(|other| is_pair(rule, other, rules)) => {
            return Ok((Fate::Changed, "the column is added again, so its value is replaced".into()));
        }
        "remove-column" => return add(&locator, true, "drop", json!(true)),
        "add-column" if rules.iter().any(|other| is_pair(other, rule, rules)) => {
            let column = Locator::with_column(&locator, value("value")?);
            add(&column, true, "replace", json!(value("expression")?))?;
            add(&column, true, "convert", data_type_of(rule)?)?;
            return Ok((Fate::Changed, "rules, replace and convert; the column keeps its place".into()));
        }
        "add-column" => {
            let mut column = data_type_of(rule)?;
            (column["name"], column["expression"]) = (json!(value("value")?), json!(value("expression")?));
            return add(&locator, false, "addColumn", column);
        }
        "change-data-type" => {
            add(&locator, true, "convert", data_type_of(rule)?)?;
            return Ok((
                Fate::Changed,
                "rules, convert; a value that would be rounded or cut is an error".into(),
            ));
        }
        "define-primary-key" => {
            let names = list(&rule["primary-key-def"], "columns")?.iter().filter_map(text);
            let at_source = |name: String| {
                renamer(rules, "column", &name, &locator).and_then(|it| it.column).unwrap_or(name)
            };
            return add(&locator, false, "key", names.map(at_source).collect());
        }
        "rename" => json!({"to": value("value")?}),
        "convert-lowercase" => json!({"case": "Lower"}),
        "convert-uppercase" => json!({"case": "Upper"}),
        "add-prefix" => json!({"addPrefix": value("value")?}),
        "add-suffix" => json!({"addSuffix": value("value")?}),
        "remove-prefix" => json!({"removePrefix": value("value")?}),
        "remove-suffix" => json!({"removeSuffix": value("value")?}),
        "replace-prefix" => json!({"replacePrefix": {"from": value("old-value")?, "to": value("value")?}}),
        "replace-suffix" => json!({"replaceSuffix": {"from": value("old-value")?, "to": value("value")?}}),
        other => return Err(refusal(format!("the rule-action {other:?} is not supported"))),
    };
    match (&*target(rule), text(&rule["expression"])) {
        (_, Some(_)) => Err(refusal("a name cannot come from an expression")),
        ("schema", _) => add(&locator, false, "renameSchema", rename),
        ("table", _) => add(&locator, false, "renameTable", rename),
        ("column", _) => add(&locator, true, "renameColumn", rename),
        (other, _) => Err(refusal(format!("the rule-target {other:?} is not supported"))),
    }
}

/// Without a rule-target, it is the narrowest thing that the locator names.
fn target(rule: &Value) -> String {
    let is_named = |kind: &&str| text(&rule["object-locator"][format!("{kind}-name")]).is_some();
    text(&rule["rule-target"])
        .unwrap_or_else(|| ["column", "table"].into_iter().find(is_named).unwrap_or("schema").into())
}

/// The locator of the rule that gives `name` to something within what `within` names.
fn renamer(rules: &[&Value], kind: &str, name: &str, within: &Locator) -> Option<Locator> {
    let covers = |theirs: &str, ours: &str| theirs == ours || theirs == "%";
    let gives =
        |rule: &&&Value| rule["rule-action"] == "rename" && target(rule) == kind && rule["value"] == name;
    rules.iter().filter(gives).flat_map(|rule| Locator::of(rule)).find(|it| {
        kind == "schema"
            || covers(&it.schema, &within.schema) && (kind == "table" || covers(&it.table, &within.table))
    })
}

/// A locator may use the names that other rules give. One that a selection names is the source's.
fn at_source(rule: &Value, rules: &[&Value]) -> Result<Locator> {
    let mut locator = Locator::of(rule)?;
    let selections =
        || rules.iter().filter(|rule| rule["rule-type"] == "selection").flat_map(|rule| Locator::of(rule));
    if selections().all(|selection| selection.schema != locator.schema)
        && let Some(renamed) = renamer(rules, "schema", &locator.schema, &locator)
    {
        locator.schema = renamed.schema;
    }
    if selections()
        .all(|selection| (&selection.schema, &selection.table) != (&locator.schema, &locator.table))
        && let Some(renamed) = renamer(rules, "table", &locator.table, &locator)
    {
        locator.table = renamed.table;
    }
    Ok(locator)
}

fn is_pair(removal: &Value, addition: &Value, rules: &[&Value]) -> bool {
    let added = || Some(Locator::with_column(&at_source(addition, rules).ok()?, text(&addition["value"])?));
    removal["rule-action"] == "remove-column"
        && addition["rule-action"] == "add-column"
        && at_source(removal, rules).is_ok_and(|removed| Some(removed) == added())
}

fn data_type_of(rule: &Value) -> Result<Value> {
    let declared = &rule["data-type"];
    data_type([&declared["type"], &declared["length"], &declared["precision"], &declared["scale"]])
}

pub fn data_type([name, length, precision, scale]: [&Value; 4]) -> Result<Value> {
    let name = text(name).unwrap_or_default().to_ascii_lowercase();
    let ours = match &*name {
        "string" | "wstring" | "clob" | "nclob" => "string",
        "bytes" | "byte" | "blob" => "bytes",
        "boolean" => "bool",
        "int1" => "int8",
        "int2" => "int16",
        "int4" => "int32",
        "int8" => "int64",
        "uint1" => "uint8",
        "uint2" => "uint16",
        "uint4" => "uint32",
        "uint8" => "uint64",
        "real4" => "float32",
        "real8" => "float64",
        "numeric" => "decimal",
        "datetime" | "timestamp" => "timestamp",
        same @ ("date" | "time") => same,
        other => return Err(refusal(format!("the data type {other:?} is not supported"))),
    };
    let (mut choice, size) = (json!({"type": ours}), |value| number(value).filter(|size| *size > 0));
    match (ours, size(length), size(precision)) {
        ("string", Some(length), _) => choice["length"] = json!(length),
        ("decimal", _, Some(precision)) => {
            (choice["precision"], choice["scale"]) = (json!(precision), json!(size(scale).unwrap_or(0)))
        }
        _ => {}
    }
    Ok(choice)
}
