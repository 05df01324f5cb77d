//! From `kubectl apply` to rows in the target.

use std::path::PathBuf;

use tailrace_e2e::{cluster::SYSTEM, eventually};

use super::*;

const PAGILA_WRITES: &str = "
    UPDATE film SET rental_rate = (random() * 9)::numeric(4, 2), special_features = ARRAY[md5(random()::text)] WHERE film_id = 1 + (SELECT (random() * 999)::int);
    UPDATE payment SET amount = amount + 0.01 WHERE payment_id = (SELECT min(payment_id) + (random() * 9000)::int FROM payment);
    INSERT INTO actor (first_name, last_name) VALUES ('Ż', md5(random()::text));
    DELETE FROM film_actor WHERE ctid = (SELECT min(ctid) FROM film_actor);
    UPDATE actor SET actor_id = -actor_id WHERE actor_id = (SELECT max(actor_id) FROM actor)";

#[tokio::test]
#[ignore = "needs the cluster and the corpus"]
async fn corpus_pagila_replicates_under_writes_while_its_pod_is_deleted() -> Result<()> {
    let shop = Shop::empty(Namespace::new("pagila").await?).await?;
    let (namespace, source, target) = (&shop.namespace, &shop.source, &shop.target);
    let samples = PathBuf::from(std::env::var("TAILRACE_CORPUS")?).join("samples/databases/pagila");
    source.run_file(&samples.join("pagila-schema.sql"))?;
    source.run_file(&samples.join("pagila-data.sql"))?;

    // The target has this table already, and a row written to it waits for our lock: the load cannot end.
    target.execute(
        "CREATE FUNCTION wait() RETURNS boolean LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
         CREATE TABLE language (language_id integer PRIMARY KEY CHECK (public.wait()), name character(20), last_update timestamptz)",
    ).await?;
    let blocker = target.connect().await?;
    blocker.batch_execute("SELECT pg_advisory_lock(1)").await?;

    let writes = async {
        let client = source.connect().await?;
        loop {
            client.batch_execute(PAGILA_WRITES).await?;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let disturb = async {
        namespace.apply(&shop.manifests()).await?;
        target.until("SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").await?;
        let loading = namespace.until_reason(TASK, "Loading").await?;
        assert_eq!(true_conditions(&loading), ["Reconciling"]);
        namespace.kubectl(&["delete", "pod", &shop.pod().await?]).await?;
        blocker.batch_execute("SELECT pg_advisory_unlock(1)").await?;
        let first = shop.ready().await?;
        assert_ne!(first["pod"], loading["pod"]);

        namespace.kubectl(&["delete", "pod", &shop.pod().await?, "--force"]).await?;
        let is_successor = |status: &Value| status["phase"] == "Replicating" && status["pod"] != first["pod"];
        let second = namespace.until(TASK, "a third pod", is_successor).await?;
        let position =
            |status: &Value| status["replication"]["checkpoint"]["position"].as_str().unwrap().to_owned();
        let third = namespace
            .until(TASK, "a later checkpoint", |status| position(status) != position(&second))
            .await?;
        let order = format!("SELECT '{}'::pg_lsn < '{}'", position(&second), position(&third));
        assert_eq!(source.text(&order).await?, "t");
        assert_eq!(third["replication"]["epoch"], 3);
        assert_eq!(third["replication"]["tables"]["summary"], "15/15");
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = writes => return outcome,
        outcome = disturb => outcome?,
    }
    source.until_equal(target).await?;

    namespace.kubectl(&["delete", TASK]).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");
    source.compare(target).await
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_task_becomes_a_confined_pod_that_shows_its_state() -> Result<()> {
    let shop = Shop::running(Namespace::new("apply").await?).await?;
    let (namespace, pod) = (&shop.namespace, shop.pod().await?);
    shop.flows().await?;
    namespace.kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "tailrace", "--all"]).await?;
    assert!(message(&namespace.get("trep/source").await?["status"]).contains("PostgreSQL 18"));
    let table = namespace.kubectl(&["get", "replicationtasks"]).await?;
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..11],
        [
            "NAME",
            "PHASE",
            "READY",
            "TABLES",
            "LAG",
            "CHECKPOINT",
            "AGE",
            "shop",
            "Replicating",
            "True",
            "1/1"
        ]
    );
    namespace.event("Replicating").await?;

    assert_eq!(namespace.fetch(&pod, "healthz").await?, "ok");
    let metrics = namespace.fetch(&pod, "metrics").await?;
    for line in [
        "tailrace_loaded_rows_total 3\n",
        "tailrace_applied_changes_total 3\n",
        "tailrace_tables{state=\"replicating\"} 1\n",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    let operator = cluster::tool(
        "kubectl",
        &["get", "pods", "-n", SYSTEM, "-o", "jsonpath={.items[0].metadata.name}"],
        "",
    )
    .await?;
    let path = format!("/api/v1/namespaces/{SYSTEM}/pods/{operator}:9090/proxy/metrics");
    assert!(
        namespace
            .kubectl(&["get", "--raw", &path])
            .await?
            .contains("tailrace_reconciles_total{kind=\"ReplicationTask\"")
    );

    let account = format!("--as=system:serviceaccount:{}:tailrace-shop", namespace.name);
    for (request, is_allowed) in [
        ("patch replicationtasks/shop --subresource=status", true),
        ("patch replicationtasks/other --subresource=status", false),
        ("patch replicationtasks/shop", false),
        ("get replicationtasks/other", false),
        ("get secrets", false),
        ("create pods", false),
    ] {
        let arguments: Vec<_> = ["auth", "can-i", &account].into_iter().chain(request.split(' ')).collect();
        assert_eq!(namespace.kubectl(&arguments).await.is_ok(), is_allowed, "{request}");
    }
    let shown = namespace.kubectl(&["get", "tailrace,pods,events", "-o", "yaml"]).await?
        + &namespace.kubectl(&["logs", &pod]).await?;
    assert!(!shown.contains(PASSWORD));
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn edits_take_effect_and_a_lost_connection_is_retried() -> Result<()> {
    let shop = Shop::running(Namespace::new("edit").await?).await?;
    let (namespace, first) = (&shop.namespace, shop.pod().await?);
    shop.source.execute("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (7)").await?;
    namespace.patch_spec(TASK, json!({"changes": {"applyMode": "Transactional"}})).await?;
    namespace
        .until(TASK, "both tables", |status| status["replication"]["tables"]["summary"] == "2/2")
        .await?;

    shop.target_server.crash()?;
    shop.order().await?;
    // The worker reports the error, and the operator's conditions follow in a write of their own.
    let is_retrying =
        |status: &Value| status["replication"]["error"].is_object() && status["phase"] != "Replicating";
    let retrying = namespace.until(TASK, "a retry", is_retrying).await?;
    assert_eq!(true_conditions(&retrying), ["Reconciling"]);
    shop.target_server.resume()?;
    shop.ready().await?;
    assert_eq!(shop.pod().await?, first, "none of that needs a new pod");

    namespace.patch_spec(TASK, json!({"worker": {"resources": {"limits": {"memory": "256Mi"}}}})).await?;
    shop.ready().await?;
    let pod = namespace.get(&format!("pod/{}", shop.pod().await?)).await?;
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "256Mi");
    shop.flows().await?;
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_task_rests_where_its_manifest_says_and_reloads_on_request() -> Result<()> {
    let shop = Shop::new(Namespace::new("rest").await?).await?;
    let (namespace, mut manifests) = (&shop.namespace, shop.manifests());
    manifests[3]["spec"]["fullLoad"] = json!({"stopAt": ["AfterCreatingTables"]});
    manifests[3]["spec"]["changes"] = json!({"enabled": false});
    namespace.apply(&manifests).await?;
    assert!(true_conditions(&namespace.until_reason(TASK, "Stopped").await?).is_empty());
    assert_eq!(shop.target.text("SELECT count(*) FROM orders").await?, "0");

    namespace.patch_spec(TASK, json!({"fullLoad": {"stopAt": null}})).await?;
    assert_eq!(true_conditions(&namespace.until_reason(TASK, "Completed").await?), ["Ready"]);
    namespace
        .kubectl(&["wait", "--for=jsonpath={.status.phase}=Succeeded", &format!("pod/{}", shop.pod().await?)])
        .await?;
    shop.source.compare(&shop.target).await?;
    assert_eq!(shop.objects_at_source().await?, "0|0");

    shop.order().await?;
    let program = tailrace_e2e::project::binary()?.display().to_string();
    let asked = cluster::tool(
        &program,
        &["reload", "shop", "-n", &namespace.name, "--table", "public.orders", "-o", "json"],
        "",
    )
    .await?;
    let id = serde_json::from_str::<Value>(&asked)?["id"].take();
    namespace
        .until(TASK, "the reload", |status| {
            status["replication"]["lastReload"] == id && status["phase"] == "Completed"
        })
        .await?;
    shop.source.compare(&shop.target).await?;
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn fault_44_status_and_suspend_reflect_the_worker() -> Result<()> {
    let shop = Shop::new(Namespace::new("password").await?).await?;
    let (namespace, [login, source, target, task]) = (&shop.namespace, shop.manifests());
    namespace.apply(&[task]).await?;
    assert!(message(&namespace.until_reason(TASK, "MissingEndpoint").await?).contains("Endpoint source"));
    namespace.apply(&[source, target]).await?;
    assert!(
        message(&namespace.until_reason(TASK, "MissingSecret").await?)
            .contains("no Secret login with the key password")
    );

    namespace.apply(&[secret(SECRET, json!({"password": "not-the-password"}))]).await?;
    let is_refused = |status: &Value| {
        message(status).contains("password authentication failed")
            || message(status).contains("refused the password")
    };
    let stalled = namespace.until(TASK, "the wrong password", is_refused).await?;
    assert_eq!((&stalled["phase"], true_conditions(&stalled)), (&json!("Stalled"), vec!["Stalled"]));
    let failed = namespace.until("trep/source", "the wrong password", is_refused).await?;
    let log = namespace.kubectl(&["logs", failed["pod"].as_str().unwrap()]).await;
    assert!(!log.unwrap_or_default().contains("not-the-password"));
    assert_eq!(shop.objects_at_source().await?, "0|0");
    assert_eq!(shop.target.text("SELECT count(*) FROM pg_namespace WHERE nspname = 'tailrace'").await?, "0");

    namespace.patch_spec(TASK, json!({"suspend": true})).await?;
    assert!(true_conditions(&namespace.until_reason(TASK, "Suspended").await?).is_empty());
    eventually("the worker's pod to go", async || {
        let pods = namespace.kubectl(&["get", "pods", "-l", "tailrace.dev/task=shop", "-o", "name"]).await?;
        anyhow::ensure!(pods.is_empty(), "{pods}");
        Ok(())
    })
    .await?;

    namespace.apply(&[login]).await?;
    namespace.patch_spec(TASK, json!({"suspend": false})).await?;
    shop.ready().await?;
    shop.flows().await?;
    namespace.until_reason("trep/source", "Connected").await?;
    namespace.kubectl(&["delete", TASK]).await.map(drop)
}
