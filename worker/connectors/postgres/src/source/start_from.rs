//! Finds where in the user's slot changes are to begin.

use tailrace_crds::{PostgresSourceSettings, StartFrom};
use tailrace_model::{Error, Kind, Result};

use super::{lsn::Lsn, slot::Slot};
use crate::{types::EPOCH_MICROS, wire::Connection};

/// The end of the commit before the first that is at or after the time. A commit message has its
/// time in the eight bytes from the 19th on.
const LAST_COMMIT_BEFORE: &str = "
    WITH commits AS MATERIALIZED (
        SELECT place, lsn, ('x' || encode(substr(data, 19, 8), 'hex'))::bit(64)::int8 >= $3::int8 AS is_wanted
        FROM pg_logical_slot_peek_binary_changes($1::name, NULL, NULL, 'proto_version', '1', 'publication_names', quote_ident($2))
            WITH ORDINALITY message(lsn, xid, data, place)
        WHERE get_byte(data, 0) = ascii('C'))
    SELECT lsn FROM commits WHERE place < ALL (SELECT min(place) FROM commits WHERE is_wanted HAVING count(*) > 0)
    ORDER BY place DESC LIMIT 1";

fn gap(cause: String, remedy: &str) -> Error {
    Error::new(
        Kind::Gap,
        "log-gap",
        format!("changes cannot begin at spec.changes.startFrom: {cause}"),
        remedy,
    )
}

pub async fn locate(
    connection: &mut Connection,
    settings: &PostgresSourceSettings,
    start: &StartFrom,
) -> Result<Lsn> {
    let (Some(name), Some(publication)) = (&settings.slot, &settings.publication) else {
        let cause =
            "PostgreSQL keeps earlier changes only in a slot and a publication that existed by then".into();
        return Err(gap(cause, "name both in spec.source.postgres, or remove startFrom"));
    };
    let slot = Slot { name: name.clone(), is_ours: false };
    let first = slot.confirmed(connection).await?;
    let wrong =
        |cause: &str| Error::setup("bad-start", format!("spec.changes.startFrom {cause}"), "correct it");
    let position = match (&start.position, &start.time) {
        (_, Some(time)) => {
            let micros = (time.0.as_microsecond() - EPOCH_MICROS).to_string();
            if connection.value("SELECT $1::timestamptz > now()", &[&time.0.to_string()]).await? {
                return Err(wrong("is a time that has not come yet"));
            }
            connection.values(LAST_COMMIT_BEFORE, &[name, publication, &micros]).await?.pop().ok_or_else(
                || {
                    let cause = format!(
                        "the slot {name} has no commit from before {}, so it may have let later ones go",
                        time.0
                    );
                    gap(cause, &format!("if it is known to have them all, start from its position {first}"))
                },
            )?
        }
        (text, None) => Lsn::parse(text.as_deref().unwrap_or_default())
            .map_err(|_| wrong("is not a position such as 0/1A2B3C4D"))?,
    };
    if position < first {
        return Err(gap(
            format!("the slot {name} starts at {first}, after {position}"),
            "start no earlier than that, or run a full load",
        ));
    }
    if position > Lsn::current(connection).await? {
        Err(wrong("lies beyond the end of the log"))
    } else {
        Ok(position)
    }
}
