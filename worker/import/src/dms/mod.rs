//! AWS DMS: table mappings, task settings and the table definitions of an S3 source.

mod filters;
mod locator;
mod mappings;
mod s3;
mod settings;
mod transformations;

use serde_json::{Value, json};
use tailrace_crds::ReplicationTaskSpec;
use tailrace_model::{Error, Result};
use tailrace_transform::Rulebook;

use crate::{Fate, Finding, Import};

/// What DMS keeps outside its files.
pub struct Options {
    pub name: String,
    pub source: String,
    pub target: String,
    pub loads: bool,
    pub follows_changes: bool,
    pub bucket: Option<String>,
    pub bucket_folder: Option<String>,
    pub cdc_path: Option<String>,
}

/// The task as far as it is known.
struct Draft {
    spec: Value,
    findings: Vec<Finding>,
}

impl Draft {
    fn note(&mut self, setting: impl Into<String>, fate: Fate, note: impl Into<String>) {
        self.findings.push(Finding { setting: setting.into(), fate, note: note.into() });
    }

    /// `path` has dots between its fields.
    fn field(&mut self, path: &str) -> &mut Value {
        path.split('.').fold(&mut self.spec, |value, name| &mut value[name])
    }

    fn push(&mut self, path: &str, item: Value) {
        match self.field(path) {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::setup(
        "cannot-import",
        message,
        "take it out of the file, and write what it does into the manifest",
    )
}

/// DMS takes a number as a number or as text, and an empty text for none.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn number(value: &Value) -> Option<i64> {
    text(value)?.trim().parse().ok()
}

fn is_true(value: &Value) -> bool {
    text(value).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

/// Empty for null. Anything else that is no list is an error, since it would be passed over.
fn list<'a>(value: &'a Value, name: &str) -> Result<&'a [Value]> {
    match &value[name] {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(&[]),
        _ => Err(refusal(format!("{name} is not a list"))),
    }
}

/// Each document comes with the name of its file, and is known by its content.
pub fn import(documents: &[(String, Value)], options: &Options) -> Result<Import> {
    let spec = json!({"sourceRef": {"name": options.source}, "targetRef": {"name": options.target}});
    let (mut draft, mut manifests, mut seen) = (Draft { spec, findings: Vec::new() }, Vec::new(), Vec::new());
    let resource = |kind, name, spec| json!({"apiVersion": "tailrace.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    // Mappings first, since a target schema among the settings comes after their renames.
    let (first, rest): (Vec<_>, Vec<_>) =
        documents.iter().partition(|(_, document)| document.get("rules").is_some());
    for (file, document) in first.into_iter().chain(rest) {
        let (kind, outcome) = if document.get("rules").is_some() {
            ("table mappings", mappings::import(document, &mut draft))
        } else if document.get("Tables").is_some() {
            let endpoint = s3::import(document, options, &mut draft);
            (
                "table definitions",
                endpoint.map(|spec| manifests.push(resource("Endpoint", &options.source, spec))),
            )
        } else if settings::is_settings(document) {
            ("task settings", settings::import(document, &mut draft))
        } else {
            let message = format!("{file} holds no table mappings, task settings or S3 table definitions");
            return Err(Error::setup(
                "cannot-import",
                message,
                "give the JSON documents that the task was created with",
            ));
        };
        outcome.map_err(|error| error.concerning(file))?;
        if seen.contains(&kind) {
            return Err(Error::setup(
                "cannot-import",
                format!("{file} is a second file of {kind}"),
                "import one task at a time",
            ));
        }
        seen.push(kind);
    }
    if !seen.contains(&"table mappings") {
        draft.push("tables.include", json!("*"));
        draft.note("table mappings", Fate::Changed, "none were given, so every table is included");
    }
    for (path, _) in [("fullLoad.enabled", options.loads), ("changes.enabled", options.follows_changes)]
        .iter()
        .filter(|(_, is_on)| !is_on)
    {
        *draft.field(path) = json!(false);
    }
    let spec: ReplicationTaskSpec = serde_json::from_value(draft.spec.clone())
        .map_err(|error| refusal(format!("a value is out of range: {error}")))?;
    Rulebook::new(&spec, false, |_| Err(Error::internal("an import has no secrets")))?;
    manifests.push(resource("ReplicationTask", &options.name, draft.spec));
    draft.findings.sort_by_key(|finding| finding.fate);
    Ok(Import { manifests, settings: draft.findings })
}
