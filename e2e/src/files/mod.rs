//! Folders of files as a test's source or target, and the programs that hold or read them.

mod source;
mod stores;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use source::{DropFolder, declare};
pub use stores::ObjectStore;
pub use target::{OutputFolder, ReadBack, header_columns};

/// A program that `e2e/run` has installed.
pub fn tool(path: &str) -> Result<PathBuf> {
    let tools = std::env::var_os("TAILRACE_E2E_TOOLS").context("TAILRACE_E2E_TOOLS is unset: use e2e/run")?;
    let program = Path::new(&tools).join(path);
    ensure!(program.exists(), "{} is missing: use e2e/run", program.display());
    Ok(program)
}

/// Runs SQL in DuckDB, in this folder. Each row is its cells with `|` between them, and NULL as `∅`.
pub fn duckdb(folder: &Path, sql: &str) -> Result<Vec<String>> {
    let mut command = std::process::Command::new(tool("duckdb/bin/duckdb")?);
    let sql = format!("SET autoinstall_known_extensions = false; {sql}");
    let output =
        command.current_dir(folder).args(["-list", "-noheader", "-nullvalue", "∅", "-c", &sql]).output()?;
    ensure!(output.status.success(), "duckdb: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect())
}
