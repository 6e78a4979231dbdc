//! Two Secrets that refer to the same vhost.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::proxy::TcpProxy;

use crate::environment::*;

const POLICY_WRITE: &str = "PUT /api/policies/";

/// Creates a Secret whose management API is behind the returned proxy.
async fn create_proxied_secret(
    env: &TestEnvironment,
    name: &str,
    password: &str,
) -> Result<TcpProxy> {
    let proxy = env.start_management_proxy().await?;
    let uri = format!("http://127.0.0.1:{}", proxy.port);
    let data = json!({"uri": uri, "username": env.username, "password": password});
    env.apply_secret(name, data).await?;
    Ok(proxy)
}

/// Builds a DelayQueue whose exchange, target and Secret are derived from `name`.
fn build_manifest(env: &TestEnvironment, name: &str) -> Value {
    let changes = json!({
        "rabbitmq": {"secretRef": {"name": name}, "vhost": env.vhost},
        "exchange": name,
        "target": {"queue": format!("{name}-target"), "create": true},
    });
    env.build_delay_queue(name, merge_json(build_fixed_spec("1s"), changes))
}

#[tokio::test]
async fn second_secret_waits_for_the_first_and_plans_from_its_writes() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let first_proxy = create_proxied_secret(&env, "first", &env.password).await?;
    let second_proxy = create_proxied_secret(&env, "second", &env.password).await?;
    first_proxy.set_stall_pattern(Some(POLICY_WRITE));
    env.apply_manifest(&build_manifest(&env, "first")).await?;
    first_proxy
        .wait_for_sent_occurrences(POLICY_WRITE, 1)
        .await?;

    env.apply_manifest(&build_manifest(&env, "second")).await?;
    second_proxy
        .wait_for_sent_occurrences("GET /api/queues/", 1)
        .await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(
        second_proxy.count_writes(),
        0,
        "the second Secret wrote while the first held the vhost"
    );

    first_proxy.set_stall_pattern(None);
    for name in ["first", "second"] {
        env.wait_until_resource_ready(name).await?;
    }
    assert_eq!(
        env.read_logs()
            .matches(": set policy dormouse.shield")
            .count(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn hanging_or_rejected_secret_does_not_affect_another_in_its_vhost() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let hanging_proxy = create_proxied_secret(&env, "hanging", &env.password).await?;
    let _rejected_proxy = create_proxied_secret(&env, "rejected", "wrong password").await?;
    hanging_proxy.set_stall_pattern(Some("GET /api/bindings/"));
    for name in ["hanging", "rejected"] {
        env.apply_manifest(&build_manifest(&env, name)).await?;
    }
    hanging_proxy
        .wait_for_sent_occurrences("GET /api/bindings/", 1)
        .await?;

    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    env.wait_for_resource_condition("rejected", "Stalled", "True", "AuthenticationFailed")
        .await?;
    let objects = env.list_broker_objects().await?;
    assert!(
        !objects
            .iter()
            .any(|name| name.contains("hanging") || name.contains("rejected")),
        "{objects:?}"
    );
    Ok(())
}
