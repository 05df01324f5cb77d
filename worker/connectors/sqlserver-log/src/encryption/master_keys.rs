//! The RSA keys that column keys are wrapped with.

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{
        KeyPair, OAEP_SHA1_MGF1SHA1, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, PrivateDecryptingKey,
    },
    signature::{self, KeyPair as _, UnparsedPublicKey},
};
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::ExposeSecret;
use tailrace_crds::AlwaysEncrypted;
use tailrace_model::{Environment, Error, Result};

use super::ColumnKey;
use crate::bytes::Fields;

#[derive(Default)]
pub struct MasterKeys(Vec<MasterKey>);

struct MasterKey {
    public: UnparsedPublicKey<Vec<u8>>,
    private: OaepPrivateDecryptingKey,
}

/// A version, two lengths, the master key's path, the ciphertext, and a signature of all that.
struct Wrapped<'a> {
    signed: &'a [u8],
    ciphertext: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Wrapped<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (path_bytes, key_bytes) = (bytes.size_at(1)?, bytes.size_at(3)?);
        let (signed, signature) = bytes.split_at_checked(5 + path_bytes + key_bytes)?;
        let is_wrapped =
            bytes[0] == 1 && signature.len() == key_bytes && matches!(key_bytes, 256 | 384 | 512);
        is_wrapped.then(|| Self { signed, ciphertext: &signed[5 + path_bytes..], signature })
    }
}

pub fn is_wrapped_key(bytes: &[u8]) -> bool {
    Wrapped::parse(bytes).is_some()
}

impl MasterKeys {
    pub fn from_settings(settings: &AlwaysEncrypted, environment: &dyn Environment) -> Result<Self> {
        let password = settings.password_secret_ref.as_ref().map(|secret| environment.secret_text(secret));
        let (file, password) = (environment.secret(&settings.keys_secret_ref)?, password.transpose()?);
        let password = password.as_ref().map_or("", |password| password.expose_secret());
        let reference = &settings.keys_secret_ref;
        Self::read(file.expose_secret(), password).map_err(|error| {
            error.concerning(format_args!("key {} of Secret {}", reference.key, reference.name))
        })
    }

    /// A PFX file, or PEM without a password. Either may hold several keys.
    pub fn read(file: &[u8], password: &str) -> Result<Self> {
        const SEQUENCE: u8 = 0x30;
        let bad = |cause: &str, remedy| Error::setup("bad-master-keys", cause, remedy);
        let pairs: Vec<_> = if file.first() == Some(&SEQUENCE) {
            // A password from `echo` or an editor ends in a line break.
            let open = |password| p12_keystore::Pkcs12Archive::from_pkcs12(file, password);
            let archive = open(password).or_else(|_| open(password.trim_end_matches(['\r', '\n'])));
            let archive = archive.map_err(|_| {
                bad(
                    "the PFX file does not open with this password",
                    "correct the password, or export the file again",
                )
            })?;
            archive.keys.iter().map(|bag| KeyPair::from_pkcs8(bag.key.as_der())).collect()
        } else {
            let keys =
                PrivateKeyDer::pem_slice_iter(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file))
                    .flatten();
            keys.map(|key| {
                KeyPair::from_pkcs8(key.secret_der()).or_else(|_| KeyPair::from_der(key.secret_der()))
            })
            .collect()
        };
        let keys: Vec<_> = pairs.iter().flatten().filter_map(MasterKey::new).collect();
        match keys.is_empty() {
            true => Err(bad(
                "it holds no RSA private key of at least 2048 bits",
                "export the certificates with their private keys, as a PFX file or as PEM without a password",
            )),
            false => Ok(Self(keys)),
        }
    }

    /// `None` unless one of these keys signed it.
    pub fn unwrap_root(&self, wrapped: &[u8]) -> Option<[u8; 32]> {
        let Wrapped { signed, ciphertext, signature } = Wrapped::parse(wrapped)?;
        let key = self.0.iter().find(|key| key.public.verify(signed, signature).is_ok())?;
        let mut buffer = vec![0; key.private.min_output_size()];
        [&OAEP_SHA1_MGF1SHA1, &OAEP_SHA256_MGF1SHA256].into_iter().find_map(|padding| {
            <[u8; 32]>::try_from(&*key.private.decrypt(padding, ciphertext, &mut buffer, None).ok()?).ok()
        })
    }

    pub fn unwrap(&self, wrapped: &[u8]) -> Option<ColumnKey> {
        ColumnKey::new(&self.unwrap_root(wrapped)?)
    }
}

impl MasterKey {
    fn new(pair: &KeyPair) -> Option<Self> {
        let private = PrivateDecryptingKey::from_pkcs8(pair.as_der().ok()?.as_ref()).ok()?;
        let public = UnparsedPublicKey::new(
            &signature::RSA_PKCS1_2048_8192_SHA256,
            pair.public_key().as_ref().to_vec(),
        );
        Some(Self { public, private: OaepPrivateDecryptingKey::new(private).ok()? })
    }
}
