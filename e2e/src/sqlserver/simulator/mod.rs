//! A stand-in for SQL Server. It speaks TDS, holds tables under row versions and locks, and runs the
//! T-SQL that Tailrace and its tests send. It refuses any other, and Microsoft's parser judges each
//! statement of Tailrace's first.
//!
//! It is written from Microsoft's documentation, and has never been compared with a real server.

mod backups;
mod batch;
mod bind;
mod cdc;
mod connection;
mod ddl;
mod dml;
mod encode;
mod functions;
mod log;
mod log_views;
mod procedures;
mod rows;
mod select;
mod session;
mod statement;
mod storage;
mod syntax;
mod tokens;
mod transport;
mod types;
mod value;
mod views;

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;

use self::storage::{Id, State};
use crate::postgres::PASSWORD;

pub const DATABASE: &str = "shop";
const SCAN_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Error(u32),
    /// The statement runs and sends its rows first.
    ErrorAfterRows(u32),
    /// The connection is cut before the statement runs, or before its reply.
    CutBefore,
    CutAfter,
}

/// What a test decides that T-SQL cannot.
#[derive(Clone, Default)]
pub struct Settings {
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub is_strict: bool,
    pub access_token: Option<String>,
    /// Every login is sent on to this port.
    pub routes_to: Option<u16>,
    /// Tailrace's next logins fail with these, the last first.
    pub login_errors: Vec<u32>,
    /// Each strikes once, at the next request of Tailrace's that holds the text.
    pub faults: Vec<(String, Fault)>,
    pub is_agent_stopped: bool,
    pub is_in_availability_group: bool,
    /// The database has a publication, whose Log Reader Agent is a job here or on this distributor.
    pub is_published: bool,
    pub remote_distributor: Option<String>,
    /// The log is truncated as far as it may be, just before the next `fn_dblog` begins.
    pub truncates_before_read: bool,
    /// Backups are also written to this folder, as files.
    pub backup_folder: Option<std::path::PathBuf>,
    /// The server finds backups only in this folder, rather than where it wrote them.
    pub backups_moved_to: Option<String>,
    pub recovery_fork: u8,
    /// The new image of an update also lacks the large values that it left alone, as some servers' do.
    pub omits_unchanged_values: bool,
    /// Statements are not judged, and a slow reply is sent again from memory when its request repeats.
    pub is_benchmark: bool,
    identity: u16,
    is_stopped: bool,
}

#[derive(Debug)]
enum Stop {
    Error(u32, String),
    /// By this session's lock.
    Blocked(Id),
    Ended,
}

type Outcome<T = ()> = Result<T, Stop>;

fn fail<T>(number: u32, message: impl Into<String>) -> Outcome<T> {
    Err(Stop::Error(number, message.into()))
}

struct Shared(Mutex<State>);

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Has the database [`DATABASE`] and the login `sa`. It stops when it is dropped.
pub struct Simulator {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Simulator {
    pub fn start(host: Ipv4Addr) -> Result<Self> {
        let listener = TcpListener::bind((host, 0))?;
        let (address, mut state) = (listener.local_addr()?, State::default());
        state.settings.identity = address.port();
        state.schemas.push("dbo".into());
        state.passwords.insert("sa".into(), PASSWORD.into());
        let shared = Arc::new(Shared(Mutex::new(state)));
        let (server, agent) = (shared.clone(), shared.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !server.state().settings.is_stopped).flatten() {
                let server = server.clone();
                std::thread::spawn(move || connection::serve(&server, socket));
            }
        });
        std::thread::spawn(move || {
            while !agent.state().settings.is_stopped {
                std::thread::sleep(SCAN_INTERVAL);
                agent.state().scan();
            }
        });
        Ok(Self { address, shared })
    }

    pub fn configure<T>(&self, change: impl FnOnce(&mut Settings) -> T) -> T {
        change(&mut self.shared.state().settings)
    }

    pub fn inject(&self, text: &str, fault: Fault) {
        self.configure(|settings| settings.faults.push((text.into(), fault)));
    }

    /// Ends every session, as a failover does.
    pub fn cut_connections(&self) {
        let mut state = self.shared.state();
        state.sessions.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| state.end_session(id));
    }

    /// Appends records that a real server wrote, which belong to these tables by their partitions.
    pub fn replay(&self, partitions: &[(&str, i64)], records: Vec<(tailrace_sqlserver_log::Lsn, Vec<u8>)>) {
        let state = &mut *self.shared.state();
        for table in state.tables.values_mut().map(|table| &mut table.definition) {
            if let Some((_, partition)) = partitions.iter().find(|(name, _)| *name == table.name) {
                Arc::make_mut(table).partition = *partition;
            }
        }
        state.log.replay(records);
    }

    /// Every statement that Tailrace has sent, with this text in it.
    pub fn count_of(&self, text: &str) -> usize {
        self.shared.state().received.iter().filter(|sql| sql.contains(text)).count()
    }

    /// Lets the capture job leave the mark that it leaves every five minutes in an idle database.
    pub fn mark_idle(&self) {
        self.shared.state().mark_idle();
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.configure(|settings| settings.is_stopped = true);
        self.cut_connections();
        // Wakes the listener.
        drop(TcpStream::connect(self.address));
    }
}
