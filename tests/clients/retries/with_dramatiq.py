"""A Dramatiq actor that always fails. Run as a script, it sends one message to that actor."""

import os
import time

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

dramatiq.set_broker(RabbitmqBroker(url=os.environ["AMQP_URL"], confirm_delivery=True))


@dramatiq.actor(queue_name="jobs", max_retries=0)
def fail():
    with open(os.environ["ATTEMPT_LOG"], "a") as log:
        print(time.time(), file=log)
    raise RuntimeError("the task failed")


if __name__ == "__main__":
    fail.send()
