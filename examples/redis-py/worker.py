"""A Redis Streams consumer on redis-py.

DEFECT=ack-first makes it ack before its work, and DEFECT=never-claim makes it leave the entries of
dead consumers alone.
"""

import json
import logging
import os
import socket
import threading
import time
from typing import Any

import redis

STREAM, GROUP = os.environ["INPUT_QUEUE"], os.environ["INPUT_GROUP"]
NAME = f"{socket.gethostname()}-{os.getpid()}"
DEFECT = os.environ.get("DEFECT")
WORK_SECONDS = float(os.environ.get("WORK_MS", "20")) / 1000
# An entry that nobody has renewed for this long belongs to a dead consumer, or has failed.
CLAIM_AFTER_MS = int(os.environ.get("CLAIM_AFTER_MS", "2000"))
MAX_ATTEMPTS = 5

log = logging.getLogger("worker")
# With no timeout, a read on a link that has died in silence would wait for ever.
client: Any = redis.Redis.from_url(os.environ["BROKER_URL"], socket_timeout=5)
in_hand: set[bytes] = set()


def renew() -> None:
    """Keeps other replicas from claiming entries that are only slow."""
    while True:
        time.sleep(CLAIM_AFTER_MS / 4000)
        try:
            if ids := list(in_hand):
                client.xclaim(STREAM, GROUP, NAME, 0, ids, justid=True)
        except redis.RedisError as error:
            log.warning("could not renew: %r", error)


def handle(entry_id: bytes, fields: dict[bytes, bytes]) -> None:
    if DEFECT == "ack-first":
        client.xack(STREAM, GROUP, entry_id)
    job = json.loads(fields[b"body"])
    time.sleep(WORK_SECONDS)
    client.xadd(os.environ["OUTPUT_QUEUE"], {"body": json.dumps({"done": job["id"]})})
    if DEFECT != "ack-first":
        client.xack(STREAM, GROUP, entry_id)


def claim() -> list[Any]:
    """Takes over idle entries, and dead-letters those that have had their attempts."""
    entries = []
    for entry_id, fields in client.xautoclaim(STREAM, GROUP, NAME, CLAIM_AFTER_MS, count=10)[1]:
        pending = client.xpending_range(STREAM, GROUP, entry_id, entry_id, 1)
        if pending and pending[0]["times_delivered"] > MAX_ATTEMPTS:
            client.xadd(os.environ["DEAD_QUEUE"], fields)
            client.xack(STREAM, GROUP, entry_id)
        else:
            entries.append((entry_id, fields))
    return entries


def read() -> list[Any]:
    reply = client.xreadgroup(GROUP, NAME, {STREAM: ">"}, count=10, block=250)
    return reply[0][1] if reply else []


def main() -> None:
    threading.Thread(target=renew, daemon=True).start()
    while True:
        try:
            entries = (claim() if DEFECT != "never-claim" else []) or read()
        except redis.RedisError as error:
            log.warning("could not read: %r", error)
            time.sleep(0.25)
            continue
        in_hand.update(entry_id for entry_id, _ in entries)
        for entry_id, fields in entries:
            try:
                handle(entry_id, fields)
            except Exception:
                # It stays pending, and is claimed again once it has been idle.
                log.exception("%r failed", entry_id)
            in_hand.discard(entry_id)


if __name__ == "__main__":
    main()
