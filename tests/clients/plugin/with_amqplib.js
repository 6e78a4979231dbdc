// Delays a message with the plugin, and prints after how many milliseconds it arrived.
import assert from "node:assert";
import amqp from "amqplib";

const connection = await amqp.connect(process.env.AMQP_URL);
const channel = await connection.createConfirmChannel();
await channel.assertExchange("reminders", "x-delayed-message", { arguments: { "x-delayed-type": "topic" } });
await channel.assertQueue("emails");
await channel.bindQueue("emails", "reminders", "email.*");
const { promise: delivery, resolve } = Promise.withResolvers();
await channel.consume("emails", resolve, { noAck: true });

const startedAt = performance.now();
channel.publish("reminders", "email.eu", Buffer.from("hello"), { headers: { "x-delay": 1000 } });
await channel.waitForConfirms();
const message = await delivery;
console.log(String(performance.now() - startedAt));
assert.equal(message.fields.exchange, "reminders");
await connection.close();
