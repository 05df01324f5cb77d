//! Turns the server's errors into ours, by SQLSTATE, leaving out whatever may quote a row.

use std::fmt::Display;

use tailrace_model::{Error, Kind};

/// Raised by our own functions in a target.
const ROW_COUNT_STATE: &str = "TR001";
const FENCED_STATE: &str = "TR002";

const RETRIED: &str = "none if it passes, since it is retried; otherwise check the server and the network";
const MEND_ROW: &str =
    "mend the target's table or row, or reload the table; the server's log has the details";

pub fn lost(server: &str, cause: &dyn Display) -> Error {
    Error::new(
        Kind::Transient,
        "connection-lost",
        format!("{server}: the connection was lost: {cause}"),
        RETRIED,
    )
}

pub fn malformed(what: &str) -> Error {
    let remedy = "check that the Endpoint names a PostgreSQL server itself, with no pooler in between";
    Error::setup("protocol", format!("the server sent a malformed {what}"), remedy)
}

/// `fields` is the body of an ErrorResponse.
pub fn refusal(server: &str, fields: &[u8]) -> Error {
    let field = |tag: u8| {
        let text = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        String::from_utf8_lossy(text.unwrap_or_default())
    };
    let state = field(b'C');
    if state == FENCED_STATE {
        return Error::fenced(&field(b'M'));
    }
    let (kind, code, remedy) = classify(&state);
    let cause = discreet_cause(&state).map_or_else(|| field(b'M'), Into::into);
    Error::new(kind, code, format!("{server}: {cause} (SQLSTATE {state})"), remedy)
}

fn classify(state: &str) -> (Kind, &'static str, &'static str) {
    match (state.get(..2).unwrap_or_default(), state) {
        (_, ROW_COUNT_STATE) => {
            (Kind::Conflict, "row-not-found", "restore the row in the target, or reload the table")
        }
        (_, "23505") => (Kind::Conflict, "constraint-violated", MEND_ROW),
        ("23" | "44", _) => (Kind::Data, "constraint-violated", MEND_ROW),
        ("21" | "22" | "P0", _) | (_, "54000") => (Kind::Data, "value-refused", MEND_ROW),
        (_, "08P01") => (Kind::Setup, "protocol", "check that both sides define the column's type alike"),
        ("08" | "40" | "53" | "57", _) | (_, "55P03" | "55006" | "25006") => {
            (Kind::Transient, "server-unavailable", RETRIED)
        }
        ("28", _) => {
            (Kind::Setup, "login-refused", "check the Endpoint's username and password, and pg_hba.conf")
        }
        ("3D", _) => (Kind::Setup, "no-database", "create the database, or correct the Endpoint"),
        (_, "42501") => {
            (Kind::Table, "no-privilege", "grant it to the Endpoint's user; see `tailrace check`")
        }
        (_, "42P01" | "42703" | "3F000") => {
            (Kind::Table, "object-missing", "put the object back, or reload the table")
        }
        _ => (Kind::Setup, "statement-refused", "mend the cause on the server; its log has the details"),
    }
}

/// Our own words, for the classes whose messages may quote a value.
fn discreet_cause(state: &str) -> Option<&'static str> {
    Some(match state {
        "22001" => "a value is too long for its column",
        "22003" => "a number is out of its column's range",
        "22007" | "22008" => "a date or time is out of range",
        "22021" | "22P05" => "a text has a character that the database cannot hold, such as NUL",
        _ if state.starts_with("22") => "a value is not valid for its type",
        _ if state.starts_with("P0") => "a trigger or function raised an error",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_out_of_errors() {
        for fields in [
            &b"C22P02\0Minvalid input syntax for type integer: \"private\"\0\0"[..],
            b"C23505\0Mduplicate key value violates unique constraint \"u\"\0DKey (a)=(private) exists\0\0",
            b"CP0001\0Mprivate is not allowed\0\0",
        ] {
            let error = refusal("db", fields);
            assert!(error.kind.is_refusal());
            assert!(!error.to_string().contains("private"), "{error}");
        }
    }
}
