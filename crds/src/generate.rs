//! The CustomResourceDefinitions, generated from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{Endpoint, ReplicationTask};

/// Each definition with its file's name.
pub fn definitions() -> [(&'static str, Value); 2] {
    [("endpoints.yaml", json!(Endpoint::crd())), ("replicationtasks.yaml", json!(ReplicationTask::crd()))]
        .map(|(file, mut definition)| {
            // Uninstalling the chart must not delete the tasks.
            definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
            let root = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
            // Without it, GitOps tools take a resource that has no status yet for a healthy one.
            root["status"]["default"] = json!({"observedGeneration": -1});
            for pod in ["worker", "probe"] {
                let fields = root
                    .pointer_mut(&format!("/spec/properties/{pod}/properties"))
                    .and_then(Value::as_object_mut);
                fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(drop_nested_descriptions);
            }
            (file, definition)
        })
}

/// Kubernetes documents its own types, and their texts would be most of the file.
fn drop_nested_descriptions(schema: &mut Value) {
    for child in schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        child.as_object_mut().map(|fields| fields.remove("description"));
        drop_nested_descriptions(child);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn generated_files_are_current() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        for (file, definition) in super::definitions() {
            let text = format!(
                "# Generated from crds/src. Do not edit.\n{}",
                serde_yaml::to_string(&definition).unwrap()
            );
            for path in
                [root.join("manifests").join(file), root.join("../charts/tailrace/definitions").join(file)]
            {
                if std::env::var_os("TAILRACE_GENERATE").is_some() {
                    std::fs::write(&path, &text).unwrap();
                }
                let is_current = std::fs::read_to_string(&path).is_ok_and(|found| found == text);
                assert!(
                    is_current,
                    "{} is out of date: run this test with TAILRACE_GENERATE=1",
                    path.display()
                );
            }
        }
    }
}
