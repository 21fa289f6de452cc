"""One stage of a shop, named by its argument. All that it declares begins with $SHOP."""

import json
import os
import sys
import urllib.request

import pika

SHOP, STAGE = os.environ["SHOP"], sys.argv[1]
QUEUE = f"{SHOP}.{STAGE}"
channel = pika.BlockingConnection(pika.URLParameters(os.environ["SHOP_MQ_URL"])).channel()
channel.confirm_delivery()


def declare(queue, exchange, key, dead_letters_to=None, **arguments):
    if dead_letters_to:
        arguments |= {"x-dead-letter-exchange": SHOP, "x-dead-letter-routing-key": dead_letters_to}
    channel.exchange_declare(exchange, "topic", durable=True)
    channel.queue_declare(queue, durable=True, arguments=arguments)
    channel.queue_bind(queue, exchange, key)


if STAGE == "pay":
    declare(QUEUE, SHOP, "again", "wait")
    channel.queue_bind(QUEUE, SHOP, "order.*")
    declare(f"{QUEUE}.wait", SHOP, "wait", "again", **{"x-message-ttl": 60_000})
    declare(f"{QUEUE}.parked", SHOP, "parked")
elif STAGE == "ship":
    declare(QUEUE, SHOP, "paid")

for method, _, body in channel.consume(QUEUE):
    order = json.loads(body).get("order_id")
    if order is None:
        channel.basic_publish(SHOP, "parked", body)
    elif STAGE == "pay":
        channel.basic_publish(SHOP, "paid", json.dumps({"order_id": order}))
    elif STAGE == "announce":
        channel.exchange_declare(f"{SHOP}.news", "fanout")
        channel.basic_publish(f"{SHOP}.news", "", json.dumps({"order_id": order}))
    else:
        urllib.request.urlopen(f"{os.environ['CARRIER_URL']}/labels/{order}").close()
    channel.basic_ack(method.delivery_tag)
