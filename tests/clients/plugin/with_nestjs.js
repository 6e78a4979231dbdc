// Delays a message with the plugin, and prints after how many milliseconds it arrived.
import "reflect-metadata";
import assert from "node:assert";
import { AmqpConnection } from "@golevelup/nestjs-rabbitmq";

const options = { arguments: { "x-delayed-type": "direct" } };
const connection = new AmqpConnection({
  uri: process.env.AMQP_URL,
  exchanges: [{ name: "reminders", type: "x-delayed-message", options }],
  connectionInitOptions: { timeout: 60_000 },
});
await connection.init();
const { promise: delivery, resolve } = Promise.withResolvers();
const subscription = { exchange: "reminders", routingKey: "email", queue: "emails" };
await connection.createSubscriber(async (body) => resolve(body), subscription, "sendEmail");

const startedAt = performance.now();
await connection.publish("reminders", "email", { to: "customer" }, { headers: { "x-delay": "1000" } });
const body = await delivery;
const elapsedMs = performance.now() - startedAt;
assert.deepEqual(body, { to: "customer" });
await connection.close();
console.log(String(elapsedMs));
