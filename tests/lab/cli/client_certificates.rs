//! The operator, the schedulers and the CLI with a broker that requires a client certificate.

use std::fs::read_to_string;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{
    lab::{pki::Pki, rabbitmq_cluster},
    wait::wait_until,
};

use super::command::run_without_kubeconfig;
use crate::environment::*;

const MUTUAL_TLS_CONFIG: &str = "
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
management.ssl.verify = verify_peer
management.ssl.fail_if_no_peer_cert = true
";

/// Returns the keys `tls.crt` and `tls.key`. The lab's certificate is also valid for a client.
fn read_key_pair(pki: &Pki) -> Result<Value> {
    Ok(json!({
        "tls.crt": read_to_string(&pki.cert_path)?,
        "tls.key": read_to_string(&pki.key_path)?,
    }))
}

/// Returns the keys that make the Secret use the broker's TLS listeners.
fn build_tls_addresses(env: &TestEnvironment) -> Result<Value> {
    Ok(json!({
        "uri": format!("https://localhost:{}", env.lab.broker.https_port),
        "amqpUri": format!("amqps://localhost:{}", env.lab.broker.amqps_port),
        "ca.crt": env.lab.pki.read_ca_pem()?,
    }))
}

fn get_first_base64_line(pem: &Value) -> Result<&str> {
    pem.as_str()
        .and_then(|text| text.lines().nth(1))
        .context("the PEM text has no second line")
}

/// Sends a delayed message with the command line, and waits until a scheduler has delivered it.
async fn assert_message_is_delivered(env: &TestEnvironment) -> Result<()> {
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.run_cli(&["send", RESOURCE_NAME, "hello", "--delay", "1s"])
        .await?
        .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "hello");
    Ok(())
}

#[tokio::test]
async fn client_certificate_is_validated_presented_and_never_printed() -> Result<()> {
    let (env, _node) = TestEnvironment::with_dedicated_broker(MUTUAL_TLS_CONFIG).await?;
    let addresses = build_tls_addresses(&env)?;
    let trusted_pair = read_key_pair(&env.lab.pki)?;
    let untrusted_pair = read_key_pair(&Pki::create(&env.directory)?)?;
    let key_line = get_first_base64_line(&trusted_pair["tls.key"])?;
    let truncated_key = format!("-----BEGIN PRIVATE KEY-----{key_line}");
    let with_key = |key: Value| merge_json(trusted_pair.clone(), json!({"tls.key": key}));
    let with_certificate =
        |certificate: Value| merge_json(trusted_pair.clone(), json!({"tls.crt": certificate}));
    let cases = [
        (
            json!({}),
            "CertificateRejected",
            "requires a client certificate",
        ),
        (
            with_key(json!("")),
            "SecretInvalid",
            "has tls.crt but no tls.key",
        ),
        (
            with_certificate(json!("")),
            "SecretInvalid",
            "has tls.key but no tls.crt",
        ),
        (
            with_key(json!(truncated_key)),
            "SecretInvalid",
            "tls.key is not an unencrypted PEM private key",
        ),
        (
            with_certificate(trusted_pair["tls.key"].clone()),
            "SecretInvalid",
            "tls.crt is not a PEM certificate",
        ),
        (
            with_key(untrusted_pair["tls.key"].clone()),
            "SecretInvalid",
            "tls.key does not match",
        ),
        (
            untrusted_pair.clone(),
            "CertificateRejected",
            "rejected the client certificate",
        ),
    ];
    env.set_rabbitmq_secret(addresses.clone()).await?;
    env.apply_delay_queue(json!({"scheduler": {"replicas": 1}}))
        .await?;
    let mut printed_text = String::new();
    for (keys, reason, expected_message) in cases {
        env.set_rabbitmq_secret(merge_json(addresses.clone(), keys))
            .await?;
        printed_text += &wait_until(expected_message, async || {
            let message = env.wait_for_condition("Stalled", "True", reason).await?;
            ensure!(
                message.contains(expected_message),
                "the message is {message:?}"
            );
            Ok(message)
        })
        .await?;
    }

    env.set_rabbitmq_secret(merge_json(addresses.clone(), trusted_pair.clone()))
        .await?;
    env.wait_until_ready().await?;
    assert_message_is_delivered(&env).await?;
    printed_text += &env
        .run_kubectl(&["get", "events,delayqueues,deployments", "--output=yaml"])
        .await?;
    printed_text += &env.read_logs();
    assert!(!printed_text.contains(key_line));

    let Pki {
        ca_path,
        cert_path,
        key_path,
    } = &env.lab.pki;
    let url = format!(
        "https://{}:{}@localhost:{}",
        env.username, env.password, env.lab.broker.https_port
    );
    let plain_url = format!(
        "http://{}:{}@localhost:{}",
        env.username, env.password, env.lab.broker.http_port
    );
    let amqp_flag = format!("--amqp-url=amqps://localhost:{}", env.lab.broker.amqps_port);
    let ca_flag = format!("--tls-ca={}", ca_path.display());
    let peek_args = [
        "dlq", "peek", DLQ, "--vhost", &env.vhost, &amqp_flag, &ca_flag,
    ];
    let certificate_flag = format!("--tls-cert={}", cert_path.display());
    let key_flag = format!("--tls-key={}", key_path.display());
    run_without_kubeconfig(
        &[
            &peek_args[..],
            &["--url", &url, &certificate_flag, &key_flag],
        ]
        .concat(),
        b"",
    )
    .await?
    .assert_exit_code(0);
    let output =
        run_without_kubeconfig(&[&peek_args[..], &["--url", &plain_url]].concat(), b"").await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["amqps://localhost", "requires a client certificate"]);
    Ok(())
}

#[tokio::test]
async fn cluster_ref_uses_the_annotated_client_certificate() -> Result<()> {
    let (env, _node) = TestEnvironment::with_dedicated_broker(MUTUAL_TLS_CONFIG).await?;
    let broker = &env.lab.broker;
    let key_pair = read_key_pair(&env.lab.pki)?;
    let server_secret = merge_json(
        key_pair.clone(),
        json!({"ca.crt": env.lab.pki.read_ca_pem()?}),
    );
    env.apply_secret("server-tls", server_secret).await?;
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    let ports = [
        ("management-tls", broker.https_port),
        ("amqps", broker.amqps_port),
    ];
    let cluster_spec = json!({"tls": {"secretName": "server-tls"}});
    for manifest in rabbitmq_cluster::build_manifests(broker, &env.namespace, ports, cluster_spec) {
        env.apply_manifest(&manifest).await?;
    }
    let rabbitmq =
        json!({"clusterRef": {"name": rabbitmq_cluster::CLUSTER_NAME}, "vhost": env.vhost});
    env.apply_delay_queue(json!({"rabbitmq": rabbitmq, "scheduler": {"replicas": 1}}))
        .await?;
    // The server's own key pair would be accepted, so this shows that it is not used.
    let message = env
        .wait_for_condition("Stalled", "True", "CertificateRejected")
        .await?;
    assert_contains(&message, "dormouse.dev/client-certificate");

    let annotation = "dormouse.dev/client-certificate=client-tls";
    env.run_kubectl(&[
        "annotate",
        "rabbitmqcluster",
        rabbitmq_cluster::CLUSTER_NAME,
        annotation,
    ])
    .await?;
    let message = env
        .wait_for_condition("Reconciling", "True", "SecretNotFound")
        .await?;
    assert_contains(&message, "client-tls");
    env.apply_secret("client-tls", key_pair).await?;
    env.wait_until_ready().await?;
    assert_message_is_delivered(&env).await
}
