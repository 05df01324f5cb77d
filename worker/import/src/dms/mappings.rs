//! Table mappings: selections and table settings.

use serde_json::{Value, json};
use tailrace_model::Result;

use super::{Draft, filters, list, locator::Locator, number, refusal, text, transformations};
use crate::Fate;

pub fn import(document: &Value, draft: &mut Draft) -> Result<()> {
    let mut rules: Vec<_> = list(document, "rules")?.iter().collect();
    rules.sort_by_key(|rule| number(&rule["rule-id"]));
    for rule in &rules {
        let part = |field| text(&rule[field]).unwrap_or_default();
        let label = format!("rule {} ({})", part("rule-id"), part("rule-name"));
        let outcome = match &*part("rule-type") {
            "selection" => select(rule, &rules, draft),
            "transformation" => transformations::import(rule, &rules, draft),
            "table-settings" => table_settings(rule, draft),
            "object-mapping"
                if part("rule-action") == "map-record-to-record" && rule["mapping-parameters"].is_null() =>
            {
                Ok((Fate::Unsupported, "it is for stream targets, and changes no row".into()))
            }
            other => Err(refusal(format!("this rule of the type {other:?} is not supported"))),
        };
        let (fate, note) = outcome.map_err(|error| error.concerning(&label))?;
        draft.note(label, fate, note);
    }
    draft.field("tables.include").is_array().then_some(()).ok_or_else(|| refusal("no rule includes a table"))
}

fn select(rule: &Value, rules: &[&Value], draft: &mut Draft) -> Result<(Fate, String)> {
    let (locator, filter) = (Locator::of(rule)?, filters::expression(rule)?);
    let field = match (rule["rule-action"].as_str(), &filter) {
        (Some("include" | "explicit"), _) => "tables.include",
        (Some("exclude"), None) => "tables.exclude",
        _ => return Err(refusal("a selection must include, or exclude without a filter")),
    };
    let is_twin = |other: &&&Value| {
        other["rule-type"] == "selection" && Locator::of(other).is_ok_and(|it| it == locator)
    };
    if filter.is_some() && rules.iter().filter(is_twin).count() > 1 {
        return Err(refusal("another rule selects the same tables, so it is not clear which rows pass"));
    }
    let order = number(&rule["load-order"]).map(|order| order.clamp(-1_000_000, 1_000_000));
    for pattern in locator.tables()? {
        let mut settings = json!({"match": pattern});
        filter.iter().for_each(|filter| settings["filter"] = json!(filter));
        order.iter().for_each(|order| settings["loadOrder"] = json!(order));
        if field == "tables.include" && (filter.is_some() || order.is_some()) {
            draft.push("tables.settings", settings);
        }
        draft.push(field, json!(pattern));
    }
    Ok(match (rule["object-locator"]["table-type"].as_str(), filter) {
        (Some("view" | "all"), _) => {
            (Fate::Unsupported, format!("views are not replicated, so name their tables in {field}"))
        }
        (_, Some(_)) => (
            Fate::Changed,
            format!(
                "{field}, with a filter that compares text by its bytes and not by the source's collation"
            ),
        ),
        _ => (Fate::CarriedOver, field.into()),
    })
}

fn table_settings(rule: &Value, draft: &mut Draft) -> Result<(Fate, String)> {
    let load = &rule["parallel-load"];
    let texts = |values: &Value| values.as_array().into_iter().flatten().filter_map(text).collect::<Vec<_>>();
    let (segments, mut fate, mut note) = match load["type"].as_str() {
        Some("ranges") => {
            let boundaries: Vec<_> = list(load, "boundaries")?.iter().map(texts).collect();
            let ranges = json!({"columns": texts(&load["columns"]), "boundaries": boundaries});
            (Some(json!({"ranges": ranges})), Fate::CarriedOver, "tables.settings, segments".to_owned())
        }
        Some("partitions-auto") => {
            (Some(json!({"partitions": {}})), Fate::CarriedOver, "tables.settings, segments".into())
        }
        _ => (None, Fate::Changed, "the source chooses the segments of the load".into()),
    };
    for pattern in Locator::of(rule)?.tables()? {
        segments.iter().for_each(|segments| {
            draft.push("tables.settings", json!({"match": pattern, "segments": segments}))
        });
    }
    if !rule["lob-settings"].is_null() {
        (fate, note) = (Fate::Changed, note + "; large values are carried whole");
    }
    Ok((fate, note))
}
