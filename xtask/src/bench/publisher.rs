//! Sets up each benchmark subject to deliver to one quorum queue, and publishes through it.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use lapin::types::AMQPValue;
use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use xtask::amqp::{AmqpClient, Message, to_unix_ms};

use super::{
    environment::BenchmarkEnvironment,
    load::{publish_at_max_rate, wait_for_ack},
    target::{BACKLOG_DELAY_MS, BenchmarkSubject, FIXED_DELAY_MS},
};

/// The queue that receives each message when it is due.
pub const TARGET_QUEUE: &str = "target";
const ENTRY_EXCHANGE: &str = "in";
/// Bound to [`TARGET_QUEUE`].
const OUTPUT_EXCHANGE: &str = "amq.fanout";
/// As in Celery and NServiceBus. It allows delays of less than 2^28 s, which is about 8.5 years.
const BINARY_LADDER_LEVEL_COUNT: u32 = 28;
/// The sorted set of [`BenchmarkSubject::PolledSet`]. A member is `<routing key> <body>`.
const SORTED_SET_KEY: &str = "due";

/// Publishes messages in the format and to the destination that one [`BenchmarkSubject`] requires.
pub struct SubjectPublisher {
    /// The delay mechanism under test, not a DelayQueue's `spec.target`.
    pub target: BenchmarkSubject,
    /// Each message with `x-delay` goes to a random one of these.
    pub entry_exchanges: Vec<String>,
    client: AmqpClient,
    redis: MultiplexedConnection,
    /// Empty except for [`BenchmarkSubject::PolledSet`].
    _poller: JoinSet<Result<()>>,
}

impl SubjectPublisher {
    /// Creates the vhost and the topology of `subject`, and connects to them.
    pub async fn set_up(
        subject: BenchmarkSubject,
        environment: &BenchmarkEnvironment,
    ) -> Result<Self> {
        let vhost = &subject.get_vhost();
        let client = environment.create_vhost(vhost).await?;
        let management = environment.lab.broker.build_management_client();
        let mut poller = JoinSet::new();
        let redis_client = redis::Client::open(environment.lab.redis_url.as_str())?;
        let redis_config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let redis = redis_client
            .get_multiplexed_async_connection_with_config(&redis_config)
            .await?;
        let declare_exchange = async |name: &str, exchange_type: &str, arguments: Value| {
            let body = json!({"type": exchange_type, "durable": true, "arguments": arguments});
            management.put(&["exchanges", vhost, name], body).await
        };
        // `destination_type` is `q` for a queue and `e` for an exchange.
        let bind =
            async |source: &str, destination_type: &str, destination: &str, routing_key: &str| {
                let path = [
                    "bindings",
                    vhost,
                    "e",
                    source,
                    destination_type,
                    destination,
                ];
                management
                    .post(&path, json!({"routing_key": routing_key}))
                    .await
            };
        management
            .declare_quorum_queue(vhost, TARGET_QUEUE, json!({}))
            .await?;
        bind(OUTPUT_EXCHANGE, "q", TARGET_QUEUE, "").await?;
        match subject {
            BenchmarkSubject::NoDelay | BenchmarkSubject::Plugin => {
                let exchange_type = if subject == BenchmarkSubject::Plugin {
                    "x-delayed-message"
                } else {
                    "fanout"
                };
                declare_exchange(
                    ENTRY_EXCHANGE,
                    exchange_type,
                    json!({"x-delayed-type": "fanout"}),
                )
                .await?;
                bind(ENTRY_EXCHANGE, "q", TARGET_QUEUE, "").await?;
            }
            BenchmarkSubject::MessageTtl => {
                declare_exchange(ENTRY_EXCHANGE, "fanout", json!({})).await?;
                let arguments = build_dead_letter_arguments(OUTPUT_EXCHANGE);
                management
                    .declare_quorum_queue(vhost, "waiting", arguments)
                    .await?;
                bind(ENTRY_EXCHANGE, "q", "waiting", "").await?;
            }
            BenchmarkSubject::BinaryLadder => {
                let mut next_exchange = OUTPUT_EXCHANGE.to_owned();
                for level in 0..BINARY_LADDER_LEVEL_COUNT {
                    let name = format!("level-{level}");
                    let mut arguments = build_dead_letter_arguments(&next_exchange);
                    arguments["x-message-ttl"] = (1000_u64 << level).into();
                    declare_exchange(&name, "topic", json!({})).await?;
                    management
                        .declare_quorum_queue(vhost, &name, arguments)
                        .await?;
                    let higher_bits = "*.".repeat((BINARY_LADDER_LEVEL_COUNT - 1 - level) as usize);
                    bind(&name, "q", &name, &format!("{higher_bits}1.#")).await?;
                    bind(&name, "e", &next_exchange, &format!("{higher_bits}0.#")).await?;
                    next_exchange = name;
                }
            }
            BenchmarkSubject::PolledSet => {
                let poller_client =
                    AmqpClient::connect(&environment.lab.broker.get_amqp_url(vhost)).await?;
                poller.spawn(poll_sorted_set(redis.clone(), poller_client));
            }
            BenchmarkSubject::BullMq => {}
            BenchmarkSubject::Fixed
            | BenchmarkSubject::Tiers
            | BenchmarkSubject::Ladder
            | BenchmarkSubject::Redis => {
                apply_delay_queue(subject, environment, FIXED_DELAY_MS).await?;
            }
        }
        Ok(Self {
            target: subject,
            entry_exchanges: vec![ENTRY_EXCHANGE.into()],
            client,
            redis,
            _poller: poller,
        })
    }

    /// Publishes `message`, and returns a future that completes when the publish is confirmed.
    ///
    /// Ladder and Redis use `deliver_at_unix_ms` if it is given. Every other subject accepts only
    /// `delay_ms`.
    pub async fn publish(
        &self,
        message: Message,
        delay_ms: u64,
        deliver_at_unix_ms: Option<i64>,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let (exchange, message) = match (self.target, deliver_at_unix_ms) {
            (BenchmarkSubject::Ladder | BenchmarkSubject::Redis, Some(unix_ms)) => (
                ENTRY_EXCHANGE.into(),
                message.with_header("x-deliver-at", AMQPValue::LongLongInt(unix_ms)),
            ),
            (BenchmarkSubject::MessageTtl, _) => {
                (ENTRY_EXCHANGE.into(), message.with_expiration_ms(delay_ms))
            }
            (BenchmarkSubject::BinaryLadder, _) => {
                let seconds = delay_ms.div_ceil(1000).max(1);
                let levels = (0..BINARY_LADDER_LEVEL_COUNT).rev();
                let bits =
                    String::from_iter(levels.map(|level| format!("{}.", seconds >> level & 1)));
                (
                    format!("level-{}", seconds.ilog2()),
                    message.with_routing_key(&(bits + TARGET_QUEUE)),
                )
            }
            (BenchmarkSubject::PolledSet, _) => {
                return Ok(self.add_to_sorted_set(&message, delay_ms));
            }
            _ => (
                self.entry_exchanges[fastrand::usize(..self.entry_exchanges.len())].clone(),
                message.with_delay_ms(delay_ms.cast_signed()),
            ),
        };
        let confirm = self.client.publish_unconfirmed(&exchange, message).await?;
        Ok(wait_for_ack(confirm).boxed())
    }

    /// Sends `ZADD` from a new task, and returns a future that completes with the reply.
    fn add_to_sorted_set(
        &self,
        message: &Message,
        delay_ms: u64,
    ) -> BoxFuture<'static, Result<()>> {
        let mut redis = self.redis.clone();
        let due_unix_ms = to_unix_ms(SystemTime::now()) + 1 + delay_ms.cast_signed();
        let member = [message.routing_key.as_bytes(), b" ", &message.body].concat();
        let task = tokio::spawn(async move {
            redis::cmd("ZADD")
                .arg(SORTED_SET_KEY)
                .arg(due_unix_ms)
                .arg(member)
                .exec_async(&mut redis)
                .await
        });
        async { Ok(task.await??) }.boxed()
    }
}

fn build_dead_letter_arguments(dead_letter_exchange: &str) -> Value {
    json!({
        "x-dead-letter-exchange": dead_letter_exchange,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    })
}

/// Builds the spec of a DelayQueue with `exchange`, without `rabbitmq` and without its delays.
pub fn build_delay_queue_spec(subject: BenchmarkSubject, exchange: &str) -> Value {
    let mut spec = json!({
        "exchange": exchange,
        "target": {"queue": TARGET_QUEUE},
        "strategy": format!("{subject:?}"),
    });
    if subject == BenchmarkSubject::Redis {
        spec["redis"] = json!({"secretRef": {"name": "redis"}});
    }
    spec
}

/// Applies the DelayQueue for one of Dormouse's strategies. Only Fixed uses `fixed_delay_ms`.
pub async fn apply_delay_queue(
    subject: BenchmarkSubject,
    environment: &BenchmarkEnvironment,
    fixed_delay_ms: u64,
) -> Result<()> {
    let mut spec = build_delay_queue_spec(subject, ENTRY_EXCHANGE);
    match subject {
        BenchmarkSubject::Fixed => spec["delay"] = format!("{fixed_delay_ms}ms").into(),
        BenchmarkSubject::Tiers => {
            let tier_seconds = (1..=10).chain([BACKLOG_DELAY_MS / 1000]);
            spec["tiers"] = tier_seconds.map(|seconds| format!("{seconds}s")).collect();
        }
        _ => {}
    }
    environment
        .apply_resource("DelayQueue", &subject.get_vhost(), spec)
        .await
}

/// The poller that teams typically write: once a second, it publishes the due members and then
/// removes them.
async fn poll_sorted_set(mut redis: MultiplexedConnection, client: AmqpClient) -> Result<()> {
    let mut poll_timer = tokio::time::interval(Duration::from_secs(1));
    loop {
        poll_timer.tick().await;
        let now_unix_ms = to_unix_ms(SystemTime::now());
        loop {
            let due_members: Vec<Vec<u8>> = redis::cmd("ZRANGE")
                .arg(SORTED_SET_KEY)
                .arg(0)
                .arg(now_unix_ms)
                .arg(&["BYSCORE", "LIMIT", "0", "2000"])
                .query_async(&mut redis)
                .await?;
            if due_members.is_empty() {
                break;
            }
            let messages = due_members.iter().map(|member| decode_member(member));
            publish_at_max_rate(&client, OUTPUT_EXCHANGE, messages).await?;
            redis::cmd("ZREM")
                .arg(SORTED_SET_KEY)
                .arg(&due_members)
                .exec_async(&mut redis)
                .await?;
        }
    }
}

fn decode_member(member: &[u8]) -> Message {
    let separator_index = member.iter().position(|byte| *byte == b' ').unwrap_or(0);
    let routing_key = String::from_utf8_lossy(&member[..separator_index]);
    Message::new(&member[separator_index + 1..]).with_routing_key(&routing_key)
}
