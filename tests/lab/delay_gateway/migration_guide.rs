//! Runs the shell commands in `docs/leaving-the-plugin.md`, with only the vhost changed.

use std::{fs, path::Path};

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use tokio::process::Command;
use xtask::{
    amqp::AmqpClient,
    lab::{
        Lab,
        rabbitmq::{FAST_DEAD_LETTER_RETRY_CONFIG, RabbitMqNode, RabbitMqOptions},
        tools::RabbitMqVersion,
    },
    traffic::TrafficGenerator,
    wait::WAIT_TIMEOUT,
};

use super::{environment::declare_topology, *};

/// The shell of the guide's reader.
struct GuideShell<'a> {
    env: &'a TestEnvironment,
    node: &'a RabbitMqNode,
}

impl GuideShell<'_> {
    /// Returns the output of `commands`. Fails unless each of them exits with 0.
    async fn run_script(&self, commands: &str) -> Result<String> {
        let env = self.env;
        let binary_directory = Path::new(DORMOUSE_BINARY)
            .parent()
            .context("DORMOUSE_BINARY has no parent directory")?;
        let script = format!(
            "PATH=$PATH:'{}':'{}'\n{}",
            binary_directory.display(),
            env.lab.cluster.bin_directory.display(),
            commands.replace("vhosts: [/]", &format!("vhosts: [{}]", env.vhost))
        );
        let mut bash = Command::from(self.node.build_tool_command("bash"));
        bash.args(["-euo", "pipefail", "-c", &script])
            .env("KUBECONFIG", env.directory.join("kubeconfig"))
            .kill_on_drop(true);
        let output = tokio::time::timeout(WAIT_TIMEOUT, bash.output()).await??;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        println!("{commands}{text}");
        ensure!(output.status.success(), "{commands}{text}");
        Ok(text)
    }

    async fn repeat_until_success(&self, commands: &str) -> Result<String> {
        wait_until(commands, async || self.run_script(commands).await).await
    }

    /// Connects an application to the only gateway pod. Plugin applications do not set `mandatory`.
    async fn connect_to_gateway(&self) -> Result<AmqpClient> {
        let env = self.env;
        env.patch_spec("dgw/main", json!({"replicas": 1})).await?;
        env.wait_until_resource_ready("dgw/main").await?;
        let pod = env.wait_for_ready_pods(1).await?.remove(0);
        let client = env.connect_to_pod(&pod, &env.vhost).await?;
        declare_topology(&client).await?;
        Ok(client.without_mandatory_flag())
    }
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn each_step_and_each_rollback_delivers_every_message_on_time() -> Result<()> {
    let guide = fs::read_to_string("docs/leaving-the-plugin.md")?;
    let blocks = guide.split("```");
    let blocks = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix("sh\n")));
    let [apply, delete, status, finish, rollback, disable, enable] = blocks[..] else {
        bail!("expected 7 sh blocks in the guide, found {}", blocks.len())
    };
    let mut lab = Lab::from_env()?;
    let options = RabbitMqOptions {
        advanced_config: Some(FAST_DEAD_LETTER_RETRY_CONFIG),
        ..Default::default()
    };
    let mut node = start_dedicated_broker(&mut lab, options).await?;
    let env = &TestEnvironment::from_lab(lab, "a/").await?;
    let kubeconfig_path = env.directory.join("kubeconfig");
    fs::copy(&env.lab.cluster.admin_kubeconfig, kubeconfig_path)?;
    let shell = GuideShell { env, node: &node };
    let namespace = &env.namespace;
    let set_namespace = format!("kubectl config set-context --current --namespace={namespace}");
    shell.run_script(&set_namespace).await?;

    let broker_url = node.broker.get_amqp_url(&env.vhost);
    let direct_client = AmqpClient::connect(&broker_url).await?;
    let direct_client = direct_client.without_mandatory_flag();
    declare_topology(&direct_client).await?;
    let mut target = direct_client.consume(QUEUE).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 0..4000);

    // Steps 1 and 2, and their rollback while messages wait in Dormouse.
    let start_gateway = async || shell.run_script(apply).await.map(drop);
    traffic
        .publish_during(&direct_client, start_gateway())
        .await?;
    let client = shell.connect_to_gateway().await?;
    traffic.publish_batch(&client, 200, 1000..10_000).await?;
    let delete_and_restart = async {
        shell.run_script(delete).await?;
        start_gateway().await
    };
    traffic
        .publish_during(&direct_client, delete_and_restart)
        .await?;

    // Steps 2 to 5, the rollback of each, and the steps again.
    traffic
        .publish_batch(&direct_client, 200, 10_000..20_000)
        .await?;
    let client = shell.connect_to_gateway().await?;
    let migrate = async {
        assert_contains(&shell.run_script(status).await?, "Draining");
        shell.repeat_until_success(finish).await?;
        shell.run_script(rollback).await?;
        let output = shell.repeat_until_success(finish).await?;
        assert_contains(&output, "rabbitmq-plugins disable");
        for commands in [disable, enable, rollback] {
            shell.run_script(commands).await?;
        }
        assert_eq!(
            env.get_broker_object("exchanges", EXCHANGE).await?["type"],
            "x-delayed-message"
        );
        shell.repeat_until_success(finish).await?;
        shell.run_script(disable).await.map(drop)
    };
    traffic.publish_during(&client, migrate).await?;
    traffic
        .verify_exactly_once(&client, &mut target, 100)
        .await?;
    target.close().await?;

    // Step 6.
    traffic.publish_batch(&client, 500, 1000..40_000).await?;
    node.stop(Signal::SIGTERM).await?;
    node.upgrade(RabbitMqVersion::V4_2).await?;
    let overview = env.management.get(&["overview"]).await?;
    assert_contains(&overview["rabbitmq_version"].to_string(), "\"4.2");
    assert!(!overview.to_string().contains("x-delayed"));
    let client = AmqpClient::connect(&broker_url).await?;
    traffic
        .verify_at_least_once(&mut client.consume(QUEUE).await?)
        .await?;
    env.wait_until_resource_ready("dgw/main").await
}
