"""A Celery task that always fails. Run as a script, it sends that task once."""

import os
import time

from celery import Celery
from celery.exceptions import Reject

app = Celery("with_celery", broker=os.environ["AMQP_URL"])
app.conf.task_default_queue = "jobs"
app.conf.worker_enable_remote_control = False


@app.task(name="fail", acks_late=True)
def fail():
    with open(os.environ["ATTEMPT_LOG"], "a") as log:
        print(time.time(), file=log)
    raise Reject("the task failed", requeue=False)


if __name__ == "__main__":
    fail.delay()
