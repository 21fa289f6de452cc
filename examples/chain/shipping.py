"""Takes `payment.captured`, and asks the carrier for a label."""

import os
import urllib.request

import bus
from pika.adapters.blocking_connection import BlockingChannel


def ship(_: BlockingChannel, payment: dict[str, str]) -> None:
    url = f"{os.environ['CARRIER_URL']}/labels"
    request = urllib.request.Request(url, data=b"{}", headers={"Idempotency-Key": payment["paid"]})
    # The call blocks pika's heart-beats, so it must give up before the broker does.
    urllib.request.urlopen(request, timeout=30).close()


if __name__ == "__main__":
    bus.serve("shipping", "payment.*", ship)
