//! A new, empty database.

use std::{net::Ipv4Addr, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tiberius::{AuthMethod, Config, EncryptionLevel};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Session,
    simulator::{DATABASE, Simulator},
};
use crate::{
    conformance::Row,
    eventually,
    files::tool,
    postgres::{Certificates, LATEST, PASSWORD},
    project::SECRET,
};

pub struct SqlServer {
    pub host: String,
    pub port: u16,
    pub database: String,
    /// A sysadmin whose password is [`PASSWORD`].
    pub login: String,
    config: Config,
    simulator: Option<Simulator>,
}

impl SqlServer {
    /// On the server whose ADO.NET connection string is in `TAILRACE_TEST_SQLSERVER`, or else simulated.
    pub async fn start() -> Result<Self> {
        let Some(text) = std::env::var("TAILRACE_TEST_SQLSERVER").ok().filter(|text| !text.is_empty()) else {
            return Self::simulated();
        };
        let (mut config, name) =
            (Config::from_ado_string(&text)?, format!("tailrace_test_{:08x}", rand::random::<u32>()));
        let script = format!(
            "CREATE DATABASE {name}; ALTER DATABASE {name} SET RECOVERY FULL;
            CREATE LOGIN {name} WITH PASSWORD = '{PASSWORD}'; ALTER SERVER ROLE sysadmin ADD MEMBER {name}"
        );
        Session::open(config.clone()).await?.execute(&script).await?;
        config.database(&name);
        let address = config.get_addr();
        let (host, port) = address.rsplit_once(':').context("the address has no port")?;
        Ok(Self {
            host: host.into(),
            port: port.parse()?,
            database: name.clone(),
            login: name,
            config,
            simulator: None,
        })
    }

    /// For a test that needs faults or settings which T-SQL cannot bring about.
    pub fn simulated() -> Result<Self> {
        Self::simulated_on(Ipv4Addr::LOCALHOST)
    }

    pub fn simulated_on(host: Ipv4Addr) -> Result<Self> {
        let (simulator, mut config) = (Simulator::start(host)?, Config::new());
        let port = simulator.address.port();
        config.host(host);
        config.port(port);
        config.authentication(AuthMethod::sql_server("sa", PASSWORD));
        config.encryption(EncryptionLevel::NotSupported);
        Ok(Self {
            host: host.to_string(),
            port,
            database: DATABASE.into(),
            login: "sa".into(),
            config,
            simulator: Some(simulator),
        })
    }

    pub fn simulator(&self) -> Result<&Simulator> {
        self.simulator.as_ref().context("this test needs the simulator")
    }

    /// Makes the simulator demand TLS, under a certificate for `localhost`.
    pub fn require_tls(&mut self) -> Result<Certificates> {
        let (folder, openssl) = (tempfile::tempdir()?, tool(&format!("postgresql-{LATEST}/bin/openssl"))?);
        let certificates = Certificates::issue(folder.path(), || Command::new(&openssl))?;
        let chain = vec![CertificateDer::from_pem_file(folder.path().join("server.crt"))?];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS12])?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(folder.path().join("server.key"))?)?;
        config.alpn_protocols.push(b"tds/8.0".into());
        self.simulator()?.configure(|settings| settings.tls = Some(config.into()));
        self.config.encryption(EncryptionLevel::Required);
        self.config.trust_cert();
        Ok(certificates)
    }

    /// The spec of an Endpoint whose password is in [`SECRET`].
    pub fn endpoint(&self) -> Value {
        json!({"sqlServer": {
            "host": self.host, "port": self.port, "database": self.database, "username": self.login,
            "passwordSecretRef": {"name": SECRET, "key": "password"},
            "tls": {"mode": if self.simulator.is_some() { "Disable" } else { "Require" }},
            "capture": {"pollInterval": "50ms"},
        }})
    }

    /// A session of its own, for a transaction that stays open.
    pub async fn connect(&self) -> Result<Session> {
        Session::open(self.config.clone()).await
    }

    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        self.connect().await?.rows(sql).await
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    /// The answer as text: a line for each row, `|` between cells, and `NULL`.
    pub async fn text(&self, sql: &str) -> Result<String> {
        let line = |row: &Row| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(self.rows(sql).await?.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    pub async fn until(&self, sql: &str, expected: &str) -> Result<()> {
        eventually(sql, async || {
            let answer = self.text(sql).await?;
            ensure!(answer == expected, "it still answers {answer:?}");
            Ok(())
        })
        .await
    }

    /// Does all that a source needs, but for its tables.
    pub async fn make_source(&self) -> Result<()> {
        self.execute("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON").await?;
        self.execute(&format!("BACKUP DATABASE {0} TO DISK = N'{0}.bak'", self.database)).await?;
        self.execute("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE")
            .await
    }

    /// Into the server's default folder.
    pub async fn back_up_log(&self, file: &str) -> Result<()> {
        self.execute(&format!("BACKUP LOG {0} TO DISK = N'{0}_{file}'", self.database)).await
    }

    /// Backs the log up again and again, until the handle is dropped.
    pub async fn keep_backing_up(&self) -> Result<AbortOnDropHandle<Result<()>>> {
        let (mut session, name) = (self.connect().await?, self.database.clone());
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            for number in 0_u64.. {
                session.execute(&format!("BACKUP LOG {name} TO DISK = N'{name}_{number}.trn'")).await?;
                tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            }
            Ok(())
        })))
    }

    pub async fn enable_cdc(&self, table: &str, instance: &str) -> Result<()> {
        self.execute(&format!(
            "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'{table}',
                @capture_instance = N'{instance}', @role_name = NULL"
        ))
        .await
    }
}
