//! Built-in functions.

use super::{
    DATABASE, Outcome,
    bind::{Bound, bound, common},
    fail,
    session::Context,
    tokens::{Cursor, tokenize},
    types::{Collation, Kind, Type},
    value::Val,
};

pub fn bind<'a>(context: Context<'a>, name: &str, arguments: Vec<Bound<'a>>) -> Outcome<Bound<'a>> {
    let own = match name {
        "COALESCE" => common(arguments.iter().map(|argument| argument.own)),
        "NOT" | "IS NULL" | "LIKE" | "SYS.FN_CDC_IS_BIT_SET" => Kind::Bit.into(),
        "SERVERPROPERTY" | "DATABASEPROPERTYEX" | "SQL_VARIANT_PROPERTY" | "COLLATIONPROPERTY" => {
            Kind::Variant.into()
        }
        "SYSDATETIMEOFFSET" | "TODATETIMEOFFSET" => Kind::Offset.into(),
        "CURRENT_TRANSACTION_ID" => Kind::BigInt.into(),
        "SYS.FN_CDC_GET_MAX_LSN" => Type { length: 10, ..Kind::Binary.into() },
        "REPLICATE" | "LOWER" => Type { length: -1, ..arguments[0].own },
        _ if name.ends_with("NAME") && name != "HAS_PERMS_BY_NAME" => {
            Type { length: 516, ..Kind::NVarChar.into() }
        }
        _ => Kind::Int.into(),
    };
    let name = name.to_owned();
    bound(own, move |row| {
        let values = arguments.iter().map(|argument| (argument.eval)(row)).collect::<Outcome<Vec<_>>>()?;
        call(context, &name, &values)
    })
}

fn variant(kind: Kind, value: impl Into<Val>) -> Val {
    Val::Variant((kind.into(), value.into()).into())
}

/// The parts of a name that is given as text.
pub fn path_in(text: &str) -> Outcome<Vec<String>> {
    Cursor(&tokenize(text)?).path()
}

fn call(Context { state, session }: Context<'_>, name: &str, values: &[Val]) -> Outcome<Val> {
    let table = |id: &Val| state.tables.get(&id.int()?).map(|table| &table.definition);
    let text = |index: usize| values.get(index).and_then(Val::text).unwrap_or_default();
    Ok(match (name, values) {
        ("COALESCE", _) => values.iter().find(|value| **value != Val::Null).cloned().into(),
        ("IS NULL", [value]) => (*value == Val::Null).into(),
        ("HAS_PERMS_BY_NAME", _) => {
            state.permits(session, text(2), &path_in(text(0)).unwrap_or_default()).into()
        }
        (_, _) if values.contains(&Val::Null) => Val::Null,
        ("NOT", [value]) => (!value.is_true()).into(),
        ("LIKE", _) => match text(1).strip_suffix('%') {
            Some(prefix) => text(0).starts_with(prefix).into(),
            None => return fail(102, "The simulator knows only patterns that end in %."),
        },
        ("REPLICATE", [_, count]) => (&text(0).repeat(count.int().unwrap_or(0) as usize)).into(),
        ("LOWER", [_]) => (&text(0).to_lowercase()).into(),
        ("CHARINDEX", [_, _]) => text(1).find(text(0)).map_or(0, |index| index as i64 + 1).into(),
        ("@@SERVERNAME", []) => "simulator".into(),
        ("@@ROWCOUNT", []) => (session.row_count as i64).into(),
        ("@@SPID", []) => session.id.into(),
        ("@@TRANCOUNT" | "XACT_STATE", []) => session.is_in_transaction.into(),
        ("CURRENT_TRANSACTION_ID", []) => session.transaction.id.into(),
        ("DB_NAME", []) => DATABASE.into(),
        ("DB_ID", []) => 5.into(),
        ("SUSER_SNAME" | "USER_NAME", []) => (&session.login).into(),
        ("IS_SRVROLEMEMBER" | "IS_MEMBER", [_]) => state.permits(session, text(0), &[]).into(),
        ("QUOTENAME", [_]) => (&format!("[{}]", text(0).replace(']', "]]"))).into(),
        ("SCHEMA_ID", [_]) => state.schema_id(text(0)).into(),
        ("SCHEMA_NAME", [id]) => id.int().and_then(|id| state.schemas.get(id as usize - 1)).into(),
        ("OBJECT_ID", _) => {
            state.find(session, &path_in(text(0))?).ok().map(|table| table.definition.id).into()
        }
        ("OBJECT_NAME", [id]) => table(id).map(|table| &table.name).into(),
        ("OBJECT_SCHEMA_NAME", [id]) => table(id).map(|table| &table.schema).into(),
        ("TYPE_NAME", [id]) => id.int().and_then(Kind::with_user_id).map(Kind::name).into(),
        ("SERVERPROPERTY", _) => match text(0) {
            "ProductVersion" => variant(Kind::NVarChar, "16.0.4135.4"),
            "EngineEdition" => variant(Kind::Int, 3),
            "ServerName" => variant(Kind::NVarChar, "simulator"),
            _ => Val::Null,
        },
        ("DATABASEPROPERTYEX", _) if text(1) == "Updateability" => variant(Kind::NVarChar, "READ_WRITE"),
        ("COLLATIONPROPERTY", _) if text(1) == "CodePage" => {
            variant(Kind::Int, Collation::named(text(0)).map(|collation| i64::from(collation.code_page)))
        }
        ("SQL_VARIANT_PROPERTY", [Val::Variant(inner), _]) if text(1) == "BaseType" => {
            variant(Kind::NVarChar, inner.0.kind.name())
        }
        ("SYSDATETIMEOFFSET", []) => super::log::local_time(),
        ("TZOFFSET", [Val::Moment(_, offset)]) => i64::from(*offset).into(),
        ("TODATETIMEOFFSET", [Val::Moment(ticks, _), offset]) => {
            Val::Moment(*ticks, offset.int().unwrap_or(0) as i16)
        }
        ("SYS.FN_CDC_GET_MAX_LSN", []) => state.cdc.last_commit.map(super::log::binary).into(),
        // Ordinal 1 is the lowest bit of the last byte.
        ("SYS.FN_CDC_IS_BIT_SET", [Val::Number(ordinal @ 1.., 0), Val::Bytes(mask)]) => {
            let bit = *ordinal as usize - 1;
            mask.iter().rev().nth(bit / 8).map(|byte| byte >> (bit % 8) & 1 == 1).into()
        }
        _ => {
            return fail(
                102,
                format!("The simulator does not know the function {name} with these arguments."),
            );
        }
    })
}
