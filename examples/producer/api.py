"""An HTTP API that answers 202 only once RabbitMQ has confirmed the order, and 503 otherwise.

    ackcheck run examples/producer/scenario.yaml

DEFECT plants one mistake: answer-first, no-confirms, swallow-errors, transient, no-reconnect or
wrong-key.
"""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

DEFECT = os.environ.get("DEFECT", "")
QUEUE = os.environ["INPUT_QUEUE"] + (".v2" if DEFECT == "wrong-key" else "")
MODE = pika.DeliveryMode.Transient if DEFECT == "transient" else pika.DeliveryMode.Persistent


class Publisher:
    """One channel, shared by all requests, and opened again after any failure."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.channel: BlockingChannel | None = None

    def publish(self, body: bytes) -> None:
        with self.lock:
            if self.channel is None:
                connection = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"]))
                self.channel = connection.channel()
                if DEFECT != "no-confirms":
                    self.channel.confirm_delivery()
            try:
                # Without `mandatory`, the broker confirms even a message that no queue takes.
                properties = pika.BasicProperties("application/json", delivery_mode=MODE)
                self.channel.basic_publish("", QUEUE, body, properties, mandatory=DEFECT != "wrong-key")
            except AMQPError:
                if self.channel.is_closed and DEFECT != "no-reconnect":
                    self.channel = None
                raise


publisher = Publisher()


class Orders(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        order = self.rfile.read(int(self.headers["Content-Length"]))
        if DEFECT == "answer-first":
            self.answer(202)
            publisher.publish(order)
            return
        try:
            publisher.publish(order)
        except (AMQPError, OSError) as error:
            self.log_error("cannot publish: %r", error)
            self.answer(202 if DEFECT == "swallow-errors" else 503)
        else:
            self.answer(202)

    def answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 128


Server(("127.0.0.1", int(os.environ["PORT"])), Orders).serve_forever()
