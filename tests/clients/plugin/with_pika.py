"""Delays a message with the plugin, and prints after how many milliseconds it arrived."""

import os
import time

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
channel = connection.channel()
channel.confirm_delivery()
channel.exchange_declare("reminders", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
channel.queue_declare("emails", durable=True)
channel.queue_bind("emails", "reminders", "email")

started_at = time.monotonic()
channel.basic_publish("reminders", "email", b"hello", pika.BasicProperties(headers={"x-delay": 1000}))
method, _, body = next(channel.consume("emails", auto_ack=True))
print((time.monotonic() - started_at) * 1000)
assert (method.exchange, body) == ("reminders", b"hello")
connection.close()
