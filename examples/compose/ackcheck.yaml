name: wallet
description: Each payment is credited once, wherever the compose service is broken.
broker: rabbitmq
routes:
  payments:
    queue: { name: payments }
    message: { body: '{"payment": "{{uuid}}", "cents": 1}' }
    worker:
      compose: wallet
      declare: worker
      evidence: { postgres: SELECT payment FROM credits }
steps:
  - gate
