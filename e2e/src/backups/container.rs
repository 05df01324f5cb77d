//! Backup files.

use tailrace_sqlserver_log::Lsn;

use super::{Fields, block::Run, utf16};

pub(crate) struct Set<'a> {
    /// `D` or `L`.
    pub kind: u8,
    pub database: &'a str,
    pub history: u8,
    pub first: Lsn,
    pub last: Lsn,
    pub finished: jiff::civil::DateTime,
    pub pages: &'a [u8],
    pub log: Vec<Run>,
}

/// The start of a file, to which any number of sets may be appended.
pub(crate) fn media_header(id: u64) -> Vec<u8> {
    let family = Fields::new(32).u64(0, id).u16(20, 1).u16(24, 1).0;
    [block(b"TAPE", Fields::new(140), &[(b"RAID", &family)]), filemark()].concat()
}

impl Set<'_> {
    pub fn bytes(&self) -> Vec<u8> {
        let (description, padded) = (self.description(), |content: &[u8]| [&[0, 0], content].concat());
        let mut blocks = vec![
            block(b"SSET", Fields::new(152), &[]),
            block(b"VOLB", Fields::new(116), &[]),
            block(b"MSCI", Fields::new(56), &[(b"MQCI", &description)]),
        ];
        if !self.pages.is_empty() {
            blocks.push(block(b"MSDA", Fields::new(60), &[(b"MQDA", &padded(self.pages)), (b"MQDA", &[])]));
        }
        for Run { first, bytes } in &self.log {
            let (base, start) = (u64::from(first.file) << 24, u64::from(first.block) * 512);
            let range = Fields::new(592).u64(0x3C, base + start).u64(0x44, base + start + bytes.len() as u64);
            blocks.push(block(
                b"MSTL",
                range.u32(0x5C, first.file).u64(0x68, base),
                &[(b"MQTL", &padded(bytes))],
            ));
        }
        blocks.push(block(b"MSLS", Fields::new(56), &[(b"MQCI", &description)]));
        blocks.extend([filemark(), block(b"ESET", Fields::new(88), &[]), filemark()]);
        blocks.concat()
    }

    fn description(&self) -> Vec<u8> {
        let (name, time) = (utf16(self.database), self.finished);
        let parts =
            [(time.month(), 4), (time.day(), 5), (time.hour(), 5), (time.minute(), 6), (time.second(), 6)];
        let finished = parts.iter().fold(time.year() as u64, |sum, (part, bits)| sum << bits | *part as u64);
        let fields = Fields::new(400 + name.len()).set(0, b"SCIN").lsn(32, self.first).lsn(42, self.last);
        let fields = fields
            .set(82, &finished.to_be_bytes()[3..])
            .set(87, [self.kind])
            .u16(104, name.len())
            .u16(106, 400);
        fields.set(156, [self.history; 16]).u32(216, 0x00D0_0409).set(400, name).0
    }
}

/// Makes the last word of a header the XOR of the others.
fn sealed(header: Fields, len: usize) -> Vec<u8> {
    let sum = header.0[..len - 2].as_chunks().0.iter().fold(0, |sum, word| sum ^ u16::from_le_bytes(*word));
    header.u16(len - 2, sum.into()).0
}

fn filemark() -> Vec<u8> {
    sealed(Fields::new(512).set(0, b"SFMB").u16(8, 512), 52)
}

fn block(kind: &[u8; 4], descriptor: Fields, streams: &[(&[u8; 4], &[u8])]) -> Vec<u8> {
    let len = descriptor.0.len();
    let (mut bytes, header) =
        (sealed(descriptor.set(0, kind).u16(8, len), 52), |id: &[u8; 4], len: usize| {
            sealed(Fields::new(22).set(0, id).u64(8, len as u64), 22)
        });
    for (id, content) in streams {
        bytes.extend(header(id, content.len()));
        bytes.extend_from_slice(content);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    let end = (bytes.len() + 22).next_multiple_of(1024);
    bytes.extend(header(b"SPAD", end - bytes.len() - 22));
    bytes.resize(end, 0);
    bytes
}
