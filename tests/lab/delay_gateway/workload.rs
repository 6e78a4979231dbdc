//! The pods, the status and the drift of a DelayGateway.

use dormouse::{
    amqp::client::connection::{BrokerAddress, Connection},
    config::{rabbitmq::Credentials, secret::SecretData},
};
use xtask::traffic::TrafficGenerator;

use super::{environment::declare_topology, *};

#[tokio::test]
async fn gateway_delays_without_the_operator_and_its_status_lists_the_exchange() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_gateway(json!({"replicas": null})).await?;
    env.wait_until_resource_ready(GATEWAY_RESOURCE).await?;
    let pods = env.wait_for_ready_pods(2).await?;
    let address = format!("{WORKLOAD_NAME}.{}.svc:5672", env.namespace);
    env.wait_for_gateway_field("/address", json!(address))
        .await?;
    let selector = env
        .query_jsonpath(&format!("service/{WORKLOAD_NAME}"), "{.spec.selector}")
        .await?;
    assert_eq!(
        selector,
        json!({"dormouse.dev/gateway": WORKLOAD_NAME}).to_string()
    );

    env.kill_operator();
    declare_topology(&env.connect_to_pod(&pods[0], &env.vhost).await?).await?;
    let client = env.connect_to_pod(&pods[1], &env.vhost).await?;
    let mut target = client.consume(QUEUE).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 1..3000);
    traffic.publish_batch(&client, 100, 1..3000).await?;
    traffic
        .verify_exactly_once(&client, &mut target, 100)
        .await?;

    env.start_operator().await?;
    for delay_ms in [3_600_000, 3_600_000, i64::MAX] {
        client
            .publish(EXCHANGE, Message::new("").with_delay_ms(delay_ms))
            .await?;
    }
    let exchange = json!({"vhost": env.vhost, "name": EXCHANGE, "state": "Active", "pending": 2, "dlqDepth": 1});
    env.wait_for_gateway_field("/exchanges", json!([exchange]))
        .await?;
    env.wait_for_gateway_field("/pending", json!(2)).await?;
    let (_, metrics) = env.fetch_operator_endpoint("/metrics").await?;
    let labels = format!(r#"namespace="{}",name="test""#, env.namespace);
    assert_contains(
        &metrics,
        &format!(r#"dormouse_resource_dlq_depth{{kind="DelayGateway",{labels}}} 1"#),
    );
    assert_contains(
        &metrics,
        &format!(r#"dormouse_gateways_ready{{{labels},deployment="{WORKLOAD_NAME}"}} 2"#),
    );
    Ok(())
}

#[tokio::test]
async fn drift_in_kubernetes_and_on_the_broker_is_corrected_and_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let client = env.start_gateway_with_topology(json!({})).await?;
    let service = format!("service/{WORKLOAD_NAME}");
    env.patch_spec(
        &service,
        json!({"selector": {"dormouse.dev/gateway": "other"}}),
    )
    .await?;
    assert_contains(
        &env.wait_for_event("DriftCorrected").await?,
        &format!("Service {WORKLOAD_NAME}"),
    );
    assert_contains(
        &env.query_jsonpath(&service, "{.spec.selector}").await?,
        WORKLOAD_NAME,
    );

    // The gateway counts a change as drift once it has seen the exchange complete.
    env.wait_for_gateway_field("/exchanges/0/pending", json!(0))
        .await?;
    env.declare_queue("audit", json!({})).await?;
    env.bind_queue(EXCHANGE, "audit", "key").await?;
    let message = env
        .wait_for_gateway_condition("Degraded", "DelayBypassed")
        .await?;
    assert_contains(&message, "bound to queue audit without the gateway");
    assert_contains(
        &env.wait_for_event("DriftCorrected").await?,
        "binding from orders to queue audit",
    );
    env.wait_for_log_line(&["create binding from orders.due to queue audit"])
        .await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(500))
        .await?;
    assert_not_early(&env.receive_first("audit").await?, published_at, 500);
    Ok(())
}

#[tokio::test]
async fn status_names_a_missing_vhost_a_conflict_and_a_pod_that_cannot_work() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.start_gateway_with_topology(json!({})).await?;
    env.apply_manifest(&env.build_gateway("rival", json!({})))
        .await?;
    let message = env
        .wait_for_resource_condition("dgw/rival", "Stalled", "True", "Conflict")
        .await?;
    assert_contains(
        &message,
        &format!(
            "vhost {} belongs to DelayGateway {}/test",
            env.vhost, env.namespace
        ),
    );
    env.delete_resource("dgw/rival").await?;
    assert!(env.has_broker_object(EXCHANGE).await?);

    env.apply_gateway(json!({"nodeSelector": {"disk": "fast"}}))
        .await?;
    wait_until("the cause in the status", async || {
        let message = env
            .wait_for_gateway_condition("Reconciling", "GatewayNotReady")
            .await?;
        ensure!(message.contains("unschedulable"), "{message}");
        Ok(())
    })
    .await?;

    if !env.hides_missing_vhosts().await {
        env.apply_gateway(json!({"vhosts": [env.vhost, "missing"]}))
            .await?;
        assert_contains(
            &env.wait_for_gateway_condition("Reconciling", "VhostNotFound")
                .await?,
            "missing",
        );
        env.wait_for_gateway_field("/exchanges/0/name", json!(EXCHANGE))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn rotated_password_takes_effect_without_a_restart() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let pod = env.apply_gateway_and_wait(json!({})).await?;
    env.password = "rotated".into();
    let user = json!({"password": env.password, "tags": "policymaker"});
    env.management.put(&["users", &env.username], user).await?;
    env.set_rabbitmq_secret(json!({})).await?;
    wait_until("a declaration with the new password", async || {
        declare_topology(&env.connect_to_pod(&pod, &env.vhost).await?).await
    })
    .await?;
    let published_at = env
        .client
        .publish(EXCHANGE, Message::new("").with_delay_ms(200))
        .await?;
    assert_not_early(&env.receive_first(QUEUE).await?, published_at, 200);
    assert_eq!(env.wait_for_ready_pods(1).await?[0].pid, pod.pid);
    Ok(())
}

#[tokio::test]
async fn tls_needs_its_secret_and_moves_the_service_to_port_5671() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_gateway(json!({"tls": {"secretName": "tls"}}))
        .await?;
    env.wait_for_gateway_condition("Reconciling", "SecretNotFound")
        .await?;
    let pki = &env.lab.pki;
    let certificate = std::fs::read_to_string(&pki.cert_path)?;
    env.apply_secret("tls", json!({"tls.crt": certificate}))
        .await?;
    assert_contains(
        &env.wait_for_gateway_condition("Stalled", "SecretInvalid")
            .await?,
        "tls.key",
    );

    let key = std::fs::read_to_string(&pki.key_path)?;
    env.apply_secret("tls", json!({"tls.crt": certificate, "tls.key": key}))
        .await?;
    env.wait_until_resource_ready(GATEWAY_RESOURCE).await?;
    assert_eq!(
        env.query_jsonpath(&format!("service/{WORKLOAD_NAME}"), "{.spec.ports[*].port}")
            .await?,
        "5671"
    );

    // The certificate is for localhost, so the client reaches the pod through a local port.
    let pod = env.wait_for_ready_pods(1).await?.remove(0);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let secret = SecretData::new([
        ("uri", env.lab.broker.get_management_uri()),
        (
            "amqpUri",
            format!("amqps://localhost:{}", listener.local_addr()?.port()),
        ),
        ("username", env.username.clone()),
        ("password", env.password.clone()),
        ("ca.crt", pki.read_ca_pem()?),
    ]);
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await?;
        let mut gateway = tokio::net::TcpStream::connect((pod.ip, 5671)).await?;
        tokio::io::copy_bidirectional(&mut client, &mut gateway).await
    });
    let address = BrokerAddress {
        credentials: Credentials::from_secret(&secret)?,
        vhost: env.vhost.clone(),
    };
    Connection::open(&address, "test").await?.close().await
}
