//! The `tailrace` command, and the entry point of the operator's pods. Wiring only.

mod check;
mod connectors;
mod demo;
mod exceptions;
mod import;
mod infer;
mod manifests;
mod output;
mod pod;
mod progress;
mod reload;
mod run;
mod sqlserver_log;
mod yaml;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Args, Parser, Subcommand};
use manifests::Manifests;
use output::{Failure, Format};
use tailrace_service::LogFormat;

/// Database replication: a full load, then every change, exactly once.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 well, 1 a fault, 2 a bad call or manifest.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small example into a folder, replicate its files into SQLite, and show the result
    Demo {
        #[arg(value_name = "DIR", default_value = "tailrace-demo")]
        folder: PathBuf,
    },
    /// Run a task from its manifests, without a cluster
    Run {
        #[command(flatten)]
        input: Input,
        /// End once all that the source had committed at the start is applied
        #[arg(long)]
        until_caught_up: bool,
        /// Serve /metrics and /healthz on this address, such as 127.0.0.1:9090
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Test connections, settings, privileges and tables, and print what mends each lack
    Check(Input),
    /// Load tables again; each stays readable until its rows are replaced
    Reload(reload::Reload),
    /// List the rows that the error policy has logged, or mend them
    Exceptions {
        #[command(flatten)]
        input: Input,
        /// Read those rows from the source again, and run the task until it has caught up
        #[arg(long)]
        replay: bool,
    },
    /// Drop what a task created at its source, and keep the target's data
    Release(Input),
    /// Print a definition of the tables in some files, to start a file Endpoint from
    Infer(infer::Arguments),
    /// Turn another tool's task into manifests
    #[command(subcommand)]
    Import(import::Command),
    /// Read SQL Server's backups and log files
    #[command(subcommand)]
    SqlserverLog(sqlserver_log::Command),
    /// Carry out the assignment that the operator gave this pod
    #[command(hide = true)]
    Pod,
}

#[derive(Args)]
struct Input {
    /// A file or folder of manifests, Secrets included; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The ReplicationTask to use, if the manifests have several
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
}

impl Input {
    fn open(&self) -> Result<connectors::LocalTask, Failure> {
        Manifests::read(&self.paths)?.into_task(self.task.as_deref())
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log_format = if matches!(cli.command, Command::Pod) { LogFormat::Json } else { LogFormat::Text };
    tailrace_service::init(log_format, || progress::LogWriter);
    let _fail_points = fail::has_failpoints().then(fail::FailScenario::setup);
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli.command, cli.output));
        // Whatever still blocks has nothing left to commit.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    outcome.map_or_else(|failure| failure.report(cli.output), |()| ExitCode::SUCCESS)
}

async fn dispatch(command: Command, format: Format) -> Result<(), Failure> {
    match command {
        Command::Run { input, until_caught_up, listen } => {
            let report = run::run(input.open()?, run::options(until_caught_up), listen).await?;
            format.print(&report, &run::summary(&report))
        }
        Command::Demo { folder } => demo::demo(&folder, format).await,
        Command::Infer(arguments) => infer::infer(arguments, format),
        Command::Import(command) => command.run(format),
        Command::Check(input) => check::check(input.open()?, format).await,
        Command::Release(input) => {
            let local = input.open()?;
            let released = tailrace_engine::release(&local.task, &local.connectors, None).await?;
            let text = match released {
                true => "Released the source. The target's data is kept.",
                false => "The task has never run against this target, so there is nothing to release.",
            };
            format.print(&serde_json::json!({ "released": released }), text)
        }
        Command::Reload(reload) => reload.run(format).await,
        Command::Exceptions { input, replay } => exceptions::run(&input, replay, format).await,
        Command::SqlserverLog(command) => command.run().await,
        Command::Pod => pod::run().await,
    }
}
