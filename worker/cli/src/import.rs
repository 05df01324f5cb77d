//! `tailrace import`.

use std::path::PathBuf;

use serde_json::Value;
use tailrace_import::{Fate, dms};

use crate::{
    manifests,
    output::{Failure, Format},
    yaml,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print manifests for an AWS DMS task, after a list of what became of each setting
    Dms(Dms),
}

#[derive(clap::Args)]
pub struct Dms {
    /// The JSON files of one task: table mappings, task settings, an S3 source's table definitions
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The ReplicationTask's name
    #[arg(long, default_value = "imported")]
    name: String,
    /// The name of the Endpoint to read from
    #[arg(long, default_value = "source")]
    source: String,
    /// The name of the Endpoint to write to
    #[arg(long, default_value = "target")]
    target: String,
    /// As the task was created with
    #[arg(long, default_value = "full-load-and-cdc", value_parser = ["full-load", "cdc", "full-load-and-cdc"])]
    migration_type: String,
    /// For table definitions: the S3 source's BucketName
    #[arg(long)]
    bucket: Option<String>,
    /// Its BucketFolder
    #[arg(long, requires = "bucket")]
    bucket_folder: Option<String>,
    /// Its CdcPath
    #[arg(long, requires = "bucket")]
    cdc_path: Option<String>,
}

impl Command {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        let Self::Dms(Dms { files, name, source, target, migration_type, bucket, bucket_folder, cdc_path }) =
            self;
        let (loads, follows_changes) = (migration_type != "cdc", migration_type != "full-load");
        let options =
            dms::Options { name, source, target, loads, follows_changes, bucket, bucket_folder, cdc_path };
        let documents = files.iter().map(|file| {
            let bytes = std::fs::read(file).map_err(|error| manifests::unreadable(file, &error))?;
            let document =
                serde_json::from_str::<Value>(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| {
                    Failure::usage(
                        "cannot-import",
                        format!("{} is not JSON: {error}", file.display()),
                        "mend it there",
                    )
                })?;
            match document.to_string().contains(char::REPLACEMENT_CHARACTER) {
                true => Err(Failure::usage(
                    "cannot-import",
                    format!("{} is not UTF-8", file.display()),
                    "save it as UTF-8",
                )),
                false => Ok((file.display().to_string(), document)),
            }
        });
        let import = dms::import(&documents.collect::<Result<Vec<_>, _>>()?, &options)?;
        let mut lines = Vec::new();
        for findings in import.settings.chunk_by(|one, next| one.fate == next.fate) {
            lines.push(match findings[0].fate {
                Fate::Unsupported => "# Unsupported:".to_owned(),
                Fate::Changed => "# Changed:".to_owned(),
                Fate::CarriedOver => "# Carried over:".to_owned(),
            });
            lines.extend(findings.iter().map(|it| yaml::comment(&format!("  {}: {}", it.setting, it.note))));
        }
        for manifest in &import.manifests {
            lines.push("---".into());
            yaml::block(manifest, 0, &mut lines)?;
        }
        format.print(&import, &lines.join("\n"))
    }
}
