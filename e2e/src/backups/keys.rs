//! Always Encrypted keys and cells. OpenSSL makes the keys, the PFX file and the wrapping.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{
    cipher::{AES_256, EncryptionContext, PaddedBlockEncryptingKey, UnboundCipherKey},
    hmac,
};
use tempfile::TempDir;

use super::utf16;

pub struct KeyFiles(TempDir);

impl KeyFiles {
    /// A master key and its certificate for each name.
    pub fn new(names: &[&str]) -> Result<Self> {
        let files = Self(TempDir::new()?);
        for name in names {
            files.openssl(&format!(
                "req -x509 -newkey rsa:2048 -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt"
            ))?;
        }
        Ok(files)
    }

    pub fn openssl(&self, arguments: &str) -> Result<Vec<u8>> {
        let tools =
            std::env::var_os("TAILRACE_E2E_TOOLS").context("TAILRACE_E2E_TOOLS is unset: use e2e/run")?;
        let program = Path::new(&tools).join(format!("postgresql-{}/bin/openssl", crate::postgres::LATEST));
        let output = Command::new(program).args(arguments.split(' ')).current_dir(self.0.path()).output()?;
        ensure!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.path().join(file))?)
    }

    pub fn write(&self, file: &str, content: &[u8]) -> Result<()> {
        Ok(fs::write(self.0.path().join(file), content)?)
    }

    /// A column key as `sys.column_encryption_key_values` has it.
    pub fn wrap(&self, master: &str, key: &[u8; 32]) -> Result<Vec<u8>> {
        let path = utf16(&format!("currentuser/my/{master}"));
        self.write("input", key)?;
        let ciphertext = self.openssl(&format!(
            "pkeyutl -encrypt -inkey {master}.key -pkeyopt rsa_padding_mode:oaep -in input"
        ))?;
        let lengths = [path.len(), ciphertext.len()].map(|len| (len as u16).to_le_bytes()).concat();
        let signed = [vec![1], lengths, path, ciphertext].concat();
        self.write("input", &signed)?;
        Ok([signed, self.openssl(&format!("dgst -sha256 -sign {master}.key input"))?].concat())
    }
}

/// Without `iv`, it is deterministic.
pub fn encrypt_cell(key: &[u8; 32], iv: Option<[u8; 16]>, plaintext: &[u8]) -> Result<Vec<u8>> {
    let sign =
        |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref().to_vec();
    let derive = |purpose| {
        let algorithm = "AEAD_AES_256_CBC_HMAC_SHA256";
        sign(
            key,
            &utf16(&format!(
                "Microsoft SQL Server cell {purpose} key with encryption algorithm:{algorithm} and key length:256"
            )),
        )
    };
    let iv = iv.unwrap_or(sign(&derive("IV"), plaintext)[..16].try_into()?);
    let (cipher, mut body) = (UnboundCipherKey::new(&AES_256, &derive("encryption"))?, plaintext.to_vec());
    PaddedBlockEncryptingKey::cbc_pkcs7(cipher)?
        .less_safe_encrypt(&mut body, EncryptionContext::Iv128(iv.into()))?;
    let tag = sign(&derive("MAC"), &[&[1], &iv[..], &body, &[1]].concat());
    Ok([&[1], &tag[..], &iv, &body].concat())
}
