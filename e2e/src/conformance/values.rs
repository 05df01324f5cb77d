//! Each neutral type, with the values at its edges.

use super::{Row, Table};

const TYPES: [(&str, &[&str]); 19] = [
    ("bool", &["true", "false"]),
    ("int8", &["-128", "127"]),
    ("int16", &["-32768", "32767"]),
    ("int32", &["-2147483648", "2147483647", "0"]),
    ("int64", &["-9223372036854775808", "9223372036854775807"]),
    ("uint8", &["0", "255"]),
    ("uint16", &["0", "65535"]),
    ("uint32", &["0", "4294967295"]),
    ("uint64", &["0", "18446744073709551615"]),
    ("float32", &["3.4028235e38", "1e-45", "0.1", "-0.0"]),
    ("float64", &["1.7976931348623157e308", "5e-324", "-216237.00000035969", "-0.0", "NaN", "inf", "-inf"]),
    (
        "decimal",
        &["9999999999999999999999999999.9999999999", "-0.0000000001", "0.0000000000", "10000.5000000000"],
    ),
    ("string", &["", " padded ", "NULL", "\\N", "007", "a,\"b\";'c'\\\ttab\r\nline", "żółć 漢字 🦀"]),
    ("bytes", &["", "00", "00ff5c0a00"]),
    ("date", &["0001-01-01", "1969-12-31", "2024-02-29", "9999-12-31"]),
    ("time", &["00:00:00", "23:59:59.999999"]),
    ("timestamp", &["0001-01-01 00:00:00", "1969-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999"]),
    ("timestamptz", &["1900-01-01 00:00:00Z", "2024-03-31 01:30:00.5Z", "9999-12-31 23:59:59.999999Z"]),
    ("uuid", &["00000000-0000-0000-0000-000000000000", "ffffffff-0123-4567-89ab-cdef00000001"]),
];
const JSON: (&str, &[&str]) = ("json", &["null", "{\"b\": 1.10, \"a\": [1e400, \"é\"]}", "\"\""]);

/// Rows from one to this count hold every value, and the next is all NULL.
pub const VARIANTS: usize = 7;

fn types() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    TYPES.into_iter().chain([JSON])
}

pub fn table(name: &'static str, has_key: bool) -> Table {
    let columns = types().map(|(kind, _)| (format!("a_{kind}"), kind));
    Table { name, columns: [("id".to_owned(), "int64")].into_iter().chain(columns).collect(), has_key }
}

pub fn row(id: usize, variant: usize) -> Row {
    let variant = variant % (VARIANTS + 1);
    let cells =
        types().map(|(_, values)| (variant < VARIANTS).then(|| values[variant % values.len()].to_owned()));
    [Some(id.to_string())].into_iter().chain(cells).collect()
}
