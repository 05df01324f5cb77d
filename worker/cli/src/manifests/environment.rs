//! Secrets and folders for a run outside a cluster.

use std::{collections::BTreeMap, path::PathBuf};

use k8s_openapi::api::core::v1::Secret;
use secrecy::SecretSlice;
use tailrace_crds::{EndpointSpec, Location, SecretKeyRef};
use tailrace_model::{Environment, Error, Result};

pub type SecretData = BTreeMap<String, SecretSlice<u8>>;

pub fn secret_data(secret: Secret) -> SecretData {
    let data = secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0.into()));
    data.chain(secret.string_data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes().into())))
        .collect()
}

pub struct Local {
    pub secrets: BTreeMap<String, SecretData>,
    /// The folder of the Endpoint's manifest.
    pub folder: PathBuf,
}

impl Local {
    /// Manifests are read once, so what they lack is said at once rather than retried.
    pub fn check(&self, endpoint: &EndpointSpec) -> Result<()> {
        let Some(system) = endpoint.system() else { return Ok(()) };
        system.secret_refs().iter().try_for_each(|reference| self.secret(reference).map(drop))?;
        system
            .location()
            .filter(|location| location.volume.is_some())
            .map_or(Ok(()), |location| self.folder(location).map(drop))
    }
}

impl Environment for Local {
    fn secret(&self, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<SecretSlice<u8>> {
        let secret = self.secrets.get(name).ok_or_else(|| {
            Error::setup(
                "missing-secret",
                format!("the manifests have no Secret {name}"),
                "add its file with -f",
            )
        })?;
        secret.get(key).cloned().ok_or_else(|| {
            Error::setup(
                "missing-secret",
                format!("the Secret {name} has no key {key}"),
                "add the key, or correct its name",
            )
        })
    }

    fn folder(&self, location: &Location) -> Result<PathBuf> {
        location.path.as_ref().map(|path| self.folder.join(path)).ok_or_else(|| {
            Error::setup(
                "wrong-location",
                "a volume can be mounted only in a cluster",
                "use location.path here",
            )
        })
    }
}
