//! A folder of the file system.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use bytes::Bytes;
use tailrace_model::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::{FileInfo, Store, Upload, vanished};

pub struct Disk {
    root: PathBuf,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// One file, by a path that may also be absolute.
    pub fn file(&self, path: &str) -> Result<FileInfo> {
        let full = self.root.join(path);
        Ok(info(path.to_owned(), &fs::metadata(&full).map_err(fault("read", &full))?))
    }

    fn walk(&self, folder: &str, depth: usize, files: &mut Vec<FileInfo>) -> Result<()> {
        let full = self.root.join(folder);
        let Some(entries) = if_present(fs::read_dir(&full)).map_err(fault("list", &full))? else {
            return Ok(());
        };
        for entry in entries {
            let entry = entry.map_err(fault("list", &full))?;
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b".") || name == "lost+found" {
                continue;
            }
            let name = name.to_str().ok_or_else(|| {
                let message = format!("the name of {} is not UTF-8", entry.path().display());
                Error::setup("bad-file-name", message, "rename the file")
            })?;
            let path = if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") };
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let metadata = if is_link { fs::metadata(entry.path()) } else { entry.metadata() };
            match if_present(metadata).map_err(|error| fault("read", &entry.path())(error))? {
                Some(metadata) if metadata.is_file() => files.push(info(path, &metadata)),
                Some(metadata)
                    if metadata.is_dir() && depth > 1 && !(is_link && leads_back(&entry.path())) =>
                {
                    self.walk(&path, depth - 1, files)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The full path of a file to be made, whose folder then exists.
    fn make_room(&self, path: &str) -> Result<PathBuf> {
        let full = self.root.join(path);
        let missing =
            full.ancestors().skip(1).take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
        for folder in missing.collect::<Vec<_>>().into_iter().rev() {
            fs::create_dir_all(folder)
                .and_then(|()| sync_folder_of(folder))
                .map_err(fault("create", folder))?;
        }
        Ok(full)
    }
}

impl Store for Disk {
    fn name(&self) -> String {
        self.root.display().to_string()
    }

    fn is_object_store(&self) -> bool {
        false
    }

    fn check(&self) -> Result<()> {
        fs::read_dir(&self.root).map(drop).map_err(fault("list", &self.root))
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<FileInfo>> {
        let mut files = Vec::new();
        self.walk(folder, depth, &mut files)?;
        Ok(files)
    }

    fn contains(&self, path: &str) -> bool {
        let real = self.root.canonicalize().and_then(|root| Ok((self.root.join(path).canonicalize()?, root)));
        real.is_ok_and(|(file, root)| file.starts_with(root))
    }

    fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let path = self.root.join(&file.path);
        let opened = if_present(File::open(&path)).map_err(fault("read", &path))?;
        let mut file = opened.ok_or_else(|| vanished(&file.path))?;
        file.seek(SeekFrom::Start(range.start)).map_err(fault("read", &path))?;
        Ok(Box::new(OpenFile { file: file.take(range.end.saturating_sub(range.start)), path }))
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let path = self.root.join(path);
        Ok(if_present(fs::read(&path)).map_err(fault("read", &path))?.map(Bytes::from))
    }

    fn fingerprint(&self, file: &FileInfo) -> Result<u64> {
        let (mut reader, mut hash, mut buffer) =
            (self.read(file, 0..file.size)?, Xxh3::new(), vec![0; 128 << 10]);
        loop {
            match reader
                .read(&mut buffer)
                .map_err(|error| crate::store_error(&error).unwrap_or_else(|| Error::internal(error)))?
            {
                0 => return Ok(hash.digest()),
                count => hash.update(&buffer[..count]),
            }
        }
    }

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let path = self.make_room(path)?;
        Ok(Box::new(OpenFile { file: File::create(&path).map_err(fault("create", &path))?, path }))
    }

    fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let path = self.make_room(path)?;
        let draft = path.with_file_name(format!(".{:016x}", rand::random::<u64>()));
        let mut file = File::create_new(&draft).map_err(fault("create", &draft))?;
        // Unlike a rename, a link fails if the name is taken, on NFS too.
        let linked = file
            .write_all(&content)
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::hard_link(&draft, &path));
        fs::remove_file(&draft).map_err(fault("remove", &draft))?;
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            linked => {
                linked.and_then(|()| sync_folder_of(&path)).map(|()| true).map_err(fault("create", &path))
            }
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.root.join(from);
        if !from.try_exists().map_err(fault("read", &from))? {
            return Ok(());
        }
        let to = self.make_room(to)?;
        match fs::rename(&from, &to) {
            Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => Ok(()),
            renamed => renamed.and_then(|()| sync_folder_of(&to)).map_err(fault("create", &to)),
        }
    }

    fn remove(&self, path: &str) -> Result<()> {
        let path = self.root.join(path);
        if_present(fs::remove_file(&path)).map(drop).map_err(fault("remove", &path))
    }
}

struct OpenFile<F> {
    file: F,
    path: PathBuf,
}

impl Read for OpenFile<io::Take<File>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.file.read(buffer) {
            // An early end would pass for the end of a record.
            Ok(0) if !buffer.is_empty() && self.file.limit() > 0 => {
                Err(vanished(&self.path.to_string_lossy()))
            }
            read => read.map_err(fault("read", &self.path)),
        }
        .map_err(io::Error::other)
    }
}

impl Write for OpenFile<File> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(fault("write", &self.path)).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for OpenFile<File> {
    fn finish(self: Box<Self>) -> Result<()> {
        self.file.sync_all().and_then(|()| sync_folder_of(&self.path)).map_err(fault("write", &self.path))
    }
}

fn info(path: String, metadata: &fs::Metadata) -> FileInfo {
    let age =
        metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    FileInfo {
        path,
        size: metadata.len(),
        modified: age.as_nanos().try_into().unwrap_or(i64::MAX),
        tag: None,
    }
}

/// Whether a link points to a folder that holds it, which a walk would never leave.
fn leads_back(link: &Path) -> bool {
    let holders = link.ancestors().skip(1).filter_map(|folder| folder.canonicalize().ok());
    link.canonicalize().is_ok_and(|target| holders.into_iter().any(|holder| holder.starts_with(&target)))
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))?
        .sync_all()
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn fault<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| {
        let (code, remedy) = match error.kind() {
            ErrorKind::NotFound => ("not-found", "create it, or correct the path"),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                ("disk-full", "free space or enlarge the volume")
            }
            _ => ("file-access", "check the path, and that the worker's user has the right to use it"),
        };
        Error::setup(code, format!("cannot {action} {}: {error}", path.display()), remedy)
    }
}
