//! `clusterRef`, with mock objects of the RabbitMQ cluster operator that point at a real broker.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message},
    lab::{
        Lab,
        kubernetes::KubernetesCluster,
        pki::generate_random_string,
        rabbitmq::{RabbitMqNode, RabbitMqOptions},
        rabbitmq_cluster::{self, CLUSTER_NAME},
    },
    management::{ManagementClient, encode_url_component},
    wait::wait_until,
};

use crate::{
    environment::*,
    scheduler::retries::{assert_copies_are_bounded, declare_healthy_and_full_queues},
};

#[derive(Clone)]
struct Credentials {
    username: String,
    password: String,
}

/// Creates a RabbitmqCluster with `spec`, its default user's Secret, and a Service with `ports`.
pub async fn create_cluster(
    env: &TestEnvironment,
    namespace: &str,
    ports: [(&str, u16); 2],
    spec: Value,
) -> Result<()> {
    for manifest in rabbitmq_cluster::build_manifests(&env.lab.broker, namespace, ports, spec) {
        env.apply_manifest(&manifest).await?;
    }
    Ok(())
}

pub fn get_plaintext_ports(env: &TestEnvironment) -> [(&str, u16); 2] {
    [
        ("management", env.lab.broker.http_port),
        ("amqp", env.lab.broker.amqp_port),
    ]
}

/// Reads the Secret of the pool that the DelayQueue `name` uses. Fails if it contains the
/// administrator's password.
async fn read_scheduler_credentials(env: &TestEnvironment, name: &str) -> Result<Credentials> {
    let secret_name = format!("{}-user", env.get_pool_name(name).await?);
    let secrets =
        kube::Api::<Secret>::namespaced(env.lab.cluster.build_client().await?, &env.namespace);
    let data = secrets
        .get(&secret_name)
        .await?
        .data
        .context("the Secret has no data")?;
    let all_values: String = data
        .values()
        .map(|value| String::from_utf8_lossy(&value.0))
        .collect();
    ensure!(
        !all_values.contains(&env.lab.broker.password),
        "the Secret contains the administrator's password"
    );
    let get_value = |key: &str| String::from_utf8_lossy(&data[key].0).into_owned();
    Ok(Credentials {
        username: get_value("username"),
        password: get_value("password"),
    })
}

/// Waits until no pool has a Secret, and asserts that the broker user `username` was deleted first.
async fn assert_scheduler_user_is_deleted(env: &TestEnvironment, username: &str) -> Result<()> {
    wait_until("the Secrets of all pools to be deleted", async || {
        let args = [
            "get",
            "secrets",
            "--selector=dormouse.dev/scheduler",
            "--output=name",
        ];
        let names = env.run_kubectl(&args).await?;
        ensure!(names.is_empty(), "these Secrets remain: {names}");
        Ok(())
    })
    .await?;
    assert!(
        env.management.get(&["users", username]).await.is_err(),
        "user {username} exists"
    );
    Ok(())
}

async fn connect_as_scheduler(
    env: &TestEnvironment,
    credentials: &Credentials,
) -> Result<AmqpClient> {
    let url = format!(
        "amqp://{}:{}@127.0.0.1:{}/{}",
        encode_url_component(&credentials.username),
        credentials.password,
        env.lab.broker.amqp_port,
        encode_url_component(&env.vhost)
    );
    AmqpClient::connect(&url).await
}

#[tokio::test]
async fn cross_namespace_reference_needs_an_annotation_and_gets_a_restricted_user() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let broker = &env.lab.broker;
    let cluster_namespace = format!("{}-messaging", env.namespace);
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    env.create_namespace(&cluster_namespace).await?;
    create_cluster(
        &env,
        &cluster_namespace,
        get_plaintext_ports(&env),
        json!({}),
    )
    .await?;
    let set_allowlist = async |allowlist: &str| {
        let annotation = format!("dormouse.dev/allow={allowlist}");
        let args = [
            "--namespace",
            &cluster_namespace,
            "annotate",
            "--overwrite",
            "rabbitmqcluster",
            CLUSTER_NAME,
            &annotation,
        ];
        env.lab.cluster.run_kubectl(&args).await
    };
    let cluster_ref = json!({"name": CLUSTER_NAME, "namespace": cluster_namespace});
    let base_spec = json!({"rabbitmq": {"clusterRef": cluster_ref, "vhost": env.vhost}});
    let redis_spec = merge_json(base_spec.clone(), build_redis_spec("redis"));

    // One entry must match both the namespace and the vhost.
    set_allowlist(&format!("other:*, {}:other", env.namespace)).await?;
    env.apply_delay_queue(base_spec.clone()).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "NotAllowed")
        .await?;
    assert_contains(&message, "dormouse.dev/allow");
    assert_eq!(env.list_broker_objects().await?, [""; 0]);

    // The scheduler's user can deliver and dead-letter under Ladder and Redis.
    set_allowlist(&format!("other:*, {}:{}", env.namespace, env.vhost)).await?;
    env.wait_until_ready().await?;
    env.apply_dead_letter_policy_and_wait(merge_json(
        base_spec.clone(),
        json!({"strategy": "Tiers", "queues": [TARGET_QUEUE]}),
    ))
    .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    for spec in [base_spec, redis_spec.clone()] {
        env.apply_delay_queue_and_wait(spec).await?;
        let messages = [2500, i64::MAX].map(|delay_ms| Message::new("").with_delay_ms(delay_ms));
        let send_times = env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
        assert_not_early(&target.receive().await?, send_times[0], 2500);
    }
    env.wait_for_status_field("/dlqDepth", json!(2)).await?;

    // It cannot access other objects or write policies.
    let credentials = read_scheduler_credentials(&env, RESOURCE_NAME).await?;
    let Credentials { username, password } = credentials.clone();
    assert!(
        connect_as_scheduler(&env, &credentials)
            .await?
            .consume(TARGET_QUEUE)
            .await
            .is_err()
    );
    for exchange in ["", "amq.fanout", ENTRY_EXCHANGE] {
        let message = Message::new("").with_routing_key(TARGET_QUEUE);
        let result = connect_as_scheduler(&env, &credentials)
            .await?
            .publish(exchange, message)
            .await;
        assert!(
            format!("{result:?}").contains("ACCESS_REFUSED"),
            "{exchange}: {result:?}"
        );
    }
    let management = ManagementClient::new(&broker.get_management_uri(), &username, &password);
    let policy = json!({"pattern": "^$", "definition": {"max-length": 1}});
    assert!(
        management
            .put(&["policies", &env.vhost, "forbidden"], policy)
            .await
            .is_err()
    );

    // The operator reverts wider permissions, and rotates the password if the Secret is deleted.
    let permissions = json!({"configure": ".*", "write": ".*", "read": ".*"});
    env.put_broker_object("permissions", &username, permissions)
        .await?;
    assert_contains(
        &env.wait_for_event("DriftCorrected").await?,
        "permissions of user",
    );
    let secret = format!("{}-user", env.get_pool_object("secret").await?);
    env.run_kubectl(&["delete", &secret]).await?;
    wait_until("a new password", async || {
        let new_credentials = read_scheduler_credentials(&env, RESOURCE_NAME).await?;
        connect_as_scheduler(&env, &new_credentials).await.map(drop)
    })
    .await?;
    let logs = env.read_logs();
    assert!(!logs.contains(&password));
    assert!(!logs.contains(&broker.password));

    // Revoking access deletes the user, and so does deleting the resource.
    set_allowlist("other:*").await?;
    env.wait_for_condition("Stalled", "True", "NotAllowed")
        .await?;
    assert_scheduler_user_is_deleted(&env, &username).await?;
    env.wait_for_ready_pods(0).await?;
    set_allowlist(&format!("{}:*", env.namespace)).await?;
    env.apply_delay_queue_and_wait(merge_json(redis_spec, json!({"deletionPolicy": "Delete"})))
        .await?;
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_scheduler_user_is_deleted(&env, &username).await?;
    Ok(())
}

#[tokio::test]
async fn pool_user_can_reach_only_the_current_members_of_its_pool() -> Result<()> {
    let env = TestEnvironment::new().await?;
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    create_cluster(&env, &env.namespace, get_plaintext_ports(&env), json!({})).await?;
    let apply_member = async |exchange: &str, is_dedicated: bool| {
        let spec = json!({
            "rabbitmq": {"clusterRef": {"name": CLUSTER_NAME}, "vhost": env.vhost},
            "exchange": exchange,
            "scheduler": {"replicas": 1, "dedicated": is_dedicated},
        });
        env.apply_named_delay_queue_and_wait(exchange, spec).await
    };
    tokio::try_join!(
        apply_member("orders", false),
        apply_member("orders.eu", false)
    )?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    for exchange in ["orders", "orders.eu"] {
        let sent_at = env
            .client
            .publish(exchange, Message::new("").with_delay_ms(5000))
            .await?;
        assert_not_early(&target.receive().await?, sent_at, 5000);
        env.wait_for_resource_condition(exchange, "Degraded", "False", "AsExpected")
            .await?;
    }
    let credentials = read_scheduler_credentials(&env, "orders").await?;
    let can_read_dlq = async |exchange: &str| {
        let client = connect_as_scheduler(&env, &credentials).await?;
        anyhow::Ok(
            client
                .consume(&format!("{exchange}.undeliverable"))
                .await
                .is_ok(),
        )
    };
    assert!(can_read_dlq("orders.eu").await?);

    apply_member("orders.eu", true).await?;
    wait_until("the access to be revoked", async || {
        ensure!(!can_read_dlq("orders.eu").await?, "the DLQ can be read");
        Ok(())
    })
    .await?;
    assert!(can_read_dlq("orders").await?);
    assert!(!env.read_logs().contains("DriftCorrected"));
    Ok(())
}

#[tokio::test]
async fn restricted_scheduler_user_retries_each_queue_behind_the_target_separately() -> Result<()> {
    let env = TestEnvironment::new().await?;
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    create_cluster(&env, &env.namespace, get_plaintext_ports(&env), json!({})).await?;
    declare_healthy_and_full_queues(&env).await?;

    let rabbitmq = json!({"clusterRef": {"name": CLUSTER_NAME}, "vhost": env.vhost});
    env.apply_delay_queue_and_wait(json!({"rabbitmq": rabbitmq, "target": {"exchange": "events"}}))
        .await?;

    assert_copies_are_bounded(&env).await?;
    assert!(!env.read_logs().contains("DriftCorrected"));
    Ok(())
}

#[tokio::test]
async fn cluster_created_later_works_with_tls_path_prefix_and_foreground_deletion() -> Result<()> {
    // Other tests install the RabbitmqCluster CRD in the shared Kubernetes cluster.
    let mut lab = Lab::from_env()?;
    let kubernetes_directory = lab.directory.join(generate_random_string(8));
    let broker_directory = lab.directory.join(generate_random_string(8));
    let options = RabbitMqOptions {
        version: lab.broker.requested_version,
        management_path_prefix: "/mq",
        ..Default::default()
    };
    let ((cluster, _control_plane), node) = tokio::try_join!(
        KubernetesCluster::start(&kubernetes_directory, &lab.pki, Default::default()),
        RabbitMqNode::start(&broker_directory, &lab.pki, options)
    )?;
    lab.cluster = cluster;
    lab.broker = node.broker.clone();
    lab.install_manifests().await?;
    let env = TestEnvironment::from_lab(lab, "").await?;
    let rabbitmq = json!({"clusterRef": {"name": CLUSTER_NAME}, "vhost": env.vhost});
    env.apply_delay_queue(json!({"rabbitmq": rabbitmq})).await?;
    env.wait_for_condition("Reconciling", "True", "ClusterNotFound")
        .await?;

    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    env.apply_secret("tls", json!({"ca.crt": env.lab.pki.read_ca_pem()?}))
        .await?;
    let cluster_spec = json!({
        "tls": {"secretName": "tls"},
        "rabbitmq": {"additionalConfig": "management.path_prefix = /mq\n"},
    });
    let ports = [
        ("management-tls", node.broker.https_port),
        ("amqps", node.broker.amqps_port),
    ];
    create_cluster(&env, &env.namespace, ports, cluster_spec).await?;
    env.wait_until_ready().await?;

    // Foreground deletion removes dependents first, but the drain still needs the schedulers.
    let username = read_scheduler_credentials(&env, RESOURCE_NAME)
        .await?
        .username;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let sent_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("waiting").with_delay_ms(10_000),
        )
        .await?;
    env.run_kubectl(&[
        "delete",
        DELAY_QUEUE_RESOURCE,
        "--cascade=foreground",
        "--timeout=120s",
    ])
    .await?;
    assert_not_early(&target.receive().await?, sent_at, 10_000);
    assert_scheduler_user_is_deleted(&env, &username).await?;
    Ok(())
}
