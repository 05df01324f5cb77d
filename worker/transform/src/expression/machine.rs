//! SQLite as a calculator: an empty database in memory for each thread, and its prepared statements.

use std::{
    cell::{Cell, RefCell},
    collections::hash_map::Entry,
};

use foldhash::HashMap;
use rusqlite::{
    Connection, Statement,
    functions::FunctionFlags,
    limits::Limit,
    types::{Value, ValueRef},
};
use tailrace_model::{Error, Operation, Result};

const VALUE_BYTES_MAX: i32 = 64 << 20;
const PATTERN_BYTES_MAX: i32 = 1024;
const STATEMENTS_MAX: usize = 4096;

struct Machine {
    connection: &'static Connection,
    statements: HashMap<u64, Statement<'static>>,
}

thread_local! {
    // Statements cannot move between threads, and the tasks that use them do.
    static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
    /// What `operation_indicator` answers for.
    static OPERATION: Cell<Operation> = const { Cell::new(Operation::Insert) };
}

pub fn open() -> rusqlite::Result<Connection> {
    let connection = Connection::open_in_memory()?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_BYTES_MAX)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, PATTERN_BYTES_MAX)?;
    connection.create_scalar_function("hash_sha256", 1, FunctionFlags::SQLITE_UTF8, |call| {
        let hash = |bytes: &[u8]| hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes));
        Ok(match call.get_raw(0) {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(hash(number.to_string().as_bytes())),
            ValueRef::Real(number) => Some(hash(format!("{number:?}").as_bytes())),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(hash(bytes)),
        })
    })?;
    connection.create_scalar_function("operation_indicator", 3, FunctionFlags::SQLITE_UTF8, |call| {
        call.get::<Value>(match OPERATION.get() {
            Operation::Delete => 0,
            Operation::Update => 1,
            _ => 2,
        })
    })?;
    Ok(connection)
}

/// `id` stands for `sql` for as long as the process lives.
#[inline]
pub fn with_statement<T>(
    id: u64,
    sql: &str,
    operation: Operation,
    work: impl FnOnce(&mut Statement<'static>) -> Result<T>,
) -> Result<T> {
    OPERATION.set(operation);
    MACHINE.with_borrow_mut(|machine| {
        let Machine { connection, statements } = match machine {
            Some(machine) => machine,
            None => {
                let connection = Box::leak(Box::new(open().map_err(Error::internal)?));
                machine.insert(Machine { connection, statements: HashMap::default() })
            }
        };
        if statements.len() > STATEMENTS_MAX {
            statements.clear();
        }
        work(match statements.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(connection.prepare(sql).map_err(Error::internal)?),
        })
    })
}
