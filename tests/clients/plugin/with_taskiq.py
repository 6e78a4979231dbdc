"""Delays a task with the plugin, and prints after how many milliseconds it arrived."""

import asyncio
import os
import time

from taskiq_aio_pika import AioPikaBroker

broker = AioPikaBroker(os.environ["AMQP_URL"], delayed_message_exchange_plugin=True)
broker.is_worker_process = True


@broker.task(task_name="send_reminder")
async def send_reminder():
    pass


async def main():
    await broker.startup()
    started_at = time.monotonic()
    await send_reminder.kicker().with_labels(delay=1).kiq()
    message = await anext(broker.listen())
    print((time.monotonic() - started_at) * 1000)
    assert b"send_reminder" in message.data
    await message.ack()
    await broker.shutdown()


asyncio.run(main())
