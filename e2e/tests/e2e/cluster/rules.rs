//! Rules in a pod, and imported manifests before the API server.

use super::*;
use crate::import::{import, samples};

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_pod_gets_the_key_of_its_hash() -> Result<()> {
    let shop = Shop::empty(Namespace::new("rules").await?).await?;
    shop.source
        .execute("CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'a')")
        .await?;
    let [login, source, target, mut task] = shop.manifests();
    let hash = json!({"keySecretRef": {"name": "masks", "key": "key"}});
    task["spec"]["rules"] = json!([{"match": {"tables": ["*"], "columns": ["email"]}, "hash": hash}]);
    shop.namespace
        .apply(&[login, secret("masks", json!({"key": "0123456789abcdef"})), source, target, task])
        .await?;
    shop.target.execute("CREATE EXTENSION pgcrypto").await?;
    shop.target.until("SELECT bool_and(email = encode(hmac('a', '0123456789abcdef', 'sha256'), 'hex')) IS TRUE FROM users").await?;
    shop.namespace.kubectl(&["delete", TASK]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the cluster"]
async fn corpus_imported_manifests_pass_the_api_servers_validation() -> Result<()> {
    let (namespace, manifests) = (Namespace::new("import").await?, tempfile::NamedTempFile::new()?);
    for file in samples()? {
        std::fs::write(&manifests, import(&file, "text").await?.expect_code(0)?.stdout)?;
        let path = manifests.path().display().to_string();
        let said =
            namespace.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &path]).await?;
        assert!(said.contains("replicationtask.tailrace.dev/imported created"), "{said}");
    }
    Ok(())
}
