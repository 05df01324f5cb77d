//! Sizes and durations as manifests spell them.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const SIZE_UNITS: [(&str, u64); 5] =
    [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10), ("", 1)];
const TIME_UNITS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A number of bytes, such as `500Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl Size {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

/// A length of time in milliseconds, such as `30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub u64);

impl Period {
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0)
    }
}

macro_rules! quantity {
    ($name:ident, $units:expr, $pattern:literal, $example:literal) => {
        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
                let factor = $units.iter().find(|(name, _)| *name == unit).map(|(_, factor)| *factor);
                let amount = factor.zip(count.parse::<u64>().ok()).and_then(|(a, b)| a.checked_mul(b));
                amount.map(Self).ok_or_else(|| format!("{text:?} is not {}", $example))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                let whole = $units.iter().find(|(_, factor)| self.0 >= *factor && self.0 % factor == 0);
                let (unit, factor) = whole.unwrap_or(&$units[$units.len() - 1]);
                write!(out, "{}{unit}", self.0 / factor)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(amount: $name) -> String {
                amount.to_string()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": $pattern})
            }
        }
    };
}

quantity!(
    Size,
    SIZE_UNITS,
    "^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$",
    "a size such as 500Mi (units: Ki, Mi, Gi, Ti)"
);
quantity!(Period, TIME_UNITS, "^[0-9]{1,9}(ms|s|m|h)$", "a duration such as 30s (units: ms, s, m, h)");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_back_as_written() {
        assert_eq!("500Mi".parse(), Ok(Size(500 << 20)));
        assert_eq!(Size(1536 << 20).to_string(), "1536Mi");
        assert_eq!("90s".parse(), Ok(Period(90_000)));
        assert_eq!(Period(120_000).to_string(), "2m");
        assert_eq!(Period(0).to_string(), "0ms");
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["", "Mi", "5MB", "-1Mi", "1.5Gi", "99999999999Ti"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert!("30".parse::<Period>().is_err());
    }
}
