//! Other people's programs, which keep the simulator and our T-SQL honest.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdin, ChildStdout, Command, Stdio},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};

use super::SqlServer;
use crate::{files::tool, postgres::PASSWORD};

/// Answers each line of hexadecimal UTF-8 with its first syntax error, by the grammar of SQL Server 2016.
const PARSE: &str = "Add-Type -Path $env:SCRIPT_DOM; $parser = [Microsoft.SqlServer.TransactSql.ScriptDom.TSql130Parser]::new($true);
    while ($line = [Console]::ReadLine()) { $faults = $null; $sql = [Text.Encoding]::UTF8.GetString([Convert]::FromHexString($line));
    $null = $parser.Parse([IO.StringReader]::new($sql), [ref] $faults); [Console]::WriteLine($faults[0].Message) }";

/// It ends with its input, when the tests do.
struct Parser {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    accepted: HashSet<String>,
}

impl Parser {
    fn start() -> Result<Self> {
        let mut command = Command::new(tool("powershell/bin/pwsh")?);
        command
            .args(["-NoProfile", "-NonInteractive", "-Command", PARSE])
            .env("SCRIPT_DOM", tool("sqlserver/ScriptDom.dll")?);
        command.env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { input, output: BufReader::new(output), accepted: HashSet::new() })
    }
}

/// Fails if Microsoft's ScriptDom finds a syntax error.
pub fn parse(sql: &str) -> Result<()> {
    static PARSER: Mutex<Option<Parser>> = Mutex::new(None);
    let mut parser = PARSER.lock().unwrap_or_else(PoisonError::into_inner);
    let parser = match &mut *parser {
        Some(parser) => parser,
        none => none.insert(Parser::start()?),
    };
    // ScriptDom does not know this documented hint of INSERT BULK.
    let sql = sql.replace(", KEEP_NULLS)", ")");
    let shape = sql.replace(|letter: char| letter.is_ascii_digit(), "");
    if !parser.accepted.contains(&shape) {
        let mut answer = String::new();
        writeln!(parser.input, "{}", hex::encode(&sql))?;
        ensure!(parser.output.read_line(&mut answer)? > 0, "the parser has ended");
        ensure!(answer.trim().is_empty(), "{} in {sql:.1000}", answer.trim());
        parser.accepted.insert(shape);
    }
    Ok(())
}

fn script(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(name)
}

fn read(mut command: Command, server: &SqlServer, arguments: &[&str]) -> Result<String> {
    command
        .args([&server.host, &server.port.to_string(), &server.database, &server.login, PASSWORD])
        .args(arguments);
    let output = command.env("LC_ALL", "C.UTF-8").output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// What pymssql reads: a line for each row, with `|` between cells. With `--time`, the rows' count and the seconds taken.
pub fn pymssql(server: &SqlServer, arguments: &[&str]) -> Result<String> {
    let mut python = Command::new(tool("sqlserver/bin/python")?);
    python.arg(script("read_rows.py"));
    read(python, server, arguments)
}

/// What Microsoft's JDBC driver reads, in the same form.
pub fn jdbc(server: &SqlServer, sql: &str) -> Result<String> {
    let mut java = Command::new(tool("sqlserver/bin/java")?);
    java.arg("-cp").arg(tool("sqlserver/mssql-jdbc.jar")?).arg(script("ReadRows.java"));
    read(java, server, &[sql])
}
