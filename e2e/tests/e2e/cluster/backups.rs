//! SQL Server's backups on a volume claim, with master keys from a Secret.

use std::fs;

use tailrace_e2e::backups::{
    Database as SqlServer, KeyFiles, TableSpec, encrypt_cell,
    row::{bytes, int},
};

use super::{files::claim, *};

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_task_follows_and_decrypts_backups_on_a_volume_claim() -> Result<()> {
    let (shop, folder) = (Shop::empty(Namespace::new("backups").await?).await?, tempfile::tempdir()?);
    let (keys, mut spec, mut database) = (
        KeyFiles::new(&["master"])?,
        TableSpec::new("pets", "id:int name:varchar").keyed(),
        SqlServer::new("shop"),
    );
    spec.columns[1].is_encrypted = true;
    let wrapped = keys.wrap("master", &[1; 32])?;
    let pets = database.transact(|database, transaction| {
        database.add_column_key(transaction, &wrapped);
        database.create_table(transaction, spec)
    });
    fs::write(folder.path().join("full.bak"), database.full_backup())?;

    let [login, mut source, target, task] = shop.manifests();
    source["spec"] = json!({"sqlServerBackups": {
        "location": {"volume": {"claimName": "backups"}},
        "alwaysEncrypted": {"keysSecretRef": {"name": "keys", "key": "pem"}},
    }});
    let pem = secret("keys", json!({"pem": String::from_utf8(keys.read("master.key")?)?}));
    shop.namespace.apply(&claim(&shop.namespace, "backups", folder.path())?).await?;
    shop.namespace.apply(&[login, pem, source, target, task]).await?;
    shop.namespace
        .until("trep/source", "its files", |status| message(status).contains("1 full and 0 log backups"))
        .await?;
    let warns = |status: &Value| status["replication"]["warnings"][0]["code"] == "target-holds-plaintext";
    shop.namespace.until(TASK, "the plaintext", warns).await?;

    let name = bytes(encrypt_cell(&[1; 32], None, b"dog")?);
    database.transact(|database, transaction| database.insert(transaction, &pets, &[int(1), name]));
    fs::write(folder.path().join("1.trn"), database.log_backup())?;
    shop.target.until("SELECT array_agg(name) = '{dog}' FROM dbo.pets").await?;
    shop.namespace.kubectl(&["delete", TASK]).await.map(drop)
}
