//! Standalone, replicated, Sentinel and Cluster deployments of Redis, and their failures.

mod client_certificates;
mod eviction;
mod ownership;
mod permissions;

use xtask::lab::{
    process::allocate_port,
    redis::{DURABLE_CONFIG, RedisFlavor, RedisOptions, RedisServer},
};

use super::*;

const REDIS_PASSWORD: &str = "p@ss/w:rd#1";

async fn start_redis_server(
    env: &TestEnvironment,
    flavor: RedisFlavor,
    config: &str,
) -> Result<RedisServer> {
    let replication = format!("masterauth {REDIS_PASSWORD:?}\nrepl-diskless-sync-delay 0\n");
    let config = if matches!(flavor, RedisFlavor::Sentinel) {
        config.to_owned()
    } else {
        replication + config
    };
    let options = RedisOptions {
        flavor,
        password: Some(REDIS_PASSWORD),
        extra_config: &config,
    };
    RedisServer::start(
        &env.directory.join(lab::pki::generate_random_string(8)),
        &env.lab.pki,
        options,
    )
    .await
}

async fn start_redis_replica(env: &TestEnvironment, master: &RedisServer) -> Result<RedisServer> {
    let replica = start_redis_server(
        env,
        RedisFlavor::Redis,
        &format!("replicaof 127.0.0.1 {}", master.port),
    )
    .await?;
    wait_for_redis_reply(master, &["INFO", "replication"], "state=online")
        .await
        .map(|()| replica)
}

async fn wait_for_redis_reply(
    server: &RedisServer,
    command: &[&str],
    expected: &str,
) -> Result<()> {
    wait_until(expected, async || {
        let reply = format!("{:?}", server.run_command::<redis::Value>(command).await?);
        ensure!(reply.contains(expected), "the reply is {reply}");
        Ok(())
    })
    .await
}

async fn deploy_schedulers_and_consume_target(
    env: &TestEnvironment,
    secret: Value,
) -> Result<MessageReceiver> {
    set_redis_secret(env, secret).await?;
    env.apply_delay_queue_and_wait(Store::Redis.build_spec())
        .await?;
    env.wait_for_ready_pods(2).await?;
    env.client.consume(TARGET_QUEUE).await
}

/// Kills the schedulers, and expects the broker to requeue `count` unacknowledged messages.
async fn kill_schedulers_and_wait_for_requeue(env: &mut TestEnvironment, count: u32) -> Result<()> {
    // Gives a premature acknowledgement time to reach the broker.
    tokio::time::sleep(Duration::from_millis(300)).await;
    env.kill_kubelet();
    wait_until("the inbox", async || {
        let depth = count_messages_awaiting_intake(env).await?;
        ensure!(depth == count, "{depth} messages wait for intake");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn redis_crash_under_everysec_loses_no_message() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let mut redis = start_redis_server(
        &env,
        RedisFlavor::Redis,
        "appendonly yes\nappendfsync everysec",
    )
    .await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": redis.get_url()})).await?;
    traffic.publish_batch(&env.client, 2000, 1..5000).await?;
    redis.kill();

    env.wait_for_unready_pods(2).await?;
    env.wait_for_condition("Ready", "False", "RedisUnreachable")
        .await?;
    let initial_intake_backlog = count_messages_awaiting_intake(&env).await?;
    traffic.publish_batch(&env.client, 100, 1..100).await?;
    wait_until("the new messages to wait on the broker", async || {
        let intake_backlog = count_messages_awaiting_intake(&env).await?;
        ensure!(
            intake_backlog >= initial_intake_backlog + 100,
            "{intake_backlog} wait, and {initial_intake_backlog} did before"
        );
        Ok(())
    })
    .await?;

    redis.start_process().await?;
    traffic.verify_at_least_once(&mut target).await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn full_redis_keeps_releasing_while_new_messages_wait_in_inbox() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redis = start_redis_server(&env, RedisFlavor::Redis, DURABLE_CONFIG).await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": redis.get_url()})).await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("stored", "stored", 5000),
        )
        .await?;
    env.wait_for_log_line(&["accepted", "stored"]).await?;
    redis
        .run_command::<()>(&["CONFIG", "SET", "maxmemory", "1"])
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("waiting"))
        .await?;
    env.wait_for_log_line(&["intake: Redis is full"]).await?;
    env.wait_for_condition("Degraded", "True", "RedisFull")
        .await?;
    assert_eq!(target.receive().await?.get_body(), "stored");

    redis
        .run_command::<()>(&["CONFIG", "SET", "maxmemory", "0"])
        .await?;
    assert_eq!(target.receive().await?.get_body(), "waiting");
    wait_for_empty_inbox(&env).await?;
    let inbox = env
        .management
        .get(&["queues", &env.vhost, "dormouse.in.redis-inbox"])
        .await?;
    assert_eq!(inbox["message_stats"]["redeliver"], 0);
    Ok(())
}

#[tokio::test]
async fn misconfigured_redis_is_refused_or_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redis =
        start_redis_server(&env, RedisFlavor::Redis, "maxmemory-policy allkeys-lru").await?;
    set_redis_secret(&env, json!({"url": redis.get_url(), "password": "wrong"})).await?;
    env.apply_delay_queue(Store::Redis.build_spec()).await?;
    env.wait_for_condition("Stalled", "True", "AuthenticationFailed")
        .await?;
    set_redis_secret(
        &env,
        json!({"url": redis.get_url(), "password": REDIS_PASSWORD}),
    )
    .await?;
    assert!(
        env.wait_for_condition("Stalled", "True", "RedisEvicts")
            .await?
            .contains("noeviction")
    );
    assert_eq!(env.list_broker_objects().await?, [""; 0]);

    redis
        .run_command::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"])
        .await?;
    env.wait_until_ready().await?;
    env.wait_for_condition("Degraded", "True", "RedisNotDurable")
        .await?;
    redis
        .run_command::<()>(&["CONFIG", "SET", "appendonly", "yes"])
        .await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;

    // WAITAOF never succeeds now, which must not stop the acks.
    redis
        .run_command::<()>(&["CONFIG", "SET", "appendfsync", "no"])
        .await?;
    env.wait_for_condition("Degraded", "True", "RedisNotDurable")
        .await?;
    env.publish_one_hour_message("unsynced").await?;
    wait_for_empty_inbox(&env).await?;

    redis.run_command::<()>(&["FLUSHALL"]).await?;
    env.wait_for_condition("Degraded", "True", "RedisEmptied")
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("afterwards"))
        .await?;
    assert_eq!(
        env.receive_first(TARGET_QUEUE).await?.get_body(),
        "afterwards"
    );
    assert!(!env.read_logs().contains(REDIS_PASSWORD));
    Ok(())
}

#[tokio::test]
async fn valkey_works_with_tls_idle_timeout_and_restricted_user() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let valkey = start_redis_server(
        &env,
        RedisFlavor::Valkey,
        &format!("{DURABLE_CONFIG}timeout 5\nuser app on >secret ~dormouse:* +@all -@admin"),
    )
    .await?;
    let url = format!("rediss://app:secret@localhost:{}/3", valkey.tls_port);
    set_redis_secret(&env, json!({"url": url})).await?;
    env.apply_delay_queue(Store::Redis.build_spec()).await?;
    env.wait_for_condition("Stalled", "True", "CertificateRejected")
        .await?;

    let mut target = deploy_schedulers_and_consume_target(
        &env,
        json!({"url": url, "ca.crt": env.lab.pki.read_ca_pem()?}),
    )
    .await?;
    traffic.publish_batch(&env.client, 100, 1..1000).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    // The verification above outlasts the 5 s idle timeout.
    traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    traffic.publish_batch(&env.client, 10, 1..100).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    wait_for_redis_reply(&valkey, &["INFO", "keyspace"], "db3").await
}

#[tokio::test]
async fn replaced_redis_is_reported_until_secret_is_reverted() -> Result<()> {
    let env = Store::Redis.create_environment(json!({})).await?;
    env.wait_for_status_field("/pending", json!(0)).await?;
    let other = start_redis_server(&env, RedisFlavor::Redis, DURABLE_CONFIG).await?;
    set_redis_secret(&env, json!({"url": other.get_url()})).await?;
    env.wait_for_condition("Degraded", "True", "RedisEmptied")
        .await?;
    wait_for_redis_reply(&other, &["CLIENT", "LIST"], "cmd=info").await?;
    set_redis_secret(&env, json!({"url": env.lab.redis_url})).await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn suspended_replica_blocks_no_delivery_and_is_required_again_after_resume() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let master = start_redis_server(&env, RedisFlavor::Redis, "").await?;
    let replica = start_redis_replica(&env, &master).await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": master.get_url()})).await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;

    replica.suspend_process()?;
    traffic.publish_batch(&env.client, 500, 1..1000).await?;
    wait_for_empty_inbox(&env).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    env.wait_for_condition("Degraded", "True", "RedisNotDurable")
        .await?;

    // No write happens between the resume and the next suspension.
    replica
        .get_process()?
        .send_signal(nix::sys::signal::Signal::SIGCONT)?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    replica.suspend_process()?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("unreplicated"))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "unreplicated");
    kill_schedulers_and_wait_for_requeue(&mut env, 1).await
}

#[tokio::test]
async fn sentinel_failovers_lose_no_message() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let first_server = start_redis_server(&env, RedisFlavor::Redis, "").await?;
    let mut second_server = start_redis_replica(&env, &first_server).await?;
    let config = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {REDIS_PASSWORD:?}\nsentinel down-after-milliseconds main 5000\nsentinel failover-timeout main 10000",
        first_server.port
    );
    let sentinel = start_redis_server(&env, RedisFlavor::Sentinel, &config).await?;
    let url = format!(
        "redis+sentinel://127.0.0.1:{},127.0.0.1:{}/main",
        allocate_port()?,
        sentinel.port
    );
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": url, "password": REDIS_PASSWORD}))
            .await?;

    let failovers = async {
        // In a requested failover, the old master still accepts writes, and later discards them.
        wait_until("a failover", async || {
            sentinel
                .run_command::<()>(&["SENTINEL", "FAILOVER", "main"])
                .await
        })
        .await?;
        wait_for_redis_reply(
            &first_server,
            &["INFO", "replication"],
            "master_link_status:up",
        )
        .await?;
        wait_for_redis_reply(&sentinel, &["SENTINEL", "REPLICAS", "main"], "\"ok\"").await?;
        second_server.kill();
        wait_for_redis_reply(&first_server, &["INFO", "replication"], "role:master").await
    };
    traffic.publish_during(&env.client, failovers).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

/// A master without a replica has just been promoted, or has just been demoted and is about to
/// discard its last writes.
#[tokio::test]
async fn sentinel_master_without_replica_delivers_before_intake_acknowledges() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let master = start_redis_server(&env, RedisFlavor::Redis, "").await?;
    let config = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {REDIS_PASSWORD:?}",
        master.port
    );
    let sentinel = start_redis_server(&env, RedisFlavor::Sentinel, &config).await?;
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port);
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": url, "password": REDIS_PASSWORD}))
            .await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..2);

    // Stay idle for longer than the grace period for a missing replica.
    tokio::time::sleep(Duration::from_secs(11)).await;
    traffic.publish_batch(&env.client, 1, 1..2).await?;
    traffic.verify_at_least_once(&mut target).await?;
    kill_schedulers_and_wait_for_requeue(&mut env, 1).await?;

    // More messages than a new scheduler samples before it raises its prefetch.
    traffic.publish_batch(&env.client, 300, 1..2).await?;
    env.start_kubelet().await?;
    traffic.verify_at_least_once(&mut target).await?;
    kill_schedulers_and_wait_for_requeue(&mut env, 301).await
}

#[tokio::test]
async fn cluster_redirect_and_failover_lose_no_message() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let mut nodes = Vec::new();
    let bus_ports = [allocate_port()?, allocate_port()?, allocate_port()?];
    for bus_port in bus_ports {
        nodes.push(
            start_redis_server(
                &env,
                RedisFlavor::Redis,
                &format!("{DURABLE_CONFIG}cluster-enabled yes\ncluster-port {bus_port}"),
            )
            .await?,
        );
    }
    // The url names only a node without slots, so the first request has to be redirected.
    let [seed, master, replica] = &nodes[..] else {
        anyhow::bail!("three nodes were started")
    };
    master
        .run_command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"])
        .await?;
    for node in [seed, replica] {
        node.run_command::<()>(&[
            "CLUSTER",
            "MEET",
            "127.0.0.1",
            &master.port.to_string(),
            &bus_ports[1].to_string(),
        ])
        .await?;
        wait_for_redis_reply(node, &["CLUSTER", "INFO"], "cluster_state:ok").await?;
    }
    replica
        .run_command::<()>(&[
            "CLUSTER",
            "REPLICATE",
            &master.run_command::<String>(&["CLUSTER", "MYID"]).await?,
        ])
        .await?;
    wait_for_redis_reply(master, &["INFO", "replication"], "state=online").await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": seed.get_url()})).await?;

    let failover = async {
        replica.run_command::<()>(&["CLUSTER", "FAILOVER"]).await?;
        wait_for_redis_reply(master, &["INFO", "replication"], "master_link_status:up").await
    };
    traffic.publish_during(&env.client, failover).await?;
    traffic.publish_batch(&env.client, 100, 1..1000).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}
