//! Files on volume claims.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use tailrace_e2e::{
    conformance::TargetFixture,
    eventually,
    files::{DropFolder, OutputFolder},
};

use super::*;

/// A claim, and the volume for it, which is a folder of this machine.
pub(super) fn claim(namespace: &Namespace, name: &str, folder: &Path) -> Result<[Value; 2]> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777))?;
    let (volume, storage) = (format!("{}-{name}", namespace.name), json!({"storage": "1Gi"}));
    let manifest = |kind, name, mut spec: Value| {
        (spec["accessModes"], spec["storageClassName"]) = (json!(["ReadWriteOnce"]), json!(""));
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    Ok([
        manifest("PersistentVolume", &*volume, json!({"capacity": storage, "hostPath": {"path": folder}})),
        manifest(
            "PersistentVolumeClaim",
            name,
            json!({"volumeName": volume, "resources": {"requests": storage}}),
        ),
    ])
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_task_follows_change_files_on_a_volume_claim() -> Result<()> {
    let (namespace, drop, output) =
        (Namespace::new("files").await?, DropFolder::new()?, OutputFolder::new("")?);
    drop.write("in/pets.csv", "id,name\n1,dog\n")?;
    drop.write("in/changes/1.csv", "I,2,cat\n")?;
    let columns = json!([{"name": "id", "type": "int64"}, {"name": "name", "type": "string"}]);
    let source = json!({"file": {
        "location": {"volume": {"claimName": "drop", "subPath": "in"}},
        "format": {"csv": {"encoding": 65001}},
        "tables": [{"name": "pets", "fullLoadFiles": "pets.csv", "key": ["id"], "columns": columns}],
        "changes": {"files": "changes/*.csv", "headerColumns": {"operation": 1}},
    }});
    let mut target = output.endpoint();
    target["file"]["location"] = json!({"volume": {"claimName": "output"}});
    namespace
        .apply(
            &[claim(&namespace, "drop", drop.path())?, claim(&namespace, "output", output.path())?].concat(),
        )
        .await?;
    let endpoints = [resource("Endpoint", "source", source), resource("Endpoint", "target", target)];
    namespace.apply(&[&endpoints[..], &[resource("ReplicationTask", "shop", task_spec())]].concat()).await?;
    let first = namespace.until_reason(TASK, "Replicating").await?;
    namespace
        .until("trep/source", "its files", |status| {
            message(status).contains("1 load files and 1 change files")
        })
        .await?;

    drop.write("in/changes/2.csv", "U,1,wolf\nI,3,o")?;
    let waits = |status: &Value| status["replication"]["warnings"][0]["code"] == "unfinished-record";
    namespace.until(TASK, "the record that waits", waits).await?;
    namespace.kubectl(&["delete", "pod", first["pod"].as_str().unwrap()]).await?;
    drop.append("in/changes/2.csv", "wl\n")?;
    namespace
        .until(TASK, "the checkpoint", |status| {
            status["replication"]["checkpoint"]["position"] == "changes/2.csv:2"
        })
        .await?;
    eventually("the changes", async || {
        let names: Vec<_> =
            output.records("pets/changes")?.into_iter().filter_map(|mut record| record.pop()?).collect();
        anyhow::ensure!(names == ["cat", "wolf", "owl"], "found {names:?}");
        Ok(())
    })
    .await?;
    assert_eq!(output.records("pets/load")?, [[Some("1".to_owned()), Some("dog".to_owned())]]);
    namespace.kubectl(&["delete", TASK]).await.map(std::mem::drop)
}
