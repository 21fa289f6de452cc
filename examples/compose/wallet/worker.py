"""Credits each payment once. DEFECT=no-transaction marks it as seen apart from its credit.

It exits when it loses the broker or the database, and leaves the rest to `restart` in compose.yaml.
"""

import json
import os
import signal
import sys
from contextlib import nullcontext

import pika
import psycopg
from database import connect

BROKER_URL = "amqp://wallet:wallet-development@rabbitmq:5672/bank"
NO_TRANSACTION = os.environ.get("DEFECT") == "no-transaction"


def credit(database: psycopg.Connection, payment: str, cents: int) -> None:
    with nullcontext() if NO_TRANSACTION else database.transaction():
        new = database.execute("INSERT INTO seen VALUES (%s) ON CONFLICT DO NOTHING", [payment])
        if new.rowcount:
            database.execute("INSERT INTO credits VALUES (%s, %s)", [payment, cents])


def main() -> None:
    # A container's first process ignores a signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    database = connect()
    # The handler blocks heart-beats, so their interval must outlast its slowest query.
    channel = pika.BlockingConnection(pika.URLParameters(f"{BROKER_URL}?heartbeat=10")).channel()
    channel.queue_declare("payments.dead", durable=True)
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "payments.dead"}
    channel.queue_declare("payments", durable=True, arguments=dead_letters)
    channel.basic_qos(prefetch_count=10)
    for method, _, body in channel.consume("payments"):
        try:
            credit(database, **json.loads(body))
        except psycopg.DataError:
            channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            channel.basic_ack(method.delivery_tag)


if __name__ == "__main__":
    main()
