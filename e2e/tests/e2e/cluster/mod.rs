//! The operator and its pods, on a real cluster. `e2e/run` starts one and turns these tests on.

mod backups;
mod chart;
mod deletion;
mod files;
mod manifests;
mod replication;
mod rules;
mod sqlserver;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tailrace_e2e::{
    cluster::{self, Namespace},
    postgres::{Database, LATEST, PASSWORD, Postgres},
    project::{SECRET, resource, secret, task_spec},
};

const TASK: &str = "trtask/shop";

/// Two databases that pods can reach, and the manifests that replicate one into the other.
struct Shop {
    namespace: Namespace,
    source_server: Postgres,
    target_server: Postgres,
    source: Database,
    target: Database,
}

impl Shop {
    async fn empty(namespace: Namespace) -> Result<Self> {
        let start = || Postgres::builder(LATEST).listen(cluster::host()?).start();
        let (source_server, target_server) = (start()?, start()?);
        let (source, target) =
            (source_server.create_database("shop").await?, target_server.create_database("copy").await?);
        Ok(Self { namespace, source_server, target_server, source, target })
    }

    async fn new(namespace: Namespace) -> Result<Self> {
        let shop = Self::empty(namespace).await?;
        shop.source.execute("CREATE TABLE orders (id serial PRIMARY KEY, note text)").await?;
        shop.order().await?;
        Ok(shop)
    }

    /// The same, applied and Ready.
    async fn running(namespace: Namespace) -> Result<Self> {
        let shop = Self::new(namespace).await?;
        shop.namespace.apply(&shop.manifests()).await?;
        shop.ready().await?;
        Ok(shop)
    }

    /// The Secret, the source, the target and the task.
    fn manifests(&self) -> [Value; 4] {
        [
            secret(SECRET, json!({"password": PASSWORD})),
            resource("Endpoint", "source", self.source.endpoint(SECRET)),
            resource("Endpoint", "target", self.target.endpoint(SECRET)),
            resource("ReplicationTask", "shop", task_spec()),
        ]
    }

    async fn order(&self) -> Result<()> {
        self.source
            .execute("INSERT INTO orders (note) SELECT md5(random()::text) FROM generate_series(1, 3)")
            .await
    }

    /// Fails unless a new change arrives.
    async fn flows(&self) -> Result<()> {
        self.order().await?;
        self.source.until_equal(&self.target).await
    }

    async fn ready(&self) -> Result<Value> {
        self.namespace.until_reason(TASK, "Replicating").await
    }

    async fn pod(&self) -> Result<String> {
        Ok(self.namespace.get(TASK).await?["status"]["pod"].as_str().context("the task has no pod")?.into())
    }

    /// The task's slots and publications.
    async fn objects_at_source(&self) -> Result<String> {
        self.source
            .text("SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)")
            .await
    }
}

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap_or_default()
}

/// The type of the condition that is true, or nothing.
fn true_conditions(status: &Value) -> Vec<&str> {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    conditions
        .filter(|condition| condition["status"] == "True")
        .filter_map(|condition| condition["type"].as_str())
        .collect()
}
