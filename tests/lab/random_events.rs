//! A randomized test of edits, drift and operator restarts under traffic. `DORMOUSE_SEED` sets the
//! random seed.

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dormouse::util::duration::DurationMs;
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use xtask::amqp::{AmqpClient, Message, ReceivedMessage};

use crate::{edits::build_strategy_specs, environment::*};

const MAX_DESCRIBED_MESSAGES: usize = 10;

/// A message that the broker has confirmed.
#[derive(Clone, Copy)]
struct ConfirmedMessage {
    sent_at: Instant,
    /// The value of its `x-delay` header.
    delay_ms: u64,
}

/// The queue from which the test received a message.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Target,
    /// Its consumer rejects every message, so each must also reach [`WORK_DLQ`].
    WorkQueue,
    /// [`DLQ`] or [`WORK_DLQ`].
    Dlq,
}

/// Prints `event` with the time, in the format of the operator's log.
fn log_event(event: &str) {
    println!("{} {event}", Timestamp::now());
}

/// Describes each of `messages` with its delay and the time at which it was sent.
fn describe_messages(messages: &BTreeMap<String, ConfirmedMessage>) -> Vec<String> {
    let describe_message = |(body, message): (&String, &ConfirmedMessage)| {
        let sent_at = Timestamp::now() - message.sent_at.elapsed();
        format!("{body} (sent at {sent_at} with {} ms)", message.delay_ms)
    };
    messages
        .iter()
        .take(MAX_DESCRIBED_MESSAGES)
        .map(describe_message)
        .collect()
}

async fn apply_random_edit(env: &TestEnvironment, rng: &mut Rng) -> Result<()> {
    let mut strategy_specs = build_strategy_specs();
    strategy_specs.extend([
        build_fixed_spec("300ms"),
        build_fixed_spec("1500ms"),
        build_tiers_spec(&["300ms", "2s"]),
    ]);
    let targets = [
        json!({"queue": TARGET_QUEUE}),
        json!({"queue": WORK_QUEUE}),
        json!({"exchange": "amq.fanout", "routingKey": "key"}),
    ];
    let strategy_spec = strategy_specs.swap_remove(rng.usize(..strategy_specs.len()));
    let delay_queue_spec = merge_json(strategy_spec, json!({"target": rng.choice(targets)}));
    let retry_count = rng.u8(1..3);
    let retry_delays = Vec::from_iter((0..retry_count).map(|_| format!("{}00ms", rng.u8(1..4))));
    let retry_strategy = rng.choice(["Ladder", "Tiers"]);
    let dead_letter_policy_spec =
        json!({"strategy": retry_strategy, "retry": {"delays": retry_delays}});

    log_event(&format!(
        "edit to {delay_queue_spec} and {dead_letter_policy_spec}"
    ));
    env.apply_dead_letter_policy(dead_letter_policy_spec)
        .await?;
    env.apply_delay_queue(delay_queue_spec).await
}

/// True if `name` is one of Dormouse's exchanges or policies, except a source queue's overlay
/// policy. Deleting that policy loses messages immediately, as deleting a queue does.
fn is_drift_candidate(name: &Value) -> bool {
    name.as_str().is_some_and(|name| {
        name == ENTRY_EXCHANGE
            || (name.starts_with("dormouse.")
                && !name.ends_with("queue-overlay")
                && !name.contains(".covered-"))
    })
}

/// Deletes a random exchange, binding or policy, or changes the pattern of a policy.
async fn inject_random_drift(env: &TestEnvironment, rng: &mut Rng) -> Result<()> {
    let collection = ["exchanges", "bindings", "policies"][rng.usize(..3)];
    let listing = env.management.get(&[collection, &env.vhost]).await?;
    let mut candidates = Vec::from_iter(listing.as_array().into_iter().flatten());
    candidates.retain(|object| {
        is_drift_candidate(&object["name"]) || is_drift_candidate(&object["source"])
    });
    let Some(object) = rng.choice(candidates) else {
        return Ok(());
    };
    let get_field = |key: &str| object[key].as_str().unwrap_or_default();

    if collection == "policies" && rng.bool() {
        let name = get_field("name");
        log_event(&format!("alter policy {name}"));
        let policy = merge_json(object.clone(), json!({"pattern": "^nothing$"}));
        return env.put_broker_object(collection, name, policy).await;
    }

    let mut path = vec![collection, &env.vhost];
    if collection == "bindings" {
        // The path has `e` for an exchange and `q` for a queue.
        let destination_type = &get_field("destination_type")[..1];
        path.extend([
            "e",
            get_field("source"),
            destination_type,
            get_field("destination"),
            get_field("properties_key"),
        ]);
    } else {
        path.push(get_field("name"));
    }
    // An error is ignored, because the operator may have deleted the object since the listing.
    let result = env.management.delete(&path).await;
    log_event(&format!("delete {path:?}: {result:?}"));
    Ok(())
}

/// Publishes until `is_stopped` is set, and returns the confirmed messages by body. Dormouse gives
/// no guarantee for a message that the broker does not confirm.
async fn publish_until_stopped(
    url: &str,
    mut rng: Rng,
    is_stopped: &Cell<bool>,
) -> Result<BTreeMap<String, ConfirmedMessage>> {
    let mut client = AmqpClient::connect(url).await?;
    let mut confirmed_messages = BTreeMap::new();
    for number in (0..).take_while(|_| !is_stopped.get()) {
        let body = number.to_string();
        let delay_ms: u64 = if rng.bool() { 300 } else { 2000 };
        let message = Message::new(body.clone()).with_delay_ms(delay_ms.cast_signed());
        if let Ok(sent_at) = client.publish(ENTRY_EXCHANGE, message).await {
            confirmed_messages.insert(body, ConfirmedMessage { sent_at, delay_ms });
        } else {
            client = AmqpClient::connect(url).await?;
        }
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    Ok(confirmed_messages)
}

fn get_last_death_queue(message: &ReceivedMessage) -> String {
    let queue = message
        .get_header("x-last-death-queue")
        .and_then(|value| value.as_long_string());
    queue.map(ToString::to_string).unwrap_or_default()
}

#[tokio::test]
async fn no_confirmed_message_is_lost_or_delivered_early() -> Result<()> {
    let seed = std::env::var("DORMOUSE_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut rng = Rng::with_seed(seed);
    let mut env = TestEnvironment::new().await?;
    env.declare_queue(WORK_QUEUE, json!({})).await?;
    env.bind_queue("amq.fanout", WORK_QUEUE, "").await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("300ms"))
        .await?;
    env.apply_dead_letter_policy_and_wait(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut work_consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let mut dlq = env.client.consume(DLQ).await?;
    let mut work_dlq = env.client.consume(WORK_DLQ).await?;
    let (rejection_sender, mut rejections) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok(received) = work_consumer.receive().await {
            if received.delivery.reject(Default::default()).await.is_err() {
                break;
            }
            if rejection_sender.send(received).is_err() {
                break;
            }
        }
    });

    let url = env.lab.broker.get_amqp_url(&env.vhost);
    let is_stopped = Cell::new(false);
    let publish = publish_until_stopped(&url, rng.fork(), &is_stopped);
    let run_random_events = async {
        for _ in 0..60 {
            match rng.u8(..5) {
                0 | 1 => apply_random_edit(&env, &mut rng).await?,
                2 | 3 => inject_random_drift(&env, &mut rng).await?,
                _ => env.start_operator().await?,
            }
            // Squaring favours short pauses, so that events often interrupt a reconciliation.
            tokio::time::sleep(Duration::from_millis(rng.u64(..35).pow(2))).await;
        }
        is_stopped.set(true);
        Ok(())
    };
    let (confirmed_messages, ()) = tokio::try_join!(publish, run_random_events)?;

    let mut outstanding_messages = confirmed_messages.clone();
    let mut delivered_count = 0;
    while !outstanding_messages.is_empty() {
        let (result, destination) = tokio::select! {
            biased;
            Some(received) = rejections.recv() => (Ok(received), Destination::WorkQueue),
            result = target.receive() => (result, Destination::Target),
            result = dlq.receive() => (result, Destination::Dlq),
            result = work_dlq.receive() => (result, Destination::Dlq),
        };
        let received = result.with_context(|| {
            format!(
                "with seed {seed}, {} messages are missing, such as {:?}",
                outstanding_messages.len(),
                describe_messages(&outstanding_messages)
            )
        })?;
        let last_queue = get_last_death_queue(&received);
        let is_retry =
            last_queue.contains(".retry-") || received.get_header("x-dormouse-attempt").is_some();
        if destination != Destination::Dlq
            && !is_retry
            && let Some(confirmed) = confirmed_messages.get(&received.get_body())
        {
            // Under Fixed, the queue's TTL applies instead of x-delay.
            let ttl = last_queue
                .strip_prefix("dormouse.in.ttl-")
                .and_then(|ttl| ttl.parse::<DurationMs>().ok());
            let delay_ms = ttl.map_or(confirmed.delay_ms, DurationMs::as_millis);
            assert_not_early(&received, confirmed.sent_at, delay_ms);
            delivered_count += 1;
        }
        if destination != Destination::WorkQueue {
            outstanding_messages.remove(&received.get_body());
        }
    }

    let confirmed_count = confirmed_messages.len();
    println!("seed {seed}: {confirmed_count} confirmed, {delivered_count} delivered");
    assert!(
        delivered_count > confirmed_count / 4 && delivered_count > 100,
        "{delivered_count} deliveries of {confirmed_count} messages are too small a sample"
    );
    env.wait_until_ready().await
}
