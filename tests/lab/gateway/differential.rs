//! Sends the same seeded requests to the plugin and to the gateway, and compares the results.

use std::collections::BTreeSet;

use dormouse::amqp::codec::table::FieldTable;
use xtask::{amqp::AmqpClient, lab::Lab};

use super::{
    frame_client::{CHANNEL, build_delay_headers},
    requests::{PLUGIN_TYPE, RequestOption},
    *,
};
use crate::environment::add_vhost;

const SEEDS: std::ops::Range<u64> = 0..6;
const ROUND_COUNT: usize = 6;
const REQUESTS_PER_ROUND: usize = 15;
const PUBLISHES_PER_ROUND: usize = 12;
const DELAY_MS: i64 = 200;
/// The topology stays unchanged for this long after a round's publishes.
const SETTLE_DURATION: Duration = Duration::from_millis(1500);

const EXCHANGES: [&str; 3] = ["a", "b", "c"];
const QUEUES: [&str; 2] = ["first", "second"];
const ROUTING_KEYS: [&str; 2] = ["red", "green"];
/// Version 4.2.0 of the plugin routes nothing with `topic`.
const ROUTING_TYPES: [&str; 3] = ["direct", "fanout", "headers"];

/// A reply without its text, or a delivery.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Observation {
    Accepted {
        reply_id: (u16, u16),
    },
    Refused {
        code: u16,
        request_id: (u16, u16),
    },
    Delivered {
        queue: &'static str,
        body: String,
        exchange: String,
        routing_key: String,
        delay_header: String,
    },
}

fn choose_random_value<T: Copy>(random: &mut fastrand::Rng, values: &[T]) -> T {
    values[random.usize(..values.len())]
}

fn generate_request(random: &mut fastrand::Rng) -> Request {
    let exchange = choose_random_value(random, &EXCHANGES);
    let routing_type = choose_random_value(random, &ROUTING_TYPES);
    let binding = Request::bind(
        exchange,
        choose_random_value(random, &QUEUES),
        choose_random_value(random, &ROUTING_KEYS),
    );
    let declaration = Request::declare_delayed(exchange, routing_type);
    match random.u8(..20) {
        0..5 => declaration,
        5 => declaration.with_option(choose_random_value(
            random,
            &[RequestOption::Transient, RequestOption::AutoDelete],
        )),
        6 => declaration.with_option(RequestOption::Passive),
        7 => Request::declare_exchange(exchange, PLUGIN_TYPE),
        8 => Request::declare_exchange(exchange, routing_type),
        9 => Request::delete_exchange(exchange),
        10 => Request::delete_exchange(exchange).with_option(RequestOption::IfUnused),
        11..13 => binding.with_option(RequestOption::Unbind),
        13 => Request::bind(exchange, "missing", ""),
        14 => Request::bind(exchange, "amq.fanout", "red").with_option(RequestOption::ToExchange),
        _ => binding,
    }
}

async fn receive_observation(frames: &mut FrameClient) -> Result<Observation> {
    match frames.receive_reply().await? {
        Reply::Accepted(reply_id) => Ok(Observation::Accepted { reply_id }),
        Reply::Refused {
            code, request_id, ..
        } => Ok(Observation::Refused { code, request_id }),
        reply => anyhow::bail!("{reply:?}"),
    }
}

/// Returns each action with its result.
async fn run_sequence(
    mut frames: FrameClient,
    client: AmqpClient,
    seed: u64,
) -> Result<Vec<(String, Observation)>> {
    let random = &mut fastrand::Rng::with_seed(seed);
    frames
        .send_accepted(QUEUES.map(Request::declare_queue))
        .await?;
    frames
        .send_accepted([Request::bind("amq.fanout", QUEUES[0], "")])
        .await?;
    let mut log = Vec::new();
    for round in 0..ROUND_COUNT {
        for _ in 0..REQUESTS_PER_ROUND {
            let request = generate_request(random);
            frames.send_requests([request.clone()]).await?;
            log.push((
                format!("{request:?}"),
                receive_observation(&mut frames).await?,
            ));
        }
        for index in 0..PUBLISHES_PER_ROUND {
            let exchange = choose_random_value(random, &EXCHANGES);
            let headers =
                choose_random_value(random, &[None, Some(0), Some(DELAY_MS), Some(DELAY_MS)])
                    .map_or_else(FieldTable::default, build_delay_headers);
            let action = format!("publish {round}.{index} to {exchange} with {headers:?}");
            frames
                .publish_message(
                    exchange,
                    choose_random_value(random, &ROUTING_KEYS),
                    headers,
                    &format!("{round}.{index}"),
                )
                .await?;
            // Its reply shows whether the publish has closed the channel.
            let qos = Method::BasicQos {
                prefetch_size: 0,
                prefetch_count: 1,
                global: false,
            };
            frames.send_method(CHANNEL, &qos).await?;
            log.push((action, receive_observation(&mut frames).await?));
        }
        tokio::time::sleep(SETTLE_DURATION).await;
        log.extend(
            collect_deliveries(&client, round)
                .await?
                .into_iter()
                .map(|delivery| (format!("round {round}"), delivery)),
        );
    }
    Ok(log)
}

/// Omits the messages of earlier rounds. Unlike the plugin, the gateway delivers a message whose
/// route appears up to 30 s after its due time.
async fn collect_deliveries(client: &AmqpClient, round: usize) -> Result<BTreeSet<Observation>> {
    let mut deliveries = BTreeSet::new();
    for queue in QUEUES {
        let message_count = client.get_queue_depth(queue).await? as usize;
        let mut receiver = client.consume(queue).await?;
        for message in receiver.receive_many(message_count).await? {
            if !message.get_body().starts_with(&format!("{round}.")) {
                continue;
            }
            let delivery = Observation::Delivered {
                queue,
                body: message.get_body(),
                exchange: message.delivery.exchange.to_string(),
                routing_key: message.get_routing_key().into(),
                delay_header: format!("{:?}", message.get_header("x-delay")),
            };
            ensure!(deliveries.insert(delivery), "a message arrived twice");
        }
        receiver.close().await?;
    }
    Ok(deliveries)
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn gateway_answers_and_delivers_as_the_plugin_does() -> Result<()> {
    let lab = Lab::from_env()?;
    let mut delivery_count = 0;
    for seed in SEEDS {
        let env = GatewayEnvironment::new().await?;
        let plugin_vhost = format!("{}-plugin", env.vhost);
        add_vhost(&lab.broker, &plugin_vhost, &env.broker.username).await?;
        let plugin_frames = FrameClient::connect(&env.broker, &plugin_vhost).await?;
        let plugin_client = AmqpClient::connect(&env.broker.get_amqp_url(&plugin_vhost)).await?;

        let (expected_log, actual_log) = tokio::try_join!(
            run_sequence(plugin_frames, plugin_client, seed),
            run_sequence(
                env.connect_frame_client().await?,
                env.connect_client().await?,
                seed
            ),
        )?;
        for (expected, actual) in expected_log.iter().zip(&actual_log) {
            println!("{expected:?}");
            assert_eq!(actual, expected, "seed {seed}");
        }
        assert_eq!(actual_log.len(), expected_log.len(), "seed {seed}");
        delivery_count += actual_log
            .iter()
            .filter(|(_, result)| matches!(result, Observation::Delivered { .. }))
            .count();
    }
    assert!(
        delivery_count > 100,
        "only {delivery_count} deliveries were compared"
    );
    Ok(())
}
