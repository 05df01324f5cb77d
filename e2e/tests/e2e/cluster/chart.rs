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
    let mut older = namespace.get(definition).await?;
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    let removal = json!([{"op": "remove", "path": format!("{fields}/description")}]).to_string();
    namespace.kubectl(&["patch", definition, "--type=json", "--field-manager=helm", "-p", &removal]).await?;
    install_chart(&["podLabels.upgraded=yes"]).await?;
    assert_eq!(namespace.get(definition).await?["spec"], older["spec"].take());

    tool("helm", &["uninstall", SYSTEM, "--namespace", SYSTEM, "--wait"], "").await?;
    shop.flows().await?;
    install_chart(&[]).await?;
    shop.ready().await?;
    assert_eq!(shop.pod().await?, pod);
    namespace.kubectl(&["delete", TASK]).await?;
    namespace.kubectl(&["delete", "namespace", "chart", "--wait=false"]).await.map(drop)
}
