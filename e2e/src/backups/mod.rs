//! Writes SQL Server's formats, for cases that no public file shows and for large inputs.
//!
//! It shares no code with the decoder. Tests hold its blocks and records against real ones.

pub mod block;
mod catalog;
pub(crate) mod container;
mod database;
pub mod exercise;
mod keys;
pub mod record;
pub mod row;

pub use catalog::{ColumnSpec, TableSpec};
pub use database::{Database, FullBackup, Rid, Table, Transaction};
pub use keys::{KeyFiles, encrypt_cell};

/// Writes little-endian fields into a buffer of zeroes.
struct Fields(Vec<u8>);

impl Fields {
    fn new(len: usize) -> Self {
        Self(vec![0; len])
    }

    fn set(mut self, offset: usize, bytes: impl AsRef<[u8]>) -> Self {
        self.0[offset..offset + bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
        self
    }

    fn u16(self, offset: usize, value: usize) -> Self {
        self.set(offset, (value as u16).to_le_bytes())
    }

    fn u32(self, offset: usize, value: u32) -> Self {
        self.set(offset, value.to_le_bytes())
    }

    fn u64(self, offset: usize, value: u64) -> Self {
        self.set(offset, value.to_le_bytes())
    }

    fn lsn(self, offset: usize, lsn: tailrace_sqlserver_log::Lsn) -> Self {
        self.u32(offset, lsn.file).u32(offset + 4, lsn.block).u16(offset + 8, lsn.slot.into())
    }
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
