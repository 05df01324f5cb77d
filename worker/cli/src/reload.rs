//! `tailrace reload`.

use std::path::PathBuf;

use tailrace_model::Error;

use crate::{
    manifests::Manifests,
    output::{Failure, Format},
    run,
};

#[derive(clap::Args)]
pub struct Reload {
    /// The ReplicationTask. With -f it is needed only if the manifests have several
    #[arg(required_unless_present = "paths")]
    task: Option<String>,
    /// A pattern of the tables to load again; may be repeated
    #[arg(short, long = "table", value_name = "PATTERN", required = true)]
    tables: Vec<String>,
    /// Run the task from these manifests until it has caught up, rather than ask its worker in the cluster
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The task's namespace. By default, the kube context's
    #[arg(short, long, conflicts_with = "paths")]
    namespace: Option<String>,
}

impl Reload {
    pub async fn run(self, format: Format) -> Result<(), Failure> {
        let request = tailrace_crds::Reload {
            id: format!("cli-{}", jiff::Timestamp::now().as_microsecond()),
            tables: self.tables,
        };
        if self.paths.is_empty() {
            tailrace_cluster::request_reload(
                self.namespace.as_deref(),
                &self.task.unwrap_or_default(),
                &request,
            )
            .await?;
            let text = format!(
                "Asked for the reload {}. The status shows it as lastReload once it has begun.",
                request.id
            );
            return format.print(&request, &text);
        }
        let mut local = Manifests::read(&self.paths)?.into_task(self.task.as_deref())?;
        local.task.spec.reloads.push(request.clone());
        let report = run::run(local, run::options(true), None).await?;
        match report.warnings.iter().find(|warning| warning.message.contains(&request.id)) {
            Some(refusal) => Err(Error::setup(&refusal.code, &refusal.message, &refusal.remedy).into()),
            None => format.print(&report, &run::summary(&report)),
        }
    }
}
