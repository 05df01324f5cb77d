//! A cell in AEAD_AES_256_CBC_HMAC_SHA256: a version, a tag, an IV and the ciphertext.

use aws_lc_rs::{
    cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey},
    constant_time, hmac,
};

use crate::{
    Unreadable,
    values::{Base, SqlType},
};

const VERSION: u8 = 1;

pub struct ColumnKey {
    cipher: PaddedBlockDecryptingKey,
    mac: hmac::Key,
}

impl ColumnKey {
    pub fn new(root: &[u8; 32]) -> Option<Self> {
        let derive = |purpose: &str| {
            let label = format!(
                "Microsoft SQL Server cell {purpose} key with encryption algorithm:\
                AEAD_AES_256_CBC_HMAC_SHA256 and key length:256"
            );
            let label: Vec<_> = label.encode_utf16().flat_map(u16::to_le_bytes).collect();
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, root), &label)
        };
        let cipher = UnboundCipherKey::new(&AES_256, derive("encryption").as_ref()).ok()?;
        let mac = hmac::Key::new(hmac::HMAC_SHA256, derive("MAC").as_ref());
        Some(Self { cipher: PaddedBlockDecryptingKey::cbc_pkcs7(cipher).ok()?, mac })
    }

    /// `None` unless the cell was made with this key and is unchanged. Deterministic and randomized
    /// cells differ only in how their IV was chosen.
    pub fn decrypt(&self, cell: &[u8]) -> Option<Vec<u8>> {
        let (tag, body) = cell.strip_prefix(&[VERSION])?.split_first_chunk::<32>()?;
        let mut expected = hmac::Context::with_key(&self.mac);
        [&[VERSION], body, &[size_of_val(&VERSION) as u8]].iter().for_each(|part| expected.update(part));
        constant_time::verify_slices_are_equal(expected.sign().as_ref(), tag).ok()?;
        let (iv, ciphertext) = body.split_first_chunk::<16>()?;
        let mut buffer = ciphertext.to_vec();
        let len = self.cipher.decrypt(&mut buffer, DecryptionContext::Iv128(iv.into())).ok()?.len();
        buffer.truncate(len);
        Some(buffer)
    }
}

impl SqlType {
    /// Appends the value of a cell that one of these keys has made.
    pub fn pack_encrypted(
        self,
        keys: &[ColumnKey],
        cell: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Unreadable> {
        let plaintext = keys.iter().find_map(|key| key.decrypt(cell)).ok_or_else(|| {
            let cause =
                "an encrypted value fails its check: its column key is not among ours, or it was altered";
            let remedy =
                "add that key's master key to alwaysEncrypted, and reload the table if it has been loaded";
            Unreadable::new("decryption-failed", cause, remedy)
        })?;
        self.pack_plaintext(&plaintext, out)
    }

    /// Drivers encrypt a value in the widest form of its family, not as a row would store it.
    pub fn pack_plaintext(self, plaintext: &[u8], out: &mut Vec<u8>) -> Result<(), Unreadable> {
        use Base::*;
        let as_base = |base| Self { base, ..self };
        match (self.base, <[u8; 8]>::try_from(plaintext)) {
            (Bit | TinyInt, Ok([low, 0, 0, 0, 0, 0, 0, 0])) => self.pack(&[low], out),
            (SmallInt | Int, Ok(_)) => as_base(BigInt).pack(plaintext, out),
            // The high half of money comes first, as do the days of a date.
            (Money | SmallMoney | DateTime, Ok(mut halves)) => {
                halves.rotate_left(4);
                as_base(if self.base == DateTime { DateTime } else { Money }).pack(&halves, out)
            }
            (SmallDateTime, _) if let [a, b, c, d] = *plaintext => self.pack(&[c, d, a, b], out),
            (Bit | TinyInt | SmallInt | Int | Money | SmallMoney | DateTime | SmallDateTime, _) => {
                Err(Unreadable::malformed("a decrypted value"))
            }
            (Time | DateTime2, _) => Self { scale: 7, ..self }.pack(plaintext, out),
            (DateTimeOffset, _) => {
                let unit = 10_u128.pow(7_u8.saturating_sub(self.scale).into());
                let parts = plaintext
                    .split_at_checked(5)
                    .and_then(|(ticks, rest)| Some((crate::bytes::unsigned(ticks)?, rest)));
                let (ticks, rest) = parts
                    .filter(|(ticks, _)| ticks % unit == 0)
                    .ok_or_else(|| Unreadable::malformed("a decrypted value"))?;
                self.pack(&[&(ticks / unit).to_le_bytes()[..5], rest].concat(), out)
            }
            // The server cannot pad what it cannot read, so drivers do.
            (Char | NChar | Binary, _) => {
                let padding: &[u8] = match self.base {
                    Char => b" ",
                    NChar => b" \0",
                    _ => b"\0",
                };
                let missing = self.fixed_bytes().saturating_sub(plaintext.len());
                self.pack(&[plaintext, &padding.repeat(missing / padding.len())].concat(), out)
            }
            _ => self.pack(plaintext, out),
        }
    }
}
