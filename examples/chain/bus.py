"""What both services need of RabbitMQ: a queue on the exchange `shop`, with a dead-letter queue."""

import json
import os
import time
from collections.abc import Callable

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError, NackError, UnroutableError

EXCHANGE = "shop"
Handler = Callable[[BlockingChannel, dict[str, str]], None]


def consume(channel: BlockingChannel, queue: str, key: str, handle: Handler) -> None:
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=10)
    channel.exchange_declare(EXCHANGE, "topic", durable=True)
    channel.queue_declare(f"{queue}.failed", durable=True)
    failures = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{queue}.failed"}
    channel.queue_declare(queue, durable=True, arguments=failures)
    channel.queue_bind(queue, EXCHANGE, key)
    for method, _, body in channel.consume(queue):
        try:
            handle(channel, json.loads(body))
        except (OSError, NackError, UnroutableError) as error:
            print(f"giving up after {error!r}")
            channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            channel.basic_ack(method.delivery_tag)


def serve(queue: str, key: str, handle: Handler) -> None:
    while True:
        try:
            with pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])) as broker:
                consume(broker.channel(), queue, key, handle)
        except AMQPError as error:
            print(f"reconnecting after {error!r}")
        time.sleep(0.25)
