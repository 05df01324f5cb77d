//! Little-endian fields. `None` means that the bytes end too soon.

use crate::Lsn;

pub(crate) trait Fields {
    fn slice_at(&self, offset: usize, len: usize) -> Option<&[u8]>;

    #[inline]
    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.slice_at(offset, N)?.try_into().ok()
    }

    #[inline]
    fn u8_at(&self, offset: usize) -> Option<u8> {
        self.array_at(offset).map(u8::from_le_bytes)
    }

    #[inline]
    fn u16_at(&self, offset: usize) -> Option<u16> {
        self.array_at(offset).map(u16::from_le_bytes)
    }

    /// A 16-bit length, count or offset.
    #[inline]
    fn size_at(&self, offset: usize) -> Option<usize> {
        self.u16_at(offset).map(usize::from)
    }

    #[inline]
    fn u32_at(&self, offset: usize) -> Option<u32> {
        self.array_at(offset).map(u32::from_le_bytes)
    }

    #[inline]
    fn u64_at(&self, offset: usize) -> Option<u64> {
        self.array_at(offset).map(u64::from_le_bytes)
    }

    #[inline]
    fn lsn_at(&self, offset: usize) -> Option<Lsn> {
        Some(Lsn {
            file: self.u32_at(offset)?,
            block: self.u32_at(offset + 4)?,
            slot: self.u16_at(offset + 8)?,
        })
    }
}

impl Fields for [u8] {
    #[inline]
    fn slice_at(&self, offset: usize, len: usize) -> Option<&[u8]> {
        self.get(offset..offset.checked_add(len)?)
    }
}

/// An unsigned number of up to 16 bytes.
#[inline]
pub(crate) fn unsigned(bytes: &[u8]) -> Option<u128> {
    let mut padded = [0; 16];
    padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(u128::from_le_bytes(padded))
}

/// The name of an object.
pub(crate) fn name(utf16: &[u8]) -> String {
    encoding_rs::UTF_16LE.decode_without_bom_handling(utf16).0.into_owned()
}

pub(crate) const SECTOR_BYTES: usize = 512;

/// The checksum of a log block or a page, without the field that holds it. Each sector's words are
/// folded into one, which is rotated by its distance from the end.
pub(crate) fn has_checksum(sectors: &[u8], field: usize) -> bool {
    let fold = |sector: &[u8; SECTOR_BYTES]| {
        sector.as_chunks().0.iter().fold(0, |sum, word| sum ^ u32::from_le_bytes(*word))
    };
    let (sectors_as_arrays, stored) = (sectors.as_chunks().0, sectors.u32_at(field).unwrap_or_default());
    let sum = sectors_as_arrays.iter().fold(0, |sum: u32, sector| sum.rotate_left(1) ^ fold(sector));
    // A fuzzer could not get past it.
    cfg!(fuzzing) || sum ^ stored.rotate_left(sectors_as_arrays.len().saturating_sub(1) as u32) == stored
}
