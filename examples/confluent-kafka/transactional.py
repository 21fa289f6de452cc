"""Read, process and write in one Kafka transaction, so that no result is ever repeated."""

import json
import os
import signal
import threading

from confluent_kafka import OFFSET_STORED, Consumer, KafkaException, Message, Producer

COMMON = {"bootstrap.servers": f"{os.environ['BROKER_HOST']}:{os.environ['BROKER_PORT']}"}
# librdkafka 2.16 can hang in a transaction if it bootstraps again after losing every connection.
COMMON["metadata.recovery.strategy"] = "none"
GROUP = os.environ["INPUT_GROUP"]


def transact(consumer: Consumer, producer: Producer, records: list[Message]) -> None:
    producer.begin_transaction()
    for record in records:
        result = json.dumps({"done": json.loads(record.value() or b"")["id"]})
        producer.produce(os.environ["OUTPUT_QUEUE"], result)
    producer.send_offsets_to_transaction(
        consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
    )
    producer.commit_transaction()


def rewind(consumer: Consumer) -> None:
    for partition in consumer.committed(consumer.assignment()):
        partition.offset = partition.offset if partition.offset >= 0 else OFFSET_STORED
        consumer.seek(partition)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    # An id that outlives the process lets its successor abort what it left open.
    producer = Producer(COMMON | {"transactional.id": f"{GROUP}-{os.environ['WORKER_REPLICA']}"})
    producer.init_transactions()
    settings = {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(COMMON | settings)
    consumer.subscribe([os.environ["INPUT_QUEUE"]])
    while not stopping.is_set():
        records = [record for record in consumer.consume(50, 0.02) if not record.error()]
        try:
            if records:
                transact(consumer, producer, records)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            producer.abort_transaction()
            rewind(consumer)
    consumer.close()


if __name__ == "__main__":
    main()
