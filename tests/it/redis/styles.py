"""The ways in which consumers are written on redis-py. The argument chooses one."""

import json
import os
import sys
import threading
import time
import urllib.request

import redis

STYLE = sys.argv[1]
STREAM, OUTPUT = os.environ["INPUT_QUEUE"], os.environ["OUTPUT_QUEUE"]
GROUP = "billing" if STYLE == "same-name" else os.environ["INPUT_GROUP"]
NAME = "billing-1" if STYLE == "same-name" else f"worker-{os.getpid()}"
# Its read waits for ever, so the first of these keeps timing out and the second never does.
TIMEOUT = {"times-out": 0.5, "deaf": None}.get(STYLE, 5)
BLOCK = 0 if STYLE in ("times-out", "deaf") else 100

client = redis.Redis.from_url(
    os.environ["BROKER_URL"], socket_timeout=TIMEOUT, protocol=2 if STYLE == "same-name" else 3
)
finish = client.register_script(
    "redis.call('XADD', KEYS[2], '*', 'job', ARGV[3])"
    "return redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])"
)
hidden_ack = client.register_script(
    "local it = cjson.decode(ARGV[1]) return redis.call('XACK', it[1], it[2], it[3])"
)


def handle(entry_id, fields):
    job = json.loads(fields[b"body"])["id"]
    if STYLE == "script":
        return finish([STREAM, OUTPUT], [GROUP, entry_id, job])
    if STYLE == "hasty":
        urllib.request.urlopen(os.environ["STUB_URL"] + "/charge", job.encode()).close()
    else:
        client.xadd(OUTPUT, {"job": job, "status": "done"})
    if STYLE == "hidden-ack":
        return hidden_ack([], [json.dumps([STREAM, GROUP, entry_id.decode()])])
    client.xack(STREAM, GROUP, entry_id)
    if STYLE == "by-id":
        client.xdel(STREAM, entry_id)


def read(after, **options):
    reply = client.xreadgroup(GROUP, NAME, {STREAM: after}, count=5, **options)
    if isinstance(reply, dict):
        return [entry for lists in reply.values() for entries in lists for entry in entries]
    return reply[0][1] if reply else []


def recover():
    if STYLE == "same-name":
        return read("0")
    if STYLE == "by-id":
        idle = client.xpending_range(STREAM, GROUP, "-", "+", 5, idle=1000)
        ids = idle and client.xclaim(STREAM, GROUP, NAME, 1000, [it["message_id"] for it in idle], justid=True)
        return [entry for it in ids for entry in client.xrange(STREAM, it, it)]
    return client.xautoclaim(STREAM, GROUP, NAME, 1000, count=5)[1]


def work(fetch):
    while True:
        try:
            # One error abandons the rest of the batch.
            for entry in fetch():
                handle(*entry)
        except (redis.RedisError, OSError) as error:
            print(repr(error))
            time.sleep(0.1)


if STYLE == "same-name" and len(client.xinfo_groups(STREAM)) == 1:
    client.xgroup_create(STREAM, GROUP, "$")
if STYLE == "hasty":
    threading.Thread(target=work, args=[lambda: time.sleep(0.2) or recover()], daemon=True).start()
work(lambda: recover() or read(">", block=BLOCK))
