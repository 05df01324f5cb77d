//! `tailrace sqlserver-log`.

use std::{io, path::PathBuf};

use tailrace_model::{Error, queue};
use tailrace_sqlserver_backups::Dump;
use tokio::task::spawn_blocking;

use crate::output::Failure;

const QUEUE_BYTES: u32 = 4 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the committed changes in log backups and log files as JSON lines
    Dump {
        /// Log backups or .ldf files, and a full backup or .mdf for the catalog; or folders of them
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// The database, if the backups are of several
        #[arg(long, value_name = "NAME")]
        database: Option<String>,
        /// Decrypt Always Encrypted columns with the master keys in this PFX or PEM file
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
        /// The PFX file's password
        #[arg(
            long,
            env = "TAILRACE_KEYS_PASSWORD",
            hide_env_values = true,
            default_value = "",
            hide_default_value = true
        )]
        keys_password: String,
    },
}

impl Command {
    pub async fn run(self) -> Result<(), Failure> {
        let Self::Dump { files, database, keys, keys_password } = self;
        let open = move || Dump::open(&files, database.as_deref(), keys.as_deref(), &keys_password);
        let (dump, printer) = spawn_blocking(open).await.map_err(Error::from)??;
        let ((events, to_sort), (sorted, to_print)) =
            (queue::bounded(QUEUE_BYTES), queue::bounded(QUEUE_BYTES));
        let reading = spawn_blocking(move || dump.read(&events));
        let printing =
            spawn_blocking(move || printer.print(to_print, &mut io::BufWriter::new(io::stdout().lock())));
        // The sorter hands the reader's fault to the printer, which reports it after all that came before.
        drop(tailrace_engine::sort(to_sort, async { reading.await? }, sorted).await);
        match printing.await.map_err(Error::from)? {
            // As after `| head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => Ok(outcome??),
        }
    }
}
