//! Places in a source's log.

use serde::{Deserialize, Serialize};

/// A place in a source's log. Only the source knows what the number means; a later place has a
/// greater one. A stored position is the *end* of a commit record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Position(pub u128);

impl From<Position> for String {
    fn from(position: Position) -> String {
        format!("{:X}", position.0)
    }
}

impl TryFrom<String> for Position {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}
