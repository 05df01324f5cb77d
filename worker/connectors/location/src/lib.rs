//! A folder on a disk or in an object store, behind one small interface.
//!
//! Every call blocks, because parsers and encoders read and write through `std::io`. Make them from
//! a thread of `spawn_blocking` or within `block_in_place`.

mod cloud;
mod disk;
mod objects;

use std::{
    io::{self, Read, Write},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
pub use disk::Disk;
use tailrace_crds::Location;
use tailrace_model::{Environment, Error, Kind, Result};

/// Connects to nothing and creates nothing yet.
pub fn open(location: &Location, env: &dyn Environment) -> Result<Arc<dyn Store>> {
    Ok(match cloud::connect(location, env)? {
        Some(objects) => Arc::new(objects),
        None => Arc::new(Disk::new(env.folder(location)?)),
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileInfo {
    /// Relative to the location, with `/` between folders.
    pub path: String,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub modified: i64,
    /// An object's entity tag.
    pub tag: Option<String>,
}

impl FileInfo {
    /// A number that changes when the file is written to.
    pub fn version(&self) -> u64 {
        let tag = self.tag.as_deref().unwrap_or_default();
        xxhash_rust::xxh3::xxh3_64(format!("{} {} {tag}", self.size, self.modified).as_bytes())
    }
}

/// Paths are relative, with `/` between folders and no `..`.
pub trait Store: Send + Sync {
    /// The location as users write it.
    fn name(&self) -> String;

    /// Whether files appear only once they are complete, and requests are slow and cost money.
    fn is_object_store(&self) -> bool;

    /// Fails if the location cannot be listed, or does not exist.
    fn check(&self) -> Result<()>;

    /// The files up to `depth` levels within a folder, in no order, but for those below it whose
    /// names begin with a dot. A missing folder is empty.
    fn list(&self, folder: &str, depth: usize) -> Result<Vec<FileInfo>>;

    /// Whether the path stays within the location once links are followed.
    fn contains(&self, path: &str) -> bool;

    /// Reads no more than the listed size. Errors carry an [`Error`]: see [`store_error`].
    fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Box<dyn Read + Send>>;

    /// A small file's content, or `None` if there is no such file.
    fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// A number that stays the same when a file is only touched or copied.
    fn fingerprint(&self, file: &FileInfo) -> Result<u64>;

    /// Starts a file that has a name of its own. It is durable once the upload has finished.
    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;

    /// Makes a whole file appear, durably, unless the name is taken. Says whether it did.
    fn create(&self, path: &str, content: Bytes) -> Result<bool>;

    /// Makes a file appear whole under another name, durably. Does nothing if `from` has gone, so
    /// that it can be repeated.
    fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Does nothing if the file has gone.
    fn remove(&self, path: &str) -> Result<()>;
}

pub trait Upload: Write + Send {
    fn finish(self: Box<Self>) -> Result<()>;
}

/// The store's own error within one that has passed through `std::io`.
pub fn store_error(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref().cloned()
}

fn vanished(file: &str) -> Error {
    let message = format!("{file} was removed or replaced while it was being read");
    Error::new(Kind::Transient, "file-vanished", message, "none; it is looked for again")
}
