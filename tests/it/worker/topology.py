"""Declares a topology beside the queue $OLD, leaves a message in it, and then idles."""

import os

import pika

OLD = os.environ["OLD"]
channel = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])).channel()
channel.queue_declare(f"{OLD}.dead", durable=True, arguments={"x-queue-type": "quorum"})
channel.queue_declare(f"{OLD}.parked", durable=True)
channel.exchange_declare(f"{OLD}.events", "topic", durable=True)
channel.exchange_declare(f"{OLD}.inner", "fanout", durable=True)
channel.exchange_bind(f"{OLD}.inner", f"{OLD}.events", "#")
channel.queue_bind(f"{OLD}.parked", f"{OLD}.events", "a.#")
channel.queue_bind(OLD, "amq.topic", f"{OLD}/~ #")
channel.basic_publish(f"{OLD}.events", "a.b", b"left behind")
channel.basic_consume(os.environ["INPUT_QUEUE"], lambda *_: None, auto_ack=True)
channel.start_consuming()
