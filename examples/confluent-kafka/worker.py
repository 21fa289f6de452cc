"""A Kafka consumer on confluent-kafka.

DEFECT=default-store leaves the library's offset store on, as it is by default.
KAFKA_CONFIG is a JSON object of further settings, such as {"group.protocol": "consumer"}.
"""

import json
import os
import signal
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

COMMON = {"bootstrap.servers": f"{os.environ['BROKER_HOST']}:{os.environ['BROKER_PORT']}"}
COMMON |= json.loads(os.environ.get("KAFKA_CONFIG", "{}"))
USES_DEFAULT_STORE = os.environ.get("DEFECT") == "default-store"


def work(producer: Producer, record: Message) -> None:
    errors: list[KafkaError | None] = []
    result = json.dumps({"done": json.loads(record.value() or b"")["id"]})
    producer.produce(
        os.environ["OUTPUT_QUEUE"], result, on_delivery=lambda error, _: errors.append(error)
    )
    # This returns once the broker has answered, so the commit cannot outrun the result.
    producer.flush()
    if errors != [None]:
        raise KafkaException(errors[0])


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    producer = Producer(COMMON)
    settings = {"group.id": os.environ["INPUT_GROUP"], "auto.offset.reset": "earliest"}
    # The default store takes a record's offset as poll() returns it, before any work is done.
    safe = {"enable.auto.offset.store": False, "auto.commit.interval.ms": 200}
    consumer = Consumer(COMMON | settings | ({} if USES_DEFAULT_STORE else safe))
    consumer.subscribe([os.environ["INPUT_QUEUE"]])
    while not stopping.is_set():
        record = consumer.poll(0.1)
        if record is None or record.error():
            continue
        work(producer, record)
        if not USES_DEFAULT_STORE:
            consumer.store_offsets(record)
    consumer.close()


if __name__ == "__main__":
    main()
