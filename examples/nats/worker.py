"""A JetStream consumer on nats.py. It pulls, or with MODE=push makes a push consumer of its own.

DEFECT=ack-early acks on receipt. DEFECT=no-progress never says that it is still at work.
"""

import asyncio
import contextlib
import json
import logging
import os
import urllib.request
from collections.abc import AsyncIterator

import nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig

DEFECT = os.environ.get("DEFECT")
INPUT, OUTPUT, DEAD = (os.environ[f"{it}_QUEUE"] for it in ("INPUT", "OUTPUT", "DEAD"))
GROUP = os.environ["INPUT_GROUP"]
# Well inside the consumer's ack_wait.
PROGRESS_SECONDS = 0.5
# Below its max_deliver, after which the server keeps a message and delivers it to nobody.
ATTEMPTS = 5


@contextlib.asynccontextmanager
async def in_progress(message: Msg) -> AsyncIterator[None]:
    async def repeat() -> None:
        while DEFECT != "no-progress":
            await asyncio.sleep(PROGRESS_SECONDS)
            await message.in_progress()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


def charge(body: bytes) -> None:
    urllib.request.urlopen(os.environ["STUB_URL"] + "/charge", body, timeout=60).close()


async def handle(stream: JetStreamContext, message: Msg) -> None:
    if DEFECT == "ack-early":
        await message.ack()
    try:
        async with in_progress(message):
            await asyncio.to_thread(charge, message.data)
            # Unlike the connection's own publish, this waits until the result is stored.
            result = {"done": json.loads(message.data)["id"]}
            await stream.publish(OUTPUT, json.dumps(result).encode())
    except (OSError, nats.errors.Error):
        if message.metadata.num_delivered < ATTEMPTS:
            await message.nak(delay=0.2)
        else:
            await stream.publish(DEAD, message.data)
            await message.term()
    else:
        if DEFECT != "ack-early":
            await message.ack()


async def pull(stream: JetStreamContext) -> None:
    subscription = await stream.pull_subscribe_bind(GROUP, INPUT)
    while True:
        try:
            # The timer runs from delivery, so fetch no more than can be worked on at once.
            for message in await subscription.fetch(1, timeout=2):
                await handle(stream, message)
        except TimeoutError:
            pass
        except nats.errors.Error as error:
            logging.getLogger("worker").warning("going on after %r", error)
            await asyncio.sleep(0.2)


async def push(stream: JetStreamContext) -> None:
    async def on_message(message: Msg) -> None:
        await handle(stream, message)

    for name in (INPUT, OUTPUT, DEAD):
        await stream.add_stream(name=name, subjects=[name])
    config = ConsumerConfig(ack_wait=3, max_ack_pending=1)
    await stream.subscribe(INPUT, queue=GROUP, cb=on_message, manual_ack=True, config=config)
    await asyncio.Future()


async def main() -> None:
    # A push consumer sends nothing while it waits, so only a ping shows it a dead link.
    connection = await nats.connect(
        os.environ["BROKER_URL"],
        # The client does not decode the URL's own, so a password with an @ or a : would fail.
        user=os.environ["BROKER_USER"] or None,
        password=os.environ["BROKER_PASSWORD"] or None,
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.25,
        ping_interval=2,
    )
    await (push if os.environ.get("MODE") == "push" else pull)(connection.jetstream())


if __name__ == "__main__":
    asyncio.run(main())
