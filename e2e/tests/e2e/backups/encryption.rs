//! Always Encrypted.

use base64::{Engine, prelude::BASE64_STANDARD};
use tailrace_e2e::{
    backups::{KeyFiles, encrypt_cell, utf16},
    project::SECRET,
};
use tailrace_sqlserver_log::{
    encryption::{ColumnKey, MasterKeys},
    values::{Base, CodePage, SqlType},
};

use super::*;

fn unhex(text: &Value) -> Vec<u8> {
    hex::decode(text.as_str().unwrap()).unwrap()
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_cells_decrypt_and_any_altered_byte_fails_them() -> Result<()> {
    let vectors = corpus_json("sqlclient/aead-cells.json")?;
    assert_eq!(vectors.as_array().unwrap().len(), 24);
    for vector in vectors.as_array().unwrap() {
        let (root, mut cell, plaintext) =
            (unhex(&vector["key"]).try_into().unwrap(), unhex(&vector["cell"]), unhex(&vector["plaintext"]));
        let (key, iv) = (
            ColumnKey::new(&root).unwrap(),
            (vector["deterministic"] == false).then(|| cell[33..49].try_into().unwrap()),
        );
        assert_eq!(key.decrypt(&cell).as_ref(), Some(&plaintext));
        assert!(encrypt_cell(&root, iv, &plaintext)? == cell, "the tests' own cells are made alike");
        assert_eq!(ColumnKey::new(&[0; 32]).unwrap().decrypt(&cell), None);
        for index in (0..cell.len()).step_by(cell.len() / 40) {
            cell[index] ^= 1;
            assert_eq!(key.decrypt(&cell), None);
            cell[index] ^= 1;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_column_keys_unwrap_with_their_certificate() -> Result<()> {
    let file = fs::read(corpus("sqlclient/Certificate.pfx")?)?;
    assert_eq!(MasterKeys::read(&file, "wrong").err().unwrap().problem.code, "bad-master-keys");
    let (keys, vectors) =
        (MasterKeys::read(&file, "P@zzw0rD!SqlvN3x+")?, corpus_json("sqlclient/wrapped-keys.json")?);
    assert_eq!(vectors.as_array().unwrap().len(), 3);
    for vector in vectors.as_array().unwrap() {
        let mut wrapped = unhex(&vector["encrypted_cek"]);
        assert_eq!(keys.unwrap_root(&wrapped).map(Vec::from), Some(unhex(&vector["cek"])));
        wrapped[9] ^= 1;
        assert_eq!(keys.unwrap_root(&wrapped), None);
    }
    Ok(())
}

#[test]
fn plaintext_is_converted_from_the_drivers_forms() -> Result<()> {
    for (base, scale, plaintext, expected) in [
        (Base::Bit, 0, "0100000000000000", "true"),
        (Base::TinyInt, 0, "c800000000000000", "200"),
        (Base::Int, 0, "feffffffffffffff", "-2"),
        (Base::Money, 0, "0100000002000000", "429496.7298"),
        (Base::SmallMoney, 0, "fffffffff0d8ffff", "-1.0000"),
        (Base::Decimal, 2, "0039300000000000000000000000000000", "-123.45"),
        (Base::DateTime, 0, "e4b40000d925da00", "2026-10-15 13:14:15.123"),
        (Base::SmallDateTime, 0, "e4b41a03", "2026-10-15 13:14:00"),
        (Base::Time, 3, "30b2aaf46e", "13:14:15.123"),
        (Base::DateTimeOffset, 3, "30e221315e3f4a0b7800", "2026-10-15 13:14:15.123 +02:00"),
        (Base::Char, 0, "e9", "é   "),
        (Base::NVarChar, 0, "e565", "日"),
    ] {
        let (sql_type, mut cell) =
            (SqlType { base, max_length: 4, precision: 9, scale, code_page: CodePage(1252) }, Vec::new());
        sql_type.pack_plaintext(&hex::decode(plaintext)?, &mut cell).unwrap();
        assert_eq!(tailrace_model::Value::unpack(sql_type.data_type(), &cell)?.to_string(), expected);
    }
    Ok(())
}

/// Both keys in one file, under AES-256.
fn pfx(files: &KeyFiles, password: &str) -> Result<Vec<u8>> {
    use p12_keystore::{
        Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain,
    };
    let mut store = KeyStore::new();
    for name in ["one", "two"] {
        let key = PrivateKey::from_der(
            &files.openssl(&format!("pkcs8 -topk8 -nocrypt -outform DER -in {name}.key"))?,
        )?;
        let certificate =
            Certificate::from_der(&files.openssl(&format!("x509 -outform DER -in {name}.crt"))?)?;
        store.add_entry(
            name,
            KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new(
                name.as_bytes().to_vec(),
                key,
                [certificate],
            )),
        );
    }
    Ok(store
        .writer(password)
        .encryption_algorithm(EncryptionAlgorithm::PbeWithHmacSha256AndAes256)
        .encryption_iterations(10)
        .mac_iterations(10)
        .write()?)
}

#[tokio::test]
async fn columns_are_decrypted_with_the_keys_and_are_bytes_without() -> Result<()> {
    let (files, mut spec) = (
        KeyFiles::new(&["one", "two", "other"])?,
        TableSpec::new("pets", "id:int name:nvarchar legs:int").keyed().with_cdc(),
    );
    spec.columns[1..].iter_mut().for_each(|column| column.is_encrypted = true);
    let (mut scene, keys) = (Scene::with(spec)?, [[1; 32], [2; 32]]);
    for wrapped in [files.wrap("one", &keys[0])?, files.wrap("two", &keys[1])?] {
        scene.database.transact(|database, transaction| database.add_column_key(transaction, &wrapped));
    }
    let name = |name: &str| encrypt_cell(&keys[0], None, &utf16(name));
    let legs = bytes(encrypt_cell(&keys[1], Some([9; 16]), &4_i64.to_le_bytes())?);
    scene.add(&[int(1), bytes(name("secret dog")?), legs.clone()]);
    scene.full()?;
    scene.add(&[int(2), bytes(name("secret cat")?), Stored::Null]);
    scene.log()?;
    assert!(scene.run().await?[1] == format!("2|{}|∅", hex::encode(name("secret cat")?)));

    files.write("password", b"pass word")?;
    let reference = |key| json!({"name": "keys", "key": key});
    scene.set(json!({"alwaysEncrypted": {"keysSecretRef": reference("file"), "passwordSecretRef": {"name": SECRET, "key": "pfx"}}}));
    scene.project.secret["pfx"] = "pass word\n".into();
    let mut with_keys = |file: Vec<u8>| {
        let mut secret = tailrace_e2e::project::secret("keys", json!({}));
        secret["data"] = json!({"file": BASE64_STANDARD.encode(file)});
        scene.replica = SqliteFile::new()?;
        (scene.project.target, scene.project.others) = (scene.replica.endpoint(), vec![secret]);
        anyhow::Ok((
            scene.project.spawn(&["run", "--until-caught-up"], &[])?,
            std::mem::replace(&mut scene.replica, SqliteFile::new()?),
        ))
    };
    let pem =
        [files.read("one.crt")?, files.read("one.key")?, files.openssl("rsa -traditional -in two.key")?]
            .concat();
    for file in [pfx(&files, "pass word")?, pem.clone()] {
        let (process, replica) = with_keys(file)?;
        let log = process.wait().await?.expect_code(0)?.stderr;
        assert_eq!(replica.lines(Scene::PETS)?, ["1|secret dog|4", "2|secret cat|∅"]);
        assert!(
            log.contains("the target will hold the Always Encrypted columns of table dbo.pets as plaintext")
                && !log.contains("secret"),
            "{log}"
        );
    }
    for (file, code) in [
        (
            files.openssl("pkcs12 -export -inkey other.key -in other.crt -passout pass:wrong")?,
            "bad-master-keys",
        ),
        (files.read("one.crt")?, "bad-master-keys"),
        (files.read("other.key")?, "wrong-master-key"),
        (
            files.openssl(
                "pkcs12 -export -inkey one.key -in one.crt -certfile two.crt -passout file:password",
            )?,
            "decryption-failed",
        ),
    ] {
        let (process, _replica) = with_keys(file)?;
        let log = process.wait().await?.expect_code(1)?.stderr;
        assert!(log.contains(code) && !log.contains("secret"), "{log}");
    }

    let path = scene.project.path().join("keys.pem");
    fs::write(&path, pem)?;
    let mut altered = name("secret owl")?;
    altered[60] ^= 1;
    scene.add(&[int(3), bytes(altered), legs]);
    scene.log()?;
    let lines = json_lines(&dump(&["--keys".into(), path, scene.path("")]).await?.expect_code(1)?.stdout)?;
    assert_eq!(
        json!([lines[1]["after"]["name"], lines[2]["error"]["code"]]),
        json!(["secret cat", "decryption-failed"])
    );
    Ok(())
}
