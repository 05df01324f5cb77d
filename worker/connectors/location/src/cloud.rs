//! Builds the client of each object store.
//!
//! With a Secret the process's environment is not consulted, so no other identity can be used by
//! accident. Without one, the environment is where a cluster puts the workload identity.

use std::{sync::Arc, time::Duration};

use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
};
use secrecy::ExposeSecret;
use tailrace_crds::{AzureLocation, GcsLocation, Location, S3Location, SecretKeyRef};
use tailrace_model::{Environment, Error, Result};

use crate::objects::Objects;

/// The default of 30 seconds would cut off the copy of a large file.
const REQUEST_TIMEOUT: &str = "15m";

/// `None` for a location on a disk.
pub fn connect(location: &Location, env: &dyn Environment) -> Result<Option<Objects>> {
    let (client, bucket, prefix) = if let Some(s3) = &location.s3 {
        (s3_client(s3, env)?, format!("s3://{}", s3.bucket), &s3.prefix)
    } else if let Some(azure) = &location.azure {
        (azure_client(azure, env)?, format!("az://{}", azure.container), &azure.prefix)
    } else if let Some(gcs) = &location.gcs {
        (gcs_client(gcs, env)?, format!("gs://{}", gcs.bucket), &gcs.prefix)
    } else {
        return Ok(None);
    };
    Objects::new(client, &bucket, prefix.as_deref().unwrap_or_default()).map(Some)
}

/// Few, since the engine tries again too, and shows the fault meanwhile.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() }
}

fn secret(env: &dyn Environment, reference: &SecretKeyRef) -> Result<String> {
    Ok(env.secret_text(reference)?.expose_secret().trim().to_owned())
}

/// The client's own message may quote the credentials.
fn built(client: object_store::Result<impl ObjectStore>, remedy: &str) -> Result<Arc<dyn ObjectStore>> {
    let message = "the location's credentials or address are not well formed";
    Ok(Arc::new(client.map_err(|_| Error::setup("bad-location", message, remedy))?))
}

fn s3_client(s3: &S3Location, env: &dyn Environment) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = match &s3.credentials_secret_ref {
        Some(credentials) => {
            let [id, key] = credentials.keys();
            let id = secret(env, &id)?;
            // It goes into a request's header as it is.
            if !id.bytes().all(|byte| byte.is_ascii_graphic()) {
                let message = format!("AWS_ACCESS_KEY_ID of Secret {} is not one word", credentials.name);
                return Err(Error::setup("bad-secret", message, "store only the access key's id there"));
            }
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret(env, &key)?)
        }
        None => AmazonS3Builder::from_env(),
    };
    if let Some(region) = &s3.region {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = &s3.endpoint {
        builder = builder.with_endpoint(endpoint).with_allow_http(endpoint.starts_with("http:"));
    }
    let builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    built(
        builder.with_bucket_name(&s3.bucket).with_retry(retries()).build(),
        "check location.s3 and its Secret",
    )
}

fn azure_client(azure: &AzureLocation, env: &dyn Environment) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = match &azure.credentials_secret_ref {
        Some(key) => MicrosoftAzureBuilder::new().with_access_key(secret(env, key)?),
        None => MicrosoftAzureBuilder::from_env(),
    };
    if let Some(endpoint) = &azure.endpoint {
        builder = builder.with_endpoint(endpoint.clone()).with_allow_http(endpoint.starts_with("http:"));
    }
    let builder = builder
        .with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_account(&azure.account)
        .with_container_name(&azure.container);
    built(
        builder.with_retry(retries()).build(),
        "check location.azure, and that its Secret holds an access key",
    )
}

fn gcs_client(gcs: &GcsLocation, env: &dyn Environment) -> Result<Arc<dyn ObjectStore>> {
    let builder = match &gcs.credentials_secret_ref {
        Some(key) => GoogleCloudStorageBuilder::new().with_service_account_key(secret(env, key)?),
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let builder = builder.with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    let remedy = "check that the Secret of location.gcs holds a service account's key in JSON";
    built(builder.with_bucket_name(&gcs.bucket).with_retry(retries()).build(), remedy)
}
