//! Finds log backups through msdb, and reads them through the server or as files.

use std::sync::{Arc, RwLock};

use foldhash::HashMap;
use tailrace_crds::LogBackups;
use tailrace_location::{FileInfo, Store};
use tailrace_model::{Error, Kind, Result};
use tailrace_sqlserver_backups::{DEPTH_MAX, StoredFile};
use tailrace_sqlserver_log::{
    Lsn,
    files::{Backup, BackupKind, read_backup_file},
};
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{LogAccess, pump::Pump, records};
use crate::{
    source::lsn,
    sql::list,
    tds::{Connection, Param, Statement},
};

const VIRTUAL_DEVICE: u8 = 7;
const URL: u8 = 9;
/// How many files `fn_dump_dblog` takes, and demands arguments for.
const STRIPES_MAX: usize = 64;
const BATCH_BYTES: usize = 256 << 10;

pub struct BackupSet {
    id: i32,
    /// Its number within its files.
    position: i64,
    first: Lsn,
    /// Exclusive.
    pub last: Lsn,
    device_type: u8,
    /// One for each stripe.
    devices: Vec<String>,
}

pub enum Found {
    Set(BackupSet),
    /// The backups go on only from here.
    Later(Lsn),
    Nothing,
}

pub struct Backups {
    settings: LogBackups,
    files: Option<Arc<dyn Store>>,
    /// The location's files by their names in lower case, as last listed.
    listed: HashMap<String, Vec<FileInfo>>,
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn unreadable(set: &BackupSet, cause: &str, remedy: &str) -> Error {
    let message = format!("the log backup {} of {} to {} {cause}", list(&set.devices), set.first, set.last);
    Error::setup("unreadable-backup", message, remedy)
}

impl Backups {
    pub fn new(access: &LogAccess) -> Self {
        Self {
            settings: access.settings.backups.clone(),
            files: access.files.clone(),
            listed: HashMap::default(),
        }
    }

    /// The backup of this recovery fork that holds the position `next`.
    pub async fn find(&self, connection: &mut Connection, next: Lsn) -> Result<Found> {
        let sql = "SELECT TOP (500) b.backup_set_id, b.position, b.first_lsn, b.last_lsn, f.device_type, f.physical_device_name
            FROM msdb.dbo.backupset b JOIN msdb.dbo.backupmediafamily f ON f.media_set_id = b.media_set_id
            JOIN sys.database_recovery_status r ON r.recovery_fork_guid = b.last_recovery_fork_guid
            WHERE r.database_id = DB_ID() AND b.database_name = DB_NAME() AND b.type = 'L' AND b.is_damaged = 0 AND f.mirror = 0
                AND b.first_lsn < b.last_lsn AND b.last_lsn > CAST(@P1 AS numeric(25,0))
            ORDER BY b.first_lsn, b.is_copy_only, b.backup_set_id, f.family_sequence_number";
        let number = format!("{}{:010}{:05}", next.file, next.block, next.slot);
        let mut sets = Vec::<BackupSet>::new();
        for row in connection.rows(Statement::with(sql, [&*number])).await? {
            let (id, device) = (row.int(0)?, row.name(5)?);
            match sets.last_mut().filter(|set| set.id == id) {
                Some(set) => set.devices.push(device),
                None => sets.push(BackupSet {
                    id,
                    position: row.int(1)?,
                    first: lsn::numeric_in(&row, 2)?.into(),
                    last: lsn::numeric_in(&row, 3)?.into(),
                    device_type: row.int(4)?,
                    devices: vec![device],
                }),
            }
        }
        let is_usable = |set: &BackupSet| set.device_type != VIRTUAL_DEVICE || self.settings.virtual_devices;
        sets.sort_by_key(|set| (set.first > next, !is_usable(set)));
        Ok(match sets.into_iter().next() {
            None => Found::Nothing,
            Some(set) if set.first > next => Found::Later(set.first),
            Some(set) if is_usable(&set) => Found::Set(set),
            Some(set) => {
                let remedy = "have that product export it as a native file, and set backups.virtualDevices with serverPath or location";
                return Err(unreadable(&set, "went to another product's virtual device", remedy));
            }
        })
    }

    pub async fn read(
        &mut self,
        connection: &mut Connection,
        set: &BackupSet,
        pump: &mut Pump,
    ) -> Result<()> {
        tracing::debug!(first = %set.first, last = %set.last, "reading a log backup");
        match self.files.clone() {
            Some(store) => self.read_files(store, set, pump).await,
            None => self.read_through_server(connection, set, pump).await,
        }
    }

    async fn read_through_server(
        &self,
        connection: &mut Connection,
        set: &BackupSet,
        pump: &mut Pump,
    ) -> Result<()> {
        let (from, mut statement) = (pump.next, Statement::default());
        let start = Some(records::anchor(from)).filter(|start| *start > set.first);
        let folder = self.settings.server_path.as_deref();
        let path = |device: &String| match folder {
            Some(folder) => {
                let separator = if folder.contains('\\') { '\\' } else { '/' };
                format!("{}{separator}{}", folder.trim_end_matches(separator), file_name(device))
            }
            None => device.clone(),
        };
        let (bound, position) =
            (statement.bind(Param::Text(start.map(records::argument))), statement.bind(set.position));
        let mut files: Vec<_> = set.devices.iter().map(|device| statement.bind(&*path(device))).collect();
        files.resize(STRIPES_MAX, "DEFAULT".into());
        let device = if set.device_type == URL && folder.is_none() { "URL" } else { "DISK" };
        statement.push(format!(
            "SELECT {} FROM sys.fn_dump_dblog({bound}, NULL, N'{device}', {position}, {})",
            records::COLUMNS,
            list(files)
        ));
        const REMEDY: &str = "put the file back, or name its folder in backups.serverPath";
        let refused = |error: Error| match error.kind {
            Kind::Transient => error,
            _ => unreadable(set, &format!("cannot be read: {}", error.problem.message), REMEDY),
        };
        let mut reply = connection.stream(statement).await.map_err(refused)?;
        let mut row = reply.next().await.map_err(refused)?;
        // The function gives no error for a file that lacks the start, or for one stripe of several.
        let first = row.as_ref().map(records::lsn_of).transpose()?;
        if first.is_none_or(|first| first > start.unwrap_or(set.first)) {
            return Err(unreadable(set, &format!("does not hold {from}"), REMEDY));
        }
        let mut last = Lsn::default();
        while let Some(current) = row {
            last = records::lsn_of(&current)?;
            if (from..set.last).contains(&last) {
                records::feed(pump, last, &current).await?;
            }
            row = reply.next().await.map_err(refused)?;
        }
        if last < set.first {
            return Err(unreadable(set, "has been replaced by an older one", REMEDY));
        }
        Ok(())
    }

    async fn read_files(&mut self, store: Arc<dyn Store>, set: &BackupSet, pump: &mut Pump) -> Result<()> {
        let mut backup = self.open(&store, set).await;
        if backup.is_err() {
            let (lister, mut listed) = (store.clone(), HashMap::<_, Vec<_>>::default());
            for file in spawn_blocking(move || lister.list("", DEPTH_MAX)).await?? {
                listed.entry(file_name(&file.path).to_lowercase()).or_default().push(file);
            }
            self.listed = listed;
            backup = self.open(&store, set).await;
        }
        let (log, (batches, mut arrivals)) = (backup?.log(pump.next), mpsc::channel(2));
        let reading = spawn_blocking(move || {
            let mut batch = (Vec::new(), Vec::new());
            log.for_each(|lsn, record| {
                batch.0.push((lsn, record.bytes().len()));
                batch.1.extend_from_slice(record.bytes());
                match batch.1.len() >= BATCH_BYTES {
                    true => batches.blocking_send(std::mem::take(&mut batch)).map_err(|_| Error::stopped()),
                    false => Ok(()),
                }
            })?;
            batches.blocking_send(batch).map_err(|_| Error::stopped())
        });
        while let Some((records, bytes)) = arrivals.recv().await {
            let mut rest = &bytes[..];
            for (lsn, length) in records {
                pump.feed(lsn, rest.split_off(..length).unwrap_or_default(), true).await?;
            }
        }
        reading.await?
    }

    /// A file is found by its name, and trusted only for the range in its header.
    async fn open(&self, store: &Arc<dyn Store>, set: &BackupSet) -> Result<Backup> {
        let files =
            set.devices.iter().filter_map(|device| self.listed.get(&file_name(device).to_lowercase()));
        let access = Arc::new(RwLock::new(store.clone()));
        let files: Vec<_> =
            files.flatten().map(|info| StoredFile { access: access.clone(), info: info.clone() }).collect();
        let contents: Vec<_> =
            spawn_blocking(|| files.into_iter().map(|file| read_backup_file(Arc::new(file))).collect())
                .await?;
        let stripes = contents.iter().flat_map(|file| &file.stripes);
        let stripes = stripes.filter(|own| {
            (own.header.kind, own.header.first, own.header.last) == (BackupKind::Log, set.first, set.last)
        });
        match Backup::assemble(stripes).into_iter().next() {
            Some(backup) => backup.map_err(|(error, _)| error),
            None => Err(contents.into_iter().find_map(|file| Some(file.trouble?.0)).unwrap_or_else(|| {
                unreadable(
                    set,
                    &format!("is not in {}", store.name()),
                    "put the file there, or correct backups.location",
                )
            })),
        }
    }
}
