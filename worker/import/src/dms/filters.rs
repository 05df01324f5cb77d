//! A selection rule's filters, as one expression.

use serde_json::Value;
use tailrace_model::Result;

use super::{list, refusal, text};

/// Conditions on one column are alternatives, and every column must pass.
pub fn expression(rule: &Value) -> Result<Option<String>> {
    let columns = list(rule, "filters")?.iter().map(|filter| {
        let name = text(&filter["column-name"]).filter(|_| filter["filter-type"] == "source");
        let name = name.ok_or_else(|| refusal("a filter needs the filter-type source and a column-name"))?;
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let column = if is_word { format!("${name}") } else { format!("$\"{}\"", name.replace('"', "\"\"")) };
        let conditions = list(filter, "filter-conditions")?.iter().map(|it| condition(&column, it));
        match &conditions.collect::<Result<Vec<_>>>()?[..] {
            [] => Err(refusal(format!("the filter on {name} has no conditions"))),
            [only] => Ok(only.clone()),
            several => Ok(format!("({})", several.join(" OR "))),
        }
    });
    Ok(Some(columns.collect::<Result<Vec<_>>>()?.join(" AND ")).filter(|text| !text.is_empty()))
}

fn condition(column: &str, condition: &Value) -> Result<String> {
    let compare = |operator, field: &str| {
        let value = condition[field].as_str().map(String::from).or_else(|| text(&condition[field]));
        value
            .map(|value| comparison(column, operator, &value))
            .ok_or_else(|| refusal(format!("a filter's condition has no {field}")))
    };
    Ok(match &*text(&condition["filter-operator"]).unwrap_or_default() {
        "eq" => compare("=", "value")?,
        "noteq" => compare("<>", "value")?,
        "lte" | "ste" => compare("<=", "value")?,
        "gte" => compare(">=", "value")?,
        "between" => format!("{} AND {}", compare(">=", "start-value")?, compare("<=", "end-value")?),
        "notbetween" => format!("({} OR {})", compare("<", "start-value")?, compare(">", "end-value")?),
        "null" => format!("{column} IS NULL"),
        "notnull" => format!("{column} IS NOT NULL"),
        other => return Err(refusal(format!("the filter-operator {other:?} is not supported"))),
    })
}

/// DMS writes every value as text, and the file does not say the column's type.
fn comparison(column: &str, operator: &str, value: &str) -> String {
    let quoted = format!("'{}'", value.replace('\'', "''"));
    let number = match &*value.to_ascii_lowercase() {
        "true" => Some("1"),
        "false" => Some("0"),
        _ => value.parse::<f64>().is_ok_and(f64::is_finite).then_some(value),
    };
    match number {
        Some(number) => format!("{column} {operator} iif(typeof({column}) = 'text', {quoted}, {number})"),
        None if value.parse::<jiff::civil::Date>().is_ok() => {
            format!("datetime({column}, 'subsec') {operator} datetime({quoted}, 'subsec')")
        }
        None => format!("{column} {operator} {quoted}"),
    }
}
