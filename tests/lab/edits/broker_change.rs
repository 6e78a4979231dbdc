//! Pointing `rabbitmq` at another broker.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message},
    lab::{
        process::allocate_port,
        rabbitmq::{RabbitMqNode, RabbitMqOptions},
    },
    proxy::TcpProxy,
};

use crate::environment::*;

/// The name of the Secret that refers to the second broker.
const NEW_SECRET: &str = "new-broker";

fn build_secret_data(node: &RabbitMqNode) -> Value {
    let broker = &node.broker;
    json!({
        "uri": broker.get_management_uri(),
        "amqpUri": format!("amqp://127.0.0.1:{}", broker.amqp_port),
        "username": broker.username,
        "password": broker.password,
    })
}

/// Starts a second broker with the test's vhost, and creates the Secret [`NEW_SECRET`] for it.
async fn start_new_broker(env: &TestEnvironment) -> Result<RabbitMqNode> {
    let options = RabbitMqOptions {
        version: env.lab.broker.requested_version,
        skip_extra_plugins: true,
        ..Default::default()
    };
    // Starting a broker takes a whole core, so only one starts at a time.
    static STARTUP_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let startup_guard = STARTUP_LOCK.lock().await;
    let node = RabbitMqNode::start(&env.directory.join(NEW_SECRET), &env.lab.pki, options).await?;
    drop(startup_guard);
    add_vhost(&node.broker, &env.vhost, &node.broker.username).await?;
    env.apply_secret(NEW_SECRET, build_secret_data(&node))
        .await?;
    Ok(node)
}

async fn set_secret_ref(env: &TestEnvironment, resource: &str, secret_name: &str) -> Result<()> {
    env.patch_spec(
        resource,
        json!({"rabbitmq": {"secretRef": {"name": secret_name}}}),
    )
    .await
}

async fn has_entry_exchange(env: &TestEnvironment, node: &RabbitMqNode) -> Result<bool> {
    let exchanges = node
        .broker
        .build_management_client()
        .get(&["exchanges", &env.vhost])
        .await?;
    let exchanges = exchanges
        .as_array()
        .context("the exchange listing is not an array")?;
    Ok(exchanges
        .iter()
        .any(|exchange| exchange["name"] == ENTRY_EXCHANGE))
}

/// Publishes a message with a delay of one hour, and waits until `status.pending` is 1.
async fn publish_pending_message(env: &TestEnvironment) -> Result<()> {
    env.publish_one_hour_message("waiting").await?;
    env.wait_for_status_field("/pending", json!(1)).await
}

#[tokio::test]
async fn old_broker_stays_in_use_while_messages_are_pending_and_an_alias_applies_immediately()
-> Result<()> {
    let env = TestEnvironment::new().await?;
    let spec = json!({"scheduler": {"replicas": 1}});
    let (node, ()) =
        tokio::try_join!(start_new_broker(&env), env.apply_delay_queue_and_wait(spec))?;
    publish_pending_message(&env).await?;
    let get_mounted_secret = async || {
        env.query_jsonpath(&env.get_pool_object("deployment").await?, "{..secretName}")
            .await
    };

    set_secret_ref(&env, DELAY_QUEUE_RESOURCE, NEW_SECRET).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "BrokerInUse")
        .await?;
    assert_contains(&message, "Secret rabbitmq");
    assert_contains(&message, "Secret new-broker");
    assert_eq!(get_mounted_secret().await?, "rabbitmq");
    assert!(!has_entry_exchange(&env, &node).await?);
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let sent_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("still served").with_delay_ms(1000),
        )
        .await?;
    assert_not_early(&target.receive().await?, sent_at, 1000);

    let broker = &env.lab.broker;
    let alias = json!({
        "uri": format!("http://localhost:{}", broker.http_port),
        "amqpUri": format!("amqp://127.0.0.1:{}", broker.amqp_port),
        "username": env.username,
        "password": env.password,
    });
    env.apply_secret("alias", alias).await?;
    set_secret_ref(&env, DELAY_QUEUE_RESOURCE, "alias").await?;
    env.wait_until_ready().await?;
    assert_eq!(get_mounted_secret().await?, "alias");
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn idle_resources_delete_the_old_topology_before_they_switch_brokers() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let create_resources = async {
        let spec_overrides = json!({"driftPolicy": "Report", "scheduler": {"replicas": 1}});
        env.apply_delay_queue_and_wait(merge_json(build_redis_spec("redis"), spec_overrides))
            .await?;
        env.apply_dead_letter_policy_and_wait(
            json!({"queues": [TARGET_QUEUE], "retry": {"delays": ["1s"]}}),
        )
        .await
    };
    let (node, ()) = tokio::try_join!(start_new_broker(&env), create_resources)?;

    for resource in [DELAY_QUEUE_RESOURCE, DEAD_LETTER_POLICY_RESOURCE] {
        set_secret_ref(&env, resource, NEW_SECRET).await?;
    }
    for name in [RESOURCE_NAME, DEAD_LETTER_POLICY_RESOURCE] {
        env.wait_until_resource_ready(name).await?;
    }
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    node.broker
        .build_management_client()
        .get(&["queues", &env.vhost, "target.dlq"])
        .await?;
    let client = AmqpClient::connect(&node.broker.get_amqp_url(&env.vhost)).await?;
    let sent_at = client
        .publish(ENTRY_EXCHANGE, Message::new("moved").with_delay_ms(1000))
        .await?;
    assert_not_early(
        &client.consume(TARGET_QUEUE).await?.receive().await?,
        sent_at,
        1000,
    );
    Ok(())
}

#[tokio::test]
async fn second_resource_uses_the_new_broker_while_deletion_acts_on_the_old() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let (node, ()) = tokio::try_join!(
        start_new_broker(&env),
        env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
    )?;
    publish_pending_message(&env).await?;
    set_secret_ref(&env, DELAY_QUEUE_RESOURCE, NEW_SECRET).await?;
    env.wait_for_condition("Stalled", "True", "BrokerInUse")
        .await?;

    let rabbitmq = json!({"rabbitmq": {"secretRef": {"name": NEW_SECRET}, "vhost": env.vhost}});
    env.apply_named_delay_queue_and_wait("second", merge_json(build_fixed_spec("1h"), rabbitmq))
        .await?;
    env.start_deletion(DELAY_QUEUE_RESOURCE).await?;
    env.wait_for_condition("Reconciling", "True", "Draining")
        .await?;
    assert!(!env.has_broker_object(ENTRY_EXCHANGE).await?);
    assert_eq!(env.client.get_queue_depth("dormouse.in.ttl-1h").await?, 1);

    env.patch_spec(DELAY_QUEUE_RESOURCE, json!({"deletionPolicy": "Delete"}))
        .await?;
    env.wait_for_deletion(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    assert!(has_entry_exchange(&env, &node).await?);
    Ok(())
}

#[tokio::test]
async fn secret_edited_in_place_stalls_until_the_annotation_abandons_the_messages() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let (node, ()) = tokio::try_join!(
        start_new_broker(&env),
        env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
    )?;
    publish_pending_message(&env).await?;
    env.kill_operator();
    env.set_rabbitmq_secret(build_secret_data(&node)).await?;
    env.start_operator().await?;
    let message = env
        .wait_for_condition("Stalled", "True", "BrokerInUse")
        .await?;
    assert!(!has_entry_exchange(&env, &node).await?);

    let annotation = message
        .split(' ')
        .find(|word| word.starts_with("dormouse.dev/"))
        .context("the message names no annotation")?;
    env.run_kubectl(&["annotate", DELAY_QUEUE_RESOURCE, annotation])
        .await?;
    env.wait_until_ready().await?;
    env.wait_for_condition("Degraded", "True", "BrokerReplaced")
        .await?;
    assert!(has_entry_exchange(&env, &node).await?);
    assert_eq!(env.client.get_queue_depth("dormouse.in.ttl-1h").await?, 1);
    Ok(())
}

#[tokio::test]
async fn new_broker_at_the_same_address_is_rebuilt_and_degraded() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let port = allocate_port()?;
    let proxy = TcpProxy::start(port, env.lab.broker.http_port).await?;
    let (node, ()) = tokio::try_join!(start_new_broker(&env), async {
        env.set_rabbitmq_secret(json!({"uri": format!("http://127.0.0.1:{port}")}))
            .await?;
        env.apply_delay_queue_and_wait(build_fixed_spec("1h")).await
    })?;
    publish_pending_message(&env).await?;
    drop(proxy);
    env.wait_for_condition("Ready", "False", "BrokerUnreachable")
        .await?;

    let user = json!({"password": env.password, "tags": "policymaker"});
    node.broker
        .build_management_client()
        .put(&["users", &env.username], user)
        .await?;
    add_vhost(&node.broker, &env.vhost, &env.username).await?;
    let _proxy = TcpProxy::start(port, node.broker.http_port).await?;
    env.wait_until_ready().await?;
    env.wait_for_condition("Degraded", "True", "BrokerReplaced")
        .await?;
    assert!(has_entry_exchange(&env, &node).await?);
    Ok(())
}

#[tokio::test]
async fn broker_with_imported_definitions_is_distinguished_from_the_old_broker() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let (node, ()) = tokio::try_join!(
        start_new_broker(&env),
        env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
    )?;
    publish_pending_message(&env).await?;
    // The definitions that RabbitMQ 4.2.5 exports include this parameter.
    let cluster_id = env
        .management
        .get(&["global-parameters", "internal_cluster_id"])
        .await?;
    let definitions = json!({"global_parameters": [cluster_id]});
    node.broker
        .build_management_client()
        .post(&["definitions"], definitions)
        .await?;

    set_secret_ref(&env, DELAY_QUEUE_RESOURCE, NEW_SECRET).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "BrokerInUse")
        .await?;
    assert_contains(&message, "internal_cluster_id");

    let parameter = json!({"name": "internal_cluster_id", "value": "unique"});
    node.broker
        .build_management_client()
        .put(&["global-parameters", "internal_cluster_id"], parameter)
        .await?;
    let check_remedy = |status: &Value| {
        status
            .to_string()
            .contains("create a second resource")
            .then_some(())
    };
    env.wait_for_status(
        RESOURCE_NAME,
        "the remedy for a distinct broker",
        check_remedy,
    )
    .await
}
