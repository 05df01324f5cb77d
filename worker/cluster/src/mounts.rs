//! Secrets and folders as the operator mounts them.

use std::path::{Path, PathBuf};

use secrecy::SecretSlice;
use tailrace_crds::{Location, SECRETS_DIR, SecretKeyRef, VOLUMES_DIR};
use tailrace_model::{Environment, Error, Result};

pub struct Mounts;

impl Environment for Mounts {
    fn secret(&self, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<SecretSlice<u8>> {
        std::fs::read(Path::new(SECRETS_DIR).join(name).join(key)).map(SecretSlice::from).map_err(|_| {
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
