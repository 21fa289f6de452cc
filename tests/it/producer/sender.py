"""Sends each request's body over STOMP, in a connection of its own, and waits for the receipt.

The argument picks a mode: `plain`, `answers-first`, `busy` (turns every third request away),
`own-ids`, `refuses` or `nowhere`.
"""

import itertools
import os
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODE, env, turns = sys.argv[1], os.environ, itertools.count(1)


def send(body):
    login = f"login:{env['BROKER_USER']}\npasscode:{env['BROKER_PASSWORD']}"
    headers = f"destination:{env['INPUT_QUEUE']}\npersistent:true\nreceipt:1"
    frames = {
        b"CONNECTED": f"CONNECT\naccept-version:1.2\nhost:/\n{login}\n\n\0",
        b"RECEIPT": f"SEND\n{headers}\ncontent-length:{len(body)}\n\n{body}\0",
    }
    with socket.create_connection((env["BROKER_HOST"], env["BROKER_PORT"])) as broker:
        for answer, frame in frames.items():
            broker.sendall(frame.encode())
            if answer not in broker.recv(4096):
                raise OSError("refused")


class Orders(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if MODE == "refuses" or MODE == "busy" and next(turns) % 3 == 0:
            return self.answer(422 if MODE == "refuses" else 503)
        if MODE in ("answers-first", "nowhere"):
            self.answer(202)
        if MODE != "nowhere":
            send("{}" if MODE == "own-ids" else body)
        if MODE not in ("answers-first", "nowhere"):
            self.answer(202)

    def answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(env["PORT"])), Orders).serve_forever()
