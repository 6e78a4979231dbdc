//! The end-to-end steps: what a user does with the chart, from the README's install commands to a
//! namespaced install.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use lapin::options::QueueDeclareOptions;
use serde_json::json;
use xtask::{
    amqp::AmqpClient,
    lab::{build_secret_manifest, gateway::declare_custom_exchange, get_repository_root},
    traffic::TrafficGenerator,
    wait::wait_until,
};

use super::{node::Node, traffic::ExampleTraffic};
use crate::retry_example::{self, RejectingConsumer};

/// The image repository in the README's install commands.
const IMAGE: &str = "registry.example.com/dormouse";
const MAX_IMAGE_BYTES: u64 = 30_000_000;
const WAIT_FOR_READY_SCRIPT: &str =
    "kubectl wait --for=condition=Ready --timeout=120s --all dq,dlp,dgw";

const PORT_FORWARD_SCRIPT: &str = r#"
    if getent hosts rabbitmq.messaging; then exit 1; fi
    kubectl dormouse send reminders hello --delay 1h --id by-hand
    timeout 60 sh -c 'until kubectl dormouse pending get reminders by-hand; do sleep 0.1; done'
    kubectl dormouse pending cancel reminders by-hand
    kubectl dormouse status dq/reminders >"$KUBECACHEDIR/status" || test $? = 3
    grep 'until due: Redis  (0 messages)' "$KUBECACHEDIR/status"
    kubectl dormouse dlq peek webhooks.dlq | grep 'rejected, from webhooks'"#;

const AGGREGATED_ROLES_SCRIPT: &str = "
    for role in view edit; do
      kubectl create rolebinding $role --clusterrole=$role --user=$role
    done
    timeout 60 sh -c '
      until kubectl get dq,dlp,dgw --as=view && kubectl auth can-i delete dq --as=edit; do
        sleep 0.1
      done'
    if kubectl auth can-i delete dq --as=view; then exit 1; fi";

const DELETE_PODS_SCRIPT: &str = r#"
    leader=$(kubectl -n dormouse get lease dormouse -o jsonpath={.spec.holderIdentity})
    kubectl -n dormouse delete pod "$leader"
    for pool in $(kubectl get dq jobs reminders -o 'jsonpath={..status.pool}'); do
      pod=$(kubectl get pods -l "dormouse.dev/scheduler=$pool" -o name | sed -n 1p)
      kubectl delete "$pod"
      kubectl rollout status "deployment/$pool" --timeout=120s
    done"#;

/// Without the operator's annotation, the kubelet would take a minute to refresh the ConfigMap.
const JOIN_POOL_SCRIPT: &str = r#"
    list_containers() {
      kubectl get pods -l app.kubernetes.io/component=scheduler -o 'jsonpath={..containerID}'
    }
    containers=$(list_containers)
    for name in errands reports; do
      sed "s/jobs/$name/" examples/ladder.yaml | kubectl apply -f -
      time kubectl wait --for=condition=Ready --timeout=30s "dq/$name"
    done
    pools=$(kubectl get dq jobs errands reports -o 'jsonpath={..status.pool}')
    test "$(echo "$pools" | xargs -n 1 | uniq -c | awk '{print $1}')" = 3
    test "$(list_containers)" = "$containers""#;

const REPLACE_GATEWAY_PODS_SCRIPT: &str = "
    kubectl rollout restart deployment/dormouse-gateway-main
    kubectl rollout status deployment/dormouse-gateway-main --timeout=120s
    kubectl wait dgw/main --timeout=60s --for='jsonpath={.status.exchanges[0].name}=legacy'
    kubectl dormouse migrate | grep 'legacy *Done'";

const UNINSTALL_SCRIPT: &str = "
    helm uninstall dormouse -n dormouse --wait
    kubectl -n dormouse wait --for=delete pods --all --timeout=120s";

/// Runs all steps in order. Each depends on the state that the previous ones leave.
pub async fn run_scenario(node: &Node) -> Result<()> {
    let started_at = Instant::now();
    let log_step =
        |title: &str| println!("\n== {title} (after {} s)", started_at.elapsed().as_secs());
    let client = AmqpClient::connect(&node.rabbitmq.broker.get_amqp_url("/")).await?;

    log_step("The README's install commands work under the restricted Pod Security profile");
    install_from_readme(node).await?;

    log_step("Every strategy delivers, and a rejected message is retried");
    let redis_url = format!("redis://:{}@redis.messaging", node.redis.password);
    node.cluster
        .apply_manifest(&build_secret_manifest("redis", &json!({"url": redis_url})))
        .await?;
    node.run_script(&format!(
        "kubectl apply -f examples/; {WAIT_FOR_READY_SCRIPT}; kubectl diff -f examples/"
    ))
    .await?;
    verify_retries(&client).await?;
    let mut traffic = ExampleTraffic::subscribe_to_targets(&client).await?;
    traffic.verify_delivery_during(async { Ok(()) }).await?;

    log_step("Under traffic: DelayQueues join a running pool, and no container restarts");
    traffic
        .verify_delivery_during(node.run_script(JOIN_POOL_SCRIPT))
        .await?;
    verify_ladder_delivery(&client, "errands.delay", "errands").await?;

    log_step("An application for the plugin works through the Service of a DelayGateway");
    verify_gateway(node).await?;

    log_step("The CLI port-forwards to Services whose names do not resolve outside the cluster");
    node.run_script(PORT_FORWARD_SCRIPT).await?;

    log_step("The ClusterRoles view and edit include the resources");
    node.run_script(AGGREGATED_ROLES_SCRIPT).await?;

    log_step("Under traffic: the leading operator and a scheduler of each store are deleted");
    traffic
        .verify_delivery_during(node.run_script(DELETE_PODS_SCRIPT))
        .await?;
    force_reconcile(node, "after-a-failover").await?;

    log_step("Under traffic: helm upgrade changes the image, a CRD and the schedulers' placement");
    traffic
        .verify_delivery_during(upgrade_release(node))
        .await?;

    log_step("Messages are delivered after helm uninstall, and a reinstall adopts the resources");
    node.run_script(UNINSTALL_SCRIPT).await?;
    traffic
        .verify_delivery_during(node.run_script("kubectl get dq/jobs dlp/webhooks"))
        .await?;
    let reinstall = async {
        node.run_script(&build_install_command()).await?;
        force_reconcile(node, "after-a-reinstall").await
    };
    traffic.verify_delivery_during(reinstall).await?;

    log_step("An install for one namespace works there, and cannot read Secrets elsewhere");
    verify_namespaced_install(node, &client).await?;
    log_step("All passed");
    Ok(())
}

/// Also checks the size of the image, and installs its binary as a `kubectl` plugin.
async fn install_from_readme(node: &Node) -> Result<()> {
    node.run_script("kubectl create namespace dormouse; kubectl create namespace team")
        .await?;
    node.run_script(
        "kubectl label namespaces default dormouse team \
         pod-security.kubernetes.io/enforce=restricted",
    )
    .await?;
    node.run_script(&read_install_commands()?).await?;
    node.run_script(&format!(
        r#"size=$(docker push {IMAGE}:0.1.0 | tail -n 1)
        test "${{size%% *}}" -le {MAX_IMAGE_BYTES}"#
    ))
    .await?;
    // The binary is statically linked, so it also runs outside the image.
    let plugin_path = node.directory.join("bin/kubectl-dormouse");
    node.run_script(&format!(
        "docker cp {IMAGE}:0.1.0 /usr/local/bin/dormouse {plugin_path:?}"
    ))
    .await
}

/// Returns the `sh` code blocks under the README's heading `Install`.
fn read_install_commands() -> Result<String> {
    let readme = fs::read_to_string(get_repository_root().join("README.md"))?;
    let section = readme
        .split("\n## ")
        .find(|section| section.starts_with("Install\n"));
    let section = section.context("README.md has no section `Install`")?;
    let code_blocks = section.split("```").skip(1).step_by(2);
    let scripts: Vec<_> = code_blocks
        .filter_map(|block| block.strip_prefix("sh\n"))
        .collect();
    ensure!(
        !scripts.is_empty(),
        "the section `Install` of README.md has no `sh` code block"
    );
    Ok(scripts.concat())
}

fn build_install_command() -> String {
    format!(
        "helm install dormouse charts/dormouse -n dormouse --set image.repository={IMAGE} \
         --wait >/dev/null"
    )
}

/// Upgrades to a copy of the chart whose CRD has one more short name, with another image tag, a
/// node selector and a pull secret. Checks that each of these changes takes effect.
async fn upgrade_release(node: &Node) -> Result<()> {
    let chart = node.directory.join("chart");
    let script = format!(
        r#"docker tag {IMAGE}:0.1.0 {IMAGE}:next
        docker push {IMAGE}:next
        cp -r charts/dormouse {chart:?}
        sed -i 's/^\( *\)- dq$/&\n\1- upgraded/' {chart:?}/templates/crds.yaml
        helm upgrade dormouse {chart:?} -n dormouse --reuse-values --wait --set image.tag=next \
          --set 'nodeSelector.kubernetes\.io/os=linux' \
          --set 'imagePullSecrets[0].name=pull' >/dev/null
        for pool in $(kubectl get dq jobs reminders -o 'jsonpath={{..status.pool}}'); do
          kubectl wait deployment/$pool --timeout=120s \
            --for='jsonpath={{.spec.template.spec.containers[0].image}}={IMAGE}:next'
          kubectl rollout status deployment/$pool --timeout=120s
        done
        placement=$(kubectl get deployment/$pool \
          -o 'jsonpath={{..nodeSelector}} {{..imagePullSecrets}}')
        test "$placement" = '{{"kubernetes.io/os":"linux"}} [{{"name":"pull"}}]'
        short_name=$(kubectl get crd delayqueues.dormouse.dev \
          -o 'jsonpath={{.spec.names.shortNames[1]}}')
        test "$short_name" = upgraded"#
    );
    node.run_script(&script).await
}

/// Requests a reconciliation with `token`, and waits until an operator has handled it and every
/// resource is Ready.
async fn force_reconcile(node: &Node, token: &str) -> Result<()> {
    node.run_script(&format!(
        "kubectl annotate --overwrite dq/jobs dormouse.dev/reconcile={token}
         kubectl wait dq/jobs --timeout=120s \
           --for=jsonpath={{.status.lastHandledReconcile}}={token}"
    ))
    .await?;
    wait_until("all resources to be Ready", async || {
        node.run_script(WAIT_FOR_READY_SCRIPT).await
    })
    .await
}

/// Declares a delayed exchange through the gateway of the README, and replaces its pods while
/// messages are pending.
async fn verify_gateway(node: &Node) -> Result<()> {
    const EXCHANGE: &str = "legacy";
    let get_ip = [
        "get",
        "service/dormouse-gateway-main",
        "--output=jsonpath={.spec.clusterIP}",
    ];
    let service_address = format!("{}:5672", node.cluster.run_kubectl(&get_ip).await?);
    let broker = &node.rabbitmq.broker;
    let url = broker
        .get_amqp_url("/")
        .replace(&format!("127.0.0.1:{}", broker.amqp_port), &service_address);
    let connect = async || AmqpClient::connect(&url).await;
    let client = wait_until("the Service to accept a connection", connect).await?;
    let channel = client.connection.create_channel().await?;
    declare_custom_exchange(&channel, EXCHANGE, "x-delayed-message").await?;
    channel
        .queue_declare(
            EXCHANGE.into(),
            QueueDeclareOptions::durable(),
            Default::default(),
        )
        .await?;
    channel
        .queue_bind(
            EXCHANGE.into(),
            EXCHANGE.into(),
            "key".into(),
            Default::default(),
            Default::default(),
        )
        .await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 1..15_000);
    traffic.publish_batch(&client, 300, 1..15_000).await?;

    node.run_script(REPLACE_GATEWAY_PODS_SCRIPT).await?;
    let mut receiver = connect().await?.consume(EXCHANGE).await?;
    traffic.verify_at_least_once(&mut receiver).await.map(drop)
}

async fn verify_retries(client: &AmqpClient) -> Result<()> {
    let channel = client.connection.create_channel().await?;
    let mut consumer = RejectingConsumer::start(client, &channel).await?;
    for delay in retry_example::ATTEMPT_DELAYS {
        let check_delay = |observed_delay| {
            ensure!(
                observed_delay >= delay,
                "a retry arrived after {observed_delay:?}, not {delay:?}"
            );
            Ok(())
        };
        consumer.reject_next(check_delay).await?;
    }
    client.wait_for_queue_depth(retry_example::DLQ, 1).await?;
    Ok(channel.close(200, "".into()).await?)
}

/// Replaces the release with one that watches only the namespace `team`.
async fn verify_namespaced_install(node: &Node, client: &AmqpClient) -> Result<()> {
    let install_command = build_install_command();
    node.run_script(&format!(
        r#"helm uninstall dormouse -n dormouse --wait
        {install_command} --set 'watchNamespaces={{team}}' --set crds.install=false
        kubectl -n team create secret generic rabbitmq --from-literal=uri=rabbitmq.messaging:15672 \
          --from-literal=username="$RABBITMQ_USER" --from-literal=password="$RABBITMQ_PASSWORD"
        sed 's/jobs/chores/' examples/ladder.yaml | kubectl -n team apply -f -
        kubectl -n team wait --for=condition=Ready --timeout=120s dq/chores
        test -z "$(kubectl get clusterroles,clusterrolebindings \
          -l app.kubernetes.io/name=dormouse -o name)""#
    ))
    .await?;
    let read_secret_as_operator = async |namespace| {
        let args = [
            "-n",
            namespace,
            "get",
            "secret/rabbitmq",
            "--as=system:serviceaccount:dormouse:dormouse",
        ];
        node.cluster.run_kubectl(&args).await
    };
    read_secret_as_operator("team").await?;
    let result = read_secret_as_operator("default").await;
    let is_forbidden = result.is_err_and(|error| error.to_string().contains("Forbidden"));
    ensure!(
        is_forbidden,
        "the operator is not forbidden to read a Secret in namespace default"
    );
    verify_ladder_delivery(client, "chores.delay", "chores").await
}

/// Sends messages through `exchange` to `queue`. The longer delays make the worker declare steps.
async fn verify_ladder_delivery(
    client: &AmqpClient,
    exchange: &'static str,
    queue: &str,
) -> Result<()> {
    let mut traffic = TrafficGenerator::with_delay_range_ms(exchange, 1..6000);
    traffic.publish_batch(client, 100, 1..6000).await?;
    let mut receiver = client.consume(queue).await?;
    traffic.verify_at_least_once(&mut receiver).await.map(drop)
}
