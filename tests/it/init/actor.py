"""A Dramatiq actor on the queue $SHOP, which calls a service."""

import os
import urllib.request

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER_URL"]))


@dramatiq.actor(queue_name=os.environ["SHOP"])
def notify(channel, *, order_id):
    urllib.request.urlopen(f"{os.environ['STUB_URL']}/{channel}/{order_id}").close()
