//! What the engine and the connectors share: tables, rows, changes, positions, errors, and the
//! [`Source`] and [`Target`] traits. The engine asks what a connector can do, never which it is.

mod changes;
mod declared;
mod environment;
mod error;
mod position;
pub mod queue;
mod row;
mod source;
mod table;
mod target;
mod value;

pub use changes::*;
pub use environment::*;
pub use error::*;
pub use position::*;
pub use row::*;
pub use source::*;
pub use table::*;
pub use target::*;
pub use value::*;
