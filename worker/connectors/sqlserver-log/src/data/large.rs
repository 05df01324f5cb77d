//! Values that are kept outside their row, as a tree of fragments.

use super::PageId;
use crate::bytes::Fields;

/// SQL Server's own limit is 2 GiB, which no target takes in one cell.
pub(crate) const VALUE_BYTES_MAX: usize = 1 << 30;
const DEPTH_MAX: u8 = 6;
const TEXT_POINTER_BYTES: usize = 16;
const SMALL_ROOT: u16 = 0;
const INTERNAL: u16 = 2;
const DATA: u16 = 3;
const LARGE_ROOT_OF_2000: u16 = 4;
const LARGE_ROOT: u16 = 5;

/// A page, and a slot on it.
pub(crate) type Address = (PageId, usize);

fn address(bytes: &[u8]) -> Option<Address> {
    Some((PageId::parse(bytes)?, bytes.size_at(6)?))
}

/// Appends the value that a row points at. `fetch` gives each fragment once, so that no tree can be
/// larger than its file. `None` if one is lacking, or a length is not the one that its parent states.
pub(crate) fn assemble(
    pointer: &[u8],
    fetch: &mut dyn FnMut(Address) -> Option<Vec<u8>>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let mut tree = Tree { fetch, out };
    match pointer {
        _ if pointer.len() == TEXT_POINTER_BYTES => tree.node(address(&pointer[8..])?, 0),
        [2 | 4, ..] if pointer.len().is_multiple_of(12) => tree.children(pointer.get(12..)?, 12, 0),
        _ => None,
    }
}

struct Tree<'a> {
    fetch: &'a mut dyn FnMut(Address) -> Option<Vec<u8>>,
    out: &'a mut Vec<u8>,
}

impl Tree<'_> {
    fn node(&mut self, address: Address, depth: u8) -> Option<()> {
        (depth < DEPTH_MAX && self.out.len() <= VALUE_BYTES_MAX).then_some(())?;
        let record = (self.fetch)(address)?;
        let record = record.get(..record.size_at(2)?)?;
        match record.u16_at(12)? {
            DATA => self.out.extend_from_slice(&record[14..]),
            SMALL_ROOT => self.out.extend_from_slice(record.slice_at(20, record.size_at(14)?)?),
            INTERNAL => self.children(record.slice_at(20, 16 * record.size_at(16)?)?, 16, depth)?,
            LARGE_ROOT | LARGE_ROOT_OF_2000 => {
                self.children(record.slice_at(24, 12 * record.size_at(16)?)?, 12, depth)?
            }
            _ => return None,
        }
        Some(())
    }

    /// A link is the length of this node up to and including the child, and the child's address.
    fn children(&mut self, links: &[u8], link_bytes: usize, depth: u8) -> Option<()> {
        let start = self.out.len();
        links.chunks_exact(link_bytes).try_for_each(|link| {
            self.node(address(&link[link_bytes - 8..])?, depth + 1)?;
            (self.out.len() - start == link.u32_at(0)? as usize).then_some(())
        })
    }
}
