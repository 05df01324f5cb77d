//! YAML that people will edit, and that kubectl reads as we do.

use serde_json::Value;
use tailrace_model::Error;

pub fn comment(text: &str) -> String {
    format!("# {}", text.replace(|letter: char| letter.is_control() || letter.is_whitespace(), " "))
}

/// A line for each field of an object, and for each object in a list.
pub fn block(object: &Value, depth: usize, lines: &mut Vec<String>) -> Result<(), Error> {
    let indent = "  ".repeat(depth);
    for (name, field) in object.as_object().into_iter().flatten() {
        match field {
            Value::Object(fields) if !fields.is_empty() => {
                lines.push(format!("{indent}{name}:"));
                block(field, depth + 1, lines)?;
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                lines.push(format!("{indent}{name}:"));
                items
                    .iter()
                    .try_for_each(|item| flow(item).map(|item| lines.push(format!("{indent}  - {item}"))))?;
            }
            _ => lines.push(format!("{indent}{name}: {}", flow(field)?)),
        }
    }
    Ok(())
}

/// YAML on one line, which the YAML library does not write.
pub fn flow(value: &Value) -> Result<String, Error> {
    let joined = |parts: Result<Vec<String>, Error>| parts.map(|parts| parts.join(", "));
    // To kubectl, which reads YAML 1.1, these are booleans.
    let is_boolean =
        |word: &str| ["y", "n", "yes", "no", "on", "off"].contains(&word.to_lowercase().as_str());
    let is_word = |text: &str| {
        text.starts_with(char::is_alphabetic)
            && text.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter))
    };
    Ok(match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(flow).collect())?),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                joined(fields.iter().map(|(name, field)| Ok(format!("{name}: {}", flow(field)?))).collect())?
            )
        }
        Value::String(text) if is_word(text) && !is_boolean(text) => {
            serde_yaml::to_string(text).map_err(Error::internal)?.trim_end().to_owned()
        }
        other => other.to_string(),
    })
}
