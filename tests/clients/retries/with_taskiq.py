"""A taskiq task that always fails. Run as a script, it sends that task once."""

import asyncio
import os
import time
from contextvars import ContextVar
from functools import partial

from taskiq import AckableMessage, TaskiqMiddleware
from taskiq_aio_pika import AioPikaBroker, Queue

has_failed = ContextVar("has_failed", default=False)


class RecordFailure(TaskiqMiddleware):
    def on_error(self, message, result, exception):
        has_failed.set(True)


async def settle_delivery(delivery):
    await (delivery.reject() if has_failed.get() else delivery.ack())


class RejectingBroker(AioPikaBroker):
    """Rejects the message of a failed task, which taskiq would acknowledge."""

    async def listen(self):
        async for message in super().listen():
            delivery = message.ack.__self__
            yield AckableMessage(data=message.data, ack=partial(settle_delivery, delivery))


broker = RejectingBroker(os.environ["AMQP_URL"], task_queues=[Queue(name="jobs")])
broker.add_middlewares(RecordFailure())


@broker.task(task_name="fail")
def fail():
    with open(os.environ["ATTEMPT_LOG"], "a") as log:
        print(time.time(), file=log)
    raise RuntimeError("the task failed")


async def send_task():
    await broker.startup()
    await fail.kiq()
    await broker.shutdown()


if __name__ == "__main__":
    asyncio.run(send_task())
