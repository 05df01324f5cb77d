//! The throwaway cluster that `e2e/run` starts, driven through `kubectl` and `helm` as a user would.

use std::{fs::File, net::Ipv4Addr, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::eventually;

/// The operator's namespace and Helm release.
pub const SYSTEM: &str = "tailrace";

fn setting(name: &str) -> Result<String> {
    std::env::var(format!("TAILRACE_E2E_{name}")).context("cluster tests are started by e2e/run")
}

/// This machine, as pods see it. A server for them must listen here.
pub fn host() -> Result<Ipv4Addr> {
    Ok(setting("HOST")?.parse()?)
}

/// Runs `kubectl` or `helm` against the test cluster and no other, and returns what it printed.
pub async fn tool(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", setting("KUBECONFIG")?).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no input pipe")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "{program} {}: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Installs or upgrades the packaged chart, with these `--set` values.
pub async fn install_chart(values: &[&str]) -> Result<()> {
    let (chart, image) = (setting("CHART")?, setting("IMAGE")?);
    let (repository, tag) = image.rsplit_once(':').context("the image has no tag")?;
    let usual = format!("image.repository={repository},image.tag={tag},releaseTimeout=15s");
    let values = [&[&*usual], values].concat().join(",");
    tool("kubectl", &["apply", "-f", "-"], &restricted_namespace(SYSTEM).to_string()).await?;
    tool(
        "helm",
        &["upgrade", "--install", SYSTEM, &chart, "--namespace", SYSTEM, "--set", &values, "--wait"],
        "",
    )
    .await
    .map(drop)
}

fn restricted_namespace(name: &str) -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

fn lock_file(name: &str) -> Result<File> {
    Ok(File::create(format!("{}.{name}", setting("KUBECONFIG")?))?)
}

/// A test's own namespace, under Pod Security `restricted`, with the operator running.
pub struct Namespace {
    pub name: String,
    _turn: File,
}

impl Namespace {
    pub async fn new(name: &str) -> Result<Self> {
        let turn = lock_file("turn")?;
        turn.lock_shared()?;
        Self::open(&format!("{name}-{:04x}", rand::random::<u16>()), turn).await
    }

    /// For a test that disturbs the operator. No other cluster test runs meanwhile.
    pub async fn alone(name: &str) -> Result<Self> {
        let turn = lock_file("turn")?;
        turn.lock()?;
        Self::open(name, turn).await
    }

    async fn open(name: &str, turn: File) -> Result<Self> {
        let installing = lock_file("install")?;
        installing.lock()?;
        if tool("helm", &["status", SYSTEM, "--namespace", SYSTEM], "").await.is_err() {
            install_chart(&[]).await?;
        }
        tool("kubectl", &["apply", "-f", "-"], &restricted_namespace(name).to_string()).await?;
        Ok(Self { name: name.into(), _turn: turn })
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        tool("kubectl", &[&["--namespace", &self.name], arguments].concat(), "").await
    }

    /// Runs a verb such as `apply` or `delete` on manifests.
    pub async fn with_manifests(&self, verb: &str, documents: &[Value]) -> Result<String> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": documents});
        tool("kubectl", &["--namespace", &self.name, verb, "-f", "-"], &list.to_string()).await
    }

    pub async fn apply(&self, documents: &[Value]) -> Result<()> {
        self.with_manifests("apply", documents).await.map(drop)
    }

    /// `object` is as `trtask/shop`.
    pub async fn get(&self, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&["get", object, "-o", "json"]).await?)?)
    }

    pub async fn patch_spec(&self, object: &str, spec: Value) -> Result<()> {
        self.kubectl(&["patch", object, "--type", "merge", "-p", &json!({"spec": spec}).to_string()])
            .await
            .map(drop)
    }

    /// Waits for a status of the current generation that passes the test, and returns it.
    pub async fn until(&self, object: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{object} to show {what}"), async || {
            let mut found = self.get(object).await?;
            let is_current = found["status"]["observedGeneration"] == found["metadata"]["generation"];
            ensure!(is_current && test(&found["status"]), "the status is {:#}", found["status"]);
            Ok(found["status"].take())
        })
        .await
    }

    /// Waits until Ready has this reason, and returns the status.
    pub async fn until_reason(&self, object: &str, reason: &str) -> Result<Value> {
        self.until(object, reason, |status| status["conditions"][0]["reason"] == reason).await
    }

    /// Waits for an event with this reason, and returns its note.
    pub async fn event(&self, reason: &str) -> Result<String> {
        eventually(&format!("the event {reason}"), async || {
            let selector = format!("--field-selector=reason={reason}");
            let notes =
                self.kubectl(&["get", "events", &selector, "-o", "jsonpath={.items[*].message}"]).await?;
            ensure!(!notes.is_empty(), "there is none");
            Ok(notes)
        })
        .await
    }

    /// What a pod serves at a path such as `metrics`.
    pub async fn fetch(&self, pod: &str, path: &str) -> Result<String> {
        self.kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/namespaces/{}/pods/{pod}:9090/proxy/{path}", self.name),
        ])
        .await
    }
}
