//! `tailrace check`.

use crate::{
    connectors::LocalTask,
    output::{Failure, Format},
};

pub async fn check(local: LocalTask, format: Format) -> Result<(), Failure> {
    let findings = tailrace_engine::check(&local.task, &local.connectors).await;
    let warnings = findings.warnings.iter().map(|warning| format!("warning: {warning}"));
    let verdict = match findings.faults.len() {
        0 => "The task can run.".to_owned(),
        1 => "1 fault to mend.".to_owned(),
        count => format!("{count} faults to mend."),
    };
    let lines: Vec<_> =
        findings.faults.iter().map(ToString::to_string).chain(warnings).chain([verdict]).collect();
    format.print(
        &serde_json::json!({ "faults": findings.faults, "warnings": findings.warnings }),
        &lines.join("\n"),
    )?;
    if findings.faults.is_empty() { Ok(()) } else { Err(Failure::Reported) }
}
