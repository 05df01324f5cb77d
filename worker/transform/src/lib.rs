//! Rules, expressions and filters. Loads and changes go through the same [`Transform`], so they agree.
//!
//! ```text
//! spec.rules -> Rulebook -> Recipe (a table's rules; stored) -> Design (its columns) -> Transform (its rows)
//! ```

mod compute;
mod design;
mod expression;
mod patterns;
mod rows;
mod rulebook;

pub use design::Design;
pub use expression::Header;
pub use patterns::Patterns;
pub use rows::Transform;
pub use rulebook::{Recipe, Rulebook};
