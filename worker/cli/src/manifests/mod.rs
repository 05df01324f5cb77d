//! Reads the manifests that `kubectl apply` would take, and finds one task's share of them.

mod document;
mod environment;
mod schema;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use document::Document;
use environment::{Local, SecretData};
use kube::core::ObjectMeta;
use tailrace_crds::{Endpoint, ReplicationTask};

use crate::{
    connectors::{Connectors, LocalTask, Site},
    output::Failure,
};

/// Namespace and name.
type Key = (String, String);

#[derive(Default)]
pub struct Manifests {
    tasks: BTreeMap<Key, ReplicationTask>,
    /// Each with the folder of its file, which its paths are relative to.
    endpoints: BTreeMap<Key, (Endpoint, PathBuf)>,
    secrets: BTreeMap<Key, SecretData>,
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut manifests = Self::default();
        let mut seen = std::collections::BTreeSet::new();
        for path in paths {
            for file in files_of(path).map_err(|error| unreadable(path, &error))? {
                if seen.insert(file.canonicalize().map_err(|error| unreadable(&file, &error))?) {
                    manifests.add_file(&file)?;
                }
            }
        }
        Ok(manifests)
    }

    fn add_file(&mut self, file: &Path) -> Result<(), Failure> {
        let is_twice = |meta: &ObjectMeta, kind: &str| {
            let message = format!("{}: the {kind} {} is defined twice", file.display(), key(meta).1);
            Failure::usage("bad-manifest", message, "remove one, or give them different names")
        };
        let folder = file.parent().unwrap_or(Path::new("."));
        for document in document::read(file)? {
            let (meta, kind, was_there) = match document {
                Document::Task(task) => (
                    task.metadata.clone(),
                    "ReplicationTask",
                    self.tasks.insert(key(&task.metadata), *task).is_some(),
                ),
                Document::Endpoint(endpoint) => {
                    let meta = endpoint.metadata.clone();
                    let was_there = self.endpoints.insert(key(&meta), (*endpoint, folder.into())).is_some();
                    (meta, "Endpoint", was_there)
                }
                Document::Secret(secret) => {
                    let meta = secret.metadata.clone();
                    let was_there =
                        self.secrets.insert(key(&meta), environment::secret_data(*secret)).is_some();
                    (meta, "Secret", was_there)
                }
            };
            if was_there {
                return Err(is_twice(&meta, kind));
            }
        }
        Ok(())
    }

    pub fn into_task(self, name: Option<&str>) -> Result<LocalTask, Failure> {
        let is_wanted = |(namespace, task): &Key| {
            name.is_none_or(|name| name == task || name == format!("{namespace}/{task}"))
        };
        let found: Vec<_> = self.tasks.iter().filter(|(key, _)| is_wanted(key)).collect();
        let [((namespace, _), task)] = found[..] else {
            let names: Vec<_> =
                self.tasks.keys().map(|(namespace, name)| format!("{namespace}/{name}")).collect();
            return Err(match names.is_empty() {
                true => {
                    Failure::usage("no-task", "the manifests have no ReplicationTask", "add its file with -f")
                }
                false => Failure::usage(
                    "no-task",
                    format!("the manifests have the tasks {}", names.join(", ")),
                    "choose one with --task",
                ),
            });
        };
        let source = self.site(namespace, &task.spec.source_ref.name, "source")?;
        let target = self.site(namespace, &task.spec.target_ref.name, "target")?;
        Ok(LocalTask { task: task.clone(), connectors: Connectors { source, target, membership: None } })
    }

    fn site(&self, namespace: &str, name: &str, role: &str) -> Result<Site, Failure> {
        let (endpoint, folder) = self.endpoints.get(&(namespace.into(), name.into())).ok_or_else(|| {
            let message = format!("spec.{role}Ref names the Endpoint {name}, which the manifests do not have in namespace {namespace}");
            Failure::usage("missing-endpoint", message, "add its file with -f, or correct the name")
        })?;
        let in_namespace = self.secrets.iter().filter(|((own, _), _)| own == namespace);
        let secrets = in_namespace.map(|((_, name), data)| (name.clone(), data.clone())).collect();
        let local = Local { secrets, folder: folder.clone() };
        let label = format!("{role} Endpoint {name}");
        local.check(&endpoint.spec).map_err(|error| Failure::Usage(*error.concerning(&label).problem))?;
        Ok(Site { label, spec: endpoint.spec.clone(), environment: Arc::new(local) })
    }
}

fn key(meta: &ObjectMeta) -> Key {
    (meta.namespace.clone().unwrap_or_else(|| "default".into()), meta.name.clone().unwrap_or_default())
}

/// The file itself, or the manifests directly in a folder, as kubectl takes them.
fn files_of(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_manifest = |ending: &std::ffi::OsStr| {
        ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    };
    files.retain(|file| file.is_file() && file.extension().is_some_and(is_manifest));
    files.sort();
    Ok(files)
}

pub fn unreadable(path: &Path, error: &dyn std::fmt::Display) -> Failure {
    Failure::usage(
        "bad-manifest",
        format!("{} cannot be read: {error}", path.display()),
        "correct the path after -f",
    )
}
