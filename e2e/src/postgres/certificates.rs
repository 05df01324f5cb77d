//! A private certificate authority for one server.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::server::run;

/// All in PEM. The server's certificate names `localhost`, and not its address.
pub struct Certificates {
    pub ca: String,
    /// An authority that has signed nothing.
    pub other_ca: String,
    /// For the role `certified`.
    pub client_certificate: String,
    pub client_key: String,
}

impl Certificates {
    /// Leaves `server.crt` and `server.key` in the folder.
    pub(crate) fn issue(folder: &Path, openssl: impl Fn() -> Command) -> Result<Self> {
        let leaf =
            "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
        for (file, name, options) in [
            ("ca", "ca", ""),
            ("other", "other", ""),
            ("server", "localhost", leaf),
            ("client", "certified", leaf),
        ] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
                 -keyout {file}.key -out {file}.crt {options}"
            );
            run(openssl().current_dir(folder).args(arguments.split_whitespace()))?;
        }
        let read = |file| fs::read_to_string(folder.join(file));
        Ok(Self {
            ca: read("ca.crt")?,
            other_ca: read("other.crt")?,
            client_certificate: read("client.crt")?,
            client_key: read("client.key")?,
        })
    }
}
