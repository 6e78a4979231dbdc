//! A DelayGateway whose broker is a RabbitmqCluster.

use xtask::lab::rabbitmq_cluster::{self, CLUSTER_NAME};

use super::*;
use crate::cluster_ref::{create_cluster, get_plaintext_ports};

#[tokio::test]
async fn gateway_gets_a_user_for_only_the_vhosts_that_the_cluster_allows() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let cluster_namespace = format!("{}-messaging", env.namespace);
    let forbidden_vhost = format!("{}-forbidden", env.vhost);
    add_vhost(&env.lab.broker, &forbidden_vhost, &env.username).await?;
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    env.create_namespace(&cluster_namespace).await?;
    create_cluster(
        &env,
        &cluster_namespace,
        get_plaintext_ports(&env),
        json!({}),
    )
    .await?;
    let set_allowlist = async |allowlist: &str| {
        let annotation = format!("dormouse.dev/allow={allowlist}");
        let args = [
            "-n",
            &cluster_namespace,
            "annotate",
            "--overwrite",
            "rabbitmqcluster",
            CLUSTER_NAME,
            &annotation,
        ];
        env.lab.cluster.run_kubectl(&args).await
    };
    set_allowlist(&format!("{}:{}", env.namespace, env.vhost)).await?;
    let rabbitmq = json!({"clusterRef": {"name": CLUSTER_NAME, "namespace": cluster_namespace}});
    let client = env
        .start_gateway_with_topology(json!({"rabbitmq": rabbitmq, "vhosts": [env.vhost]}))
        .await?;

    env.apply_gateway(json!({"rabbitmq": rabbitmq, "vhosts": [env.vhost, forbidden_vhost]}))
        .await?;
    env.wait_for_gateway_condition("Stalled", "NotAllowed")
        .await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(200))
        .await?;
    assert_not_early(&env.receive_first(QUEUE).await?, published_at, 200);
    let secret = format!("secret/{WORKLOAD_NAME}-user");
    let username = env
        .run_kubectl(&[
            "get",
            &secret,
            "--output=go-template={{.data.username | base64decode}}",
        ])
        .await?;
    let permissions = env
        .management
        .get(&["users", &username, "permissions"])
        .await?;
    assert_eq!(permissions.as_array().map(Vec::len), Some(1));
    assert_eq!(permissions[0]["vhost"], env.vhost);

    set_allowlist("").await?;
    wait_until("the user and the objects to be deleted", async || {
        ensure!(
            env.management.get(&["users", &username]).await.is_err(),
            "the user exists"
        );
        let names = env.list_gateway_objects().await?;
        ensure!(names.is_empty(), "these remain: {names}");
        Ok(())
    })
    .await
}
