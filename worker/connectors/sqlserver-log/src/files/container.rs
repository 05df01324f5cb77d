//! The Microsoft Tape Format: descriptor blocks, each followed by streams, for one or more backup sets.

use std::{ops::Range, sync::Arc};

use tailrace_model::{Error, Result};

use super::{BackupKind, Header, Medium, Span, Window, compressed};
use crate::{
    bytes::{Fields, SECTOR_BYTES},
    fault::{damaged, unfinished},
};

pub(super) const HEADER_BYTES: usize = 52;
const STREAM_HEADER_BYTES: usize = 22;
const DESCRIPTOR_BYTES: usize = 112;
/// The part of a backup's description that holds all that we read of it.
const DESCRIPTION_BYTES_MAX: u64 = 4096;

/// One file's share of a backup set.
#[derive(Clone)]
pub struct Stripe {
    pub header: Header,
    pub file: String,
    /// The same in all the files of one backup.
    pub(super) set: ([u8; 16], usize),
    /// Its number from 1, and how many there are.
    pub(super) place: (u16, u16),
    pub(super) pages: Vec<Span>,
    pub(super) log: Vec<LogPart>,
}

/// What a backup copied of one virtual log file.
#[derive(Clone)]
pub(super) struct LogPart {
    pub sequence: u32,
    /// Within that file.
    pub range: Range<u64>,
    pub content: Vec<Span>,
}

#[derive(Default)]
pub struct Contents {
    /// The sets that are whole.
    pub stripes: Vec<Stripe>,
    /// Why the file ends before its last set does, and that set's first description if it got so far.
    pub trouble: Option<(Error, Option<Header>)>,
}

pub fn read_backup_file(file: Arc<dyn Medium>) -> Contents {
    let name = file.name().to_owned();
    let window = match compressed::expand(file) {
        Ok(medium) => Window::new(Span::whole(medium), Window::FOR_HEADERS),
        Err(error) => return Contents { stripes: Vec::new(), trouble: Some((error, None)) },
    };
    let mut reader = Reader { window, name, media: [0; 24], open: None, stripes: Vec::new() };
    let trouble = reader.read().err().map(|error| (error, reader.open.take().and_then(|open| open.header)));
    Contents { stripes: reader.stripes, trouble }
}

/// The size of the file mark that these bytes begin, if they do.
pub(super) fn filemark_bytes(header: &[u8]) -> Option<u64> {
    let header =
        header.get(..HEADER_BYTES).filter(|header| header.starts_with(b"SFMB") && is_sound(header))?;
    let size = header.u16_at(8)?;
    // The largest block does not fit the field.
    Some(if size == 0 { 1 << 16 } else { size.into() })
}

/// A header ends in the XOR of its other words.
fn is_sound(header: &[u8]) -> bool {
    cfg!(fuzzing) || header.as_chunks().0.iter().fold(0, |sum, word| sum ^ u16::from_le_bytes(*word)) == 0
}

#[derive(Default)]
struct OpenSet {
    header: Option<Header>,
    offset_minutes: i32,
    pages: Vec<Span>,
    log: Vec<LogPart>,
}

struct Reader {
    window: Window,
    name: String,
    /// The media set's id, and this file's place among its stripes.
    media: [u8; 24],
    open: Option<OpenSet>,
    stripes: Vec<Stripe>,
}

impl Reader {
    fn read(&mut self) -> Result<()> {
        let (mut offset, size) = (0, self.window.span.range.end);
        while offset < size {
            let header = self.header(offset, HEADER_BYTES, "a descriptor")?;
            offset = match filemark_bytes(&header) {
                Some(bytes) => offset + bytes,
                None => self.read_block(offset, &header)?,
            };
        }
        match self.open.is_some() || self.stripes.is_empty() {
            true => Err(unfinished(self.window.name(), size)),
            false => Ok(()),
        }
    }

    fn header(&mut self, offset: u64, len: usize, what: &str) -> Result<Vec<u8>> {
        let header = self.window.get(offset, len)?.to_vec();
        match header[0] {
            // Room that was reserved and is not yet written.
            0 if header.iter().all(|byte| *byte == 0) => Err(unfinished(self.window.name(), offset)),
            _ if is_sound(&header) => Ok(header),
            _ => Err(damaged(
                self.window.name(),
                offset,
                format_args!("the header of {what} fails its checksum"),
            )),
        }
    }

    /// Returns where the next block begins.
    fn read_block(&mut self, start: u64, header: &[u8]) -> Result<u64> {
        let (kind, descriptor) = (&header[..4], self.window.get(start, DESCRIPTOR_BYTES)?.to_vec());
        self.begin_block(kind, &descriptor).ok_or_else(|| self.malformed(start))?;
        let mut offset = start + u64::from(header.u16_at(8).unwrap_or_default());
        loop {
            let stream = self.header(offset, STREAM_HEADER_BYTES, "a stream")?;
            let (from, size) = (offset + STREAM_HEADER_BYTES as u64, self.window.span.range.end);
            let end = from.checked_add(stream.u64_at(8).unwrap_or_default()).filter(|end| *end <= size);
            let end = end.ok_or_else(|| unfinished(self.window.name(), size))?;
            if stream.starts_with(b"SPAD") {
                return Ok(end);
            }
            self.read_stream(kind, &stream[..4], from..end)?.ok_or_else(|| self.malformed(offset))?;
            offset = end.next_multiple_of(4);
        }
    }

    fn begin_block(&mut self, kind: &[u8], descriptor: &[u8]) -> Option<()> {
        match kind {
            b"SSET" => {
                let quarter_hours =
                    Some(descriptor.u8_at(95)? as i8).filter(|quarters| quarters.abs_diff(0) <= 56);
                let offset_minutes = i32::from(quarter_hours.unwrap_or_default()) * 15;
                self.open = Some(OpenSet { offset_minutes, ..OpenSet::default() });
            }
            b"MSTL" => {
                let (start, end, base) =
                    (descriptor.u64_at(0x3C)?, descriptor.u64_at(0x44)?, descriptor.u64_at(0x68)?);
                if end > start {
                    let (sequence, range) = (descriptor.u32_at(0x5C)?, start.checked_sub(base)?..end - base);
                    self.open.as_mut()?.log.push(LogPart { sequence, range, content: Vec::new() });
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `None` if the stream is out of place or malformed.
    fn read_stream(&mut self, block: &[u8], stream: &[u8], range: Range<u64>) -> Result<Option<()>> {
        let len = range.end - range.start;
        let small = match stream {
            b"RAID" | b"MQCI" => {
                self.window.get(range.start, len.min(DESCRIPTION_BYTES_MAX) as usize)?.to_vec()
            }
            _ => Vec::new(),
        };
        // Two bytes in front put the content on a sector.
        let content = range.start + len % SECTOR_BYTES as u64..range.end;
        let content =
            (!content.is_empty()).then(|| Span { medium: self.window.span.medium.clone(), range: content });
        Ok(self.take_stream(block, stream, &small, content))
    }

    fn take_stream(
        &mut self,
        block: &[u8],
        stream: &[u8],
        small: &[u8],
        content: Option<Span>,
    ) -> Option<()> {
        match (block, stream) {
            (b"TAPE", b"RAID") => {
                self.media[..22].copy_from_slice(small.get(..22)?);
                self.media[22..].copy_from_slice(small.get(24..26)?);
            }
            (b"MSDA", b"MQDA") => self.open.as_mut()?.pages.extend(content),
            (b"MSTL", b"MQTL") => self.open.as_mut()?.log.last_mut()?.content.extend(content),
            (b"MSCI", b"MQCI") => {
                let open = self.open.as_mut()?;
                open.header = Some(Header::parse(small, open.offset_minutes)?);
            }
            // This copy is written last, and only it has the last LSN.
            (b"MSLS", b"MQCI") => {
                let header = Header::parse(small, self.open.as_ref()?.offset_minutes)?;
                // No checksum covers either copy. Only a log backup knows its first LSN from the start.
                let identity = |copy: &Header| {
                    (
                        copy.kind,
                        (copy.kind == BackupKind::Log).then_some(copy.first),
                        copy.history,
                        copy.database.clone(),
                    )
                };
                (identity(self.open.as_ref()?.header.as_ref()?) == identity(&header)).then_some(())?;
                let OpenSet { pages, log, .. } = self.open.take()?;
                let (set, place) =
                    (self.media.array_at(0)?, (self.media.u16_at(22)?, self.media.u16_at(20)?));
                let (file, set) = (self.name.clone(), (set, self.stripes.len()));
                self.stripes.push(Stripe { header, file, set, place, pages, log });
            }
            _ => {}
        }
        Some(())
    }

    fn malformed(&self, offset: u64) -> Error {
        damaged(self.window.name(), offset, "a descriptor is malformed or out of place")
    }
}
