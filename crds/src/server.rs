//! How to connect to a database server.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SecretKeyRef;

/// The address and login of a database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.username) != has(self.usernameSecretRef)").message("set exactly one of username and usernameSecretRef"))]
pub struct Server {
    /// The server's DNS name or IP address.
    #[schemars(length(min = 1, max = 253))]
    pub host: String,
    /// The server's port. By default, the system's usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// The database's name.
    #[schemars(length(min = 1))]
    pub database: String,
    /// The user to log in as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The Secret that holds the user's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_secret_ref: Option<SecretKeyRef>,
    /// The Secret that holds the password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKeyRef>,
    /// How the connection is encrypted and the server verified.
    #[serde(default)]
    pub tls: Tls,
}

impl Server {
    pub fn secret_refs(&self) -> Vec<&SecretKeyRef> {
        let Tls { ca_secret_ref, cert_secret_ref, key_secret_ref, .. } = &self.tls;
        [&self.username_secret_ref, &self.password_secret_ref, ca_secret_ref, cert_secret_ref, key_secret_ref]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// TLS settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.certSecretRef) == has(self.keySecretRef)").message("set certSecretRef and keySecretRef together"))]
#[x_kube(validation = Rule::new("!has(self.caSecretRef) || self.mode in ['VerifyFull', 'VerifyCa']").message("caSecretRef needs the mode VerifyFull or VerifyCa"))]
#[x_kube(validation = Rule::new("!has(self.certSecretRef) || self.mode != 'Disable'").message("a client certificate needs TLS"))]
pub struct Tls {
    /// VerifyFull checks the server's certificate and name, VerifyCa only the certificate.
    /// Require encrypts without checking, and Disable does not encrypt.
    #[serde(default)]
    pub mode: TlsMode,
    /// PEM certificates to trust in place of the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretKeyRef>,
    /// The client's PEM certificate chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_secret_ref: Option<SecretKeyRef>,
    /// The client certificate's PEM private key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_secret_ref: Option<SecretKeyRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsMode {
    #[default]
    VerifyFull,
    VerifyCa,
    Require,
    Disable,
}
