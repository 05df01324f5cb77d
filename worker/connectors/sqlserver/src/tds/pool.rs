//! Lends connections, so that calls can run at once and be cancelled.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, PoisonError},
};

use tailrace_crds::SqlServer;
use tailrace_model::{Environment, Result};

use super::{Connection, Dialer};

/// Its connections are never left in a transaction: whoever needs one across calls dials their own.
pub struct Pool {
    pub dialer: Dialer,
    idle: Mutex<Vec<Connection>>,
}

pub struct Lease<'a>(&'a Pool, Option<Connection>);

impl Pool {
    pub fn new(server: &SqlServer, env: &Arc<dyn Environment>) -> Arc<Self> {
        Arc::new(Self { dialer: Dialer { server: server.clone(), env: env.clone() }, idle: Mutex::default() })
    }

    pub async fn lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Ok(Lease(self, Some(if let Some(idle) = idle { idle } else { self.dial().await? })))
    }

    /// A connection that never comes back.
    pub async fn dial(&self) -> Result<Connection> {
        self.dialer.connect("tailrace").await
    }
}

impl Deref for Lease<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.1.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.1.as_mut().expect("taken only on drop")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(self.1.take().filter(Connection::is_usable));
    }
}
