//! `tailrace demo`.

use std::{fs, io::ErrorKind, path::Path};

use serde_json::json;

use crate::{
    manifests::Manifests,
    output::{Failure, Format},
    run,
};

const MANIFESTS: &str = "tailrace.yaml";
const DATABASE: &str = "replica.db";
const TABLES: [&str; 2] = ["products", "orders"];
const ROWS_SHOWN: u32 = 20;

macro_rules! embed {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("example/", $path)))),*] };
}

/// The manifests come last, so that their presence says that the rest was written.
const EXAMPLE: [(&str, &str); 5] = embed![
    "drop/products.csv",
    "drop/orders.csv",
    "drop/changes/0001.csv",
    "drop/changes/0002.csv",
    "tailrace.yaml"
];

pub async fn demo(folder: &Path, format: Format) -> Result<(), Failure> {
    write_example(folder)?;
    let manifests = folder.join(MANIFESTS);
    let report = run::run(
        Manifests::read(std::slice::from_ref(&manifests))?.into_task(None)?,
        run::options(true),
        None,
    )
    .await?;
    let mut text =
        format!("Replicated {} into {}.\n", folder.join("drop").display(), folder.join(DATABASE).display());
    text += &format!("{}\n", run::summary(&report));
    let mut tables = serde_json::Map::new();
    for table in TABLES {
        let rows = tailrace_sqlite::preview(&folder.join(DATABASE), table, ROWS_SHOWN)?;
        text += &format!("\n{table}\n{}", grid(&rows));
        tables.insert(table.to_owned(), json!({"columns": rows.first(), "rows": rows.get(1..)}));
    }
    text += &format!(
        "\nTo go on, keep the task running and add a change file:\n  tailrace run -f {} &\n  echo 'INSERT,products,5,Tray,12.00' > {}",
        shell_word(&manifests),
        shell_word(&folder.join("drop/changes/0003.csv")),
    );
    format.print(&json!({"status": report, "tables": tables}), &text)
}

/// Overwrites nothing. An example that is there already is run as it is, with the user's additions.
fn write_example(folder: &Path) -> Result<(), Failure> {
    let in_the_way = |name: &str, cause: &dyn std::fmt::Display| {
        let message = format!("{}: {cause}", folder.join(name).display());
        Failure::usage("folder-in-use", message, "name another folder, as in `tailrace demo my-demo`")
    };
    let read = |name: &str| match fs::read(folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| in_the_way(name, &error)),
    };
    let (_, manifests) = EXAMPLE[EXAMPLE.len() - 1];
    if read(MANIFESTS)?.is_some_and(|found| found == manifests.as_bytes()) {
        return Ok(());
    }
    for (name, content) in EXAMPLE.into_iter().chain([(DATABASE, "")]) {
        if read(name)?.is_some_and(|found| found != content.as_bytes()) {
            return Err(in_the_way(name, &"the demo needs this name, and the file is not the demo's"));
        }
    }
    for (name, content) in EXAMPLE {
        let path = folder.join(name);
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, content));
        written.map_err(|error| in_the_way(name, &error))?;
    }
    Ok(())
}

fn grid(rows: &[Vec<Option<String>>]) -> String {
    let text = |cell: &Option<String>| cell.clone().unwrap_or_else(|| "NULL".to_owned());
    let width = |column: usize| rows.iter().map(|row| text(&row[column]).chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<Option<String>>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("  {:1$}", text(cell), width(column)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn shell_word(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
