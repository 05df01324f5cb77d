//! A log block: a header, records, and their offsets. The first byte of each sector is overwritten
//! with a stamp that shows a torn write, and is kept at the block's end.

use crate::{
    Lsn,
    bytes::{Fields, SECTOR_BYTES, has_checksum},
};

pub(super) const PARITY: u8 = 0xC0;
pub(super) const FIRST_SECTOR: u8 = 0x10;
const LAST_SECTOR: u8 = 0x08;
const CHECKSUM_AT: usize = 24;
const HEADER_BYTES_MIN: usize = 40;

/// One buffer, used for block after block.
#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    first: Lsn,
    count: usize,
    used: usize,
}

impl Block {
    /// The size and first LSN that a block's first sector claims.
    pub(super) fn peek(sector: &[u8]) -> Option<(usize, Lsn)> {
        let size = sector.size_at(6).filter(|size| *size > 0 && size % SECTOR_BYTES == 0)?;
        (sector[0] & FIRST_SECTOR != 0 && sector[0] & PARITY != 0).then_some((size, sector.lsn_at(12)?))
    }

    /// Checks a block as it is stored, and takes it in place of the last one.
    pub fn load(&mut self, stored: &[u8]) -> Result<(), &'static str> {
        const MALFORMED: &str = "a log block has a malformed header";
        self.count = 0;
        let (size, first) = Self::peek(stored).filter(|(size, _)| *size == stored.len()).ok_or(MALFORMED)?;
        let sectors = size / SECTOR_BYTES;
        self.bytes.clear();
        self.bytes.extend_from_slice(stored);
        for sector in 0..sectors {
            let edges = if sector == 0 { FIRST_SECTOR } else { 0 }
                | if sector == sectors - 1 { LAST_SECTOR } else { 0 };
            if stored[sector * SECTOR_BYTES] != stored[0] & PARITY | edges && !cfg!(fuzzing) {
                return Err("a log block is torn");
            }
            self.bytes[sector * SECTOR_BYTES] = stored[size - 1 - sector];
        }
        // A database without page checksums may write none for its log either.
        if stored.u32_at(CHECKSUM_AT) != Some(0) && !has_checksum(stored, CHECKSUM_AT) {
            return Err("a log block fails its checksum");
        }
        let (count, used) = stored.size_at(2).zip(stored.size_at(4)).ok_or(MALFORMED)?;
        if count > 0 && (used > size || used < HEADER_BYTES_MIN + 2 * count) {
            return Err(MALFORMED);
        }
        (self.first, self.count, self.used) = (first, count, used);
        Ok(())
    }

    pub fn record_count(&self) -> usize {
        self.count
    }

    /// With any slack that follows it. `None` if its offset is wrong.
    #[inline]
    pub fn record(&self, index: usize) -> Option<(Lsn, &[u8])> {
        let offset = |index| self.bytes.size_at(self.used - 2 - 2 * index);
        let end = match (self.count - index).checked_sub(1)? {
            0 => self.used - 2 * self.count,
            _ => offset(index + 1)?,
        };
        Some((Lsn { slot: index as u16 + 1, ..self.first }, self.bytes.get(offset(index)?..end)?))
    }
}
