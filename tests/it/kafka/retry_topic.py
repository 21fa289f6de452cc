"""Moves a failed record to a retry topic, which a second group reads, and at last to DEAD.

DEFECT=swallow drops a record whose retry fails. DEFECT=early commits a retry before working it.
With ONE_GROUP the retries are read in the input's own group, and from three seconds earlier.
"""

import json
import os
import signal
import threading
import urllib.request

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

SERVER = {"bootstrap.servers": f"{os.environ['BROKER_HOST']}:{os.environ['BROKER_PORT']}"}
INPUT, GROUP = os.environ["INPUT_QUEUE"], os.environ["INPUT_GROUP"]
RETRY, DLT = f"{INPUT}-retry", f"{INPUT}-dlt"
DEAD = DLT if os.environ.get("DEAD") == "dlt" else os.environ["DEAD_QUEUE"]
DEFECT = os.environ.get("DEFECT")

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
admin, producer = AdminClient(SERVER), Producer(SERVER)
for made in admin.create_topics([NewTopic(RETRY, 1), NewTopic(DLT, 1)]).values():
    made.exception()


def handle(record):
    if record.topic() == DLT:
        return print("gave up on", record.value(), flush=True)
    try:
        body = json.dumps({"id": json.loads(record.value())["id"]}).encode()
        urllib.request.urlopen(os.environ["STUB_URL"] + "/charge", body).read()
    except (OSError, ValueError):
        is_retry = record.topic() == RETRY
        if not (is_retry and DEFECT == "swallow"):
            producer.produce(DEAD if is_retry else RETRY, record.value())
            producer.flush()


def listen(group, topics):
    settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(SERVER | settings)
    consumer.subscribe(topics)
    while not stopping.is_set():
        record = consumer.poll(0.1)
        if record is None or record.error():
            continue
        if record.topic() == RETRY and DEFECT == "early":
            consumer.commit(record, asynchronous=False)
        handle(record)
        consumer.commit(record, asynchronous=False)
    consumer.close()


one_group = "ONE_GROUP" in os.environ
retry_group = GROUP if one_group else f"{GROUP}-retry"
retries = threading.Thread(target=listen, args=(retry_group, [RETRY, DLT]))
retries.start()
stopping.wait(3 if one_group else 0)
listen(GROUP, [INPUT])
retries.join()
