//! Finds the server, secures the connection and logs in.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::select_ok};
use secrecy::ExposeSecret;
use socket2::{SockRef, TcpKeepalive};
use tailrace_crds::{SqlServer, TlsMode};
use tailrace_model::{Environment, Error, Kind, Result};
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, SqlBrowser, error::Error as DriverError};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::compat::TokioAsyncWriteCompatExt;

use super::{Connection, error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const REDIRECTS_MAX: usize = 3;
/// The most that the server allows under TLS.
const PACKET_BYTES: u32 = 16_383;
/// A login's or a server's defaults must not change what our statements mean.
const SESSION: &str = "SET NOCOUNT ON; SET XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF;
    SET ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON;
    SET TEXTSIZE 2147483647";

pub struct Dialer {
    pub(super) server: SqlServer,
    pub(super) env: Arc<dyn Environment>,
}

impl Dialer {
    /// `application` is the session's `program_name`.
    pub async fn connect(&self, application: &str) -> Result<Connection> {
        let mut config = self.config(application)?;
        let (mut host, mut port) = (self.server.host.clone(), self.server.port.unwrap_or(1433));
        let mut instance = self.server.instance.as_deref();
        for _ in 0..=REDIRECTS_MAX {
            config.host(&host);
            let socket =
                tokio::time::timeout(CONNECT_TIMEOUT, self.reach(&host, port, instance.take())).await;
            let socket = socket.unwrap_or_else(|elapsed| Err(elapsed.to_string())).map_err(|cause| {
                let remedy = "check the host, port and instance, and that the server takes TCP connections";
                Error::new(Kind::Transient, "unreachable", format!("cannot reach {host}: {cause}"), remedy)
            })?;
            match Client::connect(config.clone(), socket.compat_write()).await {
                Ok(client) => {
                    let mut connection = Connection::new(client);
                    return connection.run(SESSION).await.map(|()| connection);
                }
                Err(DriverError::Routing { host: routed, port: routed_port }) => {
                    // Azure SQL may add an instance's name, which the port makes needless.
                    (host, port) = (routed.split('\\').next().unwrap_or_default().into(), routed_port);
                }
                Err(other) => return Err(error::classify(other)),
            }
        }
        Err(error::lost("the server keeps redirecting it"))
    }

    /// Tries every address at once: of a listener's addresses, only the primary's subnet answers.
    async fn reach(&self, host: &str, port: u16, instance: Option<&str>) -> Result<TcpStream, String> {
        let socket = match instance {
            Some(instance) => {
                let mut browser = Config::new();
                browser.host(host);
                browser.port(self.server.port.unwrap_or(1434));
                browser.instance_name(instance);
                browser.multi_subnet_failover(true);
                TcpStream::connect_named(&browser).await.map_err(|error| error.to_string())?
            }
            None => {
                let addresses = lookup_host((host, port)).await.map_err(|error| error.to_string())?;
                let attempts: Vec<_> = addresses.map(|address| TcpStream::connect(address).boxed()).collect();
                if attempts.is_empty() {
                    return Err("the name has no address".into());
                }
                select_ok(attempts).await.map_err(|error| format!("port {port}: {error}"))?.0
            }
        };
        // Statements have no time limit, so only this notices a server that has vanished.
        let keepalive =
            TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(5));
        let tuned =
            socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&keepalive));
        tuned.map(|()| socket).map_err(|error| error.to_string())
    }

    fn config(&self, application: &str) -> Result<Config> {
        let (mut config, tls) = (Config::new(), &self.server.tls);
        config.database(&self.server.database);
        config.application_name(application);
        config.authentication(self.login()?);
        config.packet_size(PACKET_BYTES);
        config.handshake_timeout(Some(CONNECT_TIMEOUT));
        config.command_timeout(None);
        config.encryption(match tls.mode {
            TlsMode::Disable => EncryptionLevel::NotSupported,
            _ if tls.strict => EncryptionLevel::Strict,
            _ => EncryptionLevel::Required,
        });
        if tls.mode == TlsMode::Require {
            config.trust_cert();
        }
        if let Some(reference) = &tls.ca_secret_ref {
            config.trust_cert_ca_bundle(self.env.secret(reference)?.expose_secret());
        }
        if let Some(name) = &tls.server_name {
            config.hostname_in_certificate(name);
        }
        Ok(config)
    }

    fn login(&self) -> Result<AuthMethod> {
        let secret =
            |reference: &Option<_>| reference.as_ref().map(|key| self.env.secret_text(key)).transpose();
        if let Some(token) = secret(&self.server.access_token_secret_ref)? {
            return Ok(AuthMethod::aad_token(token.expose_secret().trim()));
        }
        let (name, password) =
            (secret(&self.server.username_secret_ref)?, secret(&self.server.password_secret_ref)?);
        let name = name.as_ref().map(ExposeSecret::expose_secret).or(self.server.username.as_deref());
        Ok(AuthMethod::sql_server(name.unwrap_or_default(), password.unwrap_or_default().expose_secret()))
    }
}
