//! Secrets and folders as the operator mounts them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use secrecy::SecretSlice;
use tailrace_crds::{Location, SECRETS_DIR, SecretKeyRef, VOLUMES_DIR};
use tailrace_model::{Environment, Error, Result};

#[derive(Default)]
pub struct Mounts {
    /// A Secret is often deleted together with its task, and the release still needs it.
    last_seen: Mutex<HashMap<PathBuf, SecretSlice<u8>>>,
}

impl Environment for Mounts {
    fn secret(&self, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<SecretSlice<u8>> {
        let path = Path::new(SECRETS_DIR).join(name).join(key);
        let mut last_seen = self.last_seen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(bytes) = std::fs::read(&path) {
            last_seen.insert(path.clone(), bytes.into());
        }
        last_seen.get(&path).cloned().ok_or_else(|| {
            Error::setup(
                "missing-secret",
                format!("this namespace has no Secret {name} with the key {key}"),
                "create it, or correct the Endpoint; a running pod sees it within a minute or two",
            )
        })
    }

    fn folder(&self, location: &Location) -> Result<PathBuf> {
        let volume = location.volume.as_ref().ok_or_else(|| {
            Error::setup(
                "wrong-location",
                "a pod has no local path that outlives it",
                "use location.volume in a cluster",
            )
        })?;
        Ok(Path::new(VOLUMES_DIR)
            .join(&volume.claim_name)
            .join(volume.sub_path.as_deref().unwrap_or_default()))
    }
}
