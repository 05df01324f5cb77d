//! Pages, the rows on them, and the values that rows keep elsewhere.

mod image;
pub(crate) mod large;
mod page;
mod recovery;
mod replay;
mod row;

pub use image::{Image, PageReader};
pub(crate) use page::PAGE_HEADER_BYTES;
pub use page::{PAGE_BYTES, Page, PageId, UnitId};
pub use recovery::Recovered;
pub use replay::{Replay, Replayed};
pub use row::{RowKind, StoredRow};
