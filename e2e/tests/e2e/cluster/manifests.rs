//! What the API server makes of manifests, and bad input that only a worker can see.

use tailrace_e2e::project::merge;

use super::*;

#[tokio::test]
#[ignore = "needs the cluster"]
async fn the_api_server_fills_in_defaults_and_refuses_bad_manifests() -> Result<()> {
    let namespace = Namespace::new("manifests").await?;
    let task = |patch| {
        let mut spec = task_spec();
        merge(&mut spec, patch);
        resource("ReplicationTask", "shop", spec)
    };
    namespace.apply(&[task(json!({}))]).await?;
    let spec = &namespace.get(TASK).await?["spec"];
    assert_eq!(spec["changes"]["applyMode"], "BatchOptimized");
    assert_eq!((&spec["suspend"], &spec["deletionPolicy"]), (&json!(false), &json!("Release")));

    let endpoint = |spec| resource("Endpoint", "bad", spec);
    let sqlite = |location| json!({"location": location, "file": "a.db"});
    for (manifest, cause) in [
        (task(json!({"tabels": {}})), "unknown field"),
        (task(json!({"sourceRef": {"name": "other"}})), "sourceRef is immutable"),
        (task(json!({"identity": "other"})), "identity is immutable"),
        (task(json!({"tables": {"include": []}})), "at least 1 items"),
        (task(json!({"changes": {"spill": {"disk": "5GB"}}})), "spec.changes.spill.disk"),
        (endpoint(json!({})), "set exactly one of postgres"),
        (endpoint(json!({"postgres": {"host": "h", "database": "d"}})), "set exactly one of username"),
        (
            endpoint(json!({"postgres": {"host": "h", "database": "d", "username": "u", "password": "p"}})),
            "unknown field",
        ),
        (
            endpoint(json!({"sqlite": sqlite(json!({"volume": {"claimName": "c", "subPath": "a/../.."}}))})),
            "without ..",
        ),
    ] {
        let refusal = namespace.apply(&[manifest]).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn bad_input_stalls_with_its_remedy_until_it_is_mended() -> Result<()> {
    let shop = Shop::new(Namespace::new("mend").await?).await?;
    let (namespace, mut manifests) = (&shop.namespace, shop.manifests());
    shop.target
        .execute(
            "CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (9, 'theirs')",
        )
        .await?;
    manifests[3]["spec"]["tables"]["include"] = json!(["public.Orders"]);
    namespace.apply(&manifests).await?;
    assert!(
        message(&namespace.until_reason(TASK, "NoMatchingTable").await?).contains("such as public.orders")
    );

    namespace.patch_spec(TASK, json!({"tables": {"include": ["public.orders"]}})).await?;
    assert!(
        message(&namespace.until_reason(TASK, "TargetNotEmpty").await?)
            .contains("Remedy: empty or drop that table")
    );
    assert_eq!(shop.objects_at_source().await?, "0|0");
    assert_eq!(shop.target.text("SELECT * FROM orders").await?, "9|theirs");

    shop.target.execute("TRUNCATE orders").await?;
    shop.ready().await?;
    shop.flows().await?;
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}
