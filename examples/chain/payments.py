"""Takes `order.created`, and announces `payment.captured`.

DEFECT=transient leaves that announcement in the broker's memory alone.
"""

import json
import os

import bus
import pika
from pika.adapters.blocking_connection import BlockingChannel

IS_TRANSIENT = os.environ.get("DEFECT") == "transient"
MODE = pika.DeliveryMode.Transient if IS_TRANSIENT else pika.DeliveryMode.Persistent


def capture(channel: BlockingChannel, order: dict[str, str]) -> None:
    event = json.dumps({"paid": order["order"]})
    properties = pika.BasicProperties(delivery_mode=MODE)
    channel.basic_publish(bus.EXCHANGE, "payment.captured", event, properties, mandatory=True)


if __name__ == "__main__":
    bus.serve("payments", "order.created", capture)
