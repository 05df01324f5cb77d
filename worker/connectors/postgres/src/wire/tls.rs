//! The TLS modes, and the hash that binds a SCRAM login to its channel.

use std::{fmt::Display, sync::Arc};

use aws_lc_rs::digest;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use secrecy::ExposeSecret;
use tailrace_crds::{SecretKeyRef, Tls, TlsMode};
use tailrace_model::{Environment, Error, Result};
use x509_cert::{Certificate, der::Decode};

/// `None` if TLS is disabled.
pub fn configure(tls: &Tls, env: &dyn Environment) -> Result<Option<ClientConfig>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::internal)?;
    let nameless = |roots| Arc::new(AnyName { roots, algorithms });
    let builder = match tls.mode {
        TlsMode::Disable => return Ok(None),
        TlsMode::VerifyFull => builder.with_root_certificates(roots(tls, env)?),
        TlsMode::VerifyCa => {
            builder.dangerous().with_custom_certificate_verifier(nameless(Some(roots(tls, env)?)))
        }
        TlsMode::Require => builder.dangerous().with_custom_certificate_verifier(nameless(None)),
    };
    let (Some(chain), Some(key)) = (&tls.cert_secret_ref, &tls.key_secret_ref) else {
        return Ok(Some(builder.with_no_client_auth()));
    };
    let private_key = PrivateKeyDer::from_pem_slice(env.secret(key)?.expose_secret())
        .map_err(|_| unusable(key, "it holds no unencrypted PEM private key"))?;
    let config = builder.with_client_auth_cert(certificates(chain, env)?, private_key);
    config.map(Some).map_err(|error| unusable(key, error))
}

fn roots(tls: &Tls, env: &dyn Environment) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match &tls.ca_secret_ref {
        Some(reference) => {
            for certificate in certificates(reference, env)? {
                roots.add(certificate).map_err(|error| unusable(reference, error))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    Ok(roots)
}

fn certificates(reference: &SecretKeyRef, env: &dyn Environment) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(env.secret(reference)?.expose_secret()).collect();
    parsed
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(reference, "it holds no PEM certificate"))
}

fn unusable(reference: &SecretKeyRef, cause: impl Display) -> Error {
    let message = format!("key {} of Secret {} cannot be used: {cause}", reference.key, reference.name);
    Error::setup("bad-secret", message, "store the PEM text that the Endpoint's tls field asks for")
}

/// `tls-server-end-point` of RFC 5929, or `None` if the signature's algorithm names no hash.
pub fn channel_binding(certificate: &[u8]) -> Option<Vec<u8>> {
    let signature = Certificate::from_der(certificate).ok()?.signature_algorithm.oid.to_string();
    // RSA, then ECDSA. SHA-1 gives way to SHA-256.
    let hash = match signature.strip_prefix("1.2.840.")? {
        "113549.1.1.5" | "113549.1.1.11" | "10045.4.1" | "10045.4.3.2" => &digest::SHA256,
        "113549.1.1.12" | "10045.4.3.3" => &digest::SHA384,
        "113549.1.1.13" | "10045.4.3.4" => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}

/// Accepts any name, and without `roots` any issuer. The server must still hold the certificate's key.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
