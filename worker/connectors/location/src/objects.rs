//! A folder of an object store.

use std::{
    io::{self, Read, Write},
    mem,
    ops::Range,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt};
use object_store::{
    GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, path::Path,
};
use tailrace_model::{Error, Kind, Result};
use tokio::runtime::Handle;

use crate::{FileInfo, Store, Upload, vanished};

/// How much one request reads or writes. A single long response would time out behind a slow target.
const PART_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Objects {
    client: Arc<dyn ObjectStore>,
    prefix: Path,
    name: String,
    runtime: Handle,
}

impl Objects {
    pub fn new(client: Arc<dyn ObjectStore>, bucket: &str, prefix: &str) -> Result<Self> {
        let prefix = parse(prefix)?;
        Ok(Self { client, name: format!("{bucket}/{prefix}"), prefix, runtime: Handle::current() })
    }

    fn path(&self, path: &str) -> Result<Path> {
        parse(&format!("{}/{path}", self.prefix))
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| self.fault(&error))
    }

    fn wait_if_present<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<T>> {
        use object_store::Error::{NotFound, Precondition};
        match self.runtime.block_on(request) {
            Err(NotFound { .. } | Precondition { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.fault(&error)),
        }
    }

    fn fault(&self, error: &object_store::Error) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let is_unreachable = causes.clone().any(|cause| cause.is::<object_store::client::HttpError>());
        let text = error.to_string();
        // The body of a refusal repeats the access key's id and the signed request.
        let (summary, body) = text.split_once('<').unwrap_or((&text, ""));
        let code =
            body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        if is_unreachable {
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let message = format!("cannot reach {}: {cause}", self.name);
            return Error::new(
                Kind::Transient,
                "store-unreachable",
                message,
                "check the endpoint and the network",
            );
        }
        let remedy = "check the bucket's name and region, the credentials and their rights";
        Error::setup("store-refused", format!("{}: {summary}{code}", self.name), remedy)
    }

    fn info(&self, object: ObjectMeta) -> FileInfo {
        let path = object.location.as_ref();
        FileInfo {
            path: path.strip_prefix(self.prefix.as_ref()).unwrap_or(path).trim_start_matches('/').to_owned(),
            size: object.size,
            modified: object.last_modified.timestamp_nanos_opt().unwrap_or_default(),
            tag: object.e_tag,
        }
    }
}

fn parse(path: &str) -> Result<Path> {
    Path::parse(path.trim_matches('/')).map_err(|error| {
        Error::setup(
            "bad-path",
            error.to_string(),
            "use a path without empty parts, dots or control characters",
        )
    })
}

impl Store for Objects {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn is_object_store(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        self.wait(async { self.client.list(Some(&self.prefix)).next().await.transpose() }).map(drop)
    }

    fn list(&self, folder: &str, depth: usize) -> Result<Vec<FileInfo>> {
        let prefix = self.path(folder)?;
        let objects = match depth {
            1 => self.wait(self.client.list_with_delimiter(Some(&prefix)))?.objects,
            _ => self.wait(self.client.list(Some(&prefix)).try_collect())?,
        };
        let is_wanted = |file: &FileInfo| {
            let mut parts =
                file.path.get(folder.len()..).unwrap_or_default().trim_start_matches('/').split('/');
            parts.clone().count() <= depth && parts.all(|part| !part.is_empty() && !part.starts_with('.'))
        };
        Ok(objects.into_iter().map(|object| self.info(object)).filter(is_wanted).collect())
    }

    fn contains(&self, path: &str) -> bool {
        self.path(path).is_ok()
    }

    fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Download { store: self.clone(), file: file.clone(), range, part: Bytes::new() }))
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let path = self.path(path)?;
        self.wait_if_present(async { self.client.get(&path).await?.bytes().await })
    }

    fn fingerprint(&self, file: &FileInfo) -> Result<u64> {
        Ok(file.tag.as_ref().map_or_else(|| file.version(), |tag| xxhash_rust::xxh3::xxh3_64(tag.as_bytes())))
    }

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(ObjectUpload {
            store: self.clone(),
            path: self.path(path)?,
            part: Vec::new(),
            parts: None,
        }))
    }

    fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let full = self.path(path)?;
        match self.runtime.block_on(self.client.put_opts(
            &full,
            content.clone().into(),
            PutMode::Create.into(),
        )) {
            Ok(_) => Ok(true),
            // A request that was repeated after a lost answer finds its own object.
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.get(path)? == Some(content)),
            Err(error) => Err(self.fault(&error)),
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        match self.wait_if_present(self.client.copy(&self.path(from)?, &self.path(to)?))? {
            Some(()) => self.remove(from),
            None => Ok(()),
        }
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.wait_if_present(self.client.delete(&self.path(path)?)).map(drop)
    }
}

struct Download {
    store: Objects,
    file: FileInfo,
    range: Range<u64>,
    part: Bytes,
}

impl Download {
    fn fetch(&mut self) -> Result<()> {
        let (store, path) = (&self.store, self.store.path(&self.file.path)?);
        let end = self.range.end.min(self.range.start + PART_BYTES as u64);
        let options =
            GetOptions::new().with_range(Some(self.range.start..end)).with_if_match(self.file.tag.clone());
        let part =
            store.wait_if_present(async { store.client.get_opts(&path, options).await?.bytes().await })?;
        self.part = part.ok_or_else(|| vanished(&self.file.path))?;
        self.range.start = end;
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.is_empty() && !self.range.is_empty() {
            self.fetch().map_err(io::Error::other)?;
        }
        (&mut self.part).reader().read(buffer)
    }
}

struct ObjectUpload {
    store: Objects,
    path: Path,
    part: Vec<u8>,
    /// Begun only once the file outgrows one request.
    parts: Option<Box<dyn MultipartUpload>>,
}

impl ObjectUpload {
    fn send_part(&mut self) -> Result<()> {
        let store = &self.store;
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(store.wait(store.client.put_multipart(&self.path))?),
        };
        store.wait(parts.put_part(mem::take(&mut self.part).into()))
    }
}

impl Write for ObjectUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            self.send_part().map_err(io::Error::other)?;
        }
        let count = bytes.len().min(PART_BYTES - self.part.len());
        self.part.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for ObjectUpload {
    fn finish(mut self: Box<Self>) -> Result<()> {
        let (store, last) = (&self.store, mem::take(&mut self.part).into());
        let Some(parts) = &mut self.parts else {
            return store.wait(store.client.put(&self.path, last)).map(drop);
        };
        store.wait(parts.put_part(last))?;
        store.wait(parts.complete())?;
        self.parts = None;
        Ok(())
    }
}

impl Drop for ObjectUpload {
    /// A store keeps, and charges for, the parts of an upload that nobody ends.
    fn drop(&mut self) {
        if let Some(mut parts) = self.parts.take() {
            self.store.runtime.spawn(async move { parts.abort().await });
        }
    }
}
