//! A backup made WITH COMPRESSION: chunks that, expanded and joined, are an ordinary container.

use std::sync::Arc;

use tailrace_model::{Error, Result};

use super::{Medium, Span, Window, container, xpress};
use crate::{
    UNFINISHED,
    bytes::{Fields, SECTOR_BYTES},
    fault::{damaged, unsupported},
};

pub(super) const MAGIC: &[u8] = b"MSSQLBAK";
const IS_COMPRESSED: u8 = 0x01;
const IS_FILLER: u8 = 0x04;
const CHECKSUM_BYTES: u64 = 4;
/// Filler reaches at most one block past the end of the one that it begins in.
const FILLER_BYTES_MAX: u64 = 128 << 10;
const REMEDY: &str = "back up without ENCRYPTION, and with the default compression (MS_XPRESS) or none";

#[derive(Clone, Copy)]
struct Chunk {
    /// Where its content begins once expanded.
    start: u64,
    /// Where its checksum, or its plain content, stands in the file.
    stored_at: u64,
    stored_bytes: u32,
    is_compressed: bool,
}

struct Expanded {
    name: String,
    file: Arc<dyn Medium>,
    chunks: Vec<Chunk>,
    size: u64,
}

/// The file as it would be without compression, as far as it has been written. This reads all of it.
pub fn expand(file: Arc<dyn Medium>) -> Result<Arc<dyn Medium>> {
    let mut window = Window::new(Span::whole(file.clone()), Window::FOR_HEADERS);
    let start = window.get(0, MAGIC.len() + 4)?;
    let (first, header_bytes) = match start.u32_at(MAGIC.len()) {
        _ if !start.starts_with(MAGIC) => return Ok(file),
        Some(1) => (16, 4),
        Some(2) => (0x1E0, 24),
        _ => return Err(unsupported(file.name(), "it is compressed or encrypted in an unknown way", REMEDY)),
    };
    let name = format!("{} (expanded)", file.name());
    let mut expanded = Expanded { name, file: file.clone(), chunks: Vec::new(), size: 0 };
    match expanded.find_chunks(Window::new(Span::whole(file), Window::FOR_SCANS), first, header_bytes) {
        Err(error) if error.problem.code != UNFINISHED => Err(error),
        _ => Ok(Arc::new(expanded)),
    }
}

impl Expanded {
    fn find_chunks(&mut self, mut window: Window, mut offset: u64, header_bytes: u64) -> Result<()> {
        while offset < self.file.size() {
            let header = window.get(offset, container::HEADER_BYTES)?;
            let (flags, sectors, body_bytes) = (header[0], header[1], header.u16_at(2).unwrap_or_default());
            let (stored_at, stored_bytes, size, is_compressed) = match container::filemark_bytes(header) {
                Some(size) => (offset, size, size, false),
                // The server reserves room before it writes.
                None if flags == 0 => return Ok(()),
                None if flags & IS_FILLER != 0 => {
                    offset = self.next_filemark(&mut window, offset)?;
                    continue;
                }
                None if flags & IS_COMPRESSED != 0 && sectors > 0 => {
                    let size = u64::from(sectors) * SECTOR_BYTES as u64;
                    (offset + header_bytes, CHECKSUM_BYTES + u64::from(body_bytes), size, true)
                }
                None => {
                    let cause =
                        format!("the chunk at byte {offset} is damaged, encrypted or of an unknown kind");
                    return Err(unsupported(self.file.name(), cause, REMEDY));
                }
            };
            offset = stored_at + stored_bytes;
            if offset <= self.file.size() {
                let stored_bytes = stored_bytes as u32;
                self.chunks.push(Chunk { start: self.size, stored_at, stored_bytes, is_compressed });
                self.size += size;
            }
        }
        Ok(())
    }

    fn next_filemark(&self, window: &mut Window, filler: u64) -> Result<u64> {
        let first = filler.next_multiple_of(SECTOR_BYTES as u64);
        for offset in (first..first + FILLER_BYTES_MAX).step_by(SECTOR_BYTES) {
            if container::filemark_bytes(window.get(offset, container::HEADER_BYTES)?).is_some() {
                return Ok(offset);
            }
        }
        Err(damaged(self.file.name(), filler, "no file mark follows the filler"))
    }

    fn unpack(&self, chunk: Chunk, stored: &[u8], out: &mut [u8]) -> Result<()> {
        if !chunk.is_compressed {
            out.copy_from_slice(stored);
            return Ok(());
        }
        let body = &stored[CHECKSUM_BYTES as usize..];
        if !cfg!(fuzzing) && stored.u32_at(0) != Some(checksum(body)) {
            return Err(damaged(self.file.name(), chunk.stored_at, "a compressed chunk fails its checksum"));
        }
        let cause = || format!("the chunk at byte {} does not expand", chunk.stored_at);
        xpress::decompress(body, out).ok_or_else(|| unsupported(self.file.name(), cause(), REMEDY))
    }
}

fn checksum(body: &[u8]) -> u32 {
    let (words, rest) = body.as_chunks();
    let last = (!rest.is_empty()).then(|| crate::bytes::unsigned(rest).unwrap_or_default() as u32);
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(last);
    words.fold(0, |sum: u32, word| sum.rotate_left(1) ^ word)
}

impl Medium for Expanded {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let end = offset + buffer.len() as u64;
        let first = self.chunks.partition_point(|chunk| chunk.start <= offset).saturating_sub(1);
        let after = self.chunks.partition_point(|chunk| chunk.start < end);
        let Some(last) = after.checked_sub(1).filter(|_| !buffer.is_empty()) else { return Ok(()) };
        (end <= self.size)
            .then_some(())
            .ok_or_else(|| Error::internal("a read passes the end of its file"))?;
        let (head, tail) = (self.chunks[first], self.chunks[last]);
        let range = head.stored_at..tail.stored_at + u64::from(tail.stored_bytes);
        let (mut window, mut content) =
            (Window::new(Span { medium: self.file.clone(), range }, Window::FOR_SCANS), Vec::new());
        for index in first..after {
            let (chunk, next) =
                (self.chunks[index], self.chunks.get(index + 1).map_or(self.size, |next| next.start));
            content.resize((next - chunk.start) as usize, 0);
            self.unpack(chunk, window.get(chunk.stored_at, chunk.stored_bytes as usize)?, &mut content)?;
            let (from, to) = (offset.max(chunk.start), end.min(next));
            buffer[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&content[(from - chunk.start) as usize..(to - chunk.start) as usize]);
        }
        Ok(())
    }
}
