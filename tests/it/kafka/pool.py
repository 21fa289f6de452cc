"""Hands records to threads. With COMMIT=own the offset of each is committed as it finishes."""

import contextlib
import json
import os
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
consumer = Consumer(
    {
        "bootstrap.servers": f"{os.environ['BROKER_HOST']}:{os.environ['BROKER_PORT']}",
        "group.id": os.environ["INPUT_GROUP"],
        "enable.auto.commit": False,
    }
)
consumer.subscribe([os.environ["INPUT_QUEUE"]])
commits_own = os.environ["COMMIT"] == "own"
committed = {}


def handle(record):
    body = json.dumps({"id": json.loads(record.value())["id"]}).encode()
    urllib.request.urlopen(os.environ["STUB_URL"] + "/charge", body).read()
    return record


def commit(record):
    if record.offset() > committed.get(record.partition(), -1):
        committed[record.partition()] = record.offset()
        consumer.commit(record, asynchronous=False)


with ThreadPoolExecutor(16) as pool:
    jobs = []
    while not stopping.is_set():
        jobs += [pool.submit(handle, it) for it in consumer.consume(50, 0.05) if not it.error()]
        if commits_own:
            # A commit from another thread would wait behind this one's polls.
            for job in [job for job in jobs if job.done()]:
                jobs.remove(job)
                commit(job.result())
        elif jobs and all(job.done() for job in jobs):
            jobs = []
            # It is refused during a rebalance, after which the records come again.
            with contextlib.suppress(KafkaException):
                consumer.commit(asynchronous=False)
consumer.close()
