//! Bytes that can be read at any offset.

use std::{ops::Range, sync::Arc};

use tailrace_model::{Error, Result};

use crate::fault::unfinished;

/// A file on a disk or in a bucket. Calls block.
pub trait Medium: Send + Sync {
    /// Names it in messages.
    fn name(&self) -> &str;

    fn size(&self) -> u64;

    /// Fills the buffer from a range that lies within the size.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;
}

pub struct InMemory {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Medium for InMemory {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let bytes = self.bytes.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or_else(|| Error::internal("a read passes the end of its file"))?);
        Ok(())
    }
}

/// A stretch of a file.
#[derive(Clone)]
pub struct Span {
    pub medium: Arc<dyn Medium>,
    pub range: Range<u64>,
}

impl Span {
    pub fn whole(medium: Arc<dyn Medium>) -> Self {
        Self { range: 0..medium.size(), medium }
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Reads ahead, so that many small reads of a span cost few requests.
pub(crate) struct Window {
    pub span: Span,
    start: u64,
    bytes: Vec<u8>,
    ahead_bytes: usize,
}

impl Window {
    pub const FOR_HEADERS: usize = 32 << 10;
    pub const FOR_SCANS: usize = 2 << 20;

    pub fn new(span: Span, ahead_bytes: usize) -> Self {
        Self { span, start: 0, bytes: Vec::new(), ahead_bytes }
    }

    pub fn name(&self) -> &str {
        self.span.medium.name()
    }

    /// Bytes beyond the span make the file an unfinished one. The caller bounds `len`.
    pub fn get(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let limit = self.span.range.end;
        let end = offset.checked_add(len as u64).filter(|end| *end <= limit);
        let end = end.ok_or_else(|| unfinished(self.name(), limit))?;
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            self.bytes.resize((limit - offset).min(len.max(self.ahead_bytes) as u64) as usize, 0);
            self.start = offset;
            self.span.medium.read_at(offset, &mut self.bytes).inspect_err(|_| self.bytes.clear())?;
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..len])
    }
}
