//! Throwaway object stores on loopback: MinIO for S3, and Azurite for Azure.

use std::{net::Ipv4Addr, process::Stdio};

use anyhow::{Result, ensure};
use object_store::{ObjectStoreExt, aws::AmazonS3Builder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

use super::tool;
use crate::{eventually, project::SECRET};

const ACCOUNT: &str = "tailrace";
/// Also valid as base64, which Azure's keys are.
const KEY: &str = "c3dvcmRmaXNoLTQ3MTEh";

const CREATE_CONTAINER: &str = "
    const {ContainerClient, StorageSharedKeyCredential} = require('@azure/storage-blob');
    const [url, account, key] = process.argv.slice(1);
    new ContainerClient(url, new StorageSharedKeyCredential(account, key), {retryOptions: {maxTries: 1}}).createIfNotExists();";

/// It has one empty bucket, and stops when it is dropped.
pub struct ObjectStore {
    pub location: Value,
    _server: Child,
    _data: TempDir,
}

impl ObjectStore {
    /// What the Secret [`SECRET`] must hold for either store.
    pub fn credentials() -> Value {
        json!({"AWS_ACCESS_KEY_ID": ACCOUNT, "AWS_SECRET_ACCESS_KEY": KEY, "azureKey": KEY})
    }

    pub async fn minio() -> Result<Self> {
        let (data, address) = (TempDir::new()?, free_address()?);
        std::fs::create_dir_all(data.path().join("disk/lake"))?;
        let mut command = Command::new(tool("minio/bin/minio")?);
        command.args(["server", "disk", "--certs-dir", "certs", "--address", &address]);
        command.envs([
            ("MINIO_ROOT_USER", ACCOUNT),
            ("MINIO_ROOT_PASSWORD", KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let server = start(command, &data)?;
        eventually("MinIO", async || {
            let (mut stream, mut answer) = (TcpStream::connect(&address).await?, String::new());
            stream
                .write_all(
                    format!("GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes(),
                )
                .await?;
            stream.read_to_string(&mut answer).await?;
            ensure!(answer.contains(" 200 "), "{answer}");
            Ok(())
        })
        .await?;
        let s3 = json!({"bucket": "lake", "prefix": "a b/c", "endpoint": format!("http://{address}"), "credentialsSecretRef": {"name": SECRET}});
        Ok(Self { location: json!({"s3": s3}), _server: server, _data: data })
    }

    /// Puts a file into MinIO's location.
    pub async fn put(&self, path: &str, content: Vec<u8>) -> Result<()> {
        let setting = |name: &str| self.location["s3"][name].as_str().unwrap_or_default();
        let client = AmazonS3Builder::new().with_endpoint(setting("endpoint")).with_allow_http(true);
        let client = client
            .with_access_key_id(ACCOUNT)
            .with_secret_access_key(KEY)
            .with_bucket_name(setting("bucket"));
        let path = object_store::path::Path::parse(format!("{}/{path}", setting("prefix")))?;
        Ok(client.build()?.put(&path, content.into()).await.map(drop)?)
    }

    pub async fn azurite() -> Result<Self> {
        let (data, address) = (TempDir::new()?, free_address()?);
        let (host, port) = address.split_once(':').unwrap_or_default();
        let mut command = Command::new(tool("node/bin/node")?);
        command.arg(tool("azurite/node_modules/.bin/azurite-blob")?).args([
            "--blobHost",
            host,
            "--blobPort",
            port,
        ]);
        command.args(["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry", "--silent"]);
        command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
        let (server, endpoint) = (start(command, &data)?, format!("http://{address}/{ACCOUNT}"));
        eventually("Azurite", async || {
            TcpStream::connect(&address).await?;
            let mut create = Command::new(tool("node/bin/node")?);
            create.current_dir(tool("azurite")?).args([
                "-e",
                CREATE_CONTAINER,
                &format!("{endpoint}/lake"),
                ACCOUNT,
                KEY,
            ]);
            let output = create.output().await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })
        .await?;
        let credentials = json!({"name": SECRET, "key": "azureKey"});
        let azure = json!({"account": ACCOUNT, "container": "lake", "prefix": "a b/c", "endpoint": endpoint, "credentialsSecretRef": credentials});
        Ok(Self { location: json!({"azure": azure}), _server: server, _data: data })
    }
}

fn free_address() -> Result<String> {
    Ok(format!("127.0.0.1:{}", crate::free_port(Ipv4Addr::LOCALHOST)?))
}

fn start(mut command: Command, folder: &TempDir) -> Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command.current_dir(folder).kill_on_drop(true).spawn()?)
}
