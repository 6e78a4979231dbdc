//! Third-party client libraries, other protocols, and the programs in `examples/clients`.

use std::{
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use lapin::types::{AMQPValue, DecimalValue};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
    time::timeout,
};
use xtask::{
    amqp::{Message, MessageReceiver, to_long_string, to_unix_ms},
    lab::{Lab, clients::build_client_command, process::allocate_port, rabbitmq::RabbitMqOptions},
    wait::WAIT_TIMEOUT,
};

use crate::environment::*;

/// The delay that every valid encoding of `x-delay` represents.
const DELAY_MS: i64 = 100;

// The values of `MessageBody::expected`, which the scripts in `tests/clients` also write.
/// Delivered after the delay, under both Ladder and Tiers.
const DELAYED: &str = "delayed";
/// Delivered after the delay under Ladder, and routed to the DLQ under Tiers.
const DELAYED_BY_SCHEDULER: &str = "delayed by a scheduler";
/// Delivered without a delay under Ladder, and routed to the DLQ under Tiers.
const NOT_DELAYED: &str = "not delayed";
/// Routed to the DLQ under both Ladder and Tiers.
const REFUSED: &str = "refused";

/// The JSON body of a test message, which states the outcome that is expected for it.
#[derive(Deserialize)]
struct MessageBody {
    /// The encoding of the message's `x-delay`.
    form: String,
    expected: String,
    #[serde(rename = "sent")]
    sent_at_unix_ms: i64,
}

fn build_body(form: &str, expected: &str) -> String {
    json!({"form": form, "expected": expected, "sent": to_unix_ms(SystemTime::now())}).to_string()
}

/// Builds a command that runs the Python or JavaScript file `script` against the test's vhost.
fn build_script_command(env: &TestEnvironment, script: &str, args: &[&str]) -> Result<Command> {
    let interpreter = if script.ends_with(".py") {
        "python"
    } else {
        "node"
    };
    let mut command = Command::from(build_client_command(interpreter)?);
    command
        .arg(script)
        .args(args)
        .env("AMQP_URL", env.lab.broker.get_amqp_url(&env.vhost))
        .kill_on_drop(true);
    Ok(command)
}

/// Runs `script` and returns its stdout. Fails unless it exits with code 0.
async fn run_script(env: &TestEnvironment, script: &str, args: &[&str]) -> Result<String> {
    let output = timeout(
        WAIT_TIMEOUT,
        build_script_command(env, script, args)?.output(),
    )
    .await??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a publisher from `tests/clients`, and returns the message count that it prints.
async fn run_publisher(env: &TestEnvironment, script: &str, args: &[&str]) -> Result<usize> {
    Ok(run_script(env, script, args).await?.trim().parse()?)
}

/// Consumers on the target and the DLQ of a DelayQueue whose exchange is named after its strategy.
struct StrategyConsumers {
    exchange: &'static str,
    target: MessageReceiver,
    dlq: MessageReceiver,
}

impl StrategyConsumers {
    /// Creates one DelayQueue for each parser of `x-delay`: a scheduler under Ladder, and the
    /// broker under Tiers. Redis uses the same parser as Ladder.
    async fn create_all(env: &TestEnvironment) -> Result<Vec<Self>> {
        let strategies = [
            ("ladder", json!({"scheduler": {"replicas": 1}})),
            ("tiers", build_tiers_spec(&["100ms"])),
        ];
        let mut all_consumers = Vec::new();
        for (exchange, spec) in strategies {
            let route =
                json!({"exchange": exchange, "target": {"queue": exchange, "create": true}});
            env.apply_named_delay_queue_and_wait(exchange, merge_json(spec, route))
                .await?;
            let dlq = env
                .client
                .consume(&format!("{exchange}.undeliverable"))
                .await?;
            let target = env.client.consume(exchange).await?;
            all_consumers.push(Self {
                exchange,
                target,
                dlq,
            });
        }
        Ok(all_consumers)
    }

    /// Asserts that each of the next `count` messages has the outcome that its body states.
    async fn assert_outcomes(&mut self, count: usize) -> Result<()> {
        assert!(count > 0);
        let is_ladder = self.exchange == "ladder";
        for _ in 0..count {
            let (received, is_delivered) = tokio::select! {
                received = self.target.receive() => (received?, true),
                received = self.dlq.receive() => (received?, false),
            };
            let MessageBody {
                form,
                expected,
                sent_at_unix_ms,
            } = serde_json::from_str(&received.get_body())?;
            let is_deliverable = if is_ladder {
                expected != REFUSED
            } else {
                expected == DELAYED
            };
            assert_eq!(
                is_delivered, is_deliverable,
                "{form} under {}",
                self.exchange
            );
            if !is_delivered || expected == NOT_DELAYED {
                continue;
            }

            let received_at = SystemTime::now() - received.received_at.elapsed();
            let elapsed_ms = to_unix_ms(received_at) - sent_at_unix_ms;
            assert!(
                elapsed_ms >= DELAY_MS,
                "{form} arrived after {elapsed_ms} ms"
            );
            if is_ladder {
                assert_eq!(
                    received.get_header("x-delay"),
                    Some(&AMQPValue::LongLongInt(-DELAY_MS)),
                    "{form}"
                );
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn every_x_delay_encoding_is_delayed_or_dead_lettered() -> Result<()> {
    // The field value that the Java client writes for each class that it accepts.
    let decimal = DecimalValue {
        scale: 2,
        value: 10_000,
    };
    let java_encodings = [
        ("Byte", AMQPValue::ShortShortInt(100), DELAYED),
        ("Short", AMQPValue::ShortInt(100), DELAYED),
        ("Integer", AMQPValue::LongInt(100), DELAYED),
        ("Long", AMQPValue::LongLongInt(100), DELAYED),
        ("Float", AMQPValue::Float(100.0), DELAYED),
        ("Double", AMQPValue::Double(100.0), DELAYED),
        ("String and LongString", to_long_string("100"), DELAYED),
        ("byte[]", AMQPValue::ByteArray(b"100"[..].into()), DELAYED),
        (
            "BigDecimal",
            AMQPValue::DecimalValue(decimal),
            DELAYED_BY_SCHEDULER,
        ),
        ("null", AMQPValue::Void, NOT_DELAYED),
        ("Boolean", AMQPValue::Boolean(true), REFUSED),
        ("Date", AMQPValue::Timestamp(100), REFUSED),
        (
            "List and Object[]",
            AMQPValue::FieldArray(vec![AMQPValue::LongInt(100)].into()),
            REFUSED,
        ),
        ("Map", AMQPValue::FieldTable(Default::default()), REFUSED),
    ];
    let env = TestEnvironment::new().await?;

    for mut consumers in StrategyConsumers::create_all(&env).await? {
        for script in [
            "tests/clients/pika_forms.py",
            "tests/clients/amqplib_forms.js",
        ] {
            let message_count = run_publisher(&env, script, &[consumers.exchange]).await?;
            consumers.assert_outcomes(message_count).await?;
        }
        for (form, value, expected) in java_encodings.clone() {
            let message = Message::new(build_body(form, expected)).with_header("x-delay", value);
            env.client.publish(consumers.exchange, message).await?;
        }
        consumers.assert_outcomes(java_encodings.len()).await?;
    }
    Ok(())
}

/// Sends a STOMP `frame`, and fails unless the response frame's command is `expected_command`.
async fn send_stomp_frame(
    stream: &mut BufReader<TcpStream>,
    frame: &str,
    expected_command: &str,
) -> Result<()> {
    stream.write_all(format!("{frame}\0").as_bytes()).await?;
    let mut response = Vec::new();
    timeout(WAIT_TIMEOUT, stream.read_until(0, &mut response)).await??;
    let response = String::from_utf8(response)?;
    ensure!(
        response.trim_start().starts_with(expected_command),
        "expected {expected_command}, got {response}"
    );
    Ok(())
}

#[tokio::test]
async fn amqp_1_0_and_stomp_messages_are_delayed() -> Result<()> {
    const AMQP_1_0_PUBLISHER: &str = "tests/clients/rhea_forms.js";
    let mut lab = Lab::from_env()?;
    let stomp_port = allocate_port()?;
    let options = RabbitMqOptions {
        plugins: &["rabbitmq_stomp", "rabbitmq_amqp1_0"],
        extra_config: &format!("stomp.listeners.tcp.1 = 127.0.0.1:{stomp_port}"),
        ..Default::default()
    };
    let node = start_dedicated_broker(&mut lab, options).await?;
    let env = TestEnvironment::from_lab(lab, "").await?;
    let set_property_conversion = async |is_enabled: bool| {
        let setting = "convert_app_props_to_amqp091_headers";
        let expression = format!("application:set_env(rabbitmq_amqp1_0, {setting}, {is_enabled}).");
        node.run_rabbitmqctl(&["eval", &expression]).await
    };

    let mut stomp = BufReader::new(TcpStream::connect(("127.0.0.1", stomp_port)).await?);
    let TestEnvironment {
        vhost,
        username,
        password,
        ..
    } = &env;
    let connect_frame = format!(
        "CONNECT\naccept-version:1.2\nhost:{vhost}\nlogin:{username}\npasscode:{password}\n\n"
    );
    send_stomp_frame(&mut stomp, &connect_frame, "CONNECTED").await?;

    for mut consumers in StrategyConsumers::create_all(&env).await? {
        let exchange = consumers.exchange;
        let send_frame = format!(
            "SEND\ndestination:/exchange/{exchange}/key\npersistent:true\nreceipt:1\n\
             x-delay:{DELAY_MS}\n\n{}",
            build_body("STOMP", DELAYED)
        );
        send_stomp_frame(&mut stomp, &send_frame, "RECEIPT").await?;
        consumers.assert_outcomes(1).await?;

        if env.is_rabbitmq_4_or_later() {
            let address = format!("/exchanges/{exchange}/key");
            let args = [
                &address,
                DELAYED,
                "application_properties",
                "message_annotations",
            ];
            consumers
                .assert_outcomes(run_publisher(&env, AMQP_1_0_PUBLISHER, &args).await?)
                .await?;
        } else {
            // RabbitMQ 3.13 converts application properties to headers only if configured to.
            let address = format!("/exchange/{exchange}/key");
            set_property_conversion(false).await?;
            let args = [&address, REFUSED, "application_properties"];
            consumers
                .assert_outcomes(run_publisher(&env, AMQP_1_0_PUBLISHER, &args).await?)
                .await?;

            // It does not convert the third encoding, a ulong.
            set_property_conversion(true).await?;
            let args = [
                &address,
                "delayed,delayed,refused,delayed,delayed",
                "application_properties",
            ];
            consumers
                .assert_outcomes(run_publisher(&env, AMQP_1_0_PUBLISHER, &args).await?)
                .await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn example_clients_delay_retry_and_detect_unroutable_messages() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    env.apply_dead_letter_policy_and_wait(
        json!({"queues": [TARGET_QUEUE], "retry": {"delays": ["200ms"]}}),
    )
    .await?;
    let mut dlq = env.client.consume("target.dlq").await?;

    for (library, extension) in [("pika", "py"), ("amqplib", "js")] {
        let publisher_script = format!("examples/clients/{library}/publisher.{extension}");
        let consumer_script = format!("examples/clients/{library}/consumer.{extension}");
        let mut consumer = build_script_command(&env, &consumer_script, &[TARGET_QUEUE])?
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines =
            BufReader::new(consumer.stdout.take().context("stdout is not piped")?).lines();
        let mut read_line = async || {
            let line = timeout(WAIT_TIMEOUT, lines.next_line()).await??;
            anyhow::Ok(line.unwrap_or_default())
        };

        let started_at = Instant::now();
        run_script(&env, &publisher_script, &[ENTRY_EXCHANGE, "2500", "7"]).await?;
        assert_eq!(read_line().await?, "done: 7");
        assert!(started_at.elapsed() >= Duration::from_millis(2500));

        // The consumer rejects the first attempt and the only retry.
        run_script(&env, &publisher_script, &[ENTRY_EXCHANGE, "0", "not JSON"]).await?;
        assert!(read_line().await?.starts_with("failed:"));
        assert!(read_line().await?.starts_with("failed:"));
        let dead_letter = dlq.receive().await?;
        assert_eq!(dead_letter.get_body(), "not JSON");
        assert!(dead_letter.delivery.properties.message_id().is_some());
        consumer.kill().await?;

        // The first exchange has no bindings, and the second does not exist.
        for exchange in ["amq.direct", "missing"] {
            let result = run_script(&env, &publisher_script, &[exchange, "0", "7"]).await;
            assert!(
                result.is_err(),
                "{library} reported success for exchange {exchange}"
            );
        }
    }
    Ok(())
}
