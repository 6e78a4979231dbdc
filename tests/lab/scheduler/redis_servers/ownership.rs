//! DelayQueues whose inboxes have the same `x-dormouse-redis-id`, because definitions were
//! imported.

use xtask::lab::rabbitmq::RabbitMqNode;

use super::*;

/// The DelayQueue in a second vhost, into which the original's definitions are imported.
const COPY_RESOURCE_NAME: &str = "copy";
const ONE_HOUR_MS: i64 = 3_600_000;
/// The delay of the final message that [`TrafficGenerator::verify_exactly_once`] publishes.
const SENTINEL_MESSAGE_DELAY_MS: i64 = 1000;

/// Waits for `status.redis.id` of the DelayQueue `name`, which is the hash tag of its Redis keys.
async fn get_redis_id(env: &TestEnvironment, name: &str) -> Result<String> {
    let read_id = |status: &Value| {
        Some(
            status["redis"]["id"]
                .as_str()
                .filter(|id| !id.is_empty())?
                .to_owned(),
        )
    };
    env.wait_for_status(name, "a Redis id", read_id).await
}

async fn count_stored_messages(env: &TestEnvironment, id: &str) -> Result<u32> {
    lab::redis::run_redis_command(
        &env.lab.redis_url,
        &["ZCARD", &format!("dormouse:{{{id}}}:due")],
    )
    .await
}

async fn patch_redis_status(env: &TestEnvironment, name: &str, redis_status: Value) -> Result<()> {
    let patch = format!("--patch={}", json!({"status": {"redis": redis_status}}));
    env.run_kubectl(&[
        "patch",
        "dq",
        name,
        "--subresource=status",
        "--type=merge",
        &patch,
    ])
    .await
    .map(drop)
}

/// Starts a DelayQueue that has one message in Redis, with the id `waiting`.
async fn deploy_original_with_pending_message() -> Result<TestEnvironment> {
    let env = Store::Redis.create_environment(json!({})).await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("original", "waiting", ONE_HOUR_MS),
        )
        .await?;
    wait_for_empty_inbox(&env).await?;
    Ok(env)
}

/// Imports the definitions of the environment's vhost into a new vhost, applies
/// [`COPY_RESOURCE_NAME`] there, and returns a client of it.
async fn apply_copy_in_second_vhost(env: &TestEnvironment) -> Result<AmqpClient> {
    let vhost = format!("{}-copy", env.vhost);
    add_vhost(&env.lab.broker, &vhost, &env.username).await?;
    let definitions = env.management.get(&["definitions", &env.vhost]).await?;
    env.management
        .post(&["definitions", &vhost], definitions)
        .await?;
    let changes = json!({"deletionPolicy": "Delete", "rabbitmq": {"secretRef": {"name": "rabbitmq"}, "vhost": vhost}});
    env.apply_manifest(&env.build_delay_queue(
        COPY_RESOURCE_NAME,
        merge_json(Store::Redis.build_spec(), changes),
    ))
    .await?;
    env.wait_for_resource_condition(COPY_RESOURCE_NAME, "Ready", "True", "Reconciled")
        .await?;
    AmqpClient::connect(&env.lab.broker.get_amqp_url(&vhost)).await
}

/// Imports the definitions of the original's vhost into a new broker, under the same vhost name.
/// The returned environment has its own operator, which cannot see the original resource.
async fn import_into_new_broker(
    original: &TestEnvironment,
) -> Result<(TestEnvironment, RabbitMqNode)> {
    let (mut env, broker) = TestEnvironment::with_dedicated_broker("").await?;
    env.vhost.clone_from(&original.vhost);
    add_vhost(&env.lab.broker, &env.vhost, &env.username).await?;
    let definitions = original
        .management
        .get(&["definitions", &original.vhost])
        .await?;
    env.management
        .post(&["definitions", &env.vhost], definitions)
        .await?;
    env.client = AmqpClient::connect(&env.lab.broker.get_amqp_url(&env.vhost)).await?;
    Ok((env, broker))
}

#[tokio::test]
async fn copy_in_another_vhost_neither_reads_nor_deletes_the_original_messages() -> Result<()> {
    let env = deploy_original_with_pending_message().await?;
    let original_id = get_redis_id(&env, RESOURCE_NAME).await?;
    let copy_client = apply_copy_in_second_vhost(&env).await?;
    let copy_id = get_redis_id(&env, COPY_RESOURCE_NAME).await?;
    assert_ne!(copy_id, original_id);

    for client in [&env.client, &copy_client] {
        let mut target = client.consume(TARGET_QUEUE).await?;
        let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..2000);
        traffic.publish_batch(client, 100, 1..2000).await?;
        traffic
            .verify_exactly_once(client, &mut target, SENTINEL_MESSAGE_DELAY_MS)
            .await?;
    }

    patch_redis_status(&env, COPY_RESOURCE_NAME, Value::Null).await?;
    assert_eq!(get_redis_id(&env, COPY_RESOURCE_NAME).await?, copy_id);

    env.run_kubectl(&["delete", "dq", COPY_RESOURCE_NAME, "--timeout=120s"])
        .await?;
    assert_eq!(count_stored_messages(&env, &original_id).await?, 1);
    let copy_keys: Vec<String> =
        lab::redis::run_redis_command(&env.lab.redis_url, &["KEYS", &format!("*{copy_id}*")])
            .await?;
    assert_eq!(copy_keys, [""; 0]);
    Ok(())
}

/// Without its vhost the operator cannot choose among the candidates, so only the erase script
/// protects the keys.
#[tokio::test]
async fn deleted_copy_without_a_vhost_does_not_erase_the_keys_in_its_status() -> Result<()> {
    let mut env = deploy_original_with_pending_message().await?;
    let original_id = get_redis_id(&env, RESOURCE_NAME).await?;
    apply_copy_in_second_vhost(&env).await?;
    env.kill_operator();
    patch_redis_status(&env, COPY_RESOURCE_NAME, json!({"id": original_id})).await?;
    // On recent brokers, only an administrator can distinguish a missing vhost from an
    // inaccessible one.
    let user = json!({"password": env.password, "tags": "administrator"});
    env.management.put(&["users", &env.username], user).await?;
    env.management
        .delete(&["vhosts", &format!("{}-copy", env.vhost)])
        .await?;
    env.run_kubectl(&["delete", "dq", COPY_RESOURCE_NAME, "--wait=false"])
        .await?;
    env.start_operator().await?;
    env.run_kubectl(&[
        "wait",
        "--for=delete",
        "dq",
        COPY_RESOURCE_NAME,
        "--timeout=120s",
    ])
    .await?;
    assert_eq!(count_stored_messages(&env, &original_id).await?, 1);
    Ok(())
}

#[tokio::test]
async fn copy_gets_its_own_keys_in_a_cluster_with_two_shards() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let bus_port = allocate_port()?;
    let build_config =
        |bus_port| format!("{DURABLE_CONFIG}cluster-enabled yes\ncluster-port {bus_port}");
    let first = start_redis_server(&env, RedisFlavor::Redis, &build_config(bus_port)).await?;
    let second =
        start_redis_server(&env, RedisFlavor::Redis, &build_config(allocate_port()?)).await?;
    first
        .run_command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "8191"])
        .await?;
    second
        .run_command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "8192", "16383"])
        .await?;
    second
        .run_command::<()>(&[
            "CLUSTER",
            "MEET",
            "127.0.0.1",
            &first.port.to_string(),
            &bus_port.to_string(),
        ])
        .await?;
    for node in [&first, &second] {
        wait_for_redis_reply(node, &["CLUSTER", "INFO"], "cluster_state:ok").await?;
    }
    deploy_schedulers_and_consume_target(&env, json!({"url": first.get_url()})).await?;

    let copy_client = apply_copy_in_second_vhost(&env).await?;
    assert_ne!(
        get_redis_id(&env, COPY_RESOURCE_NAME).await?,
        get_redis_id(&env, RESOURCE_NAME).await?
    );
    copy_client
        .publish(ENTRY_EXCHANGE, Message::new("copy").with_delay_ms(100))
        .await?;
    assert_eq!(
        copy_client
            .consume(TARGET_QUEUE)
            .await?
            .receive()
            .await?
            .get_body(),
        "copy"
    );
    Ok(())
}

#[tokio::test]
async fn original_keeps_unowned_keys_that_a_copy_shares() -> Result<()> {
    let mut env = deploy_original_with_pending_message().await?;
    let original_id = get_redis_id(&env, RESOURCE_NAME).await?;
    apply_copy_in_second_vhost(&env).await?;
    let get_pod_names = async |env: &TestEnvironment| {
        env.run_kubectl(&[
            "get",
            "pods",
            "--selector=dormouse.dev/scheduler",
            "--output=name",
        ])
        .await
    };
    let original_pods = get_pod_names(&env).await?;

    // Recreate the state of a version that records no owner: both resources have the same id in
    // their status.
    env.kill_operator();
    let meta_key = format!("dormouse:{{{original_id}}}:meta");
    let remove_owner = [
        "HDEL",
        &meta_key,
        "owner",
        "broker",
        "vhost",
        "exchange",
        "generation",
        "heartbeat",
    ];
    lab::redis::run_redis_command::<()>(&env.lab.redis_url, &remove_owner).await?;
    let original_status = env
        .wait_for_status(RESOURCE_NAME, "status.redis", |status| {
            status.get("redis").cloned()
        })
        .await?;
    patch_redis_status(&env, COPY_RESOURCE_NAME, original_status).await?;
    env.start_operator().await?;

    let message = env
        .wait_for_resource_condition(COPY_RESOURCE_NAME, "Degraded", "True", "RedisLeftBehind")
        .await?;
    assert!(message.contains("another DelayQueue"), "{message}");
    assert_ne!(get_redis_id(&env, COPY_RESOURCE_NAME).await?, original_id);
    wait_until("the original to claim its keys", async || {
        let vhost: String =
            lab::redis::run_redis_command(&env.lab.redis_url, &["HGET", &meta_key, "vhost"])
                .await?;
        ensure!(vhost == env.vhost, "the keys belong to vhost {vhost}");
        Ok(())
    })
    .await?;
    assert_eq!(get_redis_id(&env, RESOURCE_NAME).await?, original_id);
    assert_eq!(get_pod_names(&env).await?, original_pods);
    Ok(())
}

#[tokio::test]
async fn restore_on_a_new_broker_takes_over_the_keys_and_fences_the_original() -> Result<()> {
    let mut original = deploy_original_with_pending_message().await?;
    let original_id = get_redis_id(&original, RESOURCE_NAME).await?;
    original.kill_operator();
    original.kill_kubelet();
    let (restored, _broker) = import_into_new_broker(&original).await?;
    restored
        .apply_delay_queue(Store::Redis.build_spec())
        .await?;
    restored
        .wait_for_condition("Reconciling", "True", "RedisOwnerPending")
        .await?;
    restored.wait_until_ready().await?;
    assert_eq!(get_redis_id(&restored, RESOURCE_NAME).await?, original_id);

    // The original schedulers must stop even while their operator is down.
    original.start_kubelet().await?;
    original
        .wait_for_log_line(&["release", "belong to another DelayQueue"])
        .await?;
    let due_key = format!("dormouse:{{{original_id}}}:due");
    lab::redis::run_redis_command::<()>(
        &original.lab.redis_url,
        &["ZADD", &due_key, "XX", "1", "waiting"],
    )
    .await?;
    assert_eq!(
        restored
            .client
            .consume(TARGET_QUEUE)
            .await?
            .receive()
            .await?
            .get_body(),
        "original"
    );
    assert_eq!(original.client.get_queue_depth(TARGET_QUEUE).await?, 0);

    original.start_operator().await?;
    original
        .wait_for_condition("Degraded", "True", "RedisLeftBehind")
        .await?;
    original.wait_until_ready().await?;
    assert_ne!(get_redis_id(&original, RESOURCE_NAME).await?, original_id);
    Ok(())
}

/// Applies and deletes a DelayQueue in `clone`, an environment from [`import_into_new_broker`].
/// Asserts that its Redis ID differs, and that the message of `original` remains in Redis.
async fn assert_clone_gets_its_own_keys(
    original: &TestEnvironment,
    clone: &TestEnvironment,
) -> Result<()> {
    let original_id = get_redis_id(original, RESOURCE_NAME).await?;
    clone
        .apply_delay_queue_and_wait(merge_json(
            Store::Redis.build_spec(),
            json!({"deletionPolicy": "Delete"}),
        ))
        .await?;
    assert_ne!(get_redis_id(clone, RESOURCE_NAME).await?, original_id);
    clone
        .run_kubectl(&["delete", "dq", RESOURCE_NAME, "--timeout=120s"])
        .await?;
    assert_eq!(count_stored_messages(original, &original_id).await?, 1);
    Ok(())
}

#[tokio::test]
async fn clone_on_another_broker_gets_its_own_keys() -> Result<()> {
    let original = deploy_original_with_pending_message().await?;
    let (clone, _broker) = import_into_new_broker(&original).await?;
    assert_clone_gets_its_own_keys(&original, &clone).await
}

/// Definitions can contain the global parameter that identifies a broker.
#[tokio::test]
async fn clone_with_the_same_cluster_id_gets_its_own_keys() -> Result<()> {
    let original = deploy_original_with_pending_message().await?;
    let (clone, _broker) = import_into_new_broker(&original).await?;
    let cluster_id = original
        .management
        .get(&["global-parameters", "internal_cluster_id"])
        .await?;
    clone
        .management
        .post(&["definitions"], json!({"global_parameters": [cluster_id]}))
        .await?;
    assert_clone_gets_its_own_keys(&original, &clone).await?;
    let cloned_id = clone
        .management
        .get(&["global-parameters", "internal_cluster_id"])
        .await?;
    assert_eq!(cloned_id["value"], cluster_id["value"]);
    Ok(())
}
