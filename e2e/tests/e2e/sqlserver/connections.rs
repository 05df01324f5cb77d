//! TLS, logins, finding the server, and what happens when it fails.

use tokio::net::UdpSocket;

use super::*;

async fn secured() -> Result<Pair> {
    let mut source = SqlServer::simulated()?;
    let certificates = source.require_tls()?;
    let mut pair = Pair::on(source, ONE_TABLE, json!({})).await?;
    merge(&mut pair.project.secret, json!({"ca": certificates.ca, "other": certificates.other_ca}));
    pair.edit_source(
        json!({"host": "localhost", "tls": {"mode": null, "caSecretRef": {"name": SECRET, "key": "ca"}}}),
    );
    Ok(pair)
}

#[tokio::test]
async fn the_certificate_and_its_name_are_verified_unless_the_user_says_otherwise() -> Result<()> {
    let mut pair = secured().await?;
    pair.replicate("INSERT INTO t VALUES (3, 3)").await?;
    pair.edit_source(json!({"host": "127.0.0.1"}));
    pair.expect("tls-failed", "not valid for name").await?;
    pair.edit_source(json!({"tls": {"serverName": "localhost"}}));
    pair.replicate("INSERT INTO t VALUES (4, 4)").await?;
    pair.edit_source(json!({"tls": {"caSecretRef": {"key": "other"}}}));
    pair.expect("tls-failed", "UnknownIssuer").await?;
    pair.edit_source(json!({"tls": {"mode": "Require", "caSecretRef": null, "serverName": null}}));
    pair.replicate("INSERT INTO t VALUES (5, 5)").await
}

#[tokio::test]
async fn a_server_without_tls_is_not_sent_the_password() -> Result<()> {
    let mut pair = Pair::on(SqlServer::simulated()?, ONE_TABLE, json!({})).await?;
    pair.edit_source(json!({"tls": null}));
    pair.expect("tls-failed", "tls.mode").await.map(drop)
}

#[tokio::test]
async fn tds_8_begins_with_tls_and_a_token_logs_in() -> Result<()> {
    let mut pair = secured().await?;
    pair.source
        .simulator()?
        .configure(|settings| (settings.is_strict, settings.access_token) = (true, Some("eyJ.right".into())));
    let login = json!({"username": null, "passwordSecretRef": null, "accessTokenSecretRef": {"name": SECRET, "key": "token"}});
    pair.edit_source(login);
    pair.edit_source(json!({"tls": {"strict": true}}));
    pair.project.secret["token"] = "eyJ.expired".into();
    ensure!(!pair.expect("login-failed", "18456").await?.contains("eyJ"));
    pair.project.secret["token"] = "eyJ.right\n".into();
    pair.project.catch_up().await?;
    assert_eq!(pair.target.text("SELECT * FROM dbo.t ORDER BY id").await?, "1|1\n2|2");
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_or_database_is_named() -> Result<()> {
    let mut pair = Pair::on(SqlServer::start().await?, ONE_TABLE, json!({})).await?;
    pair.project.secret["wrong"] = "hunter2".into();
    pair.edit_source(json!({"passwordSecretRef": {"key": "wrong"}}));
    ensure!(!pair.expect("login-failed", "Login failed").await?.contains("hunter2"));
    pair.edit_source(json!({"passwordSecretRef": {"key": "password"}, "database": "shoq"}));
    pair.expect("no-database", "shoq").await.map(drop)
}

#[tokio::test]
async fn a_named_instance_is_found_through_the_browser_and_a_gateway_is_followed() -> Result<()> {
    let (mut pair, gateway) =
        (Pair::on(SqlServer::simulated()?, ONE_TABLE, json!({})).await?, SqlServer::simulated()?);
    gateway.simulator()?.configure(|settings| settings.routes_to = Some(pair.source.port));
    let browser = UdpSocket::bind("127.0.0.1:0").await?;
    pair.edit_source(json!({"instance": "SALES", "port": browser.local_addr()?.port()}));
    let answer = async {
        let (mut question, listing) =
            ([0; 64], format!("ServerName;db;InstanceName;SALES;IsClustered;No;tcp;{};;", gateway.port));
        loop {
            let (length, client) = browser.recv_from(&mut question).await?;
            ensure!(question[..length].starts_with(b"\x04SALES"));
            browser.send_to(&[&[5, listing.len() as u8, 0], listing.as_bytes()].concat(), client).await?;
        }
    };
    tokio::select! {
        outcome = pair.replicate("INSERT INTO t VALUES (3, 3)") => outcome,
        outcome = answer => outcome,
    }
}

#[tokio::test]
async fn a_failover_and_errors_that_pass_are_outlived() -> Result<()> {
    for (capture, poll) in both_methods().into_iter().zip(["cdc.lsn_time_mapping", "sys.fn_dblog"]) {
        let pair = Pair::on(SqlServer::simulated()?, ONE_TABLE, capture).await?;
        let (simulator, mut writer) = (pair.source.simulator()?, pair.source.connect().await?);
        // Rows that an error follows must not pass for the whole table.
        simulator.inject("SELECT [id], [n] FROM", Fault::ErrorAfterRows(1205));
        let worker = pair.running().await?;
        worker.logged("error 1205").await?;
        simulator.inject(poll, Fault::Error(40197));
        writer.execute("UPDATE t SET n = n + 1").await?;
        worker.logged("error 40197").await?;
        pair.until_equal().await?;
        // The checks of health and of new tables may each meet one, and say nothing.
        simulator.configure(|settings| settings.login_errors = vec![983; 3]);
        simulator.cut_connections();
        worker.logged("error 983").await?;
        pair.source.execute("UPDATE t SET id = id + 1").await?;
        pair.until_equal().await?;
        ensure!(!worker.stop().await?.stderr.to_lowercase().contains("stalled"));
    }
    Ok(())
}

#[tokio::test]
async fn a_failover_that_lost_commits_is_a_gap() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, json!({})).await?;
    pair.source.simulator()?.configure(|settings| settings.recovery_fork += 1);
    pair.source.execute("DELETE FROM t WHERE id = 1").await?;
    pair.expect("changes-lost", "has been restored or has failed over").await?;
    pair.reload().await?;
    pair.replicate("INSERT INTO t VALUES (3, 3)").await
}

#[tokio::test]
async fn settings_that_would_be_ignored_are_refused() -> Result<()> {
    let simulator = SqlServer::simulated()?;
    for (patch, words) in [
        (json!({"tls": {"mode": "VerifyCa"}}), "use VerifyFull"),
        (json!({"tls": {"strict": true}}), "need the mode VerifyFull"),
        (json!({"accessTokenSecretRef": {"name": SECRET, "key": "password"}}), "exactly one of username"),
        (json!({"capture": {"changeTables": {}, "transactionLog": {}}}), "at most one of changeTables"),
        (
            json!({"capture": log(json!({"mode": "OnlineOnly", "backups": {"serverPath": "/logs"}}))}),
            "reads no backups",
        ),
        (
            json!({"capture": log(json!({"backups": {"virtualDevices": true}}))}),
            "needs serverPath or location",
        ),
        (
            json!({"capture": log(json!({"truncationPrevention": {"stopAgents": true}}))}),
            "needs the method ReplDone",
        ),
    ] {
        let mut project = Project::new(simulator.endpoint(), simulator.endpoint())?;
        merge(&mut project.source["sqlServer"], patch);
        let complaint = project.command(&["check"]).await?.expect_code(2)?.stderr;
        ensure!(complaint.contains(words), "{complaint}");
    }
    Project::new(simulator.endpoint(), simulator.endpoint())?.expect_fault("same-database").await.map(drop)
}
