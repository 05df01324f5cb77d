//! Lends connections, so that calls can run at once and be cancelled.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, PoisonError},
};

use tailrace_model::Result;

use super::{APPLICATION, Connection, Dialer};

pub struct Pool {
    pub dialer: Arc<Dialer>,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, idle: Mutex::default() }
    }

    pub async fn lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match idle {
            Some(connection) => connection,
            None => self.dialer.connect(APPLICATION).await?,
        };
        Ok(Lease { pool: self, connection: Some(connection) })
    }
}

/// Goes back to its pool unless a call on it was cut short or a transaction is open.
pub struct Lease<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
}

impl Deref for Lease<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("taken only on drop")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let reusable = self.connection.take().filter(Connection::is_idle);
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(reusable);
    }
}
