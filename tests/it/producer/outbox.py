"""Commits each order to an outbox in PostgreSQL, from which a relay publishes it.

The argument picks a defect: `deletes-first` or `commits-late`.
"""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pika
import psycopg

MODE, URL = sys.argv[1], os.environ["DATABASE_URL"]
TAKE = "DELETE FROM outbox WHERE n IN (SELECT n FROM outbox ORDER BY n LIMIT 20) RETURNING body"


def relay():
    while True:
        try:
            broker = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"]))
            channel = broker.channel()
            channel.confirm_delivery()
            with psycopg.connect(URL, autocommit=MODE == "deletes-first") as database:
                while True:
                    for (body,) in database.execute(TAKE).fetchall():
                        properties = pika.BasicProperties(delivery_mode=2)
                        channel.basic_publish("", os.environ["INPUT_QUEUE"], body, properties)
                    database.commit()
                    broker.sleep(0.05)
        except (pika.exceptions.AMQPError, psycopg.Error, OSError):
            time.sleep(0.2)


class Orders(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with psycopg.connect(URL) as database:
            database.execute("INSERT INTO outbox (body) VALUES (%s)", [body])
            if MODE != "commits-late":
                database.commit()
            self.send_response(201)
            self.send_header("Content-Length", "0")
            self.end_headers()


threading.Thread(target=relay, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Orders).serve_forever()
