//! Upgrading and uninstalling the chart.

use tailrace_e2e::cluster::{SYSTEM, install_chart, tool};

use super::*;

#[tokio::test]
#[ignore = "needs the cluster"]
async fn the_chart_upgrades_its_definitions_and_leaves_them_and_the_workers_behind() -> Result<()> {
    let shop = Shop::running(Namespace::alone("chart").await?).await?;
    let (namespace, pod) = (&shop.namespace, shop.pod().await?);

    // As an earlier release might have had it.
    let definition = "crd/replicationtasks.tailrace.dev";
    let current = namespace.get(definition).await?;
    let mut older = current.clone();
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    older.pointer_mut(fields).and_then(Value::as_object_mut).unwrap().remove("description");
    tool("kubectl", &["apply", "--server-side", "--field-manager=helm", "-f", "-"], &older.to_string())
        .await?;
    assert_ne!(namespace.get(definition).await?["spec"], current["spec"]);
    install_chart(&["podLabels.upgraded=yes"]).await?;
    assert_eq!(namespace.get(definition).await?["spec"], current["spec"]);

    tool("helm", &["uninstall", SYSTEM, "--namespace", SYSTEM, "--wait"], "").await?;
    shop.flows().await?;
    install_chart(&[]).await?;
    shop.ready().await?;
    assert_eq!(shop.pod().await?, pod);
    namespace.kubectl(&["delete", TASK]).await?;
    namespace.kubectl(&["delete", "namespace", "chart", "--wait=false"]).await.map(drop)
}
