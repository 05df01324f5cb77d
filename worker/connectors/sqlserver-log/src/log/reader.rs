//! Reads the records of a backup or a log file in order, and proves that no block is missing.

use std::{collections::VecDeque, ops::Range};

use tailrace_model::{Error, Result};

use super::{Block, Record, block};
use crate::{
    Lsn,
    bytes::SECTOR_BYTES,
    fault::{TDE_REMEDY, damaged, unsupported},
    files::{Span, Window},
};

const BLOCK_BYTES_MAX: u64 = 60 << 10;

/// Consecutive blocks of one virtual log file.
#[derive(Clone)]
pub(crate) struct Stretch {
    sequence: u32,
    /// Within that file.
    range: Range<u64>,
    content: Vec<Span>,
    /// Only in a log file, where the blocks end at any point, and older ones follow.
    parity: Option<u8>,
    /// The log went on in the next virtual file, so there was no room for a block in this one.
    pub is_filled: bool,
}

impl Stretch {
    pub fn copied(sequence: u32, range: Range<u64>, content: Vec<Span>) -> Self {
        Self { sequence, range, content, parity: None, is_filled: false }
    }

    pub fn in_place(sequence: u32, range: Range<u64>, content: Span, parity: u8) -> Self {
        Self { sequence, range, content: vec![content], parity: Some(parity), is_filled: false }
    }

    pub fn sequence(&self) -> u32 {
        self.sequence
    }
}

#[derive(Clone)]
pub struct LogReader {
    stretches: Vec<Stretch>,
    wanted: Range<Lsn>,
}

impl LogReader {
    pub(crate) fn new(mut stretches: Vec<Stretch>, wanted: Range<Lsn>) -> Self {
        stretches.retain(|stretch| wanted.start < wanted.end && stretch.sequence >= wanted.start.file);
        Self { stretches, wanted }
    }

    /// Calls `visit` for each record. An error from either side ends the reading.
    pub fn for_each(&self, mut visit: impl FnMut(Lsn, Record<'_>) -> Result<()>) -> Result<()> {
        let mut block = Block::default();
        for stretch in &self.stretches {
            let mut cursor = Cursor::new(stretch);
            while let Some(offset) = cursor.next_block(&mut block, self.wanted.start)? {
                for index in 0..block.record_count() {
                    let record =
                        block.record(index).and_then(|(lsn, bytes)| Some((lsn, Record::new(bytes)?)));
                    let (lsn, record) = record.ok_or_else(|| cursor.unreadable(offset))?;
                    if self.wanted.contains(&lsn) {
                        visit(lsn, record)?;
                    }
                }
            }
        }
        Ok(())
    }
}

struct Cursor<'a> {
    stretch: &'a Stretch,
    /// Within the virtual log file.
    position: u64,
    windows: VecDeque<Window>,
    /// Within the first window.
    offset: u64,
    /// A block that lies in two streams.
    joined: Vec<u8>,
}

impl<'a> Cursor<'a> {
    fn new(stretch: &'a Stretch) -> Self {
        let windows =
            stretch.content.iter().map(|span| Window::new(span.clone(), Window::FOR_SCANS)).collect();
        let offset = stretch.content.first().map_or(0, |span| span.range.start);
        Self { stretch, position: stretch.range.start, windows, offset, joined: Vec::new() }
    }

    /// Loads the next block that is not before `from`, and returns its offset in the file.
    fn next_block(&mut self, block: &mut Block, from: Lsn) -> Result<Option<u64>> {
        loop {
            let (left, sequence) = (self.stretch.range.end - self.position, self.stretch.sequence);
            if left < SECTOR_BYTES as u64 {
                return Ok(None);
            }
            let (number, offset, parity) =
                (self.position / SECTOR_BYTES as u64, self.offset, self.stretch.parity);
            let sector = self.peek(SECTOR_BYTES)?;
            let is_of_this_use =
                parity == Some(sector[0] & block::PARITY) && sector[0] & block::FIRST_SECTOR != 0;
            let fits = |(size, first): &(usize, Lsn)| {
                *size as u64 <= left && first.file == sequence && u64::from(first.block) == number
            };
            let claim = Block::peek(sector);
            let Some((size, first)) = claim.filter(fits) else {
                let is_older = claim.is_some_and(|(_, first)| first.file < sequence);
                return match parity.is_some() && (!is_of_this_use || is_older) {
                    true => self.confirm_end(),
                    false => Err(damaged(self.name(), offset, "a log block is missing or out of place")),
                };
            };
            let is_wanted = (first.file, first.block) >= (from.file, from.block);
            if is_wanted && let Err(cause) = block.load(self.peek(size)?) {
                return Err(damaged(self.name(), offset, cause));
            }
            self.advance(size as u64);
            if is_wanted {
                return Ok(Some(offset));
            }
        }
    }

    /// In a log file, a block that was wiped would pass for the end, but for those after it.
    fn confirm_end(&mut self) -> Result<Option<u64>> {
        let (offset, sector_bytes) = (self.offset, SECTOR_BYTES as u64);
        if self.stretch.is_filled && self.stretch.range.end - self.position > BLOCK_BYTES_MAX {
            return Err(damaged(self.name(), offset, "a log block is missing"));
        }
        while self.stretch.range.end - self.position >= sector_bytes {
            let here = (self.stretch.sequence, self.position / sector_bytes);
            if Block::peek(self.peek(SECTOR_BYTES)?)
                .is_some_and(|(_, first)| (first.file, first.block.into()) == here)
            {
                return Err(damaged(self.name(), offset, "a log block is missing"));
            }
            self.advance(sector_bytes);
        }
        Ok(None)
    }

    fn peek(&mut self, len: usize) -> Result<&[u8]> {
        let is_within =
            self.windows.front().is_some_and(|first| self.offset + len as u64 <= first.span.range.end);
        if is_within {
            return self.windows[0].get(self.offset, len);
        }
        self.joined.clear();
        for (index, window) in self.windows.iter_mut().enumerate() {
            let start = if index == 0 { self.offset } else { window.span.range.start };
            let count = (window.span.range.end - start).min((len - self.joined.len()) as u64);
            self.joined.extend_from_slice(window.get(start, count as usize)?);
            if self.joined.len() == len {
                return Ok(&self.joined);
            }
        }
        Err(Error::internal("a stretch of log is shorter than its description"))
    }

    fn advance(&mut self, count: u64) {
        (self.position, self.offset) = (self.position + count, self.offset + count);
        while self.windows.len() > 1 && self.offset >= self.windows[0].span.range.end {
            self.offset = self.offset - self.windows[0].span.range.end + self.windows[1].span.range.start;
            self.windows.pop_front();
        }
    }

    fn name(&self) -> &str {
        self.windows.front().map_or("", Window::name)
    }

    fn unreadable(&self, offset: u64) -> Error {
        let cause =
            format!("the log block at byte {offset} is sound, but its records are encrypted or malformed");
        unsupported(self.name(), cause, TDE_REMEDY)
    }
}
