name: orders-api
description: Breaks a producer at every step, and checks that each order that it accepted arrives.
broker: rabbitmq
params: { PYTHON: python3, DEFECT: none }
producer:
  command: ${PYTHON} api.py
  env: { DEFECT: "${DEFECT}" }
  submit: { post: "http://127.0.0.1:{{PORT}}/orders" }
routes:
  orders:
    queue: { kind: classic }
    message: { body: '{"order": "{{uuid}}", "amount": 3}' }
steps:
  - gate
