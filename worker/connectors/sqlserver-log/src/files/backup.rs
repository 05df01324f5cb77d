//! A backup set, put together from its stripes.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_model::{Error, Result};

use super::{Span, Stripe};
use crate::{
    Lsn, UNFINISHED,
    bytes::{Fields, SECTOR_BYTES, name},
    fault::{damaged, unsupported},
    log::{LogReader, Stretch},
    values::Locale,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupKind {
    Full,
    Log,
    /// A differential, file or partial backup.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: BackupKind,
    pub database: String,
    pub first: Lsn,
    /// Exclusive: the next log backup begins here.
    pub last: Lsn,
    /// The recovery fork. It changes when the database is created again, or restored and recovered.
    pub history: [u8; 16],
    /// The server's local time, in a form that sorts.
    pub finished: [u8; 5],
    /// The offset of the server's zone from UTC.
    pub offset_minutes: i32,
    pub locale: Locale,
}

impl Header {
    /// When it finished, by the server's clock.
    pub fn finished_at(&self) -> Option<jiff::civil::DateTime> {
        let packed = self.finished.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let part = |shift: u32, bits: u32| (packed >> shift & ((1 << bits) - 1)) as i8;
        let year = (packed >> 26) as i16;
        jiff::civil::DateTime::new(year, part(22, 4), part(17, 5), part(12, 5), part(6, 6), part(0, 6), 0)
            .ok()
    }

    pub(super) fn parse(description: &[u8], offset_minutes: i32) -> Option<Self> {
        description.starts_with(b"SCIN").then_some(())?;
        Some(Self {
            kind: match description.u8_at(87)? {
                b'D' => BackupKind::Full,
                b'L' => BackupKind::Log,
                _ => BackupKind::Other,
            },
            database: name(description.slice_at(description.size_at(106)?, description.size_at(104)?)?),
            first: description.lsn_at(32)?,
            last: description.lsn_at(42)?,
            history: description.array_at(156)?,
            finished: description.array_at(82)?,
            offset_minutes,
            locale: Locale(description.u32_at(216)?),
        })
    }
}

#[derive(Clone)]
pub struct Backup {
    pub header: Header,
    /// The first of its files.
    pub name: String,
    /// A log backup has pages only of what was minimally logged.
    pub pages: Vec<Span>,
    log: Vec<Stretch>,
}

impl Backup {
    /// One backup for each set, or why it cannot be read. Copies of a stripe count once.
    pub fn assemble<'a>(stripes: impl IntoIterator<Item = &'a Stripe>) -> Vec<Result<Self, (Error, Header)>> {
        let mut sets = BTreeMap::<_, BTreeMap<_, _>>::new();
        for stripe in stripes {
            // A file that is written over keeps its media id.
            let set = (stripe.set, stripe.header.first, stripe.header.last, stripe.header.finished);
            sets.entry(set).or_default().entry(stripe.place.0).or_insert(stripe);
        }
        let join = |stripes: BTreeMap<_, &Stripe>| {
            let stripes: Vec<_> = stripes.into_values().collect();
            Self::join(&stripes).map_err(|error| (error, stripes[0].header.clone()))
        };
        sets.into_values().map(join).collect()
    }

    fn join(stripes: &[&Stripe]) -> Result<Self> {
        let Stripe { header, file, place: (_, count), .. } = stripes[0];
        if stripes.len() < usize::from(*count) {
            let message =
                format!("only {} of the {count} stripes of {file} are there and whole", stripes.len());
            return Err(Error::setup(UNFINISHED, message, "put the backup's other files beside it"));
        }
        let mut copied = BTreeMap::new();
        for part in stripes.iter().flat_map(|stripe| &stripe.log) {
            let is_whole =
                part.content.iter().map(Span::size).sum::<u64>() >= part.range.end - part.range.start;
            let (_, known) =
                copied.entry((part.sequence, part.range.start)).or_insert((part.range.end, None));
            *known = known.or(is_whole.then_some(part));
        }
        if !spans_log(header, &copied.iter().map(|(start, (end, _))| (*start, *end)).collect::<Vec<_>>()) {
            return Err(damaged(file, 0, "the log that it describes is not the range that it claims"));
        }
        let stretches = copied.into_values().map(|(_, part)| {
            part.map(|part| Stretch::copied(part.sequence, part.range.clone(), part.content.clone()))
        });
        let log = stretches.collect::<Option<_>>().ok_or_else(|| {
            let cause = "no one file holds all of its log, and how a log is dealt over stripes is unknown";
            unsupported(file, cause, "write each log backup to a single file")
        })?;
        let pages = stripes.iter().flat_map(|stripe| stripe.pages.clone()).collect();
        Ok(Self { header: header.clone(), name: file.clone(), pages, log })
    }

    /// Whether both were read from the same versions of the same files.
    pub fn is_same_copy(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Span, &Span)| Arc::ptr_eq(&a.medium, &b.medium);
        self.header == other.header && self.pages.iter().zip(&other.pages).all(is_same)
    }

    /// Its records from `from` on.
    pub fn log(&self, from: Lsn) -> LogReader {
        LogReader::new(self.log.clone(), from.max(self.header.first)..self.header.last)
    }
}

/// No checksum covers where the copied parts begin and end. Each is a virtual file, a start and an end.
fn spans_log(header: &Header, parts: &[((u32, u64), u64)]) -> bool {
    let place = |lsn: Lsn| (lsn.file, u64::from(lsn.block) * SECTOR_BYTES as u64);
    let follows = |[((file, _), end), (next, _)]: &[((u32, u64), u64); 2]| {
        *next == (*file, *end) || *next == (file.wrapping_add(1), super::log_file::HEADER_BYTES)
    };
    let (Some((start, _)), Some(((file, _), end))) = (parts.first(), parts.last()) else {
        return header.first >= header.last;
    };
    let is_reached = place(header.last) == (*file, *end) && header.last.slot <= 1
        || header.kind != BackupKind::Log && place(header.last) <= (*file, *end)
        || place(header.last) == (file.wrapping_add(1), super::log_file::HEADER_BYTES);
    *start <= place(header.first) && is_reached && parts.array_windows().all(follows)
}
