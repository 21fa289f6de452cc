"""A worker whose failed calls are retried, or given up, in the way that WAY names."""

import json
import os
import time
import urllib.error
import urllib.request

WAY, INPUT = os.environ["WAY"], os.environ["INPUT_QUEUE"]
DELAY_MS = int(os.environ.get("DELAY_MS", "300"))


def works(body):
    try:
        urllib.request.urlopen(os.environ["STUB_URL"], data=body, timeout=60).close()
    except urllib.error.HTTPError:
        return False
    return True


def amqp():
    import pika

    with pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])) as broker:
        channel = broker.channel()
        channel.confirm_delivery()
        aside = f"{INPUT}.aside"
        back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": INPUT}
        if WAY == "nowhere":
            back["x-dead-letter-routing-key"] += ".old"
        is_delay = WAY in ("ttl", "nowhere", "exchange", "reject", "transient")
        arguments = {"x-message-ttl": DELAY_MS, **back} if is_delay else {}
        channel.queue_declare(aside, durable=True, arguments=arguments)
        if WAY == "reject":
            channel.queue_declare(INPUT, durable=True, arguments={**back, "x-dead-letter-routing-key": aside})
        channel.exchange_declare(aside, "fanout", durable=True)
        channel.queue_bind(aside, aside)
        fresh = pika.BasicProperties(delivery_mode=1 if WAY == "transient" else 2)

        def handle(_, method, properties, body):
            if works(body):
                pass
            elif WAY == "reject":
                return channel.basic_reject(method.delivery_tag, requeue=False)
            elif WAY == "exchange":
                # Its key is the input queue's name, which says nothing of where it goes.
                again = json.dumps({**json.loads(body), "again": True})
                channel.basic_publish(aside, INPUT, again, fresh)
            elif WAY == "report":
                channel.basic_publish("", aside, json.dumps({"failed": json.loads(body)["id"]}), fresh)
            else:
                channel.basic_publish("", aside, body, fresh if WAY == "transient" else properties)
            channel.basic_ack(method.delivery_tag)

        def send_back(_, method, properties, body):
            time.sleep(DELAY_MS / 1000)
            channel.basic_publish("", INPUT, body, fresh)
            channel.basic_ack(method.delivery_tag)

        if WAY == "own":
            channel.basic_consume(aside, send_back)
        channel.basic_consume(INPUT, handle)
        channel.start_consuming()


def scheduled():
    import stomp

    class Listener(stomp.ConnectionListener):
        def on_message(self, frame):
            if not works(frame.body.encode()):
                broker.send(INPUT, frame.body, persistent="true", AMQ_SCHEDULED_DELAY=DELAY_MS)
            broker.ack(frame.headers["ack"])

    broker = stomp.Connection12([(os.environ["BROKER_HOST"], int(os.environ["BROKER_PORT"]))])
    broker.set_listener("", Listener())
    broker.connect(os.environ["BROKER_USER"], os.environ["BROKER_PASSWORD"], wait=True)
    broker.subscribe(INPUT, "0", ack="client-individual")
    time.sleep(600)


def retry_topic():
    import datetime

    import pulsar

    login = pulsar.AuthenticationBasic(os.environ["BROKER_USER"], os.environ["BROKER_PASSWORD"])
    client = pulsar.Client(f"pulsar://127.0.0.1:{os.environ['BROKER_PORT']}", login)
    group = os.environ["INPUT_GROUP"]
    topic = f"{INPUT}-{group}-RETRY"
    later = client.create_producer(topic)
    consumer = client.subscribe([INPUT, topic], group, consumer_type=pulsar.ConsumerType.Shared)
    while True:
        message = consumer.receive()
        if not works(message.data()):
            delay = datetime.timedelta(milliseconds=DELAY_MS)
            later.send(message.data(), message.properties(), deliver_after=delay)
        consumer.acknowledge(message)
        time.sleep(0.01)


while True:
    try:
        {"scheduled": scheduled, "topic": retry_topic}.get(WAY, amqp)()
    except Exception as error:  # noqa: BLE001
        print("reconnecting after", repr(error))
    time.sleep(0.2)
