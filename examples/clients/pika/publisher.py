"""Sends one delayed message: publisher.py EXCHANGE DELAY_MS BODY, with AMQP_URL set."""

import os
import sys
import uuid

import pika
from pika.adapters.blocking_connection import BlockingChannel


def publish_delayed(channel: BlockingChannel, exchange: str, delay_ms: int, message_id: str, body: bytes) -> None:
    """Returns once the broker has the message. After an exception, send it again with the same id."""
    properties = pika.BasicProperties(
        delivery_mode=2,
        message_id=message_id,
        headers={"x-delay": delay_ms},
    )
    channel.basic_publish(exchange, "job", body, properties, mandatory=True)


def main() -> None:
    exchange, delay_ms, body = sys.argv[1:]
    with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        publish_delayed(channel, exchange, int(delay_ms), str(uuid.uuid4()), body.encode())


if __name__ == "__main__":
    main()
