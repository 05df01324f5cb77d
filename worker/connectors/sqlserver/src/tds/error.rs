//! Classifies faults by the server's error number.
//!
//! The server's own text often quotes a row's value, so it is passed on only for numbers whose text
//! names nothing but objects.

use tailrace_model::{Error, Kind};
use tiberius::error::Error as DriverError;

/// What our own statements throw.
pub const FENCED: u32 = 50_001;
pub const WRONG_COUNT: u32 = 50_002;
pub const MISFIT: u32 = 50_003;

const RETRIED: &str = "none; it is tried again";

/// Whether the fault is the server's error of this number.
pub fn has_number(error: &Error, number: u32) -> bool {
    error.problem.message.ends_with(&format!("(error {number})"))
}

pub(super) fn classify(error: DriverError) -> Error {
    match error {
        DriverError::Server(error) => by_number(error.code(), error.message()),
        DriverError::Io { message, .. } => lost(message),
        DriverError::Tls(cause) => Error::setup(
            "tls-failed",
            // The rest is advice to programmers.
            format!("TLS failed: {}", cause.split(" To connect anyway").next().unwrap_or_default()),
            "put the issuer's certificate in tls.caSecretRef, and the certificate's name in tls.serverName",
        ),
        DriverError::Protocol(cause) if cause.contains("UTF-16") => Error::data(
            "bad-text",
            "a value holds half of a UTF-16 surrogate pair, which is not text",
            "correct the value in the source",
        ),
        DriverError::Protocol(cause) if cause.contains("ncryption") => Error::setup(
            "tls-failed",
            format!("the server and the Endpoint disagree on TLS: {cause}"),
            "give the server a certificate, or correct tls.mode",
        ),
        // The driver has no other word for a reply that stops short.
        DriverError::Protocol(cause) => lost(cause),
        other => Error::internal(other),
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    Error::new(Kind::Transient, "connection-lost", format!("the connection failed: {cause}"), RETRIED)
}

fn by_number(number: u32, text: &str) -> Error {
    const MEND_ROW: &str = "correct the row or the target's column, or set spec.onError";
    const MEND_CONFLICT: &str = "correct the target's row, reload the table, or set spec.onError";
    let (kind, code, text, remedy) = match number {
        FENCED => (Kind::Fenced, "fenced", text, ""),
        WRONG_COUNT => (Kind::Conflict, "row-not-found", text, MEND_CONFLICT),
        2601 | 2627 | 1505 => {
            (Kind::Conflict, "duplicate-key", "a row with that key or unique value exists", MEND_CONFLICT)
        }
        MISFIT => (Kind::Data, "value-does-not-fit", text, MEND_ROW),
        515 | 547 => (Kind::Data, "constraint-violated", text, MEND_ROW),
        511 | 1946 | 2628 | 8152 => {
            (Kind::Data, "value-does-not-fit", "a value, key or row is too long", MEND_ROW)
        }
        220 | 232 | 241 | 242 | 245 | 248 | 6522 | 8114 | 8115 | 8169 | 9400..=9465 => {
            (Kind::Data, "value-does-not-fit", "a value cannot be converted to its column's type", MEND_ROW)
        }
        207 | 208 | 271 | 544 | 1088 | 4902 | 8102 => {
            (Kind::Table, "table-does-not-fit", text, "restore the table, or grant the login its use")
        }
        229 | 230 => (Kind::Table, "permission-denied", text, "grant that permission to the login's user"),
        262 | 297 | 300 | 916 | 2760 | 6102 | 15247 => {
            (Kind::Setup, "permission-denied", text, "run `tailrace check`, which prints the GRANT")
        }
        18452 | 18456 | 18486..=18488 => {
            (Kind::Setup, "login-failed", text, "correct the login, password or token")
        }
        // A database that is failing over gives this too, and a stalled task tries again as well.
        4060 => {
            (Kind::Setup, "no-database", text, "correct the database's name, or give the login a user in it")
        }
        4922 | 5074 => (
            Kind::Setup,
            "table-does-not-fit",
            text,
            "drop that index or constraint until the change is through",
        ),
        3961 | 3958 => (Kind::SnapshotLost, "snapshot-lost", text, RETRIED),
        1204 | 1205 | 1222 | 2714 | 3960 => (Kind::Transient, "contention", text, RETRIED),
        // Shutdown, failover of an availability group, and the limits and moves of Azure SQL.
        233
        | 596
        | 921
        | 922
        | 927
        | 976
        | 978
        | 983
        | 997
        | 3906
        | 4221
        | 6005
        | 10060
        | 10928
        | 10929
        | 18401
        | 40143
        | 40197
        | 40501
        | 40540
        | 40613
        | 42108
        | 42109
        | 49918..=49920 => (Kind::Transient, "server-unavailable", text, RETRIED),
        102
        | 156
        | 1105
        | 1776
        | 1911
        | 1919
        | 3201
        | 3241
        | 3701
        | 3726
        | 3952
        | 4712
        | 9002..=9005
        | 14000..=15999
        | 18752..=18757
        | 22800..=22999
        | 50_000.. => (Kind::Setup, "server-refused", text, "mend what the server names"),
        _ => (
            Kind::Setup,
            "server-refused",
            "SQL Server refused a statement",
            "look the number up in sys.messages",
        ),
    };
    Error::new(kind, code, format!("{} (error {number})", text.trim_end_matches('.')), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_may_quote_a_value_is_left_out() {
        for number in [2627, 2628, 245, 8114, 12_345] {
            let error = by_number(number, "The value is (hunter2).");
            assert!(has_number(&error, number) && !error.to_string().contains("hunter2"), "{error}");
        }
    }
}
