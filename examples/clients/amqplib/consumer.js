// Processes JSON messages until it is stopped: node consumer.js QUEUE, with AMQP_URL set.
import amqp from "amqplib";

/**
 * Delivery is at least once, so this function must be idempotent.
 * @param {Buffer} body
 */
async function processMessage(body) {
  console.log("done:", JSON.stringify(JSON.parse(body.toString())));
}

const connection = await amqp.connect(process.env.AMQP_URL ?? "");
const channel = await connection.createChannel();
await channel.prefetch(50);
await channel.consume(process.argv[2], async (message) => {
  if (message === null) throw new Error("the broker cancelled the consumer");
  try {
    await processMessage(message.content);
  } catch (error) {
    console.log("failed:", String(error));
    // The DeadLetterPolicy returns the message after its retry delay.
    return channel.reject(message, false);
  }
  channel.ack(message);
});
