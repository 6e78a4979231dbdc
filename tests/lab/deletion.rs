//! Deleting a resource, and adoption of its pending messages by another resource.

use std::{collections::BTreeSet, time::Instant};

use anyhow::Result;
use serde_json::json;
use xtask::{
    amqp::{AmqpClient, Message, to_long_string},
    lab::{
        process::{allocate_port, capture_stdout},
        redis::run_redis_command,
        tools::build_default_helm_command,
    },
};

use crate::environment::*;

/// Creates a DelayQueue with one message that is due in an hour, and a DeadLetterPolicy.
async fn create_environment_with_both_kinds() -> Result<TestEnvironment> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("waiting"))
        .await?;
    env.apply_dead_letter_policy_and_wait(
        json!({"queues": [TARGET_QUEUE], "retry": {"delays": ["1h"]}}),
    )
    .await?;
    Ok(env)
}

/// Asserts that `events` reports the deletion of the test's namespace for both resources.
#[track_caller]
fn assert_namespace_deletion_is_reported(env: &TestEnvironment, events: &str) {
    for kind in ["DelayQueue", "DeadLetterPolicy"] {
        assert_contains(
            events,
            &format!(
                "{kind} {}/test: its namespace is being deleted",
                env.namespace
            ),
        );
    }
}

#[tokio::test]
async fn empty_delay_queue_leaves_only_its_target() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let target = json!({"target": {"exchange": "events", "routingKey": "key", "create": true}});
    env.apply_delay_queue_and_wait(merge_json(build_tiers_spec(&["1s", "1h"]), target))
        .await?;

    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;

    assert_eq!(env.list_broker_objects().await?, ["events"]);
    Ok(())
}

#[tokio::test]
async fn drain_rejects_publishers_delivers_pending_messages_and_keeps_a_nonempty_dlq() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["25s"]))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let messages = [
        Message::new("waiting").with_delay_ms(25_000),
        Message::new("unlisted"),
    ];
    let send_times = env.client.publish_all(ENTRY_EXCHANGE, messages).await?;

    // Delete immediately, while the broker's statistics still report empty queues.
    env.start_deletion(DELAY_QUEUE_RESOURCE).await?;
    env.wait_for_condition("Reconciling", "True", "Draining")
        .await?;

    let late_publisher = AmqpClient::connect(&env.lab.broker.get_amqp_url(&env.vhost)).await?;
    let result = late_publisher
        .publish(ENTRY_EXCHANGE, Message::new("too late").with_delay_ms(0))
        .await;
    assert!(result.is_err());
    assert_not_early(&target.receive().await?, send_times[0], 25_000);
    assert_contains(
        &env.wait_for_event("Removed").await?,
        "dead-letter queue that holds",
    );
    assert_eq!(
        env.list_broker_objects().await?,
        [DLQ, TARGET_QUEUE, "dormouse.shield"]
    );
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 1);
    Ok(())
}

#[tokio::test]
async fn conflicting_resource_adopts_pending_messages_after_the_owner_is_deleted() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("waiting"))
        .await?;

    // The second resource uses another address of the broker, while the owner's Secret is invalid.
    let uri = format!("http://localhost:{}", env.lab.broker.http_port);
    env.apply_secret(
        "alias",
        json!({"uri": uri, "username": env.username, "password": env.password}),
    )
    .await?;
    env.set_rabbitmq_secret(json!({"uri": "amqp://127.0.0.1"}))
        .await?;
    let alias = json!({"rabbitmq": {"secretRef": {"name": "alias"}, "vhost": env.vhost}});
    env.apply_named_delay_queue("renamed", merge_json(build_fixed_spec("1h"), alias))
        .await?;
    let message = env
        .wait_for_resource_condition("renamed", "Stalled", "True", "Conflict")
        .await?;
    assert_contains(&message, "/test");
    env.set_rabbitmq_secret(json!({})).await?;

    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    env.wait_until_resource_ready("renamed").await?;
    assert_eq!(env.client.get_queue_depth("dormouse.in.ttl-1h").await?, 1);
    Ok(())
}

#[tokio::test]
async fn retain_policy_or_missing_secret_removes_the_finalizer_and_keeps_all_objects() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1h"),
        json!({"deletionPolicy": "Retain"}),
    ))
    .await?;
    let objects_before = env.list_broker_objects().await?;
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_contains(&env.wait_for_event("Retained").await?, "dormouse.in.*");

    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    env.run_kubectl(&[
        "delete",
        "secret/rabbitmq",
        DELAY_QUEUE_RESOURCE,
        "--timeout=120s",
    ])
    .await?;
    assert_eq!(env.list_broker_objects().await?, objects_before);
    Ok(())
}

#[tokio::test]
async fn delete_policy_aborts_a_drain_and_discards_pending_messages() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_redis_spec("redis"))
        .await?;
    let redis_id = env
        .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.redis.id}")
        .await?;
    // The first message is stored in Redis, and the second goes to the DLQ.
    let messages =
        [3_600_000, i64::MAX].map(|delay_ms| Message::new("discarded").with_delay_ms(delay_ms));
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    env.start_deletion(DELAY_QUEUE_RESOURCE).await?;
    env.wait_for_condition("Reconciling", "True", "Draining")
        .await?;

    env.apply_delay_queue(merge_json(
        build_redis_spec("redis"),
        json!({"deletionPolicy": "Delete"}),
    ))
    .await?;

    env.wait_for_deletion(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    let keys: Vec<String> =
        run_redis_command(&env.lab.redis_url, &["KEYS", &format!("*{redis_id}*")]).await?;
    assert_eq!(keys, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn namespace_deletion_is_not_blocked_and_an_event_reports_retained_objects() -> Result<()> {
    let env = create_environment_with_both_kinds().await?;
    let objects_before = env.list_broker_objects().await?;
    // The finalizer keeps the Secret, so a missing Secret cannot be what unblocks the deletion.
    let patch = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    env.run_kubectl(&["patch", "secret/rabbitmq", &format!("--patch={patch}")])
        .await?;

    env.start_deletion(&format!("namespace/{}", env.namespace))
        .await?;

    env.run_kubectl(&[
        "wait",
        "--for=delete",
        DELAY_QUEUE_RESOURCE,
        DEAD_LETTER_POLICY_RESOURCE,
        "--timeout=120s",
    ])
    .await?;
    assert_eq!(env.list_broker_objects().await?, objects_before);
    let lease = format!("lease/{}", env.username);
    let events = env
        .lab
        .cluster
        .run_kubectl(&["events", "--for", &lease])
        .await?;
    assert_namespace_deletion_is_reported(&env, &events);
    Ok(())
}

#[tokio::test]
async fn namespaced_operator_removes_finalizers_before_its_role_is_deleted() -> Result<()> {
    let mut env = create_environment_with_both_kinds().await?;
    let operator_namespace = format!("{}-home", env.namespace);
    env.create_namespace(&operator_namespace).await?;
    let mut helm = build_default_helm_command()?;
    helm.args(["--namespace", &operator_namespace]);
    helm.arg(format!("--set=watchNamespaces={{{}}}", env.namespace));
    helm.arg("--show-only=templates/rbac.yaml");
    let rbac_manifests = capture_stdout(&mut helm)?;
    env.lab
        .cluster
        .run_kubectl_with_input(&["apply", "--filename=-"], &rbac_manifests)
        .await?;

    let mut kubeconfig = read_kubeconfig(&env.lab.cluster.admin_kubeconfig)?;
    let service_account = format!("system:serviceaccount:{operator_namespace}:dormouse");
    kubeconfig["users"][0]["user"]["as"] = json!(service_account);
    kubeconfig["contexts"][0]["context"]["namespace"] = json!(operator_namespace);
    env.set_operator_kubeconfig(&kubeconfig)?;
    // The operator must detect the deletion without a periodic resync.
    env.start_operator_with_flags(&["--resync=1h"]).await?;
    env.run_kubectl(&[
        "annotate",
        DELAY_QUEUE_RESOURCE,
        "dormouse.dev/reconcile=now",
    ])
    .await?;
    env.wait_for_status_field("/lastHandledReconcile", json!("now"))
        .await?;
    let objects_before = env.list_broker_objects().await?;

    env.delete_resource(&format!("namespace/{}", env.namespace))
        .await?;

    assert_eq!(env.list_broker_objects().await?, objects_before);
    let events = env
        .lab
        .cluster
        .run_kubectl(&["events", "--namespace", &operator_namespace])
        .await?;
    assert_namespace_deletion_is_reported(&env, &events);
    Ok(())
}

#[tokio::test]
async fn deleted_vhost_does_not_block_deletion() -> Result<()> {
    let env = create_environment_with_both_kinds().await?;
    env.apply_delay_queue_and_wait(build_redis_spec("redis"))
        .await?;
    if env.hides_missing_vhosts().await {
        // This is the documented remedy for a user who is not an administrator.
        let patch = r#"--patch={"spec": {"deletionPolicy": "Retain"}}"#;
        env.run_kubectl(&[
            "patch",
            DELAY_QUEUE_RESOURCE,
            DEAD_LETTER_POLICY_RESOURCE,
            "--type=merge",
            patch,
        ])
        .await?;
    }
    env.management.delete(&["vhosts", &env.vhost]).await?;

    env.run_kubectl(&[
        "delete",
        DELAY_QUEUE_RESOURCE,
        DEAD_LETTER_POLICY_RESOURCE,
        "--timeout=120s",
    ])
    .await?;

    assert_contains(
        &env.wait_for_event("Retained").await?,
        "the Redis keys dormouse:{",
    );
    Ok(())
}

#[tokio::test]
async fn deleted_secret_of_a_previous_redis_does_not_block_deletion() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_redis_spec("redis"))
        .await?;
    env.run_kubectl(&["delete", "secret", "redis"]).await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;

    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;

    assert_contains(
        &env.wait_for_event("Retained").await?,
        "the Redis keys dormouse:{",
    );
    Ok(())
}

#[tokio::test]
async fn unreachable_broker_blocks_deletion_until_the_policy_is_retain() -> Result<()> {
    let env = create_environment_with_both_kinds().await?;
    env.set_rabbitmq_secret(json!({"uri": format!("http://127.0.0.1:{}", allocate_port()?)}))
        .await?;

    for (resource, name) in [
        (DELAY_QUEUE_RESOURCE, RESOURCE_NAME),
        (DEAD_LETTER_POLICY_RESOURCE, DEAD_LETTER_POLICY_RESOURCE),
    ] {
        env.start_deletion(resource).await?;
        let message = env
            .wait_for_resource_condition(name, "Reconciling", "True", "BrokerUnreachable")
            .await?;
        assert_contains(&message, "deletionPolicy: Retain completes it");

        env.patch_spec(resource, json!({"deletionPolicy": "Retain"}))
            .await?;
        env.wait_for_deletion(resource).await?;
    }
    assert_eq!(env.client.get_queue_depth("dormouse.in.ttl-1h").await?, 1);
    Ok(())
}

#[tokio::test]
async fn resource_moved_to_another_namespace_keeps_its_pending_messages() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_redis_spec("redis"))
        .await?;
    env.publish_one_hour_message("waiting").await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    let old_namespace = env.namespace.clone();
    // Without its schedulers, the old resource would report SchedulerNotReady instead of Draining.
    let _old_kubelet = env.take_kubelet();
    env.namespace += "-new";
    env.set_up_namespace().await?;
    env.start_operator_with_flags(&["--namespace", &old_namespace])
        .await?;
    let run_kubectl_in_old_namespace = async |args: &[&str]| {
        env.lab
            .cluster
            .run_kubectl(&[&["--namespace", &old_namespace], args].concat())
            .await
    };

    // The old resource is deleted first, so the new one must take over during a drain.
    run_kubectl_in_old_namespace(&["delete", DELAY_QUEUE_RESOURCE, "--wait=false"]).await?;
    let draining_flag = "--for=jsonpath={.status.conditions[0].reason}=Draining";
    run_kubectl_in_old_namespace(&[
        "wait",
        DELAY_QUEUE_RESOURCE,
        draining_flag,
        "--timeout=120s",
    ])
    .await?;
    env.apply_delay_queue_and_wait(build_redis_spec("redis"))
        .await?;
    run_kubectl_in_old_namespace(&[
        "wait",
        "--for=delete",
        DELAY_QUEUE_RESOURCE,
        "--timeout=120s",
    ])
    .await?;

    env.publish_one_hour_message("more").await?;
    env.wait_for_status_field("/pending", json!(2)).await
}

#[tokio::test]
async fn same_manifests_on_an_empty_cluster_adopt_pending_messages() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let one_replica = json!({"scheduler": {"replicas": 1}});
    let specs = [
        ("ladder", one_replica.clone()),
        ("redis", merge_json(build_redis_spec("redis"), one_replica)),
        ("fixed", build_fixed_spec("15s")),
    ];
    let apply_manifests = async |env: &TestEnvironment| {
        for (name, spec) in &specs {
            env.apply_named_delay_queue_and_wait(
                name,
                merge_json(spec.clone(), json!({"exchange": name})),
            )
            .await?;
        }
        anyhow::Ok(())
    };
    apply_manifests(&env).await?;
    let sent_at = Instant::now();
    for name in ["ladder", "redis", "fixed"] {
        let mut message = Message::new(name).with_delay_ms(15_000);
        if name == "redis" {
            // The scheduler logs this ID when it has stored the message.
            message = message.with_header("x-delay-id", to_long_string("restored"));
        }
        env.client.publish(name, message).await?;
    }
    env.wait_for_log_line(&["accepted", "restored"]).await?;
    env.kill_operator();
    env.kill_kubelet();

    let _control_plane = env.switch_to_new_cluster().await?;
    env.set_up_namespace().await?;
    apply_manifests(&env).await?;

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut bodies = BTreeSet::new();
    while bodies.len() < 3 {
        let received = target.receive().await?;
        assert_not_early(&received, sent_at, 15_000);
        bodies.insert(received.get_body());
    }
    Ok(())
}
