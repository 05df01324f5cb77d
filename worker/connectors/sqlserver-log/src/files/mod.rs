//! Backup containers and log files.

mod backup;
mod compressed;
mod container;
mod log_file;
mod medium;
mod xpress;

pub use backup::{Backup, BackupKind, Header};
pub use compressed::expand;
pub use container::{Contents, Stripe, read_backup_file};
pub use log_file::read_log_file;
pub(crate) use medium::Window;
pub use medium::{InMemory, Medium, Span};
use tailrace_model::Result;
pub use xpress::decompress;

use crate::{bytes::Fields, data::PAGE_BYTES};

/// What a file is, by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Backup,
    /// An .ldf.
    Log,
    /// An .mdf or .ndf.
    Data,
    Other,
}

impl FileKind {
    pub fn of(medium: &dyn Medium) -> Result<Self> {
        const FILE_HEADER_PAGE: [u8; 2] = [1, 15];
        let mut start = vec![0; medium.size().min(PAGE_BYTES as u64 + 1) as usize];
        medium.read_at(0, &mut start)?;
        Ok(match start.u8_at(PAGE_BYTES) {
            _ if start.starts_with(b"TAPE") || start.starts_with(compressed::MAGIC) => Self::Backup,
            Some(log_file::MARK) if start.starts_with(&FILE_HEADER_PAGE) => Self::Log,
            Some(_) if start.starts_with(&FILE_HEADER_PAGE) => Self::Data,
            _ => Self::Other,
        })
    }
}
