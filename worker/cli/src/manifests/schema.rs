//! Holds a value to its CRD's fields and bounds, as the API server does. The types check the rest.

use serde_json::Value;

/// The error is a cause and its remedy. It never quotes a value, which may be a misplaced secret.
pub fn check(schema: &Value, value: &Value, path: &str) -> Result<(), (String, String)> {
    let must = |what: String| Err((format!("{path} must {what}"), "correct that field".to_owned()));
    let (size, least, most, unit) = match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => {
            return fields.iter().try_for_each(|(name, field)| {
                check(field_schema(schema, name, path)?, field, &format!("{path}.{name}"))
            });
        }
        (Some("array"), Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check(&schema["items"], item, &format!("{path}[{index}]"))?;
            }
            (items.len() as f64, "minItems", "maxItems", " items long")
        }
        (Some("string"), Value::String(text)) => {
            let pattern = schema["pattern"].as_str().and_then(|pattern| regex::Regex::new(pattern).ok());
            if let Some(pattern) = pattern.filter(|pattern| !pattern.is_match(text)) {
                return must(format!("match {pattern}"));
            }
            (text.chars().count() as f64, "minLength", "maxLength", " characters long")
        }
        (Some("integer" | "number"), Value::Number(number)) => {
            (number.as_f64().unwrap_or_default(), "minimum", "maximum", "")
        }
        (Some("boolean"), Value::Bool(_)) | (None, _) => return Ok(()),
        (Some(expected), _) => return must(format!("be of type {expected}")),
    };
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if size < least => must(format!("be at least {least}{unit}")),
        (_, Some(most)) if size > most => must(format!("be at most {most}{unit}")),
        _ => Ok(()),
    }
}

fn field_schema<'a>(schema: &'a Value, name: &str, path: &str) -> Result<&'a Value, (String, String)> {
    schema["properties"].get(name).or(schema.get("additionalProperties")).ok_or_else(|| {
        let known: Vec<_> =
            schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys()).cloned().collect();
        (
            format!("unknown field {path}.{name}"),
            format!("remove or correct it; the fields there are {}", known.join(", ")),
        )
    })
}
