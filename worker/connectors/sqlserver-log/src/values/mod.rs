//! SQL Server's types, and their values as rows store them.

mod collation;
mod stored;
mod types;
mod xml;

pub use collation::{CodePage, Locale};
pub use stored::datetime_ticks;
pub(crate) use stored::variant_parts;
pub use types::{Base, SYSTEM, SqlType, keeps_rows};
