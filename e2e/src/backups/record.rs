//! Log records, with the bytes that `fn_dblog` shows for them.

use tailrace_sqlserver_log::Lsn;

use super::Fields;

pub const COMPENSATION: u16 = 0x1;
pub const REPLICATE: u16 = 0x4;

/// What every record begins with.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub transaction: u32,
    pub previous: Lsn,
    pub flags: u16,
    pub operation: u8,
    pub context: u8,
}

/// Where a record changes a page.
#[derive(Clone, Copy, Default)]
pub struct Spot {
    pub page: u32,
    pub slot: usize,
    pub unit: u64,
    pub page_lsn: Lsn,
    pub partition: u64,
}

impl Head {
    fn fixed(self, len: usize) -> Fields {
        let fields =
            Fields::new(len).u16(2, len).lsn(4, self.previous).u16(14, usize::from(self.flags | 0x2));
        fields.u32(16, self.transaction).set(22, [self.operation, self.context])
    }

    fn on_page(self, len: usize, at: Spot) -> Fields {
        let fields =
            self.fixed(len).u32(24, at.page).u16(28, 1).u16(30, at.slot).u32(32, (at.unit >> 16) as u32);
        fields.lsn(36, at.page_lsn).u16(46, (at.unit >> 48) as usize)
    }

    pub fn bare(self) -> Vec<u8> {
        with_elements(self.fixed(24), &[])
    }

    /// `time` is a `datetime` as it is stored.
    pub fn begin(self, name: &str, is_system: bool, time: [u8; 8]) -> Vec<u8> {
        let fixed =
            Self { operation: 0x80, ..self }.fixed(76).u32(32, if is_system { 3 } else { 1 }).set(40, time);
        with_elements(fixed, &[&super::utf16(name), &[1; 28]])
    }

    /// A commit or an abort, by its operation.
    pub fn end(self, time: [u8; 8], begin: Lsn, replicated: u32) -> Vec<u8> {
        with_elements(self.fixed(80).set(24, time).lsn(32, begin).u32(48, replicated), &[])
    }

    /// An insert, a delete or a modification, by its operation. `replaced` is an offset and a size.
    pub fn row(self, at: Spot, replaced: (usize, usize), elements: &[&[u8]]) -> Vec<u8> {
        with_elements(
            self.on_page(62, at).u64(48, at.partition).u16(56, replaced.0).u16(58, replaced.1),
            elements,
        )
    }

    pub fn format(self, at: Spot, page_type: u8, content: &[&[u8]]) -> Vec<u8> {
        with_elements(Self { operation: 1, ..self }.on_page(80, at).set(48, [page_type]), content)
    }
}

fn with_elements(Fields(mut record): Fields, elements: &[&[u8]]) -> Vec<u8> {
    record.extend((elements.len() as u16).to_le_bytes());
    record.extend(elements.iter().flat_map(|element| (element.len() as u16).to_le_bytes()));
    for element in elements.iter().chain([&&[][..]]) {
        record.resize(record.len().next_multiple_of(4), 0);
        record.extend_from_slice(element);
    }
    record
}
