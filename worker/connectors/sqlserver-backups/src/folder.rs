//! The backups in a location, whatever their names. A file is read again only when it has changed.

use std::{
    collections::BTreeMap,
    io::Read,
    sync::{Arc, PoisonError, RwLock},
};

use tailrace_location::{FileInfo, Store, store_error};
use tailrace_model::{Error, Kind, Result};
use tailrace_sqlserver_log::files::{Contents, FileKind, Medium, read_backup_file};

pub const DEPTH_MAX: usize = 8;

/// Each session puts its own store here, so that files found earlier are read with new credentials.
pub type Access = Arc<RwLock<Arc<dyn Store>>>;

pub struct StoredFile {
    pub access: Access,
    pub info: FileInfo,
}

fn store(access: &Access) -> Arc<dyn Store> {
    access.read().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Medium for StoredFile {
    fn name(&self) -> &str {
        &self.info.path
    }

    fn size(&self) -> u64 {
        self.info.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut reader = store(&self.access).read(&self.info, offset..offset + buffer.len() as u64)?;
        reader.read_exact(buffer).map_err(|error| {
            let message = format!("{} became shorter while it was being read", self.info.path);
            let shrunk = || Error::new(Kind::Transient, "file-vanished", message, "none; it is read again");
            store_error(&error).unwrap_or_else(shrunk)
        })
    }
}

pub struct Folder {
    access: Access,
    /// By path: the version that was read, and what it held.
    files: BTreeMap<String, (u64, Contents)>,
}

impl Folder {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { access: Arc::new(RwLock::new(store)), files: BTreeMap::new() }
    }

    pub fn use_store(&self, store: Arc<dyn Store>) {
        *self.access.write().unwrap_or_else(PoisonError::into_inner) = store;
    }

    pub fn name(&self) -> String {
        store(&self.access).name()
    }

    pub fn contents(&self) -> impl Iterator<Item = &Contents> + Clone {
        self.files.values().map(|(_, contents)| contents)
    }

    /// Returns whether anything has changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let store = store(&self.access);
        // A volume that is not mounted would otherwise look like one whose files were removed.
        store.check()?;
        let listed: BTreeMap<_, _> =
            store.list("", DEPTH_MAX)?.into_iter().map(|info| (info.path.clone(), info)).collect();
        let mut has_changed = self.files.extract_if(.., |path, _| !listed.contains_key(path)).count() > 0;
        for (path, info) in listed {
            let version = info.version();
            if self.files.get(&path).is_some_and(|(known, _)| *known == version) {
                continue;
            }
            has_changed = true;
            match read(StoredFile { access: self.access.clone(), info }) {
                Err(error) if error.problem.code == "file-vanished" => drop(self.files.remove(&path)),
                // One file that may not be read need not be a backup that we want. It is tried again.
                Err(error) if error.kind != Kind::Transient => {
                    self.files.insert(
                        path,
                        (!version, Contents { trouble: Some((error, None)), ..Contents::default() }),
                    );
                }
                contents => drop(self.files.insert(path, (version, contents?))),
            }
        }
        Ok(has_changed)
    }
}

fn read(file: StoredFile) -> Result<Contents> {
    if FileKind::of(&file)? != FileKind::Backup {
        let is_named_so = file.size() >= 8 && file.name().to_lowercase().ends_with(".trn");
        let message = format!("{} is named like a log backup, but does not begin like one", file.name());
        let remedy = "replace it with a backup that SQL Server itself wrote, or take it away";
        let trouble = is_named_so.then(|| (Error::setup("unsupported-file", message, remedy), None));
        return Ok(Contents { trouble, ..Contents::default() });
    }
    match read_backup_file(Arc::new(file)) {
        Contents { trouble: Some((error, _)), .. } if error.kind == Kind::Transient => Err(error),
        contents => Ok(contents),
    }
}
