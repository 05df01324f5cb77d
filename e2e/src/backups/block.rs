//! Log blocks.

use tailrace_sqlserver_log::Lsn;

use super::Fields;

pub const SECTOR: usize = 512;
const HEADER_BYTES: usize = 72;
const USED_BYTES_MAX: usize = 60 * 1024 - 128;
/// In sectors, of which the first 16 are its header.
const VIRTUAL_FILE: u32 = 1 << 15;

/// A block as it is stored. `header` gives the format, the LSN and what the server keeps for itself.
/// `stale` is what the server's buffer held before, which shows between the slots and the end.
pub fn seal(header: &[u8], records: &[&[u8]], stale: &[u8], size: usize, parity: u8) -> Vec<u8> {
    let (mut block, mut slots) = (header.to_vec(), Vec::new());
    for record in records {
        slots.push((block.len() as u16).to_le_bytes());
        block.extend_from_slice(record);
    }
    block.extend(slots.iter().rev().flatten());
    let used = block.len();
    block.extend_from_slice(stale);
    block.resize(size, 0);
    let mut block = Fields(block).u16(2, records.len()).u16(4, used).u16(6, size).u32(24, 0).0;
    for sector in 0..size / SECTOR {
        let edges = (u8::from(sector == 0) * 0x10) | (u8::from(sector == size / SECTOR - 1) * 0x08);
        block[size - 1 - sector] = std::mem::replace(&mut block[sector * SECTOR], parity | edges);
    }
    let sum = checksum(&block);
    Fields(block).u32(24, sum).0
}

pub(super) fn checksum(sectors: &[u8]) -> u32 {
    sectors.rchunks(SECTOR).enumerate().fold(0, |sum, (from_end, sector)| {
        let words = sector.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        sum ^ words.fold(0, |folded, word| folded ^ word).rotate_left(from_end as u32)
    })
}

/// Blocks that follow each other in one virtual log file.
#[derive(Clone)]
pub(crate) struct Run {
    pub first: Lsn,
    pub bytes: Vec<u8>,
}

pub(crate) struct Log {
    pub runs: Vec<Run>,
    /// Of the block that is being filled.
    first: Lsn,
    records: Vec<Vec<u8>>,
    used: usize,
    previous_size: usize,
}

impl Default for Log {
    fn default() -> Self {
        let first = Lsn { file: 0x20, block: 16, slot: 1 };
        Self { runs: Vec::new(), first, records: Vec::new(), used: HEADER_BYTES, previous_size: 0 }
    }
}

impl Log {
    pub fn append(&mut self, record: Vec<u8>) -> Lsn {
        if self.used + record.len() + 2 > USED_BYTES_MAX {
            self.flush();
        }
        self.used += record.len() + 2;
        self.records.push(record);
        Lsn { slot: self.records.len() as u16, ..self.first }
    }

    /// Returns the LSN of the next record.
    pub fn flush(&mut self) -> Lsn {
        if self.records.is_empty() {
            return self.first;
        }
        let size = (self.used + self.used.div_ceil(SECTOR) + 1).next_multiple_of(SECTOR);
        let header =
            Fields::new(HEADER_BYTES).u16(0, 6).u16(8, 3).u16(10, self.previous_size).lsn(12, self.first).0;
        let records: Vec<_> = self.records.iter().map(Vec::as_slice).collect();
        let block = seal(&header, &records, &[], size, 0x40);
        match self.runs.last_mut().filter(|run| run.first.file == self.first.file) {
            Some(run) => run.bytes.extend(block),
            None => self.runs.push(Run { first: self.first, bytes: block }),
        }
        self.first.block += (size / SECTOR) as u32;
        if self.first.block + 128 > VIRTUAL_FILE {
            self.first = Lsn { file: self.first.file + 1, block: 16, slot: 1 };
        }
        (self.records, self.used, self.previous_size) = (Vec::new(), HEADER_BYTES, size);
        self.first
    }

    /// Goes on in this later virtual file.
    pub fn skip_to(&mut self, file: u32) {
        self.flush();
        self.first = Lsn { file, block: 16, slot: 1 };
    }

    /// The blocks from the one that holds this record.
    pub fn since(&self, lsn: Lsn) -> Vec<Run> {
        let cut = |run: &Run| {
            let skipped =
                if run.first.file == lsn.file { lsn.block.saturating_sub(run.first.block) } else { 0 };
            let bytes =
                run.bytes.get(skipped as usize * SECTOR..).filter(|bytes| !bytes.is_empty())?.to_vec();
            Some(Run { first: Lsn { block: run.first.block + skipped, ..run.first }, bytes })
        };
        self.runs.iter().filter(|run| run.first.file >= lsn.file).filter_map(cut).collect()
    }
}
