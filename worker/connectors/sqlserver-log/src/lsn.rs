//! Log sequence numbers.

use std::{fmt, str::FromStr};

use tailrace_model::{Error, Position};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn {
    /// The sequence number of the virtual log file.
    pub file: u32,
    /// The block's offset in that file, in sectors.
    pub block: u32,
    /// The record in the block, from 1.
    pub slot: u16,
}

impl Lsn {
    pub const MAX: Self = Self { file: u32::MAX, block: u32::MAX, slot: u16::MAX };

    /// After this record, and no later than the next.
    #[must_use]
    pub fn end(self) -> Self {
        Self { slot: self.slot.saturating_add(1), ..self }
    }
}

impl From<Lsn> for Position {
    fn from(lsn: Lsn) -> Self {
        Self(u128::from(lsn.file) << 48 | u128::from(lsn.block) << 16 | u128::from(lsn.slot))
    }
}

impl From<Position> for Lsn {
    fn from(Position(number): Position) -> Self {
        let file = u32::try_from(number >> 48);
        file.map_or(Self::MAX, |file| Self { file, block: (number >> 16) as u32, slot: number as u16 })
    }
}

/// As `fn_dblog` prints one.
impl fmt::Display for Lsn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:08x}:{:08x}:{:04x}", self.file, self.block, self.slot)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.split(':').map(|part| u32::from_str_radix(part, 16));
        match std::array::from_fn(|_| parts.next()) {
            [Some(Ok(file)), Some(Ok(block)), Some(Ok(slot)), None] if let Ok(slot) = slot.try_into() => {
                Ok(Self { file, block, slot })
            }
            _ => Err(Error::setup(
                "bad-position",
                format!("{text:?} is not a log sequence number"),
                "write it in hexadecimal, as in 0000002a:00000548:001b",
            )),
        }
    }
}
