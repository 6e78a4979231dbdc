"""Publishes x-delay as each type that pika encodes, and prints the message count."""

import json
import os
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal

import pika
from pika.data import LongLong

FORMS = {
    "delayed": [100, LongLong(100), 100.0, "100", b"100"],
    "delayed by a scheduler": [Decimal(100), Decimal("99.5"), 99.25, "100.0", " 100\n", "1e2"],
    "not delayed": [None, -100],
    "refused": [True, datetime.now(UTC), [100], {"ms": 100}, "100ms", "", 2**62],
}

with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    for expected, values in FORMS.items():
        for value in values:
            body = json.dumps({"form": repr(value), "expected": expected, "sent": int(time.time() * 1000)})
            channel.basic_publish(sys.argv[1], "key", body, pika.BasicProperties(headers={"x-delay": value}))
print(sum(map(len, FORMS.values())))
