// Sends one delayed message: node publisher.js EXCHANGE DELAY_MS BODY, with AMQP_URL set.
import { randomUUID } from "node:crypto";

import amqp from "amqplib";

const [exchange, delayMs, body] = process.argv.slice(2);
const connection = await amqp.connect(process.env.AMQP_URL ?? "");
const channel = await connection.createConfirmChannel();

// An unroutable message is confirmed too, but is returned before the confirm.
let isReturned = false;
channel.on("return", () => (isReturned = true));
channel.publish(exchange, "job", Buffer.from(body), {
  persistent: true,
  mandatory: true,
  messageId: randomUUID(),
  headers: { "x-delay": Number(delayMs) },
});
await channel.waitForConfirms();
await connection.close();
if (isReturned) throw new Error(`exchange ${exchange} could not route the message`);
