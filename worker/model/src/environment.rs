//! Where a connector finds its secrets and folders, inside a cluster or outside one.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretSlice, SecretString};
use tailrace_crds::{Location, SecretKeyRef};

use crate::{Error, Result};

pub trait Environment: Send + Sync {
    /// The secret's value as it is now, so that a retry sees a rotated one.
    fn secret(&self, reference: &SecretKeyRef) -> Result<SecretSlice<u8>>;

    /// The local folder of a `path` or `volume` location. It may not exist.
    fn folder(&self, location: &Location) -> Result<PathBuf>;

    fn secret_text(&self, reference: &SecretKeyRef) -> Result<SecretString> {
        let secret = self.secret(reference)?;
        str::from_utf8(secret.expose_secret()).map(SecretString::from).map_err(|_| {
            let message = format!("key {} of Secret {} is not UTF-8 text", reference.key, reference.name);
            Error::setup("bad-secret", message, "store the value as text")
        })
    }
}
