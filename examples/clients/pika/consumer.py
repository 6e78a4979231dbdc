"""Processes JSON messages until it is stopped: consumer.py QUEUE, with AMQP_URL set."""

import json
import os
import sys

import pika


def process_message(body: bytes) -> None:
    """Delivery is at least once, so this function must be idempotent."""
    print("done:", json.dumps(json.loads(body)), flush=True)


def main() -> None:
    (queue,) = sys.argv[1:]
    with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=50)
        for method, _, body in channel.consume(queue):
            # These values are None only after an inactivity_timeout.
            assert method and method.delivery_tag and body is not None
            try:
                process_message(body)
            except Exception as error:  # noqa: BLE001
                print("failed:", error, flush=True)
                # The DeadLetterPolicy returns the message after its retry delay.
                channel.basic_reject(method.delivery_tag, requeue=False)
            else:
                channel.basic_ack(method.delivery_tag)


if __name__ == "__main__":
    main()
