//! Opens a connection: TCP, TLS, login, and the settings that make every value's text exact.

use std::{io, sync::Arc, time::Duration};

use bytes::{Buf, BytesMut};
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::frontend,
};
use rustls::pki_types::ServerName;
use secrecy::{ExposeSecret, SecretSlice};
use socket2::{SockRef, TcpKeepalive};
use tailrace_crds::Server;
use tailrace_model::{Environment, Error, Kind, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::{APPLICATION, Connection, connection::Transport, error::lost, malformed, tls};

const DEFAULT_PORT: u16 = 5432;
const OLDEST_VERSION: u32 = 150_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

const SESSION_SETTINGS: &str = include_str!("session.sql");

mod request {
    pub const OK: i32 = 0;
    pub const CLEARTEXT: i32 = 3;
    pub const MD5: i32 = 5;
    pub const SASL: i32 = 10;
    pub const SASL_CONTINUE: i32 = 11;
    pub const SASL_FINAL: i32 = 12;
}

pub struct Dialer {
    pub user: String,
    pub database: String,
    host: String,
    port: u16,
    label: Arc<str>,
    password: Option<SecretSlice<u8>>,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn new(server: &Server, env: &dyn Environment) -> Result<Arc<Self>> {
        let user = match &server.username_secret_ref {
            Some(reference) => env.secret_text(reference)?.expose_secret().to_owned(),
            None => server.username.clone().unwrap_or_default(),
        };
        let port = server.port.unwrap_or(DEFAULT_PORT);
        Ok(Arc::new(Self {
            user,
            database: server.database.clone(),
            host: server.host.clone(),
            port,
            label: format!("PostgreSQL at {}:{port}/{}", server.host, server.database).into(),
            password: server.password_secret_ref.as_ref().map(|secret| env.secret(secret)).transpose()?,
            tls: tls::configure(&server.tls, env)?.map(|config| Arc::new(config).into()),
        }))
    }

    pub async fn connect(&self, application: &str) -> Result<Connection> {
        self.open(application, "false").await
    }

    pub async fn connect_for_replication(&self) -> Result<Connection> {
        self.open(APPLICATION, "database").await
    }

    async fn open(&self, application: &str, replication: &str) -> Result<Connection> {
        let opening = async {
            let (transport, binding) = self.transport().await?;
            let mut connection = Connection::new(transport, self.label.clone());
            let parameters = [
                ("user", self.user.as_str()),
                ("database", &self.database),
                ("application_name", application),
                ("replication", replication),
                ("client_encoding", "UTF8"),
            ];
            self.send(&mut connection, |out| frontend::startup_message(parameters, out)).await?;
            self.log_in(&mut connection, binding).await?;
            self.set_up(connection).await
        };
        let outcome = tokio::time::timeout(CONNECT_TIMEOUT, opening).await;
        outcome.unwrap_or_else(|_| Err(self.unreachable(io::ErrorKind::TimedOut.into())))
    }

    /// Also returns the channel binding, where there is one.
    async fn transport(&self) -> Result<(Box<dyn Transport>, Option<Vec<u8>>)> {
        let mut socket = self.socket().await.map_err(|error| self.unreachable(error))?;
        let Some(connector) = &self.tls else { return Ok((Box::new(socket), None)) };
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        let answer = async { socket.write_all(&request).await.and(socket.read_u8().await) }.await;
        if answer.map_err(|error| lost(&self.label, &error))? != b'S' {
            let remedy = "turn TLS on in the server, or set the Endpoint's tls.mode to Disable";
            return Err(self.refused("no-tls", "the server does not offer TLS", remedy));
        }
        let name = ServerName::try_from(self.host.clone())
            .map_err(|error| self.refused("bad-host", error, "correct the Endpoint's host"))?;
        let stream = connector.connect(name, socket).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                let remedy =
                    "give the server's CA in tls.caSecretRef, and use a host that its certificate names";
                self.refused("tls-refused", error, remedy)
            }
            _ => lost(&self.label, &error),
        })?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let binding = certificate.and_then(|certificate| tls::channel_binding(certificate));
        Ok((Box::new(stream), binding))
    }

    async fn socket(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(socket)
    }

    async fn log_in(&self, connection: &mut Connection, binding: Option<Vec<u8>>) -> Result<()> {
        let (request, data) = next_request(connection).await?;
        let password = match (request, &data[..]) {
            (request::OK, _) => return Ok(()),
            (request::SASL, mechanisms) => return self.scram(connection, mechanisms, binding).await,
            (request::CLEARTEXT, _) => self.password()?.to_vec(),
            (request::MD5, &[a, b, c, d]) => {
                md5_hash(self.user.as_bytes(), self.password()?, [a, b, c, d]).into()
            }
            _ => {
                let remedy = "use scram-sha-256 or cert for this user in pg_hba.conf";
                return Err(self.refused(
                    "login-refused",
                    "the server asks for an unsupported login method",
                    remedy,
                ));
            }
        };
        self.send(connection, |out| frontend::password_message(&password, out)).await
    }

    async fn scram(
        &self,
        connection: &mut Connection,
        mechanisms: &[u8],
        binding: Option<Vec<u8>>,
    ) -> Result<()> {
        let offers_binding =
            mechanisms.split(|byte| *byte == 0).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
        let (mechanism, binding) = match binding {
            Some(hash) if offers_binding => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let unproven =
            |error| self.refused("login-refused", error, "check that the host is the right server");
        let mut scram = ScramSha256::new(self.password()?, binding);
        self.send(connection, |out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
        let (request::SASL_CONTINUE, challenge) = next_request(connection).await? else {
            return Err(malformed("login challenge"));
        };
        scram.update(&challenge).map_err(unproven)?;
        self.send(connection, |out| frontend::sasl_response(scram.message(), out)).await?;
        let (request::SASL_FINAL, proof) = next_request(connection).await? else {
            return Err(malformed("login proof"));
        };
        scram.finish(&proof).map_err(unproven)
    }

    async fn set_up(&self, mut connection: Connection) -> Result<Connection> {
        while connection.next_row().await? {}
        let [version, schema] = &connection.execute(SESSION_SETTINGS).await?[..] else {
            return Err(malformed("answer"));
        };
        connection.version = version.parse().map_err(|_| malformed("version"))?;
        connection.default_schema = Some(schema.clone()).filter(|schema| !schema.is_empty());
        if connection.version < OLDEST_VERSION {
            let cause = format!("version {} is too old", connection.version / 10_000);
            return Err(self.refused("old-server", cause, "use PostgreSQL 15 or later"));
        }
        Ok(connection)
    }

    async fn send(
        &self,
        connection: &mut Connection,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)
            .map_err(|error| self.refused("bad-login", error, "correct the Endpoint's login"))?;
        connection.queue_bytes(&message);
        connection.flush().await
    }

    fn password(&self) -> Result<&[u8]> {
        let remedy = "set the Endpoint's passwordSecretRef";
        let password = self.password.as_ref().map(ExposeSecret::expose_secret);
        password.ok_or_else(|| self.refused("login-refused", "the server asks for a password", remedy))
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        let remedy = "check the Endpoint's host and port, and that the server is running";
        Error::new(Kind::Transient, "unreachable", format!("{}: cannot connect: {cause}", self.label), remedy)
    }

    fn refused(&self, code: &str, cause: impl std::fmt::Display, remedy: &str) -> Error {
        Error::setup(code, format!("{}: {cause}", self.label), remedy)
    }
}

async fn next_request(connection: &mut Connection) -> Result<(i32, Vec<u8>)> {
    match connection.next().await? {
        b'R' => {
            let mut body = connection.body();
            Ok((body.try_get_i32().map_err(|_| malformed("login request"))?, body.to_vec()))
        }
        b'E' => Err(connection.refusal()),
        _ => Err(malformed("login request")),
    }
}
