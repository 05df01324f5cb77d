//! Parses one file into resources, as strictly as the API server would.

use std::{io::Read, path::Path};

use k8s_openapi::api::core::v1::Secret;
use kube::{CustomResourceExt, Resource};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tailrace_crds::{Endpoint, ReplicationTask};

use super::unreadable;
use crate::output::Failure;

const FILE_BYTES_MAX: u64 = 32 << 20;

pub enum Document {
    Task(Box<ReplicationTask>),
    Endpoint(Box<Endpoint>),
    Secret(Box<Secret>),
}

/// A cause and its remedy.
type Flaw = (String, String);

pub fn read(file: &Path) -> Result<Vec<Document>, Failure> {
    let mut bytes = Vec::new();
    let opened =
        std::fs::File::open(file).and_then(|opened| opened.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    opened.map_err(|error| unreadable(file, &error))?;
    parse(&bytes).map_err(|(cause, remedy)| {
        Failure::usage("bad-manifest", format!("{}: {cause}", file.display()), remedy)
    })
}

fn parse(bytes: &[u8]) -> Result<Vec<Document>, Flaw> {
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err((
            "the file is larger than 32Mi".into(),
            "keep other files apart from the manifests".into(),
        ));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(("the file is not UTF-8 text".into(), "save it as UTF-8".into()));
    }
    let not_yaml = |error: &dyn std::fmt::Display| (error.to_string(), "correct the YAML".into());
    let mut documents = Vec::new();
    for yaml in serde_yaml::Deserializer::from_str(&text) {
        let mut yaml = serde_yaml::Value::deserialize(yaml).map_err(|error| not_yaml(&error))?;
        yaml.apply_merge().map_err(|error| not_yaml(&error))?;
        // By way of JSON, because YAML spells a choice as a tag where Kubernetes has a map.
        collect(serde_json::to_value(yaml).map_err(|error| not_yaml(&error))?, &mut documents)?;
    }
    Ok(documents)
}

/// Other kinds, such as a Namespace or a Kustomization, are passed over.
fn collect(mut value: Value, documents: &mut Vec<Document>) -> Result<(), Flaw> {
    drop_nulls(&mut value);
    let text = |pointer| value.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
    let about = |(cause, remedy): Flaw| (format!("{kind} {name}: {cause}"), remedy);
    let ours = ReplicationTask::api_version(&());
    match (&*version, &*kind) {
        ("v1", "List") => {
            for item in value["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                collect(item, documents)?;
            }
        }
        // The parser's own message could quote the value.
        ("v1", "Secret") => {
            documents.push(Document::Secret(serde_json::from_value(value).map_err(|_| {
                about((
                    "it is not a valid Secret".into(),
                    "put values under stringData in quotes, or under data in base64".into(),
                ))
            })?))
        }
        (_, "Endpoint") if version == ours => {
            documents.push(Document::Endpoint(resource(value).map_err(about)?))
        }
        (_, "ReplicationTask") if version == ours => {
            documents.push(Document::Task(resource(value).map_err(about)?))
        }
        _ if version.starts_with("tailrace")
            || kind == "ReplicationTask"
            || (kind == "Endpoint" && !version.contains('.')) =>
        {
            let remedy = format!("use apiVersion {ours} with the kind Endpoint or ReplicationTask");
            return Err(about((format!("there is no such kind in apiVersion {version:?}"), remedy)));
        }
        _ => {}
    }
    Ok(())
}

/// The API server reads a field without a value as an absent one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn resource<R>(value: Value) -> Result<Box<R>, Flaw>
where
    R: Resource + CustomResourceExt + DeserializeOwned + serde::Serialize,
{
    let crd = serde_json::to_value(R::crd()).unwrap_or_default();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    if value["metadata"]["name"].as_str().is_none_or(str::is_empty) {
        return Err(("it has no name".into(), "set metadata.name".into()));
    }
    if let Some(field) = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str()))
    {
        return Err((format!("unknown field {field}"), "remove it, or indent it under spec".into()));
    }
    super::schema::check(&schema["properties"]["spec"], &value["spec"], "spec")?;
    let correct = |cause: String| (cause, "correct that field".to_owned());
    let resource: R = serde_path_to_error::deserialize(value).map_err(|error| correct(error.to_string()))?;
    let with_defaults = serde_json::to_value(&resource).map_err(|error| correct(error.to_string()))?;
    match kube::core::cel::Validator::new().validate(schema, &with_defaults, None) {
        Ok(()) => Ok(Box::new(resource)),
        Err(errors) => Err(correct(errors.as_slice().first().map(ToString::to_string).unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "apiVersion: tailrace.dev/v1alpha1\nkind: Endpoint\nmetadata: {name: a}\nspec:\n";

    fn flaw(text: &str) -> String {
        let (cause, remedy) = parse(text.as_bytes()).err().unwrap();
        format!("{cause}; {remedy}")
    }

    #[test]
    fn a_manifest_is_read_however_it_was_saved() {
        let text = format!(
            "# note\n---\n{ENDPOINT}  postgres: {{host: h, database: é, username: u}}\n  probe:\n---\n"
        );
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.clone().into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into(), utf16] {
            let [Document::Endpoint(endpoint)] = &parse(&bytes).unwrap()[..] else {
                panic!("not one Endpoint")
            };
            assert_eq!(endpoint.spec.postgres.as_ref().unwrap().database, "é");
        }
    }

    #[test]
    fn each_flaw_names_its_field() {
        for (spec, expected) in [
            (
                "postgres: {hots: h, database: d, username: u}",
                "unknown field spec.postgres.hots; remove or correct it; the fields there are database, host,",
            ),
            ("postgres: {host: h, database: d}", "set exactly one of username and usernameSecretRef"),
            ("postgres: {host: h, username: u}", "spec.postgres: missing field `database`"),
            (
                "postgres: {host: h, database: d, username: u, port: 0}",
                "spec.postgres.port must be at least 1",
            ),
            (
                "postgres: {host: h, database: d, username: u, tls: {mode: off}}",
                "spec.postgres.tls.mode: unknown variant",
            ),
            ("sqlite: {location: {path: .}, file: ../x.db}", "spec.sqlite.file must match"),
            ("probe: {resources: {limit: {}}}", "unknown field spec.probe.resources.limit"),
            ("description: none", "set exactly one of postgres"),
        ] {
            let flaw = flaw(&format!("{ENDPOINT}  {spec}\n"));
            assert!(flaw.contains(expected), "{flaw}");
        }
    }

    #[test]
    fn a_misplaced_secret_is_not_repeated() {
        for text in [
            "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {password: 271828}".to_owned(),
            format!("{ENDPOINT}  postgres: {{host: h, database: d, username: u, password: '271828'}}"),
            format!(
                "{ENDPOINT}  postgres: {{host: h, database: d, username: u, passwordSecretRef: '271828'}}"
            ),
        ] {
            assert!(!flaw(&text).contains("271828"), "{text}");
        }
    }
}
