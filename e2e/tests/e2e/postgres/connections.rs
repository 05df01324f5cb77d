//! TLS, logins, and servers that go away.

use anyhow::Context;
use tailrace_e2e::{postgres::PASSWORD, project::merge};

use super::*;

#[tokio::test]
async fn each_tls_mode_checks_what_it_promises() -> Result<()> {
    let server = Postgres::builder(LATEST).tls().start()?;
    let (source, target) = (server.create_database("source").await?, server.create_database("target").await?);
    source.execute(&format!("{ONE_TABLE} CREATE ROLE certified SUPERUSER LOGIN")).await?;
    let pem = server.certificates.as_ref().context("no certificates")?;
    let reference = |key| json!({"name": SECRET, "key": key});
    let tls = |host, mode, ca| json!({"host": host, "tls": {"mode": mode, "caSecretRef": reference(ca)}});
    let mut certified = tls("localhost", "VerifyFull", "ca");
    let identity = json!({"certSecretRef": reference("certificate"), "keySecretRef": reference("key")});
    merge(&mut certified, json!({"username": "certified", "tls": identity}));
    for (patch, fault) in [
        (tls("localhost", "VerifyFull", "ca"), None),
        (tls("127.0.0.1", "VerifyFull", "ca"), Some("tls-refused")),
        (json!({"host": "localhost", "tls": null}), Some("tls-refused")),
        (tls("127.0.0.1", "VerifyCa", "ca"), None),
        (tls("localhost", "VerifyCa", "other"), Some("tls-refused")),
        (tls("localhost", "VerifyCa", "password"), Some("bad-secret")),
        (json!({"tls": {"mode": "Require"}}), None),
        (json!({"username": "certified", "tls": {"mode": "Require"}}), Some("login-refused")),
        (certified, None),
    ] {
        let mut project = Project::new(source.endpoint(SECRET), target.endpoint(SECRET))?;
        project.secret = json!({
            "password": PASSWORD, "ca": pem.ca, "other": pem.other_ca,
            "certificate": pem.client_certificate, "key": pem.client_key,
        });
        merge(&mut project.source["postgres"], patch.clone());
        merge(&mut project.target["postgres"], patch.clone());
        source.execute("UPDATE t SET n = n + 1").await?;
        match fault {
            Some(code) => drop(project.expect_fault(code).await.with_context(|| patch)?),
            None => project.catch_up().await.with_context(|| patch).and(source.compare(&target).await)?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_server_without_tls_is_refused_unless_the_user_allows_it() -> Result<()> {
    let mut pair = Pair::new(ONE_TABLE).await?;
    pair.project.source["postgres"]["tls"]["mode"] = json!("Require");
    pair.expect("no-tls", "Disable").await.map(drop)
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_when_either_server_goes_away() -> Result<()> {
    let pair = Pair::apart("CREATE TABLE t (id serial, n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t (n) VALUES (0)").await?;
    pair.servers[1].stop()?;
    let worker = pair.project.start()?;
    worker.logged("cannot connect").await?;
    pair.servers[1].resume()?;
    pair.settle().await?;
    let write = "INSERT INTO t (n) SELECT generate_series(1, 500); UPDATE t SET n = n + 1 WHERE id = 1";
    for server in &pair.servers {
        for end in [Postgres::stop, Postgres::crash] {
            pair.source.execute_each(&[write; 5]).await?;
            end(server)?;
            server.resume()?;
            pair.follow(&[write]).await?;
        }
        let cut =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ~ '^tailrace'";
        server.database("postgres").execute(cut).await?;
        pair.follow(&[write]).await?;
    }
    worker.stop().await.map(drop)
}

#[tokio::test]
async fn a_slow_target_does_not_cost_the_stream() -> Result<()> {
    let impatient = Postgres::builder(LATEST).setting("wal_sender_timeout", "3s");
    let pair = Pair::on(vec![impatient], "CREATE TABLE t (id int PRIMARY KEY, pad text)").await?;
    let _worker = pair.running().await?;
    pair.source.until("SELECT count(*) = 1 FROM pg_stat_replication").await?;
    let (blocker, sender) =
        (pair.target.connect().await?, pair.source.text("SELECT pid FROM pg_stat_replication").await?);
    blocker.batch_execute("BEGIN; LOCK t").await?;
    pair.source.execute("INSERT INTO t SELECT i, repeat('x', 60000) FROM generate_series(1, 1500) i").await?;
    pair.target.until("SELECT max(now() - waitstart) > '5 s' FROM pg_locks").await?;
    blocker.batch_execute("COMMIT").await?;
    pair.settle().await?;
    assert_eq!(pair.source.text("SELECT pid FROM pg_stat_replication").await?, sender);
    Ok(())
}
