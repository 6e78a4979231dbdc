//! Sends traffic through the example of each strategy.

use anyhow::Result;
use futures::future::try_join_all;
use tokio::sync::watch;
use xtask::{
    amqp::{AmqpClient, MessageReceiver},
    traffic::TrafficGenerator,
};

pub struct ExampleTraffic<'a> {
    client: &'a AmqpClient,
    streams: Vec<MessageStream>,
}

/// The messages through one DelayQueue.
struct MessageStream {
    generator: TrafficGenerator,
    receiver: MessageReceiver,
}

impl<'a> ExampleTraffic<'a> {
    /// Subscribes to the target queue of each example.
    pub async fn subscribe_to_targets(client: &'a AmqpClient) -> Result<Self> {
        let mut streams = Vec::new();
        for (exchange, queue, delays_ms) in [
            ("jobs.delay", "jobs", 1..4000),
            ("reminders.delay", "reminders", 1..4000),
            ("welcome.delay", "welcome.emails", 2000..2001),
            ("webhooks.delay", "webhooks", 1000..1001),
        ] {
            let generator = TrafficGenerator::with_delay_range_ms(exchange, delays_ms);
            let receiver = client.consume(queue).await?;
            streams.push(MessageStream {
                generator,
                receiver,
            });
        }
        Ok(Self { client, streams })
    }

    /// Publishes until `action` completes. Fails unless every message arrives, and none is early.
    pub async fn verify_delivery_during(
        &mut self,
        action: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let client = self.client;
        let (finished_sender, finished_receiver) = watch::channel(false);
        let verify_stream = async |MessageStream {
                                       generator,
                                       receiver,
                                   }: &mut MessageStream| {
            let mut finished_receiver = finished_receiver.clone();
            let wait_for_action = async {
                finished_receiver
                    .wait_for(|is_finished| *is_finished)
                    .await?;
                Ok(())
            };
            generator.publish_during(client, wait_for_action).await?;
            let duplicate_count = generator.verify_at_least_once(receiver).await?;
            println!("{generator}: none lost, none early, {duplicate_count} duplicated");
            anyhow::Ok(())
        };
        let run_action = async {
            action.await?;
            finished_sender.send_replace(true);
            Ok(())
        };
        tokio::try_join!(
            run_action,
            try_join_all(self.streams.iter_mut().map(verify_stream))
        )
        .map(drop)
    }
}
