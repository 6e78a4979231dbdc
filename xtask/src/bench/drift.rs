//! Measures how long the operator takes to report drift that only the broker's statistics show.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use xtask::{
    amqp::{AmqpClient, Message},
    lab::{Lab, build_resource_manifest},
};

use super::report::Measurements;

const SAMPLE_COUNT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum DriftCause {
    /// A consumer subscribes to the TTL queue.
    Consumer,
    /// The target queue rejects every publish.
    FullTarget,
    /// The target leads to a second exchange, which has no binding for the routing key.
    NestedUnroutable,
}

/// Creates [`SAMPLE_COUNT`] resources in `vhost` for each cause, and measures them concurrently.
pub async fn measure_drift_detection(lab: &Lab, vhost: &str) -> Result<Measurements> {
    let management = lab.broker.build_management_client();
    let client = AmqpClient::connect(&lab.broker.get_amqp_url(vhost)).await?;
    let arguments = json!({
        "x-queue-type": "classic",
        "x-max-length": 0,
        "x-overflow": "reject-publish",
    });
    let full_queue = json!({"durable": true, "arguments": arguments});
    management
        .put(&["queues", vhost, "full"], full_queue)
        .await?;
    for (name, exchange_type) in [("first", "fanout"), ("second", "direct")] {
        let exchange = json!({"type": exchange_type, "durable": true});
        management
            .put(&["exchanges", vhost, name], exchange)
            .await?;
    }
    management
        .post(&["bindings", vhost, "e", "first", "e", "second"], json!({}))
        .await?;
    management
        .post(
            &["bindings", vhost, "e", "second", "q", "target"],
            json!({"routing_key": "another"}),
        )
        .await?;

    let measure_max_seconds = async |cause| {
        let samples = (0..SAMPLE_COUNT)
            .map(|index| measure_detection_seconds(lab, &client, vhost, cause, index));
        let seconds = try_join_all(samples).await?;
        anyhow::Ok(seconds.into_iter().fold(0.0, f64::max))
    };
    let consumer_seconds = measure_max_seconds(DriftCause::Consumer).await?;
    let full_target_seconds = measure_max_seconds(DriftCause::FullTarget).await?;
    let unroutable_seconds = measure_max_seconds(DriftCause::NestedUnroutable).await?;
    Ok(vec![
        (
            "slowest of 5 reports of a consumer on a TTL queue, s",
            consumer_seconds,
        ),
        (
            "slowest of 5 stall reports, destination queue full, s",
            full_target_seconds,
        ),
        (
            "slowest of 5 stall reports, cause unknown, s",
            unroutable_seconds,
        ),
    ])
}

/// Creates a DelayQueue, and returns the time from introducing `cause` until it is `Drifted`.
async fn measure_detection_seconds(
    lab: &Lab,
    client: &AmqpClient,
    vhost: &str,
    cause: DriftCause,
    sample_index: usize,
) -> Result<f64> {
    let name = format!("{cause:?}-{sample_index}").to_lowercase();
    let target = match cause {
        DriftCause::NestedUnroutable => json!({"exchange": "first"}),
        DriftCause::Consumer | DriftCause::FullTarget => json!({"queue": "full"}),
    };
    let spec = json!({
        "rabbitmq": {"secretRef": {"name": "rabbitmq"}, "vhost": vhost},
        "exchange": name,
        "target": target,
        "strategy": "Fixed",
        "delay": "1ms",
    });
    lab.cluster
        .apply_manifest(&build_resource_manifest("DelayQueue", &name, &spec))
        .await?;
    let wait_for_condition = async |condition| {
        lab.cluster
            .run_kubectl(&["wait", "--timeout=120s", condition, "dq", &name])
            .await
    };
    // Until `status.pending` is set, the resource is reconciled more often than an idle one.
    wait_for_condition("--for=jsonpath={.status.pending}=0").await?;
    // Spreads the samples over the broker's statistics interval and the reconcile interval.
    let offset_seconds = 4.0 + 1.1 * (sample_index as f64 + fastrand::f64());
    tokio::time::sleep(Duration::from_secs_f64(offset_seconds)).await;

    let started_at = Instant::now();
    let _consumer = if cause == DriftCause::Consumer {
        Some(client.consume(&format!("dormouse.{name}.ttl-1ms")).await?)
    } else {
        client
            .publish_all(&name, vec![Message::new(""); 40])
            .await?;
        None
    };
    wait_for_condition("--for=condition=Drifted").await?;
    Ok(started_at.elapsed().as_secs_f64())
}
