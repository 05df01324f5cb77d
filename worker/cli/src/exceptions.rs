//! `tailrace exceptions`.

use tailrace_engine::Options;

use crate::{
    Input,
    output::{Failure, Format},
    run,
};

pub async fn run(input: &Input, replay: bool, format: Format) -> Result<(), Failure> {
    if replay {
        // First, so that the tables have followed their schema changes.
        run::run(input.open()?, run::options(true), None).await?;
        run::run(input.open()?, Options { replay_exceptions: true, ..run::options(true) }, None).await?;
    }
    let local = input.open()?;
    let exceptions = tailrace_engine::exceptions(&local.task, &local.connectors).await?;
    let lines =
        exceptions.iter().map(|it| format!("{}  {}  {}\n  {}\n", it.time, it.table, it.error, it.change));
    let verdict = match (exceptions.len(), replay) {
        (0, _) => "No exceptions.".to_owned(),
        (count, false) => format!("Exceptions: {count}."),
        (count, true) => format!(
            "Exceptions left: {count}. The target still refuses these rows, or they cannot be read by key and their tables need a reload."
        ),
    };
    format.print(&exceptions, &lines.chain([verdict]).collect::<String>())?;
    if replay && !exceptions.is_empty() { Err(Failure::Reported) } else { Ok(()) }
}
