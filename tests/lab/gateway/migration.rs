//! A gateway beside the delayed-message plugin, and `dormouse migrate`.

use lapin::options::QueueDeclareOptions;
use serde_json::Value;
use xtask::{
    amqp::AmqpClient,
    lab::{Lab, rabbitmq::RabbitMqOptions},
};

use super::{frame_client::build_delay_headers, requests::RequestOption, *};
use crate::environment::start_dedicated_broker;

impl GatewayEnvironment {
    /// Declares the default topology in the plugin, and waits until the gateway has prepared it.
    async fn declare_plugin_topology(&self) -> Result<()> {
        let mut direct_frames = FrameClient::connect(&self.broker, &self.vhost).await?;
        direct_frames
            .send_accepted(Request::list_default_topology())
            .await?;
        self.wait_for_log_text("intake: working").await
    }

    /// Returns the report of `dormouse migrate ACTION` on [`EXCHANGE`].
    async fn run_migrate(&self, action: &str) -> Result<Value> {
        let output = self.run_cli(&["migrate", action, "-o", "json"]).await?;
        Ok(output.parse_json()?["exchanges"][0].take())
    }

    async fn finish_migration(&self) -> Result<()> {
        wait_until("the exchange to be replaced", async || {
            let progress = self.run_migrate("finish").await?;
            ensure!(progress["state"] == "Done", "{progress}");
            Ok(())
        })
        .await
    }

    async fn get_exchange_type(&self) -> Result<Value> {
        Ok(self
            .management
            .get(&["exchanges", &self.vhost, EXCHANGE])
            .await?["type"]
            .take())
    }
}

/// Declares an exclusive queue, and binds it to [`EXCHANGE`].
async fn bind_exclusive_queue(client: &AmqpClient, name: &str) -> Result<()> {
    let channel = client.connection.create_channel().await?;
    channel
        .queue_declare(
            name.into(),
            QueueDeclareOptions::exclusive(),
            Default::default(),
        )
        .await?;
    Ok(channel
        .queue_bind(
            name.into(),
            EXCHANGE.into(),
            "".into(),
            Default::default(),
            Default::default(),
        )
        .await?)
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn clients_that_declare_bind_and_publish_notice_neither_a_finish_nor_a_rollback() -> Result<()>
{
    let env = GatewayEnvironment::new().await?;
    env.declare_plugin_topology().await?;
    let second = env.start_gateway(&env.broker).await?;
    let client = env.connect_client().await?;
    let mut target = client.consume(QUEUE).await?;
    let mut frames = FrameClient::connect(&second.broker, &env.vhost).await?;
    let repeat_declarations = async {
        loop {
            frames
                .send_accepted(Request::list_default_topology())
                .await?;
        }
    };
    let migrate_twice = async {
        for _ in 0..2 {
            env.finish_migration().await?;
            assert_eq!(env.get_exchange_type().await?, "headers");
            assert_ne!(env.run_migrate("rollback").await?["state"], "Done");
            assert_eq!(env.get_exchange_type().await?, "x-delayed-message");
        }
        env.finish_migration().await
    };
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 0..40);
    let run_clients = async {
        tokio::select! {
            result = repeat_declarations => result,
            result = migrate_twice => result,
        }
    };
    traffic.publish_during(&client, run_clients).await?;
    traffic.verify_exactly_once(&client, &mut target, 100).await
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn bindings_take_effect_at_once_with_or_without_the_gateway() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_plugin_topology().await?;
    let client = env.connect_client().await?;
    let direct_client = env.connect_direct_client().await?;
    bind_exclusive_queue(&client, "through-gateway").await?;
    bind_exclusive_queue(&direct_client, "direct").await?;
    let mut frames = env.connect_frame_client().await?;
    let unbind = Request::bind(EXCHANGE, QUEUE, "").with_option(RequestOption::Unbind);
    frames.send_accepted([unbind]).await?;
    let reply = frames
        .send_and_receive_reply(Request::bind(EXCHANGE, "missing", ""))
        .await?;
    reply.assert_refused(404, "no queue 'missing'");

    let mut gateway_target = client.consume("through-gateway").await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(200))
        .await?;
    assert_not_early(
        &direct_client.consume("direct").await?.receive().await?,
        published_at,
        200,
    );
    assert_eq!(
        gateway_target.receive().await?.delivery.exchange.as_str(),
        EXCHANGE
    );

    let output = env.run_cli(&["migrate", "finish"]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["Blocked", "exclusive queue 'direct'"]);
    direct_client.connection.close(200, "".into()).await?;
    env.finish_migration().await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(200))
        .await?;
    assert_not_early(&gateway_target.receive().await?, published_at, 200);
    assert_eq!(client.get_queue_depth(QUEUE).await?, 0);
    let output = env.run_cli(&["migrate", "rollback"]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["exclusive queue 'through-gateway'"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn finish_drains_an_exchange_that_another_exchange_keeps_feeding() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_plugin_topology().await?;
    let input = Request::bind("upstream", EXCHANGE, "").with_option(RequestOption::ToExchange);
    let mut frames = env.connect_frame_client().await?;
    frames
        .send_accepted([
            Request::declare_exchange("upstream", "fanout"),
            input.clone(),
        ])
        .await?;
    let client = env.connect_direct_client().await?.without_mandatory_flag();
    let mut target = client.consume(QUEUE).await?;
    let count_inputs = async || {
        let bindings = env
            .management
            .get(&["exchanges", &env.vhost, "upstream", "bindings", "source"])
            .await?;
        let bindings = bindings.as_array().cloned().unwrap_or_default();
        anyhow::Ok(
            bindings
                .iter()
                .filter(|binding| binding["destination_type"] == "exchange")
                .count(),
        )
    };

    let mut traffic = TrafficGenerator::with_delay_range_ms("upstream", 2000..5000);
    let migrate = async {
        let progress = env.run_migrate("status").await?;
        assert_eq!(progress["state"], "Draining");
        assert_contains(&progress["notes"].to_string(), "redirects that binding");
        assert_eq!(env.run_migrate("finish").await?["state"], "Draining");
        frames.send_accepted([input.clone()]).await?;
        assert_eq!(count_inputs().await?, 1);
        env.finish_migration().await
    };
    traffic.publish_during(&client, migrate).await?;
    traffic.verify_at_least_once(&mut target).await?;
    assert_eq!(count_inputs().await?, 1);
    let inputs = env
        .management
        .get(&["exchanges", &env.vhost, EXCHANGE, "bindings", "destination"])
        .await?;
    assert_eq!(inputs[0]["source"], "upstream");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn user_without_access_to_the_standby_gets_its_name_and_a_deletion_removes_both_exchanges()
-> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_plugin_topology().await?;
    let mut restricted_frames = env.connect_restricted_user(r"^orders(\.due)?$").await?;
    restricted_frames
        .publish_message(EXCHANGE, "", build_delay_headers(1000), "")
        .await?;
    let reply = restricted_frames.receive_reply().await?;
    reply.assert_refused(403, "exchange 'dormouse.orders.entry-spare'");
    reply.assert_refused(403, "the same permissions on it as on 'orders'");

    let deletion = Request::delete_exchange(EXCHANGE);
    let reply = restricted_frames
        .send_and_receive_reply(deletion.clone().with_option(RequestOption::IfUnused))
        .await?;
    reply.assert_refused(406, "in use");
    restricted_frames.send_accepted([deletion]).await?;
    assert!(!env.has_object(EXCHANGE).await? && !env.has_object("orders.due").await?);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn finish_counts_the_plugins_messages_on_every_node() -> Result<()> {
    let mut lab = Lab::from_env()?;
    let first_node = start_dedicated_broker(&mut lab, RabbitMqOptions::default()).await?;
    let second_node = first_node
        .add_node(
            "second",
            &lab.directory
                .join(xtask::lab::pki::generate_random_string(8)),
            &lab.pki,
            RabbitMqOptions::default(),
        )
        .await?;
    let env = GatewayEnvironment::from_lab(&lab, &[]).await?;
    env.declare_plugin_topology().await?;
    let client = AmqpClient::connect(&second_node.broker.get_amqp_url(&env.vhost)).await?;
    client
        .publish_unconfirmed(EXCHANGE, Message::new("").with_delay_ms(3_600_000))
        .await?
        .await?;

    let output = env.run_cli(&["migrate", "finish"]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["Blocked", "--node-url"]);
    let node_url = second_node.broker.get_management_uri();
    env.run_cli(&["migrate", "--node-url", &node_url])
        .await?
        .assert_exit_code(1)
        .assert_output_contains(&["monitoring tag"]);
    let user = json!({"password": env.broker.password, "tags": "policymaker,monitoring"});
    env.management
        .put(&["users", &env.broker.username], user)
        .await?;
    let report = env
        .run_cli(&["migrate", "finish", "--node-url", &node_url, "-o", "json"])
        .await?
        .parse_json()?;
    assert_eq!(report["exchanges"][0]["inPlugin"], 1);
    assert_eq!(env.get_exchange_type().await?, "x-delayed-message");
    env.run_cli(&["migrate", "finish", "--ignore-uncounted-nodes"])
        .await?
        .assert_exit_code(0);
    Ok(())
}
