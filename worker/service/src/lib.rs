//! What both binaries need to run as a service: logs, TLS, signals, metrics and health.

use std::{
    io,
    io::IsTerminal,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use axum::{Router, http::StatusCode, routing::get};
use tokio::{
    net::ToSocketAddrs,
    signal::unix::{SignalKind, signal},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Call this first. `RUST_LOG` sets the level of Tailrace's own logs.
pub fn init(format: LogFormat, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // It fails only if a provider is installed already.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,tailrace=info"));
    // At any level these drivers log the server's messages, and below that the values of rows.
    let silenced = ["tokio_postgres=off", "tiberius=off"].into_iter().flat_map(str::parse);
    let filter = silenced.fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
    }
}

/// A token that SIGTERM or SIGINT cancels.
pub fn stop_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        stop.cancel();
    });
    Ok(token)
}

/// Every interface of a pod: both IP versions, or only the old one where the kernel has no other.
pub fn any_address(port: u16) -> [SocketAddr; 2] {
    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
}

/// Serves `/metrics` and `/healthz` until the handle is dropped. Health says only that the process
/// answers: restarting it would not mend a database.
pub async fn serve(
    address: impl ToSocketAddrs,
    before_scrape: impl Fn() + Clone + Send + Sync + 'static,
) -> io::Result<AbortOnDropHandle<io::Result<()>>> {
    let metrics = move || async move {
        before_scrape();
        let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather());
        text.map(|text| ([("content-type", prometheus::TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new().route("/healthz", get(|| async { "ok" })).route("/metrics", get(metrics));
    let listener = tokio::net::TcpListener::bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics and health");
    Ok(AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())))
}
