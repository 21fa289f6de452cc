"""A consumer on Pulsar's official client. DEFECT=forget-acks makes it forget one ack in fifty."""

import itertools
import json
import logging
import os
import time
from urllib.parse import unquote, urlsplit

import pulsar

FORGET_ACKS = os.environ.get("DEFECT") == "forget-acks"
WORK_SECONDS = float(os.environ.get("WORK_MS", "20")) / 1000
# LZ4, ZLib, ZSTD or SNAPPY sends the results as compressed batches.
COMPRESSION = os.environ.get("COMPRESSION", "NONE")
# The client reconnects by itself, but its pauses double up to a minute. A new client is quicker.
PATIENCE_SECONDS = 10


def connect() -> pulsar.Client:
    url = urlsplit(os.environ["BROKER_URL"])
    user, password = unquote(url.username or ""), unquote(url.password or "")
    login = (
        pulsar.AuthenticationToken(password)
        if user == "token"
        else pulsar.AuthenticationBasic(user, password)
    )
    address = f"pulsar://{url.hostname}:{url.port}"
    return pulsar.Client(address, login, operation_timeout_seconds=PATIENCE_SECONDS)


def receive(consumer: pulsar.Consumer) -> pulsar.Message:
    while True:
        try:
            return consumer.receive(PATIENCE_SECONDS * 1000)
        except pulsar.Timeout:
            if not consumer.is_connected():
                raise


def consume(client: pulsar.Client) -> None:
    queue, output = os.environ["INPUT_QUEUE"], os.environ["OUTPUT_QUEUE"]
    producer = client.create_producer(
        output,
        send_timeout_millis=PATIENCE_SECONDS * 1000,
        compression_type=getattr(pulsar.CompressionType, COMPRESSION),
        batching_enabled=COMPRESSION != "NONE",
    )
    consumer = client.subscribe(
        queue, os.environ["INPUT_GROUP"], pulsar.ConsumerType.Shared, receiver_queue_size=10
    )
    for count in itertools.count(1):
        message = receive(consumer)
        job = json.loads(message.data())
        time.sleep(WORK_SECONDS)
        # This returns once the broker has stored the result, so the ack cannot outrun it.
        producer.send(json.dumps({"done": job["id"]}).encode())
        if not (FORGET_ACKS and count % 50 == 0):
            consumer.acknowledge(message)


def main() -> None:
    while True:
        client = connect()
        try:
            consume(client)
        except pulsar.PulsarException as error:
            logging.getLogger("worker").warning("reconnecting after %r", error)
        client.shutdown()
        time.sleep(0.25)


if __name__ == "__main__":
    main()
