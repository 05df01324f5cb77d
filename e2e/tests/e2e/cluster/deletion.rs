//! Fault 45: a deletion neither strands a slot nor hangs, and the target keeps its data.

use tailrace_e2e::cluster::SYSTEM;

use super::*;

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_45_deleting_all_manifests_at_once_frees_the_slot() -> Result<()> {
    let shop = Shop::running(Namespace::new("delete").await?).await?;
    assert_eq!(shop.objects_at_source().await?, "1|1");
    shop.namespace.with_manifests("delete", &shop.manifests()).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");
    shop.source.compare(&shop.target).await?;

    // Created again, it has missed a change, and names the reload that closes the gap.
    shop.order().await?;
    shop.namespace.apply(&shop.manifests()).await?;
    shop.namespace.until(TASK, "the gap", |status| message(status).contains("spec.reloads")).await?;
    shop.namespace.patch_spec(TASK, json!({"reloads": [{"id": "gap", "tables": ["*"]}]})).await?;
    shop.ready().await?;
    shop.flows().await?;
    shop.namespace.kubectl(&["delete", TASK, "--cascade=foreground"]).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_45_retain_keeps_the_slot_and_a_suspended_task_is_released_by_a_pod() -> Result<()> {
    let shop = Shop::running(Namespace::new("retain").await?).await?;
    shop.namespace.patch_spec(TASK, json!({"deletionPolicy": "Retain"})).await?;
    shop.namespace.kubectl(&["delete", TASK]).await?;
    assert_eq!(shop.objects_at_source().await?, "1|1");

    shop.order().await?;
    shop.namespace.apply(&shop.manifests()).await?;
    assert_eq!(shop.ready().await?["replication"]["loadedRows"], 0);
    shop.flows().await?;

    shop.namespace.patch_spec(TASK, json!({"suspend": true})).await?;
    shop.namespace.until_reason(TASK, "Suspended").await?;
    shop.namespace.kubectl(&["delete", TASK]).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");
    shop.source.compare(&shop.target).await
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_45_with_the_source_down_the_wait_ends_and_names_what_is_left() -> Result<()> {
    let shop = Shop::running(Namespace::new("down").await?).await?;
    let slot = shop.source.text("SELECT slot_name FROM pg_replication_slots").await?;
    shop.namespace
        .until(TASK, "its slot", |status| status["replication"]["manualRelease"].is_string())
        .await?;
    shop.source_server.stop()?;
    shop.namespace.kubectl(&["delete", TASK, "--timeout=2m"]).await?;
    let note = shop.namespace.event("NotReleased").await?;
    assert!(note.contains(&format!("pg_drop_replication_slot('{slot}')")), "{note}");
    shop.source_server.resume()?;
    shop.source.compare(&shop.target).await
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_45_deleting_a_namespace_frees_the_slot() -> Result<()> {
    delete_namespace(Namespace::new("doomed").await?).await
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_45_deleting_the_namespace_that_holds_the_operator_frees_the_slot() -> Result<()> {
    delete_namespace(Namespace::alone(SYSTEM).await?).await
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn deleting_a_task_that_has_moved_elsewhere_leaves_its_successors_slot() -> Result<()> {
    let old = Shop::running(Namespace::new("old").await?).await?;
    old.namespace.patch_spec(TASK, json!({"suspend": true})).await?;
    old.namespace.until_reason(TASK, "Suspended").await?;
    let mut moved =
        tailrace_e2e::project::Project::new(old.source.endpoint(SECRET), old.target.endpoint(SECRET))?;
    moved.edit_task(json!({"identity": format!("{}/shop", old.namespace.name)})).catch_up().await?;
    old.namespace.kubectl(&["delete", TASK]).await?;
    assert!(old.namespace.event("NotReleased").await?.contains("another worker"));
    old.order().await?;
    moved.catch_up().await?;
    old.source.compare(&old.target).await
}

async fn delete_namespace(namespace: Namespace) -> Result<()> {
    let shop = Shop::running(namespace).await?;
    shop.namespace.kubectl(&["delete", "namespace", &shop.namespace.name, "--timeout=2m"]).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");
    shop.source.compare(&shop.target).await
}
