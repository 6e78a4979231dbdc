//! The Deployments and PodDisruptionBudgets that the operator manages for schedulers.

use super::*;

test_both_stores!(
    drain_delivers_pending_messages_and_deletes_all_objects,
    previous_scheduler_runs_until_its_store_is_empty
);

/// Returns the names of the objects of all pools, except their pods.
async fn list_pool_objects(env: &TestEnvironment) -> Result<String> {
    let selector = "--selector=app.kubernetes.io/managed-by=dormouse";
    env.run_kubectl(&[
        "get",
        "deployments,pdb,configmaps",
        selector,
        "--output=name",
    ])
    .await
}

#[tokio::test]
async fn pods_are_restricted_and_edited_deployment_is_repaired() -> Result<()> {
    // Every test's namespace enforces the restricted profile, so the pods would not exist if they
    // broke it.
    let env = Store::Redis
        .create_environment(
            json!({"scheduler": {"resources": {"limits": {"cpu": 1, "memory": "0.5Gi"}}}}),
        )
        .await?;
    let workload_json = env
        .run_kubectl(&["get", "deployments,pods,pdb", "--output=json"])
        .await?;
    assert!(
        !workload_json.contains(&env.password)
            && !workload_json.contains(&env.lab.redis_url)
            && !workload_json.contains("serviceAccountToken")
    );
    let deployment = &env.get_pool_object("deployment").await?;
    let disruption_budget = &env.get_pool_object("pdb").await?;
    let topology_key_output =
        "--output=jsonpath={.spec.template.spec.topologySpreadConstraints[0].topologyKey}";
    assert_eq!(
        env.run_kubectl(&["get", deployment, topology_key_output])
            .await?,
        "kubernetes.io/hostname"
    );
    let wait_for_pdb_args = [
        "wait",
        disruption_budget,
        "--for=jsonpath={.status.disruptionsAllowed}=1",
        "--timeout=120s",
    ];
    env.run_kubectl(&wait_for_pdb_args).await?;

    let count_deployment_writes = || -> Result<usize> {
        let path = format!("namespaces/{}/deployments/", env.namespace);
        Ok(std::fs::read_to_string(&env.lab.cluster.audit_log_path)?
            .matches(&path)
            .count())
    };
    let initial_write_count = count_deployment_writes()?;
    env.publish_one_hour_message("").await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    assert!(
        initial_write_count > 0 && count_deployment_writes()? == initial_write_count,
        "a reconciliation without changes must not write"
    );

    env.run_kubectl(&["scale", deployment, "--replicas=0"])
        .await?;
    env.run_kubectl(&[
        "wait",
        deployment,
        "--for=jsonpath={.spec.replicas}=2",
        "--timeout=120s",
    ])
    .await?;
    env.run_kubectl(&["delete", disruption_budget, "--wait=false"])
        .await?;
    wait_until("the PodDisruptionBudget to be recreated", async || {
        env.run_kubectl(&wait_for_pdb_args).await
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn status_names_cause_of_scheduler_start_failure() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let wait_for_cause = async |cause: &str| {
        wait_until(cause, async || {
            let message = env
                .wait_for_condition("Ready", "False", "SchedulerNotReady")
                .await?;
            ensure!(message.contains(cause), "{message}");
            Ok(())
        })
        .await
    };
    env.apply_delay_queue(json!({"scheduler": {"priorityClassName": "no-such-class"}}))
        .await?;
    wait_for_cause("no PriorityClass with name no-such-class").await?;
    env.apply_delay_queue(json!({"scheduler": {"nodeSelector": {"disk": "fast"}}}))
        .await?;
    wait_for_cause("it is unschedulable").await?;
    env.set_rabbitmq_secret(
        json!({"amqpUri": format!("amqp://127.0.0.1:{}", lab::process::allocate_port()?)}),
    )
    .await?;
    env.apply_delay_queue(json!({})).await?;
    wait_for_cause("cannot connect to RabbitMQ at amqp://127.0.0.1").await?;
    env.set_rabbitmq_secret(json!({})).await?;
    env.wait_until_ready().await
}

#[tokio::test]
async fn switch_from_redis_keeps_old_scheduler_when_its_secret_is_deleted() -> Result<()> {
    let env = Store::Redis
        .create_environment(json!({"delay": "1h"}))
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("waiting"))
        .await?;
    env.run_kubectl(&["delete", "secret", "redis"]).await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    assert!(
        env.wait_for_condition("Degraded", "True", "RedisLeftBehind")
            .await?
            .contains("Secret redis")
    );
    assert!(
        env.run_kubectl(&["get", "configmaps", "--output=jsonpath={..data}"])
            .await?
            .contains("3600000")
    );

    env.management
        .delete(&["queues", &env.vhost, "dormouse.in.redis-inbox"])
        .await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;
    env.wait_for_ready_pods(0).await.map(drop)
}

#[tokio::test]
async fn unresponsive_replica_is_reported_while_resource_stays_ready() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    let requests_output =
        "--output=jsonpath={.spec.template.spec.containers[0].resources.requests}";
    assert_eq!(
        env.run_kubectl(&[
            "get",
            &env.get_pool_object("deployment").await?,
            requests_output
        ])
        .await?,
        r#"{"cpu":"10m","memory":"32Mi"}"#
    );
    let pod = env.wait_for_ready_pods(2).await?.swap_remove(0);
    nix::sys::signal::kill(pod.pid, nix::sys::signal::Signal::SIGSTOP)?;
    assert!(
        env.wait_for_condition("Degraded", "True", "SchedulerImpaired")
            .await?
            .contains(&pod.name)
    );
    env.wait_until_ready().await
}

async fn drain_delivers_pending_messages_and_deletes_all_objects(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let id = env
        .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.redis.id}")
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let published_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("waiting").with_delay_ms(22_000),
        )
        .await?;
    env.run_kubectl(&[
        "delete",
        "dq",
        RESOURCE_NAME,
        "--cascade=foreground",
        "--wait=false",
    ])
    .await?;
    assert_not_early(&target.receive().await?, published_at, 22_000);

    env.run_kubectl(&["wait", "--for=delete", "dq/test", "--timeout=120s"])
        .await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    assert_eq!(list_pool_objects(&env).await?, "");
    env.wait_for_ready_pods(0).await?;
    let keys: Vec<String> = lab::redis::run_redis_command(
        &env.lab.redis_url,
        &["KEYS", &format!("dormouse:{{{id}}}:*")],
    )
    .await?;
    assert_eq!(keys, [""; 0]);
    Ok(())
}

async fn previous_scheduler_runs_until_its_store_is_empty(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let pool_name = env.get_pool_name(RESOURCE_NAME).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let other_store = if store == Store::Ladder {
        Store::Redis
    } else {
        Store::Ladder
    };
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    traffic
        .publish_batch(&env.client, 10, 20_000..22_000)
        .await?;
    traffic
        .publish_during(
            &env.client,
            env.apply_delay_queue_and_wait(other_store.build_spec()),
        )
        .await?;
    assert_eq!(traffic.verify_at_least_once(&mut target).await?, 0);
    wait_until("the previous store to be removed", async || {
        let remaining = env.list_broker_objects().await?.join(" ")
            + &env
                .run_kubectl(&[
                    "get",
                    "deployments,dq",
                    "--output=jsonpath={..name} {..status.redis}",
                ])
                .await?;
        ensure!(
            !remaining.contains(&format!(".{}-", store.get_name()))
                && !remaining.contains(&pool_name),
            "these objects remain: {remaining}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn renamed_resource_finds_its_messages_in_redis() -> Result<()> {
    let env = Store::Redis
        .create_environment(json!({"deletionPolicy": "Retain"}))
        .await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("kept", "id", 3_600_000),
        )
        .await?;
    env.wait_for_log_line(&["accepted"]).await?;
    env.run_kubectl(&["delete", "dq", RESOURCE_NAME, "--timeout=120s"])
        .await?;
    env.wait_for_ready_pods(0).await?;

    // A new resource for the same exchange must report the messages, although it does not use
    // Redis.
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1s"),
        json!({"deletionPolicy": "Retain"}),
    ))
    .await?;
    assert!(
        env.wait_for_condition("Degraded", "True", "RedisLeftBehind")
            .await?
            .contains("set strategy: Redis")
    );
    env.run_kubectl(&["delete", "dq", RESOURCE_NAME, "--timeout=120s"])
        .await?;

    let name = format!("a.long.name.{}", "n".repeat(241));
    env.apply_manifest(&env.build_delay_queue(
        &name,
        merge_json(
            Store::Redis.build_spec(),
            json!({"deletionPolicy": "Delete"}),
        ),
    ))
    .await?;
    env.run_kubectl(&[
        "wait",
        "dq",
        &name,
        "--for=jsonpath={.status.pending}=1",
        "--timeout=120s",
    ])
    .await?;
    env.wait_for_ready_pods(2).await?;
    let id = env
        .run_kubectl(&["get", "dq", &name, "--output=jsonpath={.status.redis.id}"])
        .await?;
    env.run_kubectl(&["delete", "dq", &name, "--timeout=120s"])
        .await?;
    let remaining: u32 = lab::redis::run_redis_command(
        &env.lab.redis_url,
        &["EXISTS", &format!("dormouse:{{{id}}}:messages")],
    )
    .await?;
    assert_eq!(
        (remaining, env.list_broker_objects().await?),
        (0, vec![TARGET_QUEUE.to_owned()])
    );
    Ok(())
}

#[tokio::test]
async fn worker_is_removed_when_the_finalizer_is_removed_manually_during_a_drain() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    let other_spec = json!({"exchange": "other", "scheduler": {"replicas": 1}});
    env.apply_named_delay_queue_and_wait("other", other_spec)
        .await?;
    let pod = env.wait_for_ready_pods(1).await?.swap_remove(0);
    env.publish_one_hour_message("waiting").await?;
    let force_deletion = async |resource| {
        env.start_deletion(resource).await?;
        let patch = r#"--patch={"metadata": {"finalizers": null}}"#;
        env.run_kubectl(&["patch", resource, "--type=merge", patch])
            .await
    };

    force_deletion(DELAY_QUEUE_RESOURCE).await?;
    wait_until("the orphaned worker to stop", async || {
        let (_, report) = fetch_pod_endpoint(&pod, "/workers").await?;
        ensure!(
            report.contains("other") && !report.contains(RESOURCE_NAME),
            "{report}"
        );
        Ok(())
    })
    .await?;

    force_deletion("dq/other").await?;
    wait_until("the pool to be deleted", async || {
        let names = list_pool_objects(&env).await?;
        ensure!(names.is_empty(), "these objects remain: {names}");
        Ok(())
    })
    .await
}
