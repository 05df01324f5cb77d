//! Starts and stops a server, and removes it even if the test is killed.

use std::{
    fmt::Write as _,
    fs,
    net::Ipv4Addr,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{Certificates, Database, PASSWORD, USER};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// Waits for its input to close, which happens however the test ends.
const JANITOR: &str = r#"cat; "$1" stop -s -m immediate -D "$2/data"; rm -rf "$2""#;

const SETTINGS: &str = "unix_socket_directories = ''\nwal_level = logical\nshared_buffers = 32MB\n\
    fsync = off\njit = off\nwal_writer_delay = 10ms\nmax_replication_slots = 20\nmax_wal_senders = 20\n";

pub struct Builder {
    version: u32,
    host: Ipv4Addr,
    settings: String,
    has_tls: bool,
}

impl Builder {
    /// Listens on this address in place of loopback, and admits its /24.
    pub fn listen(mut self, host: Ipv4Addr) -> Self {
        self.host = host;
        self
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        let _ = writeln!(self.settings, "{name} = '{value}'");
        self
    }

    /// Offers TLS. The role `certified` logs in by certificate, and others by password.
    pub fn tls(mut self) -> Self {
        self.has_tls = true;
        self
    }

    pub fn start(self) -> Result<Postgres> {
        let mut server = Postgres::vacant(self.version, self.host)?;
        let template = server.template()?;
        run(server.unprivileged("cp").arg("-Rp").arg(template).arg(server.data()))?;
        let (mut settings, network) = (self.settings, format!("{}/24", self.host));
        let mut access = format!("host all,replication all {network} scram-sha-256\n");
        if self.has_tls {
            server.certificates =
                Some(Certificates::issue(&server.data(), || server.unprivileged(server.program("openssl")))?);
            settings += "ssl = on\nssl_ca_file = 'ca.crt'\n";
            access.insert_str(0, &format!("hostssl all certified {network} cert\n"));
        }
        fs::write(server.data().join("postgresql.conf"), settings)?;
        fs::write(server.data().join("pg_hba.conf"), access)?;
        server.start_on_free_port()
    }
}

pub struct Postgres {
    pub version: u32,
    pub host: Ipv4Addr,
    pub port: u16,
    pub certificates: Option<Certificates>,
    programs: PathBuf,
    folder: PathBuf,
    is_root: bool,
    janitor: Option<Child>,
}

impl Postgres {
    pub fn builder(version: u32) -> Builder {
        Builder { version, host: Ipv4Addr::LOCALHOST, settings: SETTINGS.into(), has_tls: false }
    }

    pub fn start(version: u32) -> Result<Self> {
        Self::builder(version).start()
    }

    /// A folder and its janitor, with no data yet.
    fn vacant(version: u32, host: Ipv4Addr) -> Result<Self> {
        let tools =
            std::env::var_os("TAILRACE_E2E_TOOLS").context("TAILRACE_E2E_TOOLS is unset: use e2e/run")?;
        let programs = Path::new(&tools).join(format!("postgresql-{version}/bin"));
        ensure!(programs.is_dir(), "{} is missing: use e2e/run", programs.display());
        let folder = tempfile::Builder::new().prefix("tailrace-postgres-").tempdir()?.keep();
        let is_root = folder.metadata()?.uid() == 0;
        if is_root {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let mut server =
            Self { version, host, port: 0, certificates: None, programs, folder, is_root, janitor: None };
        let mut janitor = server.unprivileged("sh");
        janitor.args(["-c", JANITOR, "janitor"]).arg(server.program("pg_ctl")).arg(&server.folder);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        server.janitor = Some(janitor.spawn()?);
        Ok(server)
    }

    /// An initialised data folder, made once for each version and user.
    fn template(&self) -> Result<PathBuf> {
        let owner = self.folder.metadata()?.uid();
        let template = self.programs.with_file_name(format!("empty-data-{owner}"));
        if template.exists() {
            return Ok(template.join("data"));
        }
        let draft = tempfile::tempdir_in(self.programs.with_file_name(""))?;
        chown(draft.path(), Some(owner), None)?;
        let password = draft.path().join("password");
        fs::write(&password, PASSWORD)?;
        fs::set_permissions(&password, fs::Permissions::from_mode(0o644))?;
        let mut initdb = self.unprivileged(self.program("initdb"));
        initdb.args(["-U", USER, "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--no-sync", "--pwfile"]);
        initdb.arg(password).arg(draft.path().join("data"));
        if self.version >= 16 {
            // The usual 4,096 rounds would take most of a debug build's time.
            initdb.args(["-c", "scram_iterations=1"]);
        }
        run(&mut initdb)?;
        // Another test may have been quicker.
        fs::rename(draft.path(), &template).or_else(|error| template.exists().then_some(()).ok_or(error))?;
        Ok(template.join("data"))
    }

    /// Another process may take the port between our look and the server's start.
    fn start_on_free_port(mut self) -> Result<Self> {
        let mut attempts_left = 3;
        loop {
            self.port = crate::free_port(self.host)?;
            match self.resume() {
                Err(_) if attempts_left > 0 => attempts_left -= 1,
                outcome => return outcome.map(|()| self),
            }
        }
    }

    /// Starts the stopped server again, on the same port.
    pub fn resume(&self) -> Result<()> {
        let options = format!("-h {} -p {}", self.host, self.port);
        self.control(&["start", "-l", "log", "-o", &options]).with_context(|| self.log())
    }

    /// An orderly shutdown. Fails if something holds it up for a minute.
    pub fn stop(&self) -> Result<()> {
        self.control(&["stop", "-m", "fast"])
    }

    /// Ends the server at once, so that it recovers from its log when it is resumed.
    pub fn crash(&self) -> Result<()> {
        self.control(&["stop", "-m", "immediate"])
    }

    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.resume()
    }

    /// A running physical standby of this server.
    pub fn standby(&self) -> Result<Self> {
        let standby = Self::vacant(self.version, self.host)?;
        let mut backup = standby.unprivileged(self.program("pg_basebackup"));
        backup.args(["-R", "-c", "fast", "--no-sync", "-d", &self.database("postgres").url(), "-D"]);
        run(backup.arg(standby.data()))?;
        standby.start_on_free_port()
    }

    pub fn promote(&self) -> Result<()> {
        self.control(&["promote"])
    }

    fn control(&self, arguments: &[&str]) -> Result<()> {
        run(self.unprivileged(self.program("pg_ctl")).args(["-D", "data", "-w"]).args(arguments))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    /// A database that exists already.
    pub fn database(&self, name: &str) -> Database {
        Database { host: self.host, port: self.port, name: name.into(), programs: self.programs.clone() }
    }

    pub async fn create_database(&self, name: &str) -> Result<Database> {
        self.database("postgres").execute(&format!("CREATE DATABASE \"{name}\"")).await?;
        Ok(self.database(name))
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    pub(super) fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub(super) fn unprivileged(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.folder);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        let _ = self.janitor.as_mut().map(Child::wait);
    }
}

pub(super) fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
