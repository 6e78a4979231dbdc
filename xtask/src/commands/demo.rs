//! `cargo xtask demo`: applies the examples, and prints when their messages arrive.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lapin::options::QueueDeclareOptions;
use serde_json::json;
use xtask::{
    amqp::{AmqpClient, Message, MessageReceiver},
    lab::{
        Lab,
        gateway::{GatewayProcess, declare_custom_exchange},
        get_repository_root,
        kubelet::FakeKubelet,
        tools::RabbitMqVersion,
    },
};

use super::cargo;
use crate::retry_example::{self, RejectingConsumer};

/// Fails if a message arrives early or does not arrive.
pub async fn run_demo(version: RabbitMqVersion) -> Result<()> {
    let binary = cargo::build_binary("dormouse", "dev").await?;
    let (lab, _servers) = Lab::start(version).await?;
    let _operator = lab
        .start_operator(&binary, &[], &lab.directory.join("operator.log"))
        .await?;
    let _kubelet = FakeKubelet::start(&lab, None, &binary, &lab.directory.join("pods")).await?;
    apply_examples(&lab).await?;

    let amqp_url = lab.broker.get_amqp_url("/");
    let client = AmqpClient::connect(&amqp_url).await?;
    show_fixed(&client).await?;
    show_per_message_ttl(&lab, &client).await?;
    show_tiers(&client).await?;
    show_ladder(&client).await?;
    show_redis(&client).await?;
    // This cancels the Tiers consumer of `webhooks`, which would otherwise receive the next
    // message.
    client.connection.close(200, "done".into()).await?;
    show_retries(&AmqpClient::connect(&amqp_url).await?).await?;
    show_gateway(&lab, &binary).await
}

async fn show_gateway(lab: &Lab, binary: &Path) -> Result<()> {
    const EXCHANGE: &str = "invoices";
    const QUEUE: &str = "invoices.overdue";
    const ROUTING_KEY: &str = "overdue";
    let log_path = lab.directory.join("gateway.log");
    let gateway = GatewayProcess::start(binary, &lab.broker, "/", &[], &log_path).await?;
    let client = AmqpClient::connect(&gateway.broker.get_amqp_url("/")).await?;
    let channel = client.connection.create_channel().await?;
    declare_custom_exchange(&channel, EXCHANGE, "x-delayed-message").await?;
    channel
        .queue_declare(
            QUEUE.into(),
            QueueDeclareOptions::durable(),
            Default::default(),
        )
        .await?;
    channel
        .queue_bind(
            QUEUE.into(),
            EXCHANGE.into(),
            ROUTING_KEY.into(),
            Default::default(),
            Default::default(),
        )
        .await?;

    let title = "Gateway: an application declares x-delayed-message, and needs no plugin";
    let mut section = DemoSection::start(&client, title, EXCHANGE, QUEUE).await?;
    for (body, delay_ms) in [("long", 2500), ("short", 300)] {
        section
            .publish_with_delay(Message::new(body).with_routing_key(ROUTING_KEY), delay_ms)
            .await?;
    }
    section.print_arrivals().await
}

async fn apply_examples(lab: &Lab) -> Result<()> {
    println!("\n$ kubectl apply -f examples/");
    let example_directory = get_repository_root().join("examples");
    let output = lab
        .cluster
        .run_kubectl(&["apply", "-f", &example_directory.to_string_lossy()])
        .await?;
    print!("{output}");
    lab.cluster
        .run_kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=120s",
            "--all",
            "dq,dlp",
        ])
        .await?;
    println!("\n$ kubectl get dq,dlp,deployments");
    let output = lab
        .cluster
        .run_kubectl(&["get", "dq,dlp,deployments"])
        .await?;
    print!("{output}");
    Ok(())
}

async fn show_fixed(client: &AmqpClient) -> Result<()> {
    let mut section = DemoSection::start(
        client,
        "Fixed: every message waits 2 s",
        "welcome.delay",
        "welcome.emails",
    )
    .await?;
    section.publish(Message::new("welcome Ada"), 2000).await?;
    section.publish(Message::new("welcome Lin"), 2000).await?;
    section.print_arrivals().await
}

async fn show_per_message_ttl(lab: &Lab, client: &AmqpClient) -> Result<()> {
    let management = lab.broker.build_management_client();
    management
        .put(&["queues", "/", "plain.due"], json!({"durable": true}))
        .await?;
    let arguments = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "plain.due"});
    management
        .put(
            &["queues", "/", "plain.wait"],
            json!({"durable": true, "arguments": arguments}),
        )
        .await?;
    let title = "Without Dormouse: one queue with per-message TTL, where short waits behind long";
    let mut section = DemoSection::start(client, title, "", "plain.due").await?;
    for (body, delay_ms) in [("long", 5000), ("short", 1000)] {
        let message = Message::new(body)
            .with_routing_key("plain.wait")
            .with_expiration_ms(delay_ms);
        section.publish(message, delay_ms).await?;
    }
    section.print_arrivals().await
}

async fn show_tiers(client: &AmqpClient) -> Result<()> {
    let mut section = DemoSection::start(
        client,
        "Tiers: the same two messages",
        "webhooks.delay",
        "webhooks",
    )
    .await?;
    section
        .publish_with_delay(Message::new("long"), 5000)
        .await?;
    section
        .publish_with_delay(Message::new("short"), 1000)
        .await?;
    section.print_arrivals().await
}

async fn show_ladder(client: &AmqpClient) -> Result<()> {
    let mut section = DemoSection::start(
        client,
        "Ladder: any delay, on RabbitMQ alone",
        "jobs.delay",
        "jobs",
    )
    .await?;
    for (body, delay_ms) in [("long", 4321), ("middling", 1234), ("short", 50)] {
        section
            .publish_with_delay(Message::new(body), delay_ms)
            .await?;
    }
    section.print_arrivals().await
}

async fn show_redis(client: &AmqpClient) -> Result<()> {
    let title = "Redis: any delay, and a message can be rescheduled or cancelled by its id";
    let exchange = "reminders.delay";
    let mut section = DemoSection::start(client, title, exchange, "reminders").await?;
    section
        .publish_with_delay(
            Message::new("order 1, left alone").with_delay_id("order-1"),
            3000,
        )
        .await?;
    client
        .publish(
            exchange,
            Message::new("order 2")
                .with_delay_id("order-2")
                .with_delay_ms(3_600_000),
        )
        .await?;
    section
        .publish_with_delay(
            Message::new("order 2, moved up from 1 h").with_delay_id("order-2"),
            1500,
        )
        .await?;
    client
        .publish(
            exchange,
            Message::new("order 3")
                .with_delay_id("order-3")
                .with_delay_ms(2000),
        )
        .await?;
    client
        .publish(
            exchange,
            Message::new("")
                .with_delay_id("order-3")
                .with_delay_cancel(),
        )
        .await?;
    section.print_arrivals().await?;
    println!(
        "  {:<28}{:>7} ms{:>12}",
        "order 3, cancelled", 2000, "never"
    );
    Ok(())
}

async fn show_retries(client: &AmqpClient) -> Result<()> {
    println!("\nDeadLetterPolicy: a consumer rejects a message every time");
    let channel = client.connection.create_channel().await?;
    let mut dlq_receiver = client.consume(retry_example::DLQ).await?;
    let mut consumer = RejectingConsumer::start(client, &channel).await?;
    print_table_header();
    let labels = ["first attempt", "first retry", "second retry"];
    for (label, requested_delay) in labels.into_iter().zip(retry_example::ATTEMPT_DELAYS) {
        consumer
            .reject_next(|observed_delay| print_row(label, requested_delay, observed_delay))
            .await?;
    }
    let dead_letter = dlq_receiver.receive().await?;
    print_row(
        "in webhooks.dlq",
        Duration::ZERO,
        dead_letter.duration_since(consumer.delay_started_at),
    )
}

fn print_table_header() {
    println!(
        "  {:<28}{:>10}{:>12}{:>12}",
        "MESSAGE", "ASKED", "OBSERVED", "LATE BY"
    );
}

/// Fails if `observed_delay` is shorter than `requested_delay`.
fn print_row(label: &str, requested_delay: Duration, observed_delay: Duration) -> Result<()> {
    let lateness = observed_delay.checked_sub(requested_delay);
    let lateness =
        lateness.with_context(|| format!("{label:?} arrived early, after {observed_delay:?}"))?;
    println!(
        "  {label:<28}{:>7} ms{:>9} ms{:>9} ms",
        requested_delay.as_millis(),
        observed_delay.as_millis(),
        lateness.as_millis()
    );
    Ok(())
}

/// Publishes a few messages to one exchange, and prints a table of their arrival times.
struct DemoSection<'a> {
    client: &'a AmqpClient,
    exchange: &'a str,
    receiver: MessageReceiver,
    expected_messages: Vec<ExpectedMessage>,
}

struct ExpectedMessage {
    body: String,
    delay: Duration,
    published_at: Instant,
}

impl<'a> DemoSection<'a> {
    /// Prints `title`, and subscribes to `queue`.
    async fn start(
        client: &'a AmqpClient,
        title: &str,
        exchange: &'a str,
        queue: &str,
    ) -> Result<Self> {
        println!("\n{title}");
        let receiver = client.consume(queue).await?;
        Ok(Self {
            client,
            exchange,
            receiver,
            expected_messages: Vec::new(),
        })
    }

    /// Publishes `message` unchanged, and expects it after `delay_ms`.
    async fn publish(&mut self, message: Message, delay_ms: u64) -> Result<()> {
        let body = String::from_utf8_lossy(&message.body).into_owned();
        let published_at = self.client.publish(self.exchange, message).await?;
        self.expected_messages.push(ExpectedMessage {
            body,
            delay: Duration::from_millis(delay_ms),
            published_at,
        });
        Ok(())
    }

    /// Like [`Self::publish`], and sets the header `x-delay` to `delay_ms`.
    async fn publish_with_delay(&mut self, message: Message, delay_ms: u64) -> Result<()> {
        self.publish(message.with_delay_ms(delay_ms.cast_signed()), delay_ms)
            .await
    }

    async fn print_arrivals(mut self) -> Result<()> {
        print_table_header();
        for _ in 0..self.expected_messages.len() {
            let message = self.receiver.receive().await?;
            let body = message.get_body();
            let expected = self
                .expected_messages
                .iter()
                .find(|expected| expected.body == body);
            let expected =
                expected.with_context(|| format!("received the unexpected message {body:?}"))?;
            print_row(
                &body,
                expected.delay,
                message.duration_since(expected.published_at),
            )?;
        }
        Ok(())
    }
}
