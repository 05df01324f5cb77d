//! Log blocks and the records in them.

mod block;
mod reader;
mod record;

pub use block::Block;
pub use reader::LogReader;
pub(crate) use reader::Stretch;
pub use record::{Elements, PageChange, Patch, Record, RowChange, context, operation};
