//! A Redis and a Sentinel that require client certificates.

use std::fs;

use xtask::lab::pki::Pki;

use super::*;

const REQUIRE_CERTIFICATE: &str = "tls-auth-clients yes\n";

/// Returns a Secret that trusts the lab's CA, and has the certificate and key of `client_pki`.
fn build_secret(env: &TestEnvironment, url: &str, client_pki: &Pki) -> Result<Value> {
    Ok(json!({
        "url": url,
        "password": REDIS_PASSWORD,
        "ca.crt": env.lab.pki.read_ca_pem()?,
        "tls.crt": fs::read_to_string(&client_pki.cert_path)?,
        "tls.key": fs::read_to_string(&client_pki.key_path)?,
    }))
}

#[tokio::test]
async fn client_certificate_is_sent_to_sentinel_and_master() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let master = start_redis_server(
        &env,
        RedisFlavor::Redis,
        &format!("{DURABLE_CONFIG}{REQUIRE_CERTIFICATE}"),
    )
    .await?;
    let config = format!(
        "{REQUIRE_CERTIFICATE}tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1\n\
         sentinel auth-pass main {REDIS_PASSWORD:?}",
        master.tls_port
    );
    let sentinel = start_redis_server(&env, RedisFlavor::Sentinel, &config).await?;
    let url = format!("rediss+sentinel://localhost:{}/main", sentinel.tls_port);
    let mut target =
        deploy_schedulers_and_consume_target(&env, build_secret(&env, &url, &env.lab.pki)?).await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("delayed").with_delay_ms(100))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "delayed");
    Ok(())
}

#[tokio::test]
async fn unusable_client_certificate_is_reported_without_its_key() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redis = start_redis_server(
        &env,
        RedisFlavor::Redis,
        &format!("{DURABLE_CONFIG}{REQUIRE_CERTIFICATE}"),
    )
    .await?;
    let url = format!("rediss://localhost:{}", redis.tls_port);
    let valid_secret = build_secret(&env, &url, &env.lab.pki)?;
    let untrusted_directory = env.directory.join("untrusted");
    fs::create_dir(&untrusted_directory)?;
    let untrusted_secret = build_secret(&env, &url, &Pki::create(&untrusted_directory)?)?;
    env.apply_delay_queue(Store::Redis.build_spec()).await?;

    // Consecutive cases have different reasons, so that no case can match the status of the
    // previous one.
    let cases = [
        (json!({"tls.key": ""}), "SecretInvalid", "no tls.key"),
        (
            json!({"tls.crt": "", "tls.key": ""}),
            "CertificateRejected",
            "tls.crt and tls.key",
        ),
        (
            json!({"tls.key": untrusted_secret["tls.key"]}),
            "SecretInvalid",
            "does not match",
        ),
        (
            untrusted_secret.clone(),
            "CertificateRejected",
            "tls.crt and tls.key",
        ),
    ];
    let mut output = String::new();
    for (changes, reason, expected_text) in cases {
        set_redis_secret(&env, merge_json(valid_secret.clone(), changes)).await?;
        let message = env.wait_for_condition("Stalled", "True", reason).await?;
        assert!(message.contains(expected_text), "{message}");
        output += &message;
    }
    deploy_schedulers_and_consume_target(&env, valid_secret.clone()).await?;

    output += &env.read_logs();
    for secret in [valid_secret, untrusted_secret] {
        let key_lines = secret["tls.key"].as_str().unwrap_or_default().lines();
        for key_line in key_lines.filter(|line| line.len() == 64) {
            assert!(!output.contains(key_line), "a line of tls.key was printed");
        }
    }
    Ok(())
}
