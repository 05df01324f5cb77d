//! An .ldf: a header page, then virtual log files that are used in turn.

use std::sync::Arc;

use tailrace_model::Result;

use super::{Medium, Span, Window};
use crate::{
    Lsn,
    bytes::Fields,
    data::PAGE_BYTES,
    fault::{damaged, unfinished},
    log::{LogReader, Stretch},
};

pub(super) const MARK: u8 = 0xAB;
/// Of the file, and of each virtual file in it.
pub(super) const HEADER_BYTES: u64 = PAGE_BYTES as u64;

/// All the records that the file still has, oldest first.
pub fn read_log_file(file: Arc<dyn Medium>) -> Result<LogReader> {
    let mut window = Window::new(Span::whole(file.clone()), 0);
    let (mut offset, mut stretches) = (HEADER_BYTES, Vec::new());
    while offset < file.size() {
        let header = window.get(offset, 32)?;
        let (parity, sequence) = (header[1], header.u32_at(4).unwrap_or_default());
        let is_header = header[0] == MARK && header.u64_at(24) == Some(offset);
        let size = match header.u64_at(16) {
            Some(size) if is_header && size > HEADER_BYTES => size,
            // Growth that was begun and never used.
            Some(0) if header[0] == 0 => break,
            _ => return Err(damaged(file.name(), offset, "a virtual log file has no header")),
        };
        let end = offset.checked_add(size).filter(|end| *end <= file.size());
        let range = offset + HEADER_BYTES..end.ok_or_else(|| unfinished(file.name(), file.size()))?;
        offset = range.end;
        if sequence > 0 {
            let span = Span { medium: file.clone(), range };
            stretches.push(Stretch::in_place(sequence, HEADER_BYTES..size, span, parity));
        }
    }
    stretches.sort_by_key(Stretch::sequence);
    for index in 1..stretches.len() {
        match stretches[index].sequence() - stretches[index - 1].sequence() {
            1 => stretches[index - 1].is_filled = true,
            _ => tracing::warn!(
                "{} no longer has the virtual log file before number {}, nor its changes",
                file.name(),
                stretches[index].sequence()
            ),
        }
    }
    Ok(LogReader::new(stretches, Lsn::default()..Lsn::MAX))
}
