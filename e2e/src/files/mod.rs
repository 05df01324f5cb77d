//! Folders of files as a test's source or target.

mod source;

pub use source::{DropFolder, declare};
