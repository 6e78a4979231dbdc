//! Each failure to use a broker has its own condition reason, and clears when its cause is fixed.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use xtask::{
    amqp::Message,
    lab::{
        Lab,
        pki::generate_random_string,
        process::{allocate_port, capture_stdout},
        rabbitmq::{RabbitMqNode, RabbitMqOptions},
        tools::RabbitMqVersion,
    },
    proxy::TcpProxy,
    wait::wait_until,
};

use crate::environment::*;

#[tokio::test]
async fn each_secret_error_has_its_reason_and_exposes_no_password() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.run_kubectl(&["delete", "secret", "rabbitmq"]).await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    let message = env
        .wait_for_condition("Reconciling", "True", "SecretNotFound")
        .await?;
    assert_contains(&message, "Secret rabbitmq");

    env.set_rabbitmq_secret(json!({"uri": format!("amqp://me:{}@127.0.0.1", env.password)}))
        .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "SecretInvalid")
        .await?;
    assert_contains(&message, "management API");

    let wrong_password = generate_random_string(20);
    let uri = format!(
        "http://me:{wrong_password}@127.0.0.1:{}",
        env.lab.broker.http_port
    );
    env.set_rabbitmq_secret(json!({"uri": uri, "password": wrong_password}))
        .await?;
    env.wait_for_condition("Stalled", "True", "AuthenticationFailed")
        .await?;
    env.wait_for_event("AuthenticationFailed").await?;

    // `echo password | base64` adds a trailing newline.
    env.set_rabbitmq_secret(json!({"password": format!("{}\n", env.password)}))
        .await?;
    env.wait_until_ready().await?;
    env.wait_for_event("Reconciled").await?;

    let mut output = env
        .run_kubectl(&["get", "events,delayqueues", "--output=yaml"])
        .await?;
    output += &env.read_logs();
    assert_contains(&output, "AuthenticationFailed");
    assert!(!output.contains(&wrong_password));
    assert!(!output.contains(&env.password));
    Ok(())
}

async fn set_user_tags(env: &TestEnvironment, tags: &str) -> Result<()> {
    env.management
        .put(
            &["users", &env.username],
            json!({"password": env.password, "tags": tags}),
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn missing_vhost_user_tag_and_target_are_reported_in_sequence() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.vhost += "-later";
    env.apply_delay_queue(merge_json(
        build_fixed_spec("1s"),
        json!({"target": {"queue": TARGET_QUEUE}}),
    ))
    .await?;
    let reason = if env.hides_missing_vhosts().await {
        "PermissionDenied"
    } else {
        "VhostNotFound"
    };
    let message = env.wait_for_condition("Ready", "False", reason).await?;
    assert_contains(&message, &format!("vhost {} does not exist", env.vhost));

    set_user_tags(&env, "management").await?;
    add_vhost(&env.lab.broker, &env.vhost, &env.username).await?;
    wait_until("a message about the missing tag", async || {
        let message = env
            .wait_for_condition("Ready", "False", "PermissionDenied")
            .await?;
        ensure!(message.contains("policymaker"), "the message is {message}");
        Ok(())
    })
    .await?;

    set_user_tags(&env, "policymaker").await?;
    let message = env
        .wait_for_condition("Ready", "False", "TargetNotFound")
        .await?;
    assert_contains(&message, "queue target");

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.wait_until_ready().await
}

/// From RabbitMQ 4.2.9 and 4.3.3 the broker responds with 404 here, and before that with 401.
#[tokio::test]
async fn inaccessible_vhost_is_reported_as_denied_and_blocks_deletion() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1s"),
        json!({"deletionPolicy": "Delete"}),
    ))
    .await?;
    let permissions = env.get_broker_object("permissions", &env.username).await?;
    env.delete_broker_object("permissions", &env.username)
        .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "PermissionDenied")
        .await?;
    assert_contains(&message, &env.vhost);

    env.start_deletion(DELAY_QUEUE_RESOURCE).await?;
    env.wait_for_condition("Stalled", "True", "PermissionDenied")
        .await?;

    env.put_broker_object("permissions", &env.username, permissions)
        .await?;
    env.wait_for_deletion(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    Ok(())
}

#[tokio::test]
async fn unreachable_broker_is_retried_and_its_counts_are_omitted() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let port = allocate_port()?;
    env.set_rabbitmq_secret(json!({"uri": format!("127.0.0.1:{port}")}))
        .await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    env.wait_for_condition("Ready", "False", "BrokerUnreachable")
        .await?;

    let proxy = TcpProxy::start(port, env.lab.broker.http_port).await?;
    env.wait_for_status_field("/pending", json!(0)).await?;

    drop(proxy);
    env.wait_for_condition("Ready", "False", "BrokerUnreachable")
        .await?;
    let counts = env
        .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.pending}{.status.dlqDepth}")
        .await?;
    assert_eq!(counts, "");
    Ok(())
}

#[tokio::test]
async fn redirect_is_not_followed_and_unresponsive_server_times_out() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redirect_target = env.start_management_proxy().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    env.set_rabbitmq_secret(json!({"uri": listener.local_addr()?.to_string()}))
        .await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;

    let (mut stream, _) = listener.accept().await?;
    let request_byte_count = stream.read(&mut [0; 4096]).await?;
    assert!(request_byte_count > 0);
    let response = format!(
        "HTTP/1.1 307 Moved\r\nlocation: http://127.0.0.1:{}/api/overview\r\n\
         content-length: 0\r\n\r\n",
        redirect_target.port
    );
    stream.write_all(response.as_bytes()).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "NotManagementApi")
        .await?;
    assert_contains(&message, "redirect");

    // Later requests get no response.
    let message = env
        .wait_for_condition("Ready", "False", "BrokerUnreachable")
        .await?;
    assert_contains(&message, "in time");
    assert_eq!(redirect_target.count_sent_occurrences("GET"), 0);
    Ok(())
}

#[tokio::test]
async fn tls_requires_the_private_ca_and_the_path_prefix() -> Result<()> {
    let mut lab = Lab::from_env()?;
    let options = RabbitMqOptions {
        management_path_prefix: "/mq/admin",
        ..Default::default()
    };
    let node = start_dedicated_broker(&mut lab, options).await?;
    let env = TestEnvironment::from_lab(lab, "").await?;
    let origin = format!("https://localhost:{}", node.broker.https_port);
    let ca_pem = env.lab.pki.read_ca_pem()?;

    env.set_rabbitmq_secret(json!({"uri": format!("{origin}/mq/admin")}))
        .await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "CertificateRejected")
        .await?;
    assert_contains(&message, "ca.crt");

    env.set_rabbitmq_secret(json!({"uri": origin, "ca.crt": ca_pem}))
        .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "NotManagementApi")
        .await?;
    assert_contains(&message, "path prefix");

    env.set_rabbitmq_secret(json!({"uri": format!("{origin}/mq/admin/"), "ca.crt": ca_pem}))
        .await?;
    env.wait_until_ready().await
}

#[tokio::test]
async fn broker_without_statistics_is_reported() -> Result<()> {
    let config = "management_agent.disable_metrics_collector = true";
    let (env, _node) = TestEnvironment::with_dedicated_broker(config).await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    env.wait_for_condition("Degraded", "True", "NoStatistics")
        .await
        .map(drop)
}

#[tokio::test]
async fn unsupported_broker_version_is_rejected_until_the_broker_is_replaced() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let options = RabbitMqOptions {
        version: RabbitMqVersion::V3_12,
        ..Default::default()
    };
    let old_node = RabbitMqNode::start(&env.directory.join("old"), &env.lab.pki, options).await?;
    let old_broker = &old_node.broker;
    let secret_data = json!({
        "uri": old_broker.get_management_uri(),
        "username": old_broker.username,
        "password": old_broker.password,
    });
    env.set_rabbitmq_secret(secret_data).await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "BrokerTooOld")
        .await?;
    assert_contains(&message, "3.12");

    // `doctor` supports this version.
    let mut doctor = Command::new(DORMOUSE_BINARY);
    doctor.args(["doctor", "--url", &old_broker.get_management_uri()]);
    doctor
        .env("RABBITMQ_USER", &old_broker.username)
        .env("RABBITMQ_PASSWORD", &old_broker.password);
    assert_contains(&capture_stdout(&mut doctor)?, "nothing found");

    // Without overrides, the Secret refers to the supported broker again.
    env.set_rabbitmq_secret(json!({})).await?;
    env.wait_until_ready().await
}

#[tokio::test]
async fn foreign_object_with_a_required_name_is_not_modified() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_exchange(ENTRY_EXCHANGE, "headers").await?;
    env.declare_queue(DLQ, json!({})).await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "ForeignObject")
        .await?;
    assert_contains(&message, "exchange in exists");
    assert_contains(&message, "queue in.undeliverable exists");

    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [ENTRY_EXCHANGE, DLQ]);

    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    env.wait_for_condition("Stalled", "True", "ForeignObject")
        .await?;
    env.delete_broker_object("exchanges", ENTRY_EXCHANGE)
        .await?;
    env.delete_broker_object("queues", DLQ).await?;
    env.wait_until_ready().await
}

#[tokio::test]
async fn names_with_special_characters_work_at_the_maximum_length() -> Result<()> {
    // These need escaping in URLs, regular expressions or JSON.
    const SPECIAL_CHARACTERS: &str = "a/b %2F?#&+ (é[.*$^\\|\"'{ ../";
    let build_name = |prefix: &str, byte_count: usize| {
        let padding = "x".repeat(byte_count - prefix.len() - SPECIAL_CHARACTERS.len());
        format!("{prefix}{SPECIAL_CHARACTERS}{padding}")
    };
    let env = TestEnvironment::from_lab(Lab::from_env()?, SPECIAL_CHARACTERS).await?;
    let entry_exchange = build_name("in", 241);
    let target_exchange = build_name("out", 255);
    let routing_key = build_name("key", 255);
    env.declare_exchange(&target_exchange, "direct").await?;
    let policy =
        json!({"pattern": "^dormouse", "apply-to": "queues", "definition": {"message-ttl": 1}});
    env.put_broker_object("policies", "catch-all", policy)
        .await?;
    let route = json!({
        "exchange": entry_exchange,
        "target": {"exchange": target_exchange, "routingKey": routing_key},
    });
    env.apply_delay_queue_and_wait(merge_json(build_tiers_spec(&["500ms"]), route.clone()))
        .await?;

    // The target exchange has no bindings, so the message goes to the DLQ.
    let sent_at = env
        .client
        .publish(&entry_exchange, Message::new("body").with_delay_ms(500))
        .await?;
    let dead_letter = env
        .receive_first(&format!("{entry_exchange}.undeliverable"))
        .await?;
    assert_eq!(dead_letter.get_routing_key(), routing_key);
    assert_not_early(&dead_letter, sent_at, 500);

    let changes = merge_json(route, json!({"deletionPolicy": "Delete"}));
    env.apply_delay_queue_and_wait(merge_json(build_fixed_spec("1s"), changes))
        .await?;
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(
        env.list_broker_objects().await?,
        [&target_exchange, "catch-all"]
    );
    Ok(())
}
