//! A folder of manifests, and the `tailrace` binary run on it as a user would.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::process::{Child, Command};

use crate::eventually;

/// The binary under test: `TAILRACE_BIN`, or the one that `cargo build --workspace` leaves beside the tests.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("TAILRACE_BIN") {
        return Ok(path.into());
    }
    let own = std::env::current_exe()?;
    let found =
        own.ancestors().skip(1).take(2).map(|folder| folder.join("tailrace")).find(|path| path.is_file());
    found.context("run `cargo build --workspace` first")
}

/// A manifest of one of our two kinds.
pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tailrace.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// The spec of a task that takes every table from the Endpoint `source` to the Endpoint `target`.
pub fn task_spec() -> Value {
    json!({"sourceRef": {"name": "source"}, "targetRef": {"name": "target"}, "tables": {"include": ["*"]}})
}

/// Merges as a JSON merge patch does: objects field by field, and `null` removes.
pub fn merge(value: &mut Value, patch: Value) {
    match (value.as_object_mut(), patch) {
        (Some(fields), Value::Object(patch)) => {
            for (name, field) in patch {
                match field {
                    Value::Null => drop(fields.remove(&name)),
                    field => merge(fields.entry(name).or_insert(Value::Null), field),
                }
            }
        }
        (_, patch) => *value = patch,
    }
}

/// The manifests are written afresh for each command, so a test edits these fields between commands.
pub struct Project {
    /// The specs of the two Endpoints and of the task.
    pub source: Value,
    pub target: Value,
    pub task: Value,
    /// The `stringData` of the Secret [`SECRET`]. It starts with the test servers' credentials.
    pub secret: Value,
    /// Any further manifests.
    pub others: Vec<Value>,
    folder: TempDir,
}

pub const SECRET: &str = "login";

impl Project {
    pub fn new(source: Value, target: Value) -> Result<Self> {
        let mut secret = crate::files::ObjectStore::credentials();
        secret["password"] = crate::postgres::PASSWORD.into();
        Ok(Self { source, target, task: task_spec(), secret, others: Vec::new(), folder: TempDir::new()? })
    }

    /// Relative locations start here.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn edit_task(&mut self, patch: Value) -> &mut Self {
        merge(&mut self.task, patch);
        self
    }

    /// Starts `tailrace ARGUMENTS -f MANIFESTS`, with fail points as `name=action` pairs.
    pub fn spawn(&self, arguments: &[&str], fail_points: &[String]) -> Result<Process> {
        let documents = [
            secret(SECRET, self.secret.clone()),
            resource("Endpoint", "source", self.source.clone()),
            resource("Endpoint", "target", self.target.clone()),
            resource("ReplicationTask", "test", self.task.clone()),
        ];
        let manifests = self.path().join("manifests.yaml");
        let texts =
            documents.iter().chain(&self.others).map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?;
        std::fs::write(&manifests, texts.join("---\n"))?;
        let mut command = Command::new(binary()?);
        command.args(arguments).arg("-f").arg(manifests).env("FAILPOINTS", fail_points.join(";"));
        Process::spawn(command)
    }

    /// Runs a command to its end.
    pub async fn command(&self, arguments: &[&str]) -> Result<Outcome> {
        self.spawn(arguments, &[])?.wait().await
    }

    /// Starts a worker that runs until it is stopped.
    pub fn start(&self) -> Result<Process> {
        self.spawn(&["run"], &[])
    }

    /// Runs until caught up, which must succeed.
    pub async fn catch_up(&self) -> Result<Outcome> {
        self.command(&["run", "--until-caught-up"]).await?.expect_code(0)
    }

    /// Runs until caught up, which must end in a fault with this code.
    pub async fn expect_fault(&self, code: &str) -> Result<Outcome> {
        let outcome = self.command(&["run", "--until-caught-up"]).await?.expect_code(1)?;
        ensure!(
            outcome.stderr.contains(&format!("{code}: ")),
            "expected {code}, but got:\n{}",
            outcome.stderr
        );
        Ok(outcome)
    }

    /// Runs until it is killed at a fail point, which it must reach. `name=2*off->return` lets two pass.
    pub async fn crash_at(&self, fail_point: &str) -> Result<()> {
        let action =
            if fail_point.contains('=') { fail_point.into() } else { format!("{fail_point}=return") };
        let outcome = self.spawn(&["run", "--until-caught-up"], &[action])?.wait().await?;
        outcome.expect_code(KILLED).map(drop).with_context(|| format!("{fail_point} was not reached"))
    }

    /// A place where a worker's stage waits for the test, the first time that it gets there.
    pub fn gate(&self, fail_point: &str) -> Gate {
        Gate { fail_point: fail_point.into(), file: self.path().join(format!("{fail_point}.gate")) }
    }
}

/// The exit code after a fail point's `return`.
pub const KILLED: i32 = 137;

pub struct Gate {
    fail_point: String,
    file: PathBuf,
}

impl Gate {
    /// For [`Project::spawn`].
    pub fn action(&self) -> String {
        self.action_after(0)
    }

    /// The same, but so many arrivals pass first.
    pub fn action_after(&self, passes: usize) -> String {
        format!("{}={passes}*off->1*return({})", self.fail_point, self.file.display())
    }

    pub async fn reached(&self) -> Result<()> {
        eventually(&self.fail_point, async || Ok(self.file.metadata().map(drop)?)).await
    }

    pub fn open(&self) -> Result<()> {
        Ok(std::fs::remove_file(&self.file)?)
    }
}

/// Killed when it is dropped. If a test fails, its log is printed.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn expect_code(self, code: i32) -> Result<Self> {
        ensure!(
            self.code == Some(code),
            "expected exit code {code}, but got {:?}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self)
    }
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let (out, err): (File, File) = (stdout.reopen()?, stderr.reopen()?);
        let child = command.stdin(Stdio::null()).stdout(out).stderr(err).kill_on_drop(true).spawn()?;
        Ok(Self { child, stdout, stderr })
    }

    pub fn id(&self) -> Result<u32> {
        self.child.id().context("the process has ended")
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    pub async fn logged(&self, text: &str) -> Result<()> {
        eventually(&format!("{text:?} in the log"), async || {
            ensure!(self.log().contains(text), "the log has:\n{}", self.log());
            Ok(())
        })
        .await
    }

    /// Sends a signal by its name, such as `STOP`, `CONT` or `TERM`.
    pub async fn signal(&self, name: &str) -> Result<()> {
        let status = Command::new("kill").args(["-s", name, &self.id()?.to_string()]).status().await?;
        ensure!(status.success(), "could not send {name}");
        Ok(())
    }

    pub async fn wait(mut self) -> Result<Outcome> {
        let status = tokio::time::timeout(std::time::Duration::from_secs(240), self.child.wait()).await;
        let code = status.context("the process did not end")??.code();
        Ok(Outcome { code, stdout: std::fs::read_to_string(&self.stdout)?, stderr: self.log() })
    }

    /// Stops it as Kubernetes would, which must be a clean exit.
    pub async fn stop(self) -> Result<Outcome> {
        self.signal("TERM").await?;
        self.wait().await?.expect_code(0)
    }

    pub async fn kill(self) -> Result<Outcome> {
        self.signal("KILL").await?;
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The test runner shows this only for a test that fails.
        eprint!("{}", self.log());
    }
}
