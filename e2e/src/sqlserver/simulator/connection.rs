//! Serves one client: the login, then batches, procedure calls and bulk loads.

use std::{
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use rustls::{ServerConnection, StreamOwned};

use super::{
    DATABASE, Shared, Stop,
    batch::Params,
    encode::{ATTENTION, COUNTED, DONE, FAILED, Reply, long_text, short_text},
    session::Session,
    storage::Id,
    transport::{REPLY, Transport},
    types::{COLLATIONS, Kind, Type},
    value::Val,
};

const TLS_HANDSHAKE: u8 = 0x16;
const SLOW: Duration = Duration::from_millis(20);

pub fn serve(shared: &Shared, socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut transport = greet(shared, &socket)?;
    let Some(id) = log_in(shared, &mut transport, socket)? else { return Ok(()) };
    let outcome = answer(shared, &mut transport, id);
    shared.state().end_session(id);
    outcome
}

fn greet(shared: &Shared, socket: &TcpStream) -> Result<Transport> {
    let (settings, mut first) = (shared.state().settings.clone(), [0]);
    socket.peek(&mut first)?;
    let is_strict = first == [TLS_HANDSHAKE];
    ensure!(is_strict == settings.is_strict, "the client and the server disagree on TDS 8");
    let mut transport = match settings.tls.clone().filter(|_| is_strict) {
        Some(config) => Transport::new(StreamOwned::new(ServerConnection::new(config)?, socket.try_clone()?)),
        None => Transport::new(socket.try_clone()?),
    };
    transport.receive()?;
    // The version, whether encryption is required or unsupported, and that the instance is right.
    let encryption = if settings.tls.is_some() && !is_strict { 3 } else { 2 };
    transport.send(
        REPLY,
        &[0, 0, 16, 0, 6, 1, 0, 22, 0, 1, 2, 0, 23, 0, 1, 0xFF, 16, 0, 16, 39, 0, 0, encryption, 0],
    )?;
    match settings.tls.filter(|_| !is_strict) {
        Some(config) => transport.secure(config, socket.try_clone()?),
        None => Ok(transport),
    }
}

fn text_of(bytes: &[u8]) -> String {
    encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into()
}

fn log_in(shared: &Shared, transport: &mut Transport, socket: TcpStream) -> Result<Option<Id>> {
    let (_, login) = transport.receive()?;
    let field = |at: usize| {
        let mut pointer = &login[at..];
        let (start, units) = (usize::from(pointer.get_u16_le()), usize::from(pointer.get_u16_le()));
        login.get(start..start + 2 * units).unwrap_or_default()
    };
    let password: Vec<_> = field(44).iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
    let (user, database, mut reply) = (text_of(field(40)), text_of(field(68)), Reply::default());
    let (mut state, program) = (shared.state(), text_of(field(48)));
    let token = state.settings.access_token.as_deref().map(super::encode::utf16);
    let has_token = token.is_some_and(|token| login.windows(token.len()).any(|window| window == token));
    let refusal = match state.settings.login_errors.pop_if(|_| program.starts_with("tailrace")) {
        Some(number) => Some((number, "The test asked for this error.".into())),
        None if !has_token && state.passwords.get(&user) != Some(&text_of(&password)) => {
            Some((18456, format!("Login failed for user '{user}'.")))
        }
        None if !database.is_empty() && database != DATABASE => {
            Some((4060, format!("Cannot open database \"{database}\".")))
        }
        None => None,
    };
    if let Some((number, message)) = refusal {
        reply.error(number, &message);
        reply.done(DONE, FAILED, 0);
        return Ok(transport.send(REPLY, &reply.0).map(|()| None)?);
    }
    let packet_bytes = (&login[8..]).get_u32_le().clamp(4096, 32_767);
    reply.environment(1, &short_text(DATABASE), &short_text("master"));
    reply.environment(7, &[&[5][..], &COLLATIONS[0].wire].concat(), &[0]);
    reply.sized(0xAD, &[&[1, 0x74, 0, 0, 4], &short_text("Microsoft SQL Server"), &[16, 0, 16, 39]]);
    reply.environment(4, &short_text(&packet_bytes.to_string()), &short_text("4096"));
    if let Some(port) = state.settings.routes_to {
        let route = [&[0][..], &port.to_le_bytes(), &long_text("localhost")].concat();
        reply.environment(20, &[&(route.len() as u16).to_le_bytes()[..], &route].concat(), &[0, 0]);
    }
    reply.done(DONE, 0, 0);
    transport.send(REPLY, &reply.0)?;
    transport.packet_bytes = packet_bytes as usize;
    if state.settings.routes_to.is_some() {
        return Ok(None);
    }
    let id = state.last_session.max(50) + 1;
    let login = if has_token { "sa".into() } else { user };
    let mut session = Session { id, login, program, socket: Some(socket), ..Session::default() };
    (session.transaction.id, state.last_session) = (state.next_id(), id);
    state.sessions.insert(id, session);
    Ok(Some(id))
}

fn answer(shared: &Shared, transport: &mut Transport, id: Id) -> Result<()> {
    loop {
        let (kind, message) = transport.receive()?;
        let mut body = &message[..];
        if matches!(kind, 1 | 3) {
            body = &body[(&body[..]).get_u32_le() as usize..];
        }
        let known = shared.state().replies.get(body).cloned();
        if let Some(known) = known {
            transport.send(REPLY, &known.0)?;
            continue;
        }
        let began = Instant::now();
        let reply = match kind {
            1 => shared.run_batch(id, &text_of(body), None),
            3 => call(body).map(|(sql, params)| shared.run_batch(id, &sql, Some(params)))?,
            6 => {
                let mut reply = Reply::default();
                reply.done(DONE, ATTENTION, 0);
                Some(reply)
            }
            7 => bulk_load(shared, id, body)?,
            _ => bail!("the simulator does not know messages of type {kind}"),
        };
        let reply = Arc::new(reply.context("the connection is cut")?);
        if began.elapsed() > SLOW && shared.state().settings.is_benchmark && is_repeatable(kind, body) {
            shared.state().replies.insert(body.into(), reply.clone());
        }
        transport.send(REPLY, &reply.0)?;
    }
}

/// Whether the request's reply stays the same while nothing writes the tables.
fn is_repeatable(kind: u8, request: &[u8]) -> bool {
    let sql = if kind == 3 { call(request).unwrap_or_default().0 } else { text_of(request) };
    sql.starts_with("SELECT")
        && !["TRANSACTION", "sys.dm_", "sys.databases"].iter().any(|word| sql.contains(word))
}

fn take<'a>(body: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    body.split_off(..length).context("a message ends early")
}

fn name(body: &mut &[u8]) -> Result<String> {
    let units = usize::from(body.try_get_u8()?);
    take(body, 2 * units).map(text_of)
}

/// Only the types that our client sends.
fn type_info(body: &mut &[u8]) -> Result<Type> {
    let kind = match (body.try_get_u8()?, body.first()) {
        (0x1F, _) => return Ok(Kind::Null.into()),
        (0x26, Some(4)) => Kind::Int,
        (0x26, Some(8)) => Kind::BigInt,
        (0x6D, Some(4)) => Kind::Real,
        (0x6D, Some(8)) => Kind::Float,
        (0xA5, _) => return Ok(Type { length: body.try_get_i16_le()?.into(), ..Kind::VarBinary.into() }),
        (0xE7, _) => return Ok(Type { length: take(body, 7)?.get_i16_le().into(), ..Kind::NVarChar.into() }),
        (other, _) => bail!("the simulator does not know parameters of type {other:#X}"),
    };
    take(body, 1).map(|_| kind.into())
}

fn value(body: &mut &[u8], own: Type) -> Result<Val> {
    let mut bytes = Vec::new();
    match own.kind {
        Kind::Null => return Ok(Val::Null),
        _ if own.length < 0 => {
            if body.try_get_i64_le()? == -1 {
                return Ok(Val::Null);
            }
            while let length @ 1.. = body.try_get_u32_le()? {
                bytes.extend_from_slice(take(body, length as usize)?);
            }
        }
        Kind::VarBinary | Kind::NVarChar => match body.try_get_u16_le()? {
            u16::MAX => return Ok(Val::Null),
            length => bytes.extend_from_slice(take(body, length.into())?),
        },
        _ if body.try_get_u8()? == 0 => return Ok(Val::Null),
        _ => {}
    }
    Ok(match own.kind {
        Kind::VarBinary => Val::Bytes(bytes.into()),
        Kind::NVarChar => (&text_of(&bytes)).into(),
        Kind::Real => Val::Float(body.try_get_f32_le()?.into()),
        Kind::Float => Val::Float(body.try_get_f64_le()?),
        _ => body.try_get_int_le(own.length as usize)?.into(),
    })
}

fn call(mut body: &[u8]) -> Result<(String, Params)> {
    let (body, mut params) = (&mut body, Vec::new());
    ensure!(
        take(body, 6)?[..4] == [0xFF, 0xFF, 10, 0],
        "the simulator knows no procedure call but sp_executesql"
    );
    while !body.is_empty() {
        let (name, _status, own) = (name(body)?, take(body, 1)?, type_info(body)?);
        params.push((name, own, value(body, own)?));
    }
    let sql = params.first().and_then(|first| first.2.text()).context("a call has no statement")?.to_owned();
    Ok((sql, params.split_off(2)))
}

fn bulk_load(shared: &Shared, id: Id, mut body: &[u8]) -> Result<Option<Reply>> {
    let (body, mut types, mut rows) = (&mut body, Vec::new(), Vec::new());
    for _ in 0..(&take(body, 3)?[1..]).get_u16_le() {
        take(body, 6)?;
        types.push(type_info(body)?);
        name(body)?;
    }
    while body.try_get_u8()? == 0xD1 {
        rows.push(types.iter().map(|own| Ok((*own, value(body, *own)?))).collect::<Result<Vec<_>>>()?);
    }
    let outcome = shared.atomically(id, |work| {
        let (table, columns) = work.session.bulk.take().ok_or(Stop::Ended)?;
        work.insert_rows(table, &columns, std::mem::take(&mut rows))
    });
    let mut reply = Reply::default();
    match outcome {
        Ok(count) => reply.done(DONE, COUNTED, count),
        Err(Stop::Error(number, message)) => {
            reply.error(number, &message);
            reply.done(DONE, FAILED, 0);
        }
        Err(_) => return Ok(None),
    }
    Ok(Some(reply))
}
