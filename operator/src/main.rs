//! Reconciles Endpoints and ReplicationTasks into pods. It never connects to a database, and never
//! reads a Secret.

mod conditions;
mod context;
mod controllers;
mod endpoint;
mod pods;
mod task;

use std::{process::ExitCode, sync::Arc};

use clap::Parser;
use context::Context;
use tailrace_crds::{METRICS_PORT, Period};
use tailrace_service::LogFormat;

/// The Tailrace operator.
#[derive(Parser)]
#[command(version)]
pub struct Settings {
    /// The image of the pods that it creates
    #[arg(long)]
    image: String,
    /// When those pods pull the image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: String,
    /// A namespace to serve; may be repeated. By default, all
    #[arg(long = "namespace", value_name = "NAME")]
    namespaces: Vec<String>,
    /// How long a deleted task waits for its source to be released
    #[arg(long, default_value = "2m")]
    release_timeout: Period,
    /// The port of /metrics and /healthz
    #[arg(long, default_value_t = METRICS_PORT)]
    port: u16,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let settings = Settings::parse();
    tailrace_service::init(LogFormat::Json, std::io::stderr);
    match run(settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(settings: Settings) -> Result<(), Box<dyn std::error::Error>> {
    let stop = tailrace_service::stop_signal()?;
    let _server = tailrace_service::serve(&tailrace_service::any_address(settings.port)[..], || ()).await?;
    let context = Arc::new(Context::new(kube::Client::try_default().await?, settings)?);
    stop.run_until_cancelled(controllers::run(&context)).await;
    Ok(task::let_go_of_own_namespace(&context).await?)
}
