//! The spill file: scratch space that is never synced and vanishes with the process.
//!
//! It has no name, so a kill leaves nothing behind. Its contents are sealed with a key that is only
//! in memory, which keeps row values off the disk and is also their checksum.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tailrace_crds::Size;
use tailrace_model::{Error, Result};

use crate::metrics::METRICS;

const BLOCK_BYTES: usize = 4096;

pub(crate) struct Spill {
    folder: PathBuf,
    limit: Size,
    key: LessSafeKey,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// Opened at the first write, since most tasks never spill.
    file: Option<Arc<File>>,
    blocks: u64,
    free: Vec<u64>,
    writes: u64,
}

/// Sealed bytes in the file. Dropping it frees their blocks.
pub(crate) struct Extent {
    spill: Arc<Spill>,
    file: Arc<File>,
    blocks: Vec<u64>,
    len: usize,
    serial: u64,
}

impl Spill {
    pub fn new(folder: PathBuf, limit: Size) -> Result<Arc<Self>> {
        let key = UnboundKey::new(&AES_256_GCM, &rand::random::<[u8; 32]>()).map_err(Error::internal)?;
        Ok(Arc::new(Self { folder, limit, key: LessSafeKey::new(key), space: Mutex::default() }))
    }

    pub fn write(self: &Arc<Self>, mut bytes: Vec<u8>) -> Result<Extent> {
        let extent = self.allocate(bytes.len() + AES_256_GCM.tag_len())?;
        self.key
            .seal_in_place_append_tag(extent.nonce(), Aad::empty(), &mut bytes)
            .map_err(Error::internal)?;
        for (offset, range) in extent.runs() {
            extent.file.write_all_at(&bytes[range], offset).map_err(|error| self.failed(&error))?;
        }
        Ok(extent)
    }

    fn allocate(self: &Arc<Self>, len: usize) -> Result<Extent> {
        let mut space = self.space();
        let needed = len.div_ceil(BLOCK_BYTES);
        let fresh = needed.saturating_sub(space.free.len()) as u64;
        if (space.blocks + fresh) * BLOCK_BYTES as u64 > self.limit.0 {
            let message = format!("changes that cannot be applied yet need more than {} of disk", self.limit);
            return Err(Error::setup("spill-full", message, "raise spec.changes.spill.disk"));
        }
        let file = match space.file.clone() {
            Some(file) => file,
            None => Arc::new(tempfile::tempfile_in(&self.folder).map_err(|error| self.failed(&error))?),
        };
        let kept = space.free.len().saturating_sub(needed);
        let mut blocks = space.free.split_off(kept);
        blocks.extend(space.blocks..space.blocks + fresh);
        (space.file, space.blocks, space.writes) =
            (Some(file.clone()), space.blocks + fresh, space.writes + 1);
        METRICS.spill_bytes.add((needed * BLOCK_BYTES) as i64);
        Ok(Extent { spill: self.clone(), file, blocks, len, serial: space.writes })
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failed(&self, cause: &dyn std::fmt::Display) -> Error {
        let message = format!("the spill file in {} failed: {cause}", self.folder.display());
        Error::setup("spill-failed", message, "free space on that disk, or set TMPDIR to another folder")
    }
}

impl Extent {
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        for (offset, range) in self.runs() {
            self.file.read_exact_at(&mut bytes[range], offset).map_err(|error| self.spill.failed(&error))?;
        }
        let opened = self.spill.key.open_in_place(self.nonce(), Aad::empty(), &mut bytes);
        let len = opened.map_err(|_| self.spill.failed(&"its contents have changed"))?.len();
        bytes.truncate(len);
        Ok(bytes)
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.serial.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    /// Each stretch of adjacent blocks, as its offset in the file and its range of the bytes.
    fn runs(&self) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
        let mut start = 0;
        self.blocks.chunk_by(|block, next| block + 1 == *next).map(move |run| {
            let range = start..self.len.min(start + run.len() * BLOCK_BYTES);
            start = range.end;
            (run[0] * BLOCK_BYTES as u64, range)
        })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        METRICS.spill_bytes.sub((self.blocks.len() * BLOCK_BYTES) as i64);
        let mut space = self.spill.space();
        space.free.append(&mut self.blocks);
        if space.free.len() as u64 == space.blocks {
            // Closing the file gives its disk back.
            *space = Space { writes: space.writes, ..Space::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_blocks_are_used_again_under_the_limit() {
        let spill = Spill::new(std::env::temp_dir(), Size(6 * BLOCK_BYTES as u64)).unwrap();
        let [first, second, third] = [1, 2, 3].map(|byte| spill.write(vec![byte; 5000]).unwrap());
        assert_eq!(spill.write(vec![4]).err().unwrap().problem.code, "spill-full");
        drop((third, first));
        assert_eq!(spill.write(vec![5; 15_000]).unwrap().read().unwrap(), [5; 15_000]);
        assert_eq!(second.read().unwrap(), [2; 5000]);
    }

    #[test]
    fn the_disk_shows_no_value_and_damage_is_noticed() {
        let extent =
            Spill::new(std::env::temp_dir(), Size::mebibytes(1)).unwrap().write(b"a secret".into()).unwrap();
        let mut on_disk = [0; 8];
        extent.file.read_exact_at(&mut on_disk, 0).unwrap();
        assert_ne!(&on_disk, b"a secret");
        extent.file.write_all_at(&[!on_disk[0]], 0).unwrap();
        assert_eq!(extent.read().unwrap_err().problem.code, "spill-failed");
    }
}
