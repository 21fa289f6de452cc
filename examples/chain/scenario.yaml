name: chain
description: Every order is shipped, whichever of the two services is broken.
broker: rabbitmq

routes:
  payments:
    queue: { name: payments }
    message:
      via: { exchange: shop, key: order.created }
      body: '{"order": "{{uuid}}"}'
    worker: { command: python payments.py, declare: worker }
    feeds: shipping
  shipping:
    queue: { name: shipping }
    worker:
      command: python shipping.py
      declare: worker
      env: { CARRIER_URL: "{{STUB_URL}}" }
      evidence: http

steps:
  - gate
